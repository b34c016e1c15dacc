"""What the API says about a session, kept up to date without going through its log again."""

import math
import os
from pathlib import Path
from typing import Any

from gofer import Event, Pending, Session
from gofer import events as ev
from gofer.errors import SessionNotFound
from gofer.stores import SessionInfo


class Digest:
    """A summary of one log. It must not hold the session, since it is kept as long as that is."""

    opening: ev.SessionStarted

    def __init__(self, id: str) -> None:
        self._reset(id)

    def _reset(self, id: str) -> None:
        self.info = SessionInfo(id)
        self.start = ev.RunStarted()  # the latest that names a model
        self.end: ev.RunEnded | None = None
        self._last: Event | None = None
        self._asked_at: dict[str, float] = {}

    async def update(self, session: Session[Any]) -> None:
        """Take in the session's new events. Raises `SessionNotFound` if it has none at all."""
        events = await session.events(max(self.info.seq - 1, 0))
        if self._last and not (events and self._continues(events[0])):
            events = await session.events()  # it was deleted, and its id may name another by now
            self._reset(session.id)
        if not events:
            raise SessionNotFound(f'The session "{session.id}" has been deleted.')
        for event in events:
            if event.seq > self.info.seq:
                self._add(event)

    def _continues(self, event: Event) -> bool:
        """Whether the log still is the one that was read. Another request may have read further."""
        return event.seq < self.info.seq or event.at == self.info.updated

    def _add(self, event: Event) -> None:
        self.info.add([event])
        self._last = event
        match event:
            case ev.SessionStarted():
                self.opening = event
            case ev.RunStarted() if event.model:
                self.start = event
            case ev.RunEnded():
                self.end = event
            case ev.CallWaiting():
                for asked in event.pending:
                    self._asked_at.setdefault(asked.id, event.at)

    def is_command_run_here(self) -> bool:
        """Whether the `gofer` command can go on with it, and it works in this folder or below."""
        workspace = Path(self.start.workspace)
        return self.start.loaded is not None and workspace.is_relative_to(Path.cwd())

    def is_outdated(self, asked: Pending) -> bool:
        """Whether the file that a call would change has changed since its preview was made."""
        path, workspace = asked.arguments.get("path"), self.start.workspace
        if not (asked.preview and isinstance(path, str) and os.path.isdir(workspace)):
            return False
        try:
            return Path(workspace, path).stat().st_ctime > self._asked_at.get(asked.id, math.inf)
        except (OSError, ValueError):
            return "\n@@ -" in asked.preview and "\n@@ -0,0 " not in asked.preview  # it had lines
