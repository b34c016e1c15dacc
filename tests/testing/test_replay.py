import asyncio
import contextlib
from pathlib import Path
from typing import Literal

import pytest

from gofer import Agent, Denied, Evaluator, Extension, GoferError, Session, tool
from gofer import events as ev
from gofer._core.codec import encode
from gofer.errors import UsageError
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call, replay
from tests.support.story import Ledger, Story

paid = []


def refund(order: str, cents: int) -> str:
    """Pay an order back."""
    paid.append(cents)
    return "Paid"


SUPPORT = Agent(instructions="Be kind.\nBe brief.", tools=[tool(refund, approval=True)])
REFUND = call("refund", order="7", cents=500)


async def export(session):
    Path("log.jsonl").write_bytes(b"".join(encode(e) + b"\n" for e in await session.events()))
    paid.clear()
    return "log.jsonl"


async def recorded(agent=SUPPORT, **answer):
    session = Session(agent.replace(model=ScriptedModel(REFUND, "Done", "Bye")))
    if pending := (await session.run("Refund order 7")).pending:
        await session.approve(pending[0].id, by="ann", **answer)
        await session.resume()
    await session.run("Thanks")
    return await export(session)


@pytest.mark.parametrize(
    "answer", [{}, {"always": True}, {"arguments": {"order": "7", "cents": 1}}]
)
async def test_an_unchanged_agent_passes_with_no_model_and_no_side_effect(answer):
    session = await replay(SUPPORT.replace(model="claude-sonnet-4"), await recorded(**answer))
    assert [m.text for m in await session.messages()][3:] == ["Done", "Thanks", "Bye"]
    assert [e.by for e in await session.events() if isinstance(e, ev.CallAnswered)] == ["ann"]
    assert paid == []


class Cap(Extension):
    async def check_tool(self, run, use):
        use.change({**use.arguments, "cents": 100})


class Forbid(Extension):
    async def check_tool(self, run, use):
        raise Denied("not today")


def renamed(order: str, amount: int) -> str:
    """Pay an order back."""


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        (
            {"instructions": "Be kind.\nBe slow."},
            ["-instructions: Be brief.", "+instructions: Be slow."],
        ),
        ({"tools": [refund]}, ["-  waits for approval"]),
        ({"tools": []}, ['+  is refused: There is no tool "refund"']),
        (
            {"tools": [tool(renamed, name="refund")]},
            ['+tool refund:     "amount"', "Bad arguments"],
        ),
        (
            {"approval": "read_only"},
            ["-  runs", "+  is refused: Denied: this session is read-only"],
        ),
        ({"extensions": [Cap()]}, ['+  runs with {"cents": 100, "order": "7"}']),
        ({"max_turns": 1}, ["-model: Done", "+the run stops (limit)"]),
        ({"output": int}, ["+the answer is sent back"]),
    ],
)
async def test_a_change_fails_with_a_diff(change, lines):
    path = await recorded()
    with pytest.raises(AssertionError) as raised:
        await replay(SUPPORT.replace(**change), path)
    for line in lines:
        assert line in str(raised.value)
    assert paid == []


async def test_a_guard_that_was_dropped_or_an_approval_that_was_added_shows():
    path = await recorded(guarded := SUPPORT.replace(tools=[refund], extensions=[Forbid()]))
    await replay(guarded, path)
    with pytest.raises(AssertionError, match=r"-  is refused\n\+  waits for approval\n\+  runs"):
        await replay(SUPPORT, path)


async def test_a_guard_checks_but_neither_reviews_nor_reports():
    class Auditor(Forbid):
        async def review(self, run):
            paid.append("a judge")

        def on_event(self, run, event):
            paid.append("a report")

    audited = SUPPORT.replace(extensions=[Auditor()])
    await replay(audited, await recorded(audited))
    assert paid == []


@pytest.mark.parametrize("seed", range(12))
async def test_sub_agents_questions_and_refusals_replay_at_any_length(seed, tmp_path):
    store, story = MemoryStore(), Story(seed, Ledger(tmp_path / "ledger"))
    await story.tell(store)
    effects, session = story.ledger.lines(), await Session.load("story", store)
    again = await replay(story.agent, await export(session))
    assert (await again.messages())[-1].text == "task2 is done"
    for at in range(4 + seed, len(await session.events()), 12):
        fork = await session.fork(at)
        await replay(story.agent, await export(fork))
    assert story.ledger.lines() == effects


async def test_declines_cancels_failures_limits_and_rewinds_replay():
    async def slow(request):
        await session.send("And quickly")
        return "Working"

    async def cancelled(request):
        await session.cancel()
        await asyncio.Event().wait()

    async def look() -> str:
        return "Seen"

    steps = REFUND, "Fine", REFUND, slow, "Quick", cancelled, GoferError("Down"), call("look")
    model = ScriptedModel(*steps, call("look"), "Looked", "Rewound", "Last")
    agent = SUPPORT.replace(model=model, max_turns=2, tools=[*SUPPORT.tools, look])
    session = Session(agent)
    for text in ("Refund", "No, wait", "Refund"):
        await session.run(text)
    await session.cancel()
    for text in ("Steer", "Stop", "Fail", "Look"):
        with contextlib.suppress(GoferError):
            await session.run(text)
    end = (await session.resume()).events[-1].seq
    await session.run("Mistake")
    await session.rewind(end)
    assert (await session.run("End")).text == "Last"
    again = await replay(agent, await export(session))
    assert [m.text for m in await again.messages()][-3:] == ["Looked", "End", "Last"]


async def test_the_judge_is_not_asked_again():
    verdict = '{{"feedback": "More", "scores": {{"good": {}}}, "block": false}}'.format
    judge = ScriptedModel(verdict(0), verdict(2))
    agent = Agent(ScriptedModel("Bad", "Good"), extensions=[Evaluator(judge, rubric={"good": 1})])
    await (session := Session(agent)).run("Write")
    again = await replay(agent, await export(session))
    assert ((await again.messages())[-1].text, len(judge.requests)) == ("Good", 2)


async def test_a_file_as_windows_saves_it_and_a_half_written_last_line_open(caplog):
    text = Path(await recorded()).read_text()
    Path("saved.jsonl").write_bytes(text[:-20].replace("\n", "\r\n\r\n").encode("utf-16"))
    assert (await (await replay(SUPPORT, "saved.jsonl")).messages())[-1].text == "Bye"
    assert "half a line" in caplog.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds no session"),
        ("[]", "bad:1"),
        ('{"type": "x", "seq": 2}', "event 1 belongs"),
        ('{"type": "session_started", "format": 1, "seq": 1}', "nothing to replay"),
        ('{"type": "session_started", "format": 2, "seq": 1}', "Upgrade gofer"),
    ],
)
async def test_another_kind_of_file_is_explained(text, words):
    Path("bad").write_text(text)
    with pytest.raises(UsageError, match=words):
        await replay(SUPPORT, "bad")


async def test_an_edit_that_no_longer_fits_its_tool_fails_with_a_diff():
    def refund(order: str, cents: Literal[500]) -> str:
        """Pay an order back."""

    path = await recorded(arguments={"order": "7", "cents": 1})
    with pytest.raises(AssertionError, match="Bad arguments"):
        await replay(SUPPORT.replace(tools=[tool(refund, approval=True)]), path)


async def test_a_message_keeps_its_own_output_type():
    session = Session(agent := Agent(ScriptedModel("[1]"), output=int))
    await session.run("Count", output=list[int])
    assert (await (await replay(agent, await export(session))).events())[-1].output == [1]
