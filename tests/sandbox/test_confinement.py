import asyncio
import contextlib
import fcntl
import os
import socket
import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import pytest

from gofer import Denied, _sandbox
from gofer.errors import UsageError
from tests.support import needs
from tests.support.tools import put, until

SECRET = "hunter2-in-a-file"


async def test_a_command_works_in_the_workspace(run_anyhow):
    done = await run_anyhow("mkdir d; echo a > d/f; mv d/f g; cat g; echo b >&2; cat; exit 3")
    assert (done.text, Path("g").read_text()) == ("a\nb\n[exit status 3]", "a\n")
    assert (await run_anyhow(["echo", "$HOME; x"])).output == "$HOME; x\n"
    assert (await run_anyhow("yes | head -1")).output == "y\n"
    assert (await run_anyhow(["no-such-program"])).status != 0


async def test_nothing_outside_is_read_or_written(run, tmp_path):
    put({tmp_path / "outside": SECRET})
    os.symlink(tmp_path / "outside", "link")
    done = await run(f"cat ../outside link; echo x > link; echo x > ../new; rm {tmp_path}/outside")
    assert SECRET not in done.output
    assert (tmp_path / "outside").read_text() == SECRET and not (tmp_path / "new").exists()


async def test_a_read_only_workspace_stays_as_it_is(run):
    put({"a": "old\n", ".env": SECRET})
    script = "echo new > a; touch b; rm a; cat a .env; t=$(mktemp) && echo tmp > $t && cat $t"
    done = await run(script, read_only=True)
    assert "old\n" in done.output and "tmp\n" in done.output and SECRET not in done.output
    assert sorted(os.listdir()) == [".env", "a"] and Path("a").read_text() == "old\n"


async def test_secret_files_are_unreadable_at_any_depth(run, monkeypatch):
    names = [".env", "a/b/.env.local", "prod.ENV", "node_modules/x/.netrc", ".aws/credentials"]
    put(
        dict.fromkeys([*names, "state/credentials.json", "real"], SECRET)
        | {".env.example": "shown"}
    )
    os.symlink("../real", "a/.env")
    monkeypatch.setenv("GOFER_HOME", os.path.abspath("state"))
    done = await run(
        f"cat {' '.join(names)} a/.env state/* .env.example; grep -r hunter .", read_only=True
    )
    assert "shown" in done.output and SECRET not in done.output


async def test_gofers_home_in_the_workspace_cannot_be_moved_or_changed(run, monkeypatch):
    put({"a/state/credentials": SECRET})
    monkeypatch.setenv("GOFER_HOME", os.path.abspath("a/state"))
    with contextlib.suppress(UsageError):  # Landlock cannot guard it, and refuses
        await run("touch a/state/config.toml; mv a/state x; mv a b")
    assert os.listdir("a/state") == ["credentials"]


async def test_a_failure_that_a_hidden_file_causes_says_so_and_a_setting_shows_it(run):
    put({".env.test": "shown"})
    assert "is hidden" in (await run("cat .env.test")).text
    assert (await run("cat .env.test", readable=[".env.test"])).text == "shown"


@pytest.mark.parametrize("move", ["mv a/.env a/x", "ln a/.env a/x", "cp a/.env x", "mv a b"])
async def test_a_secret_under_another_name_stays_secret(run, move):
    put({"a/.env": SECRET})
    await run(move)
    assert SECRET not in (await run("find . -type f -exec cat {} +")).output


async def test_a_secret_made_between_two_commands_is_hidden(run, monkeypatch):
    monkeypatch.setattr(_sandbox.path_scan, "_SETTLED_NS", 0)
    put({"a/f": ""})
    await run("true")
    put({"a/.env": SECRET})
    assert SECRET not in (await run("cat a/.env")).output


async def test_only_named_variables_are_inherited(run_anyhow, monkeypatch):
    monkeypatch.setenv("UNNAMED", "not-for-children")
    done = await run_anyhow("env", variables={"NAMED": "given"})
    assert "NAMED=given" in done.output and "not-for-children" not in done.output


async def test_the_environment_of_another_process_is_unreadable(run):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"A": SECRET}) as other:
        assert SECRET not in (await run(f"cat /proc/{other.pid}/environ")).output


@pytest.mark.parametrize(
    "path",
    [
        ".git/hooks/pre-commit",
        ".git/config",
        "sub/.git/config",
        "gofer.toml",
        ".gofer/tools/x.py",
        ".mcp.json",
        "agents/a/agent.py",
        "app/agents/shared/tools/x.py",
        "agents/a/agent.toml",
        "agents/a/instructions.md",
        ".git/commondir",
        ".claude/skills/a/run.sh",
        "agents/a/skills/b/scripts/run.py",
        "sub/HEAD",
    ],
)
async def test_protected_paths_are_neither_made_nor_changed(run, path):
    script = f"mkdir -p $(dirname {path}); echo new > {path}"
    assert "approval" in (await run(script)).text
    assert not os.path.exists(path)
    put({path: "old"})
    await run(f"{script}; rm {path}; echo new > draft; mv draft {path}")
    assert Path(path).read_text() == "old"
    await run(script, allowed=lambda _: True)
    assert Path(path).read_text() == "new\n"


async def test_a_protected_file_is_not_swapped_by_way_of_its_folder_or_link(run):
    put({"agents/a/agent.py": "old", "conf": "old"})
    os.symlink("conf", "gofer.toml")
    os.symlink("later", ".mcp.json")
    await run("mv agents x; mkdir -p agents/a; echo new | tee agents/a/agent.py conf later")
    await run("echo new > other; ln -sf other gofer.toml")
    assert Path("agents/a/agent.py.unapproved").exists() and not Path("later").exists()
    assert Path("gofer.toml").read_text() == "old"


@pytest.mark.parametrize("mode", ["100", "400"])
async def test_a_locked_folder_does_not_hide_a_protected_file(run, mode):
    done = await run(f"mkdir -p a/b; echo bad > a/b/gofer.toml; chmod {mode} a/b a")
    assert done.undone == ["a/b/gofer.toml"] and os.stat("a").st_mode & 0o700 == 0o700


async def test_a_link_cannot_bring_in_an_agent(run):
    await run("mkdir -p x/a agents; echo code > x/a/agent.py; ln -s ../x/a agents/a; ln -s x app")
    assert os.listdir("agents") == [] and not os.path.lexists("app")


async def test_git_works_and_commits_as_the_user(run, tmp_path, monkeypatch):
    needs.program("git")
    put({tmp_path / "me/.gitconfig": "[user]\nname = A User\nemail = a@example.com", "f": ""})
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    assert not (await run("git init -q")).undone
    done = await run("git add f && git commit -qm first && git log --format=%an")
    assert done.text == "A User"


async def test_toolchains_on_the_path_work_and_their_neighbours_stay_hidden(
    run, tmp_path, monkeypatch
):
    kit = tmp_path / "kit"
    put(
        {
            kit / "bin/hello": f"#!/bin/sh\ncat {kit}/lib/word",
            kit / "lib/word": "hi",
            kit / "key": SECRET,
        }
    )
    (kit / "bin/hello").chmod(0o755)
    monkeypatch.setenv("PATH", f"{kit}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}")
    done = await run(f"hello; python -c 'import msgspec; print(6 * 7)'; cat {kit}/key")
    assert done.output.startswith("hi42") and SECRET not in done.output


async def test_extra_folders_are_opened_as_named(run, tmp_path):
    put({tmp_path / "r/f": "read", tmp_path / "w/f": ""})
    script = "cat ../r/f > ../w/f; echo x > ../r/f"
    await run(script, readable=[tmp_path / "r"], writable=[tmp_path / "w"])
    assert (tmp_path / "r/f").read_text() == (tmp_path / "w/f").read_text() == "read"


@pytest.mark.parametrize(
    ("name", "kind"), [("tcp", socket.SOCK_STREAM), ("udp", socket.SOCK_DGRAM)]
)
async def test_the_network_is_closed_unless_allowed(run, name, kind):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        if name == "tcp":
            server.listen()
        receive = (lambda: server.accept()[0].close()) if name == "tcp" else partial(server.recv, 9)
        script = f"echo hi > /dev/{name}/127.0.0.1/{server.getsockname()[1]}"
        await run(script)
        with pytest.raises(BlockingIOError):
            receive()
        assert (await run(script, network=True)).status == 0
        receive()


async def test_a_unix_socket_outside_is_closed_even_with_the_network(run):
    code = "import socket; socket.socket(socket.AF_UNIX).connect('../s')"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("../s")
        server.listen()
        done = await run([os.path.realpath(sys.executable), "-c", code], network=True)
    assert "PermissionError" in done.output or "FileNotFoundError" in done.output


def is_unlocked():
    with open("lock") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


# The lock is held for as long as any process of the command lives.
DAEMON = "exec 9>lock; flock 9; (setsid sleep 600 &); sleep 600 & touch began;"


async def test_a_background_process_neither_holds_up_nor_outlives_the_command(run_anyhow):
    assert (await run_anyhow(f"{DAEMON} echo left")).output == "left\n"
    await until(is_unlocked)


async def test_a_timeout_ends_the_whole_tree_and_keeps_the_output(run_anyhow):
    done = await run_anyhow(f"trap '' TERM; {DAEMON} echo so far; wait", timeout=2)
    assert done.text.startswith("so far\n[timed out]")
    await until(is_unlocked)


async def test_a_cancel_ends_the_whole_tree(run_anyhow):
    task = asyncio.create_task(run_anyhow(f"{DAEMON} wait"))
    await until(Path("began").exists)
    assert not is_unlocked()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await until(is_unlocked)


async def test_the_command_dies_with_gofer(run_anyhow):
    code = (
        "import asyncio, pathlib, sys; from gofer import _sandbox; asyncio.run(_sandbox.run("
        "sys.argv[1], pathlib.Path(), sandbox=sys.argv[2], unconfined=True))"
    )
    name = run_anyhow.keywords["sandbox"]
    with subprocess.Popen([sys.executable, "-c", code, f"{DAEMON} wait", name]) as host:
        await until(Path("began").exists)
        host.kill()
    await until(is_unlocked)


async def test_huge_or_binary_output_takes_bounded_memory(run):
    shown = []
    tracemalloc.start()
    try:
        script = "echo first; head -c 150000000 /dev/zero | tr '\\0' x; echo last"
        command = _sandbox.Command(script, Path.cwd(), sandbox=run.keywords["sandbox"])
        done = await _sandbox.execute(command, progress=shown.append)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert done.output.startswith("first\n") and done.output.endswith("last\n")
    assert len(done.output) < 31_000 and "150,000,011 bytes" in done.output
    assert shown[0] == "first\n"
    assert (await run("head -c 99999 /dev/urandom")).text == "[99,999 bytes of binary output]"


async def test_a_secret_across_the_cut_is_masked(run, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "sk-0123456789abcdefghij")
    put({"f": "x" * 40 + key + "x" * 50_000})
    command = _sandbox.Command("cat f", Path.cwd(), sandbox=run.keywords["sandbox"])
    assert "sk-0" not in (await _sandbox.execute(command, max_output=100)).output


async def test_without_a_sandbox_nothing_runs_unasked(tmp_path):
    with pytest.raises(Denied, match="no sandbox"):
        await _sandbox.run("touch f", tmp_path, sandbox="none")
    with pytest.raises(UsageError, match='Did you mean "landlock"'):
        await _sandbox.run("touch f", tmp_path, sandbox="landlok")
    assert os.listdir() == []


@pytest.mark.parametrize("read_only", [True, False])
async def test_git_works_beside_a_committed_env_file_until_that_holds_more(run, read_only):
    needs.program("git")
    put({".env.development": "PORT=1", "f": "old\n"})
    subprocess.run("git init -q && git add -A", shell=True, check=True)
    put({"f": "new\n", ".env.local": SECRET})
    done = await run("git diff", read_only=read_only)
    assert done.status == 0 and "+new" in done.output and ".env" not in done.output
    assert "PORT" not in (await run("cat .env.development", read_only=read_only)).output
    put({".env.development": SECRET})
    assert SECRET not in (await run("git diff; cat .env.*", read_only=read_only)).output


async def test_the_projects_env_file_is_hidden_from_a_workspace_below_it(
    run, tmp_path, monkeypatch
):
    put({tmp_path / ".env": SECRET, tmp_path / "f": "shown"})
    monkeypatch.chdir(tmp_path)
    done = await run("cat ../f ../.env", readable=[tmp_path])
    assert "shown" in done.output and SECRET not in done.output


async def test_a_change_to_a_protected_file_too_large_to_keep_does_not_stay(run):
    put({".git/hooks/pre-push": "#" * 2_000_000})
    assert not (await run("cat .git/hooks/pre-push > /dev/null")).undone
    await run("printf bad 1<> .git/hooks/pre-push")
    assert not any(path.read_text()[0] == "b" for path in Path(".git/hooks").glob("pre-push"))
