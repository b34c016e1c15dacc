"""What the API says about a session, kept up to date without going through its log again."""

import math
import os
from pathlib import Path
from typing import Any

from gofer import Event, Pending, Session
from gofer import events as ev
from gofer._core.state import State
from gofer.errors import SessionNotFound
from gofer.extensions._grants import Grant, grants_in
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
        self.is_at_rest = True  # nothing is due, but perhaps a call in the background
        self._grants: list[Grant] | None = []  # None if they may have changed
        self._signals: dict[str, Any] | None = {}  # likewise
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
        if isinstance(event, ev.UserMessage | ev.CallAnswered | ev.CancelRequested):
            self.is_at_rest = False
        elif isinstance(event, ev.RunStarted):  # a background call's run starts again at once
            self.is_at_rest = isinstance(self._last, ev.RunEnded) and self._last.background
        self._last = event
        match event:
            case ev.SessionStarted():
                self.opening = event
            case ev.RunStarted() if event.model:
                self.start = event
            case ev.RunEnded():
                self.end, self.is_at_rest = event, True
                if self._signals:
                    self._signals = None
            case ev.CallAnswered(always=True) | ev.CallAnswered(grant=str()):
                self._grants = None
            case ev.GrantRevoked():
                self._grants = None
            case ev.Rewound():
                self._grants = self._signals = None
            case ev.CallWaiting():
                if event.signals:
                    self._signals = None
                for asked in event.pending:
                    self._asked_at.setdefault(asked.id, event.at)

    async def grants(self, session: Session[Any]) -> list[Grant]:
        """What Always has allowed in the session, and nobody has revoked."""
        if self._grants is None:
            self._grants = grants_in(await session.events())
        return self._grants

    async def signals(self, session: Session[Any]) -> dict[str, Any]:
        """The signals that the session waits for, each with its schema."""
        if self._signals is None:
            self._signals = State(await session.events()).open.awaited_signals()
        return self._signals

    def is_outdated(self, asked: Pending) -> bool:
        """Whether the file that a call would change has changed since its preview was made."""
        path, workspace = asked.arguments.get("path"), self.start.workspace
        if not (asked.preview and isinstance(path, str) and os.path.isdir(workspace)):
            return False
        try:
            return Path(workspace, path).stat().st_ctime > self._asked_at.get(asked.id, math.inf)
        except (OSError, ValueError):
            return "\n@@ -" in asked.preview and "\n@@ -0,0 " not in asked.preview  # it had lines


def is_command_run_here(meta: dict[str, Any]) -> bool:
    """Whether the `gofer` command began a session, in this process's folder or below."""
    match meta:
        case {"command": {"folder": str(folder)}}:
            return Path(folder).is_relative_to(Path.cwd())
    return False
