import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from gofer._cli import main

AGENT = """
import asyncio
from gofer import Agent, GoferError, Message, Reply, Usage, configure, tool
from gofer.testing import ScriptedModel, call

configure(prices={"openai:priced": {"input": 1, "output": 0}})
together = asyncio.Barrier(3)

async def step(request):
    text = request.messages[-1].text
    if text == "meet":
        await together.wait()
    if text == "fail":
        raise GoferError("The model is down.")
    part = call("refund") if text == "refund" else f"You said {text}"
    return Reply(Message("assistant", [part], "openai:priced"), usage=Usage(500_000, 0))

agent = Agent(ScriptedModel(step, repeat=True), tools=[tool(lambda: "Paid", name="refund")])
"""


def evaluate(cases, *flags, name="cases.toml"):
    Path("agents/echo").mkdir(parents=True, exist_ok=True)
    Path("agents/echo/agent.py").write_text(AGENT)
    if not isinstance(cases, str):
        name, cases = "cases.jsonl", "\n".join(map(json.dumps, cases))
    Path(name).write_text(cases)
    arguments = ["eval", "echo", name, "--trust", *flags]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_it_prints_the_pass_rate_and_cost_and_fails_below_the_threshold():
    cases = '[[case]]\nprompt = "hi"\ncontains = "HI"\n[[case]]\nprompt = "ho"\ncontains = ["hi"]'
    result = evaluate(cases)
    assert result.stdout.splitlines() == [
        "pass  hi",
        "FAIL  ho",
        '      lacks "hi"',
        "      answer: You said ho",
        "1 of 2 passed (50.0%), $1.00",
    ]
    assert (result.exit_code, evaluate(cases, "--threshold", "0.5").exit_code) == (1, 0)


def test_each_check_can_pass_and_fail():
    pairs = [
        ("hi", "equals", "You said hi", "You said"),
        ("hi", "not_contains", "bye", "SAID"),
        ("hi", "matches", r"^You \w+", "^said"),
        ("hi", "not_calls", "refund", None),
        ("hi", "calls", [], "refund"),
        ("refund", "status", "Waiting ", "done"),
    ]
    good = [{"prompt": prompt, key: value} for prompt, key, value, _ in pairs]
    good.append({"prompt": "refund", "status": "waiting", "calls": "refund"})
    bad = [{"prompt": prompt, key: value} for prompt, key, _, value in pairs if value]
    bad += [{"prompt": "fail"}, {"prompt": "refund", "status": "waiting", "not_calls": "refund"}]
    report = json.loads(evaluate(good + bad, "--json").stdout)
    assert [case["passed"] for case in report["cases"]] == [True] * 7 + [False] * 7
    assert report["pass_rate"] == 0.5


def test_an_accent_matches_however_it_was_typed():
    word = "cafe\u0301"
    cases = [{"prompt": word, "equals": f"You said {word}", "contains": word, "matches": word}]
    cases += [{"prompt": "caf\u00e9", "not_contains": word}]
    report = json.loads(evaluate(cases, "--json").stdout)
    assert [case["passed"] for case in report["cases"]] == [True, False]


def test_cases_run_at_the_same_time():
    assert evaluate([{"prompt": "meet"}] * 3, "-j", "3").exit_code == 0


def test_a_judge_decides_and_is_paid_for_and_its_failure_is_no_pass(vendors):
    verdict = '{{"feedback": "Rude", "scores": {{"Is polite": {}}}, "block": false}}'.format
    vendors.script(verdict(2), verdict(0), "No JSON")
    cases = [{"prompt": "hi", "judge": "Is polite"}] * 3
    report = json.loads(evaluate(cases, "--judge", "claude-sonnet-4", "-j", "1", "--json").stdout)
    assert [case["passed"] for case in report["cases"]] == [True, False, False]
    assert "Rude" in report["cases"][1]["failures"][0]
    assert report["cost"] > 1.5


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.toml", "", "has no cases"),
        ("a.toml", '[[cases]]\nprompt = "a"', 'Did you mean "case"'),
        ("a.toml", '[[case]]\nprompt = "a"\ncontain = "b"', 'case 1: unknown key "contain"'),
        ("a.toml", '[[case]]\nname = "a"', "prompt"),
        ("a.toml", '[[case]]\nprompt = "a"\ncontains = ""', "contains has an empty text"),
        ("a.toml", '[[case]]\nprompt = "a"\nmatches = "("', "no regular expression"),
        ("a.toml", '[[case]]\nprompt = "a"\nstatus = "don"', 'Did you mean "done"'),
        ("a.jsonl", '{"prompt": "a"}\n\n{"prompt"', "a.jsonl:3"),
        ("a.jsonl", "[" * 100_000, "a.jsonl:1"),
    ],
    ids=range(9),
)
def test_a_wrong_file_is_explained(name, text, words):
    result = evaluate(text, name=name)
    assert result.exit_code == 2
    assert words in result.stderr
