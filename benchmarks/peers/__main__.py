"""Install gofer and other agent frameworks, and compare their overhead with a hand-written loop.

Run it from the repository's root: python -m benchmarks.peers
docs/reference/performance.md has the method and the latest figures.
"""

import argparse
import resource
import subprocess
import sys
from collections import defaultdict

from benchmarks.peers import environments, processes
from benchmarks.peers.tables import RUNNERS, TABLES, Rounds, Table, cell, markdown

OPEN_FILES = 20_000  # each session at once has a connection


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=["memory", "stored"])
    parser.add_argument(
        "--only", nargs="+", choices=environments.PACKAGES, help="compare only these with the floor"
    )
    parser.add_argument("--runs", type=int, default=5, help="rounds to take the median of (5)")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    return options


def narrowed(table: Table, only: list[str] | None) -> Table:
    wanted = ["floor", *(only or environments.PACKAGES)]
    return Table(
        [name for name in table.runners if RUNNERS[name].environment in wanted], table.rows
    )


def measure(table: Table, url: str, runs: int) -> Rounds:
    """The runners take turns, so that a change in the machine's load meets them all."""
    rounds: Rounds = defaultdict(list)
    for number in range(1, runs + 1):
        for workload in dict.fromkeys(row.workload for row in table.rows):
            print(f"Round {number} of {runs}: {workload}", file=sys.stderr)
            for runner in table.runners:
                python = environments.python(RUNNERS[runner].environment)
                try:
                    # The databases go in the cache, since /tmp may be no real disk.
                    figures = processes.measure(python, runner, url, workload, environments.CACHE)
                except subprocess.CalledProcessError as error:
                    print(error, file=sys.stderr)
                    figures = {}
                rounds[runner, workload].append(figures)
    return rounds


def report(name: str, table: Table, rounds: Rounds) -> str:
    runners = table.runners
    rows = [[row.title, *(cell(rounds, runner, row) for runner in runners)] for row in table.rows]
    if name == "memory":
        sizes = [environments.size(RUNNERS[runner].environment) for runner in runners]
        rows.append(["installed MB", *(f"{size.megabytes:.1f}" for size in sizes)])
        rows.append(["installed packages", *(str(size.packages) for size in sizes)])
    return markdown(runners, rows)


def main() -> None:
    options = arguments()
    tables = {name: narrowed(TABLES[name], options.only) for name in options.tables}
    needed = [RUNNERS[runner].environment for table in tables.values() for runner in table.runners]
    for name in dict.fromkeys(needed):
        environments.install(name)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, OPEN_FILES), most))
    failed = False
    with processes.mock_model(environments.python("floor")) as url:
        for name, table in tables.items():
            rounds = measure(table, url, options.runs)
            failed = failed or not all(map(all, rounds.values()))
            print(f"\n{name}, median of {options.runs}\n")
            print(report(name, table, rounds), flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
