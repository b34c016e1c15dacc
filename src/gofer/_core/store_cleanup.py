"""Erases a user, or old sessions, with all that is kept for them.

Records are read as the stored format describes them, so that this needs none of the features that
wrote them.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from gofer._config.settings import home
from gofer._core.store_listing import every_session
from gofer._util.records import Records
from gofer._util.threads import in_thread
from gofer.errors import UsageError

if TYPE_CHECKING:
    from gofer._core.store import SessionInfo, Store


def undo_file(session: str) -> Path:
    """Where this machine keeps a session's undo data. Other files share its stem."""
    return home() / "checkpoints" / f"{hashlib.sha256(session.encode()).hexdigest()[:32]}.db"


def forget_undo(*sessions: str) -> None:
    """Erase the undo data of sessions, their sub-agents' included."""
    stems = {undo_file(session).stem for session in sessions}
    for path in undo_file("").parent.glob("*"):
        if path.name.partition(".")[0] in stems:
            path.unlink(missing_ok=True)


async def erase_user(store: "Store", user: str) -> dict[str, int]:
    if not isinstance(user, str) or not user:  # None would match everybody's sessions
        raise UsageError(f"erase_user takes a user's id as text, not {user!r}.")
    sessions = await every_session(store, user=user)
    await _erase_chats(store, user, sessions)  # first, since the sessions lead to some of them
    erased = {"sessions": 0}
    while sessions:
        erased["sessions"] += len(await _delete(store, sessions))
        sessions = await every_session(store, user=user)

    in_json = msgspec.json.encode(user.encode(errors="replace").decode()).decode()
    erased["memories"] = len(await _remove(store, f"memory.of.{in_json}", lambda key, data: True))
    await _drop(store, "memory.heads", in_json)
    reminders = await _remove(store, "reminders", _whose("user", {user}))
    jobs = await _remove(store, "jobs", _whose("user", {user}))
    for id, data in jobs.items():
        await _drop(store, f"schedules.{_field(data, 'runner')}", id)
    erased["reminders"] = len(reminders) + len(jobs)
    secrets = await _remove(store, "credentials", lambda key, data: key.endswith(f" {user!a}"))
    erased["credentials"] = len(secrets)
    await store._scrub()
    return erased


async def prune(
    store: "Store", older_than: timedelta | float, dry_run: bool, filters: dict[str, Any]
) -> list["SessionInfo"]:
    age = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    if type(age) not in (int, float) or not age >= 0:
        raise UsageError(f"older_than must be a timedelta or seconds, not {older_than!r}.")
    before, spared = time.time() - age, {"running", "waiting"} - {filters["status"]}
    found = await every_session(store, **filters)
    old = [info for info in found if info.updated < before and info.status not in spared]
    if dry_run or not old:
        return old
    deleted = await _delete(store, old, only_unchanged=True)
    await store._scrub()
    return deleted


async def _delete(
    store: "Store", sessions: Iterable["SessionInfo"], only_unchanged: bool = False
) -> list["SessionInfo"]:
    deleted = []
    try:
        for info in sessions:
            if not only_unchanged or await store.heads([info.id]) == {info.id: info.seq}:
                await store._delete_unscrubbed(info.id)
                deleted.append(info)
    finally:
        await in_thread(forget_undo, *(info.id for info in deleted))
    return deleted


async def _erase_chats(store: "Store", user: str, sessions: list["SessionInfo"]) -> None:
    """What channels keep of the user's chats: notes, and messages on their way in or out."""
    index = Records(store, "channels.users", list[tuple[str, str]])
    noted = await index.get(user) or []  # also the chats whose sessions are gone
    runners = {str(info.meta["runner"]) for info in sessions if "runner" in info.meta}
    for runner in runners | {runner for runner, _ in noted}:
        own = [info for info in sessions if info.meta.get("runner") == runner]
        # A schedule may deliver to a chat that is somebody else's.
        chats = {str(i.meta["chat"]) for i in own if "chat" in i.meta and "schedule" not in i.meta}
        chats |= {address for its_runner, address in noted if its_runner == runner}
        await _remove(store, f"channels.inbox.{runner}", _whose("user", {user}))
        await _remove(store, f"channels.due.{runner}", _whose("address", chats))
        await _remove(store, f"channels.due.{runner}", _whose("session", {i.id for i in own}))
        for chat in chats:
            await _drop(store, f"channels.chats.{runner}", chat)
    await index.put(user, None)


async def _remove(
    store: "Store", space: str, chosen: Callable[[str, bytes], bool]
) -> dict[str, bytes]:
    found = {key: data for key, data in (await store.records(space)).items() if chosen(key, data)}
    for key in found:
        await _drop(store, space, key)
    return found


async def _drop(store: "Store", space: str, key: str) -> None:
    await Records(store, space, object).put(key, None)


def _whose(name: str, values: set[str]) -> Callable[[str, bytes], bool]:
    return lambda key, data: _field(data, name) in values


def _field(data: bytes, name: str) -> str | None:
    try:
        value = json.loads(data)[name]
    except (ValueError, KeyError, TypeError):
        return None
    return value if isinstance(value, str) else None
