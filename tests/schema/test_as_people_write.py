"""Signatures and values in the forms that people and models really use."""

import dataclasses
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, TypedDict, Unpack

import fastapi
import msgspec
import pydantic
import pytest
import typing_extensions

from gofer import tool
from gofer.errors import InvalidValue, UsageError
from gofer.schema import Shape


class Note(pydantic.BaseModel):
    text: str


class Ticket(pydantic.BaseModel):
    text: str
    level: int

    @pydantic.field_validator("level")
    @classmethod
    def known(cls, level):
        assert level < 4, "no such level"
        return level


class Short(pydantic.BaseModel):
    items: list[Note]


class Long(pydantic.BaseModel):
    items: list[Ticket]


class Price(msgspec.Struct):
    amount: Decimal


class Offer(msgspec.Struct):
    amount: Decimal
    until: date


TICKET = {"text": "a", "level": 2}


@pytest.mark.parametrize(
    ("kind", "data", "value"),
    [
        (Note | Ticket, TICKET, Ticket(**TICKET)),
        (Ticket | Note, {"text": "a"}, Note(text="a")),
        (Note | Ticket | None, {"text": "a", "level": "2"}, Ticket(**TICKET)),
        (Note | Ticket, {"text": "a", "other": 1}, Note(text="a")),
        (Short | Long, {"items": [TICKET]}, Long(items=[TICKET])),
        (list[Note] | list[Ticket], [TICKET], [Ticket(**TICKET)]),
        (Note | dict[str, Any], TICKET, TICKET),
        (Price | Offer, {"amount": "1", "until": "2030-01-02"}, Offer(1, date(2030, 1, 2))),
        (datetime | date, "2030-01-02", date(2030, 1, 2)),
        (date | datetime, "2030-01-02T10:00", datetime(2030, 1, 2, 10)),
        (datetime, "2030-01-02 10:00z", datetime(2030, 1, 2, 10, tzinfo=UTC)),
        (datetime, "2030-01-02", datetime(2030, 1, 2)),
        (time, "9:30", time(9, 30)),
        (Decimal, 19.99, Decimal("19.99")),
        (Decimal | None, 20, Decimal(20)),
        (list[Price], [{"amount": 0.1}], [Price(Decimal("0.1"))]),
    ],
    ids=str,
)
def test_a_value_becomes_the_type_that_fits_it_best(kind, data, value):
    parsed = Shape(kind).parse(data)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        (Note | Ticket, {"text": "a", "level": 9}, "no such level"),
        (datetime, "2030-01-02+02:00", "such as 2030-01-31T10:00"),
        (datetime, "01/02/2030", "such as"),
        (time, "10", "such as 14:30"),
        (Decimal, True, "expected string"),
        (dict[int, str], {"x": "a"}, "x: expected integer"),
        (Note, {"text": {"a": 1}}, "expected string"),
    ],
    ids=str,
)
def test_a_value_is_refused_rather_than_cut_down_or_guessed(kind, data, message):
    with pytest.raises(InvalidValue, match=message):
        Shape(kind).parse(data)


class Search(TypedDict):
    since: date
    limit: NotRequired[int]


class Backported(typing_extensions.TypedDict):
    since: date
    limit: NotRequired[int]


@pytest.mark.parametrize(
    "hint", [Unpack[Search], "Unpack[Search]", typing_extensions.Unpack[Backported]], ids=str
)
def test_unpacked_keywords_are_parameters(hint):
    def find(word: str, **more: hint):
        """Find.

        Args:
            since: The first day.
        """

    made = tool(find)
    assert made.input_schema["required"] == ["word", "since"]
    assert made.input_schema["properties"]["since"]["description"] == "The first day."
    given = {"word": "a", "since": "2030-01-02"}
    assert made.parse(given) == {"word": "a", "since": date(2030, 1, 2)}
    with pytest.raises(InvalidValue, match='unknown key "page"'):
        made.parse(given | {"page": 1})


def test_other_keywords_are_built_and_unpack_needs_a_typed_dict():
    def plan(count: int = 1, **days: date): ...
    def wrong(**days: Unpack[Note]): ...

    assert tool(plan).parse({"a": "2030-01-02"}) == {"count": 1, "a": date(2030, 1, 2)}
    with pytest.raises(UsageError, match="Unpack takes a TypedDict"):
        tool(wrong)


def test_a_default_inside_a_field_reaches_the_function():
    def find(
        a: Annotated[int, pydantic.Field(default=1)],
        needed: int = pydantic.Field(default=...),
        b: int = pydantic.Field(default=2, ge=0),
        c: list[int] = dataclasses.field(default_factory=list),  # noqa: B008
        d: int = msgspec.field(default=4),
        e: int = fastapi.Query(5),
        f: int | None = dataclasses.field(default=None),
    ): ...

    made = tool(find)
    assert made.input_schema["required"] == ["needed"]
    filled = {"needed": 0, "a": 1, "b": 2, "c": [], "d": 4, "e": 5, "f": None}
    assert made.parse({"needed": 0}) == filled
    assert made.parse({"needed": 0})["c"] is not made.parse({"needed": 0})["c"]

    @dataclasses.dataclass
    class Page:
        size: int = pydantic.Field(default=10, le=50)

    assert Shape(Page).parse({}).size == 10


def test_string_annotations_find_the_types_of_a_class_and_of_a_closure():
    class Shop:
        @dataclasses.dataclass
        class Item:
            name: str

        @tool
        def add(self, item: "Item"): ...

    def factory():
        @dataclasses.dataclass
        class Line:
            name: str

        def add(item: "Line"):
            return isinstance(item, Line)

        return add

    assert Shop().add.parse({"item": {"name": "a"}}) == {"item": Shop.Item("a")}
    add = factory()
    assert add(**tool(add).parse({"item": {"name": "a"}}))


def test_an_object_sent_for_a_document_becomes_its_json():
    def save(path: str, content: str, text: str | dict = "", value: Literal["a"] = "a"): ...

    made = tool(save)
    for document in ({"name": "café"}, {}, [{"id": 1}]):
        parsed = made.parse({"path": "a", "content": document, "text": {"a": 1}})
        assert json.loads(parsed["content"]) == document and parsed["text"] == {"a": 1}
    for wrong in ({"path": {"a": 1}}, {"content": ["one", "two"]}, {"value": {"a": 1}}):
        with pytest.raises(InvalidValue, match=f"^{next(iter(wrong))}: "):
            made.parse({"path": "a", "content": "b"} | wrong)
