"""What agent.toml and `[agents.NAME]` may say, and how such layers add up."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct

from gofer._config.settings import Table, check, merge, origins
from gofer._util.textfile import read_toml, shown

Layer = tuple[str, Table]  # where the values come from, and the values
_Count = Annotated[int, Meta(ge=1)]


class _Options(Struct, kw_only=True):
    """The model options that are common enough to stand outside `[options]`."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    max_tokens: _Count | None = None
    thinking: bool | int | str | Table | None = None
    reasoning_effort: str | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None


class Definition(_Options, kw_only=True, forbid_unknown_fields=True):
    name: str | None = None
    description: str | None = None
    instructions: str | None = None
    model: str | None = None
    provider: str | None = None
    fallback: str | list[str] | None = None
    tools: list[str] | None = None
    skills: list[str] | None = None
    handoffs: list[str] | None = None
    approval: str | bool | Table | None = None
    max_turns: _Count | None = None
    parallel_tools: bool | None = None
    tool_timeout: Annotated[float, Meta(gt=0)] | None = None
    schedule: str | Table | None = None
    workspace: str | None = None
    output: str | Table | None = None
    budget: Table | None = None
    compactor: bool | Table | None = None
    evaluator: Table | None = None
    config: Table | None = None
    options: Table | None = None


def file_layer(path: str) -> Layer:
    return _layer(shown(path), read_toml(path))


def settings_layers(name: str) -> list[Layer]:
    return [_layer(f"{where} [agents.{name}]", data) for where, data in origins(f"agents.{name}")]


def _layer(where: str, data: Table) -> Layer:
    check(data, Definition, where)
    return where, with_options(data)


def with_options(values: Mapping[str, Any]) -> Table:
    """Move `temperature` and the like into `options`, and drop what is None."""
    result = {key: value for key, value in values.items() if value is not None}
    if options := {key: result.pop(key) for key in _Options.__struct_fields__ if key in result}:
        result["options"] = {**result.get("options", {}), **options}
    return result


def add_up(layers: list[Layer]) -> tuple[Table, dict[str, str]]:
    """The values in force, and where each came from. Later layers win."""
    values: Table = {}
    places: dict[str, str] = {}
    for where, layer in layers:
        if "model" in layer and "model" in values:
            values.pop("provider", None)  # it was named for the other model
        for key, value in layer.items():
            values[key] = _combine(key, values[key], value) if key in values else value
            places[key] = where
    return values, places


def _combine(key: str, lower: Any, upper: Any) -> Any:
    if key == "approval":
        # A new mode keeps the rules, and new rules keep the mode.
        pair = [side if isinstance(side, Mapping) else {"mode": side} for side in (lower, upper)]
        merged = {**pair[0], **pair[1]}
        return merged["mode"] if merged.keys() == {"mode"} else merged
    tables = isinstance(lower, dict) and isinstance(upper, dict)
    return merge(lower, upper) if tables and key not in ("output", "schedule") else upper


def summary(instructions: object) -> str:
    """The first sentence of a prompt, for an agent with no description."""
    lines = [line.strip() for line in str(instructions or "")[:2000].split("\n")]
    first = next((line for line in lines if line and not line.startswith(("#", "---"))), "")
    return re.split(r"(?<=[.!?])\s", first)[0][:200]
