"""Handoffs: the `transfer_to_...` tools, and finding the agent that the log says has taken over."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gofer import Agent, Context, Extension, Run, Tool, ToolResult
from gofer.errors import UsageError

Agents = Mapping[str, Agent[Any]]


def follow(first: Agent[Any], handoffs: Sequence[str], hosted: Agents) -> list[Agent[Any]]:
    """The first agent, and each that took over after it."""
    met = [first]
    for name in handoffs:
        given = [
            each
            for each in met[-1]._given_handoffs
            if isinstance(each, Agent) and each.name == name
        ]
        met.append(given[0] if given else _find(name, met, hosted))
    return met


def extensions_after(met: Sequence[Agent[Any]], hosted: Agents) -> list[Extension]:
    """What a run of the last of these agents needs beside its own extensions."""
    first, agent = met[0], met[-1]
    targets = [
        _find(each, met, hosted) if isinstance(each, str) else each
        for each in agent._given_handoffs
    ]
    # Hosts impose their rules on the agent that they start, so those rules must outlast it.
    return [_Transfers(targets), *(() if agent is first else first._policy_extensions)]


def _find(name: str, met: Sequence[Agent[Any]], hosted: Agents) -> Agent[Any]:
    named = (each for agent in met for each in agent._given_handoffs if isinstance(each, Agent))
    for agent in (*met, *named):
        if agent.name == name:
            return agent
    try:
        agent = hosted[name] if name in hosted else Agent.load(name)
    except UsageError as error:
        raise UsageError(f'Cannot hand off to "{name}". {error}') from None
    return agent if agent.name == name else agent.replace(name=name)


class _Transfers(Extension):
    order = -1000  # the other extensions' `start` sees these tools

    def __init__(self, targets: Sequence[Agent[Any]]) -> None:
        self._tools = [_Transfer(agent) for agent in targets]

    async def start(self, run: Run) -> None:
        if taken := [tool.name for tool in self._tools if tool.name in run.tools]:
            raise UsageError(f'A tool and a handoff are both named "{taken[0]}". Rename the tool.')
        run.add_tools(*self._tools)


class _Transfer(Tool):
    effect = "read"

    def __init__(self, agent: Agent[Any]) -> None:
        if not agent.uses_model:
            raise UsageError(f"{agent.name} is a workflow. List it in tools, not in handoffs.")
        self._target = agent.name
        self.name = "transfer_to_" + re.sub(r"\W+", "_", agent.name.lower())
        self.description = (
            f"Hand the conversation over to {agent.name}. {agent.description}".strip()
        )

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        text = f"Transferred. You are now {self._target}: go on with the user's request."
        return ToolResult("completed", text, handoff=self._target)
