"""`gofer serve`: one runner behind the HTTP API, the web page, the channels and the schedules."""

import asyncio
import hashlib
import logging
import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any, Literal

import click
from msgspec import Meta, Struct, structs

from gofer._cli._daemon import MODES, hosted_agents, log_to_stderr, until_stopped
from gofer._cli.common import command_store, store_option, trust_option
from gofer._config.settings import project_folder, section, variable
from gofer._project import trust as trusting
from gofer._util.hints import missing_extra
from gofer.errors import UsageError

if TYPE_CHECKING:
    from gofer import Agent, Runner, Store

logger = logging.getLogger("gofer")
_Positive = Annotated[int, Meta(ge=1)]


class Serve(Struct, frozen=True, forbid_unknown_fields=True):
    """The table `[serve]`."""

    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8420
    hosts: list[str] = []
    origins: list[str] = []
    mode: Literal["ask_before_changes", "read_only", "full_access"] | None = None
    temporal: str | None = None
    name: str | None = None
    max_runs: _Positive = 1000
    max_body: _Positive = 10_000_000


@click.command()
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), help="0 takes any.  [default: 8420]")
@click.option("--mode", type=click.Choice(MODES), help="The approval mode of all agents.")
@click.option("--temporal", metavar="HOST:PORT", help="Hand runs to gofer's workers there.")
@click.option("--mcp", is_flag=True, help="Instead, offer agents and tools over MCP on stdio.")
@store_option
@trust_option
def serve(store: str | None, trust: bool, mcp: bool, **flags: Any) -> None:
    """Run the web page, the HTTP API, channels and schedules.

    Requests need the token in GOFER_TOKEN. Without one, a token is made up and shown in a link.
    """
    log_to_stderr()
    trusting.enter(trust)
    given = {name: value for name, value in flags.items() if value not in (None, "")}
    config = structs.replace(section("serve", Serve), **given)
    if mcp and (extra := sorted(given.keys() - {"mode"})):
        raise UsageError(f"--mcp speaks on standard input and output. Leave out --{extra[0]}.")
    if config.temporal and config.mode and not mcp:
        raise UsageError("With Temporal, the workers' agents decide the mode. Set it there.")
    agents, sessions = hosted_agents(config.mode), command_store(store)
    if mcp:
        asyncio.run(_offer(agents, sessions))
    else:
        # Sessions go on after a restart, so their workspace must not depend on where that began.
        os.chdir(project_folder())
        asyncio.run(_host(config, agents, sessions))


async def _offer(agents: Mapping[str, "Agent[Any]"], store: "Store") -> None:
    from gofer._project.registry import drop_ins
    from gofer.mcp import _server

    await _server.serve(agents, [*drop_ins()], store)


async def _host(config: Serve, agents: Mapping[str, "Agent[Any]"], store: "Store") -> None:
    stopped = until_stopped()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(store.close)
        runner = _runner(config, agents, store)
        # The port is taken first: a second copy must fail before it resumes or delivers anything.
        http, link = _http(config, runner, stack)
        starting = asyncio.create_task(_start(runner, http, stack))
        await asyncio.wait([starting, stopped], return_when=asyncio.FIRST_COMPLETED)
        if starting.cancel():
            await asyncio.wait([starting])
            return
        starting.result()
        if link:
            click.echo(f"gofer is at {link}")
        await stopped
        logger.info("Stopping. Runs that do not end in time go on at the next start.")


def _runner(config: Serve, agents: Mapping[str, "Agent[Any]"], store: "Store") -> "Runner":
    if config.temporal:
        from gofer.temporal import TemporalRunner

        return TemporalRunner(agents, store, address=config.temporal, name=config.name or "gofer")
    from gofer import Runner

    folder = os.fsencode(os.path.realpath(project_folder()))
    name = config.name or f"serve-{hashlib.sha256(folder).hexdigest()[:12]}"
    return Runner(agents, store, name=name, max_runs=config.max_runs)


def _http(
    config: Serve, runner: "Runner", stack: AsyncExitStack
) -> tuple[AbstractAsyncContextManager[None] | None, str]:
    """The server, not yet started, and the link to it."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        logger.warning("%s", missing_extra("serve", "The HTTP API with its web page"))
        logger.warning("Going on without HTTP: only channels and schedules run.")
        return None, ""
    from gofer.server import create_app
    from gofer.server._listen import bind, listening

    token = variable("GOFER_TOKEN")
    hosts = [*config.hosts, config.host]
    app = create_app(
        runner, token=token, hosts=hosts, origins=config.origins, max_body=config.max_body
    )
    listener = stack.enter_context(bind(config.host, config.port))
    address, port = listener.getsockname()[:2]
    if not address.startswith("127.") and address != "::1":
        logger.warning("Other machines can reach this port, and HTTP is not encrypted.")
    shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
    link = f"http://{f'[{shown}]' if ':' in shown else shown}:{port}/"
    # A browser never sends the fragment, so no proxy or access log sees this token.
    return listening(app, listener), link if token else f"{link}#token={app.state.token}"


async def _start(
    runner: "Runner", http: AbstractAsyncContextManager[None] | None, stack: AsyncExitStack
) -> None:
    from gofer._schedule.scheduler import Scheduler
    from gofer._util.threads import in_thread
    from gofer.channels import ChannelHost, configured_channels

    # A platform's library takes seconds to import, which would hold up runs and signals.
    channels = await in_thread(lambda: ChannelHost(runner, configured_channels()))
    await stack.enter_async_context(runner)
    host = await stack.enter_async_context(channels)
    await stack.enter_async_context(Scheduler.from_settings(runner, host))
    if http:
        await stack.enter_async_context(http)
