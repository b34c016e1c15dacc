"""Sessions in PostgreSQL, beside the application's own tables.

Every operation is one statement, so a frozen client never holds a lock.
"""

import contextlib
import json
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from gofer._core.store import SessionInfo
from gofer._core.store_listing import with_meta
from gofer._core.store_scan import Scan, asks
from gofer._util.hints import missing_extra
from gofer.errors import StoreError, UsageError
from gofer.events import Event
from gofer.stores import _remote, _rows
from gofer.stores._remote import RemoteStore

try:
    import psycopg
    import psycopg.sql
    from psycopg.abc import PQGen
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise UsageError(missing_extra("postgres", "A PostgreSQL store")) from None

logger = logging.getLogger("gofer")
T = TypeVar("T")
# Without these, a server that vanishes holds a call for a quarter of an hour.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 15, "tcp_user_timeout": 30_000}

# In statements, "gofer_" stands for the prefix. IF NOT EXISTS alone races, hence the lock.
_TABLES = f"""
SELECT pg_advisory_xact_lock(hashtext('gofer_schema'));
CREATE TABLE IF NOT EXISTS gofer_schema (version integer PRIMARY KEY);
INSERT INTO gofer_schema VALUES ({_rows.SCHEMA}) ON CONFLICT DO NOTHING;
DO $$ BEGIN IF to_regclass('gofer_sessions') IS NULL THEN
CREATE TABLE gofer_sessions (
    id text PRIMARY KEY, agent text NOT NULL, "user" text, parent text NOT NULL,
    title text NOT NULL, status text NOT NULL, seq integer NOT NULL,
    created float8 NOT NULL, updated float8 NOT NULL);
CREATE INDEX gofer_recent ON gofer_sessions (parent, updated);
CREATE INDEX gofer_by_status ON gofer_sessions (status, parent, updated);
CREATE INDEX gofer_by_user ON gofer_sessions ("user", parent, updated);
CREATE TABLE gofer_events (
    session text REFERENCES gofer_sessions ON DELETE CASCADE, seq integer, event text NOT NULL,
    PRIMARY KEY (session, seq));
CREATE TABLE gofer_said (
    session text REFERENCES gofer_sessions ON DELETE CASCADE, seq integer, text text NOT NULL,
    PRIMARY KEY (session, seq));
CREATE TABLE gofer_leases (
    session text PRIMARY KEY, holder text NOT NULL, expires timestamptz NOT NULL);
CREATE TABLE gofer_records (space text, key text, value bytea NOT NULL, PRIMARY KEY (space, key));
END IF; END $$"""
# Whether a session may hold a question to a person. An older release sets neither column, but it
# moves `updated`, which voids the mark of a sleeper. So what it parks is in the index too.
_ASKING = """CASE WHEN parent <> '' THEN false
    WHEN status = 'waiting' THEN asleep IS DISTINCT FROM updated
    ELSE status = 'running' AND asking END"""
_INDEX = f"""
DO $$ BEGIN IF to_regclass('gofer_asking') IS NULL THEN
ALTER TABLE gofer_sessions
    ADD COLUMN IF NOT EXISTS asking boolean, ADD COLUMN IF NOT EXISTS asleep float8;
CREATE INDEX IF NOT EXISTS gofer_asking_by_user ON gofer_sessions ("user", updated) WHERE {_ASKING};
CREATE INDEX gofer_asking ON gofer_sessions (updated) WHERE {_ASKING};
END IF; END $$"""
# Others wait for this, so it gives up soon.
_UPGRADE = f"""
SELECT set_config('lock_timeout', '2s', true), set_config('statement_timeout', '5s', true);
SELECT pg_advisory_xact_lock(hashtext('gofer_schema'));{_INDEX}"""
_HELD = "(SELECT held FROM lease)"
_BEGIN = f"""
INSERT INTO gofer_sessions SELECT %(id)s, %(agent)s, %(user)s, %(parent)s, %(title)s, %(status)s,
    %(last)s, %(created)s, %(updated)s{{}} WHERE {_HELD} ON CONFLICT DO NOTHING"""
_MOVE = f"""
UPDATE gofer_sessions SET seq = %(last)s{{}}
WHERE id = %(id)s AND seq = %(first)s - 1 AND {_HELD}"""
_RELIST = """, status = %(status)s, updated = %(updated)s,
    title = CASE title WHEN '' THEN %(title)s ELSE title END"""
_MARKS = ", %(asking)s, %(asleep)s::float8"
_SET_MARKS = ", asking = %(asking)s, asleep = %(asleep)s::float8"
_APPEND = """
WITH lease AS (SELECT %(lease)s::text IS NULL OR EXISTS (
        SELECT FROM gofer_leases WHERE session = %(id)s AND holder = %(lease)s FOR SHARE) AS held),
    moved AS ({} RETURNING id),
    events AS (INSERT INTO gofer_events SELECT id, %(first)s + n - 1, event
        FROM moved, unnest(%(records)b::text[]) WITH ORDINALITY AS batch (event, n)),
    said AS (INSERT INTO gofer_said SELECT id, %(first)s, %(said)s FROM moved WHERE %(said)s <> '')
SELECT held, EXISTS (SELECT FROM moved) FROM lease"""
_UNTIL = "now() + make_interval(secs => %(seconds)s)"
_FREE = "old.expires < now() OR old.holder = %(replace)s"
_ACQUIRE = f"""
INSERT INTO gofer_leases AS old VALUES (%(id)s, %(holder)s, {_UNTIL}) ON CONFLICT (session)
DO UPDATE SET holder = CASE WHEN {_FREE} THEN excluded.holder ELSE old.holder END,
    expires = CASE WHEN {_FREE} THEN excluded.expires ELSE old.expires END RETURNING holder"""
_RENEW = f"""
UPDATE gofer_leases SET expires = {_UNTIL}
WHERE (session, holder) IN (SELECT * FROM json_each_text(%(leases)s)) RETURNING session"""
_DELETE = """
WITH RECURSIVE family (id) AS (SELECT %(id)s::text
        UNION SELECT child.id FROM gofer_sessions child JOIN family ON parent = family.id),
    leases AS (DELETE FROM gofer_leases WHERE session IN (TABLE family))
DELETE FROM gofer_sessions WHERE id IN (TABLE family) RETURNING id"""
_FIRST = "(SELECT event FROM gofer_events WHERE session = id AND seq = 1)"
_RECORD = "space = %(space)s AND key = %(key)s"


class TimedConnection(psycopg.Connection[Any]):
    """Hangs up on a server that stays silent.

    Nothing else would: a frozen server's kernel answers keep-alives, and `statement_timeout` is
    the server's own job. A long answer that keeps coming is not cut.
    """

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._watched(gen), *args, **kwargs)

    def _watched(self, steps: PQGen[T]) -> PQGen[T]:
        """psycopg sends what the socket is ready for, or nothing, ten times a second."""
        heard = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                if ready:
                    heard = time.monotonic()
                elif time.monotonic() - heard > _remote.SILENCE_SECONDS:
                    self._hang_up()
                    raise psycopg.OperationalError("it does not answer")
                wanted = steps.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result

    def _hang_up(self) -> None:
        # If the statement only waits for a lock, it would keep a connection and run later.
        if psycopg.capabilities.has_cancel_safe():  # an older libpq's cancel has no time limit
            with contextlib.suppress(psycopg.Error):
                self.cancel_safe(timeout=2)
        self.close()


class PostgresStore(RemoteStore[TimedConnection]):
    def __init__(self, url: str) -> None:
        super().__init__(url, "gofer_")
        if not re.fullmatch("[a-z_][a-z0-9_]{0,39}", self._prefix):
            raise UsageError(
                f'The prefix "{self._prefix}" cannot begin a table\'s name. '
                "Use up to 40 lower-case letters, digits and underscores."
            )
        self._has_index = False  # of the sessions that ask a person
        self._index_problem = ""  # why it could not be added
        self._warned = False

    def _connect(self) -> TimedConnection:
        options: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(self._url)}
        options["client_encoding"] = "utf8"
        # Poolers such as PgBouncer may lose prepared statements.
        db = TimedConnection.connect(**options, autocommit=True, prepare_threshold=None)
        try:
            # Looking first lets a role that may not create tables use those that exist.
            if not self._execute(db, "SELECT 1 WHERE to_regclass('gofer_schema') IS NOT NULL"):
                self._create_tables(db)
            [(version,)] = self._execute(db, "SELECT max(version) FROM gofer_schema")
            _rows.check_schema(version or 0, self._where)
            self._has_index = self._ensure_index(db)
        except BaseException:
            db.close()
            raise
        return db

    def _create_tables(self, db: TimedConnection) -> None:
        try:
            self._execute(db, f"{_TABLES};{_INDEX}")
        except psycopg.errors.InsufficientPrivilege:
            raise StoreError(
                f"{self._where} has no tables yet, and this role may not create them. Have one "
                "that may run the output of: "
                f"gofer sessions schema --store URL --grant {db.info.user}"
            ) from None

    def _ensure_index(self, db: TimedConnection) -> bool:
        """Add the index to tables that an older release made. One failed try is enough."""
        if self._execute(db, "SELECT 1 WHERE to_regclass('gofer_asking') IS NOT NULL"):
            return True
        if not self._index_problem:
            try:
                self._execute(db, _UPGRADE)
            except psycopg.Error as error:
                if db.closed:
                    raise
                self._index_problem = error.diag.message_primary or str(error)
        return not self._index_problem

    def schema(self, role: str | None = None) -> str:
        """The SQL that creates the tables, and lets `role` use them. It is safe to run again."""
        script = f"BEGIN;{_TABLES};{_INDEX};\n".replace("gofer_", self._prefix)
        if role:
            names = re.findall(r"CREATE TABLE (?:IF NOT EXISTS )?(\w+)", script)
            grantee = psycopg.sql.Identifier(role).as_string()
            script += f"GRANT SELECT, INSERT, UPDATE, DELETE ON {', '.join(names)} TO {grantee};\n"
        return script + "COMMIT;\n"

    def _may_pass(self, error: Exception, connection: TimedConnection | None) -> bool:
        if not isinstance(error, psycopg.OperationalError):
            return False
        rolled_back = (error.sqlstate or "").startswith("40")  # a deadlock, or serialization
        return connection is None or connection.closed or rolled_back

    def _execute(self, db: TimedConnection, query: str, values: Any = None) -> list[Any]:
        return db.execute(query.replace("gofer_", self._prefix), values).fetchall()

    async def _query(self, lane: str | None, query: str, /, **values: Any) -> list[Any]:
        return await self._run(lane, lambda db: self._execute(db, query, values))

    def _broadcasts(self, connection: TimedConnection) -> Iterator[bytes | None]:
        connection.execute(f"LISTEN {self._prefix}broadcast")
        while True:
            yield from (notice.payload.encode() for notice in connection.notifies(timeout=0.5))
            yield None

    async def broadcast(self, data: bytes) -> None:
        await self._query("", "SELECT pg_notify('gofer_broadcast', %(data)s)", data=data.decode())

    async def append(
        self, session: str, events: Sequence[Event], *, lease: str | None = None, sync: bool = False
    ) -> None:
        first, listing = events[0].seq, _rows.listing(session, events)
        asking = asks(events)
        values = {
            **(listing or {"id": session}),
            "first": first,
            "last": first + len(events) - 1,
            "lease": lease,
            "records": [_rows.encode(event).decode() for event in events],
            "said": _rows.said(events),
            "asking": asking,
            "asleep": None if asking else events[-1].at,
        }

        def work(db: TimedConnection) -> list[Any]:
            marks = asking is not None and self._has_index  # known once there is a connection
            if first == 1:
                move = _BEGIN.format(_MARKS if marks else "")
            else:
                move = _MOVE.format((_RELIST if listing else "") + (_SET_MARKS if marks else ""))
            return self._execute(db, _APPEND.format(move), values)

        [(held, moved)] = await self._run(session, work)
        if not moved:
            raise _rows.conflict(session, first) if held else _rows.lease_lost(session)

    async def read(self, session: str, after: int = 0) -> list[Event]:
        query = "SELECT event FROM gofer_events WHERE session = %(id)s AND seq > %(n)s ORDER BY seq"
        rows = await self._query(session, query, id=session, n=after)
        return _rows.decode(session, after, [row[0] for row in rows])

    async def heads(self, sessions: Sequence[str]) -> dict[str, int]:
        query = "SELECT id, seq FROM gofer_sessions WHERE id = ANY(%(ids)b::text[])"
        return dict(await self._query("", query, ids=list(sessions)))

    async def acquire(self, session: str, holder: str, *, replace: str | None = None) -> str:
        values = {"id": session, "holder": holder, "replace": replace}
        [(found,)] = await self._query(session, _ACQUIRE, **values, seconds=self.lease_seconds)
        return str(found)

    async def renew(self, leases: Mapping[str, str]) -> set[str]:
        pairs = json.dumps(dict(leases))
        kept = await self._query("", _RENEW, leases=pairs, seconds=self.lease_seconds)
        return leases.keys() - {row[0] for row in kept}

    async def release(self, session: str, holder: str) -> None:
        query = "DELETE FROM gofer_leases WHERE session = %(id)s AND holder = %(by)s RETURNING 1"
        await self._query(session, query, id=session, by=holder)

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
        equal = _rows.filters(status, user, agent, parent)
        words = {f"word{n}": word for n, word in enumerate(_rows.words(search))}
        mentions = "EXISTS (SELECT FROM gofer_said WHERE session = id AND strpos(text, %({})s) > 0)"
        where = [f'"{column}" = %({column})s' for column in equal] + [*map(mentions.format, words)]
        clues = {f"clue{n}": clue for n, clue in enumerate(_rows.clues(meta))}
        where += [f"strpos({_FIRST}, %({name})s) > 0" for name in clues]
        query = _listing(where, "updated DESC, id DESC")

        async def page(limit: int, offset: int) -> list[SessionInfo]:
            values = {**equal, **words, **clues, "limit": limit, "offset": offset}
            return [_rows.info(row) for row in await self._query(None, query, **values)]

        return await with_meta(page, meta, limit, offset)

    async def _scan_page(self, scan: Scan) -> list[SessionInfo] | None:
        asking = scan.listing == "asking"
        clues = {f"clue{n}": clue for n, clue in enumerate(_rows.clues(scan.meta))}
        where = [
            _ASKING if asking else "status = 'running' AND parent = ''",
            "updated <= %(until)s",
        ]
        where += [f"strpos({_FIRST}, %({name})s) > 0" for name in clues]
        values = {**clues, "until": scan.until, "limit": scan.limit, "offset": scan.offset}
        if scan.user is not None:
            where.append('"user" = %(user)s')
            values["user"] = _rows.escape(scan.user)

        def work(db: TimedConnection) -> list[Any] | None:
            if asking and not self._has_index:
                self._warn_of_no_index()
                return None
            return self._execute(db, _listing(where, "updated DESC"), values)

        rows = await self._run(None, work)
        return None if rows is None else [_rows.info(row) for row in rows]

    def _warn_of_no_index(self) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "%s lacks the index for the inbox, which slows down as more sessions wait. It "
                "could not be added: %s. Have the tables' owner run the output of: "
                "gofer sessions schema --store URL",
                *(self._where, self._index_problem),
            )

    async def _unlist_asking(self, session: str, seq: int) -> bool:
        query = """UPDATE gofer_sessions SET asking = false, asleep = updated
            WHERE id = %(id)s AND seq = %(seq)s RETURNING 1"""
        if self._has_index:
            await self._query(session, query, id=session, seq=seq)
        return self._has_index

    async def delete(self, session: str) -> None:
        await self._query(session, _DELETE, id=session)

    async def record(self, space: str, key: str) -> bytes | None:
        query = f"SELECT value FROM gofer_records WHERE {_RECORD}"
        rows = await self._query(key, query, space=_rows.escape(space), key=_rows.escape(key))
        return rows[0][0] if rows else None

    async def records(self, space: str) -> dict[str, bytes]:
        query = "SELECT key, value FROM gofer_records WHERE space = %(space)s"
        rows = await self._query(None, query, space=_rows.escape(space))
        return {_rows.unescape(key): value for key, value in rows}

    async def swap(self, space: str, key: str, old: bytes | None, new: bytes | None) -> bool:
        if old is None and new is None:
            return await self.record(space, key) is None
        if old is None:
            query = "INSERT INTO gofer_records VALUES (%(space)s, %(key)s, %(new)s)"
            query += " ON CONFLICT DO NOTHING"
        elif new is None:
            query = f"DELETE FROM gofer_records WHERE {_RECORD} AND value = %(old)s"
        else:
            query = f"UPDATE gofer_records SET value = %(new)s WHERE {_RECORD} AND value = %(old)s"
        values = {"space": _rows.escape(space), "key": _rows.escape(key), "old": old, "new": new}
        return await self._run_once(
            key,
            lambda db: db.execute("SELECT 1"),
            lambda db: bool(self._execute(db, f"{query} RETURNING 1", values)),
        )


def _listing(where: list[str], order: str) -> str:
    return f"""SELECT *, {_FIRST} FROM (
        SELECT id, agent, "user", parent, title, status, seq, created, updated
        FROM gofer_sessions WHERE {" AND ".join(where)}
        ORDER BY {order} LIMIT %(limit)s OFFSET %(offset)s
    ) AS page ORDER BY {order}"""
