"""What steps cost: beside DBOS, when resumed, and as a model's own program.

Run it from the repository's root: python -m benchmarks.workflows
The comparison with DBOS, both on SQLite, needs `pip install dbos`, and code mode the extra "code".
"""

import asyncio
import importlib.util
import json
import statistics
import tempfile
import time
from collections.abc import Callable

from gofer import Agent, Context, Reply, Request, Session, tool, workflow
from gofer.testing import ScriptedModel, call

RUNS = 5


def add(n: int) -> int:
    return n + 1


async def add_async(n: int) -> int:
    return n + 1


@workflow
async def count(steps: int, context: Context, blocking: bool = False) -> int:
    step, total = add if blocking else add_async, 0
    for _ in range(steps):
        total = await context.call(step, total)  # it runs once, so its start is synced to disk
    await context.wait("go")
    return total


def cpu(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def beside_dbos(folder: str, steps: int = 500) -> None:
    from dbos import DBOS

    url = f"sqlite:///{folder}/dbos.db"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    blocking_step, async_step = DBOS.step()(add), DBOS.step()(add_async)

    @DBOS.workflow()
    def their_blocking() -> None:
        total = 0
        for _ in range(steps):
            total = blocking_step(total)

    @DBOS.workflow()
    async def their_async() -> None:
        total = 0
        for _ in range(steps):
            total = await async_step(total)

    def ours(blocking: bool) -> None:
        session = Session(count, store=f"sqlite:///{folder}/gofer.db")
        assert runner.run(session.run({"steps": steps, "blocking": blocking})).status == "waiting"

    pairs = {
        "An async step": (lambda: ours(False), lambda: runner.run(their_async())),
        "A blocking step": (lambda: ours(True), their_blocking),
    }
    DBOS.launch()
    with asyncio.Runner() as runner:
        for name, pair in pairs.items():
            times = [[cpu(work) / steps * 1e6 for work in pair] for _ in range(RUNS + 1)][1:]
            gofer, dbos = map(statistics.median, zip(*times, strict=True))
            print(f"{name}: gofer {gofer:.0f} µs of CPU, DBOS {dbos:.0f} µs: {gofer / dbos:.2f}×")
    DBOS.destroy()


def resuming(folder: str, steps: int) -> float:
    url, times = f"sqlite:///{folder}/gofer.db", []
    for run in range(3):
        session = Session(count, f"{steps}-{run}", url)
        asyncio.run(session.run(steps))
        asyncio.run(session.signal("go"))
        times.append(cpu(lambda id=session.id: asyncio.run(Session(count, id, url).resume())))
    return statistics.median(times) / steps * 1e6


@tool(effect="read")
def order(number: int) -> dict[str, object]:
    """An order by its number."""
    return {"number": number, "cents": number * 100, "items": ["lamp", "bulb"], "status": "paid"}


def traffic(name: str, tools: list[object], *replies: object) -> None:
    """The model's turns, and the characters that it reads and writes, over 4, as tokens."""
    model = ScriptedModel(*replies, "The total is 122500 cents.")
    result = asyncio.run(Agent(model, tools=tools, max_turns=99).run("Add up orders 0 to 49."))
    assert result.status == "done"
    written = [Reply(e.message) for e in result.events if e.type == "model_replied"]
    characters = sum(map(size, model.requests)) + sum(size(Request([r.message])) for r in written)
    print(f"{name:<28}{len(model.requests):>6}{characters // 4:>9,}")


def size(request: Request) -> int:
    tools = [(t.name, t.description, t.input_schema) for t in request.tools]
    calls = [(c.name, c.arguments) for message in request.messages for c in message.tool_calls]
    texts = sum(len(message.text) for message in request.messages)
    return len(request.system) + len(json.dumps([tools, calls])) + texts


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        if importlib.util.find_spec("dbos"):
            beside_dbos(folder)
        else:
            print("To compare a step with DBOS's, run: pip install dbos")
        small, large = resuming(folder, 1000), resuming(folder, 10_000)
    print(
        f"Resuming, a step: {small:.0f} µs at 1,000, {large:.0f} µs at 10,000: {large / small:.2f}×"
    )
    print(f"{'50 tool calls':<28} turns   tokens")
    calls = [call("order", number=number) for number in range(50)]
    traffic("one call a turn", [order], *calls)
    traffic("all calls in one turn", [order], calls)
    source = "sum([(await order(number=n))['cents'] for n in range(50)])"
    traffic("code mode", [order, "code"], call("code", source=source))


if __name__ == "__main__":
    main()
