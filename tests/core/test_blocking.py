"""Tools that block, and the setting that keeps calls apart."""

import asyncio
import threading
from pathlib import Path

import pytest

from gofer import Agent, tool
from gofer.testing import ScriptedModel, call


async def test_more_blocked_tools_than_a_pool_has_threads_hold_up_no_other_session():
    sessions = 40  # asyncio's own pool has at most 32 threads
    everyone = threading.Barrier(sessions, timeout=30)

    def meet():
        everyone.wait()
        return "met"

    def agent():
        return Agent(ScriptedModel(call("meet"), lambda r: r.messages[-1].text), tools=[meet])

    results = await asyncio.gather(*(agent().run("Go") for _ in range(sessions)))
    assert {result.text for result in results} == {"met"}


@pytest.mark.parametrize(("argument", "together"), [(None, False), (True, True)])
async def test_the_setting_keeps_reads_apart_unless_the_agent_says_otherwise(argument, together):
    Path("gofer.toml").write_text("parallel_tool_execution = false")
    began, second = [], asyncio.Event()

    @tool(effect="read")
    async def look(n: int):
        began.append(n)
        if n == 2:
            second.set()
        elif together:
            await asyncio.wait_for(second.wait(), 30)
        else:
            await asyncio.sleep(0.02)
        return len(began)

    model = ScriptedModel([call("look", n=1), call("look", n=2)], "Done")
    result = await Agent(model, tools=[look], parallel_tools=argument).run("Go")
    seen = [event.text for event in result.events if event.type == "tool_ended"]
    assert seen == ["2" if together else "1", "2"]
