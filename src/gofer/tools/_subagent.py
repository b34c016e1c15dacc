"""An agent as another agent's tool."""

import hashlib
from typing import Any

from msgspec.structs import replace

from gofer import Agent, Context, Event, GoferError, Result, Run, Session, Tool, ToolResult
from gofer import events as ev
from gofer._core import inputs
from gofer.errors import StoreError, UsageError
from gofer.extensions._approvals import mode_of

MAX_DEPTH = 4
DEFAULT_TURNS = 25


class Subagent(Tool):
    # Running it again resumes the same session, whose own log guards its own side effects.
    effect: ev.Effect = "idempotent"
    delegates = True
    input_schema = {
        "type": "object",
        "properties": {
            "task": {"type": "string", "description": "The whole task: it sees nothing else."}
        },
        "required": ["task"],
        "additionalProperties": False,
    }

    def __init__(self, agent: Agent[Any]) -> None:
        self.agent = agent
        self.name = agent.name
        if not self.name:
            raise UsageError('A sub-agent needs a name. Give it Agent(name="...").')
        self.description = agent.description or f"Give {self.name} a task."

    def effect_of(self, input: dict[str, Any], context: Context) -> ev.Effect:
        mode = mode_of(self.agent.approval)
        return "read" if context.read_only or mode == "read_only" or self._harmless else self.effect

    @property
    def _harmless(self) -> bool:
        agent = self.agent
        return not (agent.skills or agent.extensions) and all(
            isinstance(tool, Tool)
            and tool.effect == "read"
            and type(tool).effect_of is Tool.effect_of
            for tool in agent.tools
        )

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        return await delegate(self.agent, input["task"], context)


async def delegate(agent: Agent[Any], task: str, context: Context) -> ToolResult:
    run = context.run
    if run is None:
        return _outcome(await agent.run(task), "")
    if _depth(run) >= MAX_DEPTH:
        return ToolResult.failure(f"Sub-agents nest at most {MAX_DEPTH} deep. Do it yourself.")
    agent = agent.replace(
        model=agent.model or (None if agent.provider else run.model),
        max_turns=agent.max_turns or DEFAULT_TURNS,
    )
    tag = hashlib.sha256(ascii((context.call_key, agent.name, task)).encode()).hexdigest()[:12]
    child = Session._below(run, agent, f"{run.session_id[:400]}.{tag}", {"call": context.call_id})
    await _catch_up(run, child)
    child.on_event(lambda event: _forward(run, context.call_id, child.id, event))
    await child.send(task, key="task")
    await _pass_answers(run, context.call_id, child, tag)
    try:
        # A cancelled child under a call that goes on was stopped by a limit of the parent.
        result = await child.resume(retry=await child.status() == "cancelled")
    except StoreError:
        raise
    except GoferError as error:
        return ToolResult.failure(f"{agent.name} failed: {error}")
    started = run.state.calls[context.call_id].started
    if result.status == "waiting" and started and started.effect == "once":
        await child.cancel()  # an answer could never reach it, since this call cannot run again
        return ToolResult.failure(
            f"The sub-agent needs a person's answer, but {context.tool} cannot wait for one. "
            'Its author must mark it @tool(effect="idempotent").'
        )
    return _outcome(result, tag)


def _depth(run: Run) -> int:
    return 1 + _depth(run.parent) if run.parent else 0


def _forward(run: Run, call_id: str, child: str, event: Event) -> None:
    run.emit(ev.SubagentEvent(call_id, child, event))
    if isinstance(event, ev.ModelReplied | ev.Spent):
        run.emit(ev.Spent(event.model, event.usage, child))


async def _catch_up(run: Run, child: Session[Any]) -> None:
    """Add what the child spent just before a crash to the parent's bill."""
    charges = [e for e in await child.events() if isinstance(e, ev.ModelReplied | ev.Spent)]
    if charges:
        known = sum(isinstance(e, ev.Spent) and e.source == child.id for e in run.state.charges)
        for charge in charges[known:]:
            await run.emit(ev.Spent(charge.model, charge.usage, child.id))


async def _pass_answers(run: Run, call_id: str, child: Session[Any], tag: str) -> None:
    answers = run.state.calls[call_id].answers
    for question in await child.pending():
        if answer := answers.get(f"{tag}/{question.id}"):
            await inputs.answer(child._journal, replace(answer, id=question.id), None)


def _outcome(result: Result[Any], tag: str) -> ToolResult:
    if result.status == "waiting":
        pending = (replace(question, id=f"{tag}/{question.id}") for question in result.pending)
        return ToolResult("waiting", pending=tuple(pending))
    if result.status == "done":
        return ToolResult.success(result.text)
    why = result.reason or "It was cancelled."
    return ToolResult.failure(f"The sub-agent stopped early. {why}\n{result.text}".strip())
