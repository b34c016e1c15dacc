import asyncio
from datetime import UTC, datetime

import pytest

from gofer import Agent, Budget, Evaluator, Session, Usage, configure, tool
from gofer._config import prices
from gofer.errors import QuotaSpent, UsageError
from gofer.testing import ScriptedModel, call
from tests.extensions.helpers import Desk, add, costing, echo, ends
from tests.support import needs


def spender(name="scripted"):
    """Asks for a new sum each turn, for 1,000 tokens."""
    model = ScriptedModel(
        lambda request: costing(call("add", a=len(request.messages), b=1), input=900, output=100),
        repeat=True,
    )
    model.name = name
    return model


@pytest.fixture(autouse=True)
def a_cent_a_turn(isolated):
    configure(prices={"scripted": {"input": 10, "output": 10}})


@pytest.mark.parametrize("cap", [{"usd": 0.03}, {"tokens": 2500}, {"turns": 3}])
async def test_a_cap_ends_the_run_and_the_session_goes_on(cap):
    session = Session(Agent(model := spender(), tools=[add], budget=Budget(**cap)))
    result = await session.run("Go")
    assert (result.status, len(model.requests)) == ("limit", 3)
    assert result.cost == pytest.approx(0.03)
    assert next(iter(cap)) in result.reason
    await session.resume()
    assert len(model.requests) == 6


@pytest.mark.parametrize(
    "cap", [{"session_usd": 0.05}, {"session_tokens": 5000}, {"session_turns": 5}]
)
async def test_a_session_cap_outlives_runs_reloads_and_rewinds(cap):
    agent = Agent(model := spender(), tools=[add], budget={"turns": 3, **cap})
    await Session(agent, "s", "sqlite:///s.db").run("Go")
    session = Session(agent, "s", "sqlite:///s.db")
    await session.rewind(1)
    assert next(iter(cap)) in (await session.run("Go")).reason
    assert (await session.run("Go")).status == "limit"
    assert len(model.requests) == 5


async def test_a_cap_holds_through_a_wait_for_approval():
    model = ScriptedModel(call("refund", order="7"), "Done")
    session = Session(Agent(model, tools=Desk().tools, budget=Budget(turns=1)))
    await session.approve((await session.run("Go")).pending[0].id)
    assert (await session.resume()).status == "limit"


async def test_a_parents_cap_stops_the_sub_agents_of_its_sub_agents():
    low = Agent(model := spender(), name="low", tools=[add], budget=Budget(turns=20))
    middle = Agent(ScriptedModel(call("low", task="Go"), echo), name="middle", tools=[low])
    top = Agent(
        ScriptedModel(call("middle", task="Go"), echo), tools=[middle], budget=Budget(tokens=3000)
    )
    result = await top.run("Go")
    assert (result.status, len(model.requests), result.usage.input_tokens) == ("limit", 3, 2720)


@tool(effect="read")
async def hang():
    await asyncio.Event().wait()


@pytest.mark.parametrize("step", [lambda request: asyncio.Event().wait(), call("hang")])
@pytest.mark.parametrize("nested", [False, True])
async def test_a_time_cap_interrupts_a_model_or_a_tool(step, nested):
    agent = Agent(ScriptedModel(step), name="slow", tools=[hang])
    if nested:
        agent = Agent(ScriptedModel(call("slow", task="Go")), tools=[agent])
    result = await agent.replace(budget=Budget(seconds=0.2)).run("Go")
    assert (result.status, result.reason) == ("limit", "The budget of 0.2 s was reached (seconds).")


async def test_waiting_for_a_person_takes_no_time_from_the_budget(monkeypatch):
    import time

    model = ScriptedModel(call("refund", order="7"), "Done")
    session = Session(
        Agent(model, tools=Desk().tools, budget=Budget(seconds=60, session_seconds=60))
    )
    waiting, now = await session.run("Go"), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 86400)
    await session.approve(waiting.pending[0].id)
    assert ends(await session.resume()) == [("refund", "completed")]


async def test_a_money_cap_refuses_a_model_without_a_price_before_it_is_asked():
    model = spender("acme:secret")
    with pytest.raises(UsageError, match="price of acme:secret is unknown"):
        await Agent(model, budget=Budget(usd=1)).run("Go")
    with pytest.raises(UsageError, match="price of acme:secret is unknown"):
        await Agent(ScriptedModel(QuotaSpent()), fallback=[model], budget=Budget(usd=1)).run("Go")
    assert not model.requests


@pytest.mark.parametrize(
    ("budget", "told"),
    [
        ({"usd": -1}, "above 0"),
        ({"usd": "5"}, "above 0"),
        ({"token": 5}, '"tokens"'),
        (5, "Budget"),
    ],
)
def test_a_bad_budget_is_refused(budget, told):
    with pytest.raises(UsageError, match=told):
        Agent(spender(), budget=budget)


def test_cached_tokens_are_priced_once_at_their_own_rate():
    configure(prices={"acme:Big-1.5": {"input": 10, "output": 50, "cached": 1}})
    usage = Usage(1_000_000, 100_000, cached_tokens=800_000, reasoning_tokens=60_000)
    assert prices.cost("acme:big-1.5", usage) == pytest.approx(2 + 0.8 + 5)


@pytest.mark.parametrize(
    "model", ["custom", "openai:no-such-model", "acme:gpt-4o", "openai-chat:x"]
)
def test_an_unknown_price_is_none(model):
    assert prices.cost(model, Usage(10, 10)) is None


def test_a_model_on_this_machine_is_free():
    assert prices.cost("local", Usage(10, 10)) == prices.cost("ollama:qwen3", Usage(10, 10)) == 0


@pytest.mark.parametrize(
    ("table", "told"),
    [
        ({"m": {"inputs": 1, "output": 1}}, 'Did you mean "input"'),
        ({"m": {"input": -1, "output": 1}}, "input"),
        ({"m": 3}, "prices"),
        ({"gpt-4": {"1": {"input": 1, "output": 1}}}, "in quotes"),
    ],
)
def test_a_bad_price_is_refused(table, told):
    with pytest.raises(UsageError, match=told):
        configure(prices=table)
        prices.cost("m", Usage())


@pytest.mark.parametrize(
    "at", [datetime(2025, 3, 1, 20, tzinfo=UTC), datetime(2026, 11, 2, 3, tzinfo=UTC)]
)
def test_the_exported_table_gives_the_prices_of_genai_prices(at):
    needs.module("genai_prices")
    import genai_prices
    from genai_prices.data import providers

    compared = 0
    for provider, model in [(p, m) for p in providers for m in p.models]:
        size = 300_000 if compared % 2 else 3000
        ours = prices.cost(f"{provider.id}:{model.id}", Usage(size, 700, 1000, 500), at.timestamp())
        if ours is not None and not model.id.endswith(":free"):
            usage = genai_prices.Usage(
                input_tokens=size, output_tokens=700, cache_read_tokens=1000, cache_write_tokens=500
            )
            theirs = genai_prices.calc_price(
                usage, model.id, provider_id=provider.id, genai_request_timestamp=at
            )
            assert ours == pytest.approx(float(theirs.total_price)), model.id
            compared += 1
    assert compared > 1000


async def test_a_time_cap_interrupts_a_judge_and_the_answer_is_unchecked():
    judge = Evaluator(ScriptedModel(lambda request: asyncio.sleep(600)))
    result = await Agent(ScriptedModel("Hi"), budget=Budget(seconds=1), extensions=[judge]).run(
        "Go"
    )
    assert (result.status, result.evaluation.verdict) == ("limit", "unchecked")


async def test_a_money_cap_keeps_a_judge_with_no_price_from_being_asked():
    model, judge = ScriptedModel("Hi"), ScriptedModel()
    judge.name = "house:judge"
    result = await Agent(model, budget=Budget(usd=1), extensions=[Evaluator(judge)]).run("Go")
    assert (result.evaluation.verdict, judge.requests) == ("unchecked", [])
    assert "price of house:judge" in result.evaluation.feedback


@pytest.mark.parametrize("cap", [{"usd": 0.5}, {"tokens": 50_000}])
async def test_a_request_that_alone_would_pass_the_cap_is_not_sent(cap):
    agent = Agent(ScriptedModel("Fine.", repeat=True), budget=Budget(**cap))
    session = Session(agent)
    result = await session.run("word " * 80_000)
    assert result.status == "limit" and "too small" in result.reason and result.usage == Usage()
    assert (await session.resume()).text == "Fine."
    assert (await agent.run("word " * 20_000)).status == "done"
