"""Does a host's memory stay flat? Run: python benchmarks/soak.py [CONVERSATIONS]

Each conversation is a new chat on SQLite: a message, a tool call and an answer. One in fifty is
left waiting for an approval instead. Needs Linux, for the resident size.
"""

import asyncio
import gc
import os
import sys
import tempfile
import time
from pathlib import Path

from gofer import Agent, Model, Reply, Runner, tool
from gofer.channels import Channel, ChannelHost, IncomingMessage
from gofer.testing import call

AT_ONCE = 50
CACHE_BYTES = 8 * 2**20  # full after the first step; the default would fill for the whole run


@tool(effect="read")
async def look_up() -> str:
    return "a fact " * 200


@tool(approval=True)
async def refund() -> str:
    return "paid"


class Answerer(Model):
    """Unlike ScriptedModel, it keeps no requests."""

    async def complete(self, prompt):
        last = prompt.messages[-1]
        return Reply.of(
            call(last.text.splitlines()[-1]) if last.role == "user" else "an answer " * 50
        )


class Crowd(Channel):
    def __init__(self):
        super().__init__(users=["*"])
        self.handler = asyncio.Future()
        self.replies = {}

    async def start(self, handler):
        self.handler.set_result(handler)

    async def send(self, message):
        self.replies.pop(message.chat).set_result(message.text)

    async def talk(self, numbers):
        for number in numbers:
            chat, waits = str(number), number % 50 == 0
            reply = self.replies[chat] = asyncio.Future()
            message = IncomingMessage(chat, chat, "refund" if waits else "look_up", id="1")
            await (await self.handler)(message)
            assert (await reply).startswith("May I run" if waits else "an answer")


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


async def main(total, folder):
    agent, crowd = Agent(Answerer(), name="bot", tools=[look_up, refund]), Crowd()
    step, sizes, began = total // 10, [], time.monotonic()
    print("conversations  resident MB  Python objects")
    async with (
        Runner([agent], f"sqlite:///{folder}/soak.db", cache_bytes=CACHE_BYTES) as runner,
        ChannelHost(runner, [crowd]),
    ):
        for done in range(step, total + 1, step):
            numbers = iter(range(done - step, done))
            await asyncio.gather(*(crowd.talk(numbers) for _ in range(AT_ONCE)))
            await asyncio.sleep(0.3)
            gc.collect()
            sizes.append(resident_megabytes())
            print(f"{done:13,}  {sizes[-1]:11.1f}  {len(gc.get_objects()):14,}", flush=True)
    print(f"memory at the end / after a fifth: {sizes[-1] / sizes[1]:.2f}")
    print(f"CPU a conversation: {time.process_time() / (step * 10) * 1000:.1f} ms")
    print(f"conversations a second: {step * 10 / (time.monotonic() - began - 3):.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000, folder))
