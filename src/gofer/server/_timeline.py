"""A session's log as runs and steps, with what each took and cost."""

from collections import defaultdict
from collections.abc import Sequence

from gofer import Event, Store
from gofer import events as ev
from gofer._config import prices
from gofer._util.threads import in_thread
from gofer.server._bodies import RunSummary, Step, Timeline

_MAX_CHILDREN = 500
_Children = dict[str, list[Timeline]]  # by the call that they served


async def timeline(store: Store, id: str, events: Sequence[Event] | None = None) -> Timeline:
    events = events or await store.read(id)
    children: _Children = defaultdict(list)
    # A fork's early calls were served by the original's sub-agents, which its bill names.
    billed = {event.source for event in events if isinstance(event, ev.Spent)}
    listed = {info.id for info in await store.sessions(parent=id, limit=_MAX_CHILDREN)}
    found = set()
    for child in sorted(listed | billed - {"", id}):
        log = await store.read(child)
        opening = log[0] if log else None
        if isinstance(opening, ev.SessionStarted) and opening.parent:
            if opening.user == getattr(events[0], "user", None):
                found.add(child)
                children[opening.meta.get("call", "")].append(await timeline(store, child, log))
    # The first price takes a tenth of a second to load.
    runs = await in_thread(_Runs(children, found).fold, events)
    return Timeline(id, getattr(events[0], "agent", "") if events else "", runs)


class _Runs:
    def __init__(self, children: _Children, child_ids: set[str]) -> None:
        self._children = children
        self._child_ids = child_ids
        self._runs: list[RunSummary] = []
        self._tools: dict[str, Step] = {}
        self._waits: dict[str, Step] = {}

    def fold(self, events: Sequence[Event]) -> list[RunSummary]:
        prompt, rewound = "", False
        for event in events:
            run = self._runs[-1] if self._runs else None
            is_open = run is not None and run.status in ("running", "waiting")
            if isinstance(event, ev.UserMessage):
                prompt = event.text[:400]
                if run and run.status == "waiting":
                    self._end(run, "declined", event)
            elif isinstance(event, ev.RunStarted) and not is_open:
                self._runs.append(RunSummary(prompt, event.at))
            elif run and is_open and isinstance(event, ev.RunEnded):
                self._end(run, event.status, None if rewound else event)
            elif run and self._step(run, event):
                run.duration = event.at - run.start
            rewound = isinstance(event, ev.Rewound)
        return self._runs

    def _end(self, run: RunSummary, status: str, event: Event | None) -> None:
        run.status = status
        run.duration = event.at - run.start if event else run.duration
        if status != "waiting":
            for step in self._waits.values():
                step.duration, step.outcome = run.start + run.duration - step.start, status
            self._waits.clear()

    def _step(self, run: RunSummary, event: Event) -> bool:
        match event:
            case ev.ModelReplied(duration=took):
                step = Step("model", event.model, event.seq, event.at - took, took)
                step.outcome, step.output = event.stop_reason, event.text
                step.input = [call.name for call in event.message.tool_calls] or None
                run.steps.append(self._charged(run, step, event))
            case ev.Spent():
                step = Step("spent", event.source or event.model, event.seq, event.at, 0.0)
                self._charged(run, step, event)
                run.steps += [] if event.source in self._child_ids else [step]
            case ev.ToolStarted():
                step = Step("tool", event.name, event.seq, event.at, input=event.arguments)
                step.subagents = self._children.get(event.call_id, [])
                run.steps.append(self._tools.setdefault(event.call_id, step))
            case ev.ToolEnded() if event.call_id in self._tools:
                step = self._tools.pop(event.call_id)
                step.seq, step.duration = event.seq, event.at - step.start
                step.outcome, step.output = event.outcome, event.text
            case ev.CallWaiting():
                for asked in event.pending:
                    if asked.id not in self._waits:
                        step = Step("wait", asked.name, event.seq, event.at, input=asked.arguments)
                        run.steps.append(self._waits.setdefault(asked.id, step))
            case ev.CallAnswered() if event.id in self._waits:
                step, run.status = self._waits.pop(event.id), "running"
                verb = "approved" if event.approved else "rejected"
                step.outcome = f"{verb} by {event.by}" if event.by else verb
                step.duration, step.output = event.at - step.start, event.text
            case _:
                return False
        return True

    def _charged(self, run: RunSummary, step: Step, charge: ev.ModelReplied | ev.Spent) -> Step:
        step.usage, step.cost = charge.usage, prices.cost(charge.model, charge.usage)
        run.usage += charge.usage
        run.cost = None if run.cost is None or step.cost is None else run.cost + step.cost
        return step
