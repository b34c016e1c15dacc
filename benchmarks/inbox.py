"""What a poll of the inbox costs while few sessions wait for an approval, and while many do.

    python benchmarks/inbox.py [SESSIONS]

It needs the extra "serve". The store is SQLite, and the times are CPU time of client and server.
"""

import asyncio
import statistics
import sys
import tempfile
import time

import aiohttp
from msgspec.structs import replace

from gofer import Agent, Runner, tool
from gofer.server import create_app
from gofer.server._listen import bind, listening
from gofer.testing import ScriptedModel, call

FEW = 1000


@tool(approval=True)
def refund() -> str:
    """Pay back."""
    return "Paid."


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


async def poll_ms(runner, options, user, expected):
    """The first poll after a start, and the median of those that follow."""
    headers, times = {"Authorization": "Bearer t", "x-user": user}, []
    with bind("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/pending?limit=50"
        app = create_app(runner, **options)
        async with listening(app, listener), aiohttp.ClientSession(headers=headers) as http:
            for _ in range(22):
                began = time.process_time()
                async with http.get(url) as response:
                    assert len(await response.json()) == expected
                times.append(1000 * (time.process_time() - began))
    return times[0], statistics.median(times[1:])


async def main(folder, many):
    cashier = Agent(ScriptedModel(call("refund")), name="cashier", tools=[refund])
    async with Runner([cashier], f"sqlite:///{folder}/log.db") as runner:
        session = await runner.session(agent="cashier", user="first")
        await session.run("Refund")
        opening, *rest = await session.events()
        results = []
        for numbers in range(FEW), range(FEW, many):
            for n in numbers:
                await runner.store.append(f"s{n}", [replace(opening, user=f"customer-{n}"), *rest])
            results.append([await poll_ms(runner, *case) for case in CASES.values()])
    for name, (_, short), (first, long) in zip(CASES, *results, strict=True):
        print(
            f"{name}: {short:.1f} ms at {FEW:,}, {long:.1f} at {many:,}: {long / short:.2f}x "
            f"(the first poll: {first:,.0f} ms)"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder, int(sys.argv[1]) if sys.argv[1:] else 100_000))
