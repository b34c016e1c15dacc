import itertools
import json
import random
import re

import pytest

from gofer import Agent, Compactor, GoferError, Media, Message, Session, configure, tool
from gofer import events as ev
from gofer.errors import AuthError, ContextTooLong, UsageError
from gofer.testing import ScriptedModel, call
from tests.extensions.helpers import costing, echo, only
from tests.support.vendors import MODELS
from tests.support.vendors import vendors as vendors

every_model = pytest.mark.parametrize("model", MODELS.values())
TASK = "Port the ledger to Rust, and never touch main."


@tool(effect="read")
async def page(n: int, size: int = 1200) -> str:
    """A page of text."""
    return f"Page {n}. ".ljust(size, "x")


@tool(effect="read")
async def todo(items: list[str]) -> str:
    """Keep a list."""
    return "Kept"


def is_summary(request):
    return "You write the notes" in request.system


def playing(*steps):
    """A step that gives summaries when asked, and else the next of these."""
    rest = iter(steps)
    return lambda request: "We chose SQLite." if is_summary(request) else next(rest)


async def test_a_thousand_turns_fit_in_a_window_of_8000_tokens(vendors):
    dice = random.Random(1)
    turns = [
        ["Thinking aloud. " * dice.randint(1, 30)]
        + [call("page", n=n, size=dice.choice([50, 900, 4000, 60_000]))] * dice.choice([1, 1, 1, 6])
        for n in range(998)
    ]
    vendors.window = 8000
    vendors.script(playing(call("todo", items=["Write the parser"]), *turns, "Done"), repeat=True)
    agent = Agent(
        MODELS["anthropic"], tools=[page, todo], max_turns=1000, compactor={"window": 8000}
    )
    result = await agent.run(TASK)
    assert (result.text, vendors.refused) == ("Done", [])
    notes = vendors.requests[-1].texts[0][1]
    assert TASK in notes and "Write the parser" in notes and "We chose SQLite." in notes
    summaries = sum(map(is_summary, vendors.requests))
    assert 0 < summaries == len(only(ev.Spent, result.events)) < 300


@every_model
async def test_a_long_chat_is_compacted_validly_and_reloads_the_same(vendors, model):
    vendors.window = 4000
    steps = [step for n in range(25) for step in (call("page", n=n), "Words. " * 100)]
    vendors.script(playing(*steps), repeat=True)
    agent = Agent(model, tools=[page], compactor=Compactor(window=4000))
    session = Session(agent, "s", "sqlite:///s.db")
    for n in range(25):
        await session.run(f"Question {n}")
    assert not vendors.refused
    assert any(map(is_summary, vendors.requests))
    assert await Session(agent, "s", "sqlite:///s.db").messages() == await session.messages()
    assert len(only(ev.UserMessage, await session.events())) == 25


@every_model
async def test_each_request_begins_with_the_bytes_of_the_one_before(vendors, model):
    vendors.script(*[step for n in range(25) for step in (call("page", n=n), f"Answer {n}")])
    session = Session(
        agent := Agent(model, instructions="Be brief.", tools=[page]), "s", "sqlite:///s.db"
    )
    for n in range(25):
        session = Session(agent, "s", "sqlite:///s.db") if n % 5 == 0 else session
        await session.run(f"Question {n}")
    bodies = [request.raw for request in vendors.requests]
    assert len(bodies) == 50
    # All that follows the messages is the same few options each time.
    ending = bodies[0].partition(b"Question 0")[2].lstrip(b'"]}')
    for before, after in itertools.pairwise(bodies):
        assert before.endswith(ending)
        assert after.startswith(before.removesuffix(ending).rstrip(b"]}"))


@every_model
async def test_context_too_long_is_answered_by_compacting_and_learning_the_window(vendors, model):
    vendors.window = 3000
    vendors.script(playing(*[call("page", n=n) for n in range(30)], "Done"), repeat=True)
    assert (await Agent(model, tools=[page]).run(TASK)).text == "Done"
    assert 1 <= len(vendors.refused) <= (1 if "3000" in vendors.refused[0] else 6)


async def test_a_message_that_cannot_fit_fails_and_the_next_one_works(vendors):
    vendors.window = 3000
    vendors.script(playing("Fine"), repeat=True)
    session = Session(Agent(MODELS["anthropic"]))
    with pytest.raises(ContextTooLong):
        await session.run("Words. " * 9000)
    assert len(vendors.requests) == 1
    assert (await session.run("Never mind")).text == "Fine"


async def test_a_tools_file_that_cannot_fit_is_left_out(vendors):
    scan = tool(lambda: Media("application/pdf", b"%PDF" * 9000), name="scan")
    vendors.window = 3000
    vendors.script(call("scan"), lambda asked: asked.results[-1])
    assert "too big" in (await Agent(MODELS["anthropic"], tools=[scan]).run("Go")).text


async def test_context_too_long_is_tried_only_once_more():
    model = ScriptedModel(*[call("page", n=n) for n in range(9)], ContextTooLong("No"), repeat=True)
    with pytest.raises(ContextTooLong):
        await Agent(
            model, tools=[page], compactor={"model": ScriptedModel("Notes", repeat=True)}
        ).run("Go")
    assert len(model.requests) == 11


def reader(reported, **options):
    steps = [call("page", n=n, size=1500) for n in range(9)]
    model = ScriptedModel(*steps, costing(call("page", n=9, size=9), input=reported), "Done")
    model.context_window = lambda: window()

    async def window():
        return 10_000

    return Agent(model, tools=[page], **options)


@pytest.mark.parametrize(
    ("reported", "settings", "compactor", "compacts"),
    [
        (7900, {}, None, False),
        (8100, {}, None, True),
        (6000, {"compactor_threshold": 0.5}, None, True),
        (8100, {}, Compactor(threshold=0.9), False),
        (8100, {"compactor_enabled": False}, None, False),
        (8100, {"compactor_enabled": False}, True, True),
        (8100, {}, False, False),
    ],
)
async def test_compaction_starts_at_the_threshold(reported, settings, compactor, compacts):
    agent = reader(reported, compactor=compactor)
    configure(**settings)
    assert bool(only(ev.Compacted, (await agent.run(TASK)).events)) == compacts


async def test_old_results_go_first_and_can_be_read_again():
    def reread(request):
        return call("read_result", id=re.search(r'id="(.*?)"', request.messages[2].text)[1])

    steps = [*(call("page", n=n) for n in range(9)), costing(call("page", n=9), input=8100)]
    model = ScriptedModel(*steps, reread, echo)
    result = await Agent(model, tools=[page], compactor=Compactor(window=10_000)).run(TASK)
    compacted = model.requests[10].messages
    assert (len(compacted), compacted[0].text, compacted[-1].text[:7]) == (21, TASK, "Page 9.")
    assert result.text.startswith("Page 0.")


async def test_a_failed_summary_loses_nothing():
    compactor = Compactor(
        window=1000, model=ScriptedModel(AuthError("No key"), "Notes", repeat=True)
    )
    session = Session(Agent(ScriptedModel("Words. " * 900, "Done"), compactor=compactor))
    await session.run(TASK)
    with pytest.raises(AuthError):
        await session.run("Go on")
    assert len(await session.messages()) == 3
    assert (await session.resume()).text == "Done"


def compactor_of(function):
    class Own(Compactor):
        def compact(self, messages, tokens, run):
            return function(messages)

    return Own(window=1500)


@every_model
async def test_any_history_from_a_users_compactor_is_mended(vendors, model):
    dice = random.Random(2)

    def vandal(messages):
        messages += [Message("system", "Notes"), Message("user", " "), Message("assistant", ())]
        return dice.choices(messages, k=dice.randint(1, 5))

    vendors.script(*[[call("page", n=n, size=900)] * 3 for n in range(40)], "Done")
    result = await Agent(model, tools=[page], compactor=compactor_of(vandal)).run(TASK)
    assert (result.text, vendors.refused) == ("Done", [])
    assert len(only(ev.Compacted, result.events)) > 10


@pytest.mark.parametrize(
    "function", [lambda m: [], lambda m: None, lambda m: ["text"], lambda m: 1 / 0]
)
async def test_what_is_no_history_is_refused_and_nothing_is_lost(function):
    session = Session(Agent(ScriptedModel("Hi"), compactor=compactor_of(function)))
    with pytest.raises(GoferError, match=r"Own\.compact|Zero"):
        await session.run("Words. " * 2000)
    assert len((await session.messages())[0].text) == 14_000


@pytest.mark.parametrize("bad", [{"threshold": 80}, {"window": "8k"}, {"windows": 1}, "on"])
def test_a_bad_compactor_is_refused(bad):
    with pytest.raises(UsageError):
        Agent(ScriptedModel(), compactor=bad)


@pytest.mark.parametrize("line", ["Line {}\n", "第{}行の文章です\n"])
async def test_a_big_result_is_cut_and_can_be_paged_through_after_a_reload(line):
    whole, pages = "".join(map(line.format, range(2000))), []

    def turn(request):
        text = request.messages[-1].text
        if request.messages[-1].role == "user":
            text = request.messages[2].text
        pages.append(text.rpartition("\n[")[0])
        more = re.search(r'read_result\(id="(.*?)", offset=(\d+)', text)
        return call("read_result", id=more[1], offset=int(more[2])) if more else "Done"

    model = ScriptedModel(call("dump"), "Big", turn, repeat=True)
    dump = tool(lambda: whole, name="dump")
    agent = Agent(model, tools=[dump], compactor=Compactor(window=10_000))
    await Session(agent, "s", "sqlite:///s.db").run("Go")
    assert [len(request.tools) for request in model.requests] == [1, 2]
    assert len(model.requests[1].messages[-1].text.encode()) < 7000
    await Session(agent, "s", "sqlite:///s.db").run("Read on")
    assert "".join(pages) == whole


async def test_a_kept_result_can_be_searched_and_holds_only_what_hooks_let_through():
    def search(request):
        return call("read_result", id=request.messages[1].tool_calls[0].id, find="needle")

    dump = tool(lambda: "hay\n" * 50_000 + "a needle 1234\n" + "hay\n" * 50_000, name="dump")
    hooks = {"after_tool": lambda use, result: result.text.replace("1234", "####")}
    result = await Agent(ScriptedModel(call("dump"), search, echo), tools=[dump], hooks=hooks).run(
        "Go"
    )
    assert result.text.startswith("a needle ####")
    assert "1234" not in json.dumps([kept.text for kept in only(ev.ResultKept, result.events)])
