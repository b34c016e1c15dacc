"""Finds a workspace's secret and protected paths before a command, and checks them after it.

A mount can guard only what exists, and Landlock cannot take a right away below a folder that has
it. So whatever got through is set aside once the command's processes have ended.
"""

import contextlib
import hashlib
import os
import re
import stat
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path

from gofer._config.settings import home
from gofer._sandbox.paths import MAY_MATTER, is_protected, is_secret_name, is_within
from gofer._util.atomic import held
from gofer._util.textfile import read_bytes
from gofer.errors import UsageError

MAX_FOLDERS = 50_000
_MAX_KEPT_BYTES, _MAX_INDEX_BYTES = 1 << 20, 1 << 27
_SETTLED_NS = 2 * 10**9  # a younger time stamp may not change at the next write
_Listing = tuple[int, list[str], list[str], list[str]]  # time stamp, folders, secret, protected
_Contents = dict[str, tuple[int, bytes] | None]  # each file's mode and bytes
# All that `git init` and `git clone` write.
_PLAIN_GIT_CONFIG = re.compile(
    r'\s*(?:\[(?:core|user|(?:remote|branch) "[\w./-]+")\]|(?:repositoryformatversion|filemode|bare'
    r"|logallrefupdates|ignorecase|precomposeunicode|symlinks|name|email|fetch|remote|merge) = .*"
    r"|url = (?:https://|git@|/).*)?"
)


class _HeldFile:
    """It is held open, or after its removal a new file could get its inode and be taken for it."""

    def __init__(self, path: str) -> None:
        self.path, self._held = path, os.open(path, getattr(os, "O_PATH", os.O_RDONLY))
        weakref.finalize(self, os.close, self._held)
        status = os.fstat(self._held)
        self.inode, self._links = status.st_ino, status.st_nlink

    def is_in_place(self) -> bool:
        return _inode(os.path.realpath(self.path)) == self.inode

    def has_another_name(self) -> bool:
        links = os.fstat(self._held).st_nlink
        return links > (self._links if self.is_in_place() else 0)


class Survey:
    """`secret` and `protected` hold absolute paths.

    `allowed(name, path)` exempts protected paths. `guarded` says that the sandbox keeps those that
    exist as they are; otherwise they are copied, to be put back. Files that git's `index` holds as
    they are do not count as secret: git fails on one that is hidden, and would show it anyway.
    Names are judged as if `prefix` came before them. `skipped` folders have their own survey.
    `earlier` is that of a job which still runs, and may have changed what is there now.
    `lasts` says that this one is a job's.
    """

    def __init__(
        self,
        root: str,
        allowed: Callable[[str, str], bool],
        *,
        guarded: bool,
        lasts: bool,
        index: str | None,
        prefix: str,
        skipped: Collection[str],
        earlier: "Survey | None",
    ) -> None:
        self.root, self._allowed, self._prefix, self._skipped = root, allowed, prefix, skipped
        self.secret, found = self._scan()
        self._secret_names = set(self.secret)
        if index and self.secret:
            self.secret = unknown_to_git(self.secret, index)
        self.known_to_git = self._secret_names.difference(self.secret)
        self.linked_secrets: list[str] = [
            *(os.path.realpath(path) for path in self.secret if os.path.islink(path)),
            *(earlier.linked_secrets if earlier else ()),
        ]
        if earlier:  # the rest are as it found them, or count as new
            found = [p for p in found if earlier._exempts(p) or _place(p) in earlier._guarded]
        self._links = links = {p: os.path.realpath(p) for p in found if os.path.islink(p)}
        targets = set(links.values()) - {self.root}
        self._targets: list[str] = [path for path in targets if is_within(path, self.root)]
        self.protected: list[str] = [
            p for p in (*found, *self._targets) if os.path.exists(p) and p not in links
        ]
        copied = [*links] if guarded else [*links, *self.protected]
        self._kept: _Contents = {file: _content(file) for path in copied for file in _files(path)}
        self._lock: threading.Lock = earlier._lock if earlier else threading.Lock()
        if earlier:
            self._targets += earlier._targets
            known = [] if guarded else earlier.protected
            targets = {p for p in earlier._targets if _place(p) in earlier._guarded}
            self.protected += filter(os.path.exists, [*known, *targets])
            self._kept |= earlier._kept
        self._guarded: set[tuple[int, str]] = {_place(path) for path in self.protected if guarded}
        mounted = (*self.protected, *self.secret) if guarded and lasts else ()
        self._mounted = [_HeldFile(path) for path in mounted if os.path.exists(path)]
        self._secret_files = [
            _HeldFile(path) for path in self.secret if not guarded and os.path.isfile(path)
        ]

    def protects_by_link(self, real: str) -> bool:
        """Whether a protected link led to this file, or to a folder above it."""
        return any(
            is_protected(self._prefix + link[len(self.root) + 1 :] + real.removeprefix(target))
            for link, target in self._links.items()
            if is_within(real, target)
        )

    def has_lost_a_guard(self) -> bool:
        """A mount falls off a file that is replaced or deleted from outside the sandbox."""
        return not all(file.is_in_place() for file in self._mounted)

    def has_new_secret(self) -> bool:
        """The sandbox hides only those that were there when it was set up."""
        return not self._secret_names.issuperset(self._scan()[0])

    def enforce(self) -> list[str]:
        """Take back what the command did to protected paths, and name them."""
        with self._lock:
            return [*self._return_secrets(), *self._return_protected()]

    def _return_protected(self) -> list[str]:
        undone: list[str] = []
        for path in (*self._scan()[1], *map(_first_link, self._targets)):
            if os.path.lexists(path) and _place(path) not in self._guarded:
                changed = [file for file in _files(path) if self._has_changed(file)]
                undone += map(_set_aside, changed)
        for path, content in self._kept.items():
            folder = os.path.dirname(path)
            if content and os.path.realpath(folder) == folder and _content(path) != content:
                with contextlib.suppress(OSError):  # its folder went, as with a whole repository
                    _put(path, *content)
                    undone.append(path)
        return undone

    def _exempts(self, path: str) -> bool:
        return self._allowed(self._prefix + path[len(self.root) + 1 :], path)

    def _has_changed(self, path: str) -> bool:
        is_same = path in self._kept and self._kept[path] == _content(path)
        return not is_same and not self._is_harmless(path)

    def _is_harmless(self, path: str) -> bool:
        """Whether it is no more than `git init`, `git clone` or `git worktree add` writes."""
        if os.path.islink(path):
            return False
        if path.endswith((".sample", ".unapproved")):
            return True
        if not (kept := _content(path)):
            return False
        name, text = self._prefix + path[len(self.root) + 1 :], os.fsdecode(kept[1])
        if re.fullmatch(r"(?:.*/)?\.git/worktrees/[^/]+/commondir", name):
            return text == "../..\n"
        if os.path.basename(path) == ".git":
            record = text.removeprefix("gitdir: ").removesuffix("\n")
            is_record = re.fullmatch(r"/.*/\.git/worktrees/[^/\n]+", record)
            is_real = is_record and "\0" not in record and os.path.realpath(record) == record
            return bool(is_real) and (_content(f"{record}/commondir") or (0, b""))[1] == b"../..\n"
        is_config = f"/{name}".endswith("/.git/config")
        return is_config and all(map(_PLAIN_GIT_CONFIG.fullmatch, text.splitlines()))

    def _return_secrets(self) -> list[str]:
        """Under another name, a secret would be open to the next command."""
        moved = {file.inode: file.path for file in self._secret_files if file.has_another_name()}
        renamed = []
        for file in _files(self.root) if moved else ():
            if (original := moved.get(_inode(file))) and not is_secret_name(os.path.basename(file)):
                folder = os.path.dirname(original)
                is_direct = os.path.isdir(folder) and os.path.realpath(folder) == folder
                is_free = is_direct and not os.path.lexists(original)
                target = original if is_free else f"{file}.env"
                with held(Path(file)) as old, held(Path(target)) as new:
                    os.rename(old, new)
                renamed.append(original)
        return renamed

    def _scan(self) -> tuple[list[str], list[str]]:
        listings, own = _listings(self.root, self._prefix), os.path.realpath(home())
        root = os.path.join(self.root, "")
        secret: list[str] = []
        protected: list[str] = []
        queue = deque([""])
        for _ in range(MAX_FOLDERS):
            if not queue:
                break
            folder = queue.popleft()
            if (path := root + folder).rstrip("/") in (own, *self._skipped):
                continue
            try:
                stamp = os.stat(path).st_ctime_ns
                if (listing := listings.get(folder)) is None or listing[0] != stamp:
                    listing = _list(path, folder, stamp, self._prefix)
                    if time.time_ns() - stamp > _SETTLED_NS:
                        listings[folder] = listing
            except PermissionError:  # a command could open it up again, unsurveyed
                secret.append(path.rstrip("/"))
            except OSError:
                continue
            else:
                queue += listing[1]
                if listing[2] or listing[3]:
                    secret += [root + found for found in listing[2]]
                    protected += [root + name for name in listing[3]]
        return secret, [path for path in protected if path != own and not self._exempts(path)]


@lru_cache(maxsize=16)
def _listings(root: str, prefix: str) -> dict[str, _Listing]:
    return {}


def _list(path: str, folder: str, stamp: int, prefix: str) -> _Listing:
    listing: _Listing = stamp, [], [], []
    with os.scandir(path) as entries:
        for entry in entries:
            name, is_folder = entry.name, entry.is_dir(follow_symlinks=False)
            if (is_link := entry.is_symlink()) or MAY_MATTER.match(name):
                if is_protected(prefix + folder + name, is_folder, is_link):
                    listing[3].append(folder + name)
                if is_secret_name(name, os.path.isdir(entry) if is_link else is_folder):
                    listing[2].append(folder + name)
                    continue
            if is_folder:
                listing[1].append(f"{folder}{name}/")
    if listing[3] and is_protected((prefix + folder)[:-1], True):
        listing[3].clear()  # the folder itself stands for them
    return listing


def unknown_to_git(paths: list[str], index_file: str) -> list[str]:
    """git itself is not asked, since a repository's settings can make it run a program."""
    try:
        index = read_bytes(index_file, _MAX_INDEX_BYTES)
    except UsageError:
        return paths

    def is_known(path: str) -> bool:
        if not (kept := _content(path)) or stat.S_ISLNK(kept[0]):
            return False
        blob = b"blob %d\0%s" % (len(kept[1]), kept[1])
        return any(hashlib.new(kind, blob).digest() in index for kind in ("sha1", "sha256"))

    return [path for path in paths if not is_known(path)]


def _files(path: str) -> Iterator[str]:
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


def _first_link(path: str) -> str:
    """The link that has taken the place of one of a real path's folders, or else the path."""
    return next((str(f) for f in reversed(Path(path).parents) if f.is_symlink()), path)


def _inode(path: str) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return 0


def _place(path: str) -> tuple[int, str]:
    """The same after a folder above it is renamed, and not after one is replaced."""
    return _inode(os.path.dirname(path)), os.path.basename(path)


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
    with held(Path(path)) as same:  # a job may still be running
        if stat.S_ISLNK(mode):
            os.symlink(data, same)
        else:
            with open(same, "xb") as file:
                file.write(data)
                os.fchmod(file.fileno(), stat.S_IMODE(mode))


def _set_aside(path: str) -> str:
    """Renamed and not deleted: the user may have made it while the command ran."""
    with held(Path(path)) as same:
        aside = f"{same}.unapproved"
        if os.path.lexists(aside):
            aside = f"{same}.{time.time_ns()}.unapproved"
        if not os.access(same.parent, os.W_OK):
            os.chmod(same.parent, os.stat(same.parent).st_mode | stat.S_IRWXU)
        if os.path.islink(same):  # under any name, a link in agents/ is an agent
            os.unlink(same)
        else:
            os.rename(same, aside)
    return path
