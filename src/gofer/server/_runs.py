"""One log as runs and rows, with what each took and cost."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from gofer import Event
from gofer import events as ev
from gofer._config import prices
from gofer._core.state import NO_MODEL
from gofer.server._bodies import RunSummary, Step, StepKind

CUT = "cut"  # the outcome of what was under way where a session was forked or rewound
_WAITING_STEPS: dict[str, StepKind] = {"sleep": "timer", "wait": "signal"}


class Runs:
    def __init__(self) -> None:
        self.all: list[RunSummary] = []
        self._prompt = self._model = ""
        self._previous = 0.0  # the time of the event before this one
        self._rewind: ev.Rewound | None = None  # set until the end that follows it
        self._rows: dict[str, list[Step]] = {}  # by call; one that goes on in a fork has two
        self._parents: dict[str, str] = {}
        self._background: set[str] = set()  # until they end
        self._open: dict[str, Step] = {}
        self._waits: dict[str, tuple[str, Step]] = {}  # by question, each with its call
        self._questions: set[str] = set()  # the waits that want an answer, not an approval
        self._cut_waits: dict[str, tuple[str, Step]] = {}

    def fold(self, events: Sequence[Event], until: float = math.inf) -> None:
        for event in events:
            if isinstance(event, ev.Rewound):
                self._rewind = event
                self._cut(self._previous)
            elif not self._rewind:
                self._take(event)
            elif isinstance(event, ev.RunEnded):
                self._end_rewind(self._rewind, event)
            self._previous = event.at
        if until < math.inf:
            self._cut(until)

    def row_of(self, call_id: str, at: float) -> Step | None:
        """The row of a call that was under way at this time."""
        rows = self._rows.get(call_id, [])
        return next((row for row in reversed(rows) if row.start <= at), rows[0] if rows else None)

    @property
    def _run(self) -> RunSummary | None:
        """The run that has not ended, if any."""
        return self.all[-1] if self.all and self.all[-1].status in ("running", "waiting") else None

    def _take(self, event: Event) -> None:
        run = self._run
        if isinstance(event, ev.UserMessage):
            self._message(event)
        elif isinstance(event, ev.RunStarted):
            self._model = event.model or self._model
            if run:
                run.status = "running"
            else:
                self.all.append(RunSummary(self._prompt, event.at))
        elif run and isinstance(event, ev.RunEnded):
            self._end(run, event)
        elif self.all and self._add_row(self.all[-1], event) and run:
            run.duration = event.at - run.start

    def _message(self, event: ev.UserMessage) -> None:
        self._prompt = event.text[:400]
        if (run := self._run) and run.status == "running":
            run.steps.append(Step("message", "", event.seq, event.at, 0.0, output=event.text))
        elif run and self._background:
            run.status = "done"
        elif run:
            run.status, run.duration = "declined", event.at - run.start
            self._end_waits("declined", event.at)

    def _end(self, run: RunSummary, event: ev.RunEnded) -> None:
        run.status, run.duration = event.status, event.at - run.start
        if event.status != "waiting":
            self._end_waits(event.status, event.at)
        # The log has no event for a model call that failed, but then nothing else was under way.
        by_model = self._model not in ("", NO_MODEL) and event.error != "Denied" and not self._open
        if event.status == "failed" and by_model:
            took = event.at - self._previous
            step = Step("model", self._model, event.seq, self._previous, took, "failed")
            run.steps.append(replace(step, output=event.reason))

    def _end_waits(self, outcome: str, at: float, call_id: str | None = None) -> None:
        for id, (call, step) in list(self._waits.items()):
            if call_id in (None, call):
                step.duration, step.outcome = at - step.start, outcome
                del self._waits[id]

    def _cut(self, at: float) -> None:
        self._cut_waits = self._waits.copy()
        self._end_waits(CUT, at)
        for step in self._open.values():
            step.duration, step.outcome = at - step.start, CUT
        self._open.clear()
        if run := self._run:
            run.status, run.duration = CUT, at - run.start

    def _end_rewind(self, rewind: ev.Rewound, end: ev.RunEnded) -> None:
        self._rewind = None
        if not (self.all and self.all[-1].status == CUT and rewind.to == rewind.seq - 1):
            return
        if end.status == "done":
            self.all[-1].status = "done"
        elif end.status == "waiting":  # a fork waits anew, from the time that it was made
            self.all.append(run := RunSummary(self._prompt, end.at, status="waiting"))
            for id, (call, step) in self._cut_waits.items():
                run.steps.append(replace(step, start=end.at, duration=None, outcome=""))
                self._waits[id] = call, run.steps[-1]

    def _add_row(self, run: RunSummary, event: Event) -> bool:
        match event:
            case ev.ModelReplied() if event.model != NO_MODEL:
                run.steps.append(_model_row(event))
            case ev.Spent():
                step = Step("spent", event.source or event.model, event.seq, event.at, 0.0)
                run.steps.append(replace(step, usage=event.usage, cost=prices.cost_of([event])))
            case ev.HandedOff():
                run.steps.append(Step("handoff", event.agent, event.seq, event.at, 0.0))
            case ev.SignalReceived():
                given = {"value": event.value}
                run.steps.append(
                    Step("signal", event.name, event.seq, event.at, 0.0, "received", given)
                )
            case _:
                return self._add_call_row(run, event)
        return True

    def _add_call_row(self, run: RunSummary, event: Event) -> bool:
        match event:
            case ev.ToolStarted():
                kind = _WAITING_STEPS.get(event.name, "step") if event.parent else "tool"
                self._parents[event.call_id] = event.parent
                self._start(
                    event.call_id,
                    Step(kind, event.name, event.seq, event.at, input=event.arguments),
                )
            case ev.CallBackgrounded():
                self._background.add(event.call_id)
                waits = [step for call, step in self._waits.values() if call == event.call_id]
                for step in (*waits, *self._rows.get(event.call_id, ())):
                    step.background = True
            case ev.ToolEnded() if event.call_id in self._rows:
                step = self._going_on(event.call_id, max(run.start, event.at - event.duration))
                step.seq, step.duration = event.seq, event.at - step.start
                step.outcome, step.output = event.outcome, event.text
                del self._open[event.call_id]
                self._background.discard(event.call_id)
                self._end_waits(event.outcome, event.at, event.call_id)
            case ev.CallWaiting():
                for asked in event.pending:
                    if asked.id not in self._waits:
                        self._start_wait(event, asked)
            case ev.CallAnswered() if event.id in self._waits:
                _, step = self._waits.pop(event.id)
                verb = "answered" if event.id in self._questions else "approved"
                verb = verb if event.approved else "rejected"
                step.outcome = f"{verb} by {event.by}" if event.by else verb
                step.duration, step.output = event.at - step.start, event.text
            case _:
                return False
        return True

    def _start(self, call_id: str, step: Step) -> None:
        self._place(self._parents[call_id], step)
        step.background = call_id in self._background
        self._open[call_id] = step
        self._rows.setdefault(call_id, []).append(step)

    def _start_wait(self, event: ev.CallWaiting, asked: ev.Pending) -> None:
        step = Step("wait", asked.name, event.seq, event.at, input=asked.arguments)
        if asked.kind == "input":
            step.input = {"question": asked.question, **asked.arguments}
            self._questions.add(asked.id)
        step.background = event.call_id in self._background
        self._waits[asked.id] = event.call_id, step
        self._place(event.parent, step)

    def _place(self, parent: str, step: Step) -> None:
        (self._going_on(parent, step.start) if parent in self._rows else self.all[-1]).steps.append(
            step
        )

    def _going_on(self, call_id: str, at: float) -> Step:
        """The open row of a call. One that was cut gets a new row from this time on."""
        if call_id not in self._open:
            cut = self._rows[call_id][-1]
            self._start(call_id, Step(cut.kind, cut.name, cut.seq, at, input=cut.input))
        return self._open[call_id]


def _model_row(event: ev.ModelReplied) -> Step:
    return Step(
        "model",
        event.model,
        event.seq,
        event.at - event.duration,
        event.duration,
        outcome="interrupted" if event.interrupted else event.stop_reason,
        input=[call.name for call in event.message.tool_calls] or None,
        output=event.text,
        usage=event.usage,
        cost=prices.cost_of([event]),
        citations=list(event.message.citations),
    )
