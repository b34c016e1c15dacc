"""What the standard extensions add to a turn, in a short run and in a long one.

Run: python benchmarks/extensions.py
"""

import asyncio
import time

from gofer import Agent, Model, Reply, Usage, tool
from gofer.messages import ToolCall


@tool(effect="read")
async def add(a: int, b: int) -> int:
    """Add."""
    return a + b


class Counting(Model):
    def __init__(self, turns):
        self.turns = turns

    async def context_window(self):
        return 10**9

    async def complete(self, prompt):
        turn = len(prompt.messages) // 2
        part = ToolCall(f"c{turn}", "add", {"a": turn, "b": 1}) if turn < self.turns else "Done"
        return Reply.of(part, usage=Usage(100 + turn, 10))


async def microseconds_a_turn(agent, turns):
    began = time.process_time()
    for _ in range(2000 // turns):
        assert (await agent.run("Count")).text == "Done"
    return (time.process_time() - began) / 2000 * 1e6


async def main():
    for turns in (10, 200, 2000):
        full, bare = (Agent(Counting(turns), tools=[add], max_turns=turns + 1) for _ in range(2))
        bare._extensions.clear()
        rounds = [[await microseconds_a_turn(a, turns) for a in (bare, full)] for _ in range(9)]
        without, with_all = map(min, zip(*rounds, strict=True))
        print(
            f"{turns:5} turns: {without:5.0f} µs a turn bare, {with_all:5.0f} with the standard "
            f"extensions (+{with_all - without:.0f} µs, {with_all / without:.2f}×)"
        )


asyncio.run(main())
