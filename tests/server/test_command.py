"""`gofer serve`, as a process."""

import asyncio
import logging
import os
import re
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

from gofer._cli._daemon import log_to_stderr
from gofer._secrets import remember
from gofer.testing import call
from tests.support import needs
from tests.support.cluster import Workers, temporal_server
from tests.support.command import GOFER, gofer
from tests.support.servers import postgres_url
from tests.support.vendors import Stall, vendors  # noqa: F401


@pytest.fixture(autouse=True)
def project(isolated):
    Path("agents/scribe").mkdir(parents=True)
    Path("agents/scribe/instructions.md").write_text("Write things down.")
    Path("agents/scribe/agent.toml").write_text('model = "claude-sonnet-4-5"\ntools = ["write"]')
    Path("gofer.toml").write_text("[serve]\nport = 0\nmax_body = 5000")


@pytest.fixture
async def launch(stack):
    async def launch(*args, command=GOFER, **options):
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            *command, "serve", "--trust", *args, **pipes, **options
        )
        stack.push_async_callback(process.communicate)
        stack.callback(lambda: process.returncode is None and process.kill())
        return process

    return launch


async def link(process):
    line = (await process.stdout.readline()).decode()
    found = re.fullmatch(r"gofer is at (http://127\.0\.0\.1:\d+)/(?:#token=(\S+))?\s+", line)
    assert found, line or await process.stderr.read()
    return found.groups()


async def test_it_asks_before_changes_and_sigterm_ends_open_streams(launch, connect, vendors):  # noqa: F811
    vendors.script(call("write", path="a.txt", content="Hi"), "Written.")
    Path("below").mkdir()
    process = await launch(cwd="below")
    url, token = await link(process)
    api = connect(url, token)
    assert (await connect(url, "wrong").ask("GET", "/api/agents"))[0] == 401
    assert (await api.ask("POST", "/api/sessions", {"agent": "x" * 5000}))[0] == 413
    agents = await api.get("/api/agents")
    assert not any(agent["error"] for agent in agents)
    assert [agent["name"] for agent in agents[:2]] == ["scribe", "the-developer"]
    path = await api.begin("scribe", "Write a.txt")
    [asked] = (await api.get(path))["pending"]
    await api.post(f"{path}/answers", id=asked["id"], action="approve", wait=True)
    assert Path("a.txt").read_text() == "Hi"
    async with api.follow(path) as read_until:
        process.terminate()
        await read_until("the end of the stream")
    log = (await process.communicate())[1].decode()
    assert process.returncode == 0
    assert {line.split()[2] for line in log.splitlines()} == {"INFO"}, log
    assert token not in log


async def test_a_killed_run_goes_on_in_its_own_project_only(
    launch,
    connect,
    vendors,  # noqa: F811
    monkeypatch,
    tmp_path_factory,
):
    monkeypatch.setenv("GOFER_TOKEN", "a-token-for-tests")
    vendors.script(Stall(), "Back again.")
    first = await launch()
    other = await launch("--port", "0", cwd=tmp_path_factory.mktemp("other"))
    (url, shown), (other_url, _) = await link(first), await link(other)
    assert shown is None
    path = await connect(url).begin("scribe")
    await connect(url).post(f"{path}/messages", text="Hi")
    while not vendors.requests:
        await asyncio.sleep(0.02)
    first.kill()
    await first.wait()
    assert (await connect(other_url).get(path))["writable"] is False
    api = connect((await link(await launch()))[0])
    async with api.follow(path) as read_until:
        assert (await read_until("run_ended"))[-1]["text"] == "Back again."


async def test_the_mode_flag_applies_to_every_agent(launch, connect, vendors):  # noqa: F811
    vendors.script(call("write", path="a.txt", content="Hi"), "I may not.")
    api = connect(*await link(await launch("--mode", "read_only")))
    assert (await api.get(await api.begin("scribe", "Write")))["status"] == "done"
    assert not Path("a.txt").exists()


async def test_the_mode_flag_does_not_lift_a_read_only_agent(launch, connect, vendors):  # noqa: F811
    shutil.copytree("agents/scribe", "agents/reader")
    with open("agents/reader/agent.toml", "a") as file:
        file.write('\napproval = "read_only"')
    api = connect(*await link(await launch("--mode", "full_access")))
    for agent in "reader", "scribe":
        vendors.script(call("write", path=f"{agent}.txt", content="Hi"), "So much for that.")
        assert (await api.get(await api.begin(agent, "Write")))["status"] == "done"
    assert [file.name for file in Path().glob("*.txt")] == ["scribe.txt"]


async def test_without_the_extra_it_says_so_and_goes_on(launch):
    hide = "import sys; sys.modules['starlette'] = None; from gofer._cli import main; main()"
    process = await launch(command=[sys.executable, "-c", hide])
    assert 'needs the extra "serve"' in (await process.stderr.readuntil(b"without HTTP")).decode()
    process.send_signal(signal.SIGINT)
    assert await process.wait() == 0


def test_a_port_in_use_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = gofer("serve", "--trust", "--port", port)
    assert done.returncode == 2
    assert done.stderr.startswith(f"gofer: Port {port} on 127.0.0.1 is in use.")


@pytest.mark.parametrize(
    ("settings", "flags", "words"),
    [
        ("prot = 1", [], 'Did you mean "port"?'),
        ("", ["--mcp", "--port", "1"], "Leave out --port"),
        ('mode = "read_only"', ["--temporal", "127.0.0.1:1"], "workers"),
    ],
)
def test_wrong_settings_and_flags_are_explained(settings, flags, words):
    Path("gofer.toml").write_text(f"[serve]\n{settings}")
    done = gofer("serve", "--trust", *flags)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_log_lines_hold_no_secret_and_no_control_character(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.getLogger("gofer"), "level", logging.NOTSET)
    remember(secret := os.urandom(8).hex())
    log_to_stderr()
    error = ValueError(f"https://bot.example/{secret}/send postgresql://me:hunter2@db")
    logging.getLogger("a.library").error("\x1b[2J\nERROR made up", exc_info=error)
    log = capsys.readouterr().err
    assert "\\x1b[2J\n    ERROR made up" in log
    assert "/[secret]/send postgresql://me:[secret]@db" in log


async def test_with_temporal_a_worker_runs_it_and_its_text_streams_here(
    launch,
    connect,
    vendors,  # noqa: F811
    stack,
    tmp_path,
):
    needs.module("temporalio")
    vendors.script(call("write", path="a.txt", content="Hi"), Stall("Written so far"))
    address, store = stack.enter_context(temporal_server(needs.program("temporal"))), postgres_url()
    stack.enter_context(Workers(address, store, tmp_path)).add(wait=False)
    # With no key of its own, the server cannot be the one that asks the model.
    env = {name: value for name, value in os.environ.items() if name not in vendors.env}
    api = connect(*await link(await launch("--temporal", address, "--store", store, env=env)))
    path = await api.begin("scribe", "Write a.txt")
    [waiting] = await api.get("/api/pending")
    async with api.follow(path) as read_until:
        await api.post(f"{path}/answers", id=waiting["pending"][0]["id"], action="approve")
        assert "Written so far".startswith((await read_until("text_delta"))[-1]["text"])
        assert (await api.post(f"{path}/cancel"))["accepted"]
        assert (await read_until("run_ended"))[-1]["status"] == "cancelled"
    assert Path("a.txt").read_text() == "Hi"


async def test_with_temporal_a_worker_runs_a_scheduled_job(launch, vendors, stack, tmp_path):  # noqa: F811
    needs.module("temporalio")
    vendors.script("All is well.", repeat=True)
    with open("gofer.toml", "a") as file:
        file.write(
            '\n[schedules.look]\nagent = "scribe"\nwhen = "every 2 seconds"\nprompt = "Look"'
        )
    address, store = stack.enter_context(temporal_server(needs.program("temporal"))), postgres_url()
    stack.enter_context(Workers(address, store, tmp_path)).add(wait=False)
    env = {name: value for name, value in os.environ.items() if name not in vendors.env}
    process = await launch("--temporal", address, "--store", store, env=env)
    await process.stderr.readuntil(b'"look" is done')
    assert (await process.stderr.readline()).rstrip().endswith(b"All is well.")
