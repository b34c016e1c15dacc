"""`gofer undo`."""

import os
from typing import TYPE_CHECKING

import click

from gofer._cli.common import command_store, store_option, trust_option
from gofer._util.terminal import plain
from gofer.errors import UsageError

if TYPE_CHECKING:
    from gofer import Store


@click.command()
@click.argument("session", required=False)
@click.option("--keep", is_flag=True, help="Leave the files that have changed since.")
@click.option("--force", is_flag=True, help="Overwrite the files that have changed since.")
@store_option
@trust_option
def undo(session: str | None, keep: bool, force: bool, store: str | None, trust: bool) -> None:
    """Take back the last turn of SESSION, or in this folder, and its changes to files."""
    import asyncio

    from gofer._project.trust import enter

    enter(trust)
    if keep and force:
        raise UsageError("Give --keep or --force, not both.")
    for line in asyncio.run(_undo(command_store(store), session, force, keep)).split("\n"):
        click.echo(plain(line))


async def _undo(store: "Store", id: str | None, force: bool, keep: bool) -> str:
    from gofer import Session
    from gofer.tools._undo import undo

    try:
        session: Session[str] = await Session.load(id or await _latest(store), store)
        return (await undo(session, force=force, keep=keep)).text
    finally:
        await store.close()


async def _latest(store: "Store") -> str:
    """Sessions that are wholly undone are passed over, so that undoing again goes further back."""
    from gofer._cli._run_flags import launch_of
    from gofer._core.state import last_start
    from gofer.tools._undo import last_turn

    for info in await store.sessions(limit=200):
        events = await store.read(info.id)
        launch = launch_of(events)
        folder = launch.folder if launch else last_start(events).workspace
        if folder == os.getcwd() and last_turn(events):
            return info.id
    raise UsageError("There is nothing to undo in this folder. Name a session: gofer undo SESSION")
