"""Commands and steering, as each platform's own library passes them on."""

import asyncio

import pytest

from gofer.testing import ScriptedModel, call
from tests.support.chats import unstamped, until


def recite(request):
    return " ".join(unstamped(message) for message in request.messages if message.role == "user")


def command(platform, name):
    return ("!" if platform.name == "slack" else "/") + name


class Job:
    """A tool that runs until it is let go."""

    def __init__(self):
        self.begun, self.free = asyncio.Event(), asyncio.Event()

    async def work(self) -> str:
        self.begun.set()
        await self.free.wait()
        return "worked"


@pytest.mark.parametrize("where", [{}, {"group": True, "thread": True, "mention": True}])
async def test_stop_ends_the_work_and_new_forgets_it(platform, serve, where):
    job = Job()
    async with serve(call("work"), recite, tools=[job.work]):
        platform.say("first", **where)
        await job.begun.wait()
        platform.say(command(platform, "stop"), **where)
        await until(lambda: platform.texts() == ["Stopped."])
        platform.say(command(platform, "new"), **where)
        await until(lambda: platform.texts()[1:] == ["This is a new conversation."])
        platform.say("second", **where)
        [answer] = await until(lambda: platform.texts()[2:])
    assert ("first" in answer, "second" in answer, platform.refused) == (False, True, [])


async def test_a_message_during_a_tool_call_joins_that_run(platform, serve):
    job, model = Job(), ScriptedModel(call("work"), recite)
    async with serve(model=model, tools=[job.work]):
        platform.say("paint it")
        await job.begun.wait()
        platform.say("in blue")
        # A chat's messages are taken in order, so the status shows that this one is stored.
        platform.say(command(platform, "status"))
        await until(platform.texts)
        job.free.set()
        await until(lambda: platform.texts()[1:])
    status, answer = platform.texts()
    assert (status.split()[0], answer, len(model.requests)) == ("Working.", "paint it in blue", 2)
