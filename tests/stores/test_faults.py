"""Stores that are misnamed, down, damaged, full or too new."""

import asyncio
import contextlib
import os
import random
import socket
import sqlite3
import stat
import subprocess
import threading
from pathlib import Path

import pytest

from gofer import Agent, Message, Session
from gofer import events as ev
from gofer.errors import SessionNotFound, StoreError, UsageError
from gofer.stores import _remote, _sqlite_file, open_store
from gofer.testing import ScriptedModel
from tests.support import servers, stores
from tests.support.command import GOFER

AGENT = Agent(ScriptedModel("OK", repeat=True))


def tamper(store, sql, redis):
    if hasattr(store, "path"):
        with contextlib.closing(sqlite3.connect(store.path)) as db, db:
            db.execute(sql.replace("seq", "key & 0xFFFF"))
        return
    with contextlib.closing(store._connect()) as db:
        if store._url.startswith("redis"):
            db.execute_command(redis[0], store._prefix + redis[1], *redis[2:])
        else:
            db.execute(sql.replace("gofer_", store._prefix))


async def test_loading_an_unknown_session_raises(store):
    with pytest.raises(SessionNotFound):
        await Session.load("nobody", store)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("chats.db", "sqlite:///chats.db"),
        ("sqlite://chats.db", "names no file"),
        ("sqlite:///:memory:", "give no store"),
        ("sqlite:///chats.db?timeout=30", "takes no options"),
        ("sqllite:///a.db", 'Did you mean "sqlite"'),
        ("postgresql://me:hun/ter2@127.0.0.1/db", "%2F"),
        ("redis://me:hun@ter2@127.0.0.1", "%40"),
        ("postgresql://127.0.0.1/db?prefix=a;b", "lower-case letters"),
        ({}, "get, set and delete"),
    ],
)
def test_a_wrong_store_is_explained(where, words):
    with pytest.raises(UsageError, match=words) as raised:
        open_store(where)
    assert "ter2" not in str(raised.value)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql+asyncpg://me:hunter2@127.0.0.1:{}/db",
        "postgres://127.0.0.1:{}/db?password=hunter2",
        "postgresql://me:hunter2@127.0.0.1:{}/db?nonsense",
        "redis://:hunter2@127.0.0.1:{}",
        "valkey://me:hunter2@127.0.0.1:{}/1",
    ],
)
async def test_an_unreachable_store_is_named_without_its_password(template):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        with pytest.raises(StoreError, match=f"127.0.0.1:{port}") as raised:
            await Session(AGENT, store=template.format(port)).run("Hi")
    assert "hunter2" not in str(raised.value)


async def test_a_damaged_event_is_named_and_other_sessions_open(url):
    await Session(AGENT, "a", url).run("Hi")
    sql = """UPDATE gofer_events SET event = '{"type":"user_mes' WHERE seq = 2"""
    tamper(open_store(url), sql, ("LSET", "log:a", 1, '{"type":"user_mes'))
    with pytest.raises(StoreError, match=r'event 2 of "a".*damaged'):
        await Session(AGENT, "a", url).run("Again")
    assert await open_store(url).heads(["a"]) == {"a": 5}
    assert (await Session(AGENT, "b", url).run("Hi")).text == "OK"


async def test_a_newer_database_is_refused(url):
    store = open_store(url)
    await Session(AGENT, "a", url).run("Hi")
    tamper(store, "UPDATE gofer_schema SET version = 2", ("SET", "schema", 2))
    await store.close()
    with pytest.raises(StoreError, match=r"format 2.*Upgrade gofer"):
        await Session(AGENT, "a", url).run("Again")


async def test_a_newer_log_is_refused_and_left_as_it_is(url):
    await open_store(url).append("a", [ev.SessionStarted(2, seq=1)])
    with pytest.raises(StoreError, match=r"format 2.*Upgrade gofer"):
        await Session(AGENT, "a", url).run("Hi")
    assert await open_store(url).heads(["a"]) == {"a": 1}


class Relay:
    """Stands before a server, and cuts the line in place of the reply to a marked request."""

    def __init__(self, port):
        self.port, self.mark, self.cuts = port, None, 0

    async def serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
        doomed = False

        async def requests():
            nonlocal doomed
            while data := await from_client.read(65536):
                if self.mark and self.mark in data:
                    doomed, self.mark = True, None
                to_server.write(data)
            to_server.close()

        forwarding = asyncio.ensure_future(requests())
        while (data := await from_server.read(65536)) and not doomed:
            to_client.write(data)
        self.cuts += doomed
        forwarding.cancel()
        to_client.close()
        to_server.close()


@pytest.fixture(params=["postgres", "redis"])
async def relayed(request):
    url = stores.new(request.param)
    port = url.split("/")[2].rpartition(":")[2]
    relay = Relay(int(port))
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        store = open_store(url.replace(f":{port}/", f":{server.sockets[0].getsockname()[1]}/"))
        await Session(AGENT, "warm", store).run("Hi")
        await store.swap("space", "warm", None, b"")
        yield relay, store
        await store.close()


@pytest.mark.parametrize("mark", [b"user_message", b"model_replied", b"run_ended"])
async def test_a_reply_lost_with_its_connection_doubles_no_append(relayed, mark):
    relay, store = relayed
    relay.mark = mark
    session = Session(AGENT, "a", store)
    assert (await session.run("Hi")).text == "OK"
    assert (relay.cuts, len(await store.read("a"))) == (1, 5)


async def test_a_swap_whose_reply_is_lost_is_not_reported_as_refused(relayed):
    relay, store = relayed
    relay.mark = b"claimed"
    with pytest.raises(StoreError, match="may or may not"):
        await store.swap("space", "job", None, b"claimed")
    assert await store.record("space", "job") == b"claimed"


async def test_a_restart_of_the_server_is_ridden_out_and_a_long_outage_is_reported(monkeypatch):
    server = servers.Redis("--appendonly", "yes", "--appendfsync", "always")
    session = Session(AGENT, "a", server.url)
    await session.run("Before")
    server.stop()
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="server is up"):
        patch.setattr(_remote, "RETRY_SECONDS", 0.05)
        await session.run("Refused")
    monkeypatch.setattr(_remote, "RETRY_SECONDS", 60)
    running = asyncio.ensure_future(session.run("During"))
    await asyncio.sleep(0.05)
    server.start()
    await running
    assert [m.text for m in await session.messages()] == ["Before", "OK", "During", "OK"]
    admin = session.store._connect()
    admin.config_set("maxmemory", 1)
    with pytest.raises(StoreError, match="maxmemory"):
        await session.run("Too much")
    assert len(await session.store.read("a")) == 9
    admin.close()
    server.remove()


@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_a_broadcast_reaches_listeners_of_the_same_prefix(kind):
    store, stranger, heard = open_store(stores.new(kind)), open_store(stores.new(kind)), []
    listening = asyncio.ensure_future(store.listen(heard.append))
    while len(heard) < 2 and not listening.done():
        await stranger.broadcast(b"not for you")
        await store.broadcast(b"it's 100%\n" * 700)
        await asyncio.sleep(0.01)
    listening.cancel()
    assert set(heard) == {b"it's 100%\n" * 700}


async def test_a_half_written_last_value_is_left_out(caplog):
    shelf = stores.Shelf()
    await Session(AGENT, "a", shelf).run("Hi")
    shelf.values["gofer:event:a:5"] = shelf.values["gofer:event:a:5"][:20]
    assert (await Session(AGENT, "a", shelf).resume()).text == "OK"
    assert "half written" in caplog.text
    assert [m.text for m in await Session(AGENT, "a", shelf).messages()] == ["Hi", "OK"]


async def test_a_failing_key_value_object_stores_none_of_the_batch():
    class Failing(stores.Shelf):
        def set(self, key, value, ttl=None):
            if key.endswith(":1"):
                raise OSError("No space left on device")
            super().set(key, value)

    with pytest.raises(StoreError, match=r"Failing\.set failed.*No space"):
        await Session(AGENT, "a", shelf := Failing()).run("Hi")
    assert await open_store(shelf).read("a") == await open_store(shelf).sessions() == []


@pytest.mark.parametrize("position", [1, 3])
async def test_an_event_that_a_cache_evicted_is_missed_and_the_rest_can_be_deleted(position):
    await Session(AGENT, "a", shelf := stores.Shelf()).run("Hi")
    await Session(AGENT, "a", shelf).run("Again")
    del shelf.values[f"gofer:event:a:{position}"]
    with pytest.raises(StoreError, match=f'Event {position} of "a" is gone'):
        await Session(AGENT, "a", shelf).messages()
    await open_store(shelf).delete("a")
    assert shelf.values == {}


async def test_a_key_value_object_that_gives_no_text_is_explained():
    class Parsing(stores.Shelf):
        def get(self, key):
            return {}

    with pytest.raises(StoreError, match=r"Parsing\.get failed.*gave a dict"):
        await Session(AGENT, "a", Parsing()).run("Hi")


async def test_a_redis_url_that_asks_for_text_works():
    url = f"{stores.new('redis')}&decode_responses=True"
    assert (await Session(AGENT, "a", url).run("Hi")).text == "OK"


class TestSQLite:
    async def test_folders_are_made_and_files_are_private(self):
        await Session(AGENT, store="sqlite:///a/b/chats.db").run("Hi")
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path("a/b").iterdir()}
        assert modes == {"chats.db": 0o600, "chats.db-wal": 0o600, "chats.db-shm": 0o600}

    async def test_a_relative_path_follows_the_working_folder(self, monkeypatch):
        await Session(AGENT, store="sqlite:///chats.db").run("Hi")
        Path("other").mkdir()
        monkeypatch.chdir("other")
        assert await open_store("sqlite:///chats.db").sessions() == []

    async def test_another_kind_of_file_is_left_as_it_is(self):
        Path("notes.db").write_text("Buy milk. " * 100)
        with pytest.raises(StoreError, match=r"notes\.db: file is not a database"):
            await Session(AGENT, store="sqlite:///notes.db").run("Hi")
        assert Path("notes.db").read_text() == "Buy milk. " * 100

    async def test_a_corrupt_file_is_explained(self):
        session = Session(AGENT, "a", "sqlite:///chats.db")
        await session.run("Hi")
        await session.store.close()
        data = Path("chats.db").read_bytes()
        Path("chats.db").write_bytes(data[:8192].ljust(len(data), b"\xff"))
        with pytest.raises(StoreError, match=r"malformed.*backup"):
            await Session.load("a", session.store)

    async def test_all_before_a_half_written_commit_opens(self):
        await Session(AGENT, "a", "sqlite:///chats.db").send("Kept")
        await Session(AGENT, "a", "sqlite:///chats.db").send("Torn")
        script = "head -c -100 chats.db-wal > torn.db-wal && cp chats.db torn.db"
        await (await asyncio.create_subprocess_shell(script)).wait()
        session = await Session.load("a", "sqlite:///torn.db", agent=AGENT)
        await session.resume()
        assert [message.text for message in await session.messages()] == ["Kept", "OK"]

    async def test_a_full_disk_changes_nothing(self):
        session = Session(AGENT, "a", "sqlite:///chats.db")
        await session.run("Hi")
        session.store._writer._db.execute("PRAGMA max_page_count = 1").fetchall()
        with pytest.raises(StoreError, match=r"disk is full\. Free some space"):
            await session.run("Long " * 10_000)
        await session.store.close()
        await session.run("Again")
        assert [m.text for m in await session.messages()] == ["Hi", "OK", "Again", "OK"]

    @pytest.mark.skipif(os.name != "posix", reason="needs ulimit")
    @pytest.mark.parametrize("blocks", [0, 8])
    async def test_a_new_process_that_can_write_no_file_still_reads(self, blocks, vendors):
        def gofer(*words):
            limited = ["sh", "-c", f'ulimit -f {blocks}; exec "$@" </dev/null', "sh", *GOFER]
            env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}  # it would be cut short
            command = [*limited, *words, "--store", "sqlite:///chats.db"]
            return subprocess.run(command, env=env, capture_output=True, text=True)

        session = Session(AGENT, "a", "sqlite:///chats.db")
        await session.run("Hi")
        await session.store.close()
        refused = gofer("run", "the-reviewer", "Lost", "--session", "a")
        assert refused.returncode == 1 and "is full" in refused.stderr.splitlines()[-1]
        assert len(gofer("sessions", "export", "a").stdout.splitlines()) == 5
        await session.run("Again")
        assert [m.text for m in await session.messages()] == ["Hi", "OK", "Again", "OK"]

    async def test_a_long_log_reads_whole_and_a_hole_in_it_is_named(self):
        store = open_store("sqlite:///chats.db")
        await store.append("a", events := [ev.Feedback("a\nb", seq=n) for n in range(1, 1200)])
        assert (await store.read("a"), await store.read("a", 623)) == (events, events[623:])
        tamper(store, "DELETE FROM gofer_events WHERE seq = 700", ())
        with pytest.raises(StoreError, match=r"event 700.*missing"):
            await store.read("a")

    async def test_the_loop_and_readers_go_on_while_another_holds_the_lock(self, monkeypatch):
        session = Session(AGENT, "a", "sqlite:///chats.db")
        await session.run("Hi")
        with contextlib.closing(sqlite3.connect("chats.db")) as rival:
            rival.execute("BEGIN IMMEDIATE")
            with monkeypatch.context() as patch, pytest.raises(StoreError, match="has held"):
                patch.setattr(_sqlite_file, "LOCK_SECONDS", 0.05)
                await session.run("Refused")
            waiting = asyncio.ensure_future(session.store.acquire("b", "me"))
            assert len(await session.store.sessions()) == 1
            assert len(await session.store.read("a")) == 5
            assert not waiting.done()
        assert await waiting == "me"

    async def test_syncs_share_commits_and_stay_off_the_loop(self):
        store, commits = open_store("sqlite:///chats.db"), []
        await store.acquire("warm", "me")
        store._writer._db.set_trace_callback(
            lambda sql: sql == "COMMIT" and commits.append(threading.current_thread())
        )
        with store._writer._lock:  # as during a slow sync
            sends = asyncio.gather(*(Session(AGENT, store=store).send("Hi") for _ in range(200)))
            await asyncio.sleep(0)
        await sends
        assert len(commits) <= 2 and threading.current_thread() not in commits

    async def test_the_write_ahead_log_stays_small(self):
        store = open_store("sqlite:///chats.db")
        for seq in range(1, 5000):
            await store.append("a", [ev.Feedback("x", seq=seq)])
        assert Path("chats.db-wal").stat().st_size < 10_000_000

    async def test_delete_leaves_no_trace_in_the_files(self):
        store, chance = open_store("sqlite:///chats.db"), random.Random(0)
        heads = [0] * 60
        for _ in range(2500):  # interleaved, so that rows move from page to page
            n = chance.randrange(60)
            heads[n] += 1
            text = f"private{n}x " * chance.choice([1, 2, 3, 5, 9, 30])
            await store.append(f"s{n}", [ev.UserMessage(Message.user(text), seq=heads[n])])
        for n in range(0, 60, 2):
            await store.delete(f"s{n}")
        script = (
            "cat chats.db chats.db-wal > all"  # closing it here would drop this process's locks
        )
        await (await asyncio.create_subprocess_shell(script)).wait()
        data = Path("all").read_bytes()
        assert [n for n in range(60) if f"private{n}x".encode() in data] == [*range(1, 60, 2)]
