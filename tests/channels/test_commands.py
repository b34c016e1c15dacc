"""Commands and steering, as each platform's own library passes them on."""

import asyncio
import re

import pytest

from gofer import configure
from gofer.channels import configured_channels
from gofer.errors import UsageError
from gofer.events import UserMessage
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


async def test_the_time_reaches_the_model_but_is_no_part_of_the_stored_text(platform, serve):
    async with serve(lambda request: request.messages[-1].text) as host:
        platform.say("Hello")
        await until(lambda: any(re.fullmatch(r"\[\w+ 20.*\]\nHello", t) for t in platform.texts()))
        [info] = await host.runner.store.sessions()
        events = await host.runner.store.read(info.id)
    assert [event.text for event in events if isinstance(event, UserMessage)] == ["Hello"]
    assert info.title == "Hello"


@pytest.mark.parametrize(
    ("table", "timezone", "problem"),
    [
        ({"transcription_model": "grok:whisper"}, "UTC", "transcription_model: .*grok"),
        ({}, "Berlin", "timezone: .*Europe/Berlin"),
    ],
)
def test_a_setting_that_would_cost_messages_stops_the_start(table, timezone, problem):
    configure(channels={"telegram": table}, tools={"reminders": {"timezone": timezone}})
    with pytest.raises(UsageError, match=problem):
        configured_channels()
