"""Every release must open the samples in format_1. Add samples; never change one."""

import contextlib
import json
import re
import sqlite3
from pathlib import Path

import pytest

from gofer import Agent, Context, Session, workflow
from gofer import events as ev
from gofer._core import codec
from gofer.stores import open_store
from gofer.testing import ScriptedModel
from tests.support.needs import ROOT

SAMPLES = Path(__file__).parent / "format_1"
LINES = (SAMPLES / "sample.jsonl").read_bytes().splitlines()
STORED = [
    kind
    for kind in ev.KINDS.values()
    if kind.__module__ == ev.__name__ and not issubclass(kind, ev.Delta | ev.UnknownEvent)
]


async def check_that_it_goes_on(store):
    model = ScriptedModel("I will check.")
    session = await Session.load("sample", store, agent=Agent(model), user="cleo")
    assert [json.loads(codec.encode(e)) for e in await session.events()] == [
        *map(json.loads, LINES)
    ]
    assert (await session.resume()).text == "I will check."
    *texts, last = [message.text for message in model.requests[0].messages]
    assert texts[:3] == ["Summary: order 7 is refunded.", "One moment.", "Paid."]
    assert texts[3:] == ["Done.", "Name the sum.", "I paid 4.00 back.", "And order 8", ""]
    assert "outcome is unknown" in last
    assert not await session.send("Again", key="update-1")
    assert [info.id for info in await session.store.sessions(search="örebro")] == ["sample"]


async def test_the_sample_log_opens_and_goes_on(store):
    await store.append("sample", [codec.decode(line) for line in LINES])
    await check_that_it_goes_on(store)


async def test_the_sample_database_opens_and_goes_on():
    with contextlib.closing(sqlite3.connect("sample.db")) as db:
        db.executescript((SAMPLES / "sample.sql").read_text("utf-8"))
    store = open_store("sqlite:///sample.db")
    await check_that_it_goes_on(store)
    assert await store.records("notes") == {"greeting": b"Hej\0"}


async def test_the_sample_workflow_goes_on_from_its_stored_steps(store):
    def price(customer: str) -> int:
        raise AssertionError("This step has run already.")

    @workflow
    async def onboard(customer: str, context: Context) -> str:
        amount = await context.call(price, customer=customer)
        await context.wait("opened")
        contract = await context.wait("signed")
        return f"{contract['id']}: {amount}"

    lines = (SAMPLES / "workflow.jsonl").read_bytes().splitlines()
    await store.append("workflow", [codec.decode(line) for line in lines])
    session = Session(onboard, "workflow", store)
    await session.signal("signed", {"id": "c-7"})
    assert (await session.resume()).output == "c-7: 40"


@pytest.mark.parametrize("name", ["workflow.jsonl", "single_events.jsonl"])
def test_no_field_of_a_sample_is_lost(name):
    for line in (SAMPLES / name).read_bytes().splitlines():
        assert json.loads(codec.encode(codec.decode(line))) == json.loads(line)


@pytest.mark.parametrize("kind", STORED, ids=lambda kind: kind.type)
def test_every_stored_kind_has_a_sample_and_is_documented_with_its_fields(kind):
    lines = [line for path in SAMPLES.glob("*.jsonl") for line in path.read_bytes().splitlines()]
    assert kind in {type(codec.decode(line)) for line in lines}
    page = (ROOT / "docs" / "reference" / "format.md").read_text("utf-8")
    row = re.search(rf"^\| `{kind.type}` \|(.*?)\|", page, re.M)
    assert set(re.findall(r"\w+", row[1])) == set(kind.__struct_fields__) - {"seq", "at"}
