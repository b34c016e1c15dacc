"""A background job runs beside other calls, and gains nothing by that."""

import asyncio
import os
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from gofer import Agent, Session, _sandbox, tool
from gofer._sandbox import backends, jobs, path_scan
from gofer.testing import ScriptedModel, call
from gofer.tools import _read, _search, _write
from tests.sandbox.conftest import start
from tests.support.tools import ends, put, until

SECRET = "hunter2-in-a-file"


async def results(sandbox, *steps, tools=()):
    tools = ["bash", "read", "write", "grep", "glob", *tools]
    agent = Agent(ScriptedModel(*steps, "."), tools=tools, config={"sandbox": sandbox})
    session = Session(agent)
    try:
        return [end.text for end in ends(await session.run("Go."))]
    finally:
        await asyncio.to_thread(_sandbox.end_session, session.id)


@tool(effect="read")
async def let_it_go() -> str:
    """Let the job take its step."""
    Path("go").touch()
    await until(Path("ready").exists)
    return "Done."


def job_that(step):
    line = f"until [ -e go ]; do sleep 0.05; done; {step}; touch ready; sleep 600"
    return call("bash", command=line, background=True), call("let_it_go")


async def test_a_command_does_not_take_a_jobs_protected_file_for_the_users(run, sandbox, space):
    job = await start("mkdir a; echo bad > a/gofer.toml", sandbox, space)
    line = "touch began; while [ -e a/gofer.toml ]; do sleep 0.05; done; echo bad > a/gofer.toml"
    command = asyncio.create_task(run(line, space=space))
    await until(Path("began").exists)
    await asyncio.to_thread(job.check)
    await command
    assert not Path("a/gofer.toml").exists()


async def test_beside_a_job_the_users_protected_files_stay_guarded(run, sandbox, space):
    put({"api/gofer.toml": "# mine", ".git/hooks/pre-commit": "# mine"})
    await start(":", sandbox, space)
    assert not (await run("true", space=space)).undone
    await run("echo bad | tee api/gofer.toml .git/hooks/pre-commit", space=space)
    assert (
        Path("api/gofer.toml").read_text() == Path(".git/hooks/pre-commit").read_text() == "# mine"
    )


async def test_a_job_cannot_move_a_folder_that_holds_a_guarded_file(sandbox, space):
    put({"a/b/.env": SECRET, "c/gofer.toml": "", "d/e": ""})
    await start("mv a/b a/x; mv a y; mv c z; mv d free; touch a/b/new", sandbox, space)
    assert sorted(os.listdir()) == ["a", "c", "free", "ready"] and Path("a/b/new").exists()


@pytest.mark.parametrize(
    "step",
    [
        "mv a/.env a/plain",
        "ln a/.env a/plain",
        "mv a/.env plain",
        "mv a/.env a/open/plain",
        "ln a/.env a/open/plain",
        "mv a/.env a/README",
        "mv a plain",
        "rm a/.env",
    ],
)
async def test_a_job_cannot_give_a_secret_another_name_between_two_checks(sandbox, space, step):
    put({"a/.env": SECRET, "a/README": "", "a/open/file": ""})
    await start(f"{step}; touch a/open/ready; sleep 600", sandbox, space, "a/open/ready")
    holders = [str(p) for p in Path().rglob("*") if p.is_file() and SECRET in p.read_text()]
    assert holders == ["a/.env"]


@pytest.mark.parametrize("path", ["api/sub/.env", "web/.env"])
async def test_a_new_secret_stops_a_job_only_if_it_is_a_link(sandbox, space, monkeypatch, path):
    put({"api/sub/file": "", "web/file": ""})
    subprocess.run(["git", "init", "-q"], check=True)
    monkeypatch.chdir("api")
    job = await start(":", sandbox, space)
    put({"../api/plain": SECRET, "../web/gofer.toml": "# mine", f"../{path}": SECRET})
    await asyncio.to_thread(job.check)
    assert space.running
    os.symlink(Path("plain").resolve(), f"../{path}.local")
    await asyncio.to_thread(job.check)
    assert not space.running and "new secret" in space.take_news()[0]
    assert Path("..", path).exists() and Path("../web/gofer.toml").exists()


async def test_any_new_secret_stops_a_job_in_a_sandbox_without_a_broker(
    sandbox, space, monkeypatch
):
    weaker = replace(backends._BACKENDS[sandbox], guards_jobs=False)
    monkeypatch.setitem(backends._BACKENDS, sandbox, weaker)
    job = await start(":", sandbox, space)
    put({"a/.env": SECRET})
    await asyncio.to_thread(job.check)
    assert not space.running


async def test_the_env_file_that_the_user_makes_beside_a_job_stays(run, sandbox, space):
    job = await start(":", sandbox, space)
    put({".env": SECRET})
    done = await run("cat .env", space=space)
    await asyncio.to_thread(job.check)
    assert SECRET not in done.text and "Taken back" not in done.text and space.running
    assert Path(".env").read_text() == SECRET


@pytest.mark.parametrize("line", ["echo A=1 > .env", "echo A=1 > x; mv x .env", "ln -s x .env"])
async def test_the_env_file_that_a_command_makes_beside_a_job_does_not(run, sandbox, space, line):
    await start(":", sandbox, space)
    assert (await run(line, space=space)).undone == [".env"]
    assert not os.path.lexists(".env")


async def test_nor_does_a_socket_that_a_job_gives_that_name(sandbox, space):
    job = await start("python3 -c \"import socket; socket.socket(1).bind('.env')\"", sandbox, space)
    assert Path(".env").is_socket()
    await asyncio.to_thread(job.check)
    assert not os.path.lexists(".env")


@pytest.mark.parametrize(
    "step",
    [
        call("read", path="conf/values"),
        call("grep", pattern="hunter"),
        call("bash", command="cat conf/values"),
    ],
)
async def test_a_secret_stays_hidden_when_a_job_removes_the_link_to_it(sandbox, step):
    put({"conf/values": SECRET, "conf/open/file": ""})
    os.symlink("conf/values", ".env")
    line = "until [ -e go ]; do sleep 0.05; done; rm .env; touch conf/open/ready; sleep 600"

    @tool(effect="read")
    async def let_it_go() -> str:
        """Let the job take its step."""
        Path("go").touch()
        await until(Path("conf/open/ready").exists)
        return "Done."

    steps = call("bash", command=line, background=True), call("let_it_go"), step
    with mock.patch.object(jobs.Job, "check"):  # as if the job acted just after it
        assert SECRET not in (await results(sandbox, *steps, tools=[let_it_go]))[2]


async def test_a_linked_file_stays_protected_when_a_job_removes_the_link(sandbox, space):
    put({"conf/real.toml": "# mine", "conf/other": ""})
    os.symlink("conf/real.toml", "gofer.toml")
    await start("rm gofer.toml", sandbox, space)
    assert not os.path.lexists("gofer.toml")
    assert _write.needs_approval("conf/real.toml", Path.cwd())
    assert not _write.needs_approval("conf/other", Path.cwd())


async def test_the_model_and_the_user_hear_of_a_file_that_was_set_aside(sandbox, caplog):
    looks = [call("bash", command=word) for word in ("ls", "pwd")]
    steps = *job_that("mkdir a; touch a/.mcp.json"), *looks
    *_, first, second = await results(sandbox, *steps, tools=[let_it_go])
    assert "Job 1 ended" in first and "Job 1" not in second
    assert "a/.mcp.json.unapproved" in caplog.text and "NAME.unapproved" in first


@pytest.mark.parametrize("run", ["bubblewrap"], indirect=True)
@pytest.mark.parametrize(
    ("module", "after", "step"),
    [
        (_read, "locate", call("read", path="sub/file")),
        (_write, "needs_approval", call("write", path="sub/new", content="x")),
        (_search, "locate", call("grep", pattern="hunter", path="sub")),
        (_search, "locate", call("glob", pattern="*", path="sub")),
        (_read, "locate", call("read", path="sub")),
        (_read, "locate", call("read", path=f"sub/{SECRET[:-1]}")),  # a near miss
    ],
)
async def test_a_file_tool_does_not_follow_a_folder_that_became_a_link(
    sandbox, tmp_path, monkeypatch, module, after, step
):
    put({"sub/file": "", tmp_path / "outside/file": SECRET, tmp_path / "outside" / SECRET: ""})
    check = getattr(module, after)

    def swap_afterwards(*arguments):
        found = check(*arguments)
        if module is not _write or len(arguments) == 3:  # its last look
            subprocess.run(f"rm -r sub; ln -s {tmp_path}/outside sub", shell=True, check=True)
        return found

    monkeypatch.setattr(module, after, swap_afterwards)
    texts = await results(sandbox, call("bash", command="sleep 600", background=True), step)
    assert Path("sub").is_symlink()
    assert SECRET not in texts[1] and sorted(os.listdir(tmp_path / "outside")) == ["file", SECRET]


async def test_a_check_that_fails_stops_the_job_and_is_made_again(sandbox, space, monkeypatch):
    job = await start("mkdir a; touch a/gofer.toml", sandbox, space)
    set_aside = path_scan.set_aside

    def gone_meanwhile(path, *_):
        monkeypatch.setattr(path_scan, "set_aside", set_aside)
        raise FileNotFoundError(path)

    monkeypatch.setattr(path_scan, "set_aside", gone_meanwhile)
    await asyncio.to_thread(job.check)
    assert not space.running and not Path("a/gofer.toml").exists()


async def test_a_link_cannot_take_the_place_of_the_folder_of_linked_settings(run, tmp_path):
    put({"conf/real.toml": "# mine", tmp_path / "outside/real.toml": "# other"})
    os.symlink("conf/real.toml", "gofer.toml")
    await run(f"mv conf old; ln -s {tmp_path}/outside conf")
    assert not Path("conf").is_symlink() and os.listdir(tmp_path / "outside") == ["real.toml"]
