"""`gofer sessions`."""

import contextlib
import json
import os
import sys
import textwrap
import time
from collections.abc import Callable
from typing import Any, get_args

import click
from msgspec.structs import asdict

from gofer import Event, Media, Session, Store, run_sync
from gofer import events as ev
from gofer._cli._session_filters import age, meta_option
from gofer._cli._trace import brief, call_text, dollars, moment
from gofer._cli.common import (
    command_store,
    json_option,
    print_rows,
    store_name,
    store_option,
    trust_option,
)
from gofer._config.prices import cost_of
from gofer._config.settings import settings
from gofer._core import codec
from gofer._core.store_cleanup import forget_undo
from gofer._project.trust import enter
from gofer._util.terminal import plain
from gofer.errors import SessionNotFound, StoreError, UsageError
from gofer.stores import SessionInfo

_STATUSES = click.Choice(["new", "running", *get_args(ev.Status)], case_sensitive=False)


@click.group()
def sessions() -> None:
    """List, show, fork, rewind, export, delete or prune sessions."""


def _subcommand(name: str) -> Callable[[Callable[..., None]], click.Command]:
    return lambda function: sessions.command(name)(store_option(trust_option(function)))


def _open(trust: bool, store: str | None) -> Store:
    enter(trust)
    return command_store(store)


def _open_existing(trust: bool, store: str | None) -> Store:
    """A mistyped path must not pass for a store in which there is nothing to delete."""
    from gofer.stores._sqlite import SQLiteStore

    opened = _open(trust, store)
    if store and isinstance(opened, SQLiteStore) and not opened.path.exists():
        raise UsageError(f"There is no file {opened.path}. Check the path in --store.")
    return opened


def _load(id: str, trust: bool, store: str | None) -> Session[Any]:
    try:
        return run_sync(Session.load(id, _open(trust, store)))
    except SessionNotFound as error:
        raise SessionNotFound(f"{error} See: gofer sessions list") from None


@_subcommand("list")
@click.option("--search", metavar="WORDS", help="All of these were said, in any letter case.")
@click.option("--status", type=_STATUSES, help="running also means interrupted.")
@click.option("--agent", metavar="NAME")
@click.option("--user", metavar="NAME")
@meta_option
@click.option("--parent", metavar="ID", help="The sessions of this one's sub-agents.")
@click.option("--limit", "-n", type=click.IntRange(1, 10**9), default=20, show_default=True)
@json_option
def list_sessions(as_json: bool, trust: bool, store: str | None, **filters: Any) -> None:
    """List sessions, the latest first."""
    rows = run_sync(_listing(_open(trust, store), filters))
    if not as_json:
        for row in rows:
            row["updated"] = time.strftime("%Y-%m-%d %H:%M", time.localtime(row["updated"]))
            row["cost"] = "?" if row["cost"] is None else dollars(row["cost"])
        if not rows:
            click.echo("No sessions were found.", err=True)
    print_rows(rows, ["id", "agent", "status", "updated", "cost", "title"], as_json)


async def _listing(store: Store, filters: dict[str, Any]) -> list[dict[str, Any]]:
    rows = []
    for info in await store.sessions(**filters):
        rows.append({**asdict(info), "cost": None})
        with contextlib.suppress(StoreError):  # one damaged log must not hide the others
            rows[-1]["cost"] = cost_of(await store.read(info.id))
    return rows


@_subcommand("show")
@click.argument("id")
@json_option
def show(id: str, as_json: bool, **place: Any) -> None:
    """Show a session's events, with the numbers that fork and rewind take."""
    session = _load(id, **place)
    events, pending = run_sync(session.events()), run_sync(session.pending())
    info, cost = SessionInfo(id), cost_of(events)
    info.add(events)
    if as_json:
        data = {"cost": cost, "pending": pending, "events": [e.to_dict() for e in events]}
        click.echo(json.dumps(json.loads(codec.dumps({**asdict(info), **data})), indent=2))
        return
    for event in events:
        label, text = _describe(event)
        click.echo(f"{event.seq:>4}  {brief(label):<9} {textwrap.indent(text, ' ' * 16).lstrip()}")
    click.echo(f"{id}: {info.status}, {dollars(cost)}")


def _describe(event: Event) -> tuple[str, str]:
    """What people and the model said is shown whole, and the rest in a line."""
    by = f" (by {who})" if (who := getattr(event, "by", None)) else ""
    match event:
        case ev.SessionStarted():
            origin = event.forked_from and f"forked from {event.forked_from}"
            return "session", brief(", ".join(filter(None, (event.agent, event.user, origin))))
        case ev.UserMessage():
            media = [
                f" [{p.name or p.media_type}]" for p in event.message.parts if type(p) is Media
            ]
            return "user", plain(event.text + "".join(media) + by)
        case ev.RunStarted():
            return "run", brief(event.model)
        case ev.ModelReplied():
            wishes = ", ".join(call.name for call in event.message.tool_calls)
            sources = [f"[source] {page.title} {page.url}" for page in event.message.citations]
            lines = [event.text, *sources, wishes and f"(calls {wishes})"]
            return "model", plain("\n".join(lines).strip())
        case ev.ToolStarted():
            return "act", brief(call_text(event.name, event.arguments))
        case ev.ToolEnded():
            return "see", brief(f"{event.outcome}: {event.text}")
        case ev.CallWaiting():
            asked = (f"{q.kind} of {q.id}: {call_text(q.name, q.arguments)}" for q in event.pending)
            signals = (f'for the signal "{name}"' for name in event.signals)
            until = [f"until {moment(event.until)}"] if event.until else []
            return "wait", brief("; ".join([*asked, *signals, *until]) or "for its steps")
        case ev.CallAnswered():
            label = "answered" if event.id.endswith("?") else "approved"
            return label if event.approved else "rejected", brief(f"{event.id}{by} {event.text}")
        case ev.RunEnded():
            return event.status, brief(event.reason)
    data = {k: v for k, v in event.to_dict().items() if k not in ("type", "seq", "at")}
    return event.type, brief(codec.dumps(data).decode())


@_subcommand("fork")
@click.argument("id")
@click.option("--at", type=int, metavar="N", help="Keep the events up to this one. Default: all.")
@click.option("--id", "new_id", metavar="NEW", help="The fork's id.")
def fork(id: str, at: int | None, new_id: str | None, **place: Any) -> None:
    """Copy a session, and print the copy's id."""
    click.echo(run_sync(_load(id, **place).fork(at, id=new_id)).id)


@_subcommand("rewind")
@click.argument("id")
@click.option(
    "--to", type=int, required=True, metavar="N", help="The last event that still counts."
)
def rewind(id: str, to: int, **place: Any) -> None:
    """Take a conversation back. Files stay as they are: gofer undo takes those back."""
    run_sync(_load(id, **place).rewind(to))
    click.echo(f"{id} is back at event {to}.", err=True)


@_subcommand("export")
@click.argument("id")
@click.option("--output", "-o", metavar="FILE", help="In place of standard output.")
def export(id: str, output: str | None, **place: Any) -> None:
    """Write a session's log as JSON lines, which gofer.testing.replay takes."""
    events = run_sync(_load(id, **place).events())
    data = b"".join(codec.encode(event) + b"\n" for event in events)
    if output in (None, "-"):
        click.echo(plain(data.decode()) if sys.stdout.isatty() else data, nl=False)
        return
    try:
        with open(
            str(output), "wb", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            file.write(data)
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}.") from None


@_subcommand("delete")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
def delete(ids: tuple[str, ...], **place: Any) -> None:
    """Erase sessions, with their sub-agents' sessions and their undo data."""
    store = _open(**place)
    chosen = [Session(None, id, store) for id in dict.fromkeys(ids)]
    if missing := set(ids) - run_sync(store.heads(ids)).keys():
        raise SessionNotFound(f'There is no session "{min(missing)}", so nothing was deleted.')
    for session in chosen:
        with contextlib.suppress(StoreError):  # a damaged log can be deleted too
            run_sync(session.cancel())
        run_sync(store._delete_unscrubbed(session.id))
        forget_undo(session.id)
        click.echo(f"Deleted {session.id}.", err=True)
    _scrub_whole(store)


def _scrub_whole(store: Store) -> None:
    """Unlike a program that serves people, the command has the time to rewrite a big file."""
    from gofer.stores._sqlite import SQLiteStore

    if isinstance(store, SQLiteStore):
        run_sync(store.scrub())


@_subcommand("prune")
@click.option("--older-than", required=True, metavar="AGE", help="Not updated for 90d, 12h or so.")
@click.option("--status", type=_STATUSES, help="Default: all but running and waiting.")
@click.option("--agent", metavar="NAME")
@click.option("--user", metavar="NAME")
@meta_option
@click.option("--dry-run", is_flag=True, help="List them, and delete nothing.")
@json_option
def prune(older_than: str, as_json: bool, trust: bool, store: str | None, **options: Any) -> None:
    """Delete old sessions, with their sub-agents' sessions and their undo data."""
    oldest = age(older_than, "--older-than")
    rows = [
        asdict(info) for info in run_sync(_open_existing(trust, store).prune(oldest, **options))
    ]
    if as_json or options["dry_run"]:
        print_rows(rows, ["id", "agent", "user", "status", "title"], as_json)
    verb = "Would delete" if options["dry_run"] else "Deleted"
    click.echo(f"{verb} {len(rows):,} session{'s' * (len(rows) != 1)}.", err=True)


@_subcommand("erase-user")
@click.argument("user")
def erase_user(user: str, **place: Any) -> None:
    """Erase a user's sessions, memories, reminders, credentials and undo data."""
    store = _open_existing(**place)
    erased = run_sync(store.erase_user(user))
    _scrub_whole(store)
    counts = ", ".join(f"{kind}: {count:,}" for kind, count in erased.items())
    nobody = f"The store has no such user. It is {store_name(place['store'])}."
    click.echo(f"Erased {counts}." if any(erased.values()) else nobody, err=True)


@_subcommand("schema")
@click.option("--grant", metavar="ROLE", help="Also let this role use the tables.")
def schema(grant: str | None, **place: Any) -> None:
    """Print the SQL that creates a PostgreSQL store's tables. It does not connect."""
    enter(place["trust"])
    url = place["store"] or settings().store or "postgresql://"
    if not url.strip().lower().startswith("postgres"):
        raise UsageError("Only PostgreSQL needs a schema. Give --store postgresql://HOST/DATABASE.")
    from gofer.stores._postgres import PostgresStore

    click.echo(PostgresStore(url.strip()).schema(grant), nl=False)
