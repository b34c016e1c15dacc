"""A structured answer, shown while it is being written."""

import asyncio
from dataclasses import dataclass

from gofer import Agent, Session
from gofer.events import OutputDelta


@dataclass
class Whale:
    name: str
    metres: float


async def main() -> None:
    session = Session(Agent(output=list[Whale]))
    async for event in session.stream("List two kinds of whale."):
        if isinstance(event, OutputDelta):
            print(event.output)  # plain data, in which fields may still be missing
    print((await session.resume()).output)


asyncio.run(main())
