"""Big logs and silent servers cost what they must, and no more."""

import asyncio
import os
import signal
import socket
import sqlite3
import threading

import psycopg
import pytest

from gofer import Media, Session
from gofer.errors import StoreError, UsageError
from gofer.events import CallWaiting, Pending
from gofer.stores import _remote, open_store
from tests.support import stores


async def test_sqlite_reads_a_log_that_is_bigger_than_its_longest_value(monkeypatch):
    connect = sqlite3.connect

    def with_a_low_limit(*args, **options):
        db = connect(*args, **options)
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000_000)
        return db

    monkeypatch.setattr(sqlite3, "connect", with_a_low_limit)
    session = Session(None, "chat", "sqlite:///big.db")
    for n in range(6):
        await session.send([str(n), Media("application/pdf", bytes(2_000_000))])
    for n in range(600):
        await session.send(str(n))
    assert await session.store.read("chat") == await session.events()
    assert len(await session.store.read("chat", 5)) == 602


async def test_an_event_that_would_not_read_back_is_refused(url):
    await (session := Session(None, "chat", url)).send("Hi")
    question = Pending("1", "confirmation", "pay", {})
    with pytest.raises(UsageError, match=r"CallWaiting cannot be stored.*confirmation"):
        await session.store.append("chat", [CallWaiting("1", (question,), seq=3)])
    assert len(await session.store.read("chat")) == 2


async def test_the_write_ahead_log_is_bounded_in_bytes():
    session, sizes = Session(None, "chat", "sqlite:///big.db"), []
    for _ in range(30):
        await session.send(Media("image/png", bytes(1_500_000)))
        sizes.append(os.path.getsize("big.db-wal"))
    assert max(sizes) < 25_000_000 < os.path.getsize("big.db")


@pytest.mark.parametrize(
    "url",
    ["redis://127.0.0.1:{}?socket_timeout=0.3", "postgresql://127.0.0.1:{}?connect_timeout=2"],
)
async def test_calls_queued_behind_a_silent_server_fail_together(url, monkeypatch):
    monkeypatch.setattr(_remote, "RETRY_SECONDS", 0.1)
    accepted = []

    def accept():
        with pytest.raises(OSError):
            while True:
                accepted.append(silent.accept()[0])

    with socket.create_server(("127.0.0.1", 0)) as silent:
        threading.Thread(target=accept, daemon=True).start()
        store = open_store(url.format(silent.getsockname()[1]))
        calls = (store.read("one") for _ in range(40))
        failures = await asyncio.gather(*calls, return_exceptions=True)
        attempts = len(accepted)
        assert {type(failure) for failure in failures} == {StoreError}
        assert attempts < 10
        with pytest.raises(StoreError):
            await store.read("one")
        assert len(accepted) > attempts  # a new call tries again
        silent.shutdown(socket.SHUT_RDWR)
    for connection in accepted:
        connection.close()


async def test_calls_queued_behind_a_stuck_statement_fail_and_never_run(monkeypatch):
    store = open_store(url := stores.new("postgres"))
    await store.acquire("one", "me")
    address, _, prefix = url.partition("?prefix=")
    monkeypatch.setattr(_remote, "QUEUE_SECONDS", 0.5)
    with psycopg.connect(address) as other:
        other.execute(f"LOCK {prefix}events")
        stuck = asyncio.create_task(store.read("one"))
        queued = (store.release("one", "me") for _ in range(5))
        failures = await asyncio.gather(*queued, return_exceptions=True)
        assert all("does not answer" in str(failure) for failure in failures)
    monkeypatch.undo()
    assert await stuck == []
    assert await store.acquire("one", "other") == "me"
    await store.close()


async def test_a_statement_that_a_frozen_postgres_never_answers_is_given_up(monkeypatch):
    store = open_store(url := stores.new("postgres") + "&application_name=frozen")
    await store.acquire("one", "me")
    monkeypatch.setattr(_remote, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(_remote, "RETRY_SECONDS", 0.1)
    with psycopg.connect(url.partition("?")[0]) as other:
        query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'frozen'"
        [(backend,)] = other.execute(query)
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(StoreError, match="does not answer"):
            await store.read("one")
        monkeypatch.undo()
        assert await store.read("one") == []  # on a new connection
    finally:
        os.kill(backend, signal.SIGCONT)
    await store.close()


async def test_a_statement_that_was_given_up_behind_a_lock_does_not_run_later(monkeypatch):
    store = open_store(url := stores.new("postgres"))
    await store.acquire("one", "me")
    address, _, prefix = url.partition("?prefix=")
    monkeypatch.setattr(_remote, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(_remote, "RETRY_SECONDS", 0.1)
    with psycopg.connect(address) as other:
        other.execute(f"LOCK {prefix}leases")
        with pytest.raises(StoreError, match="does not answer"):
            await store.release("one", "me")
    monkeypatch.undo()
    assert await store.acquire("one", "other") == "me"
    await store.close()
