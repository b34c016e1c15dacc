"""Files of cases, as people type and export them."""

import pytest

from tests.cli.test_eval import evaluate


@pytest.mark.parametrize("name", ["Refund", " refund "])
def test_a_forbidden_call_is_found_however_its_name_was_typed(name):
    assert f"called {name.strip()}" in evaluate([{"prompt": "refund", "not_calls": name}]).stdout
    assert evaluate([{"prompt": "refund", "calls": name, "status": "waiting"}]).exit_code == 0


@pytest.mark.parametrize("name", ["refund.", "refund, bash", "refund()", "ref*"])
def test_what_is_no_tools_name_is_refused(name):
    result = evaluate([{"prompt": "refund", "not_calls": name}])
    assert result.exit_code == 2
    assert f'cases.jsonl:1: "{name}" is no tool' in result.stderr


def test_null_is_a_key_left_out():
    assert evaluate([{"prompt": "hi", "name": None, "contains": None}]).exit_code == 0
    assert '"prompt" is missing' in evaluate([{"prompt": None}]).stderr


def test_a_no_break_space_matches_itself():
    case = '[[case]]\nprompt = "5\\u00a0kg"\nequals = "You said 5\xa0kg"'
    assert evaluate(case).exit_code == 0
