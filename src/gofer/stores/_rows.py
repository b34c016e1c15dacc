"""How events and listings become rows, in the same way for every store."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gofer._core import codec
from gofer._core.store import SessionInfo
from gofer._core.store_listing import check_meta
from gofer.errors import Conflict, LeaseLost, StoreError, UsageError
from gofer.events import Event, ModelReplied, SessionStarted, UserMessage

SCHEMA = 1
# Compiled on first use: the range of surrogates takes a millisecond of every start otherwise.
_UNSTORABLE = "[\0\ud800-\udfff\uffff]"
_ESCAPED = "\uffff([0-9a-f]{4})"


def escape(text: str) -> str:
    """Text that a column can hold: NUL and lone surrogates become U+FFFF and four hex digits."""
    if text.isascii() and "\0" not in text:
        return text
    return re.sub(_UNSTORABLE, lambda found: f"\uffff{ord(found[0]):04x}", text)


def unescape(text: str) -> str:
    if "\uffff" not in text:
        return text
    return re.sub(_ESCAPED, lambda found: chr(int(found[1], 16)), text)


def said(events: Sequence[Event]) -> str:
    """What a search looks through."""
    texts = [e.text for e in events if type(e) is ModelReplied or type(e) is UserMessage]
    return escape("\n".join(texts).casefold()) if any(texts) else ""


def words(search: str | None) -> list[str]:
    return escape(search.casefold()).split() if search else []


def mentions(events: Sequence[Event], search: str) -> bool:
    text = said(events)
    return all(word in text for word in words(search))


def select(
    infos: Iterable[SessionInfo],
    status: str | None,
    user: str | None,
    agent: str | None,
    parent: str | None,
) -> list[SessionInfo]:
    """A listing, for the stores that have no queries."""
    found = [
        info
        for info in infos
        if info.parent == parent
        and status in (None, info.status)
        and user in (None, info.user)
        and agent in (None, info.agent)
    ]
    return sorted(found, key=lambda info: info.updated, reverse=True)


def listing(session: str, events: Sequence[Event]) -> dict[str, Any] | None:
    """The columns of the listing as these events set them; None if they leave it as it is.

    Turns within a run change nothing, which spares the listing's indexes a write for each.
    """
    info = SessionInfo(session, status="")
    info.add(events)
    if not info.status and events[0].seq != 1:
        return None
    return {
        "id": session,
        "agent": escape(info.agent),
        "user": info.user and escape(info.user),
        "parent": info.parent or "",
        "title": escape(info.title),
        "status": info.status or "new",
        "created": info.created,
        "updated": info.updated,
    }


def info(row: Sequence[Any]) -> SessionInfo:
    """A listing's row, from its columns and the first event of its log."""
    id, agent, user, parent, title, status, seq, created, updated, first = row
    names = unescape(agent), user and unescape(user), parent or None, unescape(title)
    found = SessionInfo(id, *names, status, int(seq), float(created), float(updated))
    add_opening(found, first)
    return found


def add_opening(info: SessionInfo, first: bytes | str | None) -> None:
    """Fill in what has no column. So it is there for all sessions, whichever release wrote them."""
    with contextlib.suppress(StoreError):  # one damaged log must not hide the others
        if first and isinstance(opening := codec.decode(first), SessionStarted):
            info.meta, info.forked_from = opening.meta, opening.forked_from


def clues(meta: Mapping[str, Any] | None) -> list[str]:
    """Texts that a first event with this `meta` is sure to hold, for a database to look for."""
    check_meta(meta)
    texts = [text for key, value in (meta or {}).items() for text in (value, key)]
    # JSON may spell other characters in more than one way.
    return [t for t in texts if isinstance(t, str) and re.fullmatch(r"[\w .:@/-]+", t, re.ASCII)]


def filters(
    status: str | None, user: str | None, agent: str | None, parent: str | None
) -> dict[str, str]:
    given = {"status": status, "user": user, "agent": agent, "parent": parent or ""}
    return {column: escape(value) for column, value in given.items() if value is not None}


def encode(event: Event) -> bytes:
    """An event's record. One that would not read back is refused: it would spoil its whole log."""
    record = codec.encode(event)
    if type(event) is not SessionStarted:  # whose format a later release may have raised
        try:
            codec.decode(record)
        except StoreError as error:
            problem = str(error).partition(": ")[2]
            raise UsageError(f"{type(event).__name__} cannot be stored: {problem}") from None
    return record


def decode(session: str, after: int, records: Iterable[bytes | str]) -> list[Event]:
    events: list[Event] = []
    for position, record in enumerate(records, after + 1):
        try:
            event = codec.decode(record)
            if event.seq != position:
                raise StoreError("It is missing, so the log is damaged. Restore it from a backup.")
        except StoreError as error:
            raise StoreError(f'Cannot read event {position} of "{session}". {error}') from None
        events.append(event)
    return events


def check_schema(version: int, where: str) -> None:
    if version > SCHEMA:
        raise StoreError(
            f"{where} is in format {version}, and this gofer reads up to {SCHEMA}. "
            "Upgrade gofer to open it."
        )


def conflict(session: str, first: int) -> Conflict:
    return Conflict(f'"{session}" is not at position {first - 1}.')


def lease_lost(session: str) -> LeaseLost:
    return LeaseLost(f'Another process took over "{session}".')
