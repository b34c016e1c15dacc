"""What a runner's sweep costs while few sessions are running, and while many are.

    python -m benchmarks.sweep [SESSIONS [KIND ...]]

First nobody holds the sessions, as after a crash, and then another replica holds them all. The
kinds of store are memory, sqlite, postgres and redis. The times are by the clock.
"""

import asyncio
import contextlib
import gc
import statistics
import sys
import tempfile
import time
import tracemalloc

from benchmarks.inbox import copies
from gofer import Agent, Model, Runner, Session
from gofer._core.sweeper import Sweeper
from gofer.stores import open_store
from tests.support import stores

FEW = 1000
MAX_RUNS = 100


class Silent(Model):
    """Never answers, so that every slot stays taken."""

    calls = 0

    async def complete(self, request):
        self.calls += 1
        await asyncio.Event().wait()


async def filled(kind, count):
    session = Session(Agent(Silent(), name="a"), meta={"runner": "gofer"})
    await session.send("Go")
    await copies(store := open_store(stores.new(kind)), await session.events(), "a", count)
    await store.sessions()  # a store in memory makes its listings only now
    return store


async def restart(store, max_runs):
    """The seconds and the peak of memory in MB until every slot is taken and the queue is full."""
    agent = Agent(model := Silent(), name="a")
    tracemalloc.start()
    began = time.perf_counter()
    async with Runner(agent, store, max_runs=max_runs, grace=0) as runner:
        while model.calls < max_runs or runner.active < 500:
            await asyncio.sleep(0.01)
        seconds = time.perf_counter() - began
        await asyncio.sleep(3)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return seconds, peak


async def hold_all(store, count):
    store.lease_seconds = 86_400
    for start in range(0, count, 100):
        ids = (f"a-{n}" for n in range(start, min(start + 100, count)))
        await asyncio.gather(*(store.acquire(id, "another replica") for id in ids))


async def sweep_ms(runner, sweeper):
    began = time.perf_counter()
    await runner._sweep(sweeper)
    assert not runner.active
    return 1000 * (time.perf_counter() - began)


async def main(kind, many):
    small, large = await filled(kind, FEW), await filled(kind, many)
    gc.freeze()
    await restart(small, 1)  # imports are no part of it
    for store, count, runs in (small, FEW, MAX_RUNS), (large, many, MAX_RUNS), (large, many, 400):
        seconds, peak = await restart(store, runs)
        print(f"{kind}, {count:,} orphans, max_runs={runs}: {seconds:.1f} s, {peak:.1f} MB")
    await hold_all(small, FEW)
    await hold_all(large, many)
    agent = Agent(Silent(), name="a")
    pairs = [(Runner(agent, store), Sweeper(store, "gofer")) for store in (small, large)]
    rounds = [[await sweep_ms(*pair) for pair in pairs] for _ in range(min(many // 500, 40))]
    short, long = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{kind}, held elsewhere: a sweep takes {short:.0f} ms at {FEW:,} "
        f"and {long:.0f} ms at {many:,} ({long / short:.2f}x)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for kind in sys.argv[2:] or ["sqlite"]:
            asyncio.run(main(kind, int(sys.argv[1]) if sys.argv[1:] else 100_000))
