"""Workflows, background calls and handoffs, from the command."""

import json
from pathlib import Path

import pytest

from gofer.testing import call
from tests.support.command import gofer
from tests.support.tools import put

ONBOARD = '''
import os, time
from dataclasses import dataclass
from gofer import Context, tool, workflow

@tool(effect="read")
def greet(name: str) -> str:
    """Greet."""
    while name == "held" and not os.path.exists("go"):
        time.sleep(0.02)
    return f"Hello {name}"

@dataclass
class Terms:
    seats: int
    yearly: bool = False
    note: str = ""

@workflow
async def onboard(customer: str = "nobody", *, context: Context) -> dict:
    """Onboard."""
    greeting = await context.call(greet, name=customer)
    await context.sleep(86400 if customer == "slow" else 0.2)
    if customer == "asking":
        return vars(await context.ask("Which terms?", output=Terms))
    signed = await context.wait("signed", timeout=3600) if customer == "acme" else None
    return {"greeting": greeting, "signed": signed}

agent = onboard
'''
BUILD = '''
import os, time
from gofer import tool

@tool(effect="read", background=True)
def build() -> str:
    """Build, once the file go is there."""
    while not os.path.exists("go"):
        time.sleep(0.02)
    return "built"
'''


@pytest.fixture(autouse=True)
def project():
    put({"agents/onboard/agent.py": ONBOARD, ".gofer/tools/build.py": BUILD})


def test_a_workflow_shows_its_steps_waits_for_a_signal_and_goes_on_with_it():
    first = gofer("run", "onboard", "acme", "-s", "w", "--trust")
    assert (first.returncode, first.stdout) == (3, "")
    assert '\n  [act] greet(name="acme")\n  [see] Hello acme' in first.stderr
    assert '[wait] for the signal "signed", until' in first.stderr
    assert "gofer signal w signed [JSON]" in first.stderr
    bad = gofer("signal", "w", "signed", "c-7")
    assert bad.returncode == 2 and "'\"c-7\"'" in bad.stderr
    other = gofer("signal", "w", "singed", "-1")
    assert other.returncode == 0 and "now waits for: signed" in other.stderr
    done = gofer("signal", "w", "signed", '{"id": 7}', "--key", "k")
    assert json.loads(done.stdout) == {"greeting": "Hello acme", "signed": {"id": 7}}
    assert done.returncode == 0 and "3 steps" in done.stderr
    assert "came already" in gofer("signal", "w", "signed", "--key", "k").stderr
    assert gofer("signal", "absent", "signed").returncode == 2


def test_a_short_timer_is_waited_out_and_a_long_one_ends_the_command():
    short = gofer("run", "onboard", "--trust", "--json")
    lines = [json.loads(line) for line in short.stdout.splitlines()]
    assert [e["status"] for e in lines if e["type"] == "run_ended"][-1] == "done"
    assert lines[-1]["output"]["greeting"] == "Hello nobody"
    long = gofer("run", "onboard", "slow", "-s", "w", "--trust")
    assert long.returncode == 3 and "gofer resume w" in long.stderr
    assert gofer("resume", "w").returncode == 3


def interrupted(terminal, command):
    screen = terminal(command, "onboard", "held", "-s", "w", "--trust", "--mode", "full_access")
    screen.see("greet(")
    screen.child.sendintr()
    screen.see("Interrupted.")
    Path("go").touch()
    return screen


def test_after_ctrl_c_a_workflow_goes_on_as_the_command_says(terminal):
    interrupted(terminal, "run").see("To go on: gofer resume w")
    assert json.loads(gofer("resume", "w").stdout)["greeting"] == "Hello held"


@pytest.mark.parametrize(("line", "greeted"), [("/resume", "held"), ("Ann", "Ann")])
def test_in_a_chat_a_stopped_workflow_is_resumed_or_gives_way(terminal, line, greeted):
    chat = interrupted(terminal, "chat")
    chat.type(f"{line}\r")
    chat.see(f'"greeting":"Hello {greeted}"')
    assert ("Hello held" in chat.text) == (greeted == "held")


def test_a_typed_question_is_asked_field_by_field(terminal):
    chat = terminal("chat", "onboard", "asking", "--trust")
    chat.type("\r", after="[Y/n]:")
    chat.type("many\r", after="required):")
    chat.see("expected integer")
    chat.type("3\r", after="required):")
    chat.type("yes\r", after="false):")
    chat.type("7\r", after='""):')
    chat.see('{"seats":3,"yearly":true,"note":"7"}')


def test_run_waits_for_a_background_call_and_prints_only_the_last_answer(vendors):
    steps = call("build"), call("write", path="go", content=""), "Under way.", "It is built."
    vendors.script(*steps, "It is built.")
    done = gofer("run", "Build", "--trust", "--mode", "full_access")
    assert done.returncode == 0 and "[see] built" in done.stderr
    assert "built" in str(vendors.requests[-1].texts) and len(done.stdout.splitlines()) == 1


def test_the_chat_goes_on_and_asks_while_a_background_call_runs(vendors, terminal):
    write = call("write", path="a", content="a")
    vendors.script(call("build"), "Under way.", write, "Written.", "It is built.")
    chat = terminal("chat", "Build", "--trust")
    chat.see("A background call is running")
    chat.child.send("Write a\r")
    chat.type("y\r", after="[e]dit:")
    chat.see("Written.")
    Path("go").touch()
    chat.see("[done]")
    assert "It is built." in chat.text and "> Write a" in chat.text and Path("a").exists()


def test_a_handoff_shows_in_the_trace_and_holds_after_an_approval(vendors):
    desk = 'from gofer import Agent\nagent = Agent(handoffs=["the-developer"], tools=["read"])'
    put({"agents/desk/agent.py": desk})
    handoff = call("transfer_to_the_developer")
    vendors.script(handoff, call("write", path="a", content="a"), "Done.")
    first = gofer("run", "desk", "Write", "-s", "h", "--trust")
    assert first.returncode == 3 and "desk hands off to the-developer" in first.stderr
    assert gofer("approve", "h").stdout == "Done.\n" and Path("a").exists()


def test_the_chat_compacts_when_told_to(vendors, terminal):
    vendors.script(*["Words. " * 400] * 3, "Notes.", "Notes.", "Again.")
    for _ in range(3):
        gofer("run", "Talk", "-s", "c")
    chat = terminal("chat", "-s", "c")
    chat.type("/compact\r")
    chat.see("The history was shortened.")
