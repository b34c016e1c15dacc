"""What was approved with always=True needs no approval in a fork."""

import asyncio

from gofer import Agent, Session, tool
from gofer.testing import ScriptedModel, call


@tool(approval=True)
def refund() -> str:
    return "Paid."


async def main():
    session = Session(Agent(ScriptedModel(*[call("refund"), "Done."] * 2), tools=[refund]))
    await session.approve((await session.run("Refund")).pending[0].id, always=True)
    await session.resume()
    print((await (await session.fork()).run("Again")).status)


asyncio.run(main())
