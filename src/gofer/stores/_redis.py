"""Sessions in Redis or Valkey. Every change is one script, and so atomic."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from gofer._core.store import SessionInfo
from gofer._core.store_listing import with_meta
from gofer._util.hints import missing_extra
from gofer.errors import UsageError
from gofer.events import Event
from gofer.stores import _rows
from gofer.stores._remote import RemoteStore

try:
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry
except ImportError:
    raise UsageError(missing_extra("redis", "A Redis store")) from None

_PAGE = 1000  # sessions that one script looks at, since the server does nothing else meanwhile
_PRELUDE = """
local call, given = redis.call, cjson.decode(ARGV[2])
local function key(kind, name) return ARGV[1] .. kind .. ':' .. name end
local function holder(id) return call('HGET', key('lease', id), 'holder') end
local function now() local time = call('TIME') return time[1] + time[2] / 1e6 end
local function hold(id, by)
    call('HSET', key('lease', id), 'holder', by, 'expires', now() + given.seconds)
end
local function indexes(id)
    local parent, status, user = unpack(call('HMGET', key('info', id), 'parent', 'status', 'user'))
    if not parent then return {} end
    if parent ~= '' then return {key('parent', parent)} end
    return {key('parent', ''), key('status', status), user and key('user', user) or nil}
end
local function unlist(id) for _, index in ipairs(indexes(id)) do call('ZREM', index, id) end end
"""
_APPEND = """
local id, log, info = given.id, key('log', given.id), key('info', given.id)
if given.lease and holder(id) ~= given.lease then return 'lost' end
if call('LLEN', log) + 1 ~= given.first then return 'conflict' end
for n = 4, #ARGV do call('RPUSH', log, ARGV[n]) end
if ARGV[3] ~= '' then call('APPEND', key('said', id), ARGV[3] .. '\\n') end
if given.listing then
    unlist(id)
    for column, value in pairs(given.listing) do
        if column == 'status' or column == 'updated' then call('HSET', info, column, value)
        elseif column == 'title' or given.first == 1 then call('HSETNX', info, column, value) end
    end
    for _, index in ipairs(indexes(id)) do call('ZADD', index, given.listing.updated, id) end
end
return 'ok'"""
_HEADS = """
local heads = {}
for n, id in ipairs(given.ids) do heads[n] = call('LLEN', key('log', id)) end
return heads"""
_ACQUIRE = """
local by, expires = unpack(call('HMGET', key('lease', given.id), 'holder', 'expires'))
if by and by ~= given.replace and tonumber(expires) >= now() then return by end
hold(given.id, given.holder)
return given.holder"""
_RENEW = """
local lost = {}
for id, by in pairs(given.leases) do
    if holder(id) == by then hold(id, by) else table.insert(lost, id) end
end
return lost"""
_RELEASE = "if holder(given.id) == given.holder then call('DEL', key('lease', given.id)) end"
_LIST = """
local function matches(id)
    for column, value in pairs(given.equal) do
        if call('HGET', key('info', id), column) ~= value then return false end
    end
    local said = given.words[1] and call('GET', key('said', id)) or ''
    for _, word in ipairs(given.words) do
        if not string.find(said, word, 1, true) then return false end
    end
    local first = given.clues[1] and call('LINDEX', key('log', id), 0) or ''
    for _, clue in ipairs(given.clues) do
        if not string.find(first, clue, 1, true) then return false end
    end
    return true
end
local ids, rows = call('ZREVRANGE', key(given.by, given.name), given.start, given.stop), {}
for _, id in ipairs(ids) do
    if #rows == given.most then break end
    if matches(id) then
        local row = call('HMGET', key('info', id),
            'agent', 'user', 'parent', 'title', 'status', 'created', 'updated')
        table.insert(row, 1, id)
        table.insert(row, 7, call('LLEN', key('log', id)))
        table.insert(row, call('LINDEX', key('log', id), 0) or '')
        table.insert(rows, row)
    end
end
return cjson.encode({#ids, rows})"""
_DELETE = """
local family = {given.id}
for _, id in ipairs(family) do
    for _, child in ipairs(call('ZRANGE', key('parent', id), 0, -1)) do
        table.insert(family, child)
    end
    unlist(id)
    call('DEL', key('log', id), key('info', id), key('said', id), key('lease', id))
end"""
_SWAP = """
local space = key('records', given.space)
if call('HGET', space, given.key) ~= (given.had and ARGV[3]) then return 0 end
if given.has then call('HSET', space, given.key, ARGV[4]) else call('HDEL', space, given.key) end
return 1"""


class RedisStore(RemoteStore[redis.Redis]):
    def __init__(self, url: str) -> None:
        super().__init__(url, "gofer:")

    def _connect(self) -> redis.Redis:
        # An application's own URL may ask for text, and records are bytes.
        url = re.sub(r"(?<=[?&])decode_responses=\w*", "", re.sub("^valkey", "redis", self._url))
        no_retry = Retry(NoBackoff(), 0)  # the client would also repeat what must be sent once
        db = redis.Redis.from_url(
            url, protocol=2, socket_connect_timeout=10, socket_timeout=30, retry=no_retry
        )
        try:
            version: Any = db.get(f"{self._prefix}schema")
            if version is None:
                db.set(f"{self._prefix}schema", _rows.SCHEMA, nx=True)
            _rows.check_schema(int(version or 0), self._where)
        except BaseException:
            db.close()
            raise
        return db

    def _may_pass(self, error: Exception, connection: redis.Redis | None) -> bool:
        passing = redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError
        return isinstance(error, passing) and not isinstance(error, redis.AuthenticationError)

    def _eval(self, db: redis.Redis, script: str, blobs: Sequence[Any], given: Any) -> Any:
        named = json.dumps({name: value for name, value in given.items() if value is not None})
        return db.register_script(_PRELUDE + script)(args=[self._prefix, named, *blobs])

    async def _script(self, lane: str | None, script: str, /, *blobs: Any, **given: Any) -> Any:
        given["seconds"] = self.lease_seconds
        return await self._run(lane, lambda db: self._eval(db, script, blobs, given))

    async def _command(self, lane: str | None, command: str, kind: str, *args: Any) -> Any:
        name, *rest = args
        key = f"{self._prefix}{kind}:{_rows.escape(name)}"
        return await self._run(lane, lambda db: getattr(db, command)(key, *rest))

    def _channel(self, db: redis.Redis) -> str:
        # Channels are shared by all of a server's databases.
        return f"{self._prefix}broadcast:{db.get_connection_kwargs().get('db', 0)}"

    def _broadcasts(self, connection: redis.Redis) -> Iterator[bytes | None]:
        subscriber = connection.pubsub(ignore_subscribe_messages=True)
        subscriber.subscribe(self._channel(connection))
        while True:
            message = subscriber.get_message(timeout=0.5)
            yield message["data"] if message else None

    async def broadcast(self, data: bytes) -> None:
        await self._run("", lambda db: db.publish(self._channel(db), data))

    async def append(
        self, session: str, events: Sequence[Event], *, lease: str | None = None, sync: bool = False
    ) -> None:
        first, listing = events[0].seq, _rows.listing(session, events)
        if listing:  # JSON numbers would lose digits in Lua, and a later message may set the title
            listing = {name: str(value) for name, value in listing.items() if value is not None}
            listing = {name: value for name, value in listing.items() if value or name != "title"}
        blobs = _rows.said(events), *map(_rows.encode, events)
        outcome = await self._script(
            session, _APPEND, *blobs, id=session, first=first, lease=lease, listing=listing
        )
        if outcome != b"ok":
            lost = outcome == b"lost"
            raise _rows.lease_lost(session) if lost else _rows.conflict(session, first)

    async def read(self, session: str, after: int = 0) -> list[Event]:
        records = await self._command(session, "lrange", "log", session, after, -1)
        return _rows.decode(session, after, records)

    async def heads(self, sessions: Sequence[str]) -> dict[str, int]:
        heads = await self._script("", _HEADS, ids=list(sessions))
        return {id: head for id, head in zip(sessions, heads, strict=True) if head}

    async def acquire(self, session: str, holder: str, *, replace: str | None = None) -> str:
        found = await self._script(session, _ACQUIRE, id=session, holder=holder, replace=replace)
        return str(found.decode())

    async def renew(self, leases: Mapping[str, str]) -> set[str]:
        return {id.decode() for id in await self._script("", _RENEW, leases=dict(leases))}

    async def release(self, session: str, holder: str) -> None:
        await self._script(session, _RELEASE, id=session, holder=holder)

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
        by = "parent" if parent else next(c for c in ("user", "status", "parent") if c in equal)
        name = equal.pop(by)
        equal.pop("parent", None)  # only sessions without one are listed by user and status
        query = {"by": by, "name": name, "equal": equal, "words": words, "clues": _rows.clues(meta)}
        return await with_meta(partial(self._list, query), meta, limit, offset)

    async def _list(self, query: dict[str, Any], limit: int, offset: int) -> list[SessionInfo]:
        filtered = query["equal"] or query["words"] or query["clues"]
        start, skip = (0, offset) if filtered else (offset, 0)
        found: dict[str, SessionInfo] = {}  # a session that moves between two pages counts once
        while (most := skip + limit - len(found)) > 0:
            size = _PAGE if filtered else min(most, _PAGE)
            page = await self._script(
                None, _LIST, **query, start=start, stop=start + size - 1, most=most
            )
            looked_at, rows = json.loads(page.decode(errors="replace"))
            for id, agent_name, owner, above, title, *rest in rows:
                owner = None if owner is False else owner
                found[id] = _rows.info([id, agent_name, owner, above, title or "", *rest])
            if looked_at < size:
                break
            start += size
        return list(found.values())[skip:]

    async def delete(self, session: str) -> None:
        await self._script(session, _DELETE, id=session)

    async def record(self, space: str, key: str) -> bytes | None:
        value: bytes | None = await self._command(key, "hget", "records", space, _rows.escape(key))
        return value

    async def records(self, space: str) -> dict[str, bytes]:
        found = await self._command(None, "hgetall", "records", space)
        return {_rows.unescape(key.decode()): value for key, value in found.items()}

    async def swap(self, space: str, key: str, old: bytes | None, new: bytes | None) -> bool:
        place = {"space": _rows.escape(space), "key": _rows.escape(key)}
        given = {**place, "had": old is not None, "has": new is not None}
        return await self._run_once(
            key,
            lambda db: db.ping(),
            lambda db: bool(self._eval(db, _SWAP, [old or b"", new or b""], given)),
        )
