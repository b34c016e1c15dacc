"""`gofer memory`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any

import click

from gofer._cli.common import command_store, json_option, print_rows, store_option, trust_option
from gofer._project import trust as folder_trust
from gofer.errors import UsageError
from gofer.memory import Memory
from gofer.memory._records import users

_user_option = click.option("--user", help='Only this user; "" is the sessions that have none.')


@click.group()
def memory() -> None:
    """List or delete what agents remember."""


@asynccontextmanager
async def _memories(url: str | None, user: str | None) -> AsyncIterator[dict[str | None, Memory]]:
    store = command_store(url)
    try:
        names = await users(store) if user is None else [user or None]
        yield {name: Memory(store, name) for name in names}
    finally:
        await store.close()


@memory.command("list")
@click.argument("query", required=False)
@_user_option
@json_option
@store_option
@trust_option
def list_command(
    query: str | None, user: str | None, as_json: bool, store: str | None, trust: bool
) -> None:
    """List memories, the newest first, or each user's 20 best matches of QUERY."""
    folder_trust.enter(trust)

    async def rows() -> list[dict[str, Any]]:
        async with _memories(store, user) as found:
            return [
                {"id": note.id, "user": name, "created": _time(note.created), "text": note.text}
                for name, each in found.items()
                for note in await (each.recall(query, 20) if query else each.latest())
            ]

    print_rows(listed := asyncio.run(rows()), ["id", "user", "created", "text"], as_json)
    if not listed and not as_json:
        click.echo("Nothing was found.", err=True)


def _time(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().isoformat(timespec="seconds")


@memory.command()
@click.argument("ids", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="All the memories of --user.")
@_user_option
@store_option
@trust_option
def delete(
    ids: tuple[str, ...], everything: bool, user: str | None, store: str | None, trust: bool
) -> None:
    """Erase memories by their ids."""
    folder_trust.enter(trust)
    if bool(ids) == everything or (everything and user is None):
        raise UsageError("Give ids from `gofer memory list`, or --all with --user.")

    async def erase() -> int:
        async with _memories(store, user) as found:
            kept = {each: {note.id for note in await each.latest()} for each in found.values()}
            for id in ids:
                if (owners := sum(id in own for own in kept.values())) != 1:
                    fix = "Several users have it: add --user." if owners else "There is none."
                    raise UsageError(f'Cannot delete the memory "{id}". {fix}')
            return sum([await each.forget(*(ids or own)) for each, own in kept.items()])

    click.echo(f"Deleted {asyncio.run(erase())}.")
