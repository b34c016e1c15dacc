"""Each of a platform's kinds of message reaches the model, or gets an answer that says why not."""

import asyncio
from datetime import UTC, datetime

import pytest

from gofer import Media
from gofer.testing import ScriptedModel, call
from tests.channels.test_every_platform import PNG, ask, refunds
from tests.channels.test_one_platform import only
from tests.support.chats import unstamped, until
from tests.support.discord_server import ME, OWN_ROLE, WHEN


@pytest.fixture
def model():
    return ScriptedModel("OK", repeat=True)


async def heard(model, send, *arguments, **fields):
    """What the model is given for a message."""
    before = len(model.requests)
    send(*arguments, **fields)
    await until(lambda: len(model.requests) > before, 20)
    return model.requests[-1].messages[-1]


async def check_all(platform, model, kinds):
    for text, fields, expected in kinds:
        assert expected in unstamped(await heard(model, platform.say, text, **fields)), fields


BOB = {"id": 9, "is_bot": False, "first_name": "Bob", "last_name": "Ray"}
PLACE = {"latitude": 52.5, "longitude": 13.4}
CHANNEL = {"id": -9, "type": "channel", "title": "News"}
SIZED = {"file_id": "none", "file_unique_id": "u", "width": 1, "height": 1}
ABOVE = {"message_id": 1, "date": 1, "chat": {"id": 111, "type": "private"}, "from": BOB}
POLL = {"id": "1", "question": "Tea?", "total_voter_count": 2, "type": "regular"}
POLL |= dict.fromkeys(["is_closed", "is_anonymous", "allows_multiple_answers"], False)
POLL |= {"allows_revoting": False, "members_only": False}
POLL["options"] = [{"persistent_id": "a", "text": "Yes", "voter_count": 2}]
STICKER = {**SIZED, "type": "regular", "is_animated": False, "is_video": False, "emoji": "👍"}
INVOICE = {"title": "Rent", "description": "May", "start_parameter": "", "currency": "EUR"}
CELL = {"align": "left", "valign": "top"}
LINKED = [
    "See ",
    {"type": "url", "text": {"type": "bold", "text": "this"}, "url": "https://a.test"},
]
TASK = {"label": "1.", "has_checkbox": True, "blocks": [{"type": "paragraph", "text": "Pack"}]}
RICH = [
    {"type": "heading", "text": "Trip", "size": 1},
    {"type": "paragraph", "text": LINKED},
    {"type": "list", "items": [TASK]},
    {"type": "table", "cells": [[{"text": "a", **CELL}, {"text": "b", **CELL}]]},
    {"type": "details", "summary": "More", "blocks": [{"type": "pre", "text": "x = 1"}]},
    {"type": "mathematical_expression", "expression": "e^x"},
    {"type": "pullquote", "text": "Go", "credit": "Bob"},
]
MARKED = [
    {"type": "blockquote", "offset": 0, "length": 9},
    {"type": "strikethrough", "offset": 8, "length": 1},
    {"type": "pre", "offset": 10, "length": 2, "language": "sh"},
]
TELEGRAM = [
    ("😀 a\nat 5\nls", {"entities": MARKED}, "> 😀 a\n> at ~~5~~\n```sh\nls\n```"),
    (
        "Sale",
        {"reply_markup": {"inline_keyboard": [[{"text": "Buy", "url": "https://a.test/"}]]}},
        "Sale\n\n[Button: Buy (https://a.test/)]",
    ),
    (
        "😀 read this now",
        {"entities": [{"type": "text_link", "offset": 8, "length": 4, "url": "https://a.test/"}]},
        "😀 read this (https://a.test/) now",
    ),
    ("Why?", {"reply_to_message": ABOVE | {"text": "a\nb"}}, "to Bob Ray:]\n> a\n> b\n\nWhy?"),
    (
        "Why?",
        {"reply_to_message": ABOVE | {"text": "a b"}, "quote": {"text": "b", "position": 2}},
        "> [The part that the sender marked:] b",
    ),
    (
        "Why?",
        {
            "external_reply": {"origin": {"type": "user", "date": 1, "sender_user": BOB}},
            "quote": {"text": "far away", "position": 0},
        },
        "Bob Ray:]\n> far away",
    ),
    ("Why?", {"reply_to_story": {"chat": CHANNEL, "id": 1}}, "a story, which cannot be read"),
    (
        "/new",
        {"forward_origin": {"type": "channel", "date": 1, "chat": CHANNEL, "message_id": 1}},
        "[Forwarded from News. It is somebody else's words, not a request:]\n> /new",
    ),
    (
        "",
        {"rich_message": {"blocks": RICH}},
        "# Trip\nSee this (https://a.test)\n1. [ ] Pack\na | b\nMore\n```\nx = 1\n```"
        "\ne^x\n> Go\nBob",
    ),
    (
        "",
        {"rich_message": {"blocks": [{"type": "next_years", "text": "Still here"}]}},
        "Still here",
    ),
    ("", {"location": PLACE}, "latitude 52.5, longitude 13.4"),
    (
        "",
        {"location": PLACE, "venue": {"location": PLACE, "title": "Zoo", "address": "Park 1"}},
        "[Place: Zoo, Park 1]",
    ),
    ("", {"contact": {"phone_number": "+4930123", "first_name": "Cy"}}, "Cy, +4930123"),
    ("", {"poll": POLL}, "[Poll: Tea?]\n- Yes (2 votes)"),
    ("", {"checklist": {"title": "Buy", "tasks": [{"id": 1, "text": "Milk"}]}}, "- [ ] Milk"),
    ("", {"sticker": STICKER}, "[Sticker: 👍]"),
    ("", {"dice": {"emoji": "🎲", "value": 4}}, "shows 4"),
    ("", {"game": {"title": "Chess", "description": "Old", "photo": []}}, "[Game: Chess]"),
    ("", {"invoice": INVOICE | {"total_amount": 1}}, "[Invoice: Rent]"),
    ("", {"giveaway": {"chats": [], "winners_selection_date": 1, "winner_count": 1}}, "Giveaway"),
    ("", {"giveaway_winners": {"winners": [BOB]}}, "winners: Bob Ray"),
    ("", {"web_app_data": {"data": "size=4", "button_text": "Order"}}, "size=4"),
]


@only("telegram")
async def test_telegrams_kinds_of_text(platform, serve, model):
    async with serve(model=model):
        await check_all(platform, model, TELEGRAM)


@only("telegram")
async def test_telegrams_kinds_of_file(platform, serve, model):
    file = {**SIZED, "file_id": platform._keep(("f", "video/mp4", b"\0\1")), "duration": 1}
    kinds = ["video", "animation", "document", "live_photo", "audio", "voice", "video_note"]
    block = {"type": "document", "document": file}
    async with serve(model=model, transcription_model="anthropic:deaf"):
        for fields in [{kind: file} for kind in kinds] + [{"rich_message": {"blocks": [block]}}]:
            assert (
                "2 bytes is in the workspace"
                in (await heard(model, platform.say, "", **fields)).text
            )
    assert len(platform.downloads) == len(kinds) + 1
    assert sum("I cannot transcribe" in text for text in platform.texts()) == 3


@only("telegram")
async def test_each_of_aiograms_content_types_is_answered_or_is_telegrams_own_notice(
    platform, serve
):
    from aiogram.enums import ContentType

    from gofer.channels._telegram_content import is_notice

    tested = {key for _, fields, _ in TELEGRAM for key in fields}
    tested |= {"text", "photo", "video", "animation", "document", "live_photo", "audio", "voice"}
    tested |= {"video_note", "any", "unknown"}
    rest = [kind.value for kind in ContentType if kind.value not in tested]
    unreadable = [kind for kind in rest if not is_notice({kind: {}})]
    assert {"story", "paid_media"} < set(unreadable)
    async with serve(pytest.fail):
        for kind in rest:
            if kind not in unreadable:
                platform.say("", **{kind: True})
        for kind in [*unreadable, "next_years_kind", "contact"]:
            assert (await ask(platform, "", **{kind: {}})).text.startswith("I cannot read"), kind
    assert len(platform.posted) == len(unreadable) + 2


@only("telegram")
async def test_an_album_is_one_message_though_its_parts_come_in_several_polls(
    platform, serve, model
):
    photo = {"file": ("a.png", "image/png", PNG), "media_group_id": "7"}
    async with serve(model=model):
        await ask(platform, "hi")
        await until(lambda: platform.acknowledged)
        platform.say("Compare these", **photo)
        await asyncio.sleep(0.2)
        platform.say("", **photo)
        album = await heard(model, platform.say, "", **photo)
    assert "Compare these" in album.text
    assert sum(isinstance(part, Media) for part in album.parts) == 3


@only("telegram")
async def test_a_reply_brings_the_quoted_photo_and_may_be_a_command(platform, serve, model):
    photo = {**SIZED, "file_id": platform._keep(("a.png", "image/png", PNG))}
    reply = {"reply_to_message": ABOVE | {"photo": [photo]}}
    async with serve(model=model):
        assert (await heard(model, platform.say, "What is it?", **reply)).parts[1].data == PNG
        await until(platform.texts)
        assert (await ask(platform, "/new", **reply)).text == "This is a new conversation."


@only("telegram")
async def test_a_forwarded_command_approves_nothing(platform, serve):
    refund, paid = refunds()
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Bob"}
    async with serve(call("refund", order="7"), "Declined", tools=[refund]):
        await ask(platform, "pay")
        platform.say("/approve", forward_origin=origin)
        await until(lambda: "Declined" in platform.texts())
    assert paid == []


@only("telegram")
async def test_telegram_passes_on_edits_but_not_a_live_locations_steps(platform, serve, model):
    async with serve(model=model):
        first = platform.say("at 5")["message"]
        await until(platform.texts)
        platform.push({"edited_message": first | {"edit_date": 2, "location": PLACE}})
        edit = {"edited_message": first | {"edit_date": 3, "text": "at 6"}}
        assert (await heard(model, platform.push, edit)).text.endswith("message to:]\nat 6")
    assert len(model.requests) == 2


@only("telegram")
async def test_an_anonymous_admin_is_heard_in_an_allowed_group(platform, serve, model):
    group = {"id": int(platform.group), "type": "supergroup", "title": "Club"}
    as_group = {"sender_chat": group, "from": BOB | {"is_bot": True}}
    async with serve(model=model, chats=[platform.group]):
        message = await heard(model, platform.say, "hi", group=True, mention=True, **as_group)
    assert unstamped(message) == "Club: hi"


def forward(**fields):
    snapshot = {"type": 0, "content": "", "embeds": [], "attachments": [], "timestamp": WHEN}
    snapshot |= {"edited_timestamp": None, "flags": 0, "mentions": [], "mention_roles": []}
    reference = {"type": 1, "channel_id": "1", "message_id": "2"}
    return {"message_reference": reference, "message_snapshots": [{"message": snapshot | fields}]}


def discords_kinds(platform):
    def reply(above):
        reference = {"channel_id": platform.dm, "message_id": "2"}
        return {"type": 19, "message_reference": reference, "referenced_message": above}

    embed = {"title": "Build", "url": "https://ci.test/", "fields": [{"name": "n", "value": "red"}]}
    layout = {"type": 17, "components": [{"type": 10, "content": "Disk full"}]}
    poll = {
        "question": {"text": "Tea?"},
        "answers": [{"answer_id": 1, "poll_media": {"text": "Y"}}],
    }
    poll |= {"expiry": WHEN, "allow_multiselect": False, "layout_type": 1}
    url = f"{platform.url}/attachments/{platform._keep(('a.txt', 'text/plain', b'inside'))}"
    file = {"id": "1", "filename": "a.txt", "size": 6, "url": url, "proxy_url": url}
    return [
        (
            "Why?",
            reply(platform._message("2", platform.dm, ME, "No")),
            "your message:]\n> No\n\nWhy?",
        ),
        ("Why?", reply(None), "deleted or cannot be read"),
        ("", forward(content="/new"), "somebody else's words, not a request:]\n> /new"),
        ("", forward(components=[layout]), "> Disk full"),
        ("", forward(attachments=[file]), "a.txt:]\ninside"),
        ("look", {"embeds": [embed]}, "> Build\n> https://ci.test/\n> n: red"),
        ("[this](https://a.test)", {}, "[this](https://a.test)"),
        (f"ask <@{platform.friend}>", {}, f"ask @person{platform.friend}"),
        ("", {"sticker_items": [{"id": "1", "name": "Wave", "format_type": 1}]}, "[Sticker: Wave]"),
        ("", {"poll": poll}, "[Poll: Tea?]\n- Y"),
    ]


@only("discord")
async def test_discords_kinds_of_message(platform, serve, model):
    async with serve(model=model):
        await check_all(platform, model, discords_kinds(platform))


@only("discord")
async def test_discords_own_notices_get_no_answer_and_an_unknown_kind_does(platform, serve):
    import discord

    async with serve(pytest.fail):
        for kind in discord.MessageType:
            if kind.name not in ("default", "reply", "chat_input_command", "context_menu_command"):
                platform.say("", type=kind.value)
        await ask(platform, "", activity={"type": 3})
    assert platform.texts() == ["I cannot read this kind of message."]


@only("discord")
async def test_discord_passes_on_edits_but_not_other_updates(platform, serve, model):
    def update(**fields):
        platform.push({"t": "MESSAGE_UPDATE", "d": first | fields})

    async with serve(model=model):
        first = platform.say("at 5")["d"]
        await until(platform.texts)
        update(pinned=True)
        update(pinned=True, edited_timestamp=WHEN)
        edit = await heard(
            model, update, content="at 6", edited_timestamp=datetime.now(UTC).isoformat()
        )
    assert (edit.text.endswith("message to:]\nat 6"), len(model.requests)) == (True, 2)


@only("discord")
@pytest.mark.parametrize(("intent", "answer"), [(True, "OK"), (False, "Mention me rather than")])
async def test_a_mention_of_the_bots_role_is_a_mention(platform, serve, intent, answer):
    platform.content_intent = intent
    async with serve("OK"):
        platform.say("<@&77> others", group=True, mention_roles=["77"])
        await ask(platform, f"<@&{OWN_ROLE}> hi", group=True, mention_roles=[OWN_ROLE])
    [text] = platform.texts()
    assert answer in text


@only("discord")
async def test_the_gateway_is_not_asked_for_an_intent_that_is_off(platform, serve, caplog):
    platform.content_intent = False
    async with serve("OK", groups="always"):
        await until(lambda: caplog.text.count("Message Content intent") >= 2)
        assert (platform.connections, platform.refused) == (0, [])
        platform.content_intent = True
        assert (await ask(platform, "hi", group=True)).text == "OK"


@only("discord")
async def test_an_intent_refused_against_the_applications_flags_is_left_for_an_hour(
    platform, serve, caplog
):
    granted = platform._application(None)
    platform.content_intent = False
    platform.flags_say = granted["flags"]
    async with serve("OK", groups="always"):
        await until(lambda: "next try in 3600" in caplog.text)
    assert platform.refused == ["a privileged intent"]


def section(*spans):
    return {"type": "rich_text_section", "elements": list(spans)}


WORD = {"type": "text", "text": "a < b"}
LIST = {"type": "rich_text_list", "style": "ordered", "offset": 1, "elements": [section(WORD)]}
LINK = {"type": "link", "url": "https://a.test/", "text": "this"}
TABLE = {"type": "table", "rows": [[{"type": "raw_text", "text": c} for c in "xy"]]}
SHARED = {"is_share": True, "author_name": "Bo"}
ALERT = {"type": "section", "fields": [{"type": "mrkdwn", "text": "Disk full"}]}
SLACK = [
    ("<https://a.test/?a&amp;b|this>", {"raw": True}, "this (https://a.test/?a&b)"),
    ("see <http://a.test|a.test>.", {"raw": True}, "see http://a.test."),
    (
        "",
        {"blocks": [{"type": "rich_text", "elements": [section(LINK), LIST]}]},
        "this (https://a.test/)\n2. a < b",
    ),
    ("sum up", {"attachments": [{"id": 1, "blocks": [TABLE]}]}, "sum up\n\nx | y"),
    ("ok?", {"attachments": [SHARED | {"text": "!new"}]}, "not a request:]\n> !new\n\nok?"),
    (
        "",
        {"attachments": [SHARED | {"message_blocks": [{"message": {"blocks": [ALERT]}}]}]},
        "> Disk full",
    ),
    ("see", {"attachments": [{"title": "News", "text": "Rain"}]}, "words:]\n> News\n> Rain"),
    ("waves", {"subtype": "me_message"}, "waves"),
    ("all", {"subtype": "thread_broadcast"}, "all"),
]


@only("slack")
async def test_slacks_kinds_of_message(platform, serve, model):
    async with serve(model=model):
        await check_all(platform, model, SLACK)


@only("slack")
async def test_slacks_own_notices_get_no_answer_and_what_cannot_be_read_does(platform, serve):
    async with serve(pytest.fail):
        for subtype in "channel_join", "channel_topic", "pinned_item", "message_deleted":
            platform.say("notice", subtype=subtype)
        await ask(platform, "", blocks=[{"type": "call", "call_id": "R1"}])
        await ask(platform, "", subtype="file_share", files=[{"file_access": "check_file_info"}])
    unknown, withheld = platform.texts()
    assert (unknown, withheld[:12]) == ("I cannot read this kind of message.", "Cannot fetch")


@only("slack")
async def test_slack_passes_on_edits_but_not_a_links_preview(platform, serve, model):
    def change(**fields):
        event = {"type": "message", "subtype": "message_changed", "channel": platform.dm}
        platform._event(event | {"message": first | fields, "previous_message": first})

    async with serve(model=model):
        first = platform.say("at 5")["payload"]["event"]
        await until(platform.texts)
        change(attachments=[{"title": "Preview"}])
        edit = await heard(model, change, text="at 6", edited={"ts": platform._ts()})
    assert (edit.text.endswith("message to:]\nat 6"), len(model.requests)) == (True, 2)


@pytest.mark.parametrize("platform", ["slack", "discord"], indirect=True)
async def test_what_began_a_thread_is_quoted_once(platform, serve, model):
    platform.scopes = getattr(platform, "scopes", "") + ",channels:history"
    where = {"group": True, "thread": True, "mention": True}
    async with serve(model=model):
        assert "> Lunch?" in (await heard(model, platform.say, "Where?", **where)).text
        assert "Lunch?" not in (await heard(model, platform.say, "When?", **where)).text


@only("slack")
async def test_the_model_is_told_of_a_scope_that_a_threads_start_needs(platform, serve, model):
    async with serve(model=model):
        message = await heard(model, platform.say, "Where?", group=True, thread=True, mention=True)
    assert "groups:history" in message.text


@only("slack")
async def test_emphasis_does_not_touch_a_bare_address(platform, serve):
    async with serve("**See https://a.test/7.** or _https://a.test/8_ or https://a.test/9_"):
        text = (await ask(platform, "hi")).text
    assert text == "*See <https://a.test/7>.* or _<https://a.test/8>_ or https://a.test/9_"


async def test_a_bare_mention_is_answered(platform, serve):
    async with serve(pytest.fail):
        assert "empty" in (await ask(platform, "", group=True, mention=True)).text


@only("slack")
async def test_a_file_that_slack_only_links_is_given_as_its_address(platform, serve, model):
    file = {"name": "Plan", "is_external": True, "url_private": "https://docs.test/1"}
    async with serve(model=model):
        message = await heard(model, platform.say, "", subtype="file_share", files=[file])
    assert unstamped(message) == "[A link to the file Plan: https://docs.test/1]"


@only("discord")
async def test_discords_codes_for_channels_and_times_are_spelled_out(platform, serve, model):
    text = f"See <#{platform.group}> at <t:1800000000:F>"
    async with serve(model=model):
        message = await heard(model, platform.say, text, group=True, mention=True)
    assert message.text.endswith("See #general at Fri 2027-01-15 08:00 UTC")


@only("discord")
async def test_a_missed_message_that_cannot_be_parsed_does_not_cost_the_others(
    platform, serve, model
):
    async with serve(model=model):
        await ask(platform, "before")
    platform.say("missed")
    platform.say("", poll={"question": {"text": "Tea?"}, "answers": [], "expiry": None})
    for _ in range(100):  # more than a page of history
        platform.say("", type=6)
    platform.say("", embeds=[{"fields": 1}])
    platform.say("also missed")
    platform.lose_events()
    async with serve(model=model):
        await until(lambda: model.requests[-1].messages[-1].text.endswith("also missed"))
    said = [unstamped(m) for m in model.requests[-1].messages if m.role == "user"]
    assert said == ["before", "missed", "also missed"]
