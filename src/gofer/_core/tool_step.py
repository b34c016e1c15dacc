"""The step that takes tool calls from the model's wish to their one end."""

import asyncio
import logging
import time

from msgspec import to_builtins

from gofer._core.codec import dumps
from gofer._core.context import Context
from gofer._core.extension import Ask, NextTool, ToolUse
from gofer._core.run import Run
from gofer._core.state import Call, State
from gofer._core.tool import ToolResult
from gofer._core.tool_exec import execute
from gofer._secrets import MASK, mask, mask_all, repeats_mask
from gofer._util.threads import in_thread
from gofer.errors import Denied, InvalidValue, LimitReached, StoreError
from gofer.events import CallWaiting, Event, Pending, ToolEnded, ToolStarted

logger = logging.getLogger("gofer")
_UNKNOWN = ToolResult(
    "unknown",
    "The process stopped while this call ran, so its outcome is unknown: it may have taken "
    "effect. Check, or ask the user, before you repeat it.",
)
_DECLINED = ToolResult("denied", "The user sent a new message instead of letting this go on.")
_MASKED = (
    f"{MASK} stands for a secret that is hidden from you, and this call would put the mask in its "
    "place. Leave that part untouched, or ask the user to fill it in."
)
_INTERRUPTED = ToolResult("cancelled", "Cancelled while it ran; it may have done part of its work.")
_NOT_RUN = ToolResult("cancelled", "Cancelled before it ran.")


class Caller:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._guards = run._methods("check_tool")
        self._proceed: NextTool = run._chain("around_tool", execute)

    def only_reads(self, call: Call) -> bool:
        try:
            return self._use(call).effect == "read"
        except Exception:  # it will be refused, which changes nothing
            return True

    async def run(self, calls: list[Call]) -> None:
        if len(calls) == 1:
            return await self._advance(calls[0])
        try:
            async with asyncio.TaskGroup() as group:
                for call in calls:
                    group.create_task(self._advance(call))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _advance(self, call: Call) -> None:
        if result := _settled(call):
            return await self._end(call, result)
        try:
            use = self._use(call)
            if not call.started:
                if question := await self._guard(call, use):
                    await self._run._journal.append([CallWaiting(use.id, (question,))])
                    return None
            elif use.arguments is not call.started.arguments:
                await self._restore(call.started, use)
            effect = use.effect
        except (LimitReached, StoreError):
            raise
        except InvalidValue as error:
            return await self._end(call, ToolResult.failure(str(error)))
        except Denied as error:
            return await self._end(call, ToolResult("denied", f"Denied: {error}"))
        except Exception as error:
            logger.exception("A guard failed on %s", call.request.name)
            return await self._end(call, ToolResult("denied", f"Denied: a guard raised {error!r}"))
        if not call.started:
            own = use.arguments is call.request.arguments
            logged = use.arguments if own else mask_all(use.arguments)
            start = ToolStarted(use.id, use.name, logged, effect)
            state = self._run.state
            await self._run._journal.append(
                lambda: () if call.declined or state.cancel else (start,), sync=effect != "read"
            )
        elif effect == "once":  # the tool has changed since the call began
            return await self._end(call, _UNKNOWN)
        return await self._execute(call, use) if call.started else None

    def _use(self, call: Call) -> ToolUse:
        run, request = self._run, call.request
        tool = run.tools.get(request.name)
        if tool is None:
            if call.started:
                raise InvalidValue("This call was interrupted, and its tool no longer exists.")
            names = ", ".join(run.tools) or "none"
            raise InvalidValue(f'There is no tool "{request.name}". The tools are: {names}.')
        context = Context(tool=tool.name)
        context.run, context.call_id = run, request.id
        arguments, problem = request.arguments, request.error
        if answer := call.answers.get(request.id):
            context.approved = answer.approved
            arguments = arguments if answer.arguments is None else answer.arguments
        if call.started and not _hides_secret(call):
            arguments = call.started.arguments
        if problem is None:
            try:
                # A copy, since a tool may change its input and the history must not change.
                input = tool.parse(to_builtins(arguments))
                return ToolUse(request.id, tool, arguments, input, context)
            except InvalidValue as error:
                problem = str(error)
        schema = dumps(tool.input_schema).decode()
        raise InvalidValue(f"Bad arguments for {tool.name}: {problem}\nIts schema is: {schema}")

    async def _guard(self, call: Call, use: ToolUse) -> Pending | None:
        """Let every guard speak, since a refusal beats a question."""
        ask: Ask | None = None
        for guard in self._guards:
            if (verdict := await guard(self._run, use)) is False:
                raise Denied("a guard refused this call.")
            ask = verdict or ask
        if answer := call.answers.get(use.id):
            shown = call.questions[0].arguments
            if answer.arguments is None and shown != mask_all(use.arguments):
                use.change(shown)  # what runs is what the person saw
        if repeats_mask(use.arguments) and use.effect != "read" and not use.tool.delegates:
            raise Denied(_MASKED)
        if answer or ask is None:
            return None
        preview = mask(await in_thread(use.tool.preview, use.input, use.context))
        shown = mask_all(use.arguments)
        return Pending(use.id, "approval", use.name, shown, mask(str(ask.reason)), preview)

    async def _restore(self, started: ToolStarted, use: ToolUse) -> None:
        """Before a call runs again, let the guards put back the secret that the log lacks."""
        for guard in self._guards:
            await guard(self._run, use)
        if mask_all(use.arguments) != started.arguments:
            raise InvalidValue("This call was interrupted, and cannot be repeated as it was.")

    async def _execute(self, call: Call, use: ToolUse) -> None:
        began, result = time.monotonic(), _INTERRUPTED
        try:
            try:
                result = await self._proceed(use)
            except (LimitReached, StoreError):
                raise
            except Exception as error:
                logger.exception("An extension failed on %s", use.name)
                result = ToolResult.failure(f"The tool may have run, but a hook raised {error!r}")
            if result.outcome == "waiting":
                own = Pending(f"{use.id}?", "input", use.name, mask_all(use.arguments), result.text)
                await self._run._journal.append([CallWaiting(use.id, result.pending or (own,))])
            else:
                await self._end(call, result, time.monotonic() - began)
        except (asyncio.CancelledError, LimitReached) as error:
            # A sub-agent that meets a limit or a shutdown goes on later from its own log.
            resumable = use.tool.delegates and isinstance(error, LimitReached)
            if result.outcome != "waiting" and not resumable:
                if result is not _INTERRUPTED or not self._run._is_suspended():
                    await self._end(call, result, time.monotonic() - began)
            raise
        if self._run._is_abandoned() or self._run._is_suspended():
            raise asyncio.CancelledError  # the tool has swallowed it

    async def _end(self, call: Call, result: ToolResult, duration: float = 0.0) -> None:
        await self._run._journal.append(lambda: _end_events(call, result, duration))


def close_calls(state: State) -> list[Event]:
    """End every open call of a cancelled run."""
    events: list[Event] = []
    for call in state.calls.values():
        result = _NOT_RUN
        if call.started:
            result = _UNKNOWN if _cannot_repeat(call) and not call.questions else _INTERRUPTED
        events += _end_events(call, result)
    return events


def _hides_secret(call: Call) -> bool:
    """Whether a guard gave the call a secret, which its logged start has only as a mask."""
    logged = call.started.arguments if call.started else {}
    return logged != call.request.arguments and MASK.encode() in dumps(logged)


def _cannot_repeat(call: Call) -> bool:
    return call.started is not None and call.started.effect == "once"


def _settled(call: Call) -> ToolResult | None:
    """The result of a call that the log alone decides."""
    if call.declined:
        return _DECLINED
    if call.answers:
        approval, reply = call.answers.get(call.request.id), call.answers.get(f"{call.request.id}?")
        if reply and reply.approved:
            question = call.questions[0].question
            return ToolResult.success(f"The tool asked: {question}\nThe answer: {reply.text}")
        if (answer := reply or approval) and not answer.approved:
            return ToolResult("denied", f"The user rejected this call. {answer.text}".strip())
    return _UNKNOWN if _cannot_repeat(call) else None


def _end_events(call: Call, result: ToolResult, duration: float = 0.0) -> list[Event]:
    if call.ended:
        return []
    assert result.outcome != "waiting"
    request, text = call.request, mask(result.text)
    if call.answers and call.started and (answer := call.answers.get(request.id)):
        if answer.arguments is not None:
            text = f"(The user changed the arguments to {dumps(answer.arguments).decode()})\n{text}"
    end = ToolEnded(request.id, request.name, result.outcome, text, result.media, duration)
    if call.started:
        return [end]
    # A refused call starts and ends in one append, so that starts and ends always pair up.
    return [ToolStarted(request.id, request.name, request.arguments, "read"), end]
