"""Turns what `context.call` is given into a tool and its arguments."""

import inspect
from collections.abc import Hashable
from typing import Any

from gofer import Agent, Context, Run, Tool, ToolResult
from gofer._agent import resolve_tool
from gofer._core.codec import dumps
from gofer._core.function_tool import FunctionTool
from gofer._core.step_values import as_data, shape_of
from gofer._core.toolbox import Toolbox
from gofer._core.work import RunFailure
from gofer._util.hints import did_you_mean
from gofer.errors import BadRequest, ProviderError, UsageError
from gofer.tools._subagent import Subagent, run_subagent


def make_step(
    run: Run, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Tool, dict[str, Any]]:
    if isinstance(target, Agent):
        if len(args) != 1 or kwargs.keys() - {"output"}:
            raise UsageError('Call an agent with one prompt: context.call(agent, "...", output=T).')
        task = args[0] if isinstance(args[0], str) else dumps(as_data(args[0], "A prompt")).decode()
        return _AgentStep(target, kwargs.get("output")), {"task": task}
    tool = _tool_for(run, target)
    if isinstance(tool, FunctionTool):
        return tool, tool.name_arguments(args, kwargs)
    if args:
        raise UsageError(f"Give the arguments of {tool.name} by name.")
    return tool, kwargs


def _tool_for(run: Run, target: Any) -> Tool:
    if isinstance(target, Tool):
        return target
    if isinstance(target, str):
        if target not in run.tools:
            hint = did_you_mean(target, run.tools)
            raise UsageError(f'The agent has no tool "{target}". List it in its tools. {hint}')
        return run.tools[target]
    if not callable(target):
        raise UsageError(
            f"context.call takes a function, a tool or an agent, not {target!r:.80}. "
            "Give the function and then its arguments, without calling it."
        )
    made: dict[int, tuple[Any, Tool]] = run.data.setdefault(make_step, {})
    key = hash(target) if isinstance(target, Hashable) else id(target)
    if key not in made or made[key][0] != target:  # deriving a schema costs more than a step
        try:
            inspect.signature(target)
        except ValueError:
            raise UsageError(
                f"{target!r:.80} has no signature. Call it from a function of your own."
            ) from None
        (tool,) = Toolbox(resolve_tool, [target]).tools.values()
        made[key] = target, tool
    return made[key][1]


class _AgentStep(Subagent):
    def __init__(self, agent: Agent[Any], output: Any) -> None:
        super().__init__(agent if agent.name else agent.replace(name="agent"))
        self._output = output
        self.returned_type = output if output is not None else agent.output
        if self.returned_type is not None:
            # A type that JSON cannot hold is refused before the agent runs.
            shape_of(self.returned_type)
        elif agent._workflow_tool:
            self.returned_type = agent._workflow_tool.returned_type

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        try:
            outcome, result = await run_subagent(self.agent, input["task"], context, self._output)
        except ProviderError as error:
            # An outage or a spent quota is no result: the run fails, and this step stays open.
            if isinstance(error, BadRequest):
                raise
            raise RunFailure(error) from error
        if outcome.ok and result and (self.returned_type is not None or result.output is not None):
            return ToolResult.success(result.output)
        return outcome
