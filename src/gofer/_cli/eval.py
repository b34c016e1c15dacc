"""`gofer eval`."""

import asyncio
import json
import sys
from contextlib import nullcontext
from typing import Any

import click
from msgspec import to_builtins

import gofer
from gofer import Agent, Model, run_sync
from gofer._cli._trace import brief, dollars
from gofer._cli.common import json_option, prints_aside, trust_option
from gofer._project.agents import DEFAULT_AGENT, load_agent
from gofer._project.trust import enter
from gofer._secrets import mask_all
from gofer.errors import UsageError
from gofer.testing._cases import Case, Verdict, read_cases, run_case


@click.command("eval")
@click.argument("words", nargs=-1, required=True, metavar="[AGENT] FILE")
@click.option("--model", "-m", metavar="NAME", help="In place of the agent's model.")
@click.option("--mode", metavar="MODE", help="As for gofer run. Nobody is asked to approve.")
@click.option("--judge", metavar="NAME", help="The model that judges. Default: the agent's.")
@click.option("--threshold", default=1.0, show_default=True, help="The share that must pass.")
@click.option("--concurrency", "-j", type=click.IntRange(1), default=8, show_default=True)
@json_option
@trust_option
def evaluate(
    words: tuple[str, ...],
    judge: str | None,
    threshold: float,
    concurrency: int,
    as_json: bool,
    trust: bool,
    **flags: Any,
) -> None:
    """Run a file of cases against an agent. Exits with 1 if too few pass.

    FILE is TOML with a [[case]] table for each, or JSON lines (.jsonl). A case has a prompt, and
    any of: name, status, equals, contains, not_contains, matches, calls, not_calls, judge.
    """
    enter(trust)
    if len(words) > 2:
        raise UsageError("Give one file, as in: gofer eval support cases.toml")
    if not 0 <= threshold <= 1:
        raise UsageError("--threshold is a share from 0 to 1, such as 0.9.")
    cases = read_cases(words[-1])
    name = words[0] if len(words) == 2 else DEFAULT_AGENT
    with prints_aside() if as_json else nullcontext():
        agent = load_agent(name, defaults={"approval": "ask_before_changes"}, **flags)
        judging = None
        if any(case.judge for case in cases):
            judging = gofer.model(judge) if judge else agent._model
        verdicts = run_sync(_run_all(agent, cases, judging, concurrency, quiet=as_json))
    passed, costs = sum(v.passed for v in verdicts), [v.cost for v in verdicts]
    rate, cost = passed / len(cases), None if None in costs else sum(filter(None, costs))
    if as_json:
        summary = {"passed": passed, "total": len(cases), "pass_rate": rate, "cost": cost}
        click.echo(json.dumps({**summary, "cases": mask_all(to_builtins(verdicts))}, indent=2))
    else:
        click.echo(f"{passed} of {len(cases)} passed ({rate:.1%}), {dollars(cost)}")
    sys.exit(0 if rate >= threshold else 1)


async def _run_all(
    agent: Agent[Any], cases: list[Case], judge: Model | None, concurrency: int, quiet: bool
) -> list[Verdict]:
    slots = asyncio.Semaphore(concurrency)

    async def run(case: Case) -> Verdict:
        async with slots:
            return await run_case(agent, case, judge)

    tasks = [asyncio.ensure_future(run(case)) for case in cases]
    try:
        for task in tasks:
            verdict = await task
            if not quiet:
                _show(verdict)
        return [task.result() for task in tasks]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _show(verdict: Verdict) -> None:
    click.echo(f"{'pass' if verdict.passed else 'FAIL'}  {brief(verdict.name)}")
    for failure in verdict.failures:
        click.echo(f"      {brief(failure)}")
    if verdict.failures and verdict.text:
        click.echo(f"      answer: {brief(verdict.text)}")
