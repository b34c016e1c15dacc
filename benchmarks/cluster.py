"""Takes sessions through two Temporal workers while killing them at random.

python -m benchmarks.cluster [SESSIONS]      needs `temporal` on PATH, and PostgreSQL's programs
"""

import asyncio
import collections
import os
import random
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

from gofer import Agent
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


async def keep_killing(workers, pair, kills):
    chance = random.Random(1)
    while True:
        await asyncio.sleep(chance.uniform(3, 8))
        victim = pair.pop(chance.randrange(2))
        victim.kill()
        kills.append(victim.wait())
        pair.append(workers.add(wait=False))


async def measure(address, store, workers, count, killing):
    pair, kills = [workers.add(), workers.add()], []
    async with TemporalRunner([Agent.load("payer")], store, address=address) as runner:
        sending = asyncio.Semaphore(20)

        async def one():
            async with sending:
                session = await runner.session(None, "payer")
                await session.send("Pay")
                await runner.start(session)
            return session.id, await runner.wait(session)

        killer = asyncio.create_task(keep_killing(workers, pair, kills)) if killing else None
        start = time.monotonic()
        ends = dict(await asyncio.gather(*(one() for _ in range(count))))
        seconds = time.monotonic() - start
        if killer:
            killer.cancel()
    for process in pair:
        process.kill()
        process.wait()
    paid = collections.Counter(id for id in Path("ledger").read_text().split() if id in ends)
    lost = sum(end.status != "done" for end in ends.values())
    twice = sum(times > 1 for times in paid.values())
    print(
        f"{count} sessions, {len(kills)} kills: {lost} lost, {twice} paid twice, "
        f"{count / seconds:.0f} sessions a second"
    )
    return lost + twice


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    program = shutil.which("temporal") or sys.exit("The Temporal CLI is not on PATH.")
    store, faults = postgres_url(), 0
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["GOFER_HOME"] = f"{folder}/home"
        Path("agents/payer").mkdir(parents=True)
        Path("agents/payer/agent.py").write_text(AGENT)
        before = children_cpu()
        with temporal_server(program) as address:
            started = children_cpu()
            with Workers(address, store, Path(folder)) as workers:
                for killing in (False, True):
                    faults += asyncio.run(measure(address, store, workers, count, killing))
            in_workers = children_cpu() - started
        in_temporal = children_cpu() - before - in_workers
    each = 1000 / (2 * count)
    print(
        f"CPU a session: workers {in_workers * each:.0f} ms, Temporal {in_temporal * each:.0f} ms"
    )
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
