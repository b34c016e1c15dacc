"""What SQLite would still have after a power cut, judged by what its log held at each sync."""

import asyncio
import contextlib
import errno
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from gofer import Agent, Session, tool
from gofer.errors import StoreError
from gofer.testing import ScriptedModel, call

pytestmark = pytest.mark.skipif(not hasattr(os, "fdatasync"), reason="it watches os.fdatasync")


@pytest.fixture
def synced(monkeypatch, tmp_path):
    """The bytes of the write-ahead log as of its latest sync."""
    log, real, kept = tmp_path / "sessions.db-wal", os.fdatasync, bytearray()

    def sync(descriptor):
        assert threading.current_thread() is not threading.main_thread()
        assert os.path.samestat(os.fstat(descriptor), log.stat())
        held = log.read_bytes()
        real(descriptor)
        kept[:] = held

    monkeypatch.setattr(os, "fdatasync", sync)
    return kept


def paying(folder: Path, pay, order: str) -> Session:
    agent = Agent(ScriptedModel(call("pay", order=order), "Paid."), tools=[tool(pay, name="pay")])
    return Session(agent, store=f"sqlite:///{folder}/sessions.db")


@pytest.mark.parametrize("sessions", [1, 40])
async def test_a_change_starts_only_once_its_start_is_on_the_disk(tmp_path, synced, sessions):
    safe = []

    async def pay(order: str) -> None:
        safe.append(f'"arguments":{{"order":"{order}"}},"effect"'.encode() in synced)

    await asyncio.gather(*(paying(tmp_path, pay, f"A{n}").run("Pay.") for n in range(sessions)))
    assert safe == [True] * sessions


async def test_a_message_is_on_the_disk_once_it_is_accepted(tmp_path, synced):
    session = Session(None, "one", f"sqlite:///{tmp_path}/sessions.db")
    for text in ("The first words.", "The second words."):
        await session.send(text)
        assert text.encode() in synced


async def test_a_change_does_not_start_if_the_sync_fails(tmp_path, monkeypatch):
    paid = []

    async def pay(order: str) -> None:
        paid.append(order)

    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    session = paying(tmp_path, pay, "A1")
    await session.send("Pay.")
    monkeypatch.setattr(os, "fdatasync", fail)
    with pytest.raises(StoreError, match="Input/output error"):
        await session.resume()
    assert not paid


@pytest.mark.parametrize("fails", [False, True])
async def test_a_disk_that_turns_slow_holds_up_the_change_but_not_the_loop(
    tmp_path, monkeypatch, fails
):
    real, loop, order = os.fdatasync, asyncio.get_running_loop(), []

    def wait_for_the_loop(descriptor):
        monkeypatch.setattr(os, "fdatasync", real)  # as on Linux, an error is reported only once
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.02), loop).result(timeout=20)
        if fails:
            raise OSError(errno.EIO, "Input/output error")
        order.append("synced")

    async def pay() -> None:
        order.append("paid")

    session = Session(
        Agent(ScriptedModel(call("pay"), "Paid."), tools=[pay]),
        store=f"sqlite:///{tmp_path}/sessions.db",
    )
    monkeypatch.setattr(os, "fdatasync", lambda descriptor: None)  # a quick disk so far
    await session.send("Pay.")
    monkeypatch.setattr(os, "fdatasync", wait_for_the_loop)
    with pytest.raises(StoreError, match="Input/output") if fails else contextlib.nullcontext():
        await session.resume()
    assert order == ([] if fails else ["synced", "paid"])


async def test_the_log_is_written_over_and_each_message_is_still_synced(tmp_path, synced):
    session, sizes = Session(None, "one", f"sqlite:///{tmp_path}/sessions.db"), []
    for number in range(300):
        await session.send(text := f"Message {number}.")
        assert text.encode() in synced
        sizes.append(len(synced))
    assert sizes[-1] < 2 * sizes[59]
    assert len(await Session(None, "one", f"sqlite:///{tmp_path}/sessions.db").messages()) == 300


async def test_the_new_log_is_synced_once_the_file_has_been_closed(tmp_path, synced):
    session = Session(None, "one", f"sqlite:///{tmp_path}/sessions.db")
    for text in ("The first words.", "The second words."):
        await session.send(text)
        assert text.encode() in synced
        await session.store.close()
        assert not (tmp_path / "sessions.db-wal").exists()


async def test_messages_that_are_sent_one_after_another_let_other_tasks_run(tmp_path):
    session, others = Session(None, "one", f"sqlite:///{tmp_path}/sessions.db"), []
    for number in range(20):
        asyncio.get_running_loop().call_soon(others.append, number)
        await session.send("Hello.")
        assert others[-1] == number


async def test_after_a_run_only_one_of_many_messages_holds_up_the_loop(tmp_path, monkeypatch):
    async def pay(order: str) -> None:
        pass

    monkeypatch.setattr(os, "fdatasync", lambda descriptor: None)  # a quick disk
    first = paying(tmp_path, pay, "A1")
    await first.run("Pay.")
    loop, others = asyncio.get_running_loop(), []

    async def send(number):
        loop.call_soon(others.append, number)
        await Session(None, f"s{number}", first.store).send("Hello.")
        return number in others

    let_others_run = await asyncio.gather(*map(send, range(200)))
    assert sum(let_others_run) >= 199


@pytest.mark.parametrize("has_synced_alone", [False, True])
async def test_an_open_store_syncs_where_no_thread_can_start(
    tmp_path, monkeypatch, has_synced_alone
):
    """As on Python 3.12 once the interpreter has begun to exit."""
    paid, syncs = [], []

    async def pay(order: str) -> None:
        paid.append(len(syncs))

    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    def slow_sync(descriptor):
        time.sleep(0.02)
        syncs.append(descriptor)

    monkeypatch.setattr(os, "fdatasync", lambda descriptor: None)
    if has_synced_alone:
        await paying(tmp_path, pay, "A0").run("Pay.")
    session = paying(tmp_path, pay, "A1")
    await session.store.sessions()
    await session.send("Pay.")
    monkeypatch.setattr(os, "fdatasync", slow_sync)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert (await session.resume()).text == "Paid."
    assert paid[-1] == 1


async def test_closing_the_store_waits_for_a_sync_and_ends_its_thread(tmp_path, monkeypatch):
    threads, began = [], threading.Event()

    async def pay(order: str) -> None:
        pass

    def slow_sync(descriptor):
        threads.append(threading.current_thread())
        began.set()
        time.sleep(0.1)
        assert os.path.samestat(os.fstat(descriptor), (tmp_path / "sessions.db-wal").stat())

    def close():
        began.wait(20)
        asyncio.run(session.store.close())

    monkeypatch.setattr(os, "fdatasync", lambda descriptor: None)  # a quick disk so far
    session = paying(tmp_path, pay, "A1")
    await session.send("Pay.")
    monkeypatch.setattr(os, "fdatasync", slow_sync)
    _, result = await asyncio.gather(asyncio.to_thread(close), session.resume())
    assert result.text == "Paid."
    await session.store.close()
    [thread] = threads
    if thread.name != "gofer-sqlite":  # which syncs instead if the machine was busy
        thread.join(10)
        assert not thread.is_alive()


ENDS_DURING_A_SYNC = """
import asyncio, os, signal, sys, time
from gofer import Agent, Session
from gofer.testing import ScriptedModel, call

async def pay() -> None:
    pass

def run():
    agent = Agent(ScriptedModel(call("pay"), "Paid."), tools=[pay])
    asyncio.run(Session(agent, store="sqlite:///sessions.db").run("Pay."))

def stuck(descriptor):
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(1000)

os.fdatasync = lambda descriptor: None
run()
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
os.fdatasync = stuck
run()
"""


def test_an_exit_does_not_wait_for_ever_for_the_sync_thread(tmp_path):
    command = [sys.executable, "-c", ENDS_DURING_A_SYNC]
    assert subprocess.run(command, cwd=tmp_path, timeout=60, check=False).returncode == 7
