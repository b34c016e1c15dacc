"""Finds a workspace's secret and protected paths before a command, and checks them after it.

A mount can guard only what exists, and Landlock cannot take a right away below a folder that has
it. So whatever got through is set aside once the command's processes have ended.
"""

import contextlib
import os
import re
import stat
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from gofer._sandbox.paths import is_protected, is_secret_name, is_within
from gofer._settings import home

MAX_FOLDERS = 50_000
_MAX_KEPT_BYTES = 1 << 20
_SETTLED_NS = 2 * 10**9  # a younger time stamp may not change at the next write
_Listing = tuple[int, list[str], list[str], list[str]]  # time stamp, folders, secret, protected
# All that `git init` and `git clone` write.
_PLAIN_GIT_CONFIG = re.compile(
    r'\s*(?:\[(?:core|user|(?:remote|branch) "[\w./-]+")\]|(?:repositoryformatversion|filemode|bare'
    r"|logallrefupdates|ignorecase|precomposeunicode|symlinks|name|email|fetch|remote|merge) = .*"
    r"|url = (?:https://|git@|/).*)?"
)


class Survey:
    """`secret` and `protected` hold absolute paths. `allowed` exempts protected ones."""

    def __init__(self, workspace: Path, allowed: Callable[[str], bool]) -> None:
        self._root, self._allowed = str(workspace), allowed
        self.secret, self.protected = self._scan()
        self._known = {_identity(path) for path in (*self.protected, *self.secret)}
        self._kept: dict[str, tuple[int, bytes] | None] | None = None
        self._secret_files: dict[int, tuple[str, int]] = {}

    def keep_copies(self) -> None:
        """For a sandbox that lets a command change what exists."""
        self._kept = {file: _content(file) for path in self.protected for file in _files(path)}
        for path in self.secret:
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := os.lstat(path)).st_mode):
                    self._secret_files[status.st_ino] = path, status.st_nlink

    def enforce(self) -> list[str]:
        """Take back what the command did to protected paths, and name them."""
        undone = self._return_secrets()
        secret, found = self._scan()
        kept = self._kept or {}
        for path in found:
            is_new = path not in self.protected and _identity(path) not in self._known
            if is_new and not all(map(_is_harmless, _files(path))):
                undone.append(_set_aside(path))
            elif self._kept is not None and path in self.protected and path not in secret:
                changed = [file for file in _files(path) if _content(file) != kept.get(file)]
                undone += [_set_aside(file) for file in changed if not _is_harmless(file)]
        for path, content in kept.items():
            folder = os.path.dirname(path)
            if content and os.path.realpath(folder) == folder and _content(path) != content:
                with contextlib.suppress(OSError):  # its folder went, as with a whole repository
                    _put(path, *content)
                    undone.append(path)
        return sorted({os.path.relpath(path, self._root) for path in undone})

    def _return_secrets(self) -> list[str]:
        """Under another name, a secret would be open to the next command."""
        moved = {
            inode: path
            for inode, (path, links) in self._secret_files.items()
            if _identity(path)[0] != inode or os.lstat(path).st_nlink > links
        }
        renamed = []
        for file in _files(self._root) if moved else ():
            inode, name = _identity(file)
            if inode in moved and not is_secret_name(name):
                original = moved[inode]
                is_free = os.path.isdir(os.path.dirname(original)) and not os.path.lexists(original)
                os.rename(file, original if is_free else f"{file}.env")
                renamed.append(original)
        return renamed

    def _scan(self) -> tuple[list[str], list[str]]:
        listings, own = _listings(self._root), os.path.realpath(home())
        secret: list[str] = []
        protected: list[str] = []
        queue = deque([""])
        for _ in range(MAX_FOLDERS):
            if not queue:
                break
            folder = queue.popleft()
            if (path := os.path.join(self._root, folder)).rstrip("/") == own:
                continue
            try:
                stamp = os.stat(path).st_ctime_ns
                if (listing := listings.get(folder)) is None or listing[0] != stamp:
                    listing = _list(path, folder, stamp)
                    if time.time_ns() - stamp > _SETTLED_NS:
                        listings[folder] = listing
            except PermissionError:  # a command could open it up again, unsurveyed
                secret.append(path.rstrip("/"))
            except OSError:
                continue
            else:
                queue += listing[1]
                secret += [os.path.join(self._root, found) for found in listing[2]]
                protected += [f"{self._root}/{p}" for p in listing[3] if not self._allowed(p)]
        targets = [os.path.realpath(path) for path in protected if os.path.islink(path)]
        protected += [t for t in targets if is_within(t, self._root) and os.path.exists(t)]
        return secret, [path for path in protected if path not in (own, self._root)]


@lru_cache(maxsize=8)
def _listings(root: str) -> dict[str, _Listing]:
    return {}


def _list(path: str, folder: str, stamp: int) -> _Listing:
    listing: _Listing = stamp, [], [], []
    with os.scandir(path) as entries:
        for entry in entries:
            relative, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
            is_link = entry.is_symlink()
            secret = is_secret_name(entry.name, os.path.isdir(entry) if is_link else is_folder)
            if secret:
                listing[2].append(relative)
            if is_protected(relative, is_folder, is_link):
                listing[3].append(relative)
            if is_folder and not secret:
                listing[1].append(f"{relative}/")
    if folder and is_protected(folder[:-1], True):
        listing[3].clear()  # the folder itself stands for them
    return listing


def _files(path: str) -> Iterator[str]:
    if os.path.islink(path) or not os.path.isdir(path):
        yield path
        return
    for folder, folders, files in os.walk(path):
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        yield from (f"{folder}/{name}" for name in (*files, *links))


def _identity(path: str) -> tuple[int, str]:
    """The same after a parent folder is renamed."""
    try:
        return os.lstat(path).st_ino, os.path.basename(path)
    except OSError:
        return 0, path


def _content(path: str) -> tuple[int, bytes] | None:
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return status.st_mode, os.fsencode(os.readlink(path))
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_KEPT_BYTES:
            return status.st_mode, Path(path).read_bytes()
    return None


def _put(path: str, mode: int, data: bytes) -> None:
    if os.path.lexists(path):
        _set_aside(path)
    if stat.S_ISLNK(mode):
        os.symlink(data, path)
    else:
        Path(path).write_bytes(data)
        os.chmod(path, stat.S_IMODE(mode))


def _is_harmless(path: str) -> bool:
    if path.endswith((".sample", ".unapproved")) and not os.path.islink(path):
        return True
    if not path.endswith("/.git/config") or os.path.islink(path) or not (kept := _content(path)):
        return False
    return all(map(_PLAIN_GIT_CONFIG.fullmatch, kept[1].decode("latin-1").splitlines()))


def _set_aside(path: str) -> str:
    """Renamed and not deleted: the user may have made it while the command ran."""
    aside = f"{path}.unapproved"
    if os.path.lexists(aside):
        aside = f"{path}.{time.time_ns()}.unapproved"
    if not os.access(folder := os.path.dirname(path), os.W_OK):
        os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
    if os.path.islink(path):  # under any name, a link in agents/ is an agent
        os.unlink(path)
    else:
        os.rename(path, aside)
    return path
