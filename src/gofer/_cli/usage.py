"""`gofer usage`."""

from typing import Any

import click
from msgspec.structs import asdict

from gofer import run_sync
from gofer._cli._session_filters import meta_option, moment
from gofer._cli._trace import dollars
from gofer._cli.common import (
    command_store,
    json_option,
    print_rows,
    store_name,
    store_option,
    trust_option,
)
from gofer._config.zones import zone
from gofer._core.store_usage import groupings
from gofer._project.trust import enter

_COUNTS = ["sessions", "calls", "input_tokens", "output_tokens", "cached_tokens"]


@click.command()
@click.option(
    "--by",
    multiple=True,
    metavar="NAMES",
    help="Any of user, agent, model, session, day and month, with commas. Default: day.",
)
@click.option("--since", metavar="WHEN", help="A date such as 2030-01-31, or an age such as 30d.")
@click.option("--until", metavar="WHEN", help="The same. That moment itself is left out.")
@click.option("--user", metavar="NAME")
@click.option("--agent", metavar="NAME")
@meta_option
@click.option("--timezone", default="UTC", show_default=True, help="Where a day begins.")
@json_option
@store_option
@trust_option
def usage(by: list[str], as_json: bool, store: str | None, trust: bool, **filters: Any) -> None:
    """Show tokens and cost by user, agent, model or day."""
    names: Any = groupings(",".join(by or ["day"]))
    filters["timezone"] = zone(filters["timezone"])
    filters |= {name: moment(filters[name], f"--{name}") for name in ("since", "until")}
    enter(trust)
    found = run_sync(command_store(store).usage(names, **filters))
    columns = [*names, *_COUNTS, "cost"]
    rows = [{name: asdict(row)[name] for name in [*columns, "unpriced"]} for row in found]
    if as_json:
        print_rows(rows, columns, as_json)
        return
    for row in rows:
        row |= {name: f"{row[name]:,}" for name in _COUNTS}
        row["cost"] = (
            "?" if row["cost"] is None else dollars(row["cost"]) + "+" * bool(row["unpriced"])
        )
    print_rows(rows, columns, as_json)
    total = dollars(sum(row.cost or 0.0 for row in found))
    if unpriced := sum(row.unpriced for row in found):
        total += f", without {unpriced:,} of the calls, whose model has no price. See [prices]"
    nothing = f"No model calls were found. The store is {store_name(store)}."
    click.echo(f"Total: {total}." if found else nothing, err=True)
