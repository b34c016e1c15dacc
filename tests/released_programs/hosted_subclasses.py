"""A runner and its sessions with members of their own, behind HTTP and in a chat."""

import asyncio

import httpx2 as httpx

from gofer import Agent, Runner, Session
from gofer.channels import Channel, ChannelHost, IncomingMessage
from gofer.server import create_app
from gofer.testing import ScriptedModel


class Ticket(Session):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.state = "open"
        self._host = self._send = self._result = self._deps = "mine"


class Desk(Runner):
    def __init__(self, agent):
        super().__init__(agent)
        self.extensions = frozenset({".txt"})
        self._queue = self._sessions = self._host = self._retries = self._timers = "mine"

    def resume(self): ...

    async def session(self, id=None, agent=None, *, user=None, meta=None):
        found = await super().session(id, agent, user=user, meta=meta)
        meta = {**(meta or {}), "runner": self.name}
        return Ticket(found.agent, found.id, self.store, user=user, meta=meta)


class Pager(Channel):
    replies = asyncio.Queue()

    async def start(self, handler):
        await handler(IncomingMessage(chat="desk", user="ann", text="Hello", id="1"))

    async def send(self, message):
        await self.replies.put(message.text)


async def main():
    async with Desk(Agent(ScriptedModel("Hi.", repeat=True), name="desk")) as runner:
        transport = httpx.ASGITransport(create_app(runner, token="t" * 20))
        headers = {"Authorization": f"Bearer {'t' * 20}"}
        client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
        client.headers.update(headers)
        id = (await client.post("/api/sessions", json={"agent": "desk"})).json()["id"]
        message = {"text": "Hello", "key": "1", "wait": True}
        for _ in range(2):
            receipt = (await client.post(f"/api/sessions/{id}/messages", json=message)).json()
            print(receipt["accepted"], receipt["session"]["text"])
        async with ChannelHost(runner, [Pager(users=["ann"])]):
            print(await asyncio.wait_for(Pager.replies.get(), 30))


asyncio.run(main())
