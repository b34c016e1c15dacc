"""Calls a built-in tool as a model would."""

import asyncio
import time
from pathlib import Path

from gofer import Agent
from gofer.events import ToolEnded
from gofer.testing import ScriptedModel, call


async def use(name, config=None, mode="full_access", /, **arguments):
    """The end of one call."""
    model = ScriptedModel(call(name, **arguments), "Done.")
    result = await Agent(model, tools=[name], config=config or {}, approval=mode).run("Go.")
    [end] = ends(result)
    return end


def ends(result):
    return [event for event in result.events if isinstance(event, ToolEnded)]


def put(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


async def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.02)
