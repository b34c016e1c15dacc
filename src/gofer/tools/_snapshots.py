"""A session's undo data: two SQLite files in gofer's home. The user's git is never involved.

`changes` holds what each file was before a call changed it. The mirror holds the tree as last
seen, so that a look costs one `stat` a file; it is a cache, and is dropped when idle.
"""

import contextlib
import hashlib
import os
import sqlite3
import stat
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from gofer import ToolUse
from gofer._core.store_cleanup import undo_file
from gofer._sandbox.paths import is_secret, is_within
from gofer.errors import GoferError
from gofer.extensions._confined import needs_of
from gofer.tools._confine import added_folders, locate, open_file, own_folder, rooted
from gofer.tools._walk import Ignores, walk
from gofer.tools._write import FileChange

MAX_ENTRIES = 50_000
MAX_FILE_BYTES = 10_000_000
MAX_MIRROR_BYTES = 200_000_000
ABSENT, FOLDER, NOT_KEPT = "", "folder", "not kept"
_IDLE_SECONDS = 2 * 3600
_SETTLED_NS = 2 * 10**9  # a younger time stamp may not change at the next write
_TABLES = """
PRAGMA secure_delete = ON; PRAGMA mirror.synchronous = OFF; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS changes (born, seq, path, before, after, note, data);
CREATE TABLE IF NOT EXISTS mirror.files (root, path, stamp, state, size, UNIQUE (root, path));
CREATE TABLE IF NOT EXISTS mirror.contents (root, path, data, UNIQUE (root, path));
"""


@contextlib.contextmanager
def database(session: str) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    file = undo_file(session)
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    (mirror := file.with_suffix(".mirror")).touch()
    for other in file.parent.glob("*.mirror"):
        with contextlib.suppress(OSError):
            if time.time() - other.stat().st_mtime > _IDLE_SECONDS:
                other.unlink()
    with contextlib.closing(sqlite3.connect(file, timeout=30)) as db:
        db.execute("ATTACH ? AS mirror", [str(mirror)])
        db.executescript(_TABLES)
        with db:
            yield db


def look(path: str, room: int = MAX_FILE_BYTES) -> tuple[str, bytes | None]:
    """What is at a path: a state that can be compared, and the content if it is kept."""
    try:
        status = os.lstat(path)
    except OSError:
        return ABSENT, None
    if stat.S_ISDIR(status.st_mode):
        return FOLDER, None
    with contextlib.suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            return _kept(status, os.fsencode(os.readlink(path)))
        if status.st_size <= min(room, MAX_FILE_BYTES):
            with open_file(Path(path)) as file:
                return _kept(status, file.read())
    return f"{NOT_KEPT} {status.st_size} {status.st_mtime_ns}", None


def _kept(status: os.stat_result, data: bytes) -> tuple[str, bytes]:
    return f"{status.st_mode:o} {hashlib.sha256(data).hexdigest()}", data


class CallSnapshot:
    """What one call does to the workspace and to the added folders."""

    def __init__(self, session: str, born: float, seq: int, use: ToolUse) -> None:
        self._session, self._call, self._use = session, (born, seq), use
        self._snapshots: list[Snapshot] = []

    def before(self) -> None:
        use, begin = self._use, partial(Snapshot, self._session, self._call, self._use.name)
        if isinstance(use.tool, FileChange):
            with contextlib.suppress(GoferError):  # the call will be refused
                path, root = rooted(use.input["path"], use.context)
                self._snapshots = [begin(root, path=path)]
        else:
            roots = [use.context.workspace]
            for folder in sorted(added_folders(use.context)):
                if not any(is_within(folder, root) for root in roots):
                    roots.append(folder)
            self._snapshots = [begin(root, skipped=roots) for root in roots]
            self._note_needs(roots)
        for snapshot in self._snapshots:
            snapshot.before()

    def after(self) -> None:
        for snapshot in self._snapshots:
            snapshot.after()

    def _note_needs(self, roots: list[Path]) -> None:
        for kind, _, path in (need.partition(":") for need in needs_of(self._use)):
            if kind == "write" and not any(is_within(path, root) for root in roots):
                with database(self._session) as db:
                    _note(db, self._call, f"{path} is outside the workspace")


def _note(db: sqlite3.Connection, call: tuple[float, int], note: str) -> int | None:
    query = "INSERT INTO changes (born, seq, note) VALUES (?, ?, ?)"
    return db.execute(query, [*call, note.encode(errors="replace").decode()]).lastrowid


class Snapshot:
    """One call in one folder. With `path`, it changes that file alone; else the tree is compared.

    `skipped` folders have their own snapshot.
    """

    def __init__(
        self,
        session: str,
        call: tuple[float, int],
        tool: str,
        root: Path,
        path: str | None = None,
        skipped: Sequence[Path] = (),
    ) -> None:
        self._session, self._call, self._tool = session, call, tool
        self._root, self._path, self._skipped = root, path, list(map(str, skipped))
        self._ignores: dict[str, Ignores] = {}
        self._own: dict[str, tuple[str, bytes | None]] = {}
        self._marker: int | None = None
        self._began = 0

    def before(self) -> None:
        if self._path is not None:
            try:
                real = locate(self._path, self._root)
            except GoferError:  # the call will be refused
                return
            paths = [real, *(folder for folder in real.parents if not folder.exists())]
            self._own = {str(path): look(str(path)) for path in paths}
        with database(self._session) as db:
            if self._own or self._compare(db, record=False):
                self._marker = _note(db, self._call, f"A {self._tool} call was interrupted")
        self._began = time.time_ns()

    def after(self) -> None:
        if self._marker is None:
            return
        with database(self._session) as db:
            db.execute("DELETE FROM changes WHERE rowid = ?", [self._marker])
            for path, (state, data) in self._own.items():
                self._change(db, path, state, look(path)[0], data)
            if not self._own:
                self._compare(db, record=True)

    def _compare(self, db: sqlite3.Connection, record: bool) -> bool:
        if (stamps := self._stamps()) is None:
            _note(db, self._call, f"{self._tool} ran in a tree of over {MAX_ENTRIES:,} entries")
            return False
        root = os.fsencode(self._root)
        rows = db.execute("SELECT path, stamp, state, size FROM files WHERE root = ?", [root])
        known = {os.fsdecode(path): rest for path, *rest in rows}
        room = MAX_MIRROR_BYTES - sum(size for _, _, size in known.values())
        familiar = {word for row in known.values() for word in (row[0].split()[0], row[1])}
        for path in [*(known.keys() - stamps.keys()), *stamps]:
            stamp, before, size = known.get(path, (None, ABSENT, 0))
            if stamp == stamps.get(path) and stamp is not None and not stamp.endswith("?"):
                continue
            key = root, os.fsencode(path)
            state, data = look(path, room + size) if path in stamps else (ABSENT, None)
            if record and state != before:
                if before == ABSENT and self._came_from_hiding(path, state, familiar):
                    state_before = f"{NOT_KEPT} elsewhere"
                else:
                    state_before = before
                old = db.execute("SELECT data FROM contents WHERE root = ? AND path = ?", key)
                self._change(db, path, state_before, state, next(old, [None])[0])
            room += size - len(data or b"")
            self._mirror(db, key, stamps.get(path), state, data, state != before)
        return True

    def _stamps(self) -> dict[str, str] | None:
        root, own = str(self._root).rstrip("/"), own_folder(self._root)
        aliased = os.path.realpath(f"{root}/.env")

        def skip(path: str) -> bool:
            return is_secret(path) or f"{root}/{path}" in (own, aliased, *self._skipped)

        if root == own:
            return {}
        entries = list(islice(walk(f"{root}/", "", self._ignores, skip), MAX_ENTRIES + 1))
        if len(entries) > MAX_ENTRIES:
            return None
        stamps, settled = {}, time.time_ns() - _SETTLED_NS
        for _, entry in entries:
            with contextlib.suppress(OSError):
                s = entry.stat(follow_symlinks=False)
                unsure = "?" * (s.st_ctime_ns > settled)
                stamps[entry.path] = f"{s.st_ino} {s.st_size} {s.st_ctime_ns}{unsure}"
        return stamps

    def _came_from_hiding(self, path: str, state: str, familiar: set[str]) -> bool:
        """An old file that was moved out of an ignored place has no copy, so undo must spare it."""
        if state in (FOLDER, ABSENT) or state in familiar:
            return False
        status = os.lstat(path)
        return status.st_mtime_ns < self._began - _SETTLED_NS and str(status.st_ino) not in familiar

    def _mirror(
        self,
        db: sqlite3.Connection,
        key: tuple[bytes, bytes],
        stamp: str | None,
        state: str,
        data: bytes | None,
        changed: bool,
    ) -> None:
        if stamp is None:
            db.execute("DELETE FROM files WHERE root = ? AND path = ?", key)
            db.execute("DELETE FROM contents WHERE root = ? AND path = ?", key)
            return
        db.execute(
            "REPLACE INTO files VALUES (?, ?, ?, ?, ?)", [*key, stamp, state, len(data or b"")]
        )
        if changed:
            db.execute("REPLACE INTO contents VALUES (?, ?, ?)", [*key, data])

    def _change(
        self, db: sqlite3.Connection, path: str, before: str, after: str, data: bytes | None
    ) -> None:
        if before != after:
            row = [*self._call, os.fsencode(path), before, after, data]
            db.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?, NULL, ?)", row)
