"""How the SQLite store scales: python benchmarks/stores.py [URL_OF_ANOTHER_EMPTY_STORE]"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from typing import Any

from gofer import Agent, Event, Message, Model, Reply, Session, Store, Usage
from gofer import events as ev
from gofer.messages import ToolCall
from gofer.stores import open_store


def turn(n: int) -> list[Event]:
    message = Message.assistant(ToolCall(f"call_{n}", "add", {"a": n, "b": 1}))
    return [
        ev.ModelReplied(message, "tool_calls", Usage(900, 20), n),
        ev.ToolStarted(f"call_{n}", "add", {"a": n, "b": 1}, "read"),
        ev.ToolEnded(f"call_{n}", "add", "completed", str(n + 1), duration=0.001),
    ]


def numbered(events: list[Event], after: int) -> list[Event]:
    for seq, event in enumerate(events, after + 1):
        event.seq, event.at = seq, time.time()
    return events


async def fill(store: Store, id: str, size: int) -> None:
    events: list[Event] = [ev.SessionStarted(ev.FORMAT)]
    events += [event for n in range(size // 3) for event in turn(n)]
    await store.append(id, numbered(events, 0))


async def median_ms(work: Callable[[], Awaitable[Any]]) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        await work()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


async def appends(store: Store) -> None:
    heads = {"short": 10, "long": 100_000}
    times: dict[str, list[float]] = {"short": [], "long": []}
    await fill(store, "long", heads["long"])
    for round in range(200):
        await fill(store, f"short{round}", heads["short"])
        for kind, id, head in (("short", f"short{round}", 10), ("long", "long", heads["long"])):
            await store.acquire(id, "me")
            events, began = numbered(turn(head), head), time.process_time()
            for event in events:
                await store.append(id, [event], lease="me")
            times[kind].append(time.process_time() - began)
        heads["long"] += 3
    short, long = (statistics.median(times[kind]) * 1e6 for kind in times)
    print(f"a turn's three appends, CPU: {short:.0f} µs at event 10, {long:.0f} µs at 100,000")


async def sizes(folder: str) -> None:
    for size in (1_000, 10_000, 100_000):
        store = open_store(f"sqlite:///{folder}/{size}.db")
        await fill(store, "one", size)
        await store.close()
        print(f"bytes an event, at {size:,}: {os.path.getsize(f'{folder}/{size}.db') / size:.0f}")


async def opening(store: Store) -> None:
    await fill(store, "open", 10_000)
    print(f"open 10,000 events: {await median_ms(lambda: Session.load('open', store)):.0f} ms")


async def listing(store: Store) -> None:
    async def add(n: int) -> None:
        question = ev.UserMessage(Message.user(f"Where is my parcel number {n}x? " * 3))
        reply = ev.ModelReplied(Message.assistant("It is on its way. " * 10), "end", Usage(), 2)
        opening = ev.SessionStarted(
            ev.FORMAT, "support", f"user{n % 5000}", meta={"runner": "gofer"}
        )
        events = [opening, question, reply]
        await store.append(f"s{n}", numbered([*events, ev.RunEnded("done")], 0), sync=True)

    await asyncio.gather(*map(add, range(1000)))
    few = await median_ms(lambda: store.sessions(status="done"))
    for start in range(1000, 100_000, 1000):
        await asyncio.gather(*map(add, range(start, start + 1000)))
    many = await median_ms(lambda: store.sessions(status="done"))
    print(f"list by status among 100,000 sessions: {many / few:.1f} times as long as among 1,000")
    for filters in (
        {},
        {"user": "user7"},
        {"status": "running"},
        {"status": "done"},
        {"status": "done", "meta": {"runner": "gofer"}},
        {"meta": {"runner": "absent"}},
        {"search": "parcel"},
        {"search": "absent"},
    ):
        took = await median_ms(lambda filters=filters: store.sessions(**filters))
        print(f"list among 100,000 sessions {filters or ''}: {took:.1f} ms")
    await asyncio.gather(*(store.swap("notes", str(n), None, bytes(200)) for n in range(10_000)))
    print(f"read 10,000 records: {await median_ms(lambda: store.records('notes')):.0f} ms")


class Payer(Model):
    async def complete(self, prompt: Any) -> Reply:
        await asyncio.sleep(0.2 + hash(prompt.messages[0].text) % 1000 / 1000)
        return Reply.of(ToolCall("", "pay", {}) if len(prompt.messages) < 7 else "Paid")


async def lag(store: Store | None) -> float:
    async def pay() -> str:
        return "OK"

    async def customer(n: int) -> None:
        await asyncio.sleep(n / 500)
        await Session(agent, store=store).run(str(n))

    agent, lags = Agent(Payer(), tools=[pay]), []
    runs = asyncio.gather(*map(customer, range(500)))
    while not runs.done():
        began = time.perf_counter()
        await asyncio.sleep(0.002)
        lags.append(time.perf_counter() - began - 0.002)
    await runs
    return statistics.quantiles(lags, n=100)[98] * 1000


async def main(folder: str) -> None:
    store = open_store(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/main.db")
    await appends(store)
    await sizes(folder)
    await opening(store)
    stored, in_memory = await lag(store), await lag(None)
    print(
        f"loop lag, p99, 500 sessions with once tools: {stored:.1f} ms; in memory {in_memory:.1f}"
    )
    await listing(store)
    await store.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path:
        asyncio.run(main(path))
