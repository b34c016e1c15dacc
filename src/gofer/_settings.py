"""The settings in force."""

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gofer._hints import did_you_mean
from gofer.errors import UsageError

T = TypeVar("T")
Table = dict[str, Any]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each table is checked by the part that uses it, through `section`."""

    default_model: str | None = None
    default_provider: str | None = None
    default_max_turns: int = 50
    compactor_enabled: bool = True
    compactor_threshold: float = 0.8
    parallel_tool_execution: bool = True
    max_tool_retries: int = 2
    store: str | None = None
    aliases: dict[str, str] = {}
    providers: Table = {}
    prices: Table = {}
    agents: Table = {}
    tools: Table = {}
    mcp: Table = {}
    channels: Table = {}
    schedules: Table = {}
    memory: Table = {}
    credentials: Table = {}
    serve: Table = {}


_current = Settings()


def home() -> Path:
    return Path(os.environ.get("GOFER_HOME") or Path.home() / ".gofer")


def settings() -> Settings:
    return _current


def configure(**values: Any) -> None:
    """Set settings for this process, above those in files."""
    global _current
    _current = check({**msgspec.structs.asdict(_current), **values}, Settings, "configure()")


def reset() -> None:
    """Forget what was configured and read."""
    global _current
    _current = Settings()


def section(path: str, kind: type[T]) -> T:
    """A table such as "channels.telegram", checked against a Struct."""
    first, *rest = path.split(".", 1)
    data = getattr(settings(), first)
    return check(data.get(rest[0], {}) if rest else data, kind, f"[{path}]")


def check(data: Any, kind: type[T], where: str) -> T:
    known = getattr(kind, "__struct_encode_fields__", None)
    for key in data if known and isinstance(data, dict) else ():
        if known and key not in known:
            raise UsageError(f'{where}: unknown key "{key}". {did_you_mean(key, known)}')
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}: {error}.") from None
