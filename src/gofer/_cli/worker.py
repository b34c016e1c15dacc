"""`gofer worker`."""

import asyncio

import click

from gofer._cli.common import command_store, store_option, trust_option
from gofer._cli.hosting import MODES, hosted_agents, log_to_stderr, until_stopped
from gofer._project.trust import enter


@click.command()
@click.option("--temporal", "address", metavar="HOST:PORT", required=True, help="The server.")
@store_option
@click.option("--max-runs", type=click.IntRange(1), default=100, help="Sessions to run at once.")
@click.option("--mode", type=click.Choice(MODES), help="The approval mode of every agent.")
@click.option("--name", default="gofer", help="The task queue, as `name` in [serve].")
@trust_option
def worker(
    address: str, store: str | None, max_runs: int, mode: str | None, name: str, trust: bool
) -> None:
    """Run this folder's agents for a Temporal cluster, until SIGTERM or Ctrl-C."""
    enter(trust)
    from gofer.temporal import Worker

    log_to_stderr()
    agents = hosted_agents(mode)

    async def work() -> None:
        stopped = until_stopped()
        async with Worker(
            agents, command_store(store), address=address, name=name, max_runs=max_runs
        ):
            click.echo(f"Working for Temporal at {address}.", err=True)
            await stopped
            click.echo("Stopping. Runs that do not end in time go to other workers.", err=True)

    asyncio.run(work())
