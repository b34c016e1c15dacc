"""The one loop: look at the state, and do what is missing."""

import asyncio

from gofer._core.background import Background
from gofer._core.model_step import ModelStep
from gofer._core.overrides import overriding
from gofer._core.run_end import RunEnd
from gofer._core.state import AskModel, RunTools, Stop
from gofer._core.tool_step import ToolStep
from gofer._core.work import Work


async def loop(work: Work) -> None:
    for extension in overriding(work.run, "start"):
        await extension.start(work.run)
    model, tools, background = ModelStep(work), ToolStep(work), Background(work)
    try:
        while not work.ended:
            background.start_due()
            step = work.next_step()
            if isinstance(step, RunTools):
                await tools.run(step.calls)
            elif isinstance(step, AskModel):
                await model.ask()
            elif isinstance(step, Stop):
                await RunEnd(work, background).attempt(step)
            else:
                return  # a handoff: the session begins a run of the other agent
    except asyncio.CancelledError:
        await background.close(cancel=True)
        raise
    finally:
        model.close()
        await background.close(cancel=False)
