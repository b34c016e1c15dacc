"""Finds a workspace's secret and protected paths before a command, and checks them after it.

A mount can guard only what exists, and Landlock cannot take a right away below a folder that has
it. So whatever got through is set aside once the command's processes have ended.
"""

import hashlib
import os
import re
import stat
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from gofer._config.settings import home
from gofer._sandbox.paths import MAY_MATTER, is_protected, is_secret_name, is_within
from gofer._sandbox.take_back import content, files, large_file_stamp, open_up, put, set_aside
from gofer._util.atomic import held
from gofer._util.textfile import read_bytes
from gofer.errors import UsageError

MAX_FOLDERS = 50_000
_MAX_INDEX_BYTES = 1 << 27
_OFTEN_MADE = ".env", "gofer.toml", ".mcp.json", ".git/config"
_MAY_LIST = stat.S_IRUSR | stat.S_IXUSR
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

    def has_another_name(self) -> bool:
        is_in_place = _inode(os.path.realpath(self.path)) == self.inode
        return os.fstat(self._held).st_nlink > (self._links if is_in_place else 0)


class Survey:
    """`secret` and `protected` hold absolute paths.

    `allowed(name, path)` exempts protected paths. `guarded` says that the sandbox keeps those that
    exist as they are; otherwise they are copied, to be put back. Files that git's `index` holds as
    they are do not count as secret: git fails on one that is hidden, and would show it anyway.
    Names are judged as if `prefix` came before them. `skipped` folders have their own survey.
    `earlier` is that of a job which still runs, and may have changed what is there now.

    `by_name` says that this one is a job's, whose broker refuses each change to the `reserved`
    paths. What happens to those is then not the job's doing, and is left as it is.
    """

    def __init__(
        self,
        root: str,
        allowed: Callable[[str, str], bool],
        *,
        guarded: bool,
        by_name: bool,
        index: str | None,
        prefix: str,
        skipped: Collection[str],
        earlier: "Survey | None",
    ) -> None:
        self.root, self._allowed, self._prefix, self._skipped = root, allowed, prefix, skipped
        self._by_name = by_name
        self.copies: list[str] = []  # where the files are that were set aside
        self.secret, found = self._scan()
        self._secret_names = set(self.secret)
        if index and self.secret:
            self.secret = unknown_to_git(self.secret, index)
        self.known_to_git = self._secret_names.difference(self.secret)
        self.linked_secrets: list[str] = [
            *_link_targets(self.secret),
            *(earlier.linked_secrets if earlier else ()),
        ]
        if earlier:  # the rest are as it found them, or count as new
            found = [p for p in found if earlier._exempts(p) or earlier._guards(p)]
        self._links = links = {p: os.path.realpath(p) for p in found if os.path.islink(p)}
        targets = set(links.values()) - {self.root}
        self._targets: list[str] = [path for path in targets if is_within(path, self.root)]
        self.protected: list[str] = [
            p for p in (*found, *self._targets) if os.path.exists(p) and p not in links
        ]
        self._lock: threading.Lock = earlier._lock if earlier else threading.Lock()
        if earlier:
            self._targets += earlier._targets
            targets = set(filter(earlier._guards, earlier._targets))
            self.protected += filter(os.path.exists, targets)
        copied = [*links] if guarded or by_name else [*links, *self.protected]
        self._kept: _Contents = {file: content(file) for path in copied for file in files(path)}
        self._kept |= earlier._kept if earlier else {}
        self._stamps = {
            file: large_file_stamp(file) for file, kept in self._kept.items() if not kept
        }
        self.reserved: set[str] = self._reserve(earlier) if by_name else set()
        self._guarded: set[tuple[int, str]] = {_place(path) for path in self.protected if guarded}
        mounted = self.protected if guarded and by_name else ()
        self._mounted = [_HeldFile(path) for path in mounted if os.path.exists(path)]
        movable = () if guarded or by_name else self.secret
        self._secret_files = [_HeldFile(path) for path in movable if os.path.isfile(path)]

    def protects_by_link(self, real: str) -> bool:
        """Whether a protected link led to this file, or to a folder above it."""
        return any(
            is_protected(self._prefix + link[len(self.root) + 1 :] + real.removeprefix(target))
            for link, target in self._links.items()
            if is_within(real, target)
        )

    def has_unguarded_file(self) -> bool:
        """Whether a new secret or protected file is open to the job.

        The broker goes by real names, so it misses only a file to which a new link leads.
        """
        secret = self._scan()[0]
        if not self._by_name and not self._secret_names.issuperset(secret):
            return True
        known = {*self.linked_secrets, *self._links.values()}
        return not known.issuperset(_link_targets([*secret, *self.reserved]))

    def unlock(self) -> None:
        """Open each folder that was locked since the survey began."""
        self._scan(unlock=True)

    def enforce(self) -> list[str]:
        """Take back what the command did to protected paths, and name them."""
        with self._lock:
            undone, failures = self._return_secrets(), []
            changed = dict.fromkeys([*self._new_or_changed(), *self._no_longer_as_kept()])
            for path in changed:
                try:
                    self._take_back(path)
                except OSError as error:  # the others must not be left as they are
                    failures.append(error)
        if failures:
            raise failures[0]
        return [*undone, *changed]

    def _new_or_changed(self) -> Iterator[str]:
        for path in (*self._scan(unlock=True)[1], *map(_first_link, self._targets)):
            if path in self.reserved:  # binding a socket is the one way past the broker
                yield from (f for f in files(path) if not os.path.islink(f) and Path(f).is_socket())
            elif os.path.lexists(path) and not self._guards(path):
                yield from filter(self._has_changed, files(path))

    def _no_longer_as_kept(self) -> Iterator[str]:
        for path, kept in self._kept.items():
            folder = os.path.dirname(path)  # it may be gone, as with a whole repository
            if kept and os.path.isdir(folder) and os.path.realpath(folder) == folder:
                if content(path) != kept:
                    yield path

    def _take_back(self, path: str) -> None:
        if os.path.lexists(path):
            is_secret = is_secret_name(os.path.basename(path)) or path in self.linked_secrets
            if copy := set_aside(path, self.root, is_secret):
                self.copies.append(copy)
        if kept := self._kept.get(path):
            put(path, *kept)

    def _reserve(self, earlier: "Survey | None") -> set[str]:
        """The protected paths that exist, and those that the user is likely to make."""
        likely = [os.path.join(self.root, name) for name in _OFTEN_MADE if not self._prefix]
        absent = [path for path in likely if not os.path.lexists(path) and not self._exempts(path)]
        return {*self.protected, *absent, *(earlier.reserved if earlier else ())}

    def _guards(self, path: str) -> bool:
        if not self._by_name:
            return _place(path) in self._guarded
        # A mount stays on its file when the user renames a folder above it.
        is_mounted = _inode(path) in (file.inode for file in self._mounted)
        return path in self.reserved or (is_mounted and _place(path) in self._guarded)

    def _exempts(self, path: str) -> bool:
        return self._allowed(self._prefix + path[len(self.root) + 1 :], path)

    def _has_changed(self, path: str) -> bool:
        is_same = path in self._kept and self._kept[path] == content(path)
        is_same = is_same and self._stamps.get(path) == large_file_stamp(path)
        return not is_same and not self._is_harmless(path)

    def _is_harmless(self, path: str) -> bool:
        """Whether it is no more than `git init`, `git clone` or `git worktree add` writes."""
        if os.path.islink(path):
            return False
        if path.endswith((".sample", ".unapproved")):
            return True
        if not (kept := content(path)):
            return False
        name, text = self._prefix + path[len(self.root) + 1 :], os.fsdecode(kept[1])
        if re.fullmatch(r"(?:.*/)?\.git/worktrees/[^/]+/commondir", name):
            return text == "../..\n"
        if os.path.basename(path) == ".git":
            record = text.removeprefix("gitdir: ").removesuffix("\n")
            is_record = re.fullmatch(r"/.*/\.git/worktrees/[^/\n]+", record)
            is_real = is_record and "\0" not in record and os.path.realpath(record) == record
            return bool(is_real) and (content(f"{record}/commondir") or (0, b""))[1] == b"../..\n"
        is_config = f"/{name}".endswith("/.git/config")
        return is_config and all(map(_PLAIN_GIT_CONFIG.fullmatch, text.splitlines()))

    def _return_secrets(self) -> list[str]:
        """Under another name, a secret would be open to the next command."""
        moved = {file.inode: file.path for file in self._secret_files if file.has_another_name()}
        renamed = []
        for file in files(self.root) if moved else ():
            if (original := moved.get(_inode(file))) and not is_secret_name(os.path.basename(file)):
                folder = os.path.dirname(original)
                is_direct = os.path.isdir(folder) and os.path.realpath(folder) == folder
                is_free = is_direct and not os.path.lexists(original)
                target = original if is_free else f"{file}.env"
                with held(Path(file)) as old, held(Path(target)) as new:
                    os.rename(old, new)
                renamed.append(original)
        return renamed

    def _scan(self, unlock: bool = False) -> tuple[list[str], list[str]]:
        """`unlock` opens each folder that was locked meanwhile, as it may hide a protected file."""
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
                status = os.stat(path)
                if unlock and status.st_mode & _MAY_LIST != _MAY_LIST:
                    if path.rstrip("/") not in self._secret_names:
                        open_up(path)
                stamp = status.st_ctime_ns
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
        if not (kept := content(path)) or stat.S_ISLNK(kept[0]):
            return False
        blob = b"blob %d\0%s" % (len(kept[1]), kept[1])
        return any(hashlib.new(kind, blob).digest() in index for kind in ("sha1", "sha256"))

    return [path for path in paths if not is_known(path)]


def _link_targets(paths: Iterable[str]) -> list[str]:
    return [os.path.realpath(path) for path in paths if os.path.islink(path)]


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
