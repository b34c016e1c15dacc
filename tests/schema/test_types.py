import enum
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal, NewType, NotRequired, TypedDict
from uuid import UUID

import jsonschema_rs
import msgspec
import pydantic
import pytest

from gofer import Agent, Context, tool
from gofer.errors import InvalidValue, UsageError
from gofer.schema import Shape
from gofer.testing import ScriptedModel, call


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Cat:
    """A cat.

    Attributes:
        lives: How many are left.
    """

    lives: int = 9
    toys: list[str] = field(default_factory=list)

    def __post_init__(self):
        if self.lives > 9:
            raise ValueError("no cat has that many lives")


@dataclass
class Dog:
    tricks: list[Colour]


@dataclass
class Tree:
    value: int
    children: "list[Tree]" = field(default_factory=list)


class Filter(TypedDict):
    since: date
    limit: "NotRequired[int]"


class Address(pydantic.BaseModel):
    title: str
    zip: int = pydantic.Field(ge=1000, alias="zipCode")

    @pydantic.field_validator("title")
    @classmethod
    def not_nowhere(cls, value):
        assert value != "nowhere", "that is no place"
        return value


class Person(pydantic.BaseModel):
    home: Address
    friends: list["Person"] = []


class Circle(msgspec.Struct, tag=True):
    radius: float
    file: Path | None = None


class Square(msgspec.Struct, tag=True, rename="camel"):
    side_length: float


HOME = {"title": "Main St", "zipCode": 1234}
VALUES = [
    (int, 3.0, 3),
    (float, 3, 3.0),
    (int | float, 3, 3),
    (str | None, None, None),
    (Colour, "red", Colour.RED),
    (Literal["a", 1, None], 1, 1),
    (Literal[Colour.BLUE], "blue", Colour.BLUE),
    (Path, "a/b", Path("a/b")),
    (list[Path] | Path, ["a"], [Path("a")]),
    (set[int], [1, 1], {1}),
    (tuple[int, Colour], [1, "red"], (1, Colour.RED)),
    (tuple[str, ...], ["a"], ("a",)),
    (dict[int, Cat], {"1": {}}, {1: Cat()}),
    (dict[Colour, int], {"red": 1}, {Colour.RED: 1}),
    (dict, {"a": [1]}, {"a": [1]}),
    (datetime, "2024-01-02T03:04:05", datetime(2024, 1, 2, 3, 4, 5)),
    (UUID, "0" * 8 + "-0000" * 3 + "-" + "0" * 12, UUID(int=0)),
    (Decimal, "1.10", Decimal("1.10")),
    (NewType("Id", int), 4, 4),
    (Cat | Dog, {"tricks": ["blue"]}, Dog([Colour.BLUE])),
    (Cat | Dog | None, {"lives": 2}, Cat(2)),
    (Tree, {"value": 1, "children": [{"value": 2}]}, Tree(1, [Tree(2)])),
    (tuple[Tree, Tree], [{"value": 1}, {"value": 2}], (Tree(1), Tree(2))),
    (Filter, {"since": "2024-01-02"}, {"since": date(2024, 1, 2)}),
    (Address | Cat, HOME, Address(**HOME)),
    (list[Person], [{"home": HOME}], [Person(home=HOME)]),
    (
        Person,
        {"home": HOME, "friends": [{"home": HOME}]},
        Person(home=HOME, friends=[{"home": HOME}]),
    ),
    (Circle | Square, {"type": "Square", "sideLength": 2}, Square(2.0)),
    (Circle, {"type": "Circle", "radius": 1, "file": "x"}, Circle(1.0, Path("x"))),
    (Any, {"a": None}, {"a": None}),
]


@pytest.mark.parametrize(("kind", "data", "value"), VALUES, ids=str)
def test_data_that_fits_the_schema_becomes_a_value_of_the_type(kind, data, value):
    shape = Shape(kind)
    assert jsonschema_rs.is_valid(shape.schema, data)
    parsed = shape.parse(data)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        (int, True, "expected integer, got true"),
        (int, "3.5", "expected integer"),
        (str, 5, "expected string, got 5"),
        (Colour | None, "green", '"green" is not one of: "red", "blue"'),
        (list[Dog], [{"tricks": ["red", "pink"]}], r"\[0\].tricks\[1\]: .*one of"),
        (Cat, {"life": 1}, 'unknown key "life". The keys are: lives, toys'),
        (Dog | None, {}, '"tricks" is missing'),
        (Cat, {"lives": 10}, "no cat has that many lives"),
        (Filter, {"since": "yesterday"}, "since: .*date"),
        (Address, {"title": "nowhere", "zipCode": 1234}, "title: .*that is no place"),
        (Address, {"title": "x", "zipCode": 1}, "zipCode: .*1000"),
        (Circle | Square, {"type": "Square"}, '"sideLength" is missing'),
        (Annotated[int | None, msgspec.Meta(ge=1)], 0, "minimum of 1"),
        (Annotated[list[int], msgspec.Meta(max_length=1)], [1, 2], "more than 1 item"),
        (Annotated[str, pydantic.Field(pattern="^a")], "b", "does not match"),
        (tuple[int, int], [1], "less than 2"),
        pytest.param(int, object(), "not plain JSON", id="object"),
    ],
    ids=str,
)
def test_a_wrong_value_is_refused_with_its_place_and_what_is_valid(kind, data, message):
    with pytest.raises(InvalidValue, match=message):
        Shape(kind).parse(data)


def test_a_dataclass_is_written_in_place_with_its_documentation():
    assert Shape(Cat).schema == {
        "type": "object",
        "description": "A cat.",
        "properties": {
            "lives": {"type": "integer", "description": "How many are left.", "default": 9},
            "toys": {"type": "array", "items": {"type": "string"}},
        },
        "required": [],
        "additionalProperties": False,
    }
    assert "description" not in Shape(Dog).schema


def test_a_recursive_type_is_an_object_at_the_top():
    assert [Shape(kind).schema["type"] for kind in (Tree, Person)] == ["object", "object"]


def test_a_property_named_title_survives():
    assert list(Shape(Address).schema["properties"]) == ["title", "zipCode"]


def test_two_models_of_one_name_stay_apart():
    def outer(kind):
        inner = pydantic.create_model("Inner", value=(kind, ...))
        return pydantic.create_model("Outer", inner=(inner, ...))

    shape = Shape(tuple[outer(int), outer(list[str])])
    first, second = shape.parse([{"inner": {"value": 1}}, {"inner": {"value": ["a"]}}])
    assert (first.inner.value, second.inner.value) == (1, ["a"])


GOOGLE = """Find rows.

    Args:
        query (str): What to look
            for: anything.
        limit: At most this many.

    Returns:
        Rows.
    """
NUMPY = """Find rows.

    Parameters
    ----------
    query : str
        What to look
        for: anything.
    limit : int, optional
        At most this many.

    Returns
    -------
    Rows.
    """
SPHINX = """Find rows.

    :param str query: What to look
        for: anything.
    :param limit: At most this many.
    :type limit: int
    :returns: Rows.
    """


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX])
def test_parameters_are_described_from_the_docstring(docstring):
    def find(query: str, limit: int = 5): ...

    find.__doc__ = docstring
    made = tool(find)
    described = {name: p["description"] for name, p in made.input_schema["properties"].items()}
    assert described == {"query": "What to look for: anything.", "limit": "At most this many."}
    assert made.description.startswith("Find rows.\n\n") and made.description.endswith("Rows.")
    assert "limit" not in made.description


def test_annotated_text_and_pydantic_fields_describe_parameters():
    @tool
    def find(
        query: Annotated[str, "Words."], limit: int = pydantic.Field(5, ge=1, description="N.")
    ):
        pass

    assert find.input_schema["properties"]["query"]["description"] == "Words."
    assert find.input_schema["properties"]["limit"]["minimum"] == 1
    assert find.input_schema["required"] == ["query"]
    assert find.parse({"query": "a"}) == {"query": "a", "limit": 5}


def test_string_annotations_find_local_types():
    @dataclass
    class Inner:
        size: "int"

    @dataclass
    class Outer:
        inner: "Inner"

    @tool
    def use(items: "list[Outer]", context: "Context"): ...

    assert use.parse({"items": [{"inner": {"size": 1}}]}) == {"items": [Outer(Inner(1))]}


def test_what_a_partial_binds_is_hidden_from_the_model():
    def query(database: object, sql: str, password: str = ""):
        """Ask."""

    made = tool(partial(query, object(), password="hunter2"))
    assert (made.description, list(made.input_schema["properties"])) == ("Ask.", ["sql"])
    with pytest.raises(InvalidValue, match="unknown key"):
        made.parse({"sql": "x", "password": "mine"})


async def test_methods_callables_and_wrapped_functions_are_tools():
    class Shop:
        @tool
        def price(self, item: "Colour"):
            return f"price of {item.name}"

        def __call__(self, count: int):
            """Counts."""
            return count + 1

    def logged(function):
        return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @logged
    def label(**tags: int):
        return tags

    counter = tool(Shop(), name="count")
    calls = [call("price", item="red"), call("count", count="2"), call("label", a=1)]
    model = ScriptedModel(calls, "ok")
    result = await Agent(model, tools=[Shop().price, counter, label]).run("go")
    texts = [event.text for event in result.events if event.type == "tool_ended"]
    assert (texts, counter.description) == (["price of RED", "3", '{"a":1}'], "Counts.")


class Connection:
    pass


def needs_a_connection(db: list[Connection]): ...
def needs_a_missing_type(db: "Missing"): ...  # noqa: F821
def needs_a_position(db, /): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (needs_a_connection, "Connection cannot be written as JSON"),
        (needs_a_missing_type, '"Missing" is not defined'),
        (needs_a_position, "Remove the /"),
    ],
)
def test_what_cannot_be_described_is_named(function, message):
    with pytest.raises(UsageError, match=f'{function.__name__}, "db": .*{message}'):
        tool(function)


def test_making_a_tool_loads_no_validator_and_calling_it_loads_no_pydantic():
    code = (
        "import sys, gofer.schema\n"
        "assert not [m for m in sys.modules if m.startswith(('gofer._core', 'gofer.messages'))]\n"
        "from gofer import tool\n"
        "def f(a: str, b: list[int] | None = None): ...\n"
        "made = tool(f)\n"
        "assert 'jsonschema_rs' not in sys.modules\n"
        "print(made.parse({'a': 'x', 'b': [1]}), {'pydantic'} & {*sys.modules})"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output == "{'b': [1], 'a': 'x'} set()\n"
