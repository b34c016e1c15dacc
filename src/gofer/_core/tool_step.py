"""Validate, approve and run the tool calls of one reply, and the steps that they make."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Coroutine
from types import MethodType
from typing import TYPE_CHECKING, Any

from msgspec import Struct, to_builtins

from gofer import events as ev
from gofer._core import call_ends, step_values
from gofer._core.calls import CallState
from gofer._core.codec import dumps, storable
from gofer._core.context import Context
from gofer._core.extension import Ask, Extension, NextTool, ToolUse
from gofer._core.overrides import chain, overriding
from gofer._core.suspects import one_at_a_time
from gofer._core.tool import Tool, ToolResult, works_by_steps
from gofer._core.tool_exec import execute
from gofer._core.work import ENDS_THE_RUN, RunFailure, Work
from gofer._secrets import MASK, mask, mask_all, repeats_mask
from gofer._util import clock
from gofer._util.signals import raise_if_signalled
from gofer._util.threads import in_thread
from gofer.errors import Denied, InvalidValue, LimitReached, UsageError
from gofer.messages import ToolCall

if TYPE_CHECKING:
    from gofer._core.steps import Steps

logger = logging.getLogger("gofer")
_MASKED = (
    f"{MASK} stands for a secret that is hidden from you, and this call would put the mask in its "
    "place. Leave that part untouched, or ask the user to fill it in."
)
_UNDER_WAY = (
    "This call goes on in the background and has no result yet. You will get its result in a "
    "later message. Do not call it again; go on with the conversation."
)


class ToolStep:
    def __init__(self, work: Work) -> None:
        self.work = work
        self.guards = overriding(work.run, "check_tool")
        innermost = MethodType(execute, work.run)  # binds the run, lighter than `partial`
        self.proceed: NextTool = chain(work.run, "around_tool", innermost)
        work.tool_step = self

    def only_reads(self, call: CallState) -> bool:
        try:
            return self._passage(call).use().effect == "read"
        except Exception:  # it will be refused, which changes nothing
            return True

    def run(self, calls: list[CallState]) -> Awaitable[None]:
        return self.advance(calls[0]) if len(calls) == 1 else self._run_together(calls)

    async def _run_together(self, calls: list[CallState]) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for call in calls:
                    group.create_task(self.advance(call))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def advance(self, call: CallState) -> Coroutine[Any, Any, None]:
        """Take a model's call to its end, or to a wait."""
        return self._passage(call).advance()

    async def advance_step(
        self, parent: CallState, request: ToolCall, tool: Tool, typed: bool
    ) -> None:
        """The same for a step, which may not be in the log yet."""
        blank = CallState(request, 0.0, parent.request.id)
        await _Passage(self, self.work, request, blank, tool, parent, typed).advance()

    def steps_of(self, call_id: str, body: asyncio.Timeout) -> "Steps":
        """What serves a call's steps, from the first that its code asks for."""
        from gofer._core.steps import Steps

        return Steps(self.work, self.work.state.open.by_id[call_id], body)

    def _passage(self, call: CallState) -> "_Passage":
        name = call.request.name
        earlier = self.work.earlier_tools.get(name) if call.background else None
        tool = earlier or self.work.run.tools.get(name)
        typed = tool is not None and tool is self.work.workflow
        return _Passage(self, self.work, call.request, call, tool, None, typed)


class _Passage(Struct):
    """One call on its way through validation, the guards, its start, its tool and its end."""

    _step: ToolStep
    _work: Work
    _request: ToolCall  # for a step, the log has it only with its secrets masked
    _given: CallState
    _tool: Tool | None
    _parent: CallState | None
    _typed: bool  # its result must come back from the log in the same type

    def _call(self) -> CallState:
        if self._parent is None:
            return self._given
        return self._parent.steps.get(self._request.id, self._given)

    async def advance(self) -> None:
        call = self._call()
        if call.overtaken:
            return await self._move_to_background()
        if result := call_ends.settled(call):
            return await self._end(result)
        try:
            use = self.use()
            if use.tool.runs_in_background and not (self._parent or call.background):
                return await self._move_to_background()
            if started := call.started:
                if use.arguments is not started.arguments:
                    await self._restore(started, use)
            elif question := await self._guard(use):
                waiting = ev.CallWaiting(use.id, (question,), use.parent, question.expires)
                await self._work.journal.append([waiting])
                return None
            effect = use.effect
        except ENDS_THE_RUN:
            raise
        except InvalidValue as error:
            return await self._end(ToolResult.failure(str(error)))
        except Denied as error:
            return await self._end(ToolResult("denied", f"Denied: {error}"))
        except (Exception, SystemExit) as error:
            raise_if_signalled(error)
            logger.exception("A guard failed on %s", self._request.name)
            return await self._end(ToolResult("denied", f"Denied: a guard raised {error!r}"))
        return await (self._run_again(use, effect) if started else self._start(use, effect))

    def use(self) -> ToolUse:
        run, call, request, tool = self._work.run, self._call(), self._request, self._tool
        if tool is None:
            if call.started:
                raise InvalidValue("This call was interrupted, and its tool no longer exists.")
            names = ", ".join(run.tools) or "none"
            raise InvalidValue(f'There is no tool "{request.name}". The tools are: {names}.')
        context: Context = Context(tool=tool.name)
        top = call
        while top.parent:
            top = run.state.open.by_id[top.parent]
        context.run, context.call_id, context._asked_at = run, request.id, top.asked_at
        arguments, problem = request.arguments, request.error
        if answer := call.answers.get(request.id):
            context.approved = answer.approved
            if call.questions and answer.arguments is None:
                context.approved_preview = call.questions[0].preview
            arguments = arguments if answer.arguments is None else answer.arguments
        if call.started and not self._hides_secret(call.started):
            arguments = call.started.arguments
        if problem is None:
            try:
                # A copy, since a tool may change its input and the history must not change.
                input = tool.parse(to_builtins(arguments))
                return ToolUse(request.id, tool, arguments, input, context, call.parent)
            except InvalidValue as error:
                problem = str(error)
        schema = dumps(tool.input_schema).decode()
        raise InvalidValue(f"Bad arguments for {tool.name}: {problem}\nIts schema is: {schema}")

    def _hides_secret(self, started: ev.ToolStarted) -> bool:
        """Whether the call was given a secret, which its logged start has only as a mask."""
        logged = started.arguments
        return logged != self._request.arguments and MASK.encode() in dumps(logged)

    async def _move_to_background(self) -> None:
        await self._work.journal.append([ev.CallBackgrounded(self._request.id, _UNDER_WAY)])

    async def _guard(self, use: ToolUse) -> ev.Pending | None:
        """Let every guard speak, since a refusal beats a question."""
        asks: list[Ask] = []
        for guard in self._step.guards:
            if (verdict := await guard.check_tool(self._work.run, use)) is False:
                raise Denied("a guard refused this call.")
            if isinstance(verdict, Ask):
                asks.append(verdict)
            elif verdict and verdict is not True:
                raise _refusal(guard, verdict)
        if answer := self._call().answers.get(use.id):
            shown = self._call().questions[0].arguments
            if answer.arguments is None and shown != mask_all(use.arguments):
                use.change(shown)  # what runs is what the person saw
        if repeats_mask(use.arguments) and use.effect != "read" and not use.tool.delegates:
            raise Denied(_MASKED)
        if answer or not asks:
            return None
        seconds = min((ask.expires for ask in asks if ask.expires), default=None)
        is_listed = not (use.parent or self._call().background or self._work.parent)
        return ev.Pending(
            use.id,
            "approval",
            use.name,
            mask_all(use.arguments),
            question=mask(str(asks[-1].reason)),
            preview=mask(await in_thread(use.tool.preview, use.input, use.context)),
            expires=clock.now() + seconds if seconds else None,
            # A grant does nothing while another guard asks anyway.
            grants=tuple(map(mask, asks[-1].grants)) if all(ask.grants for ask in asks) else (),
            input_schema=None if is_listed else use.tool.input_schema,
        )

    async def _restore(self, started: ev.ToolStarted, use: ToolUse) -> None:
        """Before a call runs again, let the guards put back the secret that the log lacks."""
        for guard in self._step.guards:
            await guard.check_tool(self._work.run, use)
        if mask_all(use.arguments) != started.arguments:
            raise InvalidValue("This call was interrupted, and cannot be repeated as it was.")

    async def _start(self, use: ToolUse, effect: ev.Effect) -> None:
        masked_already = use.arguments is self._request.arguments and not use.parent
        logged = use.arguments if masked_already else mask_all(use.arguments)
        is_workflow = works_by_steps(use.tool) and effect != "once"
        start = ev.ToolStarted(use.id, use.name, logged, effect, use.parent, is_workflow)
        call, state = self._call(), self._work.state
        await self._work.journal.append(
            lambda: () if call.declined or state.cancel else (start,), sync=effect != "read"
        )
        if self._call().started:
            await self._execute(use)

    async def _run_again(self, use: ToolUse, effect: ev.Effect) -> None:
        call, tool = self._call(), use.tool
        if effect == "once" and not (tool.reruns_after_wait and call.wait):
            return await self._end(call_ends.UNKNOWN)
        # Its own log counts its own calls.
        is_subagent = tool.delegates and not tool.reruns_after_wait
        if is_subagent or (call.wait and effect != "once"):
            return await self._execute(use)
        async with one_at_a_time() if call.restarts and not call.wait else contextlib.nullcontext():
            await self._work.journal.append([ev.CallRestarted(use.id)], sync=effect == "once")
            return await self._execute(use)

    async def _execute(self, use: ToolUse) -> None:
        work = self._work
        began, result = time.monotonic(), call_ends.INTERRUPTED
        try:
            try:
                result = await self._step.proceed(use)
            except ENDS_THE_RUN:
                raise
            except (Exception, SystemExit) as error:
                raise_if_signalled(error)
                logger.exception("An extension failed on %s", use.name)
                result = ToolResult.failure(f"The tool may have run, but a hook raised {error!r}")
            if use.tool.delegates and not result.ok and work.is_suspended():
                result = call_ends.INTERRUPTED  # the shutdown reached its sub-agent first
                raise asyncio.CancelledError
            if result.outcome == "waiting":
                await self._wait(use, result)
            else:
                await self._end(result, time.monotonic() - began)
        except RunFailure:
            raise
        except (asyncio.CancelledError, LimitReached) as error:
            # A sub-agent or a workflow that meets a limit goes on later from what it has logged.
            resumable = use.tool.delegates and isinstance(error, LimitReached)
            if result.outcome != "waiting" and not resumable:
                if result is not call_ends.INTERRUPTED or not work.is_suspended():
                    await self._end(result, time.monotonic() - began)
            raise
        if work.is_abandoned() or work.is_suspended():
            raise asyncio.CancelledError  # the tool has swallowed it

    async def _wait(self, use: ToolUse, result: ToolResult) -> None:
        pending = result.pending
        has_waiting_steps = any(not step.ended for step in self._call().steps.values())
        if not (pending or result.until or result.signals or has_waiting_steps):
            pending = (ev.Pending(f"{use.id}?", "input", use.name, use.arguments, result.text),)
        try:
            waiting = ev.CallWaiting(use.id, pending, use.parent, result.until, result.signals)
            await self._work.journal.append([storable(waiting)])
        except UsageError as error:
            await self._end(ToolResult.failure(f"{use.name} tried to wait, but {error}"))

    async def _end(self, result: ToolResult, duration: float = 0.0) -> None:
        call, tool, state = self._call(), self._tool, self._work.state
        final = tool is not None and (tool.ends_run or tool is self._work.workflow)
        final = final and not (call.parent or call.background)
        is_json = False
        if tool is not None and result.ok and (final or call.parent):
            result, is_json = step_values.stored_form(tool, result, self._typed)

        def events() -> list[ev.Event]:
            if result.handoff and result.ok:
                return call_ends.handoff_events(state, call, result, self._work.run.agent.name)
            events = call_ends.end_events(self._call(), result, duration)
            if events and isinstance(end := events[-1], ev.ToolEnded):
                end.is_json, end.final = is_json, final and result.ok
                if is_json:
                    end.text = mask(result.text)  # with no note for the model in front of it
            return events

        await self._work.journal.append_patiently(events)


def _refusal(guard: Extension, verdict: object) -> Denied:
    """Text is a reason, as it is from a `before_tool` hook. Anything else is a mistake."""
    if isinstance(verdict, str):
        return Denied(verdict)
    logger.error(
        "%s.check_tool returned a %s, so the call is denied. Return None, False or an Ask. "
        "To change the arguments, call use.change.",
        *(type(guard).__name__, type(verdict).__name__),
    )
    return Denied("a guard is faulty.")
