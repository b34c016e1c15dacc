"""The one loop: look at the state, and do what is missing."""

import asyncio

from gofer._core.background import Background
from gofer._core.model_step import ModelStep
from gofer._core.run_end import RunEnd
from gofer._core.state import AskModel, HandOff, NextStep, RunTools, Stop
from gofer._core.tool_step import ToolStep
from gofer._core.work import Work


async def loop(work: Work) -> None:
    for start in work.methods("start"):
        await start(work.run)
    model, tools, background = ModelStep(work), ToolStep(work), Background(work)

    def next_step() -> NextStep:
        return work.state.next_step(work.max_turns, work.parallel_tools, tools.only_reads)

    end = RunEnd(work, background, next_step)
    try:
        while not work.ended:
            background.start_due()
            match step := next_step():
                case RunTools(calls):
                    await tools.run(calls)
                case AskModel():
                    await model.ask()
                case HandOff():
                    return  # the session begins a run of the other agent
                case Stop():
                    await end.attempt(step)
    except asyncio.CancelledError:
        await background.close(cancel=True)
        raise
    finally:
        await background.close(cancel=False)
