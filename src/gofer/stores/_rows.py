"""How events and listings become rows, in the same way for every store."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from gofer._core import codec
from gofer._core.store import SessionInfo
from gofer.errors import Conflict, LeaseLost, StoreError
from gofer.events import Event, ModelReplied, UserMessage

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
    id, agent, user, parent, title, status, seq, created, updated = row
    names = unescape(agent), user and unescape(user), parent or None, unescape(title)
    return SessionInfo(id, *names, status, int(seq), float(created), float(updated))


def filters(
    status: str | None, user: str | None, agent: str | None, parent: str | None
) -> dict[str, str]:
    given = {"status": status, "user": user, "agent": agent, "parent": parent or ""}
    return {column: escape(value) for column, value in given.items() if value is not None}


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
