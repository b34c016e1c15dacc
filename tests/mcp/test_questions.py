import asyncio
import sys
from pathlib import Path

import pytest

from gofer import Agent, GoferError, Session
from gofer.testing import ScriptedModel, call
from tests.mcp.helpers import FLAKY, echo
from tests.support import needs
from tests.support.tools import until

needs.module("mcp")
ASKING = {"command": sys.executable, "args": [str(Path(FLAKY).with_name("asking_server.py"))]}
BOOKED = '{"row": "A", "seats": 2}'


def notes():
    return Path("notes").read_text().split()


async def asked(server, name, **arguments):
    session = Session(Agent(ScriptedModel(call(name, **arguments), echo), tools=[server]))
    return session, (await session.run("Go")).pending


async def after_a_restart(session, server, start):
    await server.close()
    agent = Agent(ScriptedModel(echo), tools=[start("a", **ASKING)])
    return Session(agent, session.id, session.store)


async def test_a_question_waits_and_its_answer_is_checked_and_filled_with_defaults(start):
    session, [question] = await asked(start("a", **ASKING), "a_book")
    assert (question.kind, question.question) == ("input", "Seats?")
    assert question.schema["required"] == ["seats"]
    with pytest.raises(GoferError, match="seats"):
        await session.answer(question.id, '{"row": "B"}')
    await session.answer(question.id, '{"seats": 2}')
    assert (await session.resume()).text == BOOKED
    assert notes() == ["began", "accept"]


@pytest.mark.parametrize("how", ["reject", "message", "cancel"])
async def test_a_question_that_gets_no_answer_is_declined(start, how):
    session, [question] = await asked(start("a", **ASKING), "a_book")
    ways = {"reject": (session.reject, question.id), "message": (session.send, "Never mind")}
    method, *arguments = ways.get(how, (session.cancel,))
    await method(*arguments)
    await session.resume(retry=False)
    await until(lambda: notes() == ["began", "decline"])


@pytest.mark.parametrize("again", ["true", "false"])
async def test_after_a_restart_a_change_is_repeated_only_if_the_user_says_so(start, again):
    session, [question] = await asked(server := start("a", **ASKING), "a_book")
    session = await after_a_restart(session, server, start)
    await session.answer(question.id, '{"seats": 2}')
    [question] = (await session.resume()).pending
    assert "start over" in question.question and notes().count("began") == 1
    await session.answer(question.id, again)
    text = (await session.resume()).text
    assert (BOOKED if again == "true" else "was not repeated") in text
    assert notes().count("began") == (2 if again == "true" else 1)


async def test_after_a_restart_a_reading_call_starts_over_with_the_answer(start):
    session, [question] = await asked(server := start("a", **ASKING), "a_look")
    session = await after_a_restart(session, server, start)
    await session.answer(question.id, '{"seats": 2}')
    assert (await session.resume()).text == BOOKED


async def test_sessions_that_share_a_program_each_get_their_own_question(start):
    server = start("a", **ASKING)
    waiting = [await asked(server, "a_book", who=who) for who in (" for Ada", " for Bo")]
    assert [question.question for _, [question] in waiting] == ["Seats for Ada?", "Seats for Bo?"]
    for seats, (session, [question]) in enumerate(reversed(waiting)):
        await session.answer(question.id, f'{{"seats": {seats}}}')
        assert f'"seats": {seats}' in (await session.resume()).text


async def test_a_question_that_could_be_either_sessions_is_shown_to_neither(start, monkeypatch):
    monkeypatch.setattr("gofer.mcp._calls._SORTING_SECONDS", 0.1)
    server = start("a", **ASKING)
    both = (asked(server, "a_book", who=who, together=2) for who in ("A", "B"))
    for who, (_, pending) in zip("AB", await asyncio.gather(*both), strict=True):
        assert [question.question for question in pending] in ([], [f"Seats{who}?"])
    assert "cancel" in notes()


async def test_a_server_of_the_newest_revision_asks_too(start):
    session, [question] = await asked(start(), "flaky_order")
    await session.answer(question.id, "{}")
    assert (await session.resume()).text == "Ordered 3."
