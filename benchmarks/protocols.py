"""CPU of an agent's turn and of a streamed delta in each protocol, against Chat Completions.

Run from the repository's root: python -m benchmarks.protocols
"""

import asyncio
import os
import statistics
import time

from gofer import Agent, Session, tool
from gofer.testing import call
from tests.support.vendors import MODELS, Vendors

TURNS, DELTAS, SAMPLES = 10, 2000, 5


@tool(effect="read")
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


async def turn(agent, vendors):
    vendors.script(*[call("add", a=n, b=1) for n in range(TURNS)], "done")
    start = time.thread_time()  # the stand-in runs on other threads
    assert (await agent.run("Add.")).text == "done"
    return (time.thread_time() - start) / (TURNS + 1)


async def delta(agent, vendors):
    vendors.script("tok " * DELTAS)
    start = time.thread_time()
    texts = [e async for e in Session(agent).stream("Talk.") if e.type == "text_delta"]
    assert len(texts) == DELTAS
    return (time.thread_time() - start) / DELTAS


async def main():
    with Vendors(burst=True) as vendors:
        os.environ.update(vendors.env)
        agents = {name: Agent(model=model, tools=[add]) for name, model in MODELS.items()}
        for workload in (turn, delta):
            samples = {name: [] for name in agents}
            for _ in range(SAMPLES):
                for name, agent in agents.items():
                    samples[name].append(await workload(agent, vendors))
            medians = {name: statistics.median(times) for name, times in samples.items()}
            for name, cpu in medians.items():
                ratio = cpu / medians["chat"]
                print(f"{workload.__name__:6}{name:10}{cpu * 1e6:8.1f} µs {ratio:5.2f}×")


if __name__ == "__main__":
    asyncio.run(main())
