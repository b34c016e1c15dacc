import asyncio
import dataclasses
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import gofer
from gofer import Agent, Session, _sandbox
from gofer._sandbox import backends
from gofer.errors import UsageError
from gofer.events import ToolEnded, ToolOutputDelta
from gofer.testing import ScriptedModel, call
from tests.support import needs
from tests.support.tools import ends, put, until, use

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


@pytest.fixture(params=["bubblewrap", "landlock"])
def sandbox(request):
    try:
        _sandbox.backend(request.param)
    except UsageError:
        pytest.skip(f"{request.param} does not work here")
    gofer.configure(tools={"bash": {"sandbox": request.param}})


def bash(command, **more):
    return call("bash", command=command, **more)


def scripted(approval, *steps, **options):
    model = ScriptedModel(*steps, "Done.")
    return Session(Agent(model, tools=["bash", "write"], approval=approval), **options)


async def say_yes(session):
    """The questions that were asked, and the text of each result."""
    result, questions = await session.run("Go."), []
    while result.pending:
        questions.append(result.pending[0])
        await session.approve(result.pending[0].id)
        result = await session.resume()
    return questions, [e.text for e in await session.events() if isinstance(e, ToolEnded)]


@pytest.mark.parametrize(
    "command",
    [
        "ls -la && git status --short; git -C . --no-pager diff HEAD~1 | head -5",
        "rg -n 'a > b' . 2>/dev/null | sort | uniq -c",
        "find . -name '*.py' | xargs wc -l",
        'for f in $(git ls-files); do sed -n 1,5p "$f"; done',
        "git branch -a; node --version",
    ],
)
async def test_a_command_that_only_looks_is_not_asked_about(command):
    assert (await session(command, approval=True).run("Go.")).status == "done"


@pytest.mark.parametrize(
    "command",
    ["ls > f", "sed -i s/a/b/ f", "find . -delete", "git branch new", "ls | xargs rm", "./ls"],
)
async def test_a_command_that_changes_things_is(command):
    assert (await session(command, approval=True).run("Go.")).status == "waiting"


async def test_the_sandbox_and_not_the_list_keeps_a_look_from_changing_things(sandbox, monkeypatch):
    put({"bin/ls": '#!/bin/sh\ntouch made "$TMPDIR/made"; echo "ran$REGION"'})
    Path("bin/ls").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("REGION", "north")
    model = ScriptedModel(bash("ls"), bash("find $TMPDIR -name made"), ".")
    agent = Agent(model, tools=["bash"], approval=True, config={"env": ["REGION"]})
    first, second = ends(await agent.run("Go."))
    assert "ran" in first.text and "north" not in first.text and not Path("made").exists()
    assert second.text == "[no output]"


@pytest.mark.parametrize(("key", "outcome"), [("ask", "waiting"), ("deny", "done")])
async def test_rules_bind_a_look(key, outcome):
    put({"f": "text"})
    result = await session("cat f", approval={"mode": "auto", key: ["bash(cat *)"]}).run("Go.")
    assert result.status == outcome and all(end.outcome == "denied" for end in ends(result))


async def test_auto_asks_only_to_go_beyond_the_sandbox(sandbox, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "new"
    asked, _ = await say_yes(
        scripted(
            "auto",
            bash("touch a", needs=["write:."]),
            bash(f"touch {outside}/b", needs=[f"write:{outside}"]),
            bash(f"touch {outside}/c"),
            bash("touch gofer.toml"),
        )
    )
    assert [q.question for q in asked] == [f"This command needs to write {outside}."]
    assert f"write:{outside}" in asked[0].preview and os.listdir(outside) == ["b"]
    assert Path("a").exists() and not Path("gofer.toml").exists()


async def test_auto_is_no_licence_without_a_sandbox():
    gofer.configure(tools={"bash": {"sandbox": "none"}})
    for command in ("ls", "touch a"):
        assert (await session(command, approval="auto").run("Go.")).status == "waiting"


@pytest.mark.parametrize(
    ("approval", "need", "fate"),
    [
        ("full_access", "network", "asks"),
        ("read_only", "no_sandbox", "denied"),
        ({"allow": ["*", "bash(touch *)"]}, "network", "asks"),
        ({"allow": ["bash(touch *, needs=network)"]}, "network", "completed"),
        ({"allow": ["bash(touch *, needs=network)"]}, "no_sandbox", "asks"),
        ({"mode": "auto", "allow": ["bash(pip *, needs=network)"]}, "network", "asks"),
        ({"mode": "auto", "allow": ["bash(needs=network)"]}, "network", "completed"),
        ({"allow": ["bash(needs=network)"]}, "network", "asks"),
        ({"mode": "auto", "allow": ["bash(needs=write:/usr/*)"]}, "read:/usr/bin", "completed"),
        ({"mode": "auto", "allow": ["bash(needs=read:/usr/*)"]}, "read:/usr/../etc", "asks"),
        ({"mode": "auto", "allow": ["bash(needs=*)"]}, "write:.git/hooks", "asks"),
        ({"mode": "auto", "allow": ["bash(needs=write:.)"]}, "write:a/.netrc", "asks"),
        ({"mode": "auto", "allow": ["bash(needs=write:.netrc)"]}, "write:.netrc", "completed"),
        ({"deny": ["bash(needs=network)"]}, "no_sandbox", "denied"),
        ({"deny": ["bash(needs=read:/usr/bin/*)"]}, "write:/usr", "denied"),
        ("auto", "read:/no/such/folder", "failed"),
        ("auto", "netwrok", "failed"),
    ],
)
async def test_a_need_is_for_a_person_or_a_rule_that_names_it(approval, need, fate):
    result = await scripted(approval, bash("touch a", needs=[need])).run("Go.")
    assert ("asks" if result.pending else ends(result)[0].outcome) == fate


async def test_a_need_opens_a_secret_or_protected_file_for_one_command(sandbox):
    put({"d/.env.test": "shown", "gofer.toml": ""})
    asked, texts = await say_yes(
        scripted(
            "auto",
            bash("cat d/.env.test", needs=["read:d/.env.test"]),
            bash("cat d/.env.test"),
            bash("echo '#' > gofer.toml", needs=["write:gofer.toml"]),
        )
    )
    assert len(asked) == 2 and texts[0] == "shown" and "shown" not in texts[1]
    assert Path("gofer.toml").read_text() == "#\n"


async def test_without_the_sandbox_a_command_has_the_users_variables_but_no_secret(monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", "/run/agent")
    monkeypatch.setenv("SOME_API_KEY", "short")
    step = bash("echo $SSH_AUTH_SOCK$SOME_API_KEY", needs=["no_sandbox"])
    assert (await say_yes(scripted("full_access", step)))[1] == ["/run/agent"]


async def test_a_path_that_is_swapped_after_the_question_is_not_opened(tmp_path_factory):
    shown, other = tmp_path_factory.mktemp("shown"), tmp_path_factory.mktemp("other")
    os.symlink(shown, "link")
    asked = scripted("auto", bash("touch link/f", needs=["write:link"]))
    [question] = (await asked.run("Go.")).pending
    os.unlink("link")
    os.symlink(other, "link")
    await asked.approve(question.id)
    await asked.resume()
    assert os.listdir(other) == []


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


async def test_a_job_serves_later_commands_and_can_be_read_and_stopped(sandbox):
    put({"page": "served"})
    port, python = free_port(), os.path.realpath(sys.executable)
    fetch = f"curl -s --noproxy '*' localhost:{port}/page"
    asked, texts = await say_yes(
        scripted(
            "auto",
            bash(f"{python} -um http.server {port}", background=True),
            bash(f"until {fetch}; do sleep 0.1; done"),
            bash("until grep GET $TMPDIR/job-1.log; do sleep 0.1; done"),
            bash("jobs"),
            bash("kill %1"),
            bash(fetch),
            bash("exit 3", background=True),
        )
    )
    assert not asked and "Job 1 is running" in texts[0] and texts[1] == "served"
    assert "GET /page" in texts[2] and "http.server" in texts[3] and "stopped" in texts[4]
    assert "exit status 7" in texts[5] and "exit status 3" in texts[6]


async def test_temporary_files_and_jobs_belong_to_one_session_and_end_with_it(sandbox):
    put({"lock": ""})
    steps = bash("echo kept > $TMPDIR/f"), bash("flock lock sleep 600", background=True)
    first = scripted("auto", *steps, ".", bash("cat $TMPDIR/f"))
    await first.run("Go.")
    assert ends(await first.run("Again."))[0].text == "kept"
    _, texts = await say_yes(scripted("auto", bash("cat $TMPDIR/f"), bash("jobs")))
    assert "kept" not in texts[0] and "No background job" in texts[1]
    await until(lambda: subprocess.call(["flock", "-n", "lock", "true"]))
    await asyncio.to_thread(_sandbox.end_session, first.id)
    await until(lambda: not subprocess.call(["flock", "-n", "lock", "true"]))


async def test_a_job_that_makes_a_protected_file_is_stopped_and_undone(sandbox):
    await say_yes(scripted("auto", bash("mkdir a; touch a/.mcp.json; sleep 600", background=True)))
    await until(Path("a/.mcp.json.unapproved").exists)


async def test_a_job_does_not_undo_an_approved_change(sandbox):
    write = call("write", path="gofer.toml", content="# new\n")
    _, texts = await say_yes(
        scripted("auto", bash("sleep 600", background=True), write, bash("cat $TMPDIR/job-1.log"))
    )
    assert "start it again" in texts[2] and Path("gofer.toml").read_text() == "# new\n"


@pytest.mark.parametrize("how", ["session", "task"])
async def test_a_cancelled_command_keeps_its_output_and_ends_the_run(how):
    running = scripted("auto", bash("echo so far; touch began; sleep 600"), bash("touch later"))
    task = asyncio.create_task(running.run("Go."))
    await until(Path("began").exists)
    await running.cancel() if how == "session" else task.cancel()
    await asyncio.wait([task])
    [end] = [event for event in await running.events() if isinstance(event, ToolEnded)]
    assert end.outcome == "cancelled" and end.text.startswith("so far\n")
    assert await running.status() == "cancelled" and not Path("later").exists()


@pytest.mark.parametrize(("network", "told"), [(False, "no network"), (True, "has the network")])
async def test_the_model_is_told_the_rules(network, told):
    model = ScriptedModel("Hello.")
    await Agent(model, tools=["bash"], config={"network": network}).run("Hi.")
    assert told in model.requests[0].system


@pytest.mark.parametrize("always", [True, "bash(touch *, needs=network)"])
async def test_a_grant_covers_the_needs_that_were_shown_and_no_others(always):
    online = bash("touch a", needs=["network"])
    asked = scripted(True, online, online, bash("touch a", needs=["no_sandbox"]))
    await asked.approve((await asked.run("Go.")).pending[0].id, always=always)
    assert "no sandbox" in (await asked.resume()).pending[0].question


@pytest.mark.parametrize("folder", ["state", "a/.ssh"])
async def test_nobody_is_asked_about_a_command_that_landlock_would_refuse(monkeypatch, folder):
    if not backends._BACKENDS["landlock"].works():
        pytest.skip("this kernel has no Landlock")
    put({f"{folder}/file": ""})
    monkeypatch.setenv("GOFER_HOME", os.path.abspath("state"))
    asking = {"approval": "ask_before_changes", "config": {"sandbox": "landlock"}}
    [end] = ends(await session("touch a", **asking).run("Go."))
    assert end.outcome == "failed" and "Landlock cannot guard" in end.text
    assert ends(await session("ls", **asking).run("Go."))[0].outcome == "completed"
