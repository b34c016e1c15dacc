"""Changes files safely while other processes are at work on them."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path


def write_atomically(real: Path, data: bytes, mode: int | None = None) -> None:
    """Readers see the old content or the new. An existing file keeps its mode and owner."""
    real.parent.mkdir(parents=True, exist_ok=True)
    draft = real.with_name(f".{os.urandom(6).hex()}.tmp")
    at_first = 0o666 if mode is None else 0o600  # a private file is never open to others
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, at_first)) as file:
            # By its descriptor, since another process may put a link in the place of its name.
            opened = file.fileno() if os.chmod in os.supports_fd else draft
            if real.is_file() and not real.is_symlink():
                old = real.stat()
                mode = old.st_mode if mode is None else mode
                with contextlib.suppress(OSError, AttributeError):
                    os.chown(opened, old.st_uid, old.st_gid)
            if mode is not None:
                os.chmod(opened, stat.S_IMODE(mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, real)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def held(real: Path, make_folders: bool = False) -> Iterator[Path]:
    """A path to the same file that stays true when another process swaps a folder for a link."""
    with held_folder(real.parent, make_folders) as folder:
        yield folder / real.name


@contextlib.contextmanager
def held_folder(real: Path, make_folders: bool = False) -> Iterator[Path]:
    """Like `held`, for a folder, which may itself be swapped."""
    if sys.platform != "linux" or not os.path.isdir("/proc/self/fd"):
        yield real
        return
    with contextlib.ExitStack() as stack:
        place = Path("/")
        for name in real.parts[1:]:
            if make_folders and not os.path.lexists(place / name):
                (place / name).mkdir(exist_ok=True)
            folder = os.open(place / name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, folder)
            place = Path(f"/proc/self/fd/{folder}")
        yield place
