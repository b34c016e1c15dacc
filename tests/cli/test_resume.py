import getpass
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from gofer import Agent, Session, run_sync, tool
from gofer.errors import UsageError
from gofer.events import CallAnswered
from gofer.testing import ScriptedModel, call
from tests.support.command import GOFER, gofer
from tests.support.files import write
from tests.support.vendors import Stall
from tests.support.waiting import until

CLAUDE = "claude-sonnet-4-5"
TOOLS = '''
from gofer import ToolResult, tool

@tool
def pay(cents: int) -> str:
    """Pay."""
    with open("ledger", "a") as ledger:
        ledger.write(f"{cents}\\n")
    return "paid"

@tool(effect="read")
def colour() -> ToolResult:
    """Ask for a colour."""
    return ToolResult.needs_input("Which colour?")
'''


@pytest.fixture(autouse=True)
def project(isolated):
    Path(".gofer/tools").mkdir(parents=True)
    Path(".gofer/tools/money.py").write_text(TOOLS)


def default_store():
    return f"sqlite:///{os.environ['GOFER_HOME']}/sessions.db"


async def test_the_printed_command_approves_once_from_anywhere_with_the_same_flags(
    vendors, tmp_path_factory
):
    vendors.script(call("pay", cents=7), '{"paid": true}')
    flags = "--trust", "--model", "gpt-5", "--schema", '{"type": "object"}', "--session", "a b"
    first = gofer("run", "Pay", *flags)
    assert (first.returncode, first.stdout) == (3, "") and "pay(cents=7)" in first.stderr
    assert not Path("ledger").exists()
    command = shlex.split(first.stderr.partition("To go on:  gofer ")[2].splitlines()[0])
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    second, third = (gofer(*command, cwd=elsewhere) for _ in range(2))
    assert json.loads(second.stdout) == {"paid": True} and vendors.requests[-1].model == "gpt-5"
    assert third.returncode == 0 and "answered already" in third.stderr
    assert Path("ledger").read_text() == "7\n" and len(vendors.requests) == 2
    events = await Session(None, "a b", default_store()).events()
    assert [event.by for event in events if isinstance(event, CallAnswered)] == [getpass.getuser()]


def test_a_reason_and_an_answer_reach_the_model(vendors):
    vendors.script(call("pay", cents=7), call("colour"), "Done.")
    gofer("run", "Pay", "--trust", "-s", "s")
    rejected = gofer("reject", "s", "--reason", "Too much.")
    assert rejected.returncode == 3 and "Which colour?" in rejected.stderr
    assert "Too much." in vendors.requests[-1].results[-1]
    wrong = gofer("approve", "s")
    assert wrong.returncode == 2 and "answer or reject" in wrong.stderr
    assert gofer("answer", "s", "Teal").stdout == "Done.\n"
    assert "Teal" in vendors.requests[-1].results[-1] and not Path("ledger").exists()


def test_the_flags_of_a_later_message_hold_after_its_approval(vendors):
    vendors.script("Hello.", call("pay", cents=7), "Paid.")
    gofer("run", "Hi", "-s", "s")
    gofer("run", "Pay", "-s", "s", "--trust", "--model", "gpt-5")
    assert gofer("run", "-s", "s", "--mode", "read_only").returncode == 2  # it changes no flag
    done = gofer("approve", "s", "--arguments", '{"cents": 5}')
    assert done.returncode == 0 and "not trusted" not in done.stderr
    assert Path("ledger").read_text() == "5\n" and vendors.requests[-1].model == "gpt-5"


@pytest.mark.parametrize(("name", "meta"), [("", {}), ("the-developer", {"runner": "gofer"})])
async def test_another_programs_session_is_answered_but_not_run(name, meta):
    model = ScriptedModel(call("write", path="a.txt", content="a"), "Written.")
    agent = Agent(model, name=name, tools=["write"], approval=True)
    session = Session(agent, "s", default_store(), meta=meta)
    await session.run("Write")
    done = gofer("approve", "s")
    assert done.returncode == 0 and "The answer is stored" in done.stderr
    assert not Path("a.txt").exists()
    assert (await session.resume()).text == "Written." and Path("a.txt").read_text() == "a"


def test_a_second_command_takes_over_a_killed_run_and_nothing_is_paid_twice(vendors):
    vendors.script(call("pay", cents=7), Stall(), "Paid.")
    flags = "--trust", "--mode", "full_access", "-s", "s", "--store", "sqlite:///s.db"
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*GOFER, "run", "Pay", *flags], **quiet) as first:
        until(lambda: len(vendors.requests) == 2)
        with subprocess.Popen([*GOFER, "run", "Quickly", *flags, "--max-turns", "9"], **quiet):
            log = Session(None, "s", "sqlite:///s.db")
            until(lambda: any(m.text == "Quickly" for m in run_sync(log.messages())))
            first.kill()
    assert gofer("resume", "s", "--store", "sqlite:///s.db").stdout == "Paid.\n"
    assert Path("ledger").read_text() == "7\n" and vendors.requests[-1].prompt == "Quickly"


def test_an_unknown_session_exits_2():
    done = gofer("resume", "nope")
    assert done.returncode == 2 and 'no session "nope"' in done.stderr


@pytest.mark.parametrize("name", ["support", "research"])
async def test_a_programs_call_is_not_spent_on_a_folder_of_the_same_name(vendors, name):
    write("agents/support/instructions.md", "Help.")
    paid = []
    refund = tool(lambda: paid.append(1), name="refund", approval=True)
    vendors.script(call("refund"), "Done")
    session = Session(Agent(CLAUDE, name=name, tools=[refund]), "s", default_store())
    await session.run("Refund")
    assert "Only that program has its agent" in gofer("approve", "s").stderr
    with pytest.raises(UsageError, match="agent="):
        await (await Session.load("s", default_store())).resume()
    assert (await session.resume()).text == "Done" and paid == [1]


@pytest.mark.parametrize("added", ["a rule", "a hook"])
async def test_the_command_does_not_run_a_session_without_its_programs_guard(vendors, added):
    write("agents/a/agent.toml", "instructions = 'x'\napproval = true\ntools = ['read', 'write']")
    write("private.txt", "salaries")
    vendors.script(call("write", path="a", content="a"), call("read", path="private.txt"), "Done")
    rule = {"approval": {"deny": ["read"]}} if added == "a rule" else {}
    session = Session(Agent.load("a", model=CLAUDE, **rule), "s", default_store())
    if not rule:
        session.add_hook("before_tool", lambda use: use.name != "read")
    await session.run("Go")
    gofer("approve", "s", "--trust")
    await session.resume()
    assert vendors.requests[-1].results[-1].startswith("Denied")


@pytest.mark.parametrize("by", ["the command", "another program"])
async def test_a_folders_agent_goes_on_anywhere_on_the_model_that_its_program_named(vendors, by):
    write("agents/a/agent.toml", "model = 'gpt-5'\napproval = true\ntools = ['write']")
    vendors.script(call("write", path="made", content="a"), "Done")
    result = await Session(Agent.load("a", model=CLAUDE), "s", default_store()).run("Go")
    later = await Session.load("s", default_store())
    if by == "the command":
        assert gofer("approve", "s", "--trust").stdout == "Done\n"
    else:
        await later.approve(result.pending[0].id)
        await later.resume()
    models = {event.model for event in await later.events() if event.type == "model_replied"}
    assert Path("made").exists() and models == {f"anthropic:{CLAUDE}"}


def test_a_slip_in_an_answer_leaves_the_call_waiting(vendors):
    vendors.script(call("write", path="a", content="x"), "Done")
    gofer("run", "Go", "-s", "s", "-m", CLAUDE)
    done = gofer("approve", "s", "--arguments", '{"content": "y"}')
    assert done.returncode == 2 and '"path" is missing' in done.stderr
    assert "--reason 'too risky'" in gofer("reject", "s", "too risky").stderr
    done = gofer("approve", "s", "--arguments", '{"path": "b", "content": "y"}')
    assert 'Approved: write(path="b"' in done.stderr and Path("b").read_text() == "y"


async def test_a_rewind_does_not_hand_a_programs_session_to_a_folder():
    session = Session(Agent(ScriptedModel("Hello"), name="research"))
    await session.run("Go")
    await session.rewind(2)
    with pytest.raises(UsageError, match="agent="):
        (await Session.load(session.id, session.store)).agent  # noqa: B018


async def test_a_session_goes_on_with_the_agent_that_ran_it_last(vendors):
    write("agents/a/instructions.md", "Talk.")
    write("agents/b/agent.toml", "approval = true\ntools = ['write']")
    vendors.script("Hello", call("write", path="made", content="a"), "Done")
    for name in "ab":
        await Session(Agent.load(name, model=CLAUDE), "s", default_store()).run("Go")
    assert (await Session.load("s", default_store())).agent.name == "b"
    assert gofer("approve", "s", "--trust").stdout == "Done\n" and Path("made").exists()
