"""The listings that hosts poll, in every store."""

import random
import sqlite3

import pytest

from gofer import events as ev
from gofer._core.store_scan import Cursor, Scan, Scanner
from gofer.messages import Message
from gofer.stores import open_store
from tests.support import stores
from tests.test_promises import released  # noqa: F401 (a fixture)

QUESTION = ev.Pending("c1", "approval", "refund", {})
STEPS = {
    "message": lambda: [ev.UserMessage(Message.user("Hi"))],
    "question": lambda: [ev.CallWaiting("c1", (QUESTION,))],
    "park": lambda: [ev.RunEnded("waiting")],
    "sleep": lambda: [ev.RunEnded("waiting", until=9e9, asleep=True)],
    "interim": lambda: [ev.RunEnded("waiting", background=True), ev.RunStarted()],
    "answer": lambda: [ev.CallAnswered("c1", True)],
    "signal": lambda: [ev.SignalReceived("other")],
    "done": lambda: [ev.RunEnded("done")],
}


async def write(store, id, steps, at, **opening):
    seq = (await store.heads([id])).get(id, 0)
    first = [] if seq else [ev.SessionStarted(1, "a", **opening)]
    for step in steps.split():
        events, first = first + STEPS[step](), []
        for event in events:
            event.seq, event.at = (seq := seq + 1), float(at)
        await store.append(id, events)


async def scanned(store, listing="asking", limit=3, cursor=None, **filters):
    pages = Scanner(store).pages(Scan(listing, limit, **filters), cursor or Cursor())
    return [info.id async for page in pages for info in page]


@pytest.fixture(params=["memory", *stores.DATABASES])
async def indexed(request):
    store = open_store(stores.new(request.param))
    yield store
    await store.close()


async def test_the_index_has_the_sessions_that_may_ask_and_no_others(indexed):
    stories = {
        "message question park": True,
        "message question": True,
        "message question interim": True,
        "message question park answer": True,
        "message question park signal": True,
        "message sleep message question park": True,
        "park": True,
        "message": False,
        "message interim": False,
        "sleep": False,
        "message sleep signal": False,
        "message sleep message": False,
        "message question park answer sleep": False,
        "message question park answer done": False,
        "message question park answer done message": False,
    }
    for at, story in enumerate(stories, 1):
        await write(indexed, story, story, at, user="ann" if at % 2 else None)
    await write(indexed, "child", "message question park", 50, parent="park")
    await write(indexed, "deleted", "message question park", 51)
    await indexed.delete("deleted")
    assert await scanned(indexed) == [story for story in stories if stories[story]][::-1]
    anns = [story for story in list(stories)[::2] if stories[story]]
    assert await scanned(indexed, user="ann") == anns[::-1]


async def test_a_user_with_few_sessions_is_found_among_many_that_ask(store):
    for n in range(6):
        await write(store, f"other{n}", "message question park", n + 1, user="bob")
    await write(store, "waits", "message question park", 2, user="ann")
    await write(store, "runs", "message question", 3, user="ann")
    await write(store, "done", "message done", 4, user="ann")
    assert await scanned(store, user="ann") == ["runs", "waits"]


async def test_a_session_that_asks_nothing_stays_out_until_its_log_grows(store):
    async def listed():
        return [i async for page in scanner.pages(Scan("asking", 5), Cursor()) for i in page]

    scanner = Scanner(store)
    await write(store, "s", "message park", 1)
    [stale] = await listed()
    await scanner.asks_nothing(stale)
    assert await listed() == []
    assert [info.id for info in await store.sessions(status="waiting")] == ["s"]
    await write(store, "s", "message question park", 2)
    await scanner.asks_nothing(stale)
    assert [info.id for info in await listed()] == ["s"]


@pytest.mark.parametrize(("listing", "story"), [("running", "message"), ("asking", "park")])
async def test_pages_give_each_session_once_though_times_are_equal(store, listing, story):
    times = [1, 2, 2, 2, 2, 2, 2, 2, 3, 4, 4]
    for n, at in enumerate(times):
        await write(store, f"s{n}", story, at)
    found = await scanned(store, listing)
    assert [times[int(id[1:])] for id in found] == times[::-1]
    assert len(set(found)) == len(times)
    assert await scanned(store, listing, cursor=Cursor(2.0, 4)) == found[7:]
    await store.delete("s8")  # the row at the cursor has left
    assert await scanned(store, listing, cursor=Cursor(3.0, 1)) == found[3:]


async def test_a_listing_puts_sleepers_among_the_other_waiting_sessions_by_time(store):
    choose = random.Random(1).choice
    for n in range(24):
        await write(store, str(n), choose(["park", "sleep"]), n + 1)
    for offset in range(26):
        page = await store.sessions(status="waiting", offset=offset, limit=3)
        assert [int(info.id) for info in page] == list(range(23, -1, -1))[offset : offset + 3]


@pytest.mark.parametrize("pragma", ["query_only = OFF", "query_only = ON", "max_page_count = 1"])
async def test_a_file_without_the_index_gets_it_or_is_read_without(tmp_path, monkeypatch, pragma):
    store = open_store(f"sqlite:///{tmp_path}/old.db")
    await write(store, "waits", "message question park", 1)
    await store.close()
    db = sqlite3.connect(store.path)
    for name in "begun", "changed", "deleted":
        db.execute(f"DROP TRIGGER gofer_asking_{name}")
    db.execute("DROP TABLE gofer_asking")
    db.execute("VACUUM")
    db.close()

    def connect(*arguments, connect=sqlite3.connect, **options):
        db = connect(*arguments, **options)
        db.execute(f"PRAGMA {pragma}")  # as on a disk that is read-only, or full
        return db

    monkeypatch.setattr("sqlite3.connect", connect)
    assert await scanned(store) == ["waits"]
    assert (await store._scan_page(Scan("asking", 1)) is not None) == pragma.endswith("OFF")
    await store.close()


async def test_a_role_that_may_not_add_the_index_goes_on_without_and_says_so(caplog):
    url = stores.new("postgres")
    import psycopg

    owner, (server, _, prefix) = open_store(url), url.partition("?prefix=")
    await write(owner, "before", "message question park", 1)
    await owner.close()
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {prefix}app")
        admin.execute(owner.schema(f"{prefix}app"))
        admin.execute(f"ALTER TABLE {prefix}sessions DROP asking, DROP asleep")
        store = open_store(f"{url}&options=-crole%3D{prefix}app")
        await write(store, "after", "message question park", 2)
        assert await scanned(store) == await scanned(store) == ["after", "before"]
        assert caplog.text.count("gofer sessions schema") == 1
        await store.close()
        admin.execute(owner.schema())
    await write(store, "sleeper", "message sleep", 3)
    assert await scanned(store) == ["after", "before"]
    await store.close()


@pytest.mark.parametrize("kind", stores.DATABASES)
async def test_what_released_code_parks_is_in_the_index(released, kind):  # noqa: F811
    store = open_store(url := stores.new(kind))
    released(url, "before", "alpha")
    assert await scanned(store) == ["before"]
    [info] = await store.sessions()
    await Scanner(store).asks_nothing(info)  # as if it slept
    released(url, "after", "beta")
    assert await scanned(store) == ["after"]
    assert released(url, "before", "gamma")[-1] == "waiting"
    assert await scanned(store) == ["before", "after"]
    await store.close()
