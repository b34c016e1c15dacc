"""What a runner's work costs as its store grows: python -m benchmarks.hosting [PART ...]

The parts are `messages`, `sleepers` and `sweeps`. All figures are this process's, on SQLite.
"""

import asyncio
import copy
import gc
import json
import statistics
import sys
import tempfile
import time
import tracemalloc

from gofer import Agent, Context, Media, Message, Model, Reply, Runner, Usage, workflow
from gofer import events as ev
from gofer._core.alarms import Alarms
from gofer.channels import Channel, ChannelHost, IncomingMessage
from gofer.server import create_app
from gofer.stores import open_store

IDLE_SECONDS = 6


class Brief(Model):
    """It has no window, so no history is ever shortened for it."""

    async def complete(self, request):
        return Reply.of("OK", usage=Usage(10, 1))


class Desk(Channel):
    async def open(self):
        self.replies, self.started = asyncio.Queue(), asyncio.Event()

    async def start(self, handler):
        self.handler = handler
        self.started.set()

    async def send(self, message):
        self.replies.put_nowait(message.text)

    async def ask(self, chat):
        await self.started.wait()
        await self.handler(IncomingMessage(chat=chat, user="ann", text="Hi"))
        assert await self.replies.get() == "OK"


async def http(app, method, path, body=None):
    headers = [(b"host", b"localhost"), (b"authorization", b"Bearer t")]
    headers.append((b"content-type", b"application/json"))
    scope = {"type": "http", "method": method, "path": path, "query_string": b""}
    incoming, sent = asyncio.Queue(), asyncio.Queue()
    incoming.put_nowait(
        {"type": "http.request", "body": json.dumps(body).encode() if body else b""}
    )
    await app({**scope, "headers": headers}, incoming.get, sent.put)
    assert sent.get_nowait()["status"] == 200


async def add_turns(store, id, turns, image_bytes):
    seq, events = (await store.heads([id]))[id], []
    for n in range(turns):
        parts = [f"Question {n}", *([Media("image/png", bytes(image_bytes))] * bool(image_bytes))]
        events += [
            ev.UserMessage(Message.user(parts)),
            ev.RunStarted("a", "brief"),
            ev.ModelReplied(Message.assistant("OK"), "end", Usage(10, 1), seq + len(events) + 2),
            ev.RunEnded("done", text="OK"),
        ]
    for position, event in enumerate(events, seq + 1):
        event.seq, event.at = position, time.time()
    await store.append(id, events)


async def cpu_ms(work, *arguments):
    times = []
    for _ in range(25):
        began = time.process_time()
        await work(*arguments)
        await asyncio.sleep(0.01)  # what follows the answer counts too
        times.append(time.process_time() - began)
    return statistics.median(times) * 1000


async def messages(folder):
    sizes = {"100 turns": (100, 0), "10,000 turns": (10_000, 0), "200 images": (200, 1_000_000)}
    print(f"{'CPU in ms (ratio)':<20}{'HTTP message':>16}{'HTTP status':>16}{'chat message':>16}")
    first = None
    for number, (name, size) in enumerate(sizes.items()):
        store, desk = open_store(f"sqlite:///{folder}/messages{number}.db"), Desk(users=["ann"])
        async with Runner(Agent(Brief(), name="a"), store) as runner, ChannelHost(runner, [desk]):
            await desk.ask("desk")
            [info] = await store.sessions()
            await asyncio.sleep(0.2)
            await add_turns(store, info.id, *size)
            app, path = create_app(runner, token="t"), f"/api/sessions/{info.id}"
            row = [
                await cpu_ms(http, app, "POST", f"{path}/messages", {"text": "Hi", "wait": True}),
                await cpu_ms(http, app, "GET", path),
                await cpu_ms(desk.ask, "desk"),
            ]
        first = first or row
        cells = (f"{ms:.1f} ({ms / base:.1f})" for ms, base in zip(row, first, strict=True))
        print(f"{name:<20}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


@workflow
async def nap(seconds: float, context: Context) -> None:
    await context.sleep(seconds)


async def fill(store, count, seconds):
    """Copies of one real workflow's log. Sleepers wake over a day, from three days on."""
    async with Runner(nap, store) as runner:
        await runner.run(await runner.session("first", "nap"), seconds)
    log, alarms = await store.read("first"), Alarms(store, "gofer")
    if not seconds:
        assert log[-1].status == "done"

    async def add(n):
        await store.append(str(n), [copy.copy(event) for event in log])
        if seconds:
            await alarms.set(str(n), log[-1].until + 86400 * n / count)

    for start in range(1, count, 1000):
        await asyncio.gather(*map(add, range(start, min(start + 1000, count))))


async def idle(folder, title, seconds):
    print(f"{title:<20}{'CPU, ms a second':>18}{'memory, kB':>12}")
    for count in 100, 100_000:
        await fill(store := open_store(f"sqlite:///{folder}/{seconds}-{count}.db"), count, seconds)
        gc.collect()
        async with Runner(nap, store):
            began = time.process_time()
            await asyncio.sleep(IDLE_SECONDS)
            cpu = (time.process_time() - began) * 1000 / IDLE_SECONDS
        tracemalloc.start()
        async with Runner(nap, store):
            await asyncio.sleep(2)
        peak = tracemalloc.get_traced_memory()[1] / 1000
        tracemalloc.stop()
        print(f"{count:<20,}{cpu:>18.2f}{peak:>12.0f}", flush=True)


PARTS = {
    "messages": messages,
    "sleepers": lambda folder: idle(folder, "sleeping workflows", 3 * 86400),
    "sweeps": lambda folder: idle(folder, "finished sessions", 0),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path:
        for part in sys.argv[1:] or PARTS:
            asyncio.run(PARTS[part](path))
