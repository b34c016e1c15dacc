"""A model that says what it is told to."""

import inspect
from typing import Any

from gofer import Model, Reply, Request, Usage
from gofer._core.model import Prompt
from gofer.errors import GoferError
from gofer.messages import ToolCall


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call for a script."""
    return ToolCall("", name, arguments)


class ScriptedModel(Model):
    """Gives its steps in order, and keeps what it was asked in `requests`.

    A step is text, a `call(...)`, a list of these, a `Reply`, an exception to raise, or a function
    (sync or async) from the `Request` to any of them. With `repeat`, the last step never runs out.
    """

    name = "scripted"
    caches_prompts = False  # so a request lists only the tools that the test gave
    _may_answer_empty = True  # one step is one reply, whatever it holds

    def __init__(self, *steps: Any, repeat: bool = False) -> None:
        self.requests: list[Request] = []
        self._steps = steps
        self._repeat = repeat

    async def complete(self, prompt: Prompt) -> Reply:
        request, index = Request.of(prompt), len(self.requests)
        self.requests.append(request)
        if index >= len(self._steps) and not (self._repeat and self._steps):
            raise GoferError(f"The script has {len(self._steps)} steps, but more were asked for.")
        step = self._steps[min(index, len(self._steps) - 1)]
        if callable(step):
            step = step(request)
            step = await step if inspect.isawaitable(step) else step
        if isinstance(step, BaseException):
            raise step
        if isinstance(step, Reply):
            return step
        return Reply.of(*(step if isinstance(step, list | tuple) else [step]), usage=Usage(10, 5))
