"""Two writers do random things to one session at random moments."""

import asyncio
import random
from collections import Counter

import pytest

from gofer import Agent, Context, GoferError, Session, tool
from gofer import events as ev
from gofer.extensions import RepeatGuard
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call


class World(MemoryStore):
    """A store in which others may get a turn before and after every step."""

    def __init__(self, seed):
        super().__init__()
        self.dice = random.Random(seed)
        self.paid = Counter()
        self.broken = []

    async def dawdle(self, most=3):
        for _ in range(self.dice.randrange(most)):
            await asyncio.sleep(0)

    async def append(self, *args, **options):
        await self.dawdle()
        await super().append(*args, **options)
        await self.dawdle()

    async def read(self, *args):
        await self.dawdle()
        return await super().read(*args)

    def agent(self, name, *more):
        @tool(approval=True)
        async def pay(context: Context):
            assert context.approved
            self.paid[context.call_key] += 1
            await self.dawdle(8)

        @tool(effect="read")
        async def look():
            await self.dawdle(8)

        async def reply(request):
            for asked, answered in zip(
                request.messages, [*request.messages[1:], None], strict=True
            ):
                results = answered.parts if answered and answered.role == "tool" else ()
                if [c.id for c in asked.tool_calls] != [part.call_id for part in results]:
                    self.broken.append(request)
            await self.dawdle(8)
            wishes = [call("pay"), call("look"), *[call(a.name, task="Go") for a in more]]
            return self.dice.choices(wishes, k=self.dice.choice([0, 0, 1, 3])) or "Done"

        model = ScriptedModel(reply, repeat=True)
        return Agent(model, name=name, tools=[pay, look, *more], extensions=[RepeatGuard(None)])


async def approve_and_resume(session):
    for question in await session.pending():
        await session.approve(question.id)
    return await session.resume(retry=False)


@pytest.mark.parametrize("seed", range(40))
async def test_nothing_is_lost_doubled_or_left_unpaired(seed, monkeypatch):
    monkeypatch.setattr("gofer._core.driver._RETRY_SECONDS", 0.001)
    world = World(seed)
    agent, dice, tasks = world.agent("boss", world.agent("clerk")), world.dice, []
    sessions = [Session(agent, "chat", world) for _ in range(2)]
    await sessions[0].send("First")
    for step in range(25):
        session = dice.choice(sessions)
        match dice.choice(["run", "run", "approve", "approve", "cancel", "suspend", "abandon"]):
            case "run":
                tasks.append(asyncio.create_task(session.run(f"Message {step}")))
            case "approve":
                tasks.append(asyncio.create_task(approve_and_resume(session)))
            case "cancel":
                tasks.append(asyncio.create_task(session.cancel()))
            case "suspend":
                session.suspend()
            case "abandon" if tasks:
                dice.choice(tasks[-3:]).cancel()
        await world.dawdle(60)
    outcomes = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 60)
    errors = [error for error in outcomes if isinstance(error, Exception)]
    assert [e for e in errors if not (isinstance(e, GoferError) and "suspended" in str(e))] == []

    await session.run("Last")
    while await session.status() != "done":
        await approve_and_resume(session)
    events = await session.events()
    assert world.broken == []
    assert set(world.paid.values()) <= {1}
    starts, ends = (
        sorted(e.call_id for e in events if type(e) is kind)
        for kind in (ev.ToolStarted, ev.ToolEnded)
    )
    assert starts == ends == sorted(set(ends))
    heard = [m.text for m in agent.model.requests[-1].messages if m.role == "user"]
    assert heard == [e.text for e in events if type(e) is ev.UserMessage]
