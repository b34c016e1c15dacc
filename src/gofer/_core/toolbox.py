"""Sorts what users list under `tools` into tools and extensions."""

from collections.abc import Callable, Iterable
from typing import Any

from gofer._core.extension import Extension, warn_of_uncalled_methods
from gofer._core.function_tool import FunctionTool
from gofer._core.tool import Tool, check_tool
from gofer.errors import UsageError


class Toolbox:
    """Takes tools, extensions, lists, and whatever `resolve` can turn into these."""

    def __init__(self, resolve: Callable[[Any], object], entries: Iterable[object] = ()) -> None:
        self.tools: dict[str, Tool] = {}
        self.extensions: list[Extension] = []
        self._resolve = resolve
        self._resolved: list[object] = []  # listing one of these again changes nothing
        for entry in entries:
            self.add(entry)

    def copy(self) -> "Toolbox":
        copy = Toolbox(self._resolve, [*self.tools.values(), *self.extensions])
        copy._resolved = self._resolved.copy()
        return copy

    def add(self, entry: object) -> None:
        if isinstance(entry, list | tuple):
            for item in entry:
                self.add(item)
        elif isinstance(entry, Extension):
            if entry not in self.extensions:
                warn_of_uncalled_methods(entry)
                self.extensions.append(entry)
        elif isinstance(entry, Tool):
            check_tool(entry)
            if isinstance(entry, FunctionTool):
                entry.require_instance()
            if self.tools.setdefault(entry.name, entry) is not entry:
                raise UsageError(f'Two tools are named "{entry.name}". Rename one of them.')
        elif entry not in self._resolved:
            self.add(self._resolve(entry))
            self._resolved.append(entry)
