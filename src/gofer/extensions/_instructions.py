"""Instructions that are functions of the context."""

import inspect
from collections.abc import Sequence
from typing import Any

from gofer import Context, Extension, Run
from gofer._util import threads
from gofer.errors import UsageError


class Instructions(Extension):
    order = -2000  # they come first in the prompt

    def __init__(self, parts: Sequence[Any], static: str) -> None:
        self._parts, self._static = parts, static

    async def start(self, run: Run) -> None:
        texts = [await _text(part, run) for part in self._parts]
        added = run.system.removeprefix(self._static).strip()
        run.system = "\n\n".join(filter(None, [*texts, added]))


async def _text(part: Any, run: Run) -> str | None:
    if isinstance(part, str):
        return part
    arguments = [Context.of(run)] if inspect.signature(part).parameters else []
    text = await threads.call(part, *arguments)
    if not isinstance(text, str | None):
        name = getattr(part, "__name__", part)
        raise UsageError(f"The instructions {name} must return a string, not {text!r:.80}.")
    return text
