import json
import sqlite3
from pathlib import Path

import pytest
from click.testing import CliRunner

from gofer import Agent, Message, Reply, Session, Usage, configure, run_sync, tool
from gofer._cli import main
from gofer._cli.common import command_store
from gofer._core.store_cleanup import undo_file
from gofer.testing import ScriptedModel, call, replay
from tests.support.command import gofer


def sessions(*args, status=0):
    result = CliRunner().invoke(main, ["sessions", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def ids(*args):
    return [row["id"] for row in json.loads(sessions("list", "--json", *args))]


@pytest.fixture(autouse=True)
def stored():
    configure(prices={"openai:priced": {"input": 2, "output": 10}})
    priced = Reply(Message("assistant", ["Sunny\x1b[2J"], "openai:priced"), usage=Usage(10**6, 0))
    helper = Agent(ScriptedModel("Found"), name="helper")
    refund = tool(lambda: "Paid", name="refund", approval=True)
    weather = Agent(ScriptedModel(priced), name="weather")
    model = ScriptedModel(call("helper", task="Find it"), call("refund"))
    Session(weather, "w", command_store()).run_sync("Weather in Örebro? \ud800\0")
    support = Agent(model, name="support", tools=[helper, refund])
    Session(support, "s", command_store(), user="ann").run_sync("Refund order 7")


def test_the_list_has_status_and_cost_and_can_be_narrowed():
    rows = json.loads(sessions("list", "--json"))
    assert [(r["id"], r["status"], r["cost"]) for r in rows][1:] == [("w", "done", 2.0)]
    assert "$2.00" in sessions("list").splitlines()[2]
    assert ids("--search", "ÖREBRO sunny") == ids("--agent", "weather") == ["w"]
    assert ids("--status", "waiting") == ids("--user", "ann") == ids("-n", 1) == ["s"]
    assert len(ids("--parent", "s")) == 1
    assert ids("--search", "nothing") == []


def test_show_numbers_the_events_and_keeps_text_from_steering_the_terminal():
    assert "   4  model     Sunny\\x1b[2J" in sessions("show", "w")
    assert "approval of call_2_0: refund()" in sessions("show", "s")
    assert json.loads(sessions("show", "s", "--json"))["pending"][0]["name"] == "refund"
    events = json.loads(sessions("show", "w", "--json"))["events"]
    assert events[1]["message"]["parts"][0]["text"].endswith("\ud800\0")


def test_fork_and_rewind_take_those_numbers():
    fork = sessions("fork", "w", "--at", 2).strip()
    sessions("rewind", "w", "--to", 1)
    assert len(run_sync(Session(None, fork, command_store()).messages())) == 1
    assert run_sync(Session(None, "w", command_store()).messages()) == []
    assert "exists already" in sessions("fork", "w", "--id", "s", status=2)
    assert "not 99" in sessions("rewind", "w", "--to", 99, status=2)


def test_export_writes_one_event_a_line():
    sessions("export", "w", "-o", "w.jsonl")
    assert Path("w.jsonl").read_text() == sessions("export", "w")
    assert [json.loads(line)["seq"] for line in sessions("export", "w").splitlines()] == [
        1,
        2,
        3,
        4,
        5,
    ]
    assert "Cannot write" in sessions("export", "w", "-o", "no/such/folder", status=2)


def test_delete_takes_children_and_undo_data():
    undo_file("s").parent.mkdir()
    undo_file("s").touch()
    assert "nothing was deleted" in sessions("delete", "s", "typo", status=2)
    assert ids() == ["s", "w"]
    sessions("delete", "s")
    assert (ids(), ids("--parent", "s"), undo_file("s").exists()) == (["w"], [], False)


def test_a_damaged_session_is_listed_and_can_be_deleted():
    with sqlite3.connect(command_store().path) as db:
        db.execute("UPDATE gofer_events SET event = '{' WHERE event LIKE '%Sunny%'")
    db.close()
    assert "event 4" in sessions("show", "w", status=1)
    assert ids() == ["s", "w"]
    sessions("delete", "w")
    assert ids() == ["s"]


@pytest.mark.parametrize("command", ["show", "fork", "export", "delete"])
def test_an_unknown_id_is_a_usage_error(command):
    assert 'no session "typo"' in sessions(command, "typo", status=2)


async def test_what_the_command_ran_replays_with_its_approval(vendors):
    vendors.script(call("write", path="a.txt", content="A"), "Written")
    Path("agents/writer").mkdir(parents=True)
    Path("agents/writer/instructions.md").write_text("Write files.")
    Path("agents/writer/agent.toml").write_text('model = "claude-sonnet-4"\ntools = ["write"]')
    assert gofer("run", "writer", "Write", "--session", "x", "--trust").returncode == 3
    assert gofer("approve", "x", "--trust").returncode == 0
    Path("a.txt").unlink()
    Path("x.jsonl").write_text(gofer("sessions", "export", "x").stdout)
    session = await replay(Agent.load("writer"), "x.jsonl")
    assert (await session.messages())[-1].text == "Written"
    assert (len(vendors.requests), Path("a.txt").exists()) == (2, False)
