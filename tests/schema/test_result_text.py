"""What a tool returns reaches the model whole, or as an error."""

import collections
import enum
import ipaddress
import itertools
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID

import attrs
import msgspec
import numpy
import pandas
import pydantic
import pytest

from gofer import Agent, ToolResult
from gofer._core.result_text import json_text
from gofer.errors import InvalidValue
from gofer.schema import Shape
from gofer.testing import ScriptedModel, call
from tests.schema.test_types import VALUES, Colour

T = TypeVar("T")


def shown(value):
    return json.loads(ToolResult.success(value).text)


class Account:
    def __init__(self):
        self.name, self.password, self._cents = "Ann", "hunter2", 150

    @property
    def balance(self):
        return self._cents / 100


class Slotted:
    __slots__ = ("size",)

    def __init__(self):
        self.size = 2


class Holder(pydantic.BaseModel, arbitrary_types_allowed=True):
    held: Slotted


class Box(msgspec.Struct):
    held: object


@pytest.mark.parametrize(
    ("value", "data"),
    [
        ((n * 2 for n in range(3)), [0, 2, 4]),
        ({"keys": {"a": 1}.keys(), "all": map(str, range(2))}, {"keys": ["a"], "all": ["0", "1"]}),
        (collections.deque([range(2)]), [[0, 1]]),
        (numpy.arange(2000).reshape(2, -1), [list(range(1000)), list(range(1000, 2000))]),
        ({numpy.int64(1): numpy.float32(0.5), "b": numpy.True_}, {"1": 0.5, "b": True}),
        (numpy.array(["2030-01-02"], "datetime64[ns]"), ["2030-01-02T00:00:00.000000000"]),
        ([float("nan"), float("inf")], [None, "Infinity"]),
        ({(1, 2): "a", None: "b"}, {"[1,2]": "a", "null": "b"}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        (Account(), {"name": "Ann", "password": "[secret]", "balance": 1.5}),
        (SimpleNamespace(inner=Slotted()), {"inner": {"size": 2}}),
        (Box(Holder(held=Slotted())), {"held": {"held": {"size": 2}}}),
        ([ipaddress.ip_network("10.0.0.0/8"), Path("a")], ["10.0.0.0/8", "a"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_result_is_shown_whole(value, data):
    assert shown(value) == data


def test_a_data_frame_keeps_every_row_its_index_and_its_gaps():
    frame = pandas.DataFrame({"n": range(500), "team": ["a", "b"] * 250})
    assert shown(frame)["rows"][250] == [250, "a"] and len(shown(frame)["rows"]) == 500
    counts = frame.groupby("team").n.count()
    assert shown(counts) == {"columns": ["team", "n"], "rows": [["a", 250], ["b", 250]]}
    gaps = {"at": pandas.to_datetime(["2030-01-02", None]), "n": pandas.array([1, None])}
    assert shown(pandas.DataFrame(gaps))["rows"] == [["2030-01-02T00:00:00", 1], [None, None]]


def test_database_rows_keep_their_columns():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        assert shown(db.execute("select 1 id, 'Ann' name")) == [{"id": 1, "name": "Ann"}]
        assert shown(db.execute("select 1 id, 2 id").fetchone()) == [["id", 1], ["id", 2]]


def test_a_django_query_gives_all_its_rows_with_their_fields():
    program = """
import django, django.conf
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
django.conf.settings.configure(DATABASES={"default": database})
django.setup()
from django.db import connection, models
from gofer import ToolResult
class Order(models.Model):
    cents = models.IntegerField()
    class Meta:
        app_label = "shop"
with connection.schema_editor() as editor:
    editor.create_model(Order)
Order.objects.bulk_create(Order(cents=n) for n in range(30))
print(ToolResult.success(Order.objects.all()).text)
"""
    rows = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert rows == [{"id": n + 1, "cents": n} for n in range(30)]


async def pages():
    yield 1


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (itertools.count(), "over 100,000 items"),
        (itertools.repeat("x" * 100_000), "Return one page"),
        ({"a": object()}, "object has no public data"),
        (b"\x89PNG\xff", "Return it as Media"),
        (pages(), "async iterator"),
        (shown, "shown is code"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_what_cannot_be_shown_is_an_error_that_says_the_tool_ran(value, why):
    def get():
        return value

    result = await Agent(ScriptedModel(call("get"), "ok"), tools=[get]).run("go")
    (ended,) = [event for event in result.events if event.type == "tool_ended"]
    assert ended.outcome == "failed" and "The tool ran" in ended.text and why in ended.text


@pytest.mark.parametrize("secret", ["line one\nline two", 'quoted "pass" word', "back\\slash-word"])
def test_a_secret_is_masked_before_json_escapes_it(monkeypatch, secret):
    monkeypatch.setenv("SHOP_SECRET", secret)
    assert shown({secret: [Box(f"is {secret}")]}) == {"[secret]": [{"held": "is [secret]"}]}


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    on: date


@dataclass
class Line:
    price: Decimal
    total: Decimal = field(init=False)

    def __post_init__(self):
        self.total = self.price * 2


@dataclass
class Page(Generic[T]):
    items: list[T]


@attrs.define
class Entry:
    key: str


class Named(pydantic.BaseModel, extra="forbid"):
    written: int = pydantic.Field(serialization_alias="out")
    read: int = pydantic.Field(validation_alias="in")

    @pydantic.computed_field
    def both(self) -> int:
        return self.written + self.read


class Outer(pydantic.BaseModel):
    all: dict[str, list[Named]]


NAMED = Named(**{"written": 1, "in": 2})


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *((kind, value) for kind, _, value in VALUES),
        (str, '{"a": 1}'),
        (bytes, b"\xff\x00"),
        (int, 10**30),
        (datetime, datetime(2030, 1, 2, 3, 4, 5, 6, UTC)),
        (time, time(1, 2)),
        (timedelta, timedelta(days=-1, microseconds=5)),
        (frozenset[tuple[int, str]], frozenset({(1, "a")})),
        (dict[Path, UUID], {Path("a"): UUID(int=1)}),
        (dict[tuple[int, Colour], bool], {(1, Colour.RED): True}),
        (dict[bool, dict[date, float]], {True: {date(2030, 1, 2): 0.1}}),
        (Rights, Rights.READ | Rights.WRITE),
        (Point, Point(1, date(2030, 1, 2))),
        (Line, Line(Decimal("1.10"))),
        (Page[int], Page([1])),
        (Entry, Entry("a")),
        (Outer, Outer(all={"a": [NAMED]})),
    ],
    ids=str,
)
def test_a_stored_value_reads_back_as_its_type(kind, value):
    back = Shape(kind).parse(json.loads(json_text(value)))
    assert (back, type(back)) == (value, type(value))


def test_the_model_also_sees_computed_fields():
    assert shown([Line(Decimal(1)), NAMED]) == [
        {"price": "1", "total": "2"},
        {"written": 1, "read": 2, "both": 3},
    ]


def test_a_number_that_json_lacks_is_not_stored_as_null():
    with pytest.raises(InvalidValue, match="no number nan"):
        json_text([float("nan")])
