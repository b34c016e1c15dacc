import copy
import json
import socket

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gofer import schema as s
from gofer import tool
from gofer.errors import InvalidValue, UsageError
from gofer.schema import Shape

ORDER = s.object(
    {
        "count": s.optional(s.integer(minimum=1)),
        "gift": s.optional(s.boolean()),
        "lines": s.optional(s.array(s.ref("line"))),
        "speed": s.optional(s.enum(["slow", "fast"])),
        "code": s.optional(s.any_of(s.string(), s.integer())),
        "note": s.optional(s.nullable(s.string())),
    },
    definitions={"line": s.object({"price": s.number()})},
)


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"count": "3"}, {"count": 3}),
        ({"gift": "False"}, {"gift": False}),
        ({"lines": '[{"price": "1.5"}]'}, {"lines": [{"price": 1.5}]}),
        ({"lines": ['{"price": 2}']}, {"lines": [{"price": 2}]}),
        ({"speed": "Fast"}, {"speed": "fast"}),
        ({"count": None, "note": None}, {"note": None}),
        ({"code": "3", "note": "null", "count": "3"}, {"code": "3", "note": "null", "count": 3}),
        ('{"count": 2}', {"count": 2}),
    ],
)
def test_a_slip_with_one_reading_is_mended(sent, meant):
    before = copy.deepcopy(sent)
    assert Shape(ORDER).parse(sent) == meant
    assert sent == before


@pytest.mark.parametrize(
    "sent",
    [{"count": "three"}, {"count": "1,000"}, {"count": "0"}, {"gift": 1}, {"lines": "a, b"}],
)
def test_a_slip_with_no_clear_reading_is_refused(sent):
    with pytest.raises(InvalidValue, match=f"^{next(iter(sent))}: "):
        Shape(ORDER).parse(sent)


def test_an_integer_arrives_as_an_int():
    parsed = Shape(ORDER).parse({"count": 3.0, "lines": [{"price": 2.0}]})
    assert repr(parsed) == "{'count': 3, 'lines': [{'price': 2.0}]}"


def test_a_functions_arguments_are_mended_too():
    def ship(ids: list[int], fast: bool = True): ...

    assert tool(ship).parse({"ids": '["1", 2]', "fast": None}) == {"ids": [1, 2], "fast": True}


def test_every_problem_is_told_at_once_and_briefly():
    with pytest.raises(InvalidValue) as error:
        Shape(ORDER).parse({"count": "x" * 100_000, "speed": "warp", "colour": 1})
    assert all(word in str(error.value) for word in ("count:", '"slow", "fast"', '"colour"'))
    assert len(str(error.value)) < 1000


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        (
            {"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False},
            {"a": 1},
            {"b": 1},
        ),
        ({"oneOf": [{"minimum": 1}, {"maximum": 5}]}, 9, 3),
        ({"not": {"const": "x"}}, "y", "x"),
        ({"type": "array", "contains": {"const": 1}, "uniqueItems": True}, [1, 2], [1, 1]),
        ({"type": "object", "additionalProperties": False}, {}, {"a": 1}),
        ({"propertyNames": {"enum": ["a"]}}, {"a": 1}, {"b": 1}),
        ({"$defs": {"a": {"$anchor": "n", "type": "null"}}, "$ref": "#n"}, None, 1),
    ],
)
def test_a_hand_written_schema_is_enforced_in_full(schema, right, wrong):
    assert Shape(schema).parse(right) == right
    with pytest.raises(InvalidValue):
        Shape(schema).parse(wrong)


def test_no_reference_is_fetched(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.json"
        for address in (url, (tmp_path / "other.json").as_uri()):
            with pytest.raises(UsageError, match="fetches no references"):
                Shape({"$ref": address}).check()
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_wrong_schema_is_reported_as_such():
    shape = Shape({"type": "object", "properties": {"a": {"type": "str"}}})
    with pytest.raises(UsageError, match=r"not valid: properties\.a\.type"):
        shape.check()
    with pytest.raises(InvalidValue, match="Schema is not valid"):
        shape.parse({})


def test_a_slip_in_a_schemas_notes_leaves_its_rules_in_force():
    title = {"type": "string", "description": None, "examples": "Dune", "default": object()}
    shape = Shape({"type": "object", "properties": {"title": title}, "required": ["title"] * 2})
    assert shape.parse({"title": "a"}) == {"title": "a"}
    with pytest.raises(InvalidValue, match="title: expected string"):
        shape.parse({"title": 1})


def test_half_of_a_surrogate_pair_is_still_text():
    assert Shape(str).parse("\ud83d") == "\ud83d"
    assert Shape(dict[str, int]).parse({"\udc80": 1}) == {"\udc80": 1}


def test_the_builder_requires_and_closes_by_default():
    built = s.object({"a": s.string("A.", max_length=3), "b": s.integer(default=1)})
    assert json.loads(json.dumps(built)) == {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "a": {"type": "string", "maxLength": 3, "description": "A."},
            "b": {"type": "integer", "default": 1},
        },
        "required": ["a"],
    }
    with pytest.raises(UsageError, match='Did you mean "max_length"'):
        s.string(maxlength=3)


def test_conditions_require_other_properties():
    fields = {"pay": s.enum(["card", "cash"]), "card": s.optional(s.string())}
    shape = Shape(s.object(fields, conditions=[s.when({"pay": "card"}, then=["card"])]))
    assert shape.parse({"pay": "cash"}) == {"pay": "cash"}
    with pytest.raises(InvalidValue, match='"card" is missing'):
        shape.parse({"pay": "card"})


def test_a_nested_objects_definitions_still_resolve():
    shape = Shape(s.object({"orders": s.array(ORDER)}))
    with pytest.raises(InvalidValue, match=r"orders\[0\]\.lines\[0\]: \"price\" is missing"):
        shape.parse({"orders": [{"lines": [{}]}]})
    assert "$defs" in ORDER


KEYS = st.sampled_from("abc")
WORDS = st.sampled_from(["a", "A", "1", "1.0", "true", "null", "[1]", '{"a": "1"}', ""])
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([0.5, 1.0]) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
SCHEMAS = st.recursive(
    st.sampled_from(
        [{}, s.string(), s.integer(), s.number(maximum=1), s.boolean(), s.enum(["a"]), s.enum([1])]
    ),
    lambda inner: (
        st.builds(s.array, inner)
        | st.builds(s.any_of, inner, inner)
        | st.builds(s.one_of, inner, inner)
        | st.builds(s.nullable, inner)
        | st.builds(
            s.object,
            st.dictionaries(KEYS, inner | st.builds(s.optional, inner), max_size=2),
            additional_properties=st.booleans() | inner,
        )
    ),
    max_leaves=4,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(SCHEMAS, st.lists(DATA, min_size=5, max_size=5))
def test_what_is_returned_is_valid_and_what_was_valid_is_unchanged(schema, values):
    shape, validator = Shape(schema), jsonschema_rs.validator_for(schema)
    for value in values:
        try:
            parsed = shape.parse(value)
        except InvalidValue as error:
            assert not validator.is_valid(value) and "plain JSON" not in str(error)
        else:
            assert validator.is_valid(parsed)
            assert parsed == value or not validator.is_valid(value)


LINES = ["Args:", "Parameters", "-----", "a: b", "    c", "", ":param a: b", ":param :", "a, : b"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(LINES), max_size=8))
def test_any_docstring_keeps_its_summary(lines):
    def function(a: int): ...

    function.__doc__ = "\n".join(["Summary.", "", *lines])
    assert tool(function).description.startswith("Summary.")
