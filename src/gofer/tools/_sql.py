"""`sql`: one statement on SQLite or PostgreSQL. The database enforces read-only, not a parser."""

import asyncio
import contextlib
import os
import re
import threading
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from gofer import Context, Denied, GoferError, Tool, credentials
from gofer._secrets import MASK, mask, mask_url
from gofer._util.hints import missing_extra
from gofer._util.threads import in_thread
from gofer.errors import UsageError
from gofer.events import Effect
from gofer.tools._common import TEXT, arguments, cut, options
from gofer.tools._confine import own_folder

_MAX_CELL, _MAX_VALUE_BYTES = 1000, 20_000_000
_READS = re.compile(r"\s*(select|values|table|show|explain)\b", re.I)
_HAS_NO_CURSOR = re.compile(r"\s*(show|explain)\b", re.I)
_READING_PRAGMAS = re.compile(
    r"table_(x?info|list)|index_(x?info|list)|foreign_key_list|data_version", re.I
)


class SqlOptions(Struct, forbid_unknown_fields=True):
    url: str | None = None
    write: bool = False
    max_rows: Annotated[int, Meta(ge=1)] = 200
    timeout: Annotated[float, Meta(gt=0)] = 30


class Sql(Tool):
    name = "sql"
    description = "Run one SQL statement on the database."
    input_schema = arguments({"query": TEXT})

    def effect_of(self, input: dict[str, Any], context: Context) -> Effect:
        may_write = options(self.name, context, SqlOptions).write and not context.read_only
        return "once" if may_write and not _READS.match(input["query"]) else "read"

    def preview(self, input: dict[str, Any], context: Context) -> str:
        return str(input["query"])

    async def execute(self, input: dict[str, Any], context: Context) -> str:
        given, query = options(self.name, context, SqlOptions), input["query"]
        write, stop = self.effect_of(input, context) != "read", threading.Event()
        if not (url := given.url or await credentials.find("database_url")):
            raise UsageError("There is no database. Set url under [tools.sql], or DATABASE_URL.")
        if "\0" in query or query != query.encode(errors="replace").decode():
            raise GoferError("The statement holds a character that SQL cannot.")
        scheme, is_url, rest = url.partition("://")
        try:
            async with asyncio.timeout(given.timeout):
                if (kind := scheme.partition("+")[0]) in ("postgres", "postgresql"):
                    return await _postgres(f"postgresql://{rest}", query, write, given)
                if is_url and kind != "sqlite":
                    raise UsageError(f"{mask_url(url)} is neither sqlite:/// nor postgresql://.")
                file = _file(rest[1:] if is_url else url, context.workspace)
                return await in_thread(_sqlite, file, query, write, given, stop)
        except TimeoutError:
            raise GoferError(f"The statement was stopped after {given.timeout:g} s.") from None
        finally:
            stop.set()


def _file(path: str, workspace: Path) -> Path:
    """A command could swap a database in the workspace for a link to any other."""
    file = Path(os.path.normpath(workspace / os.path.expanduser(path)))
    real = Path(os.path.realpath(file))
    if real != file and file.is_relative_to(workspace):
        if not real.is_relative_to(workspace) or real.is_relative_to(own_folder(workspace)):
            raise Denied(f"{path} links out of the workspace. Give its real path in [tools.sql].")
    return real


def _sqlite(file: Path, query: str, write: bool, given: SqlOptions, stop: threading.Event) -> str:
    import sqlite3

    def authorize(action: int, name: str | None, *_: Any) -> int:
        is_setting = action == sqlite3.SQLITE_PRAGMA and not _READING_PRAGMAS.fullmatch(name or "")
        # ATTACH, and VACUUM INTO through it, would reach other files.
        return sqlite3.SQLITE_DENY if is_setting or action == sqlite3.SQLITE_ATTACH else 0

    if not file.is_file():
        raise UsageError(f"The database {file} does not exist. Check url under [tools.sql].")
    uri = f"{file.as_uri()}?mode={'rw' if write else 'ro'}"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as db, db:
            db.executescript(f"PRAGMA query_only = {not write}; PRAGMA foreign_keys = ON")
            db.text_factory = lambda data: data.decode(errors="replace")
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
            db.set_authorizer(authorize)
            db.set_progress_handler(stop.is_set, 10_000)
            with contextlib.closing(db.execute(query)) as cursor:
                return _table(cursor, islice(cursor, given.max_rows + 1), given.max_rows)
    except sqlite3.Error as error:
        raise GoferError(f"SQLite: {error}") from None


async def _postgres(url: str, query: str, write: bool, given: SqlOptions) -> str:
    try:
        import psycopg
    except ImportError:
        raise UsageError(missing_extra("postgres", "The sql tool on PostgreSQL")) from None
    try:
        db = await psycopg.AsyncConnection.connect(url)
        try:
            await _begin(db, write, given.timeout)
            # Either way the server takes one statement; for a cursor of its own, only a query.
            is_direct = write or _HAS_NO_CURSOR.match(query)
            cursor: Any = db.cursor() if is_direct else db.cursor("gofer")
            async with cursor:
                await cursor.execute(query.encode(), **({"prepare": True} if is_direct else {}))
                rows = await cursor.fetchmany(given.max_rows + 1) if cursor.description else []
                text = _table(cursor, rows, given.max_rows)
            if write:
                await db.commit()
            return text
        finally:
            await db.close()
    except psycopg.Error as error:
        message = error.diag.message_primary or str(error).strip()
        if password := re.search(r"://[^:/]*:(.+)@", url):  # libpq quotes what it cannot parse
            message = message.replace(password[1], MASK) if not error.sqlstate else message
        if error.sqlstate == "42601" and not write and not _READS.match(query):
            message += ". This database is read-only: only a query can run."
        raise GoferError(f"PostgreSQL: {message}") from None


async def _begin(db: Any, write: bool, seconds: float) -> None:
    # Even in a read-only transaction, a superuser's functions write the server's files.
    is_superuser = db.info.parameter_status("is_superuser") == "on"
    demote = not write and is_superuser and db.info.server_version >= 140000
    revoke = demote and db.info.parameter_status("in_hot_standby") != "on"
    await db.set_read_only(not (write or revoke))
    # After a first query, a read-only transaction can no longer be made to write.
    limit = str(int(seconds * 1000) + 1000)
    await db.execute("SELECT set_config('statement_timeout', %s, true)", [limit])
    if revoke:  # it is a query's way back to its first role; no other connection sees this
        await db.execute(
            "REVOKE EXECUTE ON FUNCTION pg_catalog.set_config FROM PUBLIC; "
            "SET TRANSACTION READ ONLY"
        )
    if demote:
        await db.execute("SET LOCAL ROLE pg_read_all_data; SET LOCAL row_security = off")


def _cell(value: Any) -> str:
    if isinstance(value, bytes | memoryview):
        return f"[{len(value):,} bytes]"
    text = "NULL" if value is None else mask(str(value))
    return text[:_MAX_CELL].replace("\n", "\\n") + "…" * (len(text) > _MAX_CELL)


def _table(cursor: Any, found: Iterable[Sequence[Any]], limit: int) -> str:
    rows = [list(map(_cell, row)) for row in found]
    if not cursor.description:
        return f"Done. Rows changed: {cursor.rowcount}." if cursor.rowcount >= 0 else "Done."
    lines = [" | ".join(row) for row in ([c[0] for c in cursor.description], *rows[:limit])]
    if not 0 < len(rows) <= limit:
        lines.append(f"[Only the first {limit} rows are shown.]" if rows else "[No rows.]")
    return cut("\n".join(lines))


sql = Sql()
