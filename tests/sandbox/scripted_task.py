"""Runs as a program: a model's calls from standard input, with a yes to every question."""

import asyncio
import json
import os
import sys

from gofer import Agent, Session
from gofer.events import ToolEnded
from gofer.testing import ScriptedModel, call
from gofer.tools import Checkpoints


async def main(sandbox, mode):
    model = ScriptedModel(*(call(name, **given) for name, given in json.load(sys.stdin)), "Done.")
    tools = ["bash", "read", "edit", Checkpoints()]
    agent = Agent(model, tools=tools, approval=mode, config={"sandbox": sandbox}, max_turns=50)
    session = Session(agent, "task", "sqlite:///" + os.environ["GOFER_HOME"] + "/task.db")
    result, asked = await session.run("Do it."), []
    while result.pending:
        asked.append(result.pending[0].arguments)
        await session.approve(result.pending[0].id)
        result = await session.resume()
    results = [event.text for event in await session.events() if isinstance(event, ToolEnded)]
    told = model.requests[-1].system
    print(json.dumps({"user": os.getuid(), "asked": asked, "results": results, "told": told}))


asyncio.run(main(*sys.argv[1:]))
