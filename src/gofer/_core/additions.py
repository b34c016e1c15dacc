"""The hooks, tools and system context that a program adds to one session."""

from collections.abc import Callable
from functools import cached_property
from types import CodeType
from typing import Any

from gofer._core.extension import Extension
from gofer._core.tool import Tool
from gofer._core.toolbox import Toolbox

# The other hooks exist to refuse, and any error in them does, so they always count as guards.
MAY_OBSERVE = {"before_llm", "after_llm", "after_tool"}


class _Hook:
    def __init__(self, kind: str, function: object) -> None:
        self.kind, self._function = kind, function
        # What the closures of one `def` share. Any other callable is like nothing but itself.
        self.code = getattr(function, "__code__", function)

    @cached_property
    def guard(self) -> str | None:
        """How a log names it, such as "after_tool (redact)"; None if it only observes."""
        from gofer._core.observers import only_observes

        observes = only_observes(self._function)
        if observes and self.kind in MAY_OBSERVE:
            return None
        name = getattr(self._function, "__name__", type(self._function).__name__)
        return f"{self.kind} observer ({name})" if observes else f"{self.kind} ({name})"


class Additions(Toolbox):
    """A runner keeps these between requests, and a request may add the same things each time.

    So what is added after `reopen` takes the place of its like from before: a hook with the same
    code, an extension of the same class, a tool of the same name, or the system context.
    """

    def __init__(self, resolve: Callable[[Any], object]) -> None:
        super().__init__(resolve)
        self.context: list[str] = []
        self.added_at = 0, 0.0  # the log's length and the time at the last addition
        self._hooks: dict[int, _Hook] = {}  # by the extension's id
        self._earlier: set[int] = set()  # the ids of what was there at `reopen`

    @property
    def kinds(self) -> set[str]:
        """The kinds of the hooks, and the classes of the other extensions."""
        return {self._kind(extension)[0] for extension in self.extensions}

    @property
    def guards(self) -> list[str]:
        """The hooks that can change or withhold something, and the other extensions' classes."""
        found: dict[tuple[str | None, object], None] = {}
        for extension in self.extensions:
            if hook := self._hooks.get(id(extension)):
                found[hook.guard, hook.code if isinstance(hook.code, CodeType) else None] = None
            else:
                found[type(extension).__name__, None] = None
        return [name for name, _ in found if name]

    def remove_extensions(self) -> None:
        """Take off every hook and extension."""
        self._earlier -= {*map(id, self.extensions)}
        self.extensions, self._hooks = [], {}
        self._resolved.clear()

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
        self._hooks[id(extension)] = _Hook(name, function)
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
        copy._resolved, copy.added_at = self._resolved.copy(), (0, self.added_at[1])
        return copy

    def _kind(self, extension: Extension) -> tuple[str, object]:
        if hook := self._hooks.get(id(extension)):
            return hook.kind, hook.code
        return type(extension).__name__, type(extension)

    def _replaces(self, old: object) -> bool:
        """Whether `old` is from before `reopen`. Each is replaced only once."""
        earlier = id(old) in self._earlier
        self._earlier.discard(id(old))
        return earlier
