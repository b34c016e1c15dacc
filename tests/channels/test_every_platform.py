"""What every platform must do, with its real library, against its stand-in."""

import asyncio
import itertools
from pathlib import Path

import pytest

from gofer import Context, GoferError, Media, Model, Reply, ToolResult, configure, tool
from gofer.channels import ChannelError, configured_channels
from gofer.errors import StoreError
from gofer.events import CallAnswered, TextDelta
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call
from tests.support.chats import unstamped, until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(200))


def echo(request):
    return f"heard {unstamped(request.messages[-1])}"


def refunds():
    paid = []

    @tool(approval=True)
    def refund(order: str) -> str:
        paid.append(order)
        return "paid"

    return refund, paid


async def ask(platform, text, **how):
    """Say something, and return the bot's next message."""
    before = len(platform.posted)
    platform.say(text, **how)
    return (await until(lambda: platform.posted[before:]))[0]


async def test_a_chat_is_one_conversation_across_restarts(platform, serve):
    def count(request):
        return f"**{len(request.messages)}** after {unstamped(request.messages[0])}"

    async with serve(count):
        first = await ask(platform, "a < b & c")
    async with serve(count):
        second = await ask(platform, "again")
    assert (first.chat, first.bold, second.bold) == (platform.dm, ["1"], ["3"])
    assert second.text.endswith("after a < b & c")
    assert (len(platform.posted), platform.refused) == (2, [])


async def test_a_stranger_is_ignored_and_the_log_says_what_to_add(platform, serve, caplog):
    async with serve(echo):
        platform.say("hello", user=platform.stranger, file=("a.txt", "text/plain", b"x"))
        await ask(platform, "mine")
    assert (platform.texts(), platform.downloads) == (["heard mine"], [])
    assert f"add '{platform.stranger}' to users under [channels.{platform.name}]" in caplog.text


async def test_an_update_that_arrives_twice_makes_one_run(platform, serve):
    model = ScriptedModel(echo, repeat=True)
    async with serve(model=model):
        event = platform.push(platform.say("once"))
        await until(platform.texts)
        platform.push(event)
        await ask(platform, "next")
    assert (platform.texts(), len(model.requests)) == (["heard once", "heard next"], 2)


async def test_in_a_group_it_answers_when_mentioned_and_as_nobodys_self(platform, serve):
    def whoami(context: Context) -> str:
        return context.user

    steps = call("whoami"), echo, call("whoami"), echo
    async with serve(*steps, tools=[whoami], chats=[platform.group]):
        platform.say("chatter", group=True)
        public = await ask(platform, "who?", group=True, mention=True, user=platform.friend)
        private = await ask(platform, "who?")
    assert public.chat == platform.group
    assert platform.texts() == [public.text, private.text]
    assert public.text == f"heard {platform.name}:group:{platform.group}"
    assert private.text == f"heard {platform.name}:{platform.owner}"


async def test_a_thread_is_a_conversation_of_its_own(platform, serve):
    async with serve(lambda r: f"{len(r.messages)} {unstamped(r.messages[-1])}", groups="always"):
        await ask(platform, "outside", group=True)
        first = await ask(platform, "inside", group=True, thread=True)
        second = await ask(platform, "more", group=True, thread=True)
        status = await ask(platform, "/status", group=True, thread=True, mention=True)
    assert (first.chat, first.thread) == (platform.group, platform.thread)
    assert (first.text[0], second.text[0]) == ("1", "3")
    assert f"{platform.name}:{platform.group}/{platform.thread}" in status.text
    assert platform.owner in first.text  # the model is told who speaks


async def test_a_long_answer_is_split_with_its_fences_closed(platform, serve):
    lines = [f"if a{n} < b: print('🙂 {n}')" for n in range(400)]
    async with serve("Here:\n\n```python\n" + "\n".join(lines) + "\n```\n\nThe end"):
        platform.say("code")
        await until(lambda: "The end" in "".join(platform.texts()))
    shown = [line for m in platform.posted for block in m.code for line in block.splitlines()]
    assert (shown, platform.refused) == (lines, [])
    assert len(platform.posted) > 2


async def test_nobody_is_pinged(platform, serve):
    text = "@everyone @here <!channel> <@U111> <@111> <@&5> @someone [you](tg://user?id=111)"
    refund, _ = refunds()
    async with serve([text, call("refund", order=text)], tools=[refund]):
        platform.say("shout")
        await until(lambda: len(platform.posted) == 2)
    assert [message.pings for message in platform.posted] == [[], []]
    assert "@everyone" in platform.posted[0].text


async def test_an_answer_is_streamed_by_edits_at_the_platforms_pace(platform, serve):
    class Talker(Model):
        async def stream(self, prompt):
            while not (platform.posted and len(platform.posted[0].versions) >= 2):
                yield TextDelta("word ")
                await asyncio.sleep(0.02)
            yield Reply.of("The whole answer")

    async with serve(model=Talker()):
        platform.say("talk")
        await until(lambda: platform.texts() == ["The whole answer"])
    drafts = platform.posted[0].versions[:-1]
    assert all(text.startswith("word word") for _, text in drafts)
    assert all(b[0] - a[0] >= 1 for a, b in itertools.pairwise(drafts))
    assert (platform.typing[0], platform.refused) == (platform.dm, [])
    assert not getattr(platform, "reactions", None)


async def test_a_rate_limit_is_waited_out(platform, serve):
    platform.limit_next = True
    async with serve(echo):
        await ask(platform, "hi")
    assert (platform.texts(), platform.refused) == (["heard hi"], [])


@pytest.mark.parametrize("where", [{}, {"group": True, "thread": True, "mention": True}])
async def test_approve_works_after_a_restart_once_and_only_for_the_allowed(platform, serve, where):
    refund, paid = refunds()
    async with serve(call("refund", order="A7"), tools=[refund]):
        question = await ask(platform, "refund it", **where)
    assert (list(question.buttons), "A7" in question.code[0]) == (["Approve", "Reject"], True)
    approve = question.buttons["Approve"]
    async with serve(echo, tools=[refund]) as host:
        platform.press(question, approve, user=platform.stranger)
        assert "Waiting for you" in (await ask(platform, "/status", **where)).text
        assert paid == []
        platform.press(question, approve)
        platform.press(question, approve)
        await until(lambda: "heard paid" in platform.texts())
        [info] = await host.runner.store.sessions()
        events = await host.runner.store.read(info.id)
    owner = f"{platform.name}:{platform.owner}"
    assert (paid, [e.by for e in events if isinstance(e, CallAnswered)]) == (["A7"], [owner])
    assert (question.buttons, "Approved by" in question.text) == ({}, True)
    assert platform.refused == []


async def test_reject_keeps_the_call_from_running(platform, serve):
    refund, paid = refunds()
    async with serve(call("refund", order="A7"), echo, tools=[refund]):
        question = await ask(platform, "refund it")
        press = platform.press(question, question.buttons["Reject"])
        await until(lambda: "heard The user rejected this call." in platform.texts())
        await until(lambda: press in platform.acknowledged)
    assert (paid, question.buttons) == ([], {})


async def test_photos_and_files_come_in(platform, serve):
    model = ScriptedModel("ok", repeat=True)
    async with serve(model=model):
        await ask(platform, "look", file=("cat.png", "image/png", PNG))
        await ask(platform, "", file=("notes.txt", "text/plain", b"\xef\xbb\xbfmilk\r\neggs"))
        await ask(platform, "", file=("../../data.zip", "application/zip", b"PK\0\xff"))
    photo, notes, archive = [request.messages[-1] for request in model.requests]
    assert (unstamped(photo), photo.parts[1].data, photo.parts[1].media_type) == (
        "look",
        PNG,
        "image/png",
    )
    assert notes.text.endswith("notes.txt:]\nmilk\neggs")
    [saved] = Path("uploads").glob("*/data.zip")
    assert (saved.read_bytes(), saved.as_posix() in archive.text) == (b"PK\0\xff", True)


async def test_files_and_images_go_out(platform, serve):
    def chart() -> ToolResult:
        return ToolResult.success("drawn", Media("image/png", PNG))

    Path("report.csv").write_bytes(b"a,b\n\xff")
    steps = call("send_file", path="report.csv"), call("chart"), "Sent both"
    async with serve(*steps, tools=["send_file", chart]):
        platform.say("report")
        await until(platform.texts)
    files = [message.file for message in platform.posted]
    assert files == [("report.csv", b"a,b\n\xff"), ("file.png", PNG), None]


async def test_it_reconnects_after_an_outage_and_logs_no_token(platform, serve, caplog):
    caplog.set_level("INFO")
    async with serve(echo):
        await ask(platform, "before")
        platform.down = True
        await until(lambda: len(platform.outages) >= 2)
        platform.say("during")
        platform.down = False
        await until(lambda: platform.texts() == ["heard before", "heard during"])
    assert platform.token[-16:] not in caplog.text


async def test_a_message_is_not_acknowledged_or_lost_while_the_store_fails(platform, serve):
    class Full(MemoryStore):
        full, refusals = True, 0

        async def append(self, *args, **kwargs):
            self.refusals += self.full
            if self.full:
                raise StoreError("The disk is full.")
            await super().append(*args, **kwargs)

        async def swap(self, space, *rest):
            if self.full and space.startswith("channels.inbox"):
                raise StoreError("The disk is full.")
            return await super().swap(space, *rest)

    store, platform.retry_seconds = Full(), 0.2
    async with serve(echo, store=store):
        event = platform.say("keep me")
        await until(lambda: store.refusals >= 2)
        assert event not in platform.acknowledged
        store.full = False
        await until(lambda: platform.texts() == ["heard keep me"])


async def test_a_chat_that_is_gone_is_given_up_and_others_go_on(platform, serve, caplog):
    platform.blocked.add(platform.group)
    async with serve(echo) as host:
        await host.deliver(f"{platform.name}:{platform.group}", "lost")
        await host.deliver(f"{platform.name}:{platform.dm}", "found")
    assert (platform.texts(), await host.runner.store.records("channels.due.gofer")) == (
        ["found"],
        {},
    )
    assert f"Gave up on a message to {platform.name}:{platform.group}" in caplog.text


async def test_a_draft_of_a_failed_answer_does_not_stay(platform, serve):
    class Failing(Model):
        async def stream(self, prompt):
            yield TextDelta("half an answer ")
            await until(platform.texts)
            raise GoferError("The model broke.")

    async with serve(model=Failing()):
        platform.say("try")
        await until(lambda: platform.texts() == ["That failed: The model broke."])


async def test_a_draft_of_an_empty_answer_is_deleted(platform, serve):
    class Mute(Model):
        async def stream(self, prompt):
            if not platform.texts():
                yield TextDelta("never mind ")
                await until(platform.texts)
            yield Reply.of("Here." if "empty" in prompt.messages[-1].text else "")

    async with serve(model=Mute()):
        platform.say("try")
        await until(lambda: platform.texts() == ["Here."])


async def test_the_named_bundle_of_certificates_is_the_one_used(platform, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "missing.pem")
    configure(channels={platform.name: platform.settings})
    [channel] = configured_channels()
    with pytest.raises(GoferError, match="REQUESTS_CA_BUNDLE: no certificates"):
        await channel.open()
        await channel.check()


async def test_check_names_the_bot_or_the_wrong_token(platform):
    async def check(**changes):
        configure(channels={platform.name: {**platform.settings, **changes}})
        [channel] = configured_channels()
        await channel.open()
        try:
            return await channel.check()
        finally:
            await channel.stop()

    assert (await check()).startswith("signed in as")
    with pytest.raises(ChannelError, match=r"refuses (the|a) token"):
        await check(token=platform.token + "x")
    platform.content_intent = False
    with pytest.raises(ChannelError, match=r"setprivacy|Message Content|channels:history"):
        await check(groups="always")
