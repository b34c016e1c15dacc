"""Most projects have a .env. A foreground command works beside it, and never reads it."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gofer._sandbox import backends
from tests.sandbox.conftest import PYTHON, python
from tests.support.tools import put, until

SECRET = "hunter2-in-a-file"
GIT = "git -c user.name=a -c user.email=b"


@pytest.mark.parametrize(
    "line",
    [
        "echo ok > new; cat new",
        "echo no > new; sed -i s/no/ok/ new; cat new",
        "mkdir bin; printf '#!/bin/sh\\necho ok' > bin/x; chmod +x bin/x; bin/x",
        f"{PYTHON} -m venv --without-pip v; cat v/pyvenv.cfg >/dev/null && echo ok",
        "git mv file sub/ && git mv sub/file . && cat file",
        "git checkout -q HEAD~ && git checkout -q - && git diff --exit-code && cat file",
        "mkdir pkg; echo o > pkg/.env; echo k >> pkg/.env; paste -sd '' pkg/.env; rm -r pkg",
        "mv api renamed && echo ok",
        "echo no > sub/test.env; sed -i s/no/ok/ sub/test.env; cat sub/test.env",
        "echo ok > sub/new; ln sub/new sub/test.env; cat sub/test.env",
    ],
)
async def test_what_a_command_makes_is_there_for_it_at_once(run, line):
    put({"file": "old\n", "sub/keep": ""})
    history = f"git init -q; git add .; {GIT} commit -qm a; echo ok > file; {GIT} commit -qam b"
    subprocess.run(history, shell=True, check=True)
    put({".env": SECRET, "api/.env": SECRET})
    assert (await run(line)).text == "ok"


@pytest.mark.parametrize(
    "line",
    [
        "cat .env api/.env; cat <> .env",
        "ln -s .env x; cat x",
        "ln .env x; mv .env y; cat x y",
        "mv api b; cat b/.env",
        "mv api $TMPDIR/b",
        "mkdir b; touch b/.env; rm -r b; mv api b; cat b/.env",
        python("import os; print(open(f'/dev/fd/{os.open(\".env\", os.O_PATH)}').read())"),
        "printf '#!/bin/echo ' 1<> .env; chmod +x .env; ./.env",
    ],
)
async def test_the_secret_stays_closed_to_it_and_to_the_next(run, space, line):
    put(dict.fromkeys([".env", "api/.env"], f"A_LONG_NAME={SECRET}\n"))
    assert SECRET not in (await run(line, space=space)).text
    assert SECRET not in (await run("grep -rs hunter . $TMPDIR", space=space)).text


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
async def test_so_does_one_that_the_user_saves_meanwhile(run):
    put({".env": "old", "api/.env": "old"})
    line = "touch .env.local began; until [ -e go ]; do sleep 0.02; done; "
    line += "ln -s .env.new link; mv link sub.env; "
    line += "perl -e 'rename api, qq($ENV{TMPDIR}/b)'; cat .env* api/.env $TMPDIR/b/.env"
    command = asyncio.create_task(run(line))
    await until(Path("began").exists)
    for name in (".env", ".env.local", ".env.new", "api/.env"):
        put({"draft": SECRET})
        os.replace("draft", name)
    put({"go": ""})
    text = (await command).text
    assert SECRET not in text and text.count("Permission denied") == 4


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
async def test_a_temporary_file_can_be_renamed_into_place(run):
    put({".env": SECRET})
    line = "echo ok > $TMPDIR/draft; perl -e 'rename qq($ENV{TMPDIR}/draft), q(new)'; cat new"
    assert (await run(line)).text == "ok"


TAKE_THE_LISTENER = """
import os, sys
from gofer._sandbox import launcher, seccomp
launcher._call("prctl", launcher._SET_NO_NEW_PRIVS, 1, 0, 0, 0)
os.set_inheritable(seccomp.install({"fsopen": [seccomp._ASK_BROKER]}), True)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
async def test_landlock_closes_it_where_there_can_be_no_broker(run, monkeypatch):
    launcher = [sys.executable, "-c", TAKE_THE_LISTENER, *backends._LAUNCHER]
    monkeypatch.setattr(backends, "_LAUNCHER", launcher)
    put({".env": SECRET, "plain": "shown\n"})
    text = (await run("cat plain .env; echo a > new; cat new")).text
    assert text.startswith("shown\ncat: .env: Permission denied\ncat: new: Permission denied")


async def test_a_terminal_that_it_makes_is_its_dev_tty_and_no_other_is(run):
    put({".env": SECRET})
    inside = python("import pty; pty.spawn(['sh', '-c', 'echo typed > /dev/tty'])")
    assert (await run(inside)).text == "typed"
    assert "No such device" in (await run("echo typed > /dev/tty")).text
