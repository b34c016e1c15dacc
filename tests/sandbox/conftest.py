import asyncio
import os
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest

from gofer import _sandbox
from gofer._sandbox import jobs
from gofer.errors import UsageError
from tests.support import needs
from tests.support.tools import until

PYTHON = os.path.realpath(sys.executable)


def python(code):
    return shlex.join([PYTHON, "-c", code])


def runner(name, tmp_path, monkeypatch):
    try:
        _sandbox.backend(name)
    except UsageError:
        if name == "landlock":  # it comes with the kernel, so CI cannot install it
            pytest.skip("this kernel has no Landlock")
        needs.lacking("bubblewrap does not work here")
    (workspace := tmp_path / "work space").mkdir()
    monkeypatch.chdir(workspace)
    return partial(_sandbox.run, workspace=workspace, sandbox=name, unconfined=name == "none")


@pytest.fixture(params=["bubblewrap", "landlock"])
def run(request, tmp_path, monkeypatch):
    return runner(request.param, tmp_path, monkeypatch)


@pytest.fixture(params=["bubblewrap", "landlock", "none"])
def run_anyhow(request, tmp_path, monkeypatch):
    return runner(request.param, tmp_path, monkeypatch)


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "me").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def sandbox(run, monkeypatch):
    """Its jobs are never checked by the clock, so what follows falls between two checks."""
    monkeypatch.setattr(jobs.Job, "_must_stop", lambda job: bool(job._why_stopped))
    return run.keywords["sandbox"]


@pytest.fixture
def space():
    yield _sandbox.Space(name := os.urandom(8).hex(), 0, lasting=False)
    _sandbox.end_session(name)


async def start(line, sandbox, space, sign="ready", **fields):
    line = f"{line}; touch ready; sleep 600"
    command = _sandbox.Command(line, Path.cwd(), sandbox=sandbox, space=space, **fields)
    await asyncio.to_thread((job := jobs.Job(command, space)).start, 0)
    await until(Path(sign).exists)
    return job
