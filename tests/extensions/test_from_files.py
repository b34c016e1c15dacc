"""Policy, budgets and prices as users type them, through the real command."""

import json
from pathlib import Path

from gofer.testing import call
from tests.support.command import gofer
from tests.support.vendors import vendors as vendors

DEFINITION = """
model = "openai-chat:house-model"
tools = ["write"]

[approval]
allow = ["write(docs/*)"]
deny = ["write(*.lock)"]

[budget]
usd = 0.5
"""


def project(prices):
    Path("agents/scribe").mkdir(parents=True)
    Path("agents/scribe/instructions.md").write_text("Write.")
    Path("agents/scribe/agent.toml").write_text(DEFINITION)
    Path("gofer.toml").write_text(prices)


def test_rules_hold_and_another_process_approves(vendors):
    project("[prices]\nhouse-model = { input = 1, output = 2 }")
    paths = ["docs/a.md", "docs/a.lock", "b.md"]
    vendors.script([call("write", path=path, content="Hi") for path in paths], "Done")
    waiting = gofer("run", "scribe", "Go", "--session", "s", "--trust")
    assert waiting.returncode == 3, waiting.stderr
    assert [Path(path).exists() for path in paths] == [True, False, False]
    done = gofer("approve", "s", "--trust", "--json")
    assert (done.returncode, Path("b.md").read_text()) == (0, "Hi")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert events[-1]["status"] == "done"


def test_a_money_cap_ends_the_command_with_its_own_status(vendors):
    project("[prices]\nhouse-model = { input = 100_000, output = 2 }")
    vendors.script(call("write", path="docs/a.md", content="Hi"))
    stopped = gofer("run", "scribe", "Go", "--trust")
    assert stopped.returncode == 4
    assert "budget of $0.5" in stopped.stderr


def test_a_money_cap_without_a_price_is_a_usage_error(vendors):
    project("")
    refused = gofer("run", "scribe", "Go", "--trust")
    assert (refused.returncode, vendors.requests) == (2, [])
    assert "[prices]" in refused.stderr
