"""Builds an `Agent` from its folder, the settings and the caller's arguments."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gofer
from gofer import Agent, Extension, Run, _plugins
from gofer._agent import arguments_of, resolve_tool
from gofer._config.settings import Table, project_folder
from gofer._core.toolbox import Toolbox
from gofer._core.workflow import Workflow
from gofer._project import trust
from gofer._project.definition import (
    Layer,
    add_up,
    file_layer,
    settings_layers,
    summary,
    with_options,
)
from gofer._project.folders import Folder, own_folders
from gofer._project.modules import import_file
from gofer._project.registry import by_name, drop_ins, mcp_servers
from gofer._util.hints import did_you_mean
from gofer._util.textfile import json_object, read_prose, read_text, shown
from gofer.errors import UsageError
from gofer.extensions._approvals import with_mode
from gofer.schema import Shape
from gofer.skills._discovery import shared_folders

EVERYTHING = "*"
_FIELDS = {field.name: field for field in dataclasses.fields(Agent)}


def build(
    folder: Folder,
    folders: dict[str, Folder],
    defaults: Mapping[str, Any],
    overrides: Mapping[str, Any],
    above: tuple[str, ...] = (),
) -> Agent[Any]:
    """`above` names the agents whose sub-agent this one is."""
    trust.require(folder)
    overrides = with_options(overrides)
    mode = overrides.pop("mode", None)
    if unknown := overrides.keys() - _FIELDS.keys():
        key = min(unknown)
        raise UsageError(f'Agent has no "{key}". {did_you_mean(key, _FIELDS)}')
    kind, own = _own_layers(folder)
    layers = [("", dict(defaults)), *own, *settings_layers(folder.name), ("", overrides)]
    values, places = _add_up_built_in(layers, own) if folder.built_in else add_up(layers)
    if values.setdefault("name", folder.name) != folder.name and places["name"]:
        values["name"] = folder.name  # a stored session finds its agent again by this name
    values.setdefault("description", summary(values.get("instructions")))
    for key in sorted(values.keys() & _CONVERT.keys()):
        if places[key]:
            with _blame(places[key]):
                values[key] = _CONVERT[key](values[key], folder)
    is_workflow = isinstance(values.get("workflow"), Workflow)
    with _blame(places.get("tools")):
        listed = _listed(values.get("tools", () if is_workflow else EVERYTHING))
        values["tools"] = _tools(listed, folder, folders, (*above, folder.name))
    values["skills"] = _skills(_listed(values.get("skills", EVERYTHING)), folder)
    added = [values.pop("evaluator")] if "evaluator" in values else []
    if folder.built_in:
        added.append(_ForSmallModels(folder))
    values["extensions"] = [*_listed(values.get("extensions", ())), *added]
    checked = {places.get(key) for key in ("approval", "budget", "compactor", "skills")}
    with _blame(" or ".join(sorted(filter(None, checked)))):
        if mode is not None:
            values["approval"] = with_mode(values.get("approval", "full_access"), mode)
        return kind(**values)


def _add_up_built_in(layers: list[Layer], own: list[Layer]) -> tuple[Table, dict[str, str]]:
    """A built-in agent's `ask` rules choose no mode, and the user's `ask` rules add to them.

    They are about its own tools, so they go when the user lists others.
    """
    given = add_up(own)[0]
    if not isinstance(table := given.get("approval"), dict):
        return add_up(layers)
    if add_up(layers)[0]["tools"] is not given["tools"]:
        return add_up([_without_approval(layer) if layer in own else layer for layer in layers])
    values, places = add_up([("", {"approval": "full_access"}), *layers])
    values["approval"]["ask"] = list(
        dict.fromkeys([*table["ask"], *_listed(values["approval"]["ask"])])
    )
    return values, places


def _without_approval(layer: Layer) -> Layer:
    return layer[0], {key: value for key, value in layer[1].items() if key != "approval"}


@contextmanager
def _blame(where: str | None) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        if not where or str(error).startswith(where):
            raise
        raise UsageError(f"{where}: {error}") from error.__cause__


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set) else [value]


def _own_layers(folder: Folder) -> tuple[type[Agent[Any]], list[Layer]]:
    kind: type[Agent[Any]] = Agent
    layers: list[Layer] = []
    if path := folder.files.get("instructions.md"):
        layers.append((shown(path), {"instructions": read_prose(path).strip()}))
    if path := folder.files.get("agent.py"):
        agent = getattr(import_file(Path(path)), "agent", None)
        if isinstance(agent, Workflow):
            agent = Agent(workflow=agent)
        if not isinstance(agent, Agent):
            raise UsageError(
                f"{shown(path)} must define a variable: agent = Agent(...), or agent = a_workflow"
            )
        kind = type(agent)
        given = arguments_of(agent, kind)
        layers.append((shown(path), {k: v for k, v in given.items() if _is_set(k, v)}))
    if path := folder.files.get("agent.toml"):
        layers.append(file_layer(path))
    return kind, layers


def _is_set(key: str, value: Any) -> bool:
    return key not in _FIELDS or (value is not _FIELDS[key].default and value not in ((), {}, ""))


def _tools(
    listed: list[Any], folder: Folder, folders: dict[str, Folder], chain: tuple[str, ...]
) -> list[Any]:
    """An agent's own drop-ins, and what it names. Its own come first among equal names."""
    own = by_name(drop_ins(own_folders(folder, "tools")))
    names = [name for name in listed if isinstance(name, str)]
    shared = by_name(drop_ins()) | mcp_servers() if names else {}
    chosen = dict(own)
    for name in names:
        is_own_agent = name in _plugins.YIELDING_TOOLS and name in folders and name not in chain
        if name == EVERYTHING:
            chosen |= {key: entry for key, entry in shared.items() if key not in own}
        elif name in own or name in shared:
            chosen.setdefault(name, shared.get(name))
        elif _plugins.find("tools", name) is not None and not is_own_agent:
            chosen[name] = name
        elif name in chain:
            loop = " > ".join((*chain[chain.index(name) :], name))
            raise UsageError(f"These agents use each other as tools: {loop}. Remove one link.")
        elif name in folders:
            chosen[name] = build(folders[name], folders, {}, {}, chain)
        else:
            known = [*_plugins.names("tools"), *own, *shared, *folders]
            raise UsageError(f'Unknown tool "{name}". {did_you_mean(name, known)}')
    objects = [entry for entry in listed if not isinstance(entry, str)]
    taken = Toolbox(resolve_tool, objects).tools
    return [*(entry for name, entry in chosen.items() if name not in taken), *objects]


def _skills(listed: list[Any], folder: Folder) -> list[Any]:
    found: list[Any] = own_folders(folder, "skills")
    for entry in listed:
        if entry == EVERYTHING:
            found += shared_folders()
        elif isinstance(entry, str) and folder.path and (folder.path / entry).exists():
            found.append(folder.path / entry)
        elif isinstance(entry, str) and "/" in entry:
            found.append(project_folder() / Path(entry).expanduser())
        else:
            found.append(entry)
    return found


def _evaluator(table: Table, folder: Folder) -> Extension:
    known = inspect.signature(gofer.Evaluator).parameters
    for key in table.keys() - known.keys():
        raise UsageError(f'unknown key "evaluator.{key}". {did_you_mean(key, known)}')
    try:
        return gofer.Evaluator(**table)
    except TypeError as error:
        raise UsageError(f"[evaluator] is not right: {error}.") from None


def _output(value: Any, folder: Folder) -> Any:
    if isinstance(value, str):
        path = (folder.path or project_folder()) / value
        value = json_object(read_text(path), shown(path), '{"type": "object"}')
    Shape(value).check()
    return value


def _schedule(value: Any, folder: Folder) -> Any:
    from gofer._config.time_phrases import check_schedule

    check_schedule(value)
    return value


_CONVERT = {
    "evaluator": _evaluator,
    "workspace": lambda value, _: project_folder() / Path(value).expanduser(),
    "output": _output,
    "schedule": _schedule,
}


class _ForSmallModels(Extension):
    """Cuts a built-in agent down to its first sentence and its basic tools.

    What the user added stays: instructions of their own, and drop-in tools.
    """

    order = 1000  # after those that add tools

    def __init__(self, folder: Folder) -> None:
        self._long = read_prose(folder.files["instructions.md"]).strip()
        self._short = summary(self._long)

    async def start(self, run: Run) -> None:
        if run.model.small:
            run.system = run.system.replace(self._long, self._short, 1)
            for name in ("edit", "grep", "glob", "todo", "web_fetch", "explore"):
                run.tools.pop(name, None)
