"""Two replicas take messages while they are killed, the model fails and PostgreSQL restarts.

Run it from the repository's root: nice python -m benchmarks.fault_campaign [MESSAGES]
Some sessions are workflows, and a few call a tool that kills its process. It starts its own
PostgreSQL. Any broken promise ends it with a traceback.
"""

import asyncio
import contextlib
import logging
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from gofer import Agent, Context, Model, Reply, Runner, Store, tool, workflow
from gofer import events as ev
from gofer.errors import OutcomeUnknown, Overloaded, StoreError
from gofer.stores import open_store
from gofer.testing import call
from tests.support import killing, servers
from tests.support.story import Ledger, check_history, check_pairs

BATCH = 7  # messages between two rounds of faults
FAULTS = {"kills": 64, "model outages": 34, "store restarts": 2}  # their weights
MOST_DUE = 40  # with more sessions behind, the faults pause


class Clerk(Model):
    """Calls a tool once for each message, and then names the messages that it has answered."""

    def __init__(self, down_until):
        self.down_until = down_until

    async def complete(self, request):
        check_history(request.messages)
        await asyncio.sleep(random.uniform(0, 0.02))
        if time.time() < self.down_until.value:
            error = Overloaded("HTTP 503")
            error.retryable = False  # as when a provider has used up its own attempts
            raise error
        asked = [message.text for message in request.messages if message.role == "user"]
        said = [message for message in request.messages if message.role == "assistant"]
        called = {each.arguments["label"] for message in said for each in message.tool_calls}
        if request.tools and (new := [label for label in asked if label not in called]):
            return Reply.of(*(call("parse" if "poison" in x else "pay", label=x) for x in new))
        answered = {label for message in said for label in message.text.split()}
        return Reply.of(" ".join(label for label in asked if label not in answered))


def agents(ledger, down_until):
    async def pay(label: str) -> None:
        ledger.add(label)
        await asyncio.sleep(random.uniform(0, 0.01))

    @tool(effect="read")
    async def parse(label: str) -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    helper = Agent(Clerk(down_until), name="helper")

    @workflow
    async def order(label: str, context: Context) -> str:
        with contextlib.suppress(OutcomeUnknown):
            await context.call(pay, label=label)
        await context.sleep(0.3)
        return await context.call(helper, label)

    return [Agent(Clerk(down_until), name="chat", tools=[pay, parse]), order]


def replica(url, folder, down_until, pipe):
    """Takes batches of messages from the pipe, and says whether it has accepted each batch."""

    async def main():
        store = open_store(url)
        store.lease_seconds = 5
        hosted = agents(Ledger(folder / "paid"), down_until)
        async with Runner(hosted, store, sweep_seconds=0.5) as runner:
            while batch := await asyncio.to_thread(pipe.recv):
                try:
                    for id, agent, label in batch:
                        session = await runner.session(id, agent)
                        await session.send(label, key=label)
                        await runner.start(session)
                except StoreError:
                    pipe.send(False)
                else:
                    pipe.send(True)

    logging.basicConfig(filename=folder / "log", level=logging.WARNING)
    with contextlib.suppress(StoreError):  # it began during a restart of the store
        asyncio.run(main())


class Cluster:
    def __init__(self, folder):
        self.database = servers.Postgres()
        self.store = open_store(self.database.url)
        self.counts = Counter()
        self._down_until = killing.processes.RawValue("d", 0.0)
        self._arguments = self.database.url, folder, self._down_until
        self._replicas = [self._start(), self._start()]

    def _start(self):
        ours, theirs = killing.processes.Pipe()
        with theirs:
            return killing.start(replica, *self._arguments, theirs), ours

    def _replace(self, number):
        child, pipe = self._replicas[number]
        child.kill()
        child.join()
        pipe.close()
        self._replicas[number] = self._start()

    def restart_the_dead(self):
        for number, (child, _) in enumerate(self._replicas):
            if not child.is_alive():
                assert child.exitcode in (0, -signal.SIGKILL), "a replica failed by itself"
                self.counts["crashes by poison"] += child.exitcode != 0
                self._replace(number)

    def send(self, batch):
        """As a client would: again and again, until a replica accepts it."""
        while True:
            self.restart_the_dead()
            number = random.randrange(2)
            pipe = self._replicas[number][1]
            with contextlib.suppress(EOFError, OSError):
                pipe.send(batch)
                if random.random() < 0.2 and not pipe.poll(random.uniform(0, 0.05)):
                    self.counts["kills"] += 1
                    self._replace(number)
                elif pipe.recv():
                    return
            self.counts["batches sent again"] += 1

    def do_harm(self):
        [fault] = random.choices([*FAULTS], [*FAULTS.values()])
        self.counts[fault] += 1
        if fault == "kills":
            self._replace(random.randrange(2))
        elif fault == "model outages":
            self._down_until.value = time.time() + random.uniform(0.02, 0.2)
        else:
            self.database.stop()  # at once, so that it starts with crash recovery
            self.database.start()

    async def until_at_most(self, most, *statuses):
        """Wait until at most so many sessions are in these states. It fails if nothing moves."""
        last, deadline = None, 0.0
        while True:
            self.restart_the_dead()
            with contextlib.suppress(StoreError):
                pages = [await self.store.sessions(status=s, limit=1000) for s in statuses]
                left = {i.id: i.seq for page in pages for i in page if await self._goes_on(i)}
                if len(left) <= most:
                    return
                if left != last:
                    last, deadline = left, time.monotonic() + 120
                assert time.monotonic() < deadline, f"left unanswered: {left}"
            await asyncio.sleep(0.1)

    async def _goes_on(self, info):
        if info.status != "failed":
            return True
        ends = [e for e in await self.store.read(info.id) if isinstance(e, ev.RunEnded)]
        return ends[-1].until is not None

    def close(self):
        for child, _ in self._replicas:
            child.kill()
            child.join()


def messages(total):
    """The session, the agent and the text of each. A chat has about ten messages."""
    for n in range(total):
        if n % 1000 == 50:
            yield f"poisoned{n}", "chat", f"poison{n}"
        elif n % 8 == 0:
            yield f"order{n}", "order", f"m{n}"
        else:
            yield f"chat{n // 200}.{random.randrange(20)}", "chat", f"m{n}"


async def check(store: Store, accepted, ledger, counts):
    paid = Counter(label for (label,) in ledger.lines())
    assert max(paid.values()) == 1, f"paid twice: {paid.most_common(5)}"
    sessions = {}
    for id, _, label in accepted:
        sessions.setdefault(id, []).append(label)
    for id, labels in sessions.items():
        log = await store.read(id)
        stored = [event.text for event in log if isinstance(event, ev.UserMessage)]
        assert sorted(stored) == sorted(labels), f"{id} lost or doubled a message"
        ends = [event for event in log if isinstance(event, ev.RunEnded)]
        counts["runs tried again"] += sum(bool(e.until) for e in ends if e.status == "failed")
        if ends[-1].status == "failed":
            print(f"{id} failed for good: {ends[-1].reason}")
            counts["final failures"] += 1
            continue
        assert ends[-1].status == "done", f"{id} is {ends[-1].status}"
        check_pairs(log)
        if id.startswith("order"):
            answers = [end.output for end in ends if end.status == "done"]
        else:
            answers = [x for e in log if isinstance(e, ev.ModelReplied) for x in e.text.split()]
        assert sorted(answers) == sorted(labels), f"{id} left out or doubled an answer"
        counts["answered once"] += len(answers)
        outcomes = {e.call_id: e.outcome for e in log if isinstance(e, ev.ToolEnded)}
        for start in (e for e in log if isinstance(e, ev.ToolStarted) and e.name == "pay"):
            outcome, times = outcomes[start.call_id], paid[start.arguments["label"]]
            assert outcome == "unknown" or times == (outcome == "completed"), (id, outcome, times)
            counts["unknown outcomes"] += outcome == "unknown"


async def campaign(total, folder):
    cluster, accepted, began = Cluster(folder), [*messages(total)], time.monotonic()
    try:
        for start in range(0, total, BATCH):
            cluster.send(accepted[start : start + BATCH])
            for _ in range(3):
                await asyncio.sleep(random.uniform(0, 0.08))
                cluster.do_harm()
            await cluster.until_at_most(MOST_DUE, "running")
            if start % 500 < BATCH:
                print(f"{start} messages, {time.monotonic() - began:.0f} s", file=sys.stderr)
        for _ in range(2):  # a session may pass from one listing to another
            await cluster.until_at_most(0, "waiting", "failed", "running")
            await asyncio.sleep(1)
    finally:
        cluster.close()
    counts = Counter({"accepted messages": total, "final failures": 0})
    counts.update(cluster.counts)
    await check(cluster.store, accepted, Ledger(folder / "paid"), counts)
    for name, number in {**counts, "seconds": round(time.monotonic() - began)}.items():
        print(f"{name:<20}{number:>6}")
    print("No message was lost or doubled, and each has an answer or a final failure.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path:
        asyncio.run(campaign(int(sys.argv[1]) if sys.argv[1:] else 5000, Path(path)))
