"""What only one of the platforms does."""

import pytest

from gofer.errors import UsageError
from tests.channels.test_every_platform import ask, echo
from tests.support.chats import until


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
