"""Ends a run: the reviews, the alarm for a timer, and the events."""

from gofer._core.background import Background
from gofer._core.call_ends import close_calls
from gofer._core.overrides import overriding
from gofer._core.state import Stop
from gofer._core.work import Work
from gofer.events import CallWaiting, Event, ModelReplied, RunEnded, RunStarted, Status


class RunEnd:
    def __init__(self, work: Work, background: Background) -> None:
        self._work, self._background = work, background

    async def attempt(self, step: Stop) -> None:
        """End the run, unless a review, new input or a background call gives it more to do."""
        work, state, since = self._work, self._work.state, self._work.state.seq
        has_answer = step.status == "done" and state.reply
        for extension in overriding(work.run, "review") if has_answer else ():
            await extension.review(work.run)
            await work.journal.flush()
            if state.seq != since and work.next_step() != step:
                return
        if step.status in ("limit", "cancelled"):
            await self._background.close(cancel=step.status == "cancelled")
            await set_alarm(work, state.background_wake_time())
            await work.journal.append(lambda: self._events(step))
        elif self._background.busy:
            await self._background.past_guards()
            await work.journal.append(lambda: self._interim_events(step))
            await self._background.news(since)
        else:
            await set_alarm(work, state.open.wake_time())
            await work.journal.append(lambda: [] if self._background.busy else self._events(step))

    def _events(self, step: Stop) -> list[Event]:
        if self._work.next_step() != step:  # input has slipped in ahead of the end
            return []
        waits = step.status == "done" and self._work.state.open.background
        return ending(self._work, "waiting" if waits else step.status, step.reason)

    def _interim_events(self, step: Stop) -> list[Event]:
        """Give the answer so far, and say that work is still due."""
        run, state = self._work.run, self._work.state
        told = state.ended.seq if state.ended else 0
        latest = [*state.all(ModelReplied)[-1:], *state.all(CallWaiting)[-1:]]
        if self._work.next_step() != step or all(event.seq < told for event in latest):
            return []
        text = state.reply.text if state.reply else ""
        output, run.output = run.output, None
        return [RunEnded("waiting", "", text, output, background=True), RunStarted(run.agent.name)]


async def set_alarm(work: Work, time: float | None) -> None:
    """Have the session's runner, if it has one, look at it again then."""
    if time is not None and (runner := work.journal.opening.meta.get("runner")):
        from gofer._core.alarms import Alarms

        await Alarms(work.journal.store, runner).set(work.journal.id, time)


def ending(
    work: Work, status: Status, reason: str = "", error: str = "", retry_at: float | None = None
) -> list[Event]:
    """The events that end a run."""
    state = work.state
    events = close_calls(state) if status == "cancelled" else []
    text = state.reply.text if state.reply else ""
    output = work.run.output if status in ("done", "waiting") else None
    until = state.open.wake_time() if status == "waiting" else retry_at
    asleep = status == "waiting" and not state.pending
    events.append(RunEnded(status, reason, text, output, error, until, asleep=asleep))
    if state.cancel:
        owed = state.has_input_after(state.cancel.seq)
    elif state.in_workflow and not state.calls:
        owed = state.has_input_after(0)
    else:
        heard = max(state.run_start, work.seen or 0)
        owed = status in ("limit", "failed") and state.has_input_after(heard)
    if owed:
        events.append(RunStarted(work.run.agent.name))  # that message is owed a run of its own
    return events
