"""An update with one fault is heard, answered or logged, and the channel goes on."""

import itertools
import logging
import os
import random
import sys
from datetime import UTC, datetime
from functools import partial
from unittest import mock

import pytest

from gofer.testing import ScriptedModel
from tests.channels.test_every_platform import PNG, ask
from tests.channels.test_markup import PIECES
from tests.channels.test_message_kinds import SLACK, TELEGRAM, discords_kinds
from tests.channels.test_one_platform import only
from tests.support import stores
from tests.support.chats import Posted, until
from tests.support.damage import MISSING, Fault, assert_none, faults, tracebacks

# These say whether an update is a person's message to the bot, so a fault there may hide it.
ADDRESSING = {"type", "subtype", "is_bot", "bot", "edited_timestamp", "edited"}
ADDRESSING |= {"event", "message", "user"}


def edit(platform):
    match platform.name, platform.say("at 6"):
        case "telegram", {"message": message}:
            return {"edited_message": message | {"edit_date": message["date"]}}
        case "discord", {"d": message}:
            now = datetime.now(UTC).isoformat()
            return {"t": "MESSAGE_UPDATE", "d": message | {"edited_timestamp": now}}
        case "slack", {"payload": {"event": message}}:
            event = {"type": "message", "subtype": "message_changed", "channel": platform.dm}
            changed = message | {"edited": {"ts": platform._ts()}}
            return platform._event(event | {"message": changed, "previous_message": {"text": "5"}})


def updates(platform):
    """Functions that make a sound update, each with the fields to spoil, or None for all."""
    say, asked = platform.say, Posted("1", platform.dm)
    made = [
        (partial(say, "Hi", group=True, mention=True, thread=True), None),
        (partial(say, "See", file=("a.png", "image/png", PNG), media_group_id="7"), None),
        (partial(say, "", file=("a.ogg", "audio/ogg", b"OggS\0")), {"voice", "files"}),
        (partial(say, "", file=("a.txt", "text/plain", b"Hi")), {"document"}),
        (partial(platform.press, asked, "/status"), None),
        (partial(edit, platform), None),
    ]
    kinds = {"telegram": TELEGRAM, "slack": SLACK}.get(platform.name) or discords_kinds(platform)
    return made + [(partial(say, text, **fields), {*fields}) for text, fields, _ in kinds]


def unsent(platform, make):
    with mock.patch.object(platform, "push", lambda update: update):
        update = make()
    getattr(platform, "history", []).clear()
    return update


class Bot:
    """Repeats the end of each message, and notes every sign that one has arrived."""

    def __init__(self, platform, caplog):
        self.platform, self.caplog = platform, caplog
        self.model = ScriptedModel(lambda request: request.messages[-1].text[-20:], repeat=True)
        self._probes = itertools.count()

    async def take(self, update, may_hide=False):
        """Send an update, and then a sound one. Returns what went wrong, if anything."""
        for signs in self.platform.posted, self.model.requests, self.caplog:
            signs.clear()
        self.platform.push(update)
        try:
            await until(lambda: may_hide or self._has_reacted(), 20)
        except AssertionError:
            return "it was dropped in silence"
        self.platform.say(probe := f"probe {next(self._probes)}")
        await until(lambda: any(text.endswith(probe) for text in self.platform.texts()), 20)
        return [line for line in self.caplog.messages if "next try" in line] + tracebacks(
            self.caplog
        )

    def _has_reacted(self):
        warned = any(record.levelno >= logging.WARNING for record in self.caplog.records)
        return warned or self.platform.posted or self.model.requests


@pytest.fixture
async def bot(platform, serve, caplog, monkeypatch):
    if platform.name == "telegram":
        monkeypatch.setattr("gofer.channels.telegram._ALBUM_SECONDS", 0)
    monkeypatch.setattr("gofer.channels._inbox._PATIENCE", 0)  # each is stored twice, as if slow
    bot, store = Bot(platform, caplog), stores.new(os.environ.get("GOFER_FUZZ_STORE", "memory"))
    settings = {"users": ["*"], "groups": "always", "transcription_model": "anthropic:deaf"}
    async with serve(model=bot.model, store=store, stream=False, **settings):
        await ask(platform, "Hello")
        yield bot


async def test_an_update_with_one_fault(platform, bot):
    def is_spoiled(fields, path):
        # The stand-ins need the envelope, and Discord's has one token for all presses.
        return len(path) > 1 and path != ("d", "token") and (not fields or fields & {*path})

    found = {}
    for make, fields in updates(platform):
        for fault in faults(
            unsent(platform, make), 1 if fields else 4, partial(is_spoiled, fields)
        ):
            may_hide = fault.path[-1] in ADDRESSING
            found[fault] = await bot.take(fault(unsent(platform, make)), may_hide)
            if len(found) % 50 == 0:
                await ask(platform, "/new")
    assert_none(found)


QUOTE = {"type": "blockquote", "offset": -(10**12), "length": 10**13}
INDENTED = {"type": "rich_text_list", "indent": 10**10, "elements": []}
DANGEROUS = {
    "telegram": [
        Fault(("message",), 0),
        Fault(("message", "media_group_id"), []),
        Fault(("message", "entities"), [QUOTE]),
        Fault(("message", "message_thread_id"), "x"),
        Fault(("message", "document", "file_name"), "\ud83d"),
    ],
    "discord": [
        Fault(("d", "embeds"), None),
        Fault(("d", "content"), None),
        Fault(("d", "attachments", 0, "filename"), "\ud83d"),
    ],
    "slack": [
        Fault(("payload", "event", "ts"), MISSING),
        Fault(("payload", "event", "thread_ts"), "a\0b"),
        Fault(("payload", "event", "blocks"), [INDENTED]),
        Fault(("payload", "event", "files", 0, "name"), "\ud83d"),
        Fault(("payload", "event", "files", 0, "size"), "x"),
    ],
}


async def test_faults_that_could_stop_a_channel(platform, bot):
    say = partial(platform.say, "Hi", group=True, thread=True, file=("a", "text/plain", b"Hi"))
    known = DANGEROUS[platform.name]
    assert_none({fault: await bot.take(fault(unsent(platform, say))) for fault in known})
    assert platform.connections == 1 or platform.name == "telegram"  # which counts its polls
    await until(lambda: not getattr(platform, "_envelopes", None))  # or Slack sends them again


@only("telegram")
async def test_an_update_with_a_malformed_id_is_fetched_again(platform, bot, caplog):
    with mock.patch.object(platform, "api_getUpdates", lambda form: [{"update_id": 1.5}]):
        platform.say("Ends the poll that is under way")
        await until(lambda: "not the Bot API's" in caplog.text)
    platform.say("Still there")
    await until(lambda: any(text.endswith("Still there") for text in platform.texts()))


@only("discord")
async def test_a_discord_library_without_the_private_names_still_works(platform, serve):
    import discord

    class Later(discord.Client):
        def __getattribute__(self, name):
            if name.startswith("_") and "gofer" in sys._getframe(1).f_globals["__name__"]:
                raise AttributeError(name)
            return super().__getattribute__(name)

    with mock.patch("discord.Client", Later):
        async with serve("Hello"):
            assert (await ask(platform, "Hi")).text == "Hello"
        platform.say("Missed")
        platform.lose_events()
        async with serve("Caught up"):
            await until(lambda: "Caught up" in platform.texts())


@only("telegram")
async def test_nested_formatting_is_read_at_once(platform, bot):
    text = "Deep"
    for kind in ["bold", "italic", "underline"] * 10:
        text = {"type": kind, "text": text}
    rich = {"blocks": [{"type": "paragraph", "text": text}]}
    assert (await ask(platform, "", rich_message=rich)).text.endswith("Deep")


MARKUP = [*PIECES, "_", "~~", "> ", "- ", "1. ", "$", "\\(", "\\frac{", "![", "](x)", "[^", "]: "]
MARKUP += ["](tg://user?id=1)", "@name", "||", "\0", "\ud83d", "&#0;", "<", "\n|a|b|\n|-|-|\n"]


async def test_any_markdown_is_delivered_and_pings_nobody(platform, serve):
    rng, rounds = random.Random(0), int(os.environ.get("GOFER_FUZZ_ROUNDS", "15"))
    async with serve("OK") as host:
        for _ in range(rounds):
            text = "First\n\n" + "".join(rng.choices(MARKUP, k=rng.choice([5, 30, 1000])))
            platform.posted.clear()
            await host.deliver(f"{platform.name}:{platform.dm}", f"{text}\n\nLast")
            await until(lambda: "Last" in "".join(platform.texts()) or platform.refused, 20)
            assert not platform.refused and "First" in platform.texts()[0], text
            assert not any(message.pings for message in platform.posted), text


@only("telegram")
async def test_a_list_nested_without_end_is_sent_as_it_is(platform, serve):
    async with serve(text := "1. " * 1000 + "Deep"):
        assert (await ask(platform, "Hi")).text == text
