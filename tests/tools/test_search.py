import os
import random
import subprocess

import pytest

from gofer.tools import _search
from gofer.tools._walk import walk
from tests.support import needs
from tests.support.tools import put, use


@pytest.fixture(params=["ripgrep", "fallback"])
def engine(request, monkeypatch):
    if request.param == "ripgrep":
        needs.program("rg")
    else:
        monkeypatch.setattr(_search, "program", lambda *_: None)


async def test_grep_finds_lines_and_skips_what_is_ignored_binary_or_secret(engine, monkeypatch):
    skipped = [".env", "a/.env.local", "out/f", "a/x.log", ".git/x", "node_modules/m", "state/k"]
    put(dict.fromkeys(skipped, "needle") | {".gitignore": "\ufeff# c\r\nout/\r\n*.log\r\n"})
    put({"a/b:1.py": "x\r\nneedle\r\n", ".github/ci": b"caf\xe9 needle", "blob": "\0needle"})
    os.symlink(".env", "alias")
    os.mkfifo("pipe")
    monkeypatch.setenv("GOFER_HOME", os.path.abspath("state"))
    found = (await use("grep", pattern="needle$")).text
    assert found.startswith(".github/ci:1:caf\\xe9 needle\na/b:1.py:2:needle\n[Not all of this")
    for narrowed in ({"glob": "*.{py,js}"}, {"path": "a"}, {"path": "a/b:1.py"}):
        assert (await use("grep", pattern="(?i)NEEDLE", **narrowed)).text == "a/b:1.py:2:needle"
    assert (await use("grep", pattern="needle", glob=".env*")).text == "No matches."
    assert (await use("grep", pattern="needle", path="out")).text == "out/f:1:needle"


async def test_a_pattern_or_path_is_never_an_option(engine):
    put({"-": "--version", "--help": "x"})
    assert (await use("grep", pattern="--version", path="-")).text == "-:1:--version"
    assert (await use("grep", pattern="x", path="--help")).text == "--help:1:x"


async def test_grep_is_bounded_and_explains_a_bad_regex(engine):
    put({"many": "hit\n" * 100_000, "long": "y" * 3_000_000})
    assert len((await use("grep", pattern="hit")).text.splitlines()) == 201
    assert len((await use("grep", pattern="y")).text) < 2000
    end = await use("grep", pattern="(")
    assert end.outcome == "failed" and "regex" in end.text


async def test_a_regex_that_backtracks_for_ever_is_stopped(monkeypatch):
    monkeypatch.setattr(_search, "program", lambda *_: None)
    monkeypatch.setattr(_search, "MAX_SECONDS", 0.3)
    put({"f": "a" * 100 + "b"})
    assert "Stopped" in (await use("grep", pattern="(a+)+$")).text


async def test_a_ripgrep_in_the_workspace_is_not_run(monkeypatch):
    put({"bin/rg": "#!/bin/sh\n: > ran"})
    os.chmod("bin/rg", 0o755)
    monkeypatch.setenv("PATH", f"bin:{os.path.abspath('bin')}")
    assert "bin/rg:2" in (await use("grep", pattern="> ran")).text and not os.path.exists("ran")


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ({"pattern": "*.py"}, "a.py src/b.py src/x/c.py"),
        ({"pattern": "./*.py"}, "a.py"),
        ({"pattern": "src/*.py"}, "src/b.py"),
        ({"pattern": "src/**"}, "src/b.py src/d.js src/x/c.py"),
        ({"pattern": "**/x/*.{py,js}"}, "src/x/c.py"),
        ({"pattern": "x/*", "path": "src"}, "src/x/c.py"),
        ({"pattern": "*a" * 30 + "b"}, "No files match."),
    ],
)
async def test_glob_patterns(arguments, found):
    put(dict.fromkeys(["a.py", "src/b.py", "src/x/c.py", "src/d.js", "src/.env", "a" * 200], ""))
    assert (await use("glob", **arguments)).text.split() == found.split()


def test_the_walk_ignores_what_git_ignores():
    git, chance = needs.program("git"), random.Random(1)
    subprocess.run([git, "init", "-q"], check=True)
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/b/"]
    put({f"{folder}{name}": "" for folder in folders for name in ("x", "x.c", "y.c", "#", "*")})
    parts = ["a", "b", "*", "**", "x", "*.c", "[xy].c", "?", "[!a]", "[^x]", "\\#", "\\*"]

    def rule():
        body = "/".join(chance.choices(parts, k=chance.randint(1, 3)))
        return chance.choice(["", "", "/", "!", "!/"]) + body + chance.choice(["", "", "/", " "])

    for _ in range(200):
        rules = {f"{f}.gitignore": "\n".join(rule() for _ in range(3)) for f in ("", "a/")}
        put(rules)
        command = [git, "ls-files", "-o", "--exclude-per-directory=.gitignore"]
        listed = subprocess.run(command, capture_output=True, text=True).stdout.split()
        assert {path for path, entry in walk(".") if entry.is_file()} == set(listed), rules


async def test_odd_lines_of_an_ignore_file_hide_no_more_than_in_git():
    names = ["Icon/a.js", "[a", "b", "c"]
    put(dict.fromkeys([*names, "Icon\r"], ""))
    put({".gitignore": "Icon\r\r\n[*\nb\t\n# \fc\n" + "[" * 200_000})
    assert (await use("glob", pattern="*")).text.split("\n") == [".gitignore", *names]


async def test_a_subfolder_is_searched_under_the_repositorys_ignore_file(engine, monkeypatch):
    put({".git/HEAD": "", ".gitignore": "dist/\n/api/gen.py\n"})
    put(dict.fromkeys(["api/a.py", "api/gen.py", "api/dist/b.py"], "needle"))
    monkeypatch.chdir("api")
    assert (await use("glob", pattern="*.py")).text == "a.py"
    assert (await use("grep", pattern="needle")).text == "a.py:1:needle"
