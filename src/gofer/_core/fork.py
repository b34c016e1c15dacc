"""Forking and rewinding. Both leave a session at rest, so that no host runs it unasked."""

import copy

from msgspec.structs import replace

from gofer import events as ev
from gofer._core.call_ends import end_events
from gofer._core.driver import holding
from gofer._core.journal import Journal
from gofer._core.state import State
from gofer._core.tool import ToolResult
from gofer._util import clock
from gofer._util.validate import expect
from gofer.errors import Conflict, UsageError
from gofer.events import Event

_LEFT_BEHIND = "The session was forked while this call ran. It may have taken effect."


async def fork_log(journal: Journal, id: str, at: int | None) -> None:
    at = journal.state.seq if at is None else at
    now = clock.now()
    events = [copy.copy(event) for event in _prefix(journal, at)]
    events[0] = replace(journal.opening, parent=None, forked_from=journal.id, at=now)
    # A rewind to the end drops approvals, which were given for the original's calls.
    for event in _going_back(events, at, forked=True):
        event.seq, event.at = len(events) + 1, now
        events.append(event)
    try:
        await journal.store.append(id, events, sync=True)
    except Conflict:
        raise UsageError(f'The session "{id}" exists already. Give the fork another id.') from None


async def rewind_log(journal: Journal, to: int) -> None:
    known = journal.state.seq

    def events() -> list[Event]:
        if not held or journal.state.seq != known:
            raise UsageError(f'"{journal.id}" is running. Cancel it, or wait, and then rewind.')
        return _going_back(_prefix(journal, to), to)

    async with holding(journal) as held:
        await journal.append(events, sync=True)


def _prefix(journal: Journal, position: int) -> list[Event]:
    expect(position, int, "A position", "a whole number, such as event.seq")
    if not 1 <= position <= journal.state.seq:
        raise UsageError(f'"{journal.id}" has the events 1 to {journal.state.seq}, not {position}.')
    return journal.state.events[:position]


def _going_back(prefix: list[Event], to: int, forked: bool = False) -> list[Event]:
    state = State([*prefix, ev.Rewound(to, seq=to + 1)])
    # A fork's calls have other keys and other sub-agents, so no change that began may run again.
    ends: list[Event] = []
    for call in [*state.open.by_id.values()] if forked else ():
        # A workflow itself changes nothing, so it goes on from the steps that it has finished.
        if call.started and call.started.effect == "idempotent" and not call.started.workflow:
            for event in end_events(call, ToolResult("unknown", _LEFT_BEHIND)):
                state.apply(event)
                ends.append(event)
    if state.ended and state.status != "running" and not ends:
        end = replace(
            state.ended, until=state.open.wake_time() if state.status == "waiting" else None
        )
    elif state.pending or any(map(state.is_blocked, state.open.by_id.values())):
        end = ev.RunEnded("waiting", until=state.open.wake_time())
    elif state.unfinished or state.open.by_id:
        end = ev.RunEnded("cancelled", "The conversation was cut here.")
    else:
        end = ev.RunEnded("done", text=state.reply.text if state.reply else "")
    end.asleep = end.status == "waiting" and not state.pending
    return [ev.Rewound(to), *ends, end]
