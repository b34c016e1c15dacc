from functools import partial

import pytest

from gofer import _sandbox
from gofer.errors import UsageError
from tests.support import needs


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
