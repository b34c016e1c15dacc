"""The `Model` that loads its weights on first use and then speaks Chat Completions to them."""

import threading
from collections.abc import AsyncIterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gofer._core.model import Model, Prompt, Request
from gofer._local import hub, tool_prompts
from gofer._local.engine import Engine
from gofer._util.threads import in_thread
from gofer.errors import BadRequest, UsageError
from gofer.events import TextDelta, ThinkingDelta
from gofer.messages import Media, Message, Reply, Text, Usage
from gofer.providers._chat import ChatCompletions
from gofer.providers._vendors import Vendor

if TYPE_CHECKING:
    from gofer._local.onnx import Embedder

_MAX_TOKENS = 2048  # a small model that falls into a loop would otherwise fill its window
_PATIENCE = 3600.0  # a busy CPU reads only a few tokens a second


class LocalModel(Model):
    small = True
    native_output = True
    caches_prompts = False  # every tool that is listed distracts it

    def __init__(self, source: str) -> None:
        self.name = f"local:{source}" if source else "local"
        self._source = source
        self._lock = threading.Lock()
        self._engines: dict[bool, tuple[Engine, ChatCompletions]] = {}

    async def stream(self, prompt: Prompt) -> AsyncIterator[TextDelta | ThinkingDelta | Reply]:
        request, spent, opening = Request.of(prompt), Usage(), ""
        if any(isinstance(part, Media) for message in request.messages for part in message.parts):
            raise BadRequest(
                f"{self.name} reads no image, PDF or audio. Name another model.", status=400
            )
        engine, client = await self._serving()
        room = _MAX_TOKENS * (2 if request.options.get("thinking") else 1)
        options = {"max_tokens": room, **request.options}
        thinking = {"enable_thinking": bool(options.pop("thinking", False))}
        request = request.replace(options={"chat_template_kwargs": thinking, **options})
        if not engine.knows_tools:
            if request.tools and request.messages and request.messages[-1].role != "tool":
                choice = await client.complete(tool_prompts.choosing(request))
                if call := tool_prompts.chosen(choice.text, request.tools):
                    message = Message("assistant", (call,), self.name)
                    cut = choice.stop_reason == "length"
                    yield Reply(message, "length" if cut else "tool_calls", choice.usage)
                    return
                spent = choice.usage
            request, opening = tool_prompts.answering(request), tool_prompts.opening(request)
        unsaid = opening  # the server sends only what follows it
        async for item in client.stream(request):
            if isinstance(item, Reply):
                if opening:
                    message = replace(item.message, parts=(Text(opening + item.text),))
                    item = replace(item, message=message)
                yield replace(item, usage=item.usage + spent)
            elif unsaid and isinstance(item, TextDelta):
                yield TextDelta(unsaid + item.text)
                unsaid = ""
            else:
                yield item

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise UsageError('embed takes a list of strings, such as ["one", "two"].')
        if not self._source:
            raise UsageError("local makes no embeddings. Try local:Xenova/all-MiniLM-L6-v2.")
        if embedder := await in_thread(self._load_embedder):
            return await in_thread(embedder.embed, texts)
        return await (await self._serving(embedding=True))[1].embed(texts)

    async def context_window(self) -> int:
        return (await self._serving())[0].window

    async def _serving(self, embedding: bool = False) -> tuple[Engine, ChatCompletions]:
        found = self._engines.get(embedding)
        return found if found and found[0].alive else await in_thread(self._start, embedding)

    def _start(self, embedding: bool) -> tuple[Engine, ChatCompletions]:
        with self._lock:
            if found := self._engines.get(embedding):
                if found[0].alive:
                    return found
                found[0].stop()
            if self._files[0].suffix == ".onnx":
                raise UsageError(f"{self.name} only makes embeddings. To chat, name a GGUF model.")
            engine = Engine(self._files[0], embedding)
            # The loop's own retry comes back through `_serving`, which restarts a dead engine.
            vendor = Vendor(f"{engine.url}/v1", native_output=False, timeout=_PATIENCE, retries=1)
            client = ChatCompletions("local", self._source or "local", vendor, engine.key)
            client.name = self.name
            self._engines[embedding] = engine, client
            return engine, client

    def _load_embedder(self) -> "Embedder | None":
        with self._lock:
            return self._embedder

    @cached_property
    def _embedder(self) -> "Embedder | None":
        from gofer._local.onnx import Embedder

        return Embedder(*self._files) if self._files[0].suffix == ".onnx" else None

    @cached_property
    def _files(self) -> list[Path]:
        return hub.files_of(self._source)
