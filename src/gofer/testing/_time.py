"""Lets a test pass over a wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from gofer._util import clock


@contextmanager
def skip_time(time: float | timedelta) -> Iterator[None]:
    """Move this process's clock for timers, timeouts and approvals ahead, within the block.

    with skip_time(timedelta(days=3)):
        result = await session.resume()
    """
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    clock.skipped += seconds
    try:
        yield
    finally:
        clock.skipped -= seconds
