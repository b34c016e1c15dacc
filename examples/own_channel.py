"""A channel on standard input and output. Try: python examples/own_channel.py"""

import asyncio
import sys

from gofer import Agent, Runner
from gofer.channels import Channel, ChannelHost, Handler, IncomingMessage, OutgoingMessage

closed = asyncio.Event()


class Console(Channel):
    async def start(self, handler: Handler) -> None:
        while line := await asyncio.to_thread(sys.stdin.readline):
            await handler(IncomingMessage(chat="here", user="me", text=line.strip()))
        closed.set()

    async def send(self, message: OutgoingMessage) -> None:
        print(message.text, flush=True)


async def main() -> None:
    agent = Agent(name="helper", tools=["read", "write"], approval="ask_before_changes")
    async with (
        Runner([agent], "sqlite:///chats.db") as runner,
        ChannelHost(runner, [Console(users=["me"])]),
    ):
        await closed.wait()


if __name__ == "__main__":
    asyncio.run(main())
