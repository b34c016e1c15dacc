"""Sessions whose agent this runner lacks. Another replica may have it, so they get time first."""

import logging

from gofer import events as ev
from gofer._core.driver import holding
from gofer._core.journal import Journal
from gofer._core.store import SessionInfo
from gofer._util import clock
from gofer.errors import GoferError

logger = logging.getLogger("gofer")


class Orphans:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._missed_since: dict[str, float] = {}  # by the agent's name

    def found(self, agent: str) -> None:
        self._missed_since.pop(agent, None)

    def is_overdue(self, info: SessionInfo, error: GoferError) -> bool:
        """Whether it has stood still for too long. Time before this runner missed it is free."""
        if info.agent not in self._missed_since:
            self._missed_since[info.agent] = clock.now()
            logger.warning("Cannot resume %s: %s", info.id, error)
        return clock.now() > max(self._missed_since[info.agent], info.updated) + self._patience

    async def give_up(self, journal: Journal, info: SessionInfo, error: GoferError) -> None:
        """Fail the session, unless a process is at work on it or its log has moved."""
        reason = (
            f'No process has taken this up for {self._patience:g} s. The agent "{info.agent}" is '
            f"missing or broken: {error} Bring it back, and resume the session."
        )

        def events() -> list[ev.Event]:
            end = ev.RunEnded("failed", reason, error=type(error).__name__)
            return [end] if journal.state.seq == info.seq else []

        await journal.refresh()
        async with holding(journal) as held:
            if held and await journal.append(events):
                logger.error("Session %s was given up. %s", info.id, reason)
