"""Tools by name, and the folders that drop-in tools are found in."""

import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from gofer import Tool
from gofer._agent import resolve_tool
from gofer._config.settings import home, project_root, settings
from gofer._core.toolbox import Toolbox
from gofer._project.folders import AGENT_FOLDERS
from gofer._project.modules import explain, import_file
from gofer._util.hints import did_you_mean
from gofer._util.textfile import entries, shown, warn
from gofer.errors import UsageError
from gofer.schema import Shape

T = TypeVar("T")


class ToolRegistry:
    """A set of tools with distinct names. Give an agent all of them with `tools=[*registry]`."""

    def __init__(self) -> None:
        self._tools: dict[str, Tool] = {}
        self._files: dict[str, Path] = {}
        self._services: dict[str, list[Any]] = {}

    def register(self, entry: T) -> T:
        """Add a function, a `Tool` or its class, or a built-in's name. Also a decorator."""
        self._tools = Toolbox(resolve_tool, [*self._tools.values(), entry]).tools
        return entry

    def get(self, name: str) -> Tool:
        """The tool of that name; raises `UsageError`."""
        if name not in self._tools:
            raise UsageError(f'Unknown tool "{name}". {did_you_mean(name, self._tools)}')
        return self._tools[name]

    def discover(self, path: str | Path) -> list[Tool]:
        """Add the tools in a file, or in a folder's files, and return them.

        A broken file is passed over with a warning. A name that is taken keeps its tool.
        """
        path, found = Path(os.path.abspath(os.path.expanduser(path))), []
        if not path.exists():
            raise UsageError(f"Cannot look for tools in {shown(path)}: it does not exist.")
        for file in python_files(path) if path.is_dir() else [path]:
            try:
                tools, services = _tools_in(file)
            except UsageError as error:
                warn(f"Skipped {error}")
                continue
            for tool in tools:
                if tool.name not in self._tools:
                    self._tools[tool.name], self._files[tool.name] = tool, file
                    found.append(tool)
                elif (first := self._files.get(tool.name, file)) != file:
                    if first.parent == file.parent and self._tools[tool.name] is not tool:
                        warn(f'{shown(file)}: skipped "{tool.name}", which {first.name} has too.')
            for name, parts in services.items():
                parts = [self._tools[p.name] if isinstance(p, Tool) else p for p in parts]
                self._services.setdefault(name, parts)
        return found

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)


def python_files(folder: Path) -> list[Path]:
    return [
        Path(path)
        for name, path in entries(folder).items()
        if name.endswith(".py") and name[0] not in "._"
    ]


def with_files(registry: ToolRegistry) -> list[tuple[Tool, str]]:
    """Each tool, and the file in which it was discovered."""
    return [(tool, shown(registry._files.get(tool.name, ""))) for tool in registry]


def by_name(registry: ToolRegistry) -> dict[str, Any]:
    """What each name under `tools` stands for: a tool, or a service's tools and its briefing."""
    return registry._tools | registry._services


def _services_in(module: str, values: list[Any]) -> dict[str, list[Any]]:
    if (package := sys.modules.get("gofer.services")) is None:  # then the file has none
        return {}
    found = [value for value in values if isinstance(value, package.Service)]
    for kind in values:
        if isinstance(kind, type) and issubclass(kind, package.Service):
            used = any(type(service) is kind for service in found)
            is_base = getattr(kind, "NAME", None) is None and bool(kind.__subclasses__())
            if kind.__module__ == module and not used and not is_base:
                found.append(kind())
    # A client that only serves the file's own tools, such as GitHub(), is not offered.
    return {s.NAME: s.tools() for s in found if type(s).__module__ == module}


def _tools_in(file: Path) -> tuple[list[Tool], dict[str, list[Any]]]:
    module = import_file(file)
    values = [value for name, value in vars(module).items() if not name.startswith("_")]
    tools = [value for value in values if isinstance(value, Tool)]
    classes = [value for value in values if isinstance(value, type) and issubclass(value, Tool)]
    try:
        for kind in classes:
            used = any(type(tool) is kind for tool in tools)
            is_base = not inspect.getattr_static(kind, "name") and kind.__subclasses__()
            if kind.__module__ == module.__name__ and not used and not is_base:
                tools.append(kind())
        services = _services_in(module.__name__, values)
        tools = [*Toolbox(resolve_tool, [*tools, *services.values()]).tools.values()]
        for tool in tools:
            if not callable(tool):  # a function's schema is made by us
                Shape(tool.input_schema).check()
    except Exception as error:
        raise UsageError(explain(error, file)) from error
    if not tools:
        raise UsageError(
            f"{shown(file)}: it has no tool. Mark a function with @tool, or begin the name of a "
            "file of helpers with _."
        )
    return tools, services


def drop_ins(folders: Iterable[Path] | None = None) -> ToolRegistry:
    """The tools in these folders, by default those that all agents share. The first name wins."""
    if folders is None:
        places = [*(f"{place}/shared/tools" for place in AGENT_FOLDERS), ".gofer/tools"]
        root = project_root()
        folders = [*(root / place for place in places if root), home() / "tools"]
    registry = ToolRegistry()
    for folder in folders:
        if os.path.isdir(folder):
            registry.discover(folder)
    return registry


def mcp_servers() -> dict[str, Any]:
    """The configured MCP servers by name. Their package is slow to import."""
    root = project_root()
    if not settings().mcp and not (root and ".mcp.json" in entries(root)):
        return {}
    from gofer.mcp._config import configured_servers

    return {server.name: server for server in configured_servers()}


def find_drop_in(name: str) -> Any:
    return by_name(drop_ins()).get(name)
