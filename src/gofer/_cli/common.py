"""What several subcommands share. Heavy imports stay inside the functions."""

import json
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from gofer._util.terminal import plain

if TYPE_CHECKING:
    from gofer import Store

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
trust_option = click.option("--trust", is_flag=True, help="Run this folder's code this once.")
store_option = click.option("--store", metavar="URL", help="Where sessions are kept.")


def prints_aside() -> AbstractContextManager[object]:
    """Around a project's code, whose `print` must not land in output that a program reads."""
    return nullcontext() if sys.stdout and sys.stdout.isatty() else redirect_stdout(sys.stderr)


def command_store(url: str | None = None) -> "Store":
    """The flag, else the setting `store`, else the SQLite file in gofer's home."""
    from gofer.stores import open_store
    from gofer.stores._command import default_url

    return open_store(url or default_url())


def store_name(url: str | None) -> str:
    """The URL of `command_store`, without its password."""
    from gofer._secrets import mask_url
    from gofer.stores._command import default_url

    return plain(mask_url(url or default_url()))


def print_rows(rows: Sequence[dict[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    """A listing: whole rows as JSON, or some columns as a table."""
    if as_json:
        click.echo(json.dumps(rows, indent=2, default=str))
        return
    table = [[name.upper().replace("_", " ") for name in columns]]
    for row in rows:
        cells = ("" if row.get(name) is None else str(row[name]) for name in columns)
        table.append([plain(" ".join(cell.split())) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table if rows else ():
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
