"""Agents by name. Listing them imports little and runs none of their code."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from gofer._config.settings import project_folder, settings
from gofer._project import trust
from gofer._project.definition import add_up, file_layer, settings_layers, summary
from gofer._project.folders import AGENT_FOLDERS, Folder, agent_folders, folder_at, literals
from gofer._util.hints import did_you_mean
from gofer._util.textfile import read_prose, read_text, warn
from gofer.errors import UsageError

if TYPE_CHECKING:
    from gofer import Agent

DEFAULT_AGENT = "the-developer"


class AgentRow(Struct, frozen=True):
    name: str
    description: str = ""
    path: str | None = None
    built_in: bool = False
    schedule: str | dict[str, Any] | None = None
    has_code: bool = False  # an agent.py may compute a schedule that only loading it shows
    problem: str | None = None  # why it will not load


def load_agent(
    name: str | Path, /, *, defaults: Mapping[str, Any] | None = None, **overrides: Any
) -> "Agent[Any]":
    """`overrides` beat all that the files say; `defaults` apply where they say nothing.

    The override `mode` is the command's `--mode`: rules stay, and so does being read-only.
    """
    from gofer._project.loader import build

    folders = agent_folders()
    _warn_of_typos(folders)
    return build(_find(name, folders), folders, defaults or {}, overrides)


def _find(name: str | Path, folders: dict[str, Folder]) -> Folder:
    if isinstance(name, Path) or name == "." or "/" in name or os.sep in name:
        if folder := folder_at(Path(os.path.abspath(os.path.expanduser(name)))):
            return folder
        raise UsageError(f"{name} is no agent: it needs instructions.md, agent.toml or agent.py.")
    if name not in folders:
        for place in AGENT_FOLDERS if name not in ("", "..", "shared") else ():
            if os.path.isdir(project_folder() / place / name):
                raise UsageError(f"{place}/{name} is no agent yet. Add an instructions.md to it.")
        raise UsageError(f'Unknown agent "{name}". {did_you_mean(name, folders)}')
    return folders[name]


def _warn_of_typos(folders: dict[str, Folder]) -> None:
    # The user's settings may well name the agents of another project.
    for name in settings().agents.keys() - folders.keys():
        if (hint := did_you_mean(name, folders)).startswith("Did"):
            warn(f"The settings have [agents.{name}], but there is no such agent. {hint}")


def list_agents() -> list[AgentRow]:
    """The user's agents, then the built-in ones. A broken one has a `problem`."""
    rows = [_row(folder) for folder in agent_folders().values()]
    return sorted(rows, key=lambda row: (row.built_in, row.name))


def _row(folder: Folder) -> AgentRow:
    files, values, problem = folder.files, {}, None
    try:
        trust.require(folder)
        layers = [("", literals(read_text(files["agent.py"])))] if "agent.py" in files else []
        layers += [file_layer(files["agent.toml"])] if "agent.toml" in files else []
        values = add_up([*layers, *settings_layers(folder.name)])[0]
        if not values.get("description"):
            path = files.get("instructions.md")
            values["description"] = summary(
                read_prose(path) if path else values.get("instructions")
            )
    except UsageError as error:
        problem = str(error)
    return AgentRow(
        folder.name,
        str(values.get("description", "")),
        str(folder.path) if folder.path else None,
        folder.built_in,
        values.get("schedule"),
        "agent.py" in files,
        problem,
    )


def default_agent(agents: Mapping[str, "Agent[Any]"]) -> str:
    """Whom a channel or a schedule means if it names nobody."""
    own = list(agents)
    if isinstance(agents, _AgentMap):
        own = [name for name in own if not agents._folders[name].built_in]
    return own[0] if len(own) == 1 else DEFAULT_AGENT


def agent_map(
    defaults: Mapping[str, Any] | None = None, **overrides: Any
) -> Mapping[str, "Agent[Any]"]:
    """Every agent by name, each loaded on first use. A path is never a key."""
    return _AgentMap(defaults or {}, overrides)


class _AgentMap(Mapping[str, "Agent[Any]"]):
    def __init__(self, defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
        self._given = defaults, overrides
        self._folders = agent_folders()
        self._loaded: dict[str, Agent[Any]] = {}

    def __getitem__(self, name: str) -> "Agent[Any]":
        from gofer._project.loader import build

        if name not in self._loaded:
            self._loaded[name] = build(self._folders[name], self._folders, *self._given)
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._folders

    def __iter__(self) -> Iterator[str]:
        """The user's agents, then the default one: a chooser begins at the first."""
        folders = self._folders
        return iter(sorted(folders, key=lambda n: (folders[n].built_in, n != DEFAULT_AGENT, n)))

    def __len__(self) -> int:
        return len(self._folders)
