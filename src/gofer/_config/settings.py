"""The settings in force: `configure()`, then gofer.toml, then the user's config.toml."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypedDict, TypeVar, Unpack, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from gofer._secrets import configure_masking
from gofer._util import textfile
from gofer._util.hints import did_you_mean
from gofer.errors import UsageError

T = TypeVar("T")
Table = dict[str, Any]


class MaskingSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Variables whose names mislead, each as a name or a pattern such as CACHE_*."""

    secret: list[str] = []
    not_secret: list[str] = []


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each table is checked by the part that uses it, through `section`."""

    default_model: str | None = None
    default_provider: str | None = None
    default_max_turns: Annotated[int, Meta(ge=1)] = 50
    compactor_enabled: bool = True
    compactor_threshold: Annotated[float, Meta(gt=0, le=1)] = 0.8
    parallel_tool_execution: bool = True
    max_tool_retries: Annotated[int, Meta(ge=0)] = 2
    store: str | None = None
    aliases: dict[str, str] = {}
    providers: Table = {}
    models: dict[str, Table] = {}
    prices: Table = {}
    agents: dict[str, Table] = {}
    tools: dict[str, Table] = {}
    mcp: Table = {}
    channels: Table = {}
    schedules: Table = {}
    memory: Table = {}
    credentials: Table = {}
    serve: Table = {}
    masking: MaskingSettings = MaskingSettings()


class SettingsTable(TypedDict, total=False):
    """The same keys, for type checkers."""

    default_model: str | None
    default_provider: str | None
    default_max_turns: int
    compactor_enabled: bool
    compactor_threshold: float
    parallel_tool_execution: bool
    max_tool_retries: int
    store: str | None
    aliases: dict[str, str]
    providers: Table
    models: dict[str, Table]
    prices: Table
    agents: dict[str, Table]
    tools: dict[str, Table]
    mcp: Table
    channels: Table
    schedules: Table
    memory: Table
    credentials: Table
    serve: Table
    masking: Table


class _View:
    """What the files say, seen from one working directory. Each is read on first use."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.trusted = True
        self.pinned = False
        self.trusts_all = True  # a program's own `Agent.load` needs no trust

    @cached_property
    def folder(self) -> Path:
        start = Path(self.directory)
        if not any(os.path.isdir(start / name) for name in ("agents", "app/agents")):
            for folder in (start, *start.parents):
                if folder != start and not _is_ours(folder):
                    break
                if os.path.isfile(folder / "gofer.toml"):
                    return folder
                if os.path.exists(folder / ".git"):
                    break
        return start

    @cached_property
    def layers(self) -> list[tuple[str, Table]]:
        found = [textfile.entries(home()).get("config.toml")]
        if self.trusted:
            found.append(textfile.entries(self.folder).get("gofer.toml"))
        layers = [(textfile.shown(path), textfile.read_toml(path)) for path in found if path]
        for where, table in layers:
            check(table, Settings, where)
        return layers

    @cached_property
    def settings(self) -> Settings:
        values: Table = {}
        for _, table in self.layers:
            values = merge(values, table)
        found = msgspec.convert(merge(values, _configured), Settings)
        try:
            variables = self.dotenv
        except UsageError:  # whoever needs a value of it is told
            variables = {}
        configure_masking(variables, found.masking.secret, found.masking.not_secret)
        return found

    @cached_property
    def dotenv(self) -> dict[str, str]:
        if not (self.trusted and os.path.isfile(self.folder / ".env")):
            return {}
        from gofer._config.dotenv import read_dotenv

        return read_dotenv(self.folder / ".env")


_configured: Table = {}
_seen = _View("")


def _view() -> _View:
    global _seen
    if not _seen.pinned:
        try:
            directory = os.getcwd()
        except OSError:  # the directory was deleted
            directory = _seen.directory or os.sep
        if directory != _seen.directory:
            _seen = _View(directory)
    return _seen


def _is_ours(folder: Path) -> bool:
    """Anyone can leave a file in a folder such as /tmp, above our own."""
    info = folder.stat()
    return os.name == "nt" or (info.st_uid in (0, os.getuid()) and not info.st_mode & 0o002)


def home() -> Path:
    return Path(os.environ.get("GOFER_HOME") or "~/.gofer").expanduser().absolute()


def settings() -> Settings:
    return _view().settings


def model_table(provider: str, model: str) -> tuple[str, Table]:
    """The user's `[models."NAME"]` for this model, with its name as it is written there."""
    tables = {key.strip().lower(): (key, table) for key, table in settings().models.items()}
    for key, table in tables.values():
        if any(isinstance(value, dict) for value in table.values()):
            raise UsageError(f'[models]: put the name that begins with "{key}." in quotes.')
    return tables.get(f"{provider}:{model}".lower()) or tables.get(model.lower()) or (model, {})


def project_folder() -> Path:
    """The working directory, or the nearest folder above it with a gofer.toml; trusted or not."""
    return _view().folder


def project_root() -> Path | None:
    """`project_folder()` if its code may run and its settings count, else None."""
    view = _view()
    return view.folder if view.trusted else None


def trusts_all() -> bool:
    """Whether agents may be loaded from any folder."""
    return _view().trusts_all


def pin(trusted: bool, trusts_all: bool = False) -> None:
    """For the command: keep to this project wherever a tool goes, and obey it only if trusted."""
    global _seen
    _seen = _View(_view().directory)
    _seen.trusted, _seen.trusts_all, _seen.pinned = trusted, trusts_all, True


def dotenv() -> dict[str, str]:
    """The project's `.env`, with names in capitals."""
    return _view().dotenv


def variable(name: str) -> str | None:
    """A variable from the environment, else from `.env`. An empty one counts as unset."""
    return os.environ.get(name, "").strip() or dotenv().get(name.upper(), "").strip() or None


def configure(**values: Unpack[SettingsTable]) -> None:
    """Set settings for this process, above those in files. Tables are merged key by key.

    configure(default_model="sonnet", tools={"code": {"calls": 100}})
    """
    global _configured
    check(values, Settings, "configure()")
    _configured = merge(_configured, dict(values))
    vars(_seen).pop("settings", None)


def reset() -> None:
    """Forget what was configured and read."""
    global _configured, _seen
    _configured, _seen = {}, _View("")
    textfile.forget_warnings()


def merge(lower: Table, upper: Table) -> Table:
    merged = dict(lower)
    for key, value in upper.items():
        both = isinstance(value, dict) and isinstance(lower.get(key), dict)
        merged[key] = merge(lower[key], value) if both else value
    return merged


def origins(path: str) -> list[tuple[str, Any]]:
    """Each place that sets a table such as "agents.triage", with its values; weakest first."""
    first, *rest = path.split(".", 1)
    found = []
    for where, table in (*_view().layers, ("configure()", _configured)):
        data = table.get(first, {}).get(rest[0]) if rest else table.get(first)
        if data is not None:
            found.append((where, data))
    return found


def section(path: str, kind: type[T]) -> T:
    """A table such as "channels.telegram", checked against a Struct."""
    first, *rest = path.split(".", 1)
    data = getattr(settings(), first)
    places = " and ".join(where for where, _ in origins(path))
    return check(data.get(rest[0], {}) if rest else data, kind, f"{places} [{path}]".lstrip())


def check(data: Any, kind: type[T], where: str) -> T:
    """Typed data as a value of `kind`; the error begins with `where`."""
    _refuse_unknown(data, kind, where, "")
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        problem = str(error)
    key, choices = _choices(problem, kind)
    if choices and (word := str(data[key]).strip().lower()) in choices:
        return check({**data, key: word}, kind, where)
    fix = f" Choose from: {', '.join(choices)}." if choices else ""
    raise UsageError(f"{where}: {_in_words(problem)}{fix}")


def _choices(problem: str, kind: Any) -> tuple[str, list[str]]:
    """If the problem is a word that is not one of a key's choices: that key, and its choices."""
    found = re.fullmatch(r"Invalid enum value (.*) - at `\$\.(\w+)`", problem)
    if not (found and isinstance(kind, type)):
        return "", []
    hint = get_type_hints(kind).get(found[2])
    members = [*get_args(hint), *(arg for member in get_args(hint) for arg in get_args(member))]
    return found[2], [word for word in members if word and isinstance(word, str)]


def _refuse_unknown(data: Any, kind: Any, where: str, prefix: str) -> None:
    if not isinstance(data, dict | list) or not data or kind is Any:
        return
    if isinstance(data, dict) and (known := getattr(kind, "__struct_encode_fields__", None)):
        for key, value in data.items():
            if key not in known:
                hint = did_you_mean(str(key), known)
                raise UsageError(f'{where}: unknown key "{prefix}{key}". {hint}')
            if isinstance(value, dict | list):
                inner = get_type_hints(kind)[kind.__struct_fields__[known.index(key)]]
                _refuse_unknown(value, inner, where, f"{prefix}{key}.")
    elif get_origin(kind) is type(data):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            _refuse_unknown(value, get_args(kind)[-1], where, f"{prefix}{key}.")
    elif get_origin(kind) not in (dict, list):
        members = [m for m in get_args(kind) if m not in (str, int, float, bool, type(None))]
        if len(members) == 1:  # of a union, the one member that could hold this
            _refuse_unknown(data, members[0], where, prefix)


_WORDS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


def _in_words(problem: str) -> str:
    """msgspec's message in the words of a settings file."""

    def words(match: re.Match[str]) -> str:
        kinds = [kind for kind in match[1].split(" | ") if kind != "null"] or ["nothing"]
        return " or ".join(_WORDS.get(kind, kind) for kind in kinds)

    problem, _, place = problem.partition(" - at `$")
    key = place.strip(".`").replace("[...]", ".*")
    if problem.startswith("Expected "):
        problem = re.sub(r"`([^`]*)`", words, problem[9:]).replace(", got ", ", not ")
        return f'"{key}" must be {problem}.' if key else f"this must be {problem}."
    problem = re.sub(r"Object missing required field `(.*)`", r'the key "\1" is missing', problem)
    return f'"{key}": {problem.rstrip(".")}.' if key else f"{problem.rstrip('.')}."
