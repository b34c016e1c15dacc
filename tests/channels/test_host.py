"""What the host gives a channel that has only `start` and `send`."""

import asyncio
import contextlib
import functools
import gc
import itertools
import os
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

from gofer import Agent, GoferError, Runner, Session, Tool, ToolResult, configure, tool
from gofer.channels import Attachment, Channel, ChannelHost, IncomingMessage, configured_channels
from gofer.errors import StoreError, UsageError
from gofer.stores import MemoryStore, open_store
from gofer.testing import ScriptedModel, call
from tests.support.chats import unstamped, until
from tests.support.needs import ROOT


class Wire(Channel):
    room = 1000  # how many more messages it takes before it breaks

    def __init__(self, greeting: str = "", **options):
        super().__init__(**{"users": ["ann"], **options})
        self.greeting, self.sent, self.handler = greeting, [], None

    async def start(self, handler):
        self.handler = handler

    async def send(self, message):
        self.room -= 1
        if self.room < 0:
            raise OSError("The line is down.")
        self.sent.append(message.text)

    async def say(self, text, user="ann", **more):
        await (await until(lambda: self.handler))(IncomingMessage("c", user, text, **more))

    async def ask(self, text, **more):
        before = len(self.sent)
        await self.say(text, **more)
        return (await until(lambda: self.sent[before:]))[0]


@contextlib.asynccontextmanager
async def hosting(*steps, store=None, tools=(), wire=None, runner=Runner):
    wire, model = wire or Wire(), ScriptedModel(*steps, repeat=True)
    async with (
        runner([Agent(model, name="bot", tools=tools)], store, grace=0) as running,
        ChannelHost(running, [wire], sweep_seconds=0.02, grace=1) as host,
    ):
        yield host, wire


async def settled(host):
    async def nothing_due():
        return not await host.runner.store.records("channels.due.gofer")

    await until(nothing_due)


def echo(request):
    return unstamped(request.messages[-1])


def history(request):
    return "|".join(unstamped(message) for message in request.messages if message.role == "user")


@tool(approval=True)
def refund() -> str:
    return "paid"


def which() -> ToolResult:
    return ToolResult.needs_input("Which colour?")


def gate():
    began, go = asyncio.Event(), asyncio.Event()

    async def wait() -> str:
        began.set()
        await go.wait()
        return "waited"

    return wait, began, go


async def test_new_begins_again_survives_a_restart_and_is_not_fooled_by_repeats():
    store = MemoryStore()
    async with hosting(history, store=store) as (_, wire):
        await wire.ask("one", id="1")
        assert await wire.ask("/new", id="2") == "This is a new conversation."
        await wire.ask("two", id="3")
    async with hosting(history, store=store) as (_, wire):
        for id, text in enumerate(["one", "/new", "two"], 1):
            await wire.say(text, id=str(id))
        assert await wire.ask("three", id="4") == "two|three"


async def test_two_projects_on_one_store_keep_their_chats_apart():
    store, down, other = MemoryStore(), Wire(), functools.partial(Runner, name="other")
    down.room = 0
    async with hosting(history, store=store, wire=down):
        await down.say("private", id="1")
        await until(lambda: down.room < 0)
    async with hosting(history, store=store, runner=other) as (_, theirs):
        assert await theirs.ask("hello", id="1") == "hello"
        async with hosting(history, store=store) as (_, mine):
            await until(lambda: mine.sent)
    assert (mine.sent, theirs.sent) == (["private"], ["hello"])


async def test_a_bare_approve_that_is_delivered_again_does_not_approve_the_next_call():
    class Flaky(MemoryStore):
        fails = False

        async def swap(self, space, *rest):
            if self.fails and space.startswith("channels.chats"):
                self.fails = False
                raise StoreError("The disk is full.")
            return await super().swap(space, *rest)

    store = Flaky()
    async with hosting(call("refund"), store=store, tools=[refund]) as (_, wire):
        await wire.ask("pay")
        store.fails = True
        for _ in range(3):
            with contextlib.suppress(StoreError):
                await wire.say("/approve", id="2")
            await until(lambda: store.sessions(status="waiting"))
    [info] = await store.sessions()
    assert [event.type for event in await store.read(info.id)].count("call_answered") == 1


async def test_a_message_during_a_run_steers_it():
    wait, began, go = gate()
    async with hosting(call("wait"), history, tools=[wait]) as (host, wire):
        await wire.say("paint it")
        await began.wait()
        await wire.say("in red")
        go.set()
        await settled(host)
    assert wire.sent == ["paint it|in red"]


async def test_an_answer_is_not_repeated_if_it_ends_while_the_next_messages_file_arrives():
    wait, began, go = gate()

    async def slowly():
        go.set()
        await until(lambda: wire.sent)
        await settled(host)
        return b"milk"

    async with hosting(call("wait"), "first", "second", tools=[wait]) as (host, wire):
        await wire.say("one")
        await began.wait()
        await wire.say("two", files=[Attachment("list.txt", "text/plain", slowly)])
        await until(lambda: "second" in wire.sent)
    assert wire.sent == ["first", "second"]


@pytest.mark.parametrize("first", ["Hello.", call("refund")])
async def test_a_chat_goes_on_after_its_session_was_deleted(first):
    async with hosting(first, echo, tools=[refund]) as (host, wire):
        await wire.ask("one")
        await until(lambda: not host._outbox._tasks)
        [info] = await host.runner.store.sessions()
        await (await host.runner.session(info.id)).delete()
        await wire.say("two")
        await until(lambda: "two" in wire.sent)


@pytest.mark.parametrize("failing", [1, 2])
async def test_a_message_whose_taking_broke_off_is_answered_once_when_it_comes_again(failing):
    class Flaky(MemoryStore):
        left = 0

        async def swap(self, *arguments):
            self.left -= 1
            if self.left == 0:
                raise StoreError("The disk is full.")
            return await super().swap(*arguments)

    async with hosting(echo, store=(store := Flaky())) as (host, wire):
        await wire.ask("one")
        await settled(host)
        store.left = failing
        with pytest.raises(StoreError):
            await wire.say("two", id="2")
        await wire.say("two", id="2")
        await settled(host)
    assert wire.sent == ["one", "two"]


async def test_stop_ends_the_run_and_status_says_how_things_stand():
    wait, began, _ = gate()
    async with hosting(call("wait"), tools=[wait]) as (_, wire):
        await wire.say("go")
        await began.wait()
        status = await wire.ask("/status")
        assert status.startswith("Working.") and "`wire:c`" in status and "10 in" in status
        assert await wire.ask("!STOP") == "Stopped."
        assert await wire.ask("/stop") == "Nothing is running."


async def test_without_buttons_a_typed_command_approves_if_its_sender_may():
    wire, group = Wire(chats=["c"]), {"group": True, "mentioned": True}
    async with hosting(call("refund"), echo, tools=[refund], wire=wire):
        assert "Answer with /approve " in await wire.ask("pay", user="bob", **group)
        assert "may not approve" in await wire.ask("/approve", user="bob", **group)
        assert "not waiting" in await wire.ask("/approve wrongcode", **group)
        assert await wire.ask("/approve", **group) == "paid"


async def test_an_approval_from_elsewhere_is_answered_in_the_chat():
    async with hosting(call("refund"), echo, tools=[refund]) as (host, wire):
        await wire.ask("pay")
        store = host.runner.store
        [info] = await until(lambda: store.sessions(status="waiting"))
        elsewhere = Session(host.runner.agents["bot"], info.id, store)
        await elsewhere.approve((await elsewhere.pending())[0].id)
        await elsewhere.resume()
        await until(lambda: wire.sent[1:] == ["paid"])


async def test_what_a_person_approves_cannot_hide_or_leave_its_code_block():
    class Tricky(Tool):
        name, approval = "tricky", True

        def preview(self, input, context):
            return "ls\n```\nharmless \u202e\x1b[2K"

    async with hosting(call("tricky"), tools=[Tricky]) as (_, wire):
        question = await wire.ask("go")
    assert (question.count("```"), "\\u202e\\x1b[2K" in question) == (2, True)


async def test_a_tools_question_is_answered_by_the_next_message_once():
    async with hosting(call("which"), echo, tools=[which]) as (host, wire):
        assert await wire.ask("paint") == "Which colour?"
        assert (await wire.ask("red", id="7")).endswith("The answer: red")
        await wire.say("red", id="7")
        await settled(host)
    assert len(wire.sent) == 2


async def test_a_long_answer_goes_on_after_a_restart_where_it_broke_off():
    store, broken = MemoryStore(), Wire()
    broken.room, broken.max_length = 1, 20
    async with hosting("first part\n\nsecond part\n\nthird part", store=store, wire=broken):
        await broken.say("hi")
        await until(lambda: broken.room < 0)
    mended = Wire()
    mended.max_length = 20
    async with hosting("never asked", store=store, wire=mended) as (host, _):
        await settled(host)
    assert broken.sent + mended.sent == ["first part", "second part", "third part"]


KILLED = """
import asyncio, os, sys
from tests.channels.test_host import Wire, hosting, open_store

class Dying(Wire):
    async def send(self, message):
        while not await store.sessions(status="done"):
            await asyncio.sleep(0.01)
        os._exit(9)

async def main():
    async with hosting("the answer", store=store, wire=Dying(name="wire")) as (host, wire):
        await wire.ask("hi")

store = open_store(sys.argv[1])
store.lease_seconds = 2
asyncio.run(main())
"""


async def test_an_answer_that_a_crash_left_undelivered_arrives_once_from_two_hosts(tmp_path):
    url, environment = f"sqlite:///{tmp_path}/chats.db", {**os.environ, "PYTHONPATH": str(ROOT)}
    assert subprocess.run([sys.executable, "-c", KILLED, url], env=environment).returncode == 9
    async with (
        hosting("asked again", store=url) as (host, one),
        hosting("asked again", store=url) as (_, two),
    ):
        await settled(host)
    assert one.sent + two.sent == ["the answer"]


async def test_two_hosts_that_both_hear_and_deliver_say_everything_once(tmp_path):
    store = open_store(f"sqlite:///{tmp_path}/chats.db")
    async with hosting(echo, store=store) as (a, one), hosting(echo, store=store) as (b, two):
        for n in map(str, range(5)):
            await asyncio.gather(one.say(n, id=n), two.say(n, id=n))
            await settled(a)
        await asyncio.gather(*(host.deliver("wire:c", "news", key="k") for host in (a, b)))
        await settled(a)
        assert not await b.deliver("wire:c", "news", key="k")
    said = sorted(text[-4:] for text in one.sent + two.sent)
    assert said == ["0", "1", "2", "3", "4", "news"]


async def test_a_run_in_another_process_is_delivered_from_the_log(tmp_path):
    class Elsewhere(Runner):
        async def start(self, session):
            await Session(self.agents["bot"], session.id, self.store).resume(retry=False)

    async with hosting(echo, store=f"sqlite:///{tmp_path}/c.db", runner=Elsewhere) as (_, wire):
        assert await wire.ask("far away") == "far away"


async def test_the_conversation_hears_once_of_what_was_delivered():
    async with hosting(echo) as (host, wire):
        assert await host.deliver(" Wire:c ", "Buy milk")
        await settled(host)
        assert "Buy milk" in await wire.ask("Which kind?")
        assert await wire.ask("Thanks") == "Thanks"
        for address, problem in ("c", "no address"), ("wires:c", 'Did you mean "wire"'):
            with pytest.raises(UsageError, match=problem):
                await host.deliver(address, "x")


async def test_an_attached_session_asks_in_the_chat_and_answers_there_once():
    steps = ["thinking aloud", call("refund")], call("which"), "The briefing"
    async with hosting(*steps, tools=[refund, which]) as (host, wire):
        session = await host.runner.session("job-1", "bot")
        await session.send("Brief me")
        await host.attach(session, "wire:c")
        await host.runner.start(session)
        await until(lambda: wire.sent)
        assert await wire.ask("/approve") == "Which colour?"
        assert await wire.ask("red") == "The briefing"
        await settled(host)
        await host.attach(session, "wire:c")
        await settled(host)
    assert wire.sent[1:] == ["Which colour?", "The briefing"]


async def test_a_failure_is_reported_even_if_the_session_is_attached_late():
    async with hosting(GoferError("No credit.")) as (host, wire):
        session = await host.runner.session("job-1", "bot")
        with pytest.raises(GoferError):
            await host.runner.run(session, "Brief me")
        await host.attach(session, "wire:c")
        await settled(host)
    assert wire.sent == ["That failed: No credit."]


@pytest.mark.parametrize("path", ["../outside.txt", "link.txt", ".env", "missing", "."])
async def test_send_file_is_confined_to_the_workspace(path, tmp_path, monkeypatch):
    Path("outside.txt").write_text("private")
    Path("work").mkdir()
    monkeypatch.chdir("work")
    Path(".env").write_text("A=private")
    Path("link.txt").symlink_to(tmp_path / "outside.txt")
    steps = call("send_file", path=path), lambda r: str(r.messages[-1].parts[0].is_error)
    async with hosting(*steps, tools=["send_file"]) as (_, wire):
        assert await wire.ask("send") == "True"


async def test_a_file_past_the_limit_is_refused_unread():
    async with hosting(echo) as (_, wire):
        huge = Attachment("film.mp4", "video/mp4", pytest.fail, 20_000_001)
        assert "film.mp4 is larger than the limit of 20 MB" in await wire.ask("", files=[huge])


async def test_a_channel_that_fails_is_started_again_after_growing_pauses():
    class Flaky(Wire):
        tries = []

        async def start(self, handler):
            self.tries.append(asyncio.get_running_loop().time())
            if len(self.tries) < 3:
                raise OSError("No route.")
            await super().start(handler)

    async with hosting(echo, wire=Flaky()) as (_, wire):
        assert await wire.ask("hi") == "hi"
    first, second = [b - a for a, b in itertools.pairwise(wire.tries)]
    assert first >= 0.5 and second >= 1


async def test_nothing_of_a_finished_or_waiting_conversation_stays_in_memory():
    def forgotten():
        gc.collect()
        return not sessions

    uncached = functools.partial(Runner, cache_bytes=0)
    async with hosting("done", call("refund"), tools=[refund], runner=uncached) as (host, wire):
        await wire.ask("one", thread="1")
        await wire.ask("two", thread="2")
        infos = await host.runner.store.sessions()
        sessions = weakref.WeakSet([await host.runner.session(info.id) for info in infos])
        await until(forgotten)
        assert len(await host.runner.store.records("channels.due.gofer")) == 1


async def test_a_subclass_keeps_the_approvers_that_it_declares():
    class Guarded(Wire):
        approvers = ("boss",)

    wire, group = Guarded(users=["ann", "boss"]), {"group": True, "mentioned": True}
    async with hosting(call("refund"), echo, tools=[refund], wire=wire):
        await wire.ask("pay", **group)
        assert "may not approve" in await wire.ask("/approve", **group)
        assert await wire.ask("/approve", user="boss", **group) == "paid"


def from_settings(**tables):
    configure(channels=tables)
    return ChannelHost(Runner([Agent(ScriptedModel(), name="bot")]), configured_channels())


def test_the_settings_can_name_a_class_of_your_own():
    Path("my_line.py").write_text("from tests.channels.test_host import Wire as Line")
    channel = from_settings(mine={"type": "my_line:Line", "greeting": "Hi", "users": 7}).channels
    assert (channel["mine"].greeting, channel["mine"].users) == ("Hi", [7])


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"type": "telegarm"}, 'Did you mean "telegram"'),
        ({"type": "no_such_module:X"}, "cannot load"),
        ({"type": "json:JSONDecoder"}, "subclass of Channel"),
        ({"user": ["a"]}, 'Did you mean "users"'),
        ({"groups": "never"}, '"mention" or "always"'),
        ({"greeting": 3}, "greeting: "),
        ({"agent": "bots"}, 'Did you mean "bot"'),
    ],
)
def test_a_wrong_setting_is_named(table, problem):
    with pytest.raises(UsageError, match=rf"\[channels.mine\].*{problem}"):
        from_settings(mine={"type": "tests.channels.test_host:Wire", **table})


def test_without_settings_no_chat_library_is_imported():
    code = """
import asyncio, sys, gofer
from gofer.channels import ChannelHost, configured_channels
async def main():
    async with ChannelHost(gofer.Runner([]), configured_channels()) as host:
        print(host.channels, {"aiogram", "discord", "slack_sdk"} & sys.modules.keys())
asyncio.run(main())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{} set()\n"


def test_the_example_channel_answers():
    script = str(ROOT / "examples" / "own_channel.py")
    code = f"""
import runpy, gofer.providers, gofer.testing
gofer.providers.model = lambda *_, **__: gofer.testing.ScriptedModel("Hello there")
runpy.run_path({script!r}, run_name="__main__")"""
    assert subprocess.check_output([sys.executable, "-c", code], input=b"Hi\n") == b"Hello there\n"
