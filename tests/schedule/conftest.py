import contextlib
import time

import pytest

from gofer import Agent, Runner
from gofer._schedule.scheduler import Scheduler
from gofer.channels import Channel, ChannelHost, IncomingMessage
from gofer.stores import MemoryStore

HOUR = 3600


class Desk(Channel):
    def __init__(self, world):
        super().__init__(users=["ann", "bob"])
        self.world = world

    async def start(self, handler):
        self.world.say = lambda who, text: handler(IncomingMessage(who, who, text))

    async def send(self, message):
        self.world.sent.append((message.chat, message.text))


class World:
    """Hosts on one store, with a clock that the test moves."""

    def __init__(self, stack):
        self.stack, self.store, self.sent, self.now = stack, MemoryStore(), [], time.time()

    async def host(self, model, name="gofer", agent="bot", **options):
        enter = self.stack.enter_async_context
        agent = Agent(model, name=agent, **options)
        runner = await enter(Runner([agent], self.store, grace=0, name=name))
        host = await enter(ChannelHost(runner, [Desk(self)], sweep_seconds=0.02, grace=0))
        made = Scheduler.from_settings(runner, host, poll_seconds=0.01, clock=lambda: self.now)
        return await enter(made)

    async def settled(self, scheduler):
        for _ in range(3):
            await scheduler.tick()
        return await self.store.sessions()


@pytest.fixture
async def world():
    async with contextlib.AsyncExitStack() as stack:
        yield World(stack)
