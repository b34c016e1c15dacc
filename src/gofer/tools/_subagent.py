"""An agent as another agent's tool."""

import hashlib
from typing import Any

from msgspec.structs import replace

from gofer import Agent, Context, Event, GoferError, Result, Run, Session, Tool, ToolResult
from gofer import events as ev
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
        if agent.skills or agent.extensions or agent._given_handoffs or not agent.uses_model:
            return False
        return all(
            isinstance(tool, Tool)
            and tool.effect == "read"
            and type(tool).effect_of is Tool.effect_of
            for tool in agent.tools
        )

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        return await delegate(self.agent, input["task"], context)


async def delegate(agent: Agent[Any], task: str, context: Context) -> ToolResult:
    try:
        return (await run_subagent(agent, task, context))[0]
    except StoreError:
        raise
    except GoferError as error:
        return ToolResult.failure(f"{agent.name} failed: {error}")


async def run_subagent(
    agent: Agent[Any], task: str, context: Context, output: Any = None
) -> tuple[ToolResult, Result[Any] | None]:
    """Begin or go on with the session that serves this call. Its failures are raised."""
    run = context.run
    if run is None:
        result = await agent.run(task, output=output)
        return _outcome(result, ""), result
    if _depth(run) >= MAX_DEPTH:
        return ToolResult.failure(
            f"Sub-agents nest at most {MAX_DEPTH} deep. Do it yourself."
        ), None
    inherited = run.model if run.agent.uses_model else run.agent.model
    agent = agent.replace(
        model=agent.model or (None if agent.provider else inherited),
        max_turns=agent.max_turns or DEFAULT_TURNS,
    )
    tag = hashlib.sha256(ascii((context.call_key, agent.name, task)).encode()).hexdigest()[:12]
    id = f"{run.session_id[:400]}.{tag}"
    child = Session(agent, id, meta={"call": context.call_id}, parent=run)
    log = await child.events()
    await _catch_up(run, child.id, log)
    child.on_event(lambda event: _forward(run, context.call_id, child.id, event))
    await child.send(task, key="task")
    await _pass_input(run, context.call_id, child, tag, log)
    # A child that stopped under a call that goes on met an outage, or a limit of the parent.
    status, call = await child.status(), run.state.open.by_id[context.call_id]
    retry = status in ("cancelled", "failed") or (status == "limit" and bool(call.parent))
    result, started = await child.resume(retry=retry, output=output), call.started
    if result.status == "waiting" and started and started.effect == "once":
        await child.cancel()  # an answer could never reach it, since this call cannot run again
        return ToolResult.failure(
            f"The sub-agent needs a person's answer, but {context.tool} cannot wait for one. "
            'Its author must mark it @tool(effect="idempotent").'
        ), None
    return _outcome(result, tag), result


def _depth(run: Run) -> int:
    return 1 + _depth(run.parent) if run.parent else 0


def _forward(run: Run, call_id: str, child: str, event: Event) -> None:
    run.emit(ev.SubagentEvent(call_id, child, event))
    if isinstance(event, ev.ModelReplied | ev.Spent):
        run.emit(ev.Spent(event.model, event.usage, child, event.cost))


async def _catch_up(run: Run, child: str, log: list[Event]) -> None:
    """Add what the child spent just before a crash to the parent's bill."""
    charges = [e for e in log if isinstance(e, ev.ModelReplied | ev.Spent)]
    if charges:
        known = sum(isinstance(e, ev.Spent) and e.source == child for e in run.state.charges)
        for charge in charges[known:]:
            await run.emit(ev.Spent(charge.model, charge.usage, child, charge.cost))


async def _pass_input(
    run: Run, call_id: str, child: Session[Any], tag: str, log: list[Event]
) -> None:
    """Give the child the answers and signals that it waits for, each once."""
    call = run.state.open.by_id[call_id]
    answered = {event.id for event in log if isinstance(event, ev.CallAnswered)}
    for id, answer in call.answers.items():
        if id.startswith(f"{tag}/") and (own := id.removeprefix(f"{tag}/")) not in answered:
            await child.emit(replace(answer, id=own))
    passed = {event.key for event in log if isinstance(event, ev.SignalReceived)}
    for name in call.wait.signals if call.wait else ():
        if signal := run.state.open.first_signal(name):
            if str(signal.seq) not in passed:
                child.emit(
                    replace(signal, key=str(signal.seq), sent_at=signal.sent_at or signal.at)
                )
                await child.emit(ev.RunStarted())
            await run.emit(ev.SignalTaken(signal.seq, call_id))


def _outcome(result: Result[Any], tag: str) -> ToolResult:
    if result.status == "waiting":
        pending = tuple(
            replace(question, id=f"{tag}/{question.id}", agent=question.agent or result.agent)
            for question in result.pending
        )
        return ToolResult("waiting", pending=pending, until=result.until, signals=result.signals)
    if result.status == "done":
        return ToolResult.success(result.text)
    why = result.reason or "It was cancelled."
    return ToolResult.failure(f"The sub-agent stopped early. {why}\n{result.text}".strip())
