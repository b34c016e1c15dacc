"""What a poll of the inbox costs in a small store and in a large one.

    python -m benchmarks.inbox [SESSIONS [KIND ...]]

Each size has so many sessions that wait for an approval, and as many newer workflows that sleep.
The kinds of store are memory, sqlite, postgres and redis. The times are by the clock, so they
include the database server's. It needs the extra "serve".
"""

import asyncio
import contextlib
import copy
import gc
import statistics
import sys
import tempfile
import time

import aiohttp

from gofer import Agent, Context, Runner, tool, workflow
from gofer.server import create_app
from gofer.server._listen import bind, listening
from gofer.stores import open_store
from gofer.testing import ScriptedModel, call
from tests.support import stores

FEW = 1000
ROUNDS = 7


@tool(approval=True)
def refund() -> str:
    """Pay back."""
    return "Paid."


@workflow
async def nap(name: str, context: Context) -> None:
    """Sleep for a month."""
    await context.sleep(30 * 86_400)


AGENTS = [Agent(ScriptedModel(call("refund"), repeat=True), name="cashier", tools=[refund]), nap]


def who(request):
    return request.headers["x-user"]


def may(user, action, info):
    return user == "staff" or (action != "answer" and user == info.user)


CASES = {  # the app's options, who polls, and how many sessions they get
    "token": ({"token": "t"}, "anyone", 50),
    "user=": ({"user": who}, "customer-7", 1),
    "authorize=, staff": ({"user": who, "authorize": may}, "staff", 50),
    "authorize=, customer": ({"user": who, "authorize": may}, "customer-7", 0),
}


async def copies(store, log, name, count):
    """Store a log so many times, each for another user and a millisecond later."""

    async def add(n):
        events = [copy.copy(event) for event in log]
        events[0].user = f"customer-{n}"
        for event in events:
            event.at = began + n / 1000
        await store.append(f"{name}-{n}", events)

    began = time.time() - count / 1000 - (3600 if name == "cashier" else 1)
    for start in range(0, count, 100):
        await asyncio.gather(*map(add, range(start, min(start + 100, count))))


async def filled(kind, count):
    store, maker = open_store(stores.new(kind)), Runner(AGENTS)
    for name in maker.agents:
        session = await maker.session(agent=name)
        await session.run("Go")
        await copies(store, await session.events(), name, count)
    await store.sessions()  # a store in memory makes its listings only now
    return store


async def poll_ms(store, options, user, expected):
    """The first poll of a new server, and its third."""
    headers, times = {"Authorization": "Bearer t", "x-user": user}, []
    await store.release("none", "nobody")  # reopens a connection that was closed while idle
    gc.collect()
    with bind("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/pending?limit=50"
        app = create_app(Runner(AGENTS, store), **options)
        async with listening(app, listener), aiohttp.ClientSession(headers=headers) as http:
            for _ in range(3):
                began = time.perf_counter()
                async with http.get(url) as response:
                    assert len(await response.json()) == expected
                times.append(1000 * (time.perf_counter() - began))
    return times[0], times[-1]


async def main(kind, many):
    small, large = await filled(kind, FEW), await filled(kind, many)
    gc.freeze()
    for name, case in CASES.items():
        rounds = [
            [*await poll_ms(small, *case), *await poll_ms(large, *case)] for _ in range(ROUNDS)
        ]
        first, later, first_large, later_large = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{kind}, {name}, at {FEW:,} and {many:,}: "
            f"first poll {first:.1f} and {first_large:.1f} ms ({first_large / first:.2f}x), "
            f"later {later:.1f} and {later_large:.1f} ms ({later_large / later:.2f}x)"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for kind in sys.argv[2:] or ["sqlite"]:
            asyncio.run(main(kind, int(sys.argv[1]) if sys.argv[1:] else 100_000))
