"""The one loop: look at the state, and do what is missing."""

from gofer._core.model_step import Asker
from gofer._core.run import Run
from gofer._core.state import LAST, AskModel, RunTools, Stop
from gofer._core.tool_step import Caller, close_calls
from gofer.events import Event, RunEnded, RunStarted, Status


async def loop(run: Run) -> None:
    for start in run._methods("start"):
        await start(run)
    model, tools = Asker(run), Caller(run)

    def next_step() -> RunTools | AskModel | Stop:
        return run.state.next_step(run._max_turns, run._parallel_tools, tools.only_reads)

    while not run._ended:
        match step := next_step():
            case RunTools(calls):
                await tools.run(calls)
            case AskModel():
                await model.ask()
            case Stop(status, reason):
                for review in run._methods("review") if status == "done" else ():
                    await review(run)
                    await run._journal.flush()
                    if next_step() != step:
                        break
                # Input that slips in ahead of the end changes the step, and the loop goes on.
                await run._journal.append(
                    lambda: ending(run, status, reason) if next_step() == step else ()
                )


def ending(run: Run, status: Status, reason: str = "") -> list[Event]:
    """The events that end a run."""
    state = run.state
    events = close_calls(state) if status == "cancelled" else []
    text = state.reply.text if state.reply else ""
    events.append(RunEnded(status, reason, text, run._output if status == "done" else None))
    heard = state.cancel.seq if state.cancel else max(state.run_start, run._seen % LAST)
    if (state.cancel or status in ("limit", "failed")) and state.has_input_after(heard):
        events.append(RunStarted(run.agent.name))  # that message is owed a run of its own
    return events
