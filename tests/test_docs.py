"""Runs every code block of the manual, each page from top to bottom in an empty folder.

python blocks share a namespace, sh blocks must exit 0, and a block with title="PATH" is written
there. Commands in console blocks, which cannot run unattended, are checked against the CLI.
"""

import ast
import asyncio
import inspect
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import click
import pytest

from gofer._cli import main
from gofer._config import settings
from gofer.testing import call
from tests.support.needs import ROOT
from tests.support.vendors import Vendors
from tests.test_public_api import public_modules

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
QUICKSTART = ROOT / "docs/guides/quickstart.md"
BLOCK = re.compile(r"^(`{3,})(\w*)([^\n]*)\n(.*?)^\1$", re.M | re.S)
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def check_command(line):
    for found in re.finditer(r"(?:^|[\s/])gofer ([^|;&>#]*)", line):
        command, context = main, click.Context(main)
        for word in shlex.split(found[1]):
            if word.startswith("--"):
                known = [n for p in command.get_params(context) for n in p.opts + p.secondary_opts]
                assert word.partition("=")[0] in known, line
            elif isinstance(command, click.Group):
                command = command.get_command(context, word)
                assert command, line


async def run_block(language, title, code, namespace):
    if language == "toml":
        tomllib.loads(code)
    if title:
        Path(title).parent.mkdir(parents=True, exist_ok=True)
        Path(title).write_text(code)
        settings.reset()
        settings.settings()
        if language == "python":
            compile(code, title, "exec")
    elif language == "python":
        value = eval(compile(code, "<docs>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.iscoroutine(value):
            await value
    elif language == "sh":
        command = ["bash", "-euo", "pipefail", "-c", code]
        options = {"capture_output": True, "text": True, "input": ""}
        done = await asyncio.to_thread(subprocess.run, command, **options)
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
    elif language == "console":
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("$ "):
                check_command(line[2:])
    else:
        unrun = ("text", "toml", "json", "ini", "yaml", "markdown", "mermaid", "js")
        assert language in unrun, code


async def run_page(page, monkeypatch, *script):
    """Returns the requests that the model got. With no script, it always answers "OK"."""
    module = types.ModuleType("docs_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.syspath_prepend(".")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    with Vendors(*script) as vendors:
        for name, value in vendors.env.items():
            monkeypatch.setenv(name, value)
        for _, language, rest, code in BLOCK.findall(page.read_text()):
            title = re.search(r'title="(.+?)"', rest)
            await run_block(language, title and title[1], code, vars(module))
    return vendors.requests


@pytest.mark.parametrize("page", [p for p in PAGES if p != QUICKSTART], ids=lambda page: page.name)
async def test_every_code_block_runs(page, monkeypatch):
    await run_page(page, monkeypatch)


async def test_the_quickstart_goes_from_one_tool_to_an_approved_refund(monkeypatch):
    look_up = call("look_up_order", order="A-7"), "It is lost."
    ticket = '{"order": "A-7", "urgency": "high"}'
    refund = call("refund", order="A-7", cents=2400), "It is refunded.", "24 dollars."
    requests = await run_page(QUICKSTART, monkeypatch, *look_up, *look_up, ticket, *refund)
    assert len(requests) == 8
    assert "teapot" in requests[1].results[0] and "teapot" in requests[3].results[0]
    assert requests[6].results == ["Refunded 2400 cents of order A-7."]


def test_the_readmes_workflow_survives_a_kill():
    example = ROOT / "examples/durable.py"
    assert example.read_text().partition("\n\n")[2] in (ROOT / "README.md").read_text()
    Path("durable.py").write_text(example.read_text().replace("sleep(10)", "to_thread(input)"))
    command = [sys.executable, "-u", "durable.py"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as first:
        assert first.stdout.readline() == "Charged A-7\n"
        assert first.stdout.readline().endswith(f"kill -9 {first.pid}\n")
        first.kill()
    assert first.returncode == -signal.SIGKILL
    second = subprocess.check_output(command, input="\n", text=True).splitlines()
    assert second[0].startswith("Packing") and second[1:] == ["Shipped A-7"]


@pages
def test_every_link_leads_somewhere(page):
    text = BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    written = [*ROOT.glob("docs/*.md"), *ROOT.glob("docs/*/*.md")]
    assert [page for page in written if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_api_reference_has_every_public_name():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/api/*.md"))
    shown = set(re.findall(r"^::: (.+)", text, re.M))
    top, *packages = sorted(public_modules(), key=lambda module: module.__name__)
    assert [each.__name__ for each in packages if each.__name__ not in shown] == []
    in_packages = {name for each in packages for name in each.__all__}
    assert [n for n in top.__all__ if n not in in_packages and f"gofer.{n}" not in shown] == []
