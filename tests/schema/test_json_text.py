import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gofer.schema._json_text import json_values, partial_json


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("42", [42]),
        ('\ufeff{"a": 1}\r\n', [{"a": 1}]),
        ("Draft: [1, 2]. No, 2 is wrong.\n[1, 3]", [[1, 2], [1, 3]]),
        ('{"a": "}"}\n\nAdd {name} or [link](x) to it.', [{"a": "}"}]),
        ('Here:\n```JSON\n{"code": "```py\\n[1]\\n```"}\n```', [{"code": "```py\n[1]\n```"}]),
        ('It is 5" long :-[ so {"a": 1}', [{"a": 1}]),
        ('[Answer: {"a": 1}]', [{"a": 1}]),
        ('{"a": 1, ... wait.\n{"a": 2}', [{"a": 2}]),
        ("Of 3 tries:\r\n```json\r\n7\r\n```\r\n", [7]),
        ('So ```json "yes"``` and\ntrue', ["yes", True]),
        ('{"a": oops, "b": {"a": 1}}', []),
        ("{'a': [1, 2]}", []),
        ('{"a": [1], }', []),
        ('[{"a": 1}, {"a":', []),
        ("No JSON in these 5 words.", []),
    ],
)
def test_top_level_values_are_found_and_parts_of_broken_ones_are_not(text, values):
    assert json_values(text) == values


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("Let me think", None),
        ("```json\n{", {}),
        ('{"name": "Ad', {"name": "Ad"}),
        ('{"name": "Ada", "ag', {"name": "Ada"}),
        ('{"name": "Ada", "age": 3', {"name": "Ada"}),
        ('{"a": [1.5, {"b": tr', {"a": [1.5, {}]}),
        ('["x\\ud83d', ["x"]),
        ('["x\\u00', ["x"]),
        ('Draft: [1]. Final: [2, "', [2, ""]),
        ('{"a": 1}\n```\nDone.', {"a": 1}),
    ],
)
def test_an_unfinished_answer_gives_its_data_so_far(text, data):
    assert partial_json(text) == data


DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


def begins(whole, part):
    if isinstance(part, dict):
        return all(begins(whole[key], item) for key, item in part.items())
    if isinstance(part, list):
        return len(part) <= len(whole) and all(map(begins, whole, part))
    return whole.startswith(part) if isinstance(part, str) else whole == part


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(DATA, max_size=3), st.sampled_from([None, 1]), st.booleans())
def test_every_cut_of_an_answer_gives_a_beginning_of_it(data, indent, escaped):
    text = json.dumps(data, indent=indent, ensure_ascii=escaped)
    assert json_values(f"Here {{it}} is: {text} Bye.") == [data]
    for cut in range(1, len(text) + 1):
        so_far = partial_json(text[:cut])
        assert isinstance(so_far, list) and begins(data, so_far)


@pytest.mark.parametrize("unit", ["[", "{", '{"a":', "[x", '["\\', '\\"', "```", "{ ", "[1 x"])
def test_a_long_run_of_brackets_or_quotes_holds_no_value(unit):
    assert json_values(unit * 30_000) == []
