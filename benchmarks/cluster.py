"""Takes sessions through two Temporal workers while killing them at random.

python -m benchmarks.cluster [SESSIONS]      needs Linux, `temporal` and PostgreSQL's programs

Each session is two model calls and one `once` tool. The CPU figures say what limits a larger
cluster: workers add up, but Temporal and PostgreSQL are shared by all of them.
"""

import asyncio
import collections
import contextlib
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import psycopg

from gofer import Agent
from gofer.events import ToolEnded
from gofer.temporal import TemporalRunner
from tests.support.cluster import Workers, temporal_server
from tests.support.servers import postgres_url

AGENT = """
import asyncio
from gofer import Agent, Context
from gofer.testing import ScriptedModel, call

async def pay(context: Context):
    with open("ledger", "a") as ledger:
        print(context.session_id, file=ledger)
    await asyncio.sleep(0.05)

def step(request):
    return call("pay") if request.messages[-1].role == "user" else "Done"

agent = Agent(ScriptedModel(step, repeat=True), tools=[pay], approval="full_access")
"""


PATIENCE = 120  # seconds in which no session ends, after which the rest count as lost
IDLE_SECONDS = 5


def cpu_seconds():
    """What this process and each kind of its descendants have used so far."""
    processes = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = file.read_text().partition("(")[2].rpartition(")")
            fields = rest.split()
            ticks = int(fields[11]) + int(fields[12])
            processes[int(file.parent.name)] = name, int(fields[1]), ticks
    used, level = collections.Counter(sender=time.process_time()), {os.getpid()}
    while level := {pid for pid, (_, parent, _) in processes.items() if parent in level}:
        for name, _, ticks in map(processes.get, level):
            kind = {"postgres": "PostgreSQL", "temporal": "Temporal"}.get(name, "workers")
            used[kind] += ticks / os.sysconf("SC_CLK_TCK")
    return used


def milliseconds(used, divisor):
    return ", ".join(f"{kind} {1000 * used[kind] / divisor:.1f}" for kind in sorted(used))


def payments():
    return collections.Counter(Path("ledger").read_text().split())


async def keep_killing(workers, pair, count, kills):
    """Kills come at random points of the work, so a faster machine does not get fewer."""
    chance = random.Random(1)
    for mark in sorted(chance.sample(range(1, count * 9 // 10), 2 + count // 125)):
        while len(payments()) < mark:
            await asyncio.sleep(0.05)
        victim = pair.pop(chance.randrange(2))
        victim.kill()
        kills.append(victim)
        pair.append(await asyncio.to_thread(workers.add))


async def run_all(runner, count):
    """The sessions that ended well, each with its tool's outcome."""
    sending, done = asyncio.Semaphore(20), {}

    async def one():
        async with sending:
            session = await runner.session(None, "payer")
            await session.send("Pay")
            await runner.start(session)
        if (await runner.wait(session)).status == "done":
            [end] = [event for event in await session.events() if isinstance(event, ToolEnded)]
            done[session.id] = end.outcome

    left = {asyncio.create_task(one()) for _ in range(count)}
    while left:
        ended, left = await asyncio.wait(left, timeout=PATIENCE)
        if not [task.result() for task in ended]:
            break
    return done


async def measure(runner, workers, pair, count, killing):
    Path("ledger").write_text("")
    kills, before, start = [], cpu_seconds(), time.monotonic()
    killer = asyncio.create_task(keep_killing(workers, pair, count, kills)) if killing else None
    done = await run_all(runner, count)
    seconds, used, paid = time.monotonic() - start, cpu_seconds() - before, payments()
    if killer:
        killer.cancel()
    lost = count - len(done) + sum(o == "completed" and not paid[id] for id, o in done.items())
    twice = sum(times > 1 for times in paid.values())
    cut = sum(outcome == "unknown" for outcome in done.values())
    print(
        f"{count} sessions, {len(kills)} kills: {lost} lost, {twice} paid twice, "
        f"{cut} cut in mid-tool, {count / seconds:.1f} sessions a second"
    )
    if not killing:
        print(f"  CPU a session, in ms: {milliseconds(used, count)}")
        most = 100 * count / used["workers"]
        print(
            f"  100 workers with a core each could run {most:.0f} sessions a second, for which "
            f"Temporal would need {most * used['Temporal'] / count:.0f} cores "
            f"and PostgreSQL {most * used['PostgreSQL'] / count:.0f}"
        )
    return lost + twice


async def compare(address, store, workers, count):
    pair = [workers.add(), workers.add()]
    async with TemporalRunner([Agent.load("payer")], store, address=address) as runner:
        await run_all(runner, 10)  # so that no figure holds the workers' late imports
        before = cpu_seconds()
        await asyncio.sleep(IDLE_SECONDS)
        print(f"CPU an idle second, in ms: {milliseconds(cpu_seconds() - before, IDLE_SECONDS)}")
        faults = await measure(runner, workers, pair, count, killing=False)
        with psycopg.connect(store) as db:
            query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
            [(connections,)] = db.execute(query)
        print(f"  Connections to PostgreSQL: {connections}, of two workers and the sender")
        return faults + await measure(runner, workers, pair, count, killing=True)


def main():
    count = max(10, int(sys.argv[1])) if sys.argv[1:] else 1000
    program = shutil.which("temporal") or sys.exit("The Temporal CLI is not on PATH.")
    store = postgres_url()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["GOFER_HOME"] = f"{folder}/home"
        Path("agents/payer").mkdir(parents=True)
        Path("agents/payer/agent.py").write_text(AGENT)
        with temporal_server(program) as address, Workers(address, store, Path(folder)) as workers:
            sys.exit(bool(asyncio.run(compare(address, store, workers, count))))


if __name__ == "__main__":
    main()
