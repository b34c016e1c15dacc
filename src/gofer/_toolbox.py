"""Turns what users list under `tools` into tools and extensions."""

from collections.abc import Iterable
from typing import Any

from gofer import _plugins
from gofer._core.extension import Extension
from gofer._core.function_tool import FunctionTool
from gofer._core.tool import Tool, check_tool
from gofer._hints import did_you_mean
from gofer.errors import UsageError


class Toolbox:
    """Takes names, functions, tools, agents, extensions that bring tools, and lists of these."""

    def __init__(self, entries: Iterable[Any] = ()) -> None:
        self.tools: dict[str, Tool] = {}
        self.extensions: list[Extension] = []
        self._wrapped: list[Any] = []  # listing one of these again changes nothing
        for entry in entries:
            self.add(entry)

    def copy(self) -> "Toolbox":
        copy = Toolbox([*self.tools.values(), *self.extensions])
        copy._wrapped = self._wrapped.copy()
        return copy

    def add(self, entry: Any) -> None:
        if isinstance(entry, str):
            found = _plugins.find("tools", entry) or _plugins.find("parts", "drop_in")(entry)
            if found is None:
                hint = did_you_mean(entry, _plugins.names("tools"))
                raise UsageError(f'Unknown tool "{entry}". {hint}')
            self.add(found)
        elif isinstance(entry, list | tuple):
            for item in entry:
                self.add(item)
        elif isinstance(entry, Extension):
            if entry not in self.extensions:
                self.extensions.append(entry)
        elif isinstance(entry, Tool):
            check_tool(entry)
            if self.tools.setdefault(entry.name, entry) is not entry:
                raise UsageError(f'Two tools are named "{entry.name}". Rename one of them.')
        elif entry not in self._wrapped:
            self.add(_as_tool(entry))
            self._wrapped.append(entry)


def _as_tool(entry: Any) -> Any:
    if isinstance(entry, type) and issubclass(entry, Tool):
        return entry()
    if hasattr(type(entry), "_toolbox"):  # an Agent, which lies above this module
        return _plugins.find("parts", "subagent")(entry)
    if hasattr(entry, "AUTH_NAME"):  # a Service, or its class
        name = getattr(entry, "__name__", type(entry).__name__)
        raise UsageError(f"{name} is a service's client. For its tools, give {name}().tools().")
    if callable(entry):
        return FunctionTool(entry)
    raise UsageError(f"{entry!r} is no tool. Give a name, a function, a Tool or an Agent.")
