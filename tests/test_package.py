"""The wheel, installed with its base dependencies alone, outside the checkout and offline."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import PathDistribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from gofer.testing import call
from tests.support import needs
from tests.support.needs import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def run(*command, cwd=None, path=""):
    env = {**os.environ, "PYTHONPATH": str(path)}
    return subprocess.run(command, input="", env=env, cwd=cwd, capture_output=True, text=True)


def succeed(*command, cwd=None):
    done = run(*command, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def metadata(wheel):
    return PathDistribution(next(p for p in zipfile.Path(wheel).iterdir() if "dist-info" in p.name))


def requirements(package, extra=""):
    listed = map(Requirement, package.requires or [])
    return [each for each in listed if not each.marker or each.marker.evaluate({"extra": extra})]


def dependencies(package):
    found = {}
    for needed in (distribution(each.name) for each in requirements(package)):
        found |= {needed.name: needed, **dependencies(needed)}
    return found


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    for name in ("hatchling", "genai_prices"):
        needs.module(name)
    # A copy, because the build writes the price table, which other tests are reading.
    clone = tmp_path_factory.mktemp("clone")
    unmade = shutil.ignore_patterns("__pycache__", "prices.json")
    shutil.copytree(ROOT / "src", clone / "src", ignore=unmade)
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    succeed(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=clone)
    return next(clone.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def scripts(wheel, tmp_path_factory):
    """The commands of a new environment. Its dependencies are links to those installed here."""
    needs.module("pip")
    folder = tmp_path_factory.mktemp("my env")
    venv.create(folder, symlinks=True)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    succeed(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for package in dependencies(metadata(wheel)).values():
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (site / name).symlink_to(package.locate_file(name))
    return folder / "bin"


def test_the_wheel_holds_every_source_file_the_prices_and_the_licence(wheel):
    files = [path.relative_to(ROOT / "src") for path in (ROOT / "src/gofer").rglob("*.*")]
    source = {path.as_posix() for path in files if "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        assert {*source, "gofer/py.typed", "gofer/_config/prices.json"} <= set(archive.namelist())
    assert "MIT" in metadata(wheel).read_text("licenses/LICENSE")


def test_no_extra_makes_an_installer_look_for_gofer_and_all_holds_the_others(wheel):
    listed = [Requirement(line) for line in metadata(wheel).requires]
    assert "gofer" not in {each.name for each in listed}

    def of(*extras):
        places = [{"extra": extra, "python_version": "3.11"} for extra in extras]
        chosen = (r for r in listed if r.marker and any(map(r.marker.evaluate, places)))
        return {(each.name, each.specifier) for each in chosen}

    assert of("all") == of(*EXTRAS.keys() - {"all", "dev"})


def test_the_base_install_is_at_most_twenty_packages(wheel):
    assert 1 + len(dependencies(metadata(wheel))) <= 20


def test_the_base_install_runs_a_built_in_agent_with_a_tool_and_a_price(scripts, vendors):
    Path("notes.txt").write_text("The code word is heron.")
    vendors.script(call("read", path="notes.txt"), "Heron.")
    flags = "--model", "claude-sonnet-4-5", "--max-cost", "1"  # a cap refuses an unknown price
    assert succeed(scripts / "gofer", "run", "Read notes.txt", *flags) == "Heron.\n"
    assert "The code word is heron." in vendors.requests[-1].results[0]


def test_the_base_install_makes_lists_and_checks_agents(scripts, wheel, vendors):
    gofer = scripts / "gofer"
    assert metadata(wheel).version in succeed(gofer, "--version")
    succeed(gofer, "new", "triage")
    assert {"triage", "the-reviewer"} <= set(succeed(gofer, "list").split())
    assert "ok    agents" in run(gofer, "doctor").stdout


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("local", "gofer run Hi"),
        ("local", "gofer run Hi --model local"),
        ("chat", "gofer chat"),
        ("mcp", "gofer serve --mcp"),
        ("temporal", "gofer worker --temporal 127.0.0.1:1"),
        ("postgres", "gofer sessions list --store postgres://127.0.0.1:1/x"),
        ("redis", "gofer sessions list --store redis://127.0.0.1:1"),
        ("serve", "python -c 'import gofer.server'"),
        ("otel", "python -c 'from gofer.extensions import Tracing'"),
        *[
            (name, f"python -c 'import gofer.channels.{name}'")
            for name in ("telegram", "discord", "slack")
        ],
    ],
)
def test_a_missing_extra_gives_the_command_that_installs_it_here(scripts, wheel, extra, command):
    program, *arguments = shlex.split(command)
    done = run(scripts / program, *arguments)
    if program == "gofer":
        assert done.returncode == 2 and "Traceback" not in done.stderr
    words = shlex.split(done.stderr.rpartition(f'needs the extra "{extra}". Run: ')[2])
    assert words[:5] == ["uv", "pip", "install", "--python", str(scripts / "python")]
    base = requirements(metadata(wheel))
    wanted = [each for each in requirements(metadata(wheel), extra) if each not in base]
    assert words[5:] == [str(each).partition(";")[0] for each in wanted]


def test_where_pip_is_installed_the_command_uses_it(scripts, tmp_path):
    (tmp_path / "pip").symlink_to(distribution("pip").locate_file("pip"))
    told = run(scripts / "gofer", "chat", path=tmp_path).stderr
    assert f"Run: {shlex.quote(str(scripts / 'python'))} -m pip install " in told
