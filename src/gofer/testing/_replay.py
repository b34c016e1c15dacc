"""Runs an exported session again, as a test of today's agent."""

import difflib
import sys
from collections import deque
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gofer import (
    Agent,
    Ask,
    Extension,
    GoferError,
    Reply,
    Request,
    Run,
    Session,
    ToolResult,
    ToolUse,
)
from gofer import events as ev
from gofer._core.workflow import Workflow
from gofer._runner import AgentLike
from gofer._util.terminal import plain
from gofer._util.threads import in_thread
from gofer._util.validate import expect
from gofer.errors import LimitReached, UsageError
from gofer.testing._recording import REPLAYED, Recording, read_export
from gofer.testing._scripted import ScriptedModel

_PAUSE = "The recording has no more for now."


async def replay(agent: AgentLike, path: str | Path, *, deps: Any = None) -> Session[Any]:
    """Take `agent` through a file from `gofer sessions export`, with no model and no tool run.

    Raises `AssertionError` with a diff if its instructions or tools have changed, or if a call
    now fares differently: refused, run, held for approval, or given other arguments.
    A workflow's body does run, on the recorded steps, and must make them again and return the same.
    """
    __tracebackhide__ = True  # pytest then shows the diff under the user's own line
    expect(agent, Agent | Workflow, "The first argument", "an Agent or a workflow")
    expect(path, str | Path, "The recording", "the path of a file from gofer sessions export")
    log = await in_thread(read_export, path)
    opening, recording = log[0], Recording(log)
    assert isinstance(opening, ev.SessionStarted)
    if not recording.replies:
        raise UsageError(f"{path} holds no reply of a model, so there is nothing to replay.")
    player = _Player(recording)
    harmless = _harmless(Session(agent).agent, player, opening)
    session = Session(harmless, user=opening.user, meta=opening.meta, deps=deps)
    stopped = await player.play(session)
    now = [*Recording(await session.events()).lines(recording), *stopped, *player.new_prompt]
    diff = difflib.unified_diff([*recording.lines(recording)], now, "recorded", "now", lineterm="")
    if changes := plain("\n".join(diff)):
        raise AssertionError(f"The agent no longer does what {path} recorded.\n{changes}")
    return session


def _harmless(agent: Agent[Any], player: Extension, opening: ev.SessionStarted) -> Agent[Any]:
    """Of the extensions only guards stay. Others start servers, call judges or write files."""
    tools, approval = agent.resolved_tools(), agent.approval
    guards = [
        _Guard(extension) if _defines(extension, "review", "on_event") else extension
        for extension in (*agent.extensions, *tools)
        if isinstance(extension, Extension) and _defines(extension, "check_tool")
    ]
    if agent.approval_mode is None and isinstance(command := opening.meta.get("command"), dict):
        approval = command.get("mode") or "ask_before_changes"
    handoffs = [
        each if isinstance(each, str) else _harmless(each, player, opening)
        for each in agent._given_handoffs
    ]
    return agent.replace(
        model=ScriptedModel(),
        tools=[tool for tool in tools if not isinstance(tool, Extension)],
        extensions=[player, *guards],
        approval=approval,
        skills=(),
        fallback=(),
        budget=None,
        **({"handoffs": handoffs} if handoffs else {}),
    )


def _defines(extension: Extension, *methods: str) -> bool:
    return any(getattr(type(extension), name) is not getattr(Extension, name) for name in methods)


class _Guard(Extension):
    """An extension's check, without its reviews and reports."""

    def __init__(self, extension: Extension) -> None:
        self._extension, self.order = extension, extension.order

    async def start(self, run: Run) -> None:
        await self._extension.start(run)

    async def check_tool(self, run: Run, use: ToolUse) -> Ask | bool | None:
        return await self._extension.check_tool(run, use)

    async def finish(self, run: Run) -> None:
        await self._extension.finish(run)


class _Player(Extension):
    """Stands outside all other extensions, in place of the model, the tools and the people."""

    order = -sys.maxsize

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._messages = deque(e for e in recording.events if isinstance(e, ev.UserMessage))
        self._replies = 0
        self._recorded_prompt = recording.instructions
        self.new_prompt: dict[str, None] = {}

    async def play(self, session: Session[Any]) -> list[str]:
        """Returns a line if the run stopped where the recording went on."""
        while self._message_is_next():
            while self._message_is_next():
                sent = self._messages.popleft()
                await session.emit(replace(sent, key=None))
            if stopped := await self._run(session):
                return [stopped]
        return []

    async def _run(self, session: Session[Any]) -> str | None:
        retried = -1
        while True:
            try:
                result = await session.resume()
                status, reason, pending = str(result.status), result.reason, result.pending
            except GoferError as error:
                status, reason, pending = "failed", str(error), []
            if status == "done" or reason == _PAUSE:
                return None
            if status == "waiting":
                if not pending or not await self._answer(session, pending[0].id):
                    return None
                continue
            ends = [e for e in self._recording.after(self._replies) if isinstance(e, ev.RunEnded)]
            if not any(end.status == status for end in ends):
                return f"the run stops ({status}): {reason}"
            if retried == self._replies or self._message_is_next():
                return None
            retried = self._replies

    async def _answer(self, session: Session[Any], id: str) -> bool:
        recording = self._recording
        if (answer := recording.answers.get(id)) is None:
            if id not in recording.ends:
                return False
            answer = ev.CallAnswered(id, not recording.was_cut(id))
        # Unchecked, so that an edit which no longer fits its tool shows in the diff.
        await session.emit(answer)
        return True

    def _message_is_next(self) -> bool:
        replies = self._recording.replies[self._replies : self._replies + 1]
        return bool(self._messages) and (not replies or self._messages[0].seq <= replies[0].seen)

    async def around_model(self, run: Run, request: Request, proceed: Any) -> Reply:
        if self._message_is_next() or self._replies == len(self._recording.replies):
            raise LimitReached(_PAUSE)
        recorded = self._recording.replies[self._replies]
        self._replies += 1
        self._recorded_prompt = recorded.system or self._recorded_prompt
        if not isinstance(run.agent.instructions, str):  # the log has these only as they were sent
            new = (
                line for line in request.system.splitlines() if line not in self._recorded_prompt
            )
            self.new_prompt |= {f"the prompt now says: {line}": None for line in new}
        return Reply(recorded.message, recorded.stop_reason, recorded.usage)

    async def around_tool(self, run: Run, use: ToolUse, proceed: Any) -> ToolResult:
        recording, call = self._recording, run.state.open.by_id[use.id]
        if use.id in recording.workflows and not use.parent and not call.background:
            if not call.steps:
                for event in recording.steps_of(use.id):
                    await run.emit(event)
            result: ToolResult = await proceed(use)
            return result
        if (end := recording.ends.get(use.id)) is None:
            return ToolResult("unknown", "The recording has no result for this call.")
        if call.background:  # `review` ends it, after the reply that it followed
            return ToolResult("waiting", signals={REPLAYED: {}})
        return ToolResult(
            end.outcome, end.text, end.media, handoff=recording.handoffs.get(use.id, "")
        )

    async def review(self, run: Run) -> None:
        for event in self._recording.after(self._replies):
            if isinstance(event, ev.Feedback):
                await run.emit(ev.Feedback(event.text, REPLAYED))
        following = self._recording.replies[self._replies : self._replies + 1]
        for id, call in [*run.state.open.background.items()]:
            end = self._recording.ends.get(id)
            if end and call.started and following and end.seq <= following[0].seen:
                await run.emit(end)
