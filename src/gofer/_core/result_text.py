"""A tool's return value as the text that the model reads: all of it, or an error."""

import dataclasses
import inspect
import math
import re
import sys
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from types import MemberDescriptorType, ModuleType
from typing import Any

import msgspec

from gofer._core.codec import dumps
from gofer._secrets import MASK, looks_secret, mask
from gofer.errors import InvalidValue

# An iterator may never end, so it is read only up to these.
MAX_ITEMS, MAX_CHARACTERS = 100_000, 50_000_000
# How libraries give their data whole: polars, Arrow, NumPy and PyTorch, SQLAlchemy, SDKs' models.
_EXPORT_METHODS = ("to_dicts", "to_pylist", "tolist", "_asdict", "model_dump", "to_dict")
_LISTS, _MAPPINGS = (list, tuple, set, frozenset), (dict, Mapping)
_CHANGED_BY_JSON = re.compile(r'["\\]|[^ -~]')


def result_text(value: Any) -> str:
    """Text as it is, None as no text, and anything else as JSON; raises `InvalidValue`.

    An iterator or a query is read here, so call this on the thread that made the value.
    """
    if isinstance(value, str):
        return str.__str__(value)  # of a text Enum, its value
    if value is None:
        return ""
    try:
        if isinstance(value, bytes):
            return value.decode()
        return _Writer(exact=False).json(value)
    except RecursionError:
        return "The call succeeded, but its result contains itself or nests too deeply to show."
    except UnicodeDecodeError:
        problem = "it is binary data. Return it as Media, with its type."
    except InvalidValue as error:
        problem = str(error)
    raise InvalidValue(f"The tool ran, but its result cannot be shown: {problem}")


def json_text(value: Any) -> str:
    """JSON that `Shape(its type).parse` reads back, with secrets masked; raises `InvalidValue`.

    Unlike `result_text`, it quotes text, and leaves out fields that a class computes itself.
    """
    try:
        return _Writer(exact=True).json(value)
    except RecursionError:
        problem = "it contains itself or nests too deeply."
    except InvalidValue as error:
        problem = str(error)
    raise InvalidValue(f"The value cannot be stored: {problem}")


class _Writer:
    """Turns one value into JSON data."""

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._characters = 0

    def json(self, value: Any) -> str:
        return dumps(self._data(value)).decode()

    def _data(self, value: Any) -> Any:
        if value is None or type(value) in (int, bool):
            return value
        if type(value) is str:
            return self._text(value)
        if isinstance(value, Enum):
            return self._data(value.value)
        if isinstance(value, str):
            return self._data(str.__str__(value))
        if isinstance(value, float):
            return self._number(float(value))
        if isinstance(value, _LISTS):
            return [self._data(item) for item in value]
        if isinstance(value, _MAPPINGS):
            data = {self._key(key): self._data(item) for key, item in value.items()}
            if len(data) < len(value):  # 1 and "1", or a header that is repeated
                return [self._data(pair) for pair in value.items()]
            return data
        if isinstance(value, Iterator):
            return self._items(value)
        return self._data(self._simpler(value))

    def _text(self, text: str) -> str:
        self._characters += len(text)
        # A result's text is masked as a whole later, which misses a secret that JSON has escaped.
        return mask(text) if self._exact or _CHANGED_BY_JSON.search(text) else text

    def _key(self, key: Any) -> str:
        data = self._data(key)
        return data if isinstance(data, str) else dumps(data).decode()

    def _number(self, number: float) -> float | str | None:
        if math.isfinite(number):
            return number
        if self._exact:
            raise InvalidValue(f"JSON has no number {number}. Use None.")
        return None if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"

    def _simpler(self, value: Any) -> Any:
        """A value that is one step nearer to JSON data."""
        if _is_code(value):
            raise InvalidValue(f"{value.__name__} is code, not data. Return what it gives.")
        if _is_a(value, "pydantic", "BaseModel"):
            return self._pydantic_data(value)
        if _is_a(value, "pandas", "DataFrame", "Series"):
            return _table(value)
        if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
            return None
        if _is_a(value, "numpy", "ndarray", "generic") and value.dtype.kind in "mM":
            return value.astype(str).tolist()  # else times become counts of nanoseconds
        if dataclasses.is_dataclass(value):
            names = [f.name for f in dataclasses.fields(value) if f.init or not self._exact]
            found = ((name, getattr(value, name, msgspec.UNSET)) for name in names)
            return {name: item for name, item in found if item is not msgspec.UNSET}
        if isinstance(value, date | time):
            return value.isoformat().replace("+00:00", "Z")
        if isinstance(value, timedelta):  # msgspec refuses a subclass, such as that of pandas
            return msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds))
        if isinstance(value, int):
            return int(value)
        if isinstance(value, msgspec.Raw):
            return msgspec.json.decode(value)
        is_attrs = (attr := sys.modules.get("attr")) is not None and attr.has(type(value))
        if is_attrs or isinstance(value, msgspec.Struct | bytes | bytearray | memoryview):
            return msgspec.to_builtins(value, enc_hook=self._data)
        return _contents(value)

    def _pydantic_data(self, model: Any) -> Any:
        options = {"by_alias": True, "round_trip": True} if self._exact else {}
        try:
            data = model.model_dump(mode="json", **options)
        except ValueError:  # it holds a type that pydantic cannot write
            data = model.model_dump(**options)
        return _with_input_names(model, data) if self._exact else data

    def _items(self, source: Iterator[Any]) -> list[Any]:
        items = []
        for item in source:
            items.append(self._data(item))
            if len(items) > MAX_ITEMS or self._characters > MAX_CHARACTERS:
                raise InvalidValue(
                    f"it has over {MAX_ITEMS:,} items or {MAX_CHARACTERS:,} characters. "
                    "Return one page of it."
                )
        return items


def _contents(value: Any) -> Any:
    """What an object of any other class holds."""
    kind: Any = type(value)
    if _is_a(value, "django.db.models", "Model"):
        return _attributes(value, [field.attname for field in value._meta.concrete_fields])
    for name in _EXPORT_METHODS:
        if callable(export := getattr(kind, name, None)):
            return export(value)
    if callable(getattr(kind, "keys", None)):  # a row of sqlite3 or asyncpg
        names = list(value.keys())
        if len(set(names)) < len(names):  # a join may repeat a column
            return list(zip(names, value, strict=True))
        return {name: value[name] for name in names}
    if kind.__str__ is not object.__str__ and " at 0x" not in (text := str(value)):
        return text
    if inspect.isawaitable(value):
        raise InvalidValue(f"a {kind.__name__} was not awaited.")
    if isinstance(value, Iterable):
        return iter(value)
    if isinstance(value, AsyncIterable):
        raise InvalidValue("it is an async iterator. Return [item async for item in ...].")
    if names := _public_names(value):
        attributes = _attributes(value, names)
        if any(map(_is_code, attributes.values())):  # as in a connection or a client
            raise InvalidValue(f"a {kind.__name__} holds code. Return text, a list or a dict.")
        return attributes
    if not re.search(r"^<| at 0x|\.\.\.", text := repr(value)):
        return text
    raise InvalidValue(f"a {kind.__name__} has no public data. Return text, a list or a dict.")


def _is_code(value: Any) -> bool:
    return isinstance(value, type | ModuleType) or inspect.isroutine(value)


def _is_a(value: Any, module: str, *classes: str) -> bool:
    """`isinstance` for a library's classes, without importing the library."""
    library = sys.modules.get(module)  # another thread may be halfway through importing it
    return any(isinstance(value, getattr(library, name, ())) for name in classes)


def _table(table: Any) -> dict[str, Any]:
    """A pandas DataFrame or Series. The index is a column too, unless it only counts the rows."""
    frame = table.to_frame() if table.ndim == 1 else table
    if frame.index.names != [None] or list(frame.index) != list(range(len(frame))):
        frame = frame.reset_index(allow_duplicates=True)
    return {"columns": list(frame.columns), "rows": list(frame.itertuples(index=False, name=None))}


def _public_names(value: Any) -> list[str]:
    """An object's attributes, slots and properties."""
    names = list(getattr(value, "__dict__", ()))
    for base in type(value).__mro__:
        names += [
            n for n, m in vars(base).items() if isinstance(m, property | MemberDescriptorType)
        ]
    return [name for name in names if not name.startswith("_")]


def _attributes(value: Any, names: Iterable[str]) -> dict[str, Any]:
    """Nobody chose these for a model's eyes, so text under a name like `password` is masked."""
    found = {name: getattr(value, name, None) for name in names}
    return {
        name: MASK if item and isinstance(item, str | bytes) and looks_secret(name) else item
        for name, item in found.items()
    }


def _with_input_names(value: Any, data: Any) -> Any:
    """A pydantic model's dump under the names that it reads, which may not be those it writes."""
    if _is_a(value, "pydantic", "RootModel"):
        return _with_input_names(value.root, data)
    if isinstance(value, list | tuple) and isinstance(data, list) and len(value) == len(data):
        return list(map(_with_input_names, value, data))
    if isinstance(value, dict) and isinstance(data, dict) and len(value) == len(data):
        return dict(zip(data, map(_with_input_names, value.values(), data.values()), strict=True))
    if not (_is_a(value, "pydantic", "BaseModel") and isinstance(data, dict)):
        return data
    renamed, rest = {}, dict(data)
    for name, field in type(value).model_fields.items():
        if (written := field.serialization_alias or name) in rest:
            alias = field.validation_alias
            alias = alias.choices[0] if _is_a(alias, "pydantic", "AliasChoices") else alias
            read = alias if isinstance(alias, str) else name
            renamed[read] = _with_input_names(getattr(value, name), rest.pop(written))
    return renamed | rest
