"""Replaces a file in one step."""

import contextlib
import os
import stat
from pathlib import Path


def write_atomically(real: Path, data: bytes, mode: int | None = None) -> None:
    """Readers see the old content or the new. An existing file keeps its mode and owner."""
    real.parent.mkdir(parents=True, exist_ok=True)
    draft = real.with_name(f".{os.urandom(6).hex()}.tmp")
    at_first = 0o666 if mode is None else 0o600  # a private file is never open to others
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, at_first)) as file:
            if real.is_file() and not real.is_symlink():
                old = real.stat()
                mode = old.st_mode if mode is None else mode
                with contextlib.suppress(OSError, AttributeError):
                    os.chown(draft, old.st_uid, old.st_gid)
            if mode is not None:
                os.chmod(draft, stat.S_IMODE(mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, real)
    finally:
        draft.unlink(missing_ok=True)
