"""The contract of a model."""

import inspect
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Protocol, Self

from msgspec import Struct, structs

from gofer.errors import GoferError, Unreachable, UsageError
from gofer.events import Delta, TextDelta, ThinkingDelta
from gofer.messages import Media, Message, Reply


class ToolSpec(Protocol):
    """What a model is told of a tool."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def input_schema(self) -> dict[str, Any]: ...


class Request(Struct):
    """All that a model is asked in one call."""

    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    options: Mapping[str, Any] = {}  # temperature, max_tokens, thinking, or a vendor's own
    output_schema: dict[str, Any] | None = None
    model: "Model | None" = None  # in a run: who is asked; an extension may put another here
    cache_key: str = ""  # the same for requests that share a prefix, so they reach the same cache

    @classmethod
    def of(cls, prompt: "Prompt") -> "Request":
        """The request that a string, a list of messages or a request stands for."""
        if isinstance(prompt, Request):
            return prompt
        return cls([Message.user(prompt)] if isinstance(prompt, str) else prompt)

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return structs.replace(self, **changes)


Prompt = str | Sequence[Message] | Request


class Model:
    """The client of one model. Write `complete` or `stream`; each gives the other."""

    name: str = "custom"  # "provider:model"
    small: bool = False  # it copes only with a short prompt and few tools
    native_output: bool = False  # it enforces `Request.output_schema`, also beside tools
    caches_prompts: bool = True  # so its list of tools must not change during a session
    _further_attempts: int = 4  # after a failure that may pass
    _may_answer_empty: bool = False  # otherwise, an agent asks again after an empty reply

    async def complete(self, prompt: Prompt) -> Reply:
        """Ask once and return the whole reply: `await model.complete("Hello")`."""
        if type(self).stream is Model.stream:
            raise UsageError(f"{type(self).__name__} must define complete or stream.")
        items = [item async for item in self.stream(prompt)]
        if items and isinstance(items[-1], Reply):
            return items[-1]
        raise self._no_reply(items[-1] if items else None)

    async def stream(self, prompt: Prompt) -> AsyncIterator[TextDelta | ThinkingDelta | Reply]:
        """Yield deltas as they come, and last the whole `Reply`."""
        reply = await self._complete(prompt)
        if reply.thinking:
            yield ThinkingDelta(reply.thinking)
        if reply.text:
            yield TextDelta(reply.text)
        yield reply

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector for each text, in order. Only embedding models can."""
        raise UsageError(f"{self.name} makes no embeddings. Try openai:text-embedding-3-small.")

    async def transcribe(self, audio: Media) -> str:
        """The words spoken in a recording. Only speech-to-text models can."""
        raise UsageError(f"{self.name} does not transcribe. Try openai:gpt-transcribe.")

    async def context_window(self) -> int | None:
        """How many tokens a request and its reply may hold, if that is known."""
        return None

    async def _complete(self, prompt: Prompt) -> Reply:
        pending = self.complete(prompt)
        if inspect.isawaitable(pending) and isinstance(reply := await pending, Reply):
            return reply
        name = type(self).__name__
        raise UsageError(f'{name}.complete must be async and return a Reply: Reply.of("text").')

    def _no_reply(self, last: object) -> GoferError:
        """What it means that a stream ended with this item, which is no `Reply`."""
        if last is None or isinstance(last, Delta):
            return Unreachable(f"The stream of {self.name} ended before its Reply.")
        name = type(self).__name__
        return UsageError(f"{name}.stream must yield TextDelta(text), and last Reply.of(text).")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"
