"""The clock that stamps events and ends waits. Tests can move it ahead."""

import time

skipped = 0.0


def now() -> float:
    """Seconds since the epoch."""
    return time.time() + skipped
