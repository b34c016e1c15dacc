"""When a runner tries a session again, and when it gives up. The log alone decides both."""

import random
from collections.abc import Iterator

from gofer import events as ev
from gofer._core.driver import holding
from gofer._core.host import DepsFailed
from gofer._core.journal import Journal
from gofer._core.state import State
from gofer._util import clock
from gofer.errors import GoferError, ProviderError, StoreError

FIRST_DELAY, LONGEST_DELAY = 2.0, 60.0
MAX_REFUSED_REPLIES = 3  # each of them is paid for
SUSPECT_STARTS, MAX_STARTS = 5, 8  # both above the tries of a call that crashes the process
_PROGRESS = (ev.UserMessage, ev.CancelRequested, ev.ModelReplied, ev.ToolEnded, ev.CallWaiting)


def retry_time(state: State, error: GoferError, retry_for: float) -> float | None:
    """When to try again a run that fails with this error now, or None if the failure is final."""
    failures: list[ev.RunEnded] = []
    for event in _since_progress(state):
        if isinstance(event, ev.RunEnded):
            if event.status != "failed" or event.until is None:
                break
            failures.append(event)
    now = clock.now()
    deadline = (failures[-1].at if failures else now) + retry_for
    if isinstance(error, StoreError):
        refused = sum(failure.error == StoreError.__name__ for failure in failures)
        heals = refused + 1 < MAX_REFUSED_REPLIES
    elif isinstance(error, ProviderError):
        heals = type(error).retryable or error.retryable  # a model's own retries clear the second
    else:
        heals = isinstance(error, DepsFailed)
    asked = (error.retry_after or 0.0) if isinstance(error, ProviderError) else 0.0
    if not heals or now + asked >= deadline:
        return None
    backoff = min(FIRST_DELAY * 2 ** min(len(failures), 16), LONGEST_DELAY)
    return now + asked + backoff * random.uniform(0.5, 1)


def fruitless_starts(state: State) -> int:
    """How many processes in a row have begun this work and stopped with nothing to show."""
    count = 0
    for event in _since_progress(state):
        if isinstance(event, ev.RunEnded | ev.Spent):
            break
        count += isinstance(event, ev.RunStarted) and bool(event.model)
    return count


async def give_up(journal: Journal) -> bool:
    """Fail a session that has had its starts, unless a process is at work on it."""
    reason = (
        f"This run began {MAX_STARTS} times and got no further, so it was given up. One of its "
        "hooks or messages may crash the process. Resume it to try again."
    )

    def events() -> list[ev.Event]:
        stuck = fruitless_starts(journal.state) >= MAX_STARTS
        return [ev.RunEnded("failed", reason)] if stuck else []

    async with holding(journal) as held:
        return held and await journal.append(events)


def _since_progress(state: State) -> Iterator[ev.Event]:
    """The latest events, newest first."""
    for event in reversed(state.events):
        if isinstance(event, _PROGRESS):
            return
        yield event
