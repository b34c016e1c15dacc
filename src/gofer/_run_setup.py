"""What a session's run is made of: its agent, extensions, tools, workspace and input."""

import logging
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gofer import events as ev
from gofer._config.settings import settings
from gofer._core import step_values
from gofer._core.codec import dumps
from gofer._core.direct_replies import arguments_from, arguments_of
from gofer._core.extension import Extension
from gofer._core.run import Run
from gofer._core.state import State
from gofer._core.tool import Tool
from gofer._core.work import Work
from gofer.errors import InvalidValue, UsageError
from gofer.messages import Media, Message

if TYPE_CHECKING:
    from gofer._agent import Agent
    from gofer._session import Session
    from gofer.extensions._output import TypedOutput


_path = lru_cache(1)(Path)  # most runs have the same folder, which is then parsed once
_run_logger = logging.getLogger("gofer.run")


def new_work(session: "Session[Any]", output: Any, deps: Any) -> Work:
    """A run of the agent whose turn it is, with all that the session and its host add."""
    above, added, defaults = session._parent, session._toolbox, settings()
    agents = agents_of(session, session._journal.state)
    first, agent = agents[0], agents[-1]
    extensions = _extensions(session, agents, output)
    turns = [each.max_turns for each in (first, agent) if each.max_turns]
    parallel = agent.parallel_tools
    # A cancelled conversation can go on, but a cancelled workflow would be over for good.
    is_top_workflow = agent._given_workflow is not None and above is None
    work = Work(
        session._journal,
        max_turns=min(turns, default=defaults.default_max_turns),
        parallel_tools=defaults.parallel_tool_execution if parallel is None else parallel,
        make_step=_make_step,
        parent=above._work if above else None,
        outlives_caller=session._runner_host is not None or is_top_workflow,
    )
    folder = first.workspace or agent.workspace
    workspace = Path(folder).expanduser().resolve() if folder else None
    workspace = workspace or (above.workspace if above else _path(os.getcwd()))
    has_model = agent.model or agent.provider or agent._workflow_tool or first._workflow_tool
    model = (agent if has_model else first)._require_model()
    run = Run(
        work, agent, model, workspace=workspace, extensions=extensions, deps=deps, parent=above
    )
    run.tools = agent._toolbox.tools | added.tools
    run.system = "\n\n".join(filter(None, [agent._static_instructions, *added.context]))
    work.workflow = agent._workflow_tool
    for earlier in agents[:-1]:
        work.earlier_tools |= earlier._toolbox.tools
    work.loaded = first._loaded if session._is_plain() else None
    return work


def agents_of(session: "Session[Any]", state: State) -> "list[Agent[Any]]":
    """The first agent, and each that has taken over since."""
    if not state.handoffs:
        return [session.agent]
    from gofer.extensions._handoffs import follow

    return follow(
        session.agent, state.handoffs, session._runner_host.agents if session._runner_host else {}
    )


def output_type(session: "Session[Any]", agent: "Agent[Any]", state: State) -> Any:
    """The log has only the schema that a message asked for; the session may know its type."""
    if (schema := state.output_schema) is None:
        return agent.output
    return session._typed[1] if session._typed[0] == schema else schema


def _extensions(
    session: "Session[Any]", agents: "list[Agent[Any]]", output: Any
) -> list[Extension]:
    state, host, agent = session._journal.state, session._runner_host, agents[-1]
    extensions = [*session._toolbox.extensions, *(host.extensions if host else ())]
    extensions += agent._extensions
    if _run_logger.isEnabledFor(logging.INFO):
        from gofer.extensions._logging import Logging

        extensions.append(Logging())
    if agent.handoffs or len(agents) > 1:
        from gofer.extensions._handoffs import extensions_after

        extensions += extensions_after(agents, host.agents if host else {})
    if state.all(ev.ClientToolsOffered):
        from gofer.extensions._client_tools import ClientTools

        extensions.append(ClientTools())
    if "openai" in session._journal.opening.meta:
        from gofer.extensions._openai_sessions import OpenAiSessions

        extensions.append(OpenAiSessions())
    if (output := output_type(session, agent, state) if output is None else output) is not None:
        extensions.append(typed_output(output))
    return extensions


def workflow_input(workflow: Tool, prompt: Any) -> tuple[str, dict[str, Any] | None]:
    """The text of a workflow's message, and its arguments unless the text gives them."""
    if isinstance(prompt, list | tuple) and prompt and all(type(p) is str for p in prompt):
        first: dict[str, Any] = next(iter(workflow.input_schema.get("properties", {}).values()), {})
        prompt = "\n".join(prompt) if first.get("type") == "string" else prompt
    if any(isinstance(p, Media) for p in (prompt if isinstance(prompt, Sequence) else [prompt])):
        raise UsageError(f"{workflow.name} takes text or JSON data. Give it a file's path instead.")
    if isinstance(prompt, str) and prompt.strip():
        given, arguments = None, arguments_of(workflow, ev.UserMessage(Message.user(prompt)))
    else:
        data = step_values.as_data(prompt, f"The input of {workflow.name}")
        prompt, given = dumps(data).decode(), arguments_from(workflow, data)
        arguments = given
    try:
        workflow.parse(step_values.as_data(arguments, f"The input of {workflow.name}"))
    except InvalidValue as error:
        names = ", ".join(workflow.input_schema.get("properties", ()))
        raise UsageError(f"Bad arguments for {workflow.name}({names}): {error}") from None
    return prompt, given


def _make_step(
    run: Run, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Tool, dict[str, Any]]:
    from gofer.tools._step_targets import make_step

    return make_step(run, target, args, kwargs)


def typed_output(kind: Any) -> "TypedOutput":
    from gofer.extensions._output import TypedOutput

    return TypedOutput(kind)
