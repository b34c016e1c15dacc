"""Makes channels from the `[channels.NAME]` tables of the settings."""

import inspect
import pkgutil
import sys
from typing import Any, Literal

from msgspec import Struct, structs

import gofer
from gofer import _plugins
from gofer._config.settings import check, project_root, settings
from gofer._config.time_phrases import reminder_settings
from gofer._config.zones import zone
from gofer._util.hints import did_you_mean
from gofer.channels._channel import Channel, name_of, set_option
from gofer.errors import UsageError


class Common(Struct):
    type: str = ""
    agent: str | None = None
    users: list[str | int] = []
    chats: list[str | int] = []
    approvers: list[str | int] = []
    groups: Literal["mention", "always"] = "mention"
    stream: bool = True
    transcription_model: str | None = None


def configured_channels() -> list[Channel]:
    """A channel for each table in the settings. None is opened yet."""
    return [_make(name, table) for name, table in settings().channels.items()]


def _make(name: str, table: Any) -> Channel:
    where = f"[channels.{name}]"
    if not isinstance(table, dict):
        raise UsageError(f"channels.{name} must be a table. Write it as {where}.")
    given = {key: table[key] for key in Common.__struct_fields__ if key in table}
    for key in ("users", "chats", "approvers"):
        if isinstance(given.get(key), str | int):
            given[key] = [given[key]]
    if "groups" in given:
        given["groups"] = str(given["groups"]).strip().lower()
        if given["groups"] not in ("mention", "always"):
            raise UsageError(f'{where}: groups is "mention" or "always".')
    common = structs.asdict(check(given, Common, where))
    _check_message_settings(common["transcription_model"], where)
    kind = _kind(common.pop("type") or name, where)
    own = {key: value for key, value in table.items() if key not in given}
    options = {key: common[key] for key in given.keys() & common.keys()}
    parameters = _parameters(kind)
    # A constructor of one's own may ask for common keys too.
    asked_for: dict[str, Any] = {
        k: v for k, v in (options | {"name": name.lower()}).items() if k in parameters
    }
    _check_own(parameters, asked_for | own, where)
    try:
        channel = kind(**asked_for | own)
        if name_of(channel) != name.lower():
            set_option(channel, "name", name.lower())
        for key in options.keys() - asked_for.keys():
            set_option(channel, key, options[key])
    except (UsageError, TypeError, ValueError) as error:
        raise UsageError(f"{where}: {error}") from None
    return channel


def _check_message_settings(transcription_model: str | None, where: str) -> None:
    """A slip in one of these would otherwise show only when it has cost someone a message."""
    try:
        if transcription_model:
            gofer.model(transcription_model)
    except UsageError as error:
        raise UsageError(f"{where} transcription_model: {error}") from None
    try:
        zone(reminder_settings().timezone)
    except UsageError as error:
        raise UsageError(f"[tools.reminders] timezone: {error}") from None


def _kind(name: str, where: str) -> type[Channel]:
    if ":" in name and (root := project_root()) and str(root) not in sys.path:
        sys.path.append(str(root))
    try:
        found = pkgutil.resolve_name(name) if ":" in name else None
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise UsageError(
            f'{where}: cannot load "{name}": {error}. Install it, or put it in the project.'
        ) from None
    found = found or _plugins.find("channels", name.lower())
    if found is None:
        hint = did_you_mean(name, _plugins.names("channels"))
        raise UsageError(f'{where}: unknown channel "{name}". {hint} Or set type = "module:Class".')
    if not (isinstance(found, type) and issubclass(found, Channel)) or inspect.isabstract(found):
        raise UsageError(f'{where}: "{name}" must be a subclass of Channel with start and send.')
    return found


def _parameters(kind: type[Channel]) -> dict[str, inspect.Parameter]:
    """Those of a class's constructor, and of the ones that it hands `**options` on to."""
    named: dict[str, inspect.Parameter] = {}
    inherited = False
    for base in kind.__mro__[: kind.__mro__.index(Channel)]:
        if "__init__" in vars(base):
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            for each in parameters:
                if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
                    # A subclass may supply what its base requires.
                    optional = inherited and each.default is each.empty
                    named.setdefault(each.name, each.replace(default=None) if optional else each)
            if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                break
            inherited = True
    return named


def _check_own(named: dict[str, inspect.Parameter], own: dict[str, Any], where: str) -> None:
    """The other keys are the class's own parameters."""
    for key, value in own.items():
        if key not in named:
            hint = did_you_mean(key, {*named, *Common.__struct_fields__})
            raise UsageError(f'{where}: unknown key "{key}". {hint}')
        if named[key].annotation in (str, str | None, int, float, bool):
            check(value, named[key].annotation, f"{where} {key}")
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in own:
            raise UsageError(f'{where}: the key "{key}" is missing.')
