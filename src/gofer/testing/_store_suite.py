"""What every store must do, as tests that anyone can run on theirs."""

import asyncio
import os
import time
from collections.abc import Awaitable
from typing import Any

from gofer import Event, Message, Store, Usage, run_sync
from gofer import events as ev
from gofer._core.codec import encode
from gofer.errors import Conflict, LeaseLost
from gofer.messages import Media
from gofer.stores import open_store

_ODD = "nul \0 lone \ud800 last \uffff0041 quote ' \" \\ % é 🙂"


class StoreSuite:
    """Subclass it as `TestSomething`, and give pytest a fixture named `store`.

    The fixture returns whatever `Session(store=...)` takes; it need not be empty. The tests are
    async, so they need pytest-asyncio in its auto mode, or the like.
    """

    async def test_events_come_back_in_order(self, store: Any) -> None:
        store, id = open_store(store), _name()
        image = Media("image/png", bytes(range(256)))
        events = _log(_opening(), ev.UserMessage(Message.user(["Look", image])), _reply("A cat"))
        await store.append(id, events[:2], sync=True)
        await store.append(id, events[2:])
        _equal(await store.read(id), events)
        _equal([await store.read(id, after) for after in (1, 3, 9)], [events[1:], [], []])
        _equal(await store.heads([id, _name()]), {id: 3})
        _equal((await store.read(_name()), await store.heads([])), ([], {}))

    async def test_any_text_is_kept_whole(self, store: Any) -> None:
        store, id, user = open_store(store), _name() + " '%:/é🙂", _name() + _ODD
        events = _log(_opening(user=user), _message(_ODD), _reply(_ODD * 40_000))
        await store.append(id, events)
        _equal(await store.read(id) == events, True)
        _equal([(i.id, i.user) for i in await store.sessions(user=user, search=_ODD)], [(id, user)])
        _equal(await store.sessions(user=user.replace("\ud800", "\ud801")), [])

    async def test_long_logs_and_unknown_kinds_are_kept(self, store: Any) -> None:
        store, id = open_store(store), _name()
        events = _log(_opening(), *(ev.UnknownEvent("later", {"n": n}) for n in range(200)))
        await store.append(id, events)
        _equal(list(map(encode, await store.read(id))), list(map(encode, events)))

    async def test_an_append_at_another_position_changes_nothing(self, store: Any) -> None:
        store, id = open_store(store), _name()
        events = _log(_opening(), *(ev.Feedback(str(n)) for n in range(4)))
        await store.acquire(id, "me")
        await _raises(Conflict, store.append(id, events[1:]))
        await store.append(id, events[:2])
        for wrong in (events, events[1:], events[1:2], events[3:], events[3:4]):
            await _raises(Conflict, store.append(id, wrong))
            await _raises(Conflict, store.append(id, wrong, lease="me"))
        _equal(await store.read(id), events[:2])

    async def test_of_rivals_for_a_position_one_wins(self, store: Any) -> None:
        store, id = open_store(store), _name()
        for seq in (1, 2):
            rivals = [ev.Feedback(str(n), seq=seq) for n in range(8)]
            outcomes = await _race([store.append(id, [event]) for event in rivals])
            _equal(sum(isinstance(outcome, Conflict) for outcome in outcomes), 7)
            _equal(await store.read(id, seq - 1), [rivals[outcomes.index(None)]])

    async def test_a_lease_has_one_holder(self, store: Any) -> None:
        store, id = open_store(store), _name()
        (holder,) = set(await _race([store.acquire(id, f"rival {n}") for n in range(8)]))
        await store.release(id, "other")
        _equal(await store.acquire(id, "other", replace="stale"), holder)
        _equal(await store.acquire(id, holder), holder)
        _equal(await store.acquire(id, "heir", replace=holder), "heir")
        await store.release(id, "heir")
        _equal(await store.acquire(id, "other"), "other")

    async def test_a_former_holder_is_refused(self, store: Any) -> None:
        store, id, other = open_store(store), _name(), _name()
        events = _log(_opening(), ev.Feedback("a"), ev.Feedback("b"))
        await _raises(LeaseLost, store.append(id, events, lease="old"))
        await store.acquire(id, "old")
        await store.acquire(other, "old")
        await store.append(id, events[:1], lease="old")
        await store.acquire(id, "new", replace="old")
        for batch in (events[1:2], events[1:], events[:1]):
            await _raises(LeaseLost, store.append(id, batch, lease="old"))
        _equal(await store.renew({id: "old", other: "old"}), {id})
        _equal(await store.renew({}), set())
        await store.append(id, events[1:2])
        await store.append(id, events[2:], lease="new")

    async def test_a_shared_lease_runs_out_unless_renewed(self, store: Any) -> None:
        store, left, kept = open_store(store), _name(), _name()
        usual, store.lease_seconds = store.lease_seconds, 0.05
        try:
            for id in (left, kept):
                await store.acquire(id, "old")
        finally:
            store.lease_seconds = usual
        await asyncio.sleep(0.1)
        _equal(await store.renew({kept: "old"}), set())  # late, but nobody has taken it
        _equal(await store.acquire(kept, "new"), "old")
        _equal(await store.acquire(left, "new"), "new" if store.shared else "old")

    async def test_sessions_are_listed_newest_first(self, store: Any) -> None:
        store, user, agent = open_store(store), _name(), _name()
        a, b, c, child = (_name() for _ in range(4))
        await store.append(a, _log(_opening(user=user, agent=agent)))
        await store.append(b, _log(_opening(user=user), _message("Second")))
        await store.append(c, _log(_opening(agent=agent), _message("Third")))
        await store.append(child, _log(_opening(user=user, parent=a)))
        _equal([info.status for info in await store.sessions(user=user)], ["running", "new"])
        await store.append(a, _log(_message(" First\nof all"), after=1))
        await store.append(a, _log(_message("More"), ev.RunEnded("done"), after=2))
        (info,) = await store.sessions(user=user, agent=agent)
        _equal((info.title, info.status, info.seq, info.parent), ("First of all", "done", 4, None))
        _equal(0 < info.created < info.updated, True)
        _equal(await _ids(store, user=user), [a, b])
        _equal(await _ids(store, agent=agent), [a, c])
        _equal(await _ids(store, user=user, status="running"), [b])
        _equal(await _ids(store, agent=agent, status="running"), [c])
        _equal(await _ids(store, user=user, limit=1), [a])
        _equal(await _ids(store, user=user, offset=1), [b])
        _equal(await _ids(store, agent=agent, offset=1), [c])
        _equal(await _ids(store, parent=a), [child])
        _equal(await _ids(store, limit=2), [a, c])

    async def test_sessions_are_found_by_meta(self, store: Any) -> None:
        store, tenant = open_store(store), _name()
        metas: list[dict[str, Any]] = [
            {"tenant": tenant, "seats": 7},
            {"tenant": tenant, "note": _ODD, "tags": ["a"]},
            {"tenant": f"{tenant}2", "about": {"tenant": tenant}},
            {"owner": tenant},
        ]
        a, b, *_ = ids = [_name() for _ in metas]
        for id, meta in zip(ids, metas, strict=True):
            await store.append(id, _log(_opening(meta=meta, forked_from="origin")))
        await store.append(a, _log(_message("Hi"), after=1))
        mine = {"tenant": tenant}
        found = await store.sessions(meta=mine)
        _equal([(i.meta, i.forked_from) for i in found], [(meta, "origin") for meta in metas[:2]])
        _equal(await _ids(store, meta=mine, limit=1, offset=1), [b])
        _equal(await _ids(store, meta=mine, status="new"), [b])
        _equal(await _ids(store, meta=mine | {"note": _ODD, "tags": ["a"]}), [b])
        for seats, expected in ((7, [a]), ("7", [a]), (8, []), (None, [])):
            _equal(await _ids(store, meta={**mine, "seats": seats}), expected)

    async def test_search_finds_what_was_said(self, store: Any) -> None:
        store, id, user = open_store(store), _name(), _name()
        await store.append(id, _log(_opening(user=user), _message("Straße in ÖREBRO, 東京都")))
        hidden = ev.ToolEnded("1", "look", "completed", "unsaid")
        await store.append(id, _log(_reply("It is 100% sunny"), hidden, after=2))
        for search in ("örebro", "SUNNY strasse", "東京", "100%", "sun"):
            _equal(await _ids(store, user=user, search=search), [id])
        for search in ("sunny rain", "unsaid", "s_nny", "s%y", "s.nny", '" OR 1', "parts"):
            _equal(await _ids(store, user=user, search=search), [])

    async def test_delete_takes_descendants_and_the_lease(self, store: Any) -> None:
        store, user = open_store(store), _name()
        top, child, grandchild, other = ids = [_name() for _ in range(4)]
        for id, parent in zip(ids, (None, top, child, None), strict=True):
            await store.append(id, _log(_opening(user=user, parent=parent), _message("gone")))
            await store.acquire(id, "old")
        for _ in range(2):
            await store.delete(top)
        _equal(await store.heads(ids), {other: 2})
        _equal((await store.read(grandchild), await _ids(store, parent=top)), ([], []))
        _equal(await store.acquire(child, "new"), "new")
        await store.append(top, _log(_opening(user=user)))
        _equal(await _ids(store, user=user, search="gone"), [other])

    async def test_a_record_changes_only_from_the_expected_value(self, store: Any) -> None:
        store, space, data = open_store(store), _name() + _ODD, bytes(range(256))
        steps = [(b"", data), (None, None), (None, b""), (None, data), (None, None), (b"", data)]
        outcomes = [await store.swap(space, _ODD, old, new) for old, new in steps]
        _equal(outcomes, [False, True, True, False, False, True])
        _equal(await store.swap(space, "empty", None, b""), True)
        _equal(await store.records(space), {_ODD: data, "empty": b""})
        _equal([await store.swap(space, _ODD, old, None) for old in (b"x", data)], [False, True])
        _equal([await store.record(space, key) for key in (_ODD, "empty")], [None, b""])
        _equal(await store.records(_name()), {})

    async def test_of_rivals_for_a_record_one_wins(self, store: Any) -> None:
        store, space = open_store(store), _name()
        for old, new in ((None, b"1"), (b"1", b"2"), (b"2", None)):
            outcomes = await _race([store.swap(space, "key", old, new) for _ in range(8)])
            _equal(sorted(outcomes), [False] * 7 + [True])

    async def test_it_opens_again_after_close(self, store: Any) -> None:
        store, id = open_store(store), _name()
        await store.append(id, events := _log(_opening()))
        await store.close()
        _equal(await store.read(id), events)


def _name() -> str:
    return os.urandom(8).hex()


def _opening(**fields: Any) -> Event:
    return ev.SessionStarted(ev.FORMAT, **fields)


def _message(text: str) -> Event:
    return ev.UserMessage(Message.user(text))


def _reply(text: str) -> Event:
    return ev.ModelReplied(Message.assistant(text), "end", Usage(3, 2), 2)


def _log(*events: Event, after: int = 0) -> list[Event]:
    for position, event in enumerate(events, after + 1):
        event.seq, event.at = position, time.time()
    return list(events)


async def _ids(store: Store, **filters: Any) -> list[str]:
    return [info.id for info in await store.sessions(**filters)]


async def _race(rivals: list[Any]) -> list[Any]:
    """Half of them run on another thread's loop, as `run_sync` does beside async code."""
    spread = [asyncio.to_thread(run_sync, work) if n % 2 else work for n, work in enumerate(rivals)]
    return await asyncio.gather(*spread, return_exceptions=True)


def _equal(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"Expected {expected!r}, but the store gave {found!r}.")


async def _raises(kind: type[Exception], work: Awaitable[object]) -> None:
    try:
        await work
    except kind:
        return
    raise AssertionError(f"Expected {kind.__name__}, but the store accepted it.")
