"""A session's timeline: its runs, with each sub-agent's under the call that it served."""

import math
from collections.abc import Iterator, Sequence

from gofer import Event, Store, Usage
from gofer import events as ev
from gofer._util.threads import in_thread
from gofer.server._bodies import RunSummary, Step, Timeline
from gofer.server._runs import CUT, Runs

_MAX_CHILDREN = 500


async def timeline(
    store: Store, id: str, log: Sequence[Event], until: float = math.inf
) -> Timeline:
    """With `until`, the session as it stood then: a fork shows nothing that happened later."""
    opening = log[0]
    assert isinstance(opening, ev.SessionStarted)
    events = [event for event in log if event.at <= until]
    runs = Runs()
    await in_thread(runs.fold, events, until)  # the first price takes a tenth of a second to load
    # A fork's early calls were served by the original's sub-agents, which its bill names.
    billed = {event.source for event in events if isinstance(event, ev.Spent)}
    listed = {info.id for info in await store.sessions(parent=id, limit=_MAX_CHILDREN)}
    shown = set()
    for child in sorted(listed | billed - {"", id}):
        child_log = await store.read(child)
        first = child_log[0] if child_log else None
        if not (
            isinstance(first, ev.SessionStarted) and first.parent and first.user == opening.user
        ):
            continue
        if first.at <= until and (step := runs.row_of(first.meta.get("call", ""), first.at)):
            end = until
            if step.outcome == CUT and first.parent != id:
                end = min(until, step.start + (step.duration or 0))
            step.subagents.append(await timeline(store, child, child_log, max(end, first.at)))
            shown.add(child)
    for run in runs.all:
        run.steps = [
            step for step in run.steps if not (step.kind == "spent" and step.name in shown)
        ]
        _add_up(run)
    return Timeline(id, opening.agent, runs.all)


def _add_up(run: RunSummary) -> None:
    charged = [step for step in _rows(run.steps) if step.usage is not None]
    run.usage = sum((step.usage for step in charged if step.usage), Usage())
    costs = [step.cost for step in charged]
    run.cost = None if None in costs else math.fsum(filter(None, costs))


def _rows(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from _rows(step.steps)
        for child in step.subagents:
            for run in child.runs:
                yield from _rows(run.steps)
