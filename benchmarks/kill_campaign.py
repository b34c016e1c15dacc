"""Kills real processes in mid-run with SIGKILL, on every database, and checks what is left.

Run it from the repository's root: python -m benchmarks.kill_campaign [KILLS_PER_STORE]
It starts its own PostgreSQL and Redis. Any broken promise ends it with a traceback.
"""

import asyncio
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from tests.support import servers
from tests.support.killing import kill_until_told


def campaign(name: str, url: str, folder: Path, kills: int) -> None:
    (folder / name).mkdir()
    counts: Counter[str] = Counter()
    began = time.monotonic()
    while counts["kills"] < kills:
        counts += asyncio.run(kill_until_told(url, counts["stories"], folder / name))
    figures = f"{counts['kills']:>6} {counts['stories']:>14} {counts['unknown']:>17}"
    print(f"{name:<11}{figures} {time.monotonic() - began:>8.0f}", flush=True)


def main(kills: int) -> None:
    print(f"{'store':<11} kills  conversations  unknown outcomes  seconds", flush=True)
    with (
        tempfile.TemporaryDirectory() as path,
        ProcessPoolExecutor(3, get_context("spawn")) as pool,
    ):
        urls = {
            "SQLite": f"sqlite:///{path}/sessions.db",
            "PostgreSQL": servers.postgres_url(),
            "Redis": servers.redis_url(),
        }
        for job in [pool.submit(campaign, *store, Path(path), kills) for store in urls.items()]:
            job.result()
    print("No message was lost, no change was made twice, and every conversation was finished.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
