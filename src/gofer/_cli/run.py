"""`gofer run`."""

import sys
from typing import Any

import click

from gofer import Agent, Media
from gofer._cli._run_flags import (
    agent_and_prompt,
    begin,
    launch_options,
    read_schema,
    record,
    session_options,
)
from gofer._cli._stdin import read_piped
from gofer._cli._terminal_runner import driving
from gofer._cli.common import json_option, store_option, trust_option
from gofer.errors import UsageError

_WAIT_BESIDE_PROMPT, _WAIT_ALONE = 5.0, 60.0


@click.command()
@click.argument("words", nargs=-1, metavar="[AGENT] PROMPT")
@launch_options
@session_options
@click.option("--attach", "-a", multiple=True, metavar="FILE", help="Send an image or a PDF.")
@click.option("--schema", metavar="FILE", help="Answer in JSON that fits this JSON Schema.")
@click.option(
    "--wait-input",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="S",
    help="How long to wait for piped input to begin.",
)
@json_option
@trust_option
@store_option
def run(
    words: tuple[str, ...],
    id: str | None,
    latest: bool,
    attach: tuple[str, ...],
    schema: str | None,
    wait_input: float | None,
    as_json: bool,
    store: str | None,
    **flags: Any,
) -> None:
    """Give an agent one task. Piped input is added to the prompt.

    The answer goes to standard output, and the trace to standard error. Exit status: 0 done,
    1 failed, 2 bad usage or settings, 3 waiting for a person, 4 at a limit, 130 cancelled.
    """
    with driving(flags["trust"], store) as driver:
        name, prompt = agent_and_prompt(words, "run")
        media = [Media.from_file(path) for path in attach]
        flags["schema"] = None if schema is None else read_schema(schema)
        launch, session = driver.wait(begin(driver.store, id, latest, name, **flags))
        prompt = prompt or (_scheduled_prompt(session.agent) if name else "")
        takes_nothing = _takes_no_input(session.agent)
        usual_wait = _WAIT_BESIDE_PROMPT if prompt or media or takes_nothing else _WAIT_ALONE
        piped = read_piped(wait_input or usual_wait)
        text = "\n\n".join(part for part in (prompt, piped) if part.strip())
        if not (text or media or takes_nothing):
            example = f'gofer run {name} "..."' if name else 'gofer run "What is in this folder?"'
            raise UsageError(f"There is no prompt. Pipe one in, or give it as in: {example}")
        driver.wait(record(session, launch))
        sys.exit(driver.finish(session, [text, *media] if media else text or {}, as_json))


def _takes_no_input(agent: Agent[Any]) -> bool:
    workflow = agent._given_workflow
    return workflow is not None and not workflow.input_schema.get("required")


def _scheduled_prompt(agent: Agent[Any]) -> str:
    if not agent.schedule:
        return ""
    from gofer._config.time_phrases import check_schedule

    return check_schedule(agent.schedule).prompt
