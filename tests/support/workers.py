"""What the child processes of the store tests do."""

import asyncio
import os
import signal

from gofer import Agent, Runner, Session, tool
from gofer.errors import LeaseLost
from gofer.stores import open_store
from gofer.testing import ScriptedModel, call


def _once_a_message(name):
    def step(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else call(name)

    return ScriptedModel(step, repeat=True)


def refunder(ledger, then=None, approval=False):
    """It pays, sends itself the signal `then`, and answers with what it was told of the call."""

    @tool(approval=approval)
    async def refund():
        ledger.add("paid")
        if then:
            os.kill(os.getpid(), then)
        return "Paid"

    return Agent(_once_a_message("refund"), name="refunder", tools=[refund])


def refund(url, ledger, then, lease_seconds):
    open_store(url).lease_seconds = lease_seconds
    try:
        asyncio.run(Session(refunder(ledger, then), "order", url).run("Refund"))
    except LeaseLost as error:
        ledger.add(type(error).__name__)


def host(url, ledger):
    async def main():
        async with Runner([refunder(ledger, signal.SIGKILL)], url) as runner:
            await runner.run(await runner.session("order", "refunder"), "Refund")

    asyncio.run(main())


def approve(url, ledger, id, gate):
    async def main():
        session = await Session.load("order", url, agent=refunder(ledger, approval=True))
        gate.wait()
        ledger.add(str(await session.approve(id)))
        assert (await session.resume()).text == "Paid"

    asyncio.run(main())


def chat(url, id, name, count, gate):
    async def note():
        return "Noted"

    async def main():
        session = Session(Agent(_once_a_message("note"), tools=[note], max_turns=500), id, url)
        gate.wait()
        for n in range(count):
            assert (await session.run(f"{name}{n}")).status == "done"

    asyncio.run(main())
