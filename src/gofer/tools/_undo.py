"""Takes back a session's last turn: its changes to files, and its part of the conversation."""

import contextlib
import math
import os
import sqlite3
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gofer import Event, GoferError, Session
from gofer import events as ev
from gofer._core.state import last_start
from gofer._core.store_cleanup import undo_file
from gofer._sandbox import repository
from gofer._util.atomic import write_atomically
from gofer._util.threads import in_thread
from gofer.errors import UsageError
from gofer.tools import _git
from gofer.tools._snapshots import ABSENT, FOLDER, NOT_KEPT, database, look


@dataclass
class Report:
    prompt: str
    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)  # what was not taken back, and why

    @property
    def text(self) -> str:
        lines = [f'Took back "{" ".join(self.prompt.split())[:60]}".']
        for verb, paths in (("restored", self.restored), ("removed", self.removed)):
            lines += [f"  {verb} {path}" for path in paths[:20]]
            lines += [f"  {verb} {len(paths) - 20} more"] * (len(paths) > 20)
        lines += [f"  not undone: {reason}" for reason in self.left[:20]]
        return "\n".join(
            lines if len(lines) > 1 else [*lines, "  No changes to files are on record."]
        )


@dataclass
class _Change:
    row: int  # the one that holds the first content
    before: str
    after: str
    touched: bool = False  # by someone else, between the agent's calls or since


async def undo(session: Session[Any], *, force: bool = False, keep: bool = False) -> Report:
    """Where the user has changed a file since, `force` overwrites it and `keep` leaves it."""
    events = await session.events()
    if (message := last_turn(events)) is None:
        raise UsageError(f'"{session.id}" has no turn left to take back.')
    report, turn = Report(message.text), (events[0].at, message.seq)
    try:
        changes = await in_thread(_changes, session.id, turn, report)
        touched = [] if force else [path for path, change in changes.items() if change.touched]
        if touched and not keep:
            names = ", ".join(map(_shown, touched[:10])) + ", …" * (len(touched) > 10)
            raise GoferError(
                f"Nothing was undone, as these files have changed since: {names}. "
                "Run gofer undo --keep to leave them as they are, or --force to overwrite them."
            )
        for path in touched:
            del changes[path]
            report.left.append(f"{_shown(path)} has changed since")
        report.left += await in_thread(_git_moves, events, message.seq)
        await session.rewind(message.seq - 1)  # first, as it refuses a session that is running
        if undo_file(session.id).exists():
            await in_thread(_restore, session.id, turn, changes, report)
    except (sqlite3.Error, OSError) as error:
        raise GoferError(
            f"Cannot use {undo_file(session.id)}: {error}. "
            "Delete it to undo the conversation alone."
        ) from None
    return report


def last_turn(events: Sequence[Event]) -> ev.UserMessage | None:
    """The message that began it; one that was sent while it ran is part of it."""
    found, position = None, len(events)
    while position > 0:
        event, position = events[position - 1], position - 1
        if isinstance(event, ev.Rewound):
            position = min(event.to, position)
        elif isinstance(event, ev.UserMessage):
            found = event
        elif found and isinstance(event, ev.RunEnded):
            break
    return found


def _git_moves(events: Sequence[Event], start: int) -> list[str]:
    """Undo leaves git alone, so say what git did while the turn's changing calls ran."""
    turn = events[start:]
    ends = {event.call_id: event.at for event in turn if isinstance(event, ev.ToolEnded)}
    spans = [
        (int(event.at), ends.get(event.call_id, math.inf))
        for event in turn
        if isinstance(event, ev.ToolStarted)
        and event.effect != "read"
        and event.name not in ("write", "edit")
    ]
    workspace = last_start(events).workspace
    if not spans or not workspace or not (found := repository.find(Path(workspace))):
        return []
    return [
        f'git\'s "{move}" stays (see git reflog)'
        for second, move in _git.moves(found)
        if any(began <= second <= ended for began, ended in spans)
    ]


def _changes(session: str, turn: tuple[float, int], report: Report) -> dict[str, _Change]:
    changes: dict[str, _Change] = {}
    if not undo_file(session).exists():
        return changes
    with database(session) as db:
        query = "SELECT rowid, path, before, after, note FROM changes WHERE born = ? AND seq >= ?"
        for row, path, before, after, note in db.execute(f"{query} ORDER BY rowid", turn):
            if note:
                if (reason := f"{note}, so its changes are not on record") not in report.left:
                    report.left.append(reason)
                continue
            change = changes.setdefault(os.fsdecode(path), _Change(row, before, before))
            change.touched |= change.after != before
            change.after = after
    is_lost = any(c.before.startswith(NOT_KEPT) and c.after == ABSENT for c in changes.values())
    for path, change in list(changes.items()):
        now = look(path)[0] if _is_direct(path) else ABSENT
        if now == change.before:
            del changes[path]
        elif change.before.startswith(NOT_KEPT) or (
            change.before == ABSENT and change.after.startswith(NOT_KEPT)
        ):
            del changes[path]
            report.left.append(f"{_shown(path)} was too large or ignored, so it has no copy")
        elif is_lost and change.before == ABSENT and now != FOLDER:  # an archive of it, say
            del changes[path]
            report.left.append(
                f"{_shown(path)} is new, but may hold a removed file that has no copy"
            )
        else:
            change.touched |= now != change.after
    return changes


def _restore(
    session: str, turn: tuple[float, int], changes: dict[str, _Change], report: Report
) -> None:
    with database(session) as db:
        for path in sorted(changes, reverse=True):
            before = changes[path].before
            with contextlib.suppress(OSError):  # a folder may hold what is not the agent's
                if _is_direct(path) and stat.S_ISDIR(os.lstat(path).st_mode):
                    os.rmdir(path)
                elif _is_direct(path) and before in (ABSENT, FOLDER):
                    os.unlink(path)
                    report.removed.insert(0, _shown(path))
        for path, change in sorted(changes.items()):
            content = db.execute("SELECT data FROM changes WHERE rowid = ?", [change.row])
            try:
                _put(path, change.before, content.fetchone()[0])
            except OSError as error:
                report.left.append(f"{_shown(path)}: {error.strerror}")
            else:
                report.restored += [_shown(path)] * (change.before not in (ABSENT, FOLDER))
        db.execute("DELETE FROM changes WHERE born != ? OR seq >= ?", turn)


def _put(path: str, state: str, data: bytes) -> None:
    if state == ABSENT:
        if _is_direct(path) and look(path)[0] not in (ABSENT, FOLDER):
            os.unlink(path)
    elif not _is_direct(path):
        raise OSError(0, "its folder is now a symbolic link")
    elif state == FOLDER:
        os.makedirs(path, exist_ok=True)
    elif stat.S_ISLNK(mode := int(state.split()[0], 8)):
        Path(path).unlink(missing_ok=True)
        os.symlink(data, path)
    else:
        write_atomically(Path(path), data, mode)


def _is_direct(path: str) -> bool:
    return os.path.realpath(folder := os.path.dirname(path)) == folder


def _shown(path: str) -> str:
    return path.removeprefix(f"{os.getcwd()}{os.sep}").encode(errors="replace").decode()
