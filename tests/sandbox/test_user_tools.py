"""Package managers and ordinary programs work in the sandbox, and failures name their cause."""

import base64
import hashlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sandbox.conftest import PYTHON, start
from tests.support import needs
from tests.support.tools import put, until

SECRET = "hunter2-in-a-file"


async def test_registries_are_kept_and_their_tokens_are_not(run, home, monkeypatch):
    files = {
        ".npmrc": f"registry=https://npm.example/\n//npm.example/:_authToken={SECRET}\n"
        f"//auth.example/:_password = {SECRET}\n@auth:registry=https://auth.example/\n",
        ".config/pip/pip.conf": f"[global]\nindex-url = https://me:{SECRET}@pip.example/simple\n",
        ".yarnrc.yml": f'npmScopes:\n  a:\n    npmAuthToken: "{SECRET}"\n',
        ".yarnrc": f'"//npm.example/:_authToken" "{SECRET}"\n',
    }
    put({home / name: text for name, text in files.items()})
    monkeypatch.setenv("UV_INDEX_URL", f"https://{SECRET}@uv.example/")
    shown = (await run(f"cd; cat {' '.join(files)}; echo $UV_INDEX_URL")).output
    assert SECRET not in shown and "[secret]" not in shown
    assert all(f"https://{name}.example/" in shown for name in ("npm", "auth", "pip", "uv"))


async def test_a_token_that_was_allowed_is_given_and_masked(run, home):
    put({home / ".npmrc": "//a/:_authToken=npm-t0ken-of-mine\n//b/:_authToken=${NPM_TOKEN}\n"})
    done = await run("grep -c of-mine ~/.npmrc; cat ~/.npmrc", may_read=[str(home / ".npmrc")])
    assert done.output.startswith("1\n//a/:_authToken=[secret]")
    done = await run("cat ~/.npmrc", variables={"NPM_TOKEN": "x"})
    assert done.output == "//b/:_authToken=${NPM_TOKEN}\n"


async def test_poetrys_environment_of_this_project_is_found_and_no_other(run, home):
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.getcwdb()).digest()).decode()[:8]
    folder = home / ".cache/pypoetry/virtualenvs"
    put({folder / f"app-{digest}-py3.12/f": "mine", folder / "other-AAAAAAAA-py3.12/f": SECRET})
    assert (await run("cat ~/.cache/pypoetry/virtualenvs/*/f")).output == "mine"


@pytest.mark.parametrize(
    ("settings", "place"),
    [
        ("", ".cache/pypoetry/virtualenvs"),
        ("not TOML", ".cache/pypoetry/virtualenvs"),
        ('cache-dir = "~/moved"', "moved/virtualenvs"),
        ('[virtualenvs]\npath = "~/envs"\ncreate = true', "envs"),
    ],
)
async def test_poetry_is_sent_to_the_real_folder_of_its_environments(run, home, settings, place):
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.getcwdb()).digest()).decode()[:8]
    file = home / place / f"app-{digest}-py3.12/f"
    put({file: "mine", home / ".config/pypoetry/config.toml": settings})
    done = await run(f'grep -H mine "$POETRY_VIRTUALENVS_PATH"/{file.parent.name}/f')
    assert done.text == f"{file}:mine"


async def test_process_pools_shared_memory_and_terminals_work(run):
    code = """
import multiprocessing as m, os, pty
from multiprocessing.shared_memory import SharedMemory
for method in ("fork", "spawn", "forkserver"):
    with m.get_context(method).Pool(1) as pool:
        print(pool.apply(abs, [-1]))
block = SharedMemory(create=True, size=4); block.close(); block.unlink()
ours, theirs = pty.openpty()
os.write(theirs, b"tty"); print(os.isatty(theirs), os.read(ours, 3))
"""
    assert (await run([PYTHON, "-c", code])).text == "1\n1\n1\nTrue b'tty'"


async def test_other_programs_shared_memory_and_terminals_stay_closed(run):
    (block := Path(f"/dev/shm/gofer-test-{os.getpid()}")).write_text(SECRET)
    ours, theirs = os.openpty()
    code = "import os, sys; print(os.read(os.open(sys.argv[1], os.O_RDWR | os.O_NOFOLLOW), 99))"
    try:
        os.write(ours, f"{SECRET}\n".encode())
        for path in (str(block), os.ttyname(theirs)):
            assert (await run([PYTHON, "-c", code, path], timeout=20)).status == 1
    finally:
        block.unlink()
        os.close(ours)
        os.close(theirs)


async def test_a_test_suite_can_serve_and_fetch_on_its_own_loopback(run):
    code = """
import asyncio
async def main():
    server = await asyncio.start_server(lambda r, w: (w.write(b"hi"), w.close()), "0.0.0.0", 0)
    reader, _ = await asyncio.open_connection("localhost", server.sockets[0].getsockname()[1])
    print(await reader.read())
asyncio.run(main())
"""
    assert (await run([PYTHON, "-c", code])).text == "b'hi'"


async def test_terminal_codes_and_redrawn_lines_are_left_out(run):
    script = (
        r"printf '\033[1;32mok\033[0m \033]8;;http://x\033\\link\033]8;;\a\r\n1%%\r99%%\033[K\n'"
    )
    assert (await run(script)).output == "ok link\n99%\n"


async def test_each_failure_that_the_sandbox_causes_names_what_to_ask_for(run, home, tmp_path):
    put({".env": SECRET, ".env.test": SECRET, tmp_path / "data/f": "", "d/f": ""})
    assert 'needs=["read:.env.test"]' in (await run("cat .env.test")).text
    assert f'needs=["read:{tmp_path}/data/f"]' in (await run(f"cat {tmp_path}/data/f")).text
    done = await run(f"touch {tmp_path}/data/new", readable=[tmp_path / "data"])
    assert f'needs=["write:{tmp_path}/data"]' in done.text
    put({tmp_path / "venv/pyvenv.cfg": "", tmp_path / "venv/bin/f": ""})
    done = await run(f"touch {tmp_path}/venv/bin/new", readable=[tmp_path / "venv"])
    assert f'needs=["write:{tmp_path}/venv"]' in done.text
    done = await run("touch d/new", read_only=True, only_looks=True)
    assert 'needs=["write:."]' in done.text
    assert "~/notes.txt was not kept" in (await run("echo x > ~/notes.txt")).text
    assert "background=true" in (await run("sleep 9 & echo started")).text
    with socket.create_server(("127.0.0.1", 0)) as server:
        done = await run(f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert "needs" in done.text and '["network"]' in done.text
    for script in ("cat missing", "echo 'a & b' && false", "cat d/f 2>&1; exit 1"):
        assert not (await run(script)).notes


async def test_an_opened_folder_is_guarded_like_the_workspace(run, tmp_path):
    put({tmp_path / "lib/sub/.env": SECRET, tmp_path / "lib/gofer.toml": "old"})
    script = "cd ../lib; cat sub/.env; echo new | tee f gofer.toml"
    assert SECRET not in (await run(script, may_write=[str(tmp_path / "lib")])).output
    assert [(tmp_path / "lib" / name).read_text() for name in ("f", "gofer.toml")] == [
        "new\n",
        "old",
    ]


def test_apparmor_is_named_where_it_keeps_bubblewrap_from_working(tmp_path):
    put({"switch": "1\n"})
    code = (
        "import pathlib; from gofer._sandbox import backends as b; b.bubblewrap_words = list; "
        "b._APPARMOR_SWITCH = pathlib.Path('switch'); print(b.backend().gaps)"
    )
    assert "AppArmor" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
async def test_another_programs_unix_socket_in_the_workspace_stays_closed(run):
    code = "import socket; socket.socket(socket.AF_UNIX).connect('s')"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("s")
        server.listen()
        assert "PermissionError" in (await run([PYTHON, "-c", code])).output


async def test_a_pair_of_sockets_reaches_no_other_program(run, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "s")
    code = f"from socket import *; socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {path!r})"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as outside:
        outside.bind(path)
        for network in (False, True):
            assert (await run([PYTHON, "-c", code], network=network)).status == 1
    assert (await run([PYTHON, "-c", "import socket; socket.socketpair()"])).status == 0


async def test_a_server_answers_at_any_loopback_address(run):
    code = "from socket import *; s = create_server(('', 0))\n"
    code += "create_connection(('127.0.1.1', s.getsockname()[1]))"
    assert (await run([PYTHON, "-c", code])).text == "[no output]"


async def test_pip_without_the_network_is_told_to_ask_for_it(run):
    pip = [sys.executable, "-m", "pip", "download", "--isolated", "--retries=0", "no-such-package"]
    with socket.create_server(("127.0.0.1", 0)) as registry:
        done = await run(
            [*pip, f"--index-url=http://127.0.0.1:{registry.getsockname()[1]}/"],
            readable=[sys.prefix],
        )
    assert 'needs=["network"]' in done.text


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
@pytest.mark.parametrize(
    "line",
    [
        "cd /tmp && mkdir gofer0",
        "tail /tmp/job-0.log",
        "ls /tmp",
        "echo > /tmp/gofer0; echo done",
        "mktemp -p /t''mp",
        "cd /; mkdir -p /t''mp/gofer0/a",
    ],
)
async def test_where_tmp_is_closed_the_way_to_the_temporary_folder_is_named(run, line):
    assert "Use $TMPDIR" in (await run(line)).text


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
async def test_a_new_file_is_not_taken_for_a_secret_that_was_removed(run):
    put({"sub/.env": SECRET})
    await run("rm sub/.env; touch sub/new")
    assert os.listdir("sub") == ["new"]


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
async def test_another_programs_unix_socket_stays_closed_under_a_new_name(run):
    code = """
import os, socket
os.rename("theirs", "s"); os.mkdir("own"); os.chdir("own")
own = socket.socket(socket.AF_UNIX); own.bind("s"); own.listen()
socket.socket(socket.AF_UNIX).connect("s"); print("own")
socket.socket(socket.AF_UNIX).connect("../s")
"""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("theirs")
        server.listen()
        output = (await run([PYTHON, "-uc", code])).output
    assert output.startswith("own\n") and "PermissionError" in output


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
async def test_a_command_cannot_share_the_port_of_another_program(run):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as server:
        code = f"import socket; socket.create_server({server.getsockname()}, reuse_port=True)"
        assert "already in use" in (await run([PYTHON, "-c", code])).output


async def test_a_new_terminal_can_be_handed_to_a_child(run):
    code = "import ctypes as c, os; ours, theirs = c.c_int(), c.c_int()\n"
    code += "c.CDLL(None).openpty(c.byref(ours), c.byref(theirs), None, None, None)\n"
    code += "print(os.get_inheritable(theirs.value))"
    assert (await run([PYTHON, "-c", code])).text == "True"


async def test_orphans_do_not_pile_up_while_a_command_runs(run):
    line = "pid=$(sleep 0.05 >&- & echo $!); while [ -e /proc/$pid ]; do sleep 0.02; done"
    assert (await run(line, timeout=20)).status == 0


LOADS_ENV = """
const fs = require("fs");  // as Vite does
for (const name of [".env", ".env.example"])
  console.log(fs.statSync(name).isFile() ? fs.readFileSync(name, "utf8") : "skipped");
"""


async def test_a_node_program_that_checks_first_runs_without_a_hidden_env_file(run, sandbox, space):
    needs.program("node")
    put({".env": SECRET, ".env.example": "shown", "load.cjs": LOADS_ENV})
    assert (await run("node load.cjs")).text == "skipped\nshown"
    assert (await run("node load.cjs", may_read=[".env"])).text == f"{SECRET}\nshown"
    assert ".env is hidden" in (await run("cat .env")).text
    line = "touch began; until [ -e go ]; do sleep 0.02; done; node load.cjs"
    job = await start(line, sandbox, space, "began")
    subprocess.run("echo new > x; mv x .env; touch go", shell=True, check=True)
    await until(lambda: "shown" in job.output() or "Error" in job.output())
    assert job.output() == "skipped\nshown\n"


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
@pytest.mark.parametrize(
    "code",
    [
        "open('/tmp/gofer0.lock', 'w')",
        "import os; os.makedirs('/tmp/gofer0/a')",
        "import socket; socket.socket(socket.AF_UNIX).bind('/tmp/gofer0.sock')",
        "import tempfile; tempfile.mkdtemp(dir='/tmp')",
    ],
)
async def test_a_program_with_tmp_in_its_own_code_fails_with_the_way_to_go(run, code):
    put({"main.py": code})
    assert "Use $TMPDIR" in (await run("python3 main.py")).text
