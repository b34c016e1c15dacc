"""The routes that look across sessions. A handler's docstring is its description in OpenAPI."""

import contextlib
import time
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.responses import Response

from gofer import Event
from gofer import events as ev
from gofer._core.state import without_rewound
from gofer._core.store_listing import every_session
from gofer._util.threads import in_thread
from gofer.errors import SessionNotFound
from gofer.server import _bodies as bodies
from gofer.server._backend import Endpoint, Visit
from gofer.server._inbox import InboxSearch
from gofer.server._wire import respond
from gofer.stores import SessionInfo, UsageRow

_DAY = 86_400
_SCAN = 500
_BEFORE_MATCH = 30
_SNIPPET = 140


async def list_sessions(visit: Visit, query: bodies.Filter) -> list[SessionInfo]:
    """List the sessions that you may read, last updated first."""
    given: dict[str, Any] = {
        key: value for key, value in msgspec.structs.asdict(query).items() if value not in ("", {})
    }
    store = visit.runner.store
    if visit.backend.authorize is None:
        if visit.user is not None and given.setdefault("user", visit.user) != visit.user:
            return []
        return await store.sessions(**given)
    if query.parent:
        try:
            await visit.open(query.parent)
        except SessionNotFound:
            return []
        return await store.sessions(**given)
    found: list[SessionInfo] = []
    seen, wanted = 0, query.offset + query.limit
    while len(found) < wanted:
        given.update(limit=_SCAN, offset=seen)
        page = await store.sessions(**given)
        found += await visit.allowed("read", page)
        seen += len(page)
        if len(page) < _SCAN:
            break
    return found[query.offset : wanted]


async def list_pending(visit: Visit, query: bodies.InboxPage) -> Response:
    """List the sessions with calls that you may answer. A Link header names the next page."""
    found: list[bodies.SessionState] = []
    search, wanted = InboxSearch(visit, query), query.offset + query.limit
    async with contextlib.aclosing(search.states()) as states:
        async for state in states:
            found.append(state)
            if len(found) > wanted:
                break
    headers = {}
    if changes := search.next_query(is_full=len(found) > wanted):
        headers["link"] = f'<?{urlencode({**visit.request.query_params, **changes})}>; rel="next"'
    return respond(found[query.offset : wanted], headers=headers)


async def search_sessions(visit: Visit, query: bodies.Search) -> list[bodies.Match]:
    """List the sessions in which these words were said, each with its best match."""
    found = []
    for info in await list_sessions(visit, bodies.Filter(query.limit, query.offset, query.search)):
        events = await visit.runner.store.read(info.id)
        position, snippet = await in_thread(_best_match, events, query.search.casefold().split())
        found.append(bodies.Match(**msgspec.structs.asdict(info), match=position, snippet=snippet))
    return found


def _best_match(events: Sequence[Event], words: list[str]) -> tuple[int, str]:
    """The first message that has the most of the words: its position, and the text around them."""
    best, most = None, 0
    for event in without_rewound(events):
        if isinstance(event, ev.UserMessage | ev.ModelReplied):
            folded = event.text.casefold()
            if (count := sum(word in folded for word in words)) > most:
                best, most = event, count
    if best is None:
        return 0, ""
    text = " ".join(best.text.split())
    folded = text.casefold()
    first = min(folded.find(word) for word in words if word in folded)
    # Folding lengthens some letters, such as ß.
    place = bisect_left(range(len(text)), first, key=lambda end: len(text[:end].casefold()))
    start = max(0, place - _BEFORE_MATCH)
    snippet = text[start : start + _SNIPPET]
    return best.seq, f"{'…' if start else ''}{snippet}{'…' if text[start + _SNIPPET :] else ''}"


async def read_usage(visit: Visit, query: bodies.Period) -> list[UsageRow]:
    """Add up tokens and cost by day and agent, over the sessions that you may read."""
    store, today = visit.runner.store, time.time() // _DAY
    since = (today - query.days + 1) * _DAY
    if visit.backend.authorize is None:
        return await store.usage(["day", "agent"], since=since, user=visit.user)
    recent = await every_session(store, since) + await every_session(store, status="running")
    readable = {info.id: info.user for info in await visit.allowed("read", recent)}
    if not (owners := set(readable.values())):
        return []
    user = owners.pop() if len(owners) == 1 else None  # then no other user's log is read
    rows = await store.usage(["day", "agent", "session"], since=since, user=user)
    rows = [row for row in rows if row.session in readable]
    return [_total([*group]) for _, group in groupby(rows, lambda row: (row.day, row.agent))]


def _total(rows: list[UsageRow]) -> UsageRow:
    counts = ("sessions", "calls", "input_tokens", "output_tokens", "cached_tokens", "unpriced")
    sums: dict[str, Any] = {name: sum(getattr(row, name) for row in rows) for name in counts}
    costs = [row.cost for row in rows if row.cost is not None]
    return UsageRow(
        day=rows[0].day, agent=rows[0].agent, cost=sum(costs) if costs else None, **sums
    )


ENDPOINTS = [
    Endpoint("GET", "/api/usage", read_usage, list[UsageRow], bodies.Period),
    Endpoint("GET", "/api/pending", list_pending, list[bodies.SessionState], bodies.InboxPage),
    Endpoint("GET", "/api/sessions", list_sessions, list[SessionInfo], bodies.Filter),
    Endpoint("GET", "/api/search", search_sessions, list[bodies.Match], bodies.Search),
]
