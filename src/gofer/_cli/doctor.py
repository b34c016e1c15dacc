"""`gofer doctor`."""

import asyncio
import sys

import click
from msgspec import structs

from gofer._cli._doctor_checks import examine
from gofer._cli.common import json_option, print_rows, prints_aside, store_option, trust_option
from gofer._util.terminal import plain

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@click.option("--live", is_flag=True, help="Also send a few short, paid requests to each model.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=30.0,
    metavar="S",
    help="How long one check may take.  [default: 30]",
)
@json_option
@store_option
@trust_option
def doctor(live: bool, timeout: float, as_json: bool, store: str | None, trust: bool) -> None:
    """Check the set-up and say how to mend it. Exits 1 if something is wrong."""
    with prints_aside():
        findings = asyncio.run(examine(trust, store, live, timeout))
    failed = sum(finding.status == "fail" for finding in findings)
    if as_json:
        print_rows([structs.asdict(finding) for finding in findings], [], True)
    else:
        width = max(len(finding.check) for finding in findings)
        for finding in findings:
            status = click.style(finding.status.ljust(4), fg=_COLOURS[finding.status])
            line = plain(f"{finding.check.ljust(width)}  {finding.message}")
            click.echo(f"{status}  " + line.replace("\n", "\n" + " " * (width + 8)))
        click.echo(f"\n{failed} to mend." if failed else "\nNothing to mend.")
    sys.exit(1 if failed else 0)
