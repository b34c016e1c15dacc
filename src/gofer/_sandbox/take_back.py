"""The steps by which a change to a protected file is taken back. A job may run beside each."""

import contextlib
import os
import shutil
import signal
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from gofer._sandbox.paths import is_secret_name
from gofer._util.atomic import held, held_folder

_MAX_KEPT_BYTES = 1 << 20


def files(path: str) -> Iterator[str]:
    """A folder that cannot be listed counts as a file, so that it hides nothing."""
    stack = [path]
    while stack:
        try:
            if os.path.islink(path := stack.pop()):
                yield path
            else:
                stack += [f"{path}/{name}" for name in os.listdir(path)]
        except OSError:
            yield path


def content(path: str) -> tuple[int, bytes] | None:
    """The mode and bytes of a link or a small file."""
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return status.st_mode, os.fsencode(os.readlink(path))
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_KEPT_BYTES:
            return status.st_mode, Path(path).read_bytes()
    return None


def large_file_stamp(path: str) -> tuple[int, int] | None:
    """What shows a change to a file that is too large for `content`."""
    with contextlib.suppress(OSError):
        if (status := os.lstat(path)).st_size > _MAX_KEPT_BYTES:
            return status.st_ino, status.st_ctime_ns
    return None


def put(path: str, mode: int, data: bytes) -> None:
    """Make a file or link of that `content`, where there is none."""
    open_up(os.path.dirname(path))
    with held(Path(path)) as same:
        if stat.S_ISLNK(mode):
            os.symlink(data, same)
        else:
            with open(same, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(data)
                os.fchmod(file.fileno(), stat.S_IMODE(mode))


def open_up(folder: str) -> None:
    """Give the folder's owner all rights to it, if a command has taken one away."""
    with held_folder(Path(folder)) as same:
        if (mode := os.stat(same).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(same, mode | stat.S_IRWXU)


def set_aside(path: str, root: str, is_secret: bool) -> str | None:
    """Move a file away, since the user may have made it. Says where to; a link is only removed."""
    open_up(os.path.dirname(path))
    with held(Path(path)) as same:
        if os.path.islink(same):  # under any name, a link in agents/ is an agent
            os.unlink(same)
            return None
        aside = _secret_place(same.name, root) if is_secret else _unapproved(path)
        with held(Path(aside)) as target:
            if is_secret:  # the root may be on another disk
                shutil.move(same, target)
            else:
                os.rename(same, target)
    return aside


def _unapproved(path: str) -> str:
    is_taken = os.path.lexists(f"{path}.unapproved")
    return f"{path}.{time.time_ns()}.unapproved" if is_taken else f"{path}.unapproved"


def _secret_place(name: str, root: str) -> str:
    """A secret's name, which hides it from commands, in a new folder that git ignores."""
    open_up(root)
    with held(Path(folder := _unapproved(os.path.join(root, name)))) as same:
        os.mkdir(same, 0o700)
    put(f"{folder}/.gitignore", 0o644, b"*\n")
    return f"{folder}/{name}" if is_secret_name(name) else f"{folder}/{name}.env"


def cut_off_writers(path: str) -> None:
    """Put a copy in the place of each file at or below the path that is open for writing."""
    for file in files(path):
        if not os.path.islink(file) and os.path.isfile(file) and _may_have_writer(file):
            time.sleep(0.02)  # in case it is the user's editor, in the middle of a save
            if kept := content(file):
                with held(Path(file)) as same:
                    os.unlink(same)
                put(file, *kept)


def _may_have_writer(path: str) -> bool:
    """Linux grants a lease to read only on a file that no process can write to as it stands."""
    if sys.platform != "linux" or not os.access(path, os.R_OK):
        return False
    import fcntl

    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal would end this process
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:  # the file is another user's, or its disk has no leases
        return os.access(path, os.W_OK)
    finally:
        os.close(file)
    return False
