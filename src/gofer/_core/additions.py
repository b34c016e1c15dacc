"""The hooks, tools and system context that a program adds to one session."""

from collections.abc import Callable
from typing import Any

from gofer._core.extension import Extension
from gofer._core.tool import Tool
from gofer._core.toolbox import Toolbox


class Additions(Toolbox):
    """A runner keeps these between requests, and a request may add the same things each time.

    So what is added after `reopen` takes the place of its like from before: a hook with the same
    code, an extension of the same class, a tool of the same name, or the system context.
    """

    def __init__(self, resolve: Callable[[Any], object]) -> None:
        super().__init__(resolve)
        self.context: list[str] = []
        self._hooks: dict[int, tuple[str, object]] = {}  # name and code, by the extension's id
        self._earlier: set[int] = set()  # the ids of what was there at `reopen`

    @property
    def guards(self) -> set[str]:
        """The names of the hooks, and the classes of the other extensions."""
        return {self._kind(extension)[0] for extension in self.extensions}

    def reopen(self) -> None:
        self._earlier = {id(each) for each in (*self.tools.values(), *self.extensions)}
        self._earlier.add(id(self.context))
        self._resolved.clear()

    def add_context(self, text: str) -> None:
        if self._replaces(self.context):
            self.context.clear()
        if text not in self.context:
            self.context.append(text)

    def add_hook(self, name: str, function: object, extension: Extension) -> None:
        self._hooks[id(extension)] = name, _code_of(function)
        self.add(extension)

    def add(self, entry: object) -> None:
        if isinstance(entry, Tool) and self._replaces(self.tools.get(entry.name)):
            del self.tools[entry.name]
        elif isinstance(entry, Extension):
            for place, old in enumerate(self.extensions):
                if self._kind(old) == self._kind(entry) and self._replaces(old):
                    self._hooks.pop(id(old), None)
                    self.extensions[place] = entry
                    break
        super().add(entry)

    def copy(self) -> "Additions":
        copy = Additions(self._resolve)
        copy.tools, copy.extensions = self.tools.copy(), self.extensions.copy()
        copy.context, copy._hooks = self.context.copy(), self._hooks.copy()
        copy._resolved = self._resolved.copy()
        return copy

    def _kind(self, extension: Extension) -> tuple[str, object]:
        return self._hooks.get(id(extension)) or (type(extension).__name__, type(extension))

    def _replaces(self, old: object) -> bool:
        """Whether `old` is from before `reopen`. Each is replaced only once."""
        earlier = id(old) in self._earlier
        self._earlier.discard(id(old))
        return earlier


def _code_of(function: object) -> object:
    """What the closures of one `def` share. Any other callable is like nothing but itself."""
    return getattr(function, "__code__", function)
