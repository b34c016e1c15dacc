"""What only one of the platforms does."""

import itertools
import time

import pytest

from gofer.errors import UsageError
from tests.channels.test_every_platform import ask, echo
from tests.support.chats import until
from tests.support.discord_server import snowflake


def only(name):
    return pytest.mark.parametrize("platform", [name], indirect=True)


@only("telegram")
async def test_markup_that_telegram_refuses_is_sent_as_plain_text(platform, serve):
    platform.refuse_markup = True
    async with serve("**Hi** @someone"):
        message = await ask(platform, "hi")
    assert (message.text.startswith("**Hi** @"), message.bold, message.pings) == (True, [], [])


@only("telegram")
async def test_an_error_with_the_token_in_its_url_shows_no_token(platform, serve, caplog):
    caplog.set_level("DEBUG")
    async with serve(echo):
        message = await ask(platform, "look", file=("gone", "text/plain", b"x"))
    assert "/file/bot" in message.text and "404" in message.text
    assert platform.token.partition(":")[2] not in message.text + caplog.text


@only("telegram")
async def test_an_update_that_cannot_be_read_holds_up_no_other(platform, serve):
    junk = platform.push({"message": {"message_id": "?"}})
    async with serve(echo):
        assert (await ask(platform, "hi")).text == "heard hi"
        await until(lambda: junk in platform.acknowledged)


@only("telegram")
@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ({"token": None}, "TELEGRAM_BOT_TOKEN"),
        ({"token": "gofer_bot"}, "must look like"),
        ({"users": ["@ann"]}, "List the id"),
        ({"users": ["ann"]}, '"ann" is no id'),
        ({"users": "111, 222"}, "one by one"),
        ({"base_url": "localhost:8081"}, "base_url"),
    ],
)
async def test_a_host_that_could_never_work_does_not_start(platform, serve, setting, problem):
    with pytest.raises(UsageError, match=problem):
        async with serve(echo, **setting):
            pass


@only("slack")
async def test_the_token_is_not_sent_to_a_linked_files_server(platform, serve):
    with type(platform)() as other:
        event = other.say("look", file=("a.txt", "text/plain", b"x"))
        async with serve(echo):
            platform.push(event)
            await until(platform.texts)
    assert ("not kept by Slack" in platform.texts()[0], other.downloads) == (True, [])


@only("slack")
async def test_slacks_request_to_reconnect_is_followed(platform, serve):
    async with serve(echo):
        await ask(platform, "one")
        platform.push({"type": "disconnect", "reason": "refresh_requested"})
        await until(lambda: platform.connections >= 2)
        assert (await ask(platform, "two")).text == "heard two"


@only("slack")
@pytest.mark.parametrize("error", ["rate_limited", "team_added_to_org"])
async def test_an_answer_outlasts_a_passing_error_with_the_status_200(platform, serve, error):
    platform.fail_next = error
    async with serve(echo):
        assert (await ask(platform, "hi")).text == "heard hi"


@only("telegram")
async def test_updates_are_heard_when_their_ids_begin_anew(platform, serve):
    platform.longest_poll = 0.05
    async with serve(echo):
        await ask(platform, "before")
        polls = platform.connections
        await until(lambda: platform.connections > polls + 2)
        platform._ids = itertools.count(1)
        assert (await ask(platform, "a week later")).text == "heard a week later"


@only("telegram")
async def test_a_new_bots_messages_are_not_taken_for_the_old_ones(platform, serve):
    for bot in (1, 2):
        platform.me, platform._ids = {**platform.me, "id": bot}, itertools.count(1)
        platform._events.clear()
        async with serve(echo):
            assert (await ask(platform, f"bot {bot}")).text == f"heard bot {bot}"


@only("discord")
async def test_what_was_written_while_the_host_was_down_is_read_in_order(platform, serve):
    def said(request):
        return "|".join(m.text.split()[-1] for m in request.messages if m.role == "user")

    aside = {"group": True, "thread": True, "mention": True}
    async with serve(said):
        await ask(platform, "a")
        await ask(platform, "x", **aside)
    for _ in range(120):
        platform.say("chatter", group=True, thread=True)
    platform.say("stranger", user=platform.stranger, **aside)
    platform.say("b")
    platform.say("y", **aside)
    platform.lose_events()
    platform.say("c")  # both in the history and live
    async with serve(said):
        await until(lambda: {"a|b|c", "x|y"} <= set(platform.texts()))
    async with serve(said):
        assert (await ask(platform, "d")).text == "a|b|c|d"
    assert (platform.texts().count("x|y"), platform.refused) == (1, [])


@only("discord")
async def test_a_stale_message_or_a_closed_chat_is_not_caught_up_on(platform, serve, caplog):
    platform._ids = itertools.count(snowflake(time.time() - 2 * 86400))
    async with serve(echo):
        await ask(platform, "first")
        await ask(platform, "there", group=True, mention=True)
    platform.say("stale")
    platform.lose_events()
    platform.blocked.add(platform.group)
    async with serve(lambda request: str(len(request.messages))):
        assert (await ask(platform, "now")).text == "3"
    assert f"Cannot read what was missed in discord:{platform.group}" in caplog.text


@only("telegram")
async def test_telegram_keeps_what_looks_like_html_or_a_spoiler(platform, serve):
    text = "Use List<String> or a || b || c.\n\n<details>\nfolded words\n</details>"
    async with serve(f"**Note** {text}"):
        message = await ask(platform, "hi")
    assert message.text.split() == f"Note {text}".split() and message.bold
