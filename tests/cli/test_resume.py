import getpass
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from gofer import Agent, Session, run_sync
from gofer.events import CallAnswered
from gofer.testing import ScriptedModel, call
from tests.support.command import GOFER, gofer
from tests.support.vendors import Stall
from tests.support.waiting import until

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
