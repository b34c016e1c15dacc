"""What SQLite would still have after a power cut, judged by what its log held at each sync."""

import asyncio
import errno
import os
import threading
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
