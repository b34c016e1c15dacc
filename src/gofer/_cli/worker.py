"""`gofer worker`."""

import asyncio

import click

from gofer._cli._daemon import MODES, hosted_agents, log_to_stderr, until_stopped
from gofer._cli.common import command_store, store_option, trust_option
from gofer._cli.serve import Serve
from gofer._config.settings import section
from gofer._project.trust import enter
from gofer.errors import UsageError


@click.command()
@click.option(
    "--temporal", "address", metavar="HOST:PORT", help="The server. Default: that in [serve]."
)
@store_option
@click.option("--max-runs", type=click.IntRange(1), default=100, help="Sessions to run at once.")
@click.option("--mode", type=click.Choice(MODES), help="The approval mode of every agent.")
@click.option("--name", help='The task queue. Default: `name` in [serve], or "gofer".')
@trust_option
def worker(
    address: str | None,
    store: str | None,
    max_runs: int,
    mode: str | None,
    name: str | None,
    trust: bool,
) -> None:
    """Run this folder's agents and workflows for a Temporal cluster, until SIGTERM or Ctrl-C."""
    enter(trust)
    served = section("serve", Serve)
    queue = name or served.name or "gofer"
    if not (server := address or served.temporal or ""):
        raise UsageError("Name the server: --temporal HOST:PORT, or temporal in [serve].")
    from gofer.channels._preferences import CHOSEN_MODEL
    from gofer.temporal import Worker

    log_to_stderr()
    agents = hosted_agents(mode)

    async def work() -> None:
        stopped = until_stopped()
        runner = Worker(agents, command_store(store), address=server, name=queue, max_runs=max_runs)
        runner.extensions.append(CHOSEN_MODEL)  # for /model in a chat that `gofer serve` hosts
        async with runner:
            click.echo(f'Working for Temporal at {server}, on the queue "{queue}".', err=True)
            await stopped
            click.echo("Stopping. Runs that do not end in time go to other workers.", err=True)

    asyncio.run(work())
