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
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import click
import pytest

from gofer._cli import main
from gofer._config import settings
from tests.support.needs import ROOT
from tests.support.vendors import Vendors

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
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


@pages
async def test_every_code_block_runs(page, monkeypatch):
    module = types.ModuleType("docs_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.syspath_prepend(".")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    with Vendors() as vendors:
        for name, value in vendors.env.items():
            monkeypatch.setenv(name, value)
        for _, language, rest, code in BLOCK.findall(page.read_text()):
            title = re.search(r'title="(.+?)"', rest)
            await run_block(language, title and title[1], code, vars(module))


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
    assert [page.name for page in ROOT.glob("docs/**/*.md") if f"/{page.name}" not in readme] == []
