"""Sessions in one SQLite file, shared by the processes of one machine."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from sqlite3 import SQLITE_LIMIT_LENGTH, Connection, DataError
from typing import Any, TypeVar

from gofer._core.store import SessionInfo, Store
from gofer._core.store_listing import with_meta
from gofer._core.store_scan import Scan, asks
from gofer._util.threads import in_thread
from gofer.errors import StoreError, UsageError
from gofer.events import Event, ModelReplied, ToolEnded, ToolStarted
from gofer.stores import _rows, _sqlite_asking
from gofer.stores._sqlite_file import NotNow, SQLiteFile, Work, checkpoint

T = TypeVar("T")
_FEW_ROWS, _FEW_BYTES = 64, 1 << 20  # more than this is no read for the event loop's thread
_PAGE_ROWS, _PAGE_BYTES = 512, 1 << 23
_QUICK_VACUUM_BYTES = 32_000_000

# An event's key is its session's number << 32, plus its position. So a log is one range of the
# table's own tree, and an append writes one page.
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS gofer_schema (version INTEGER PRIMARY KEY);
INSERT OR IGNORE INTO gofer_schema VALUES ({_rows.SCHEMA});
CREATE TABLE IF NOT EXISTS gofer_sessions (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, user TEXT,
    parent TEXT NOT NULL, title TEXT NOT NULL, status TEXT NOT NULL,
    created REAL NOT NULL, updated REAL NOT NULL);
CREATE INDEX IF NOT EXISTS gofer_recent ON gofer_sessions (parent, updated);
CREATE INDEX IF NOT EXISTS gofer_by_status ON gofer_sessions (status, parent, updated);
CREATE INDEX IF NOT EXISTS gofer_by_user ON gofer_sessions (user, parent, updated)
    WHERE user IS NOT NULL;
CREATE TABLE IF NOT EXISTS gofer_events (key INTEGER PRIMARY KEY, event TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS gofer_said (key INTEGER PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS gofer_leases (
    session TEXT PRIMARY KEY, holder TEXT NOT NULL, expires REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS gofer_records (
    space TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (space, key));
COMMIT;
"""
_ITS = "key BETWEEN number << 32 AND (number << 32) + 0xFFFFFFFF"
_HEAD = f"(SELECT max(key) FROM gofer_events WHERE {_ITS}) - (number << 32)"
_PLACE = f"""
SELECT (SELECT holder FROM gofer_leases WHERE session = ?1), number, {_HEAD}
FROM (SELECT 1) LEFT JOIN gofer_sessions ON id = ?1"""
_BEGIN = """
INSERT INTO gofer_sessions
VALUES (NULL, :id, :agent, :user, :parent, :title, :status, :created, :updated)"""
_UPDATE = """
UPDATE gofer_sessions SET status = :status, updated = :updated,
    title = CASE title WHEN '' THEN :title ELSE title END WHERE id = :id"""
# Most appends are one event in mid-run, and one statement is a third cheaper than a transaction.
# Without the lease or the event before, the key is no number, which fails like a taken position.
_CONTINUE = """
INSERT INTO gofer_events VALUES (coalesce((
    SELECT key + 1 FROM gofer_sessions, gofer_leases, gofer_events
    WHERE id = ?1 AND session = ?1 AND holder = ?2 AND key = (number << 32) + ?3 - 1
), 'refused'), ?4)"""
_READ = """
SELECT CAST(event AS BLOB) AS event FROM gofer_sessions JOIN gofer_events
ON key BETWEEN (number << 32) + ?2 + 1 AND (number << 32) + 0xFFFFFFFF
WHERE id = ?1 ORDER BY key LIMIT ?3"""
# Many events as one row: every row takes the GIL anew, and waits for it while a loop is busy.
_READ_JOINED = f"SELECT CAST(group_concat(event, char(10)) AS BLOB) FROM ({_READ})"
_FIRST = "(SELECT CAST(event AS BLOB) FROM gofer_events WHERE key = (number << 32) + 1)"
_ROW = f"id, agent, s.user, parent, title, status, {_HEAD}, created, s.updated, {_FIRST}"
_HAS_CLUE = f"instr({_FIRST}, CAST(? AS BLOB))"
_ACQUIRE = """
INSERT INTO gofer_leases VALUES (?1, ?2, ?3 + ?4) ON CONFLICT (session)
DO UPDATE SET holder = ?2, expires = ?3 + ?4 WHERE expires < ?3 OR holder = ?5"""
_FAMILY = """
WITH RECURSIVE family (id) AS (
    SELECT ? UNION SELECT child.id FROM gofer_sessions child JOIN family ON parent = family.id)
SELECT id, number << 32 FROM family LEFT JOIN gofer_sessions USING (id)"""


class SQLiteStore(Store):
    def __init__(self, url: str) -> None:
        rest = url.partition("://")[2]
        if not rest.startswith("/") or rest[1:] in ("", ":memory:") or "\0" in rest:
            raise UsageError(
                f'"{url}" names no file. Write sqlite:///relative.db or sqlite:////absolute.db, '
                "or give no store to keep sessions in memory."
            )
        if re.search(r"\?\w+=[^/]*$", rest):
            raise UsageError(f'An SQLite store takes no options. End "{url}" before the "?".')
        self.path = Path(rest[1:]).expanduser().resolve()
        self._has_index = False  # of the sessions that ask a person
        self._at_work: set[str] = set()  # the sessions whose leases were taken here
        self._was_idle = False  # the last run has ended, and nothing has been synced since
        self._writer = SQLiteFile(self.path, self._prepare)
        self._reader = SQLiteFile(self.path, self._prepare)  # so that a search holds up no write

    def _prepare(self, db: Connection) -> None:
        exists = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'gofer_schema'").fetchall()
        if exists:
            (version,) = db.execute("SELECT max(version) FROM gofer_schema").fetchone()
            _rows.check_schema(version or 0, str(self.path))
        db.execute("PRAGMA journal_mode = WAL").fetchall()
        if not exists:
            db.executescript(_TABLES)
        self._has_index = _sqlite_asking.ensure_index(db)

    async def _write(self, work: Work[T], small: bool = True) -> T:
        if small:
            try:
                return self._writer.now(work, "write")
            except NotNow:
                pass
        return await self._writer.later(work, "write")

    async def _look(self, work: Work[T], small: bool = True) -> T:
        if small:
            try:
                return self._writer.now(work, "bare")
            except NotNow:
                pass
        return await self._reader.later(work, "bare")

    async def append(
        self, session: str, events: Sequence[Event], *, lease: str | None = None, sync: bool = False
    ) -> None:
        records = list(map(_rows.encode, events))
        if not self._continue(session, events, records, lease):
            work, size = self._appending(session, events, records, lease)
            try:
                self._writer.now(work, "write", size)
            except NotNow:
                await self._writer.later(work, "sync" if sync else "write", size)
                return
        if sync:
            is_alone = self._was_idle or self._at_work == {session}
            self._was_idle = False
            await self._writer.sync(is_alone)

    def _appending(
        self, session: str, events: Sequence[Event], records: list[bytes], lease: str | None
    ) -> tuple[Work[None], int]:
        """The job that stores any events, and the bytes that it writes."""
        first = events[0].seq
        listing, said, asking = _rows.listing(session, events), _rows.said(events), asks(events)

        def work(db: Connection) -> None:
            holder, number, head = db.execute(_PLACE, (session,)).fetchone()
            if lease is not None and lease != holder:
                raise _rows.lease_lost(session)
            if first != (head or 0) + 1:
                raise _rows.conflict(session, first)
            if listing and number is None:
                number = db.execute(_BEGIN, listing).lastrowid
            elif listing:
                db.execute(_UPDATE, listing)
            key = (number << 32) + first
            insert = "INSERT INTO gofer_events VALUES (?, CAST(? AS TEXT))"
            db.executemany(insert, enumerate(records, key))
            if said:
                db.execute("INSERT INTO gofer_said VALUES (?, ?)", (key, said))
            if asking and self._has_index:
                db.execute(_sqlite_asking.ADD, (number,))
            elif asking is False and listing and listing["status"] == "waiting" and self._has_index:
                db.execute(_sqlite_asking.REMOVE, (number,))

        return work, sum(map(len, records)) + len(said)

    def _continue(
        self, session: str, events: Sequence[Event], records: list[bytes], lease: str | None
    ) -> bool:
        """Store a single event in mid-run at once, if nothing is in the way."""
        if not lease or len(events) > 1 or not _only_continues(events[0]):
            return False
        values = session, lease, events[0].seq, records[0].decode()
        try:
            self._writer.now(lambda db: db.execute(_CONTINUE, values), "statement", len(records[0]))
        except NotNow:
            return False
        return True

    async def read(self, session: str, after: int = 0) -> list[Event]:
        def first_page(db: Connection) -> list[bytes]:
            return _joined(db, (session, after, _FEW_ROWS), _FEW_BYTES)

        def rest(db: Connection) -> None:
            while True:
                values = session, after + len(records), _PAGE_ROWS
                try:
                    found = _joined(db, values, _PAGE_BYTES)
                except DataError:  # too big to join
                    found = [record for (record,) in db.execute(_READ, values)]
                records.extend(found)
                if len(found) < _PAGE_ROWS:
                    return

        try:
            records = self._writer.now(first_page, "bare")
            is_whole = len(records) < _FEW_ROWS
        except NotNow:
            records, is_whole = [], False
        if not is_whole:
            await self._reader.later(rest, "bare")
        return _rows.decode(session, after, records)

    async def heads(self, sessions: Sequence[str]) -> dict[str, int]:
        query = f"""SELECT json_group_object(id, {_HEAD}) FROM gofer_sessions
            WHERE id IN (SELECT value FROM json_each(?))"""
        ids = json.dumps(list(sessions))
        small = len(sessions) < _FEW_ROWS
        row = await self._look(lambda db: db.execute(query, (ids,)).fetchone(), small)
        return dict(json.loads(row[0]))

    async def acquire(self, session: str, holder: str, *, replace: str | None = None) -> str:
        def work(db: Connection) -> str:
            values = session, holder, time.time(), self.lease_seconds, replace
            if db.execute(_ACQUIRE, values).rowcount:
                return holder
            return str(db.execute(_PLACE, (session,)).fetchone()[0])

        if (found := await self._write(work)) == holder:
            self._at_work.add(session)
            self._was_idle = False
        return found

    async def renew(self, leases: Mapping[str, str]) -> set[str]:
        def work(db: Connection) -> set[str]:
            query = "UPDATE gofer_leases SET expires = ? WHERE session = ? AND holder = ?"
            until = time.time() + self.lease_seconds
            return {id for id in leases if not db.execute(query, (until, id, leases[id])).rowcount}

        return await self._write(work, len(leases) < _FEW_ROWS) if leases else set()

    async def release(self, session: str, holder: str) -> None:
        self._at_work.discard(session)
        self._was_idle = not self._at_work
        query = "DELETE FROM gofer_leases WHERE session = ? AND holder = ?"
        await self._write(lambda db: db.execute(query, (session, holder)).rowcount)

    async def sessions(
        self,
        *,
        status: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        parent: str | None = None,
        search: str | None = None,
        meta: Mapping[str, Any] | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[SessionInfo]:
        equal, words = _rows.filters(status, user, agent, parent), _rows.words(search)
        mentions = f"EXISTS (SELECT 1 FROM gofer_said WHERE {_ITS} AND instr(text, ?))"
        clues = _rows.clues(meta)
        # SQLite cannot know that a user has fewer sessions than a status. A + rules an index out.
        tests = [f"{'+' * (column == 'status' and bool(user))}{column} = ?" for column in equal]
        tests += [mentions] * len(words) + [_HAS_CLUE] * len(clues)
        query = f"""
            SELECT {_ROW} FROM gofer_sessions s WHERE {" AND ".join(tests)}
            ORDER BY updated DESC, number DESC LIMIT ? OFFSET ?"""

        async def page(limit: int, offset: int) -> list[SessionInfo]:
            values = *equal.values(), *words, *clues, limit, offset
            rows = await self._look(lambda db: db.execute(query, values).fetchall(), small=False)
            return [_rows.info(row) for row in rows]

        return await with_meta(page, meta, limit, offset)

    async def _scan_page(self, scan: Scan) -> list[SessionInfo] | None:
        if scan.listing == "asking":
            source, by, tests = "gofer_asking a CROSS JOIN gofer_sessions s USING (number)", "a", []
        else:
            source, by, tests = "gofer_sessions s", "s", ["status = 'running'", "parent = ''"]
        users, clues = (
            [] if scan.user is None else [_rows.escape(scan.user)],
            _rows.clues(scan.meta),
        )
        tests += [f"{by}.updated <= ?"] + [f"{by}.user = ?"] * len(users) + [_HAS_CLUE] * len(clues)
        query = f"""
            SELECT {_ROW} FROM {source} WHERE {" AND ".join(tests)}
            ORDER BY {by}.updated DESC, {by}.number DESC LIMIT ? OFFSET ?"""
        values = scan.until, *users, *clues, scan.limit, scan.offset

        def work(db: Connection) -> list[Any] | None:
            can = self._has_index or scan.listing != "asking"
            return db.execute(query, values).fetchall() if can else None

        rows = await self._look(work, small=False)
        return None if rows is None else [_rows.info(row) for row in rows]

    async def _unlist_asking(self, session: str, seq: int) -> bool:
        query = f"""DELETE FROM gofer_asking
            WHERE number = (SELECT number FROM gofer_sessions WHERE id = ? AND {_HEAD} = ?)"""
        if self._has_index:
            await self._write(lambda db: db.execute(query, (session, seq)).rowcount)
        return self._has_index

    async def delete(self, session: str) -> None:
        await self._delete_unscrubbed(session)
        await self._scrub()

    async def _scrub(self) -> None:
        await self.scrub(_QUICK_VACUUM_BYTES)

    async def _delete_unscrubbed(self, session: str) -> None:
        def work(db: Connection) -> None:
            for id, start in db.execute(_FAMILY, (session,)).fetchall():
                for table in ("gofer_events", "gofer_said"):
                    query = f"DELETE FROM {table} WHERE key BETWEEN ?1 AND ?1 + 0xFFFFFFFF"
                    db.execute(query, (start,))
                db.execute("DELETE FROM gofer_sessions WHERE id = ?", (id,))
                db.execute("DELETE FROM gofer_leases WHERE session = ?", (id,))

        await self._writer.later(work, "sync")

    async def scrub(self, most_bytes: float = float("inf")) -> None:
        """Leave no deleted text in the files. One of over `most_bytes` may keep fragments.

        Deleted rows are overwritten, but not the stale copies that SQLite leaves when it moves
        rows between pages. Only a vacuum removes those, and all writers wait for it.
        """

        def vacuum(db: Connection) -> None:
            size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            if db.execute(size).fetchall()[0][0] <= most_bytes:
                db.execute("VACUUM")

        try:
            await self._writer.later(vacuum, "bare")
            await self._writer.later(lambda db: checkpoint(db, "TRUNCATE"), "bare")
        except StoreError as error:
            raise StoreError(f"It is deleted, but the file may keep traces. {error}") from None

    async def record(self, space: str, key: str) -> bytes | None:
        return await self._look(lambda db: _record(db, _rows.escape(space), _rows.escape(key)))

    async def records(self, space: str) -> dict[str, bytes]:
        query = "SELECT key, value FROM gofer_records WHERE space = ?"
        values = [_rows.escape(space)]
        rows = await self._look(lambda db: db.execute(query, values).fetchall(), small=False)
        return {_rows.unescape(key): value for key, value in rows}

    async def swap(self, space: str, key: str, old: bytes | None, new: bytes | None) -> bool:
        place = _rows.escape(space), _rows.escape(key)

        def work(db: Connection) -> bool:
            if _record(db, *place) != old:
                return False
            if new is None:
                db.execute("DELETE FROM gofer_records WHERE space = ? AND key = ?", place)
            else:
                db.execute("REPLACE INTO gofer_records VALUES (?, ?, ?)", (*place, new))
            return True

        return await self._writer.later(work, "sync", len(old or b"") + len(new or b""))

    async def close(self) -> None:
        await in_thread(self._reader.close)
        await in_thread(self._writer.close)


def _only_continues(event: Event) -> bool:
    """Whether it leaves all but the log as it is: the listing, the search and who is asked."""
    if type(event) is ModelReplied:
        return not event.message.text
    return type(event) is ToolStarted or type(event) is ToolEnded


def _joined(db: Connection, values: tuple[str, int, int], most_bytes: int) -> list[bytes]:
    """Some events of a log. Raises `DataError` rather than read more than `most_bytes`."""
    usual = db.setlimit(SQLITE_LIMIT_LENGTH, most_bytes)
    try:
        [(lines,)] = db.execute(_READ_JOINED, values).fetchall()
    finally:
        db.setlimit(SQLITE_LIMIT_LENGTH, usual)
    return lines.split(b"\n") if lines else []


def _record(db: Connection, space: str, key: str) -> bytes | None:
    query = "SELECT value FROM gofer_records WHERE space = ? AND key = ?"
    row = db.execute(query, (space, key)).fetchone()
    return row[0] if row else None
