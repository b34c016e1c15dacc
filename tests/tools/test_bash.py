import dataclasses
import os
from pathlib import Path

import pytest

import gofer
from gofer import Agent, Session, _sandbox
from gofer._sandbox import backends
from gofer.events import ToolOutputDelta
from gofer.testing import ScriptedModel, call
from tests.support import needs
from tests.support.tools import ends, put, use

if not _sandbox.backend().confines:
    needs.lacking("there is no sandbox here")


@pytest.fixture
def no_sandbox(monkeypatch):
    for name, backend in backends._BACKENDS.items():
        if backend.confines:
            broken = dataclasses.replace(backend, works=lambda: False)
            monkeypatch.setitem(backends._BACKENDS, name, broken)


def session(command, **options):
    return Session(
        Agent(ScriptedModel(call("bash", command=command), "."), tools=["bash"], **options)
    )


async def test_a_failing_command_is_an_ordinary_result_and_its_output_streams():
    events = []
    [end] = ends(await session("echo oops; exit 2").run("Go.", on_event=events.append))
    assert (end.outcome, end.text) == ("completed", "oops\n[exit status 2]")
    assert [e.text for e in events if isinstance(e, ToolOutputDelta)] == ["oops\n"]


async def test_a_slow_command_times_out():
    assert (await use("bash", command="sleep 600", timeout=0.2)).outcome == "timed_out"


async def test_in_read_only_mode_it_runs_and_changes_nothing():
    put({"a": "text"})
    end = await use("bash", None, "read_only", command="cat a; touch b")
    assert end.text.startswith("text") and not os.path.exists("b")


async def test_settings_name_variables_and_their_secrets_are_masked(monkeypatch):
    monkeypatch.setenv("REGION", "north")
    monkeypatch.setenv("DEPLOY_TOKEN", "t0ken-123")
    gofer.configure(tools={"bash": {"env": ["REGION", "DEPLOY_TOKEN"]}})
    assert (await use("bash", command="echo $REGION $DEPLOY_TOKEN")).text == "north [secret]"


async def test_a_misspelt_setting_is_named():
    gofer.configure(tools={"bash": {"netwrok": True}})
    assert 'Did you mean "network"' in (await use("bash", command="true")).text


@pytest.mark.parametrize(("command", "made"), [("touch gofer.toml", True), ("sh build", False)])
async def test_an_approval_covers_only_the_protected_paths_that_it_showed(command, made):
    put({"build": "touch gofer.toml"})
    asked = session(command, approval="ask_before_changes")
    [pending] = (await asked.run("Go.")).pending
    assert pending.preview == command
    await asked.approve(pending.id)
    await asked.resume()
    assert Path("gofer.toml").exists() == made


async def test_without_a_sandbox_even_full_access_asks(no_sandbox):
    asked = session("touch f")
    [pending] = (await asked.run("Go.")).pending
    assert "no sandbox" in pending.question and not Path("f").exists()
    await asked.approve(pending.id)
    await asked.resume()
    assert Path("f").exists()


async def test_a_setting_gives_the_users_word_but_not_in_read_only_mode(no_sandbox):
    gofer.configure(tools={"bash": {"sandbox": "none"}})
    assert (await use("bash", None, "read_only", command="touch a")).outcome == "denied"
    assert (await use("bash", command="touch b")).outcome == "completed"
    assert os.listdir() == ["b"]


async def test_a_named_variable_may_come_from_the_env_file():
    put({".env": "REGION=eu-west-1\nOTHER=x"})
    assert (
        await use("bash", {"env": ["REGION"]}, command="echo $REGION$OTHER")
    ).text == "eu-west-1"
