"""Holds the reading of shell commands against what bash really does with them."""

import os
import random
import subprocess

import pytest

from gofer import Context, ToolUse
from gofer.extensions._rules import Rule, allows
from tests.extensions.helpers import Desk
from tests.support import needs

ROUNDS = int(os.environ.get("GOFER_FUZZ_ROUNDS", "600"))
NESTS = [
    *("$(@)", '"$(@)"', "`@`", "(@)", "{ @; }", "<(@)", "'@'", '"@"', "${x:-@}", "$((@))"),
    *("eval @", "eval '@'", "command @", "! @", "time @", "x=@", "x=1 @", "@ # @", "$'@'"),
    *("if @; then @; fi", "case a in a) @;; esac", "for i in a; do @; done", "[[ @ ]]"),
    *("ok <<E\n@\nE\n@", "ok <<'E'\n@\nE\n@", "ok <<<@", "ok @", "ok @", "@; @", "@ | @"),
    *("@ && @", "@\n@", "@ >f", "@ 2>&1", ">f @", "@@", "@ @", "x=(@)", "trap '@' EXIT"),
]
LEAVES = ["ok", "ok", "ok a", "bad", "bad a", "b'a'd", "b\\\nad", "$y", "{bad,a}", ""]
NOISE = [*"'\"\\#$`(){};& \n\t\r", "\\\n", "<<E", "E"]


def script(dice, depth=3):
    if depth == 0 or dice.random() < 0.2:
        return dice.choice(LEAVES)
    text = "".join(script(dice, depth - 1) if c == "@" else c for c in dice.choice(NESTS))
    if dice.random() < 0.2:
        at = dice.randint(0, len(text))
        text = text[:at] + dice.choice(NOISE) + text[at:]
    return text


def test_rules_agree_with_what_bash_runs(tmp_path):
    bash, dice, tool = needs.program("bash"), random.Random(ROUNDS), Desk().bash
    setup = 'ok() { :; }; bad() { echo >>"$MARK"; }; y=bad; eval "$1"\nwait'
    mark, allowed, caught, missed = tmp_path / "mark", 0, 0, []
    for _ in range(ROUNDS):
        command = script(dice)
        use = ToolUse("id", tool, {"command": command}, {"command": command}, Context())
        is_allowed = allows([Rule("bash(ok *)", "")], use)
        if Rule("bash(bad *)", "").catches(use) and not is_allowed:
            caught += 1
            continue
        allowed += is_allowed
        environment = {"PATH": str(tmp_path / "none"), "MARK": str(mark)}
        subprocess.run(
            [bash, "-c", setup, "-", command],
            env=environment,
            capture_output=True,
            input=b"",
            timeout=30,
        )
        if mark.exists() or (is_allowed and any(tmp_path.iterdir())):
            missed.append(command)
        for file in tmp_path.iterdir():
            file.unlink()
    assert not missed, "\n".join(map(repr, sorted(missed, key=len)))
    assert allowed > ROUNDS // 50
    assert ROUNDS // 10 < caught < ROUNDS * 0.9


def judged(command):
    """Whether a rule for `ok` allows it, and whether one for `bad` catches it."""
    use = ToolUse("id", Desk().bash, {"command": command}, {"command": command}, Context())
    return allows([Rule("bash(ok *)", "")], use), Rule("bash(bad *)", "").catches(use)


@pytest.mark.parametrize(
    "command",
    [
        "ok &>/dev/null bad",
        "ok a &>>f 2>&1 bad",
        "> \\\n f bad",
        "2\\\n>f bad",
        "{fd}>f bad",
        "{fd}>/dev/null bad",
        "ok <\\\n<E\n'\nE\nbad\n#'",
    ],
)
def test_a_redirection_hides_no_command(command):
    assert judged(command) == (False, True)


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("ok &>/dev/null && ok a", True),
        ("ok &>/dev/null # why\nok a", True),
        ("ok > \\\n f", False),
        ("ok {PATH}>/dev/null; ok", False),
        ("{ ok; }>/dev/null", False),
    ],
)
def test_only_a_redirection_that_changes_nothing_is_allowed(command, allowed):
    assert judged(command) == (allowed, False)


def test_wrappers_past_counting_are_caught_but_a_long_list_of_files_is_read():
    assert judged(("env " * 190 + "ok;") * 120) == (False, True)
    assert judged("timeout 5 ok " + f"{'a' * 100} " * 190) == (False, False)
