"""Makes a command's system calls on files, and refuses those on secret and protected ones.

Mounts and Landlock's rules guard the files that were there at a command's start. That is not enough
for a background job, which runs while the user works. So its files are judged here, by the name
that they have at the moment of the call. Of most other commands, only renames and links come here,
and questions about a secret file's type. Under Landlock, so do the opens of a command that can
write beside a secret file: a rule that closed the secret would close all that is new in its folder.

Each file, or the folder of each entry, is first held open. The kernel then says its real name, and
the call is made on what is held. A link that is swapped in between therefore changes nothing.
"""

import contextlib
import ctypes
import errno
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gofer._sandbox.paths import is_secret, is_secret_name, is_within, upwards
from gofer._sandbox.system_call import Opened, SystemCall, WouldBlock, checked, libc

_RENAME_EXCHANGE, _AT_SYMLINK_FOLLOW, _MAX_LINKS = 2, 0x400, 40
_CHANGING = os.O_ACCMODE | os.O_TRUNC
# These would lead to the broker's own descriptors, and not to the caller's.
_OWN = re.compile(r"/(?:proc/(?:thread-)?self|dev(?=/fd/))(?=/)")
_OF_A_PROCESS = re.compile(r"/proc/(?:\d+/task/)?(\d+)(/.*)?", re.S)
# A file is often saved under another name first: one made from its own, or a random one.
_NAMED_DRAFT = re.compile(r"(.*?)(?:\.lock|\.new|\.tmp[^/]*|___jb_tmp___|~)", re.S)
_DRAFT_SECONDS, _STATX_BYTES = 1, 256
_Held = tuple[bytes, str]  # a path that leads to a file whatever is renamed, and its real name


class FileBroker:
    """`rules` holds real paths; `Plan` says what each list is."""

    def __init__(self, rules: dict[str, Any]) -> None:
        self._roots: list[str] = rules["roots"]
        self._opened, self._hidden = set(rules["opened"]), set(rules["hidden"])
        self._opened_folders = set(filter(os.path.isdir, self._opened))
        self._broker_only = set(rules["broker_only"])
        self._around: str = rules["around"]
        self._tracked = set(rules["tracked"])
        self._protected = {path.lower() for path in rules["protected"]}  # as some disks compare
        self._protected_paths: set[str] = set(rules["protected"])
        self._saved_in, self._no_drafts = set(rules["saved_in"]), set[str]()
        self._judges_all: bool = rules["judges_all"]
        self._judges_opens: bool = rules["judges_opens"]
        self._hidden_files: set[tuple[int, int]] = set()
        self._own_files: set[tuple[int, int]] = set()  # those to which it gave a secret's name
        pinned = list(rules["pinned"])
        self.actions: dict[str, Callable[[SystemCall], int | None]] = {
            "linkat": self._link,
            "renameat2": self._rename,
            "statx": self._show_as_device,
        }
        if self._judges_all:
            self.actions |= {
                "fchmod": self._change_mode,
                "fchmodat": self._change_mode,
                "mknodat": self._make_node,
                "symlinkat": self._symlink,
                "truncate": self._truncate,
                "unlinkat": self._unlink,
            }
        if self._judges_opens:
            self.actions["openat"] = self._open
            # Moving a root would open its secrets, as would moving one to an opened file's place.
            pinned += [*self._roots, *map(os.path.dirname, self._opened)]
            # Another command can still move such a folder.
            self._hidden_files.update(_identities(self._hidden))
        self._pinned = {above for path in pinned for above in upwards(path.lower())}

    def _is_hidden(self, path: str, is_folder: bool) -> bool:
        places = list(upwards(path))
        for place in places:
            if place in self._opened_folders or (place == path and path in self._opened):
                return False
            if place in self._hidden:
                return True
        if self._around in places and self._tracked.isdisjoint(places):
            return not is_folder
        # A folder named .env is a virtual environment.
        return any(map(is_secret, self._names(f"{path}/" if is_folder else path)))

    def _names(self, path: str) -> list[str]:
        """The path from each guarded folder that it lies in, unless its folder was opened whole."""
        if not self._opened_folders.isdisjoint(upwards(path)):
            return []
        return [path[len(root) :] for root in self._roots if is_within(path, root)]

    def _check(self, path: str, changes: bool, is_folder: bool = False) -> None:
        if not self._broker_only.isdisjoint(upwards(path)) or self._is_hidden(path, is_folder):
            raise OSError(errno.EACCES, "")
        if changes and (path.lower() in self._pinned or self._is_protected(path)):
            raise OSError(errno.EACCES, "")

    def _is_protected(self, path: str) -> bool:
        draft = _NAMED_DRAFT.fullmatch(path := path.lower())
        return not self._protected.isdisjoint([*upwards(path), *(draft.groups() if draft else ())])

    def _check_inode(self, status: os.stat_result) -> None:
        if (status.st_dev, status.st_ino) in self._hidden_files:
            raise OSError(errno.EACCES, "")

    def _check_writing(self, call: SystemCall, path: str, status: os.stat_result) -> None:
        """A file of a plain name may be a protected one too, or be about to become one."""
        if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
            if any(os.path.samestat(status, other) for other in _statuses(self._protected_paths)):
                raise OSError(errno.EACCES, "")
        self._wait_if_draft(call, path, status)

    def _wait_if_draft(self, call: SystemCall, path: str, status: os.stat_result | None) -> None:
        """A fresh file of another program's, beside a protected one, may be an editor's draft.

        So the call is judged again a moment later, when a draft has its final name.
        """
        if os.path.dirname(path) not in self._saved_in or path in self._no_drafts:
            return
        is_fresh = status and time.time() - status.st_ctime < _DRAFT_SECONDS
        if not (status and is_fresh) or stat.S_ISDIR(status.st_mode):
            self._no_drafts.add(path)
            return
        if call.may_block:
            time.sleep(_DRAFT_SECONDS)
            self._no_drafts.add(path)
        raise WouldBlock

    def _show_as_device(self, call: SystemCall) -> int | None:
        """As a mount of /dev/null does, so that a program which checks first skips a secret file.

        This is a courtesy. Any call can be handed back, since the file cannot be opened either way.
        """
        with contextlib.suppress(OSError):
            if is_secret_name(os.path.basename(path := call.path(1))):
                with _held(call, path) as (same, real):
                    by_name = self._judges_all and self._is_hidden(real, is_folder=False)
                    if os.path.isfile(same) and (by_name or real in self._hidden):
                        device = ctypes.create_string_buffer(_STATX_BYTES)
                        fields = call.integer(3)
                        checked(libc.syscall(call.number, -1, b"/dev/null", 0, fields, device))
                        call.write(4, device.raw)
                        return 0
        return None

    def _open(self, call: SystemCall) -> int:
        path, flags = call.path(1), call.integer(2) | os.O_NOCTTY
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return self._create(call, path, flags)
        if not flags & os.O_NOFOLLOW:
            path = _followed(call, path)
        try:
            return self._open_existing(call, path, flags)
        except FileNotFoundError:
            if not flags & os.O_CREAT:
                raise
        return self._create(call, path, flags)

    def _open_existing(self, call: SystemCall, path: str, flags: int) -> int:
        with _held(call, path, flags & os.O_NOFOLLOW) as (same, real):
            if real == "/dev/tty":
                return _open_callers_terminal(call, flags & ~os.O_NOFOLLOW)
            status = os.stat(same)
            if (status.st_dev, status.st_ino) not in self._own_files:
                self._check(real, bool(flags & _CHANGING), stat.S_ISDIR(status.st_mode))
            self._check_inode(status)
            if flags & _CHANGING:
                self._check_writing(call, real, status)
            if stat.S_ISFIFO(status.st_mode) and not call.may_block:
                raise WouldBlock
            return Opened(os.open(same, flags & ~os.O_NOFOLLOW))

    def _create(self, call: SystemCall, path: str, flags: int) -> int:
        with self._entry(call, path, self._judges_all) as (same, real):
            has_secret_name = self._is_hidden(real, is_folder=False)
            flags |= os.O_NOFOLLOW | (os.O_EXCL if has_secret_name else 0)  # never the user's file
            file = Opened(os.open(same, flags, call.integer(3) & ~call.umask))
        if has_secret_name:
            self._own_files.update(_identities([f"/proc/self/fd/{file}"]))
        return file

    def _truncate(self, call: SystemCall) -> int:
        with _held(call, call.path(1)) as (same, real):
            self._check(real, changes=True)
            self._check_inode(status := os.stat(same))
            self._check_writing(call, real, status)
            os.truncate(same, call.arguments[2])
        return 0

    def _change_mode(self, call: SystemCall) -> int:
        if call.name == "fchmod":
            path, mode = f"/proc/self/fd/{call.integer(0)}", call.integer(1)
        else:
            path, mode = _followed(call, call.path(1)), call.integer(2)
        with _held(call, path) as (same, real):
            self._check_inode(status := os.stat(same))
            # The check after a command must be able to list and change a pinned folder.
            locks_out = real.lower() in self._pinned and mode & stat.S_IRWXU != stat.S_IRWXU
            is_hidden = self._is_hidden(real, stat.S_ISDIR(status.st_mode))
            if locks_out or is_hidden or self._is_protected(real):
                raise OSError(errno.EACCES, "")
            self._check_writing(call, real, status)
            os.chmod(same, mode)
        return 0

    def _make_node(self, call: SystemCall) -> int:
        with self._entry(call, call.path(1)) as (same, _):
            os.mknod(same, call.integer(2) & ~call.umask, call.integer(3))
        return 0

    def _rename(self, call: SystemCall) -> int:
        flags = call.integer(4)
        is_judged = self._judges_all or bool(flags & _RENAME_EXCHANGE)
        with (
            self._entry(call, call.path(1)) as (old, source),
            self._entry(call, call.path(3), is_judged) as (new, target),
        ):
            # Elsewhere no name makes a secret, and a folder may have one in it by now.
            was_guarded, is_guarded = bool(self._names(source)), bool(self._names(target))
            if self._judges_opens and was_guarded != is_guarded and (was_guarded or is_judged):
                raise OSError(errno.EXDEV, "")  # mv then copies, as between two disks
            if self._judges_opens and self._is_hidden(target, is_folder=False):
                with _held(call, source, os.O_NOFOLLOW) as (same, real):
                    self._check(real, changes=False)
                    self._own_files.update(_identities([os.fsdecode(same)]))
            return checked(libc.renameat2(-1, old, -1, new, flags))

    def _link(self, call: SystemCall) -> int:
        follow = 0 if call.integer(4) & _AT_SYMLINK_FOLLOW else os.O_NOFOLLOW
        with _held(call, call.path(1), follow) as (old, real):
            self._check(real, changes=True)
            self._check_inode(status := os.stat(old))
            self._wait_if_draft(call, real, status)
            with self._entry(call, call.path(3), self._judges_all) as (new, target):
                if self._judges_opens and self._is_hidden(target, is_folder=False):
                    self._own_files.update(_identities([os.fsdecode(old)]))
                return checked(libc.linkat(-1, old, -1, new, _AT_SYMLINK_FOLLOW))

    def _symlink(self, call: SystemCall) -> int:
        with self._entry(call, call.path(2)) as (same, _):
            os.symlink(call.text(0), same)
        return 0

    def _unlink(self, call: SystemCall) -> int:
        with self._entry(call, call.path(1)) as (same, _):
            return checked(libc.unlinkat(-1, same, call.integer(2)))

    @contextlib.contextmanager
    def _entry(self, call: SystemCall, path: str, is_judged: bool = True) -> Iterator[_Held]:
        """A folder's entry that is to be made, moved or removed.

        One that is not judged may have a secret's name, as in `mv draft .env.local`.
        """
        folder, name = os.path.split(path.rstrip("/") or "/.")
        with _held(call, f"{folder}/") as (same, real_folder):
            real = os.path.join(real_folder, name)
            if is_judged or real.lower() in self._pinned:
                self._check(real, changes=True)
            else:
                self._check(real_folder, changes=False, is_folder=True)
            entry, status = same + os.fsencode(f"/{name}" + "/" * path.endswith("/")), None
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                self._check_inode(status := os.lstat(entry))
            self._wait_if_draft(call, real, status)
            yield entry, real


def _open_callers_terminal(call: SystemCall, flags: int) -> int:
    """/dev/tty would be the broker's. The caller's is found among its standard streams."""
    for stream in range(3):
        with (
            contextlib.suppress(FileNotFoundError),
            _held(call, f"/proc/self/fd/{stream}") as (same, _),
            open(f"/proc/{call.process}/stat", "rb") as facts,
        ):
            terminal = int(facts.read().rpartition(b")")[2].split()[4])
            if terminal and os.stat(same).st_rdev == terminal:
                return Opened(os.open(same, flags))
    raise OSError(errno.ENXIO, "")


def _statuses(paths: Iterable[str]) -> Iterator[os.stat_result]:
    """Of the files at and below these paths."""
    for path in paths:
        below = (f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)
        for file in (path, *below):
            with contextlib.suppress(OSError):
                yield os.lstat(file)


def _identities(paths: Iterable[str]) -> Iterator[tuple[int, int]]:
    """Each file's device and inode. It stays open, so that no new file is given that inode."""
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(FileNotFoundError):
            status = os.fstat(os.open(path, os.O_PATH))
            yield status.st_dev, status.st_ino


def _as_callers(call: SystemCall, path: str) -> str:
    own = _OWN.match(path)
    return f"/proc/{call.process}{path[own.end() :]}" if own else path


def _followed(call: SystemCall, path: str) -> str:
    """Where the links at the end of the path lead for the caller, as /dev/stdout does.

    Those in /proc are left to the kernel, since they may lead to a file without a name.
    """
    for _ in range(_MAX_LINKS):
        path = _as_callers(call, path)
        if not os.path.islink(path) or os.lstat(path).st_dev == os.stat("/proc").st_dev:
            return path
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    raise OSError(errno.ELOOP, "")


@contextlib.contextmanager
def _held(call: SystemCall, path: str, flags: int = 0) -> Iterator[_Held]:
    """The file to which the path leads for the caller."""
    descriptor = os.open(_as_callers(call, path), os.O_PATH | flags)
    try:
        same = b"/proc/self/fd/%d" % descriptor
        real = os.fsdecode(os.readlink(same)).removesuffix(" (deleted)")
        found = _OF_A_PROCESS.fullmatch(real)
        if found and os.path.exists(f"/proc/self/task/{found[1]}"):  # by a link, as /proc/mounts
            with _held(call, f"/proc/{call.process}{found[2] or ''}", flags) as callers:
                yield callers
        else:
            yield same, real
    finally:
        os.close(descriptor)
