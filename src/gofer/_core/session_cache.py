"""A runner's open sessions. Keeping one open spares its next request from reading the whole log."""

import time
from collections import OrderedDict
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from msgspec import Struct, msgpack

from gofer._core import codec
from gofer.events import Event

if TYPE_CHECKING:
    from gofer._session import Session

IDLE_SECONDS = 600.0
_SESSION_BYTES, _EVENT_BYTES = 8000, 400  # the objects around the data


class _Entry(Struct):
    session: "Session[Any]"
    used: float = 0.0
    seq: int = 0  # how many events `size` covers
    size: int = 0


class SessionCache:
    """One object for each session, so that whoever follows it sees the deltas of its run.

    An object lives while anyone holds it. The cache itself holds the most recently used, up to
    `limit` bytes; the very last one stays whatever its size.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self._live: WeakValueDictionary[str, Session[Any]] = WeakValueDictionary()
        self._held: OrderedDict[str, _Entry] = OrderedDict()

    def get(self, id: str) -> "Session[Any] | None":
        return self._live.get(id)

    def add(self, session: "Session[Any]") -> "Session[Any]":
        """The object for this session: the given one, unless there is one already."""
        return self._live.setdefault(session.id, session)

    def remove(self, session: "Session[Any]") -> None:
        if self._live.get(session.id) is session:
            del self._live[session.id]
            self._release(session.id)

    def hold(self, session: "Session[Any]") -> None:
        if self._limit and session._journal.state.seq:
            self._held.setdefault(session.id, _Entry(session))
            self.update(session.id)

    def update(self, id: str) -> None:
        """Count a held session's new events, and make room for them."""
        if (entry := self._held.get(id)) is None:
            return
        events = entry.session._journal.state.events
        grown = sum(map(_size_of, events[entry.seq :])) + (0 if entry.seq else _SESSION_BYTES)
        entry.used, entry.seq, entry.size = time.monotonic(), len(events), entry.size + grown
        self._size += grown
        self._held.move_to_end(id)
        while self._size > self._limit and len(self._held) > 1:
            self._release(next(iter(self._held)))

    def release_idle(self, seconds: float = IDLE_SECONDS) -> None:
        since = time.monotonic() - seconds
        while self._held and (oldest := next(iter(self._held.values()))).used <= since:
            self._release(oldest.session.id)

    def _release(self, id: str) -> None:
        if entry := self._held.pop(id, None):
            self._size -= entry.size


def _size_of(event: Event) -> int:
    try:
        return _EVENT_BYTES + len(msgpack.encode(event))  # JSON would inflate images
    except (TypeError, UnicodeError, OverflowError):
        return _EVENT_BYTES + len(codec.encode(event))
