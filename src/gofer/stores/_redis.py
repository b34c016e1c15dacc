"""Sessions in Redis or Valkey. Every change is one script, and so atomic."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from gofer._core.store import SessionInfo
from gofer._core.store_listing import with_meta
from gofer._core.store_scan import Scan, asks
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
# Sessions that may hold a question to a person are in `asking:` while they run. Among the waiting
# ones, those that do not have a negative score. An older release knows of neither, and gives a
# positive score to whatever it parks, so that is found too.
_PRELUDE = """
local call, given = redis.call, cjson.decode(ARGV[2])
local function key(kind, name) return ARGV[1] .. kind .. ':' .. name end
local function holder(id) return call('HGET', key('lease', id), 'holder') end
local function now() local time = call('TIME') return time[1] + time[2] / 1e6 end
local function hold(id, by)
    call('HSET', key('lease', id), 'holder', by, 'expires', now() + given.seconds)
end
local function indexes(id)
    local parent, status, user, asking =
        unpack(call('HMGET', key('info', id), 'parent', 'status', 'user', 'asking'))
    if not parent then return {} end
    if parent ~= '' then return {key('parent', parent)} end
    local found = {key('parent', ''), key('status', status), user and key('user', user) or nil}
    if asking == '1' and status == 'running' then table.insert(found, key('asking', '')) end
    return found
end
local function unlist(id) for _, index in ipairs(indexes(id)) do call('ZREM', index, id) end end
local function list(id, updated, asking)
    if asking ~= nil then call('HSET', key('info', id), 'asking', asking and '1' or '0') end
    for _, index in ipairs(indexes(id)) do
        local asleep = asking == false and index == key('status', 'waiting')
        call('ZADD', index, asleep and '-' .. updated or updated, id)
    end
end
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
    list(id, given.listing.updated, given.asking)
elseif given.asking then
    list(id, call('HGET', info, 'updated'), true)
end
return 'ok'"""
_UNLIST_ASKING = """
if call('LLEN', key('log', given.id)) == given.seq then
    unlist(given.id)
    list(given.id, call('HGET', key('info', given.id), 'updated'), false)
end"""
# Whether a user has fewer sessions than there are waiting ones that ask.
_HAS_FEWER = """
return call('ZCARD', key('user', given.user))
    < call('ZCOUNT', key('status', 'waiting'), 0, '+inf')"""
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
local index, start, stop = key(given.by, given.name), given.start, given.stop
-- Both halves of the waiting sessions, merged by time. The first is found by bisection.
local function merged(asleep)
    local awake, ids = call('ZCARD', index) - asleep, {}
    local function at(command, rank)
        local id, score = unpack(call(command, index, rank, rank, 'WITHSCORES'))
        return math.abs(score), id
    end
    local function awake_first(a, b)
        return b >= asleep or (a < awake and at('ZREVRANGE', a) >= at('ZRANGE', b))
    end
    local a, high = math.max(0, start - asleep), math.min(start, awake)
    while a < high do
        local middle = math.floor((a + high) / 2)
        if awake_first(middle, start - middle - 1) then a = middle + 1 else high = middle end
    end
    for rank = start, math.min(stop, awake + asleep - 1) do
        local _, id
        if awake_first(a, rank - a) then _, id = at('ZREVRANGE', a) a = a + 1
        else _, id = at('ZRANGE', rank - a) end
        table.insert(ids, id)
    end
    return ids
end
local function candidates()
    if given.newest then
        local newer = call('ZCOUNT', index, '(' .. given.newest, '+inf')
        local last = math.min(stop + newer, call('ZCOUNT', index, 0, '+inf') - 1)
        return last < 0 and {} or call('ZREVRANGE', index, start + newer, last)
    end
    local asleep = given.by == 'status' and call('ZCOUNT', index, '-inf', '(0') or 0
    return asleep > 0 and merged(asleep) or call('ZREVRANGE', index, start, stop)
end
local function matches(id)
    if given.by == 'asking' and call('HGET', key('info', id), 'status') ~= 'running' then
        call('ZREM', index, id) -- an older release has ended or deleted it
        return false
    end
    if given.awake and tonumber(call('ZSCORE', key('status', 'waiting'), id) or -1) < 0 then
        return false
    end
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
local ids, rows = candidates(), {}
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
        given = {"first": first, "lease": lease, "listing": listing, "asking": asks(events)}
        outcome = await self._script(session, _APPEND, *blobs, id=session, **given)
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

    async def _scan_page(self, scan: Scan) -> list[SessionInfo]:
        equal = {} if scan.user is None else {"user": _rows.escape(scan.user)}
        clues = _rows.clues(scan.meta)
        query: dict[str, Any] = {
            "equal": equal,
            "words": [],
            "clues": clues,
            "newest": repr(scan.until),
        }
        if scan.listing == "running":
            running = {**query, "by": "status", "name": "running"}
            return await self._list(running, scan.limit, scan.offset)
        waiting = {**query, "by": "status", "name": "waiting"}
        if equal and await self._script(None, _HAS_FEWER, **equal):
            waiting.update(by="user", name=equal["user"], awake=True)
        end = scan.offset + scan.limit
        found = await self._list({**query, "by": "asking", "name": ""}, end, 0)
        found += await self._list(waiting, end, 0)
        return sorted(found, key=lambda info: info.updated, reverse=True)[scan.offset : end]

    async def _unlist_asking(self, session: str, seq: int) -> bool:
        await self._script(session, _UNLIST_ASKING, id=session, seq=seq)
        return True

    async def _list(self, query: dict[str, Any], limit: int, offset: int) -> list[SessionInfo]:
        filtered = query["equal"] or query["words"] or query["clues"] or query["by"] == "asking"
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
