"""Check the new input, ask the model, and log its reply."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from gofer import events as ev
from gofer._core.billing import Meter, charge_for
from gofer._core.extension import NextModel
from gofer._core.guardrails import InputGuard
from gofer._core.model import Model, Request
from gofer._core.overrides import chain, overriding
from gofer._core.reply_repair import sound_message
from gofer._core.state import NO_MODEL
from gofer._core.work import RunFailure, Work
from gofer._secrets import StreamMasker, mask
from gofer.errors import LeaseLost, StoreError
from gofer.messages import Message, Reply, Text, Usage


class ModelStep:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._run = run = work.run  # an extension may call `proceed` after `work` has let it go
        run.system = mask(run.system)
        self._proceed: NextModel = chain(run, "around_model", self._call_model)
        self._watchers = overriding(run, "on_delta")
        self._guard = InputGuard(work) if overriding(run, "check_input") else None
        self._meter = Meter(work.journal, "discarded reply")
        self._system: str | None = None  # the prompt that the model last got
        self._shown: list[str] = []  # the text that subscribers have of the reply being written

    async def ask(self) -> None:
        work, run = self._work, self._run
        await work.flush()
        if self._guard:
            await self._guard.check_new_messages()
        work.seen = work.state.seq
        messages, tools, options = work.state.messages(), [*run.tools.values()], run.agent.options
        if "tool_choice" in options:
            options = self._forced_once(options)
        request = Request(messages, run.system, tools, options, None, run.model, run.session_id)
        start, self._system = time.monotonic(), None
        try:
            reply = await self._proceed(request)
        except asyncio.CancelledError:
            self._meter.log_as_spent()
            if self._shown and not work.is_suspended():
                await self._log_interrupted(time.monotonic() - start)
            raise
        except BaseException as error:
            self._meter.log_as_spent()
            self._take_back(str(error))
            raise
        await self._log(reply, time.monotonic() - start)

    def close(self) -> None:
        del self._proceed  # which refers back to it

    def _forced_once(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """A forced tool is forced once for each message, or the model could never answer."""
        state = self._work.state
        forced = options["tool_choice"] not in (None, "auto", "none")
        if forced and state.reply and not state.has_input_after(0):
            return {key: value for key, value in options.items() if key != "tool_choice"}
        return options

    async def _call_model(self, request: Request) -> Reply:
        run = self._run
        model, self._system = request.model or run.model, request.system
        if self._work.journal.subscribers.want_text and not run.withhold_text:
            reply = await self._stream(model, request)
        else:
            reply = await model._complete(request)
        if not reply.message.origin:
            reply = replace(reply, message=replace(reply.message, origin=model.name))
        return self._meter.count(reply, model.name)

    async def _stream(self, model: Model, request: Request) -> Reply:
        self._take_back("The model is asked again.")
        reply, began, masked = None, False, _MaskedDeltas(self._show)
        try:
            async for item in model.stream(request):
                if isinstance(item, Reply):
                    reply = item
                elif isinstance(item, ev.Delta):
                    began = True
                    masked.show(item)
                else:
                    raise model._no_reply(item)
            if reply is None:
                raise model._no_reply(None)
        except Exception as error:
            if began:
                self._show(ev.ReplyDiscarded(str(error)))
            raise
        masked.flush()
        return reply

    def _show(self, delta: ev.Delta) -> None:
        if type(delta) is ev.TextDelta:
            self._shown.append(delta.text)
        elif type(delta) is ev.ReplyDiscarded:
            self._shown = []
        self._work.journal.subscribers.publish(delta)
        for watcher in self._watchers:
            watcher.on_delta(self._run, delta)

    def _take_back(self, reason: str) -> None:
        if self._shown:
            self._show(ev.ReplyDiscarded(reason))

    async def _log(self, reply: Reply, duration: float) -> None:
        work, state = self._work, self._work.state
        message = sound_message(reply, state)
        charge = self._meter.take() or charge_for(reply, "")
        if message.origin == NO_MODEL:
            charge.cost = 0.0
        elif not message.origin:  # an extension wrote it
            message = replace(message, origin=charge.model)
        if work.journal.subscribers.want_text and (text := message.text) != "".join(self._shown):
            self._take_back("The reply was changed.")
            if text:
                self._show(ev.TextDelta(text))
        self._shown.clear()
        stop_reason, seen = reply.stop_reason, work.seen or 0
        event = ev.ModelReplied(message, stop_reason, charge.usage, seen, duration, charge.cost)
        if self._system not in (None, state.system):
            event.system = mask(self._system or "")
        earlier = state.reply
        try:
            await work.journal.append_patiently(lambda: [event] if state.reply is earlier else ())
        except LeaseLost:
            raise
        except StoreError as error:  # to leave the work due would buy the reply again and again
            raise RunFailure(error) from None

    async def _log_interrupted(self, duration: float) -> None:
        work = self._work
        message = Message("assistant", (Text(mask("".join(self._shown))),), work.run.model.name)
        event = ev.ModelReplied(message, "other", Usage(), work.seen or 0, duration, 0.0)
        event.interrupted = True
        await work.journal.append([event])


class _MaskedDeltas:
    """Passes a reply's deltas on without secrets, also those that are split over several."""

    def __init__(self, show: Callable[[ev.Delta], None]) -> None:
        self._show = show
        self._masker = StreamMasker()
        self._kind: type[ev.TextDelta | ev.ThinkingDelta] = ev.TextDelta

    def show(self, delta: Any) -> None:
        if type(delta) is not self._kind:
            self.flush()
            if not isinstance(delta, ev.TextDelta | ev.ThinkingDelta):
                self._show(delta)
                return
            self._kind = type(delta)
        if text := self._masker.feed(delta.text):
            self._show(delta if text == delta.text else self._kind(text))

    def flush(self) -> None:
        if rest := self._masker.flush():
            self._show(self._kind(rest))
