"""`gofer acp`."""

import asyncio
import importlib.util
import os
import stat
import sys
from typing import Any

import click

from gofer._cli.common import store_option, trust_option
from gofer._util.hints import missing_extra
from gofer.errors import UsageError
from gofer.extensions._approvals import MODES, mode_of


@click.command()
@click.argument("agent", required=False)
@click.option("--model", "-m", metavar="NAME", help="The model, in place of the agent's own.")
@click.option("--mode", metavar="MODE", help=f"To begin in. One of: {', '.join(MODES)}.")
@store_option
@trust_option
def acp(
    agent: str | None, model: str | None, mode: str | None, store: str | None, trust: bool
) -> None:
    """Serve AGENT to an editor: the Agent Client Protocol on standard input and output."""
    if importlib.util.find_spec("acp") is None:
        raise UsageError(missing_extra("acp", "gofer acp"))
    if not (_is_stream(0) and _is_stream(1)):
        raise UsageError("gofer acp speaks through pipes. Let an editor start it.")
    if agent and (agent == "." or "/" in agent or os.sep in agent):
        agent = os.path.abspath(os.path.expanduser(agent))
    flags = {"agent": agent, "model": model, "mode": mode and mode_of(mode), "trust": trust}
    asyncio.run(_serve(flags, store))


def _is_stream(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)


async def _serve(flags: dict[str, Any], store: str | None) -> None:
    from acp import run_agent, stdio_streams
    from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

    from gofer._cli._acp.agent import EditorAgent

    # The protocol gets standard output to itself. What a tool prints goes to the editor's log.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    reader, writer = await stdio_streams(DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    sys.stdout = sys.stderr
    agent = EditorAgent(flags, store)
    try:
        await run_agent(agent, writer, reader)  # type: ignore[arg-type]
    finally:
        await agent.close()
