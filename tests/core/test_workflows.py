import asyncio
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from gofer import Agent, Budget, Context, Reply, Runner, Session, Usage, run_sync, tool, workflow
from gofer import events as ev
from gofer.errors import (
    Denied,
    GoferError,
    OutcomeUnknown,
    QuotaSpent,
    ReplayMismatch,
    StepFailed,
    UsageError,
)
from gofer.testing import ScriptedModel, call, skip_time
from tests.support.story import check_history, check_pairs

DAY = 86400


@dataclass
class Plan:
    topics: list[str]


class Basket(BaseModel):
    items: set[int]


class Receipt(BaseModel):
    amount: Decimal
    day: datetime


@pytest.fixture
def done():
    return []


@pytest.fixture
def act(done):
    def act(what: str) -> str:
        done.append(what)
        return f"{what}!"

    return act


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'sessions.db'}"


def echo():
    return Agent(ScriptedModel(lambda request: f"<{request.messages[-1].text}>", repeat=True))


async def test_a_workflow_goes_through_agents_a_timer_and_a_signal(act, done, url):
    planner = Agent(ScriptedModel('{"topics": ["a", "b"]}'), name="planner")

    @workflow
    async def onboard(customer: str, context: Context) -> str:
        plan = await context.call(planner, f"Plan for {customer}", output=Plan)
        notes = await asyncio.gather(*(context.call(echo(), topic) for topic in plan.topics))
        await context.call(act, "".join(notes))
        await context.sleep(timedelta(days=3))
        return (await context.wait("signed"))["id"]

    def session():
        return Session(onboard, "acme", url)

    result = await session().run("acme")
    assert (result.status, result.pending, done) == ("waiting", [], ["<a><b>"])
    assert result.until == pytest.approx(time.time() + 3 * DAY, abs=60)
    assert result.usage.input_tokens == 30
    before = await session().events()
    assert (await session().resume()).status == "waiting"
    assert await session().events() == before
    with skip_time(3 * DAY):
        assert (await session().resume()).signals == {"signed": {}}
        assert await Session(None, "acme", url).signal("signed", {"id": "c-7"})
        result = await session().resume()
    assert (result.status, result.output, done) == ("done", "c-7", ["<a><b>"])
    check_pairs(await session().events())


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Plan, Plan(["x"])),
        (Receipt, Receipt(amount=Decimal("19.99"), day=datetime(2030, 1, 1, tzinfo=UTC))),
        (tuple[int, str], (1, "1")),
        (set[int], {1, 2}),
        (str, "17"),
        (str, ""),
        (int | None, None),
        (dict[int, Plan], {1: Plan([])}),
    ],
)
async def test_results_and_arguments_keep_their_types_across_a_restart(kind, value, url):
    seen = []

    def same(thing: kind) -> kind:
        seen.append(thing)
        return thing

    @workflow
    async def keep(context: Context) -> kind:
        seen.append(await context.call(same, value))
        await context.wait("go")
        return seen[-1]

    await Session(keep, "s", url).run({})
    await Session(None, "s", url).signal("go")
    assert (await Session(keep, "s", url).resume()).output == value
    assert seen == [value] * 3 and {type(each) for each in seen} == {type(value)}


async def test_equal_steps_are_each_run_once(done):
    def count() -> int:
        done.append(1)
        return len(done)

    @workflow
    async def counting(context: Context) -> list[int]:
        first = [await context.call(count), await context.call(count)]
        more = await asyncio.gather(context.call(count), context.call(count))
        await context.ask("Go on?")
        return [*first, len(more)]

    session = Session(counting)
    await session.answer((await session.run({})).pending[0].id, "yes")
    assert ((await session.resume()).output, len(done)) == ([1, 2, 2], 4)


async def test_one_branch_goes_on_while_another_waits_for_approval(act, done):
    pay = tool(act, name="pay", approval=True)

    @workflow
    async def branch(name: str, context: Context) -> str:
        await context.call(act, f"{name}1")
        return await context.call(pay if name == "a" else act, f"{name}2")

    @workflow
    async def both(context: Context) -> list[str]:
        return await asyncio.gather(context.call(branch, "a"), context.call(branch, "b"))

    session = Session(both)
    (question,) = (await session.run({})).pending
    assert (question.name, sorted(done)) == ("pay", ["a1", "b1", "b2"])
    await session.approve(question.id, arguments={"what": "less"})
    assert (await session.resume()).output == ["less!", "b2!"]
    assert len(done) == 4


async def test_a_race_has_the_same_winner_when_it_is_replayed(act, done):
    async def nap(seconds: float) -> float:
        await asyncio.sleep(seconds)
        return seconds

    @workflow
    async def race(context: Context) -> list[float]:
        order = []
        for first in asyncio.as_completed([context.call(nap, s) for s in (0.2, 0.0, 0.1)]):
            order.append(await first)
            await context.call(act, f"{len(order)}:{order[-1]}")
        await context.wait("go")
        return order

    session = Session(race)
    await session.run({})
    await session.signal("go")
    order = (await session.resume()).output
    assert done == [f"{place}:{seconds}" for place, seconds in enumerate(order, 1)]


async def test_the_loser_of_a_race_between_waits_is_ended():
    @workflow
    async def either(context: Context) -> str:
        tasks = [asyncio.create_task(context.ask("Who?")), asyncio.create_task(context.wait("x"))]
        (winner,), (loser,) = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await context.sleep(DAY)
        return winner.result()

    session = Session(either)
    assert (await session.run({})).pending
    await session.signal("x", "the webhook")
    assert (await session.resume()).pending == []
    with skip_time(DAY):
        assert (await session.resume()).output == "the webhook"
    check_pairs(await session.events())


async def test_a_finally_block_runs_its_step_only_at_the_real_end(act, done):
    @workflow
    async def tidy(context: Context) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(context.wait("go"))
        finally:
            await context.call(act, "clean")

    session = Session(tidy)
    await session.run({})
    assert done == []
    await session.signal("go")
    assert ((await session.resume()).status, done) == ("done", ["clean"])


async def test_signals_may_come_early_or_twice_and_are_taken_in_order():
    @workflow
    async def collect(context: Context) -> list[int]:
        await context.wait("start")
        return [await context.wait("n", output=int) for _ in range(3)]

    session = Session(collect)
    await session.run({})
    sent = [await session.signal("n", n, key=f"k{n}") for n in (1, 1, "wrong", 2)]
    assert (sent, await session.status()) == ([True, False, True, True], "waiting")
    await session.signal("start")
    assert (await session.resume()).status == "waiting"
    with pytest.raises(UsageError, match="does not fit"):
        await session.signal("n", [])
    await session.signal("n", 3)
    assert (await session.resume()).output == [1, 2, 3]


async def test_a_signal_after_the_timeout_is_too_late_even_if_nobody_woke_in_between():
    @workflow
    async def wait(context: Context) -> str:
        try:
            return await context.wait("signed", timeout=DAY)
        except TimeoutError:
            return await context.ask("What now?")

    session = Session(wait)
    await session.run({})
    with skip_time(2 * DAY):
        await session.signal("signed", "late")
        (question,) = (await session.resume()).pending
        await session.answer(question.id, "Call them.")
        assert (await session.resume()).output == "Call them."


async def test_bad_signals_are_refused_and_nothing_is_stored():
    session = Session(echo())
    with pytest.raises(GoferError, match="no session"):
        await session.signal("x")
    await session.run("Hi")
    before = await session.events()
    for name, value, told in [
        ("x", "y" * 2_000_000, "larger"),
        ("x", object(), "stored"),
        (7, 1, "name"),
    ]:
        with pytest.raises(UsageError, match=told):
            await session.signal(name, value)
    assert await session.events() == before


async def test_a_typed_question_takes_only_an_answer_that_fits():
    @workflow
    async def asking(context: Context) -> Plan:
        return await context.ask("Which?", output=Plan)

    session = Session(asking)
    (question,) = (await session.run({})).pending
    with pytest.raises(UsageError, match="still waits"):
        await session.answer(question.id, "anything")
    await session.answer(question.id, {"topics": ["a"]})
    assert (await session.resume()).output == Plan(["a"])


async def test_the_clock_is_the_same_at_each_replay():
    times = []

    @workflow
    async def timed(context: Context) -> None:
        times.append(await context.now())
        await context.sleep(times[-1] + timedelta(hours=1))

    session = Session(timed)
    await session.run({})
    with skip_time(3601):
        assert (await session.resume()).status == "done"
    assert times[0] == times[1]


@pytest.mark.parametrize("change", ["argument", "added", "removed", "bug"])
async def test_changed_code_fails_with_the_step_s_name_and_goes_on_once_it_is_back(
    change, act, done
):
    version = [None]

    @workflow
    async def order(context: Context) -> str:
        if version[0] == "removed":
            return "early"
        if version[0] == "bug":
            raise KeyError("oops")
        if version[0] == "added":
            await context.call(act, "new")
        await context.call(act, "pay 6" if version[0] == "argument" else "pay 5")
        return await context.wait("go")

    session = Session(order)
    await session.run({})
    await session.signal("go", "fine")
    version[0] = change
    with pytest.raises(ReplayMismatch, match=r"act\(what='pay 5'\).*old code back"):
        await session.resume()
    version[0] = None
    assert ((await session.resume()).output, done) == ("fine", ["pay 5"])


async def test_a_step_s_key_is_its_own_and_the_same_before_and_after_its_approval():
    keys = []

    @tool(approval=True)
    def pay(context: Context) -> None:
        keys.append(context.call_key)

    @workflow
    async def twice(context: Context) -> None:
        await context.call(pay)
        await context.call(pay)

    hooks = {"before_tool": lambda use: keys.append(use.context.call_key) if use.parent else None}
    result = await Agent(workflow=twice, hooks=hooks).run({})
    while result.pending:
        await result.session.approve(result.pending[0].id)
        result = await result.session.resume()
    assert keys == [keys[0]] * 3 + [keys[-1]] * 3 and keys[0] != keys[-1]


async def test_steps_meet_the_hooks_and_the_policy(act, done):
    def broken() -> str:
        raise OSError("no disk")

    @workflow
    async def trying(context: Context) -> list[str]:
        errors = []
        for step in (context.call(act, "rm"), context.call(broken), context.call(act, what=[])):
            try:
                await step
            except GoferError as error:
                errors.append(type(error).__name__)
        return errors

    hooks = {"before_tool": lambda use: use.arguments.get("what") != "rm"}
    result = await Agent(workflow=trying, hooks=hooks).run({})
    assert (result.output, done) == (["Denied", "StepFailed", "StepFailed"], [])
    result = await Agent(workflow=trying, approval="read_only").run({})
    assert result.output[:2] == ["Denied", "Denied"]


async def test_an_error_of_the_body_fails_the_run_and_the_next_message_starts_anew():
    @workflow
    async def divide(by: int) -> float:
        return 1 / by

    session = Session(divide)
    with pytest.raises(StepFailed, match="ZeroDivisionError"):
        await session.run(0)
    assert (await session.run("4")).output == 0.25


async def test_arguments_are_checked_before_they_are_stored():
    @workflow
    async def add(a: int, b: int = 1) -> int:
        return a + b

    session = Session(add)
    with pytest.raises(UsageError, match=r"add\(a, b\)"):
        await session.run({"a": 1, "c": 2})
    assert await session.events() == []
    inputs = [2, {"a": 2, "b": 5}, '{"a": 1, "b": 1}', "7"]
    assert [(await session.run(each)).output for each in inputs] == [3, 7, 2, 8]


@pytest.mark.parametrize(
    "value", [Plan([]), object(), "x" * 6_000_000], ids=["class", "object", "big"]
)
async def test_a_result_that_cannot_be_stored_fails_its_step(value):
    @workflow
    async def make(context: Context) -> None:
        await context.call(tool(lambda: value, name="build"))

    with pytest.raises(StepFailed, match="build"):
        await Session(make).run({})


async def test_too_many_steps_are_refused(monkeypatch, act, done):
    monkeypatch.setattr("gofer._core.steps.MAX_STEPS", 5)

    @workflow
    async def endless(context: Context) -> None:
        while True:
            await context.call(act, "again")

    with pytest.raises(UsageError, match="limit"):
        await Session(endless).run({})
    assert len(done) == 5


async def test_messages_to_a_waiting_workflow_wait_their_turn():
    @workflow
    async def hold(name: str, context: Context) -> str:
        return name + await context.ask("And?")

    session = Session(hold)
    (question,) = (await session.run("a")).pending
    assert (await session.run("b")).pending == [question]
    await session.answer(question.id, "1")
    assert (await session.resume()).output == "a1"
    await session.answer((await session.resume()).pending[0].id, "2")
    assert (await session.resume()).output == "b2"


async def test_a_step_that_a_crash_cut_is_unknown_and_not_repeated(done):
    async def pay() -> None:
        done.append("pay")
        session.suspend()
        await asyncio.sleep(60)

    @workflow
    async def order(context: Context) -> str:
        try:
            await context.call(pay)
        except OutcomeUnknown:
            return "check the bank"
        return "paid"

    session = Session(order)
    with pytest.raises(GoferError, match="suspended"):
        await session.run({})
    assert ((await session.resume()).output, done) == ("check the bank", ["pay"])


async def test_a_model_outage_in_a_step_leaves_the_workflow_to_be_resumed(act, done):
    writer = Agent(ScriptedModel(QuotaSpent("No credit."), "Text."))

    @workflow
    async def write(context: Context) -> str:
        await context.call(act, "first")
        return await context.call(writer, "Write.")

    session = Session(write)
    with pytest.raises(QuotaSpent):
        await session.run({})
    assert ((await session.resume()).output, done) == ("Text.", ["first"])


async def test_a_budget_binds_the_agents_of_a_workflow():
    spender = Agent(ScriptedModel(Reply.of("ok", usage=Usage(600, 0)), repeat=True))

    @workflow
    async def spend(context: Context) -> None:
        for number in range(5):
            await context.call(spender, str(number))

    result = await Agent(workflow=spend, budget=Budget(tokens=1000)).run({})
    assert (result.status, result.usage.input_tokens) == ("limit", 1200)


async def test_a_sub_agent_s_timer_and_signal_reach_the_top():
    @workflow
    async def deliver(context: Context) -> str:
        await context.sleep(DAY)
        return await context.wait("arrived", timeout=DAY)

    model = ScriptedModel(call("deliver"), lambda request: request.messages[-1].text)
    clerk = Agent(model, name="clerk", tools=[deliver])

    @workflow
    async def top(context: Context) -> str:
        return await context.call(clerk, "Deliver.")

    session = Session(top)
    await session.run({})
    with skip_time(DAY):
        assert "arrived" in (await session.resume()).signals
        await session.signal("arrived", "at the door")
    with skip_time(5 * DAY):
        assert (await session.resume()).output == "at the door"


async def test_cancel_ends_every_step_and_every_waiting_sub_agent(act):
    clerk = Agent(ScriptedModel(call("act", what="x")), tools=[tool(act, approval=True)])

    @workflow
    async def waits(context: Context) -> None:
        await asyncio.gather(context.sleep(DAY), context.call(clerk, "Act."))

    session = Session(waits)
    await session.run({})
    assert await session.cancel()
    check_pairs(await session.events())
    assert [child.status for child in await session.store.sessions(parent=session.id)] == [
        "cancelled"
    ]
    with skip_time(DAY):
        assert (await session.resume(retry=False)).status == "cancelled"


async def test_a_fork_at_any_event_repeats_no_step_that_began(act, done):
    @workflow
    async def three(context: Context) -> None:
        for name in "abc":
            try:
                await context.call(act, name)
            except OutcomeUnknown:
                continue

    session = Session(three)
    await session.run({})
    events = await session.events()
    for at in range(2, len(events) + 1):
        began = [
            e.arguments["what"] for e in events[:at] if isinstance(e, ev.ToolStarted) and e.parent
        ]
        done.clear()
        assert (await (await session.fork(at)).resume()).status == "done"
        assert began + done == ["a", "b", "c"]


async def test_a_tool_that_runs_once_is_told_that_it_cannot_wait():
    async def pay(context: Context) -> None:
        await context.sleep(1)

    model = ScriptedModel(call("pay"), "Sorry.")
    await Agent(model, tools=[pay]).run("Pay.")
    assert "@workflow" in model.requests[1].messages[-1].text


async def test_two_runners_wake_a_timer_once(act, done, url):
    @workflow
    async def later(context: Context) -> str:
        await context.sleep(DAY)
        return await context.call(act, "woke")

    async with Runner([later], url) as runner:
        assert (await runner.run(await runner.session("s", "later"), {})).status == "waiting"
    with skip_time(DAY):
        async with Runner([later], url), Runner([later], url):
            async for event in Session(None, "s", url).follow():
                if isinstance(event, ev.RunEnded) and event.status == "done":
                    break
    assert done == ["woke"]


# Background calls


def chatty(*calls):
    """Makes the calls, and then repeats whatever it last heard."""
    return ScriptedModel(list(calls), lambda request: request.messages[-1].text, repeat=True)


async def test_the_conversation_goes_on_while_a_call_waits_for_staff(act, done, url):
    refund = tool(act, name="refund", approval=True, background=True)
    agent = Agent(chatty(call("refund", what="5")), tools=[refund])
    result = await Session(agent, "s", url).run("Refund.")
    assert "background" in result.text
    result = await Session(agent, "s", url).run("Hello?")
    assert (result.status, result.text, done) == ("waiting", "Hello?", [])
    session = Session(agent, "s", url)
    await session.approve(result.pending[0].id)
    result = await session.resume()
    assert (result.status, result.text[-2:], done) == ("done", "5!", ["5"])
    check_history(await session.messages())
    check_pairs(await session.events())


async def test_run_returns_while_a_background_call_works():
    release = asyncio.Event()

    @tool(background=True)
    async def research() -> str:
        await release.wait()
        return "Found."

    session = Session(Agent(chatty(call("research")), tools=[research], max_turns=3))
    assert (await session.run("Research.")).status == "waiting"
    assert [(await session.run(f"Hi {n}")).text for n in range(4)] == [f"Hi {n}" for n in range(4)]
    release.set()
    result = await session.resume()
    assert result.status == "done" and result.text.endswith("Found.")


async def test_cancel_stops_a_running_background_call():
    @tool(background=True)
    async def research() -> None:
        await asyncio.sleep(60)

    session = Session(Agent(chatty(call("research")), tools=[research]))
    await session.run("Research.")
    await session.cancel()
    assert (await session.resume(retry=False)).status == "cancelled"
    check_pairs(await session.events())


async def test_a_message_moves_a_timer_to_the_background_but_declines_a_question():
    @workflow
    async def remind(context: Context) -> str:
        await context.sleep(DAY)
        return "Time is up."

    @workflow
    async def ask(context: Context) -> str:
        return await context.ask("Sure?")

    model = chatty(call("remind"))
    session = Session(Agent(model, tools=[remind]))
    await session.run("Remind me.")
    assert (await session.run("Hello?")).text == "Hello?"
    with skip_time(DAY):
        assert (await session.resume()).text.endswith("Time is up.")
    session = Session(Agent(chatty(call("ask")), tools=[ask]))
    await session.run("Ask.")
    result = await session.run("No.")
    assert (result.status, result.pending) == ("done", [])
    check_pairs(await session.events())


@pytest.mark.parametrize("place", ["step", "background", "sub-agent"])
async def test_a_slip_in_edited_arguments_leaves_the_approval_open(place, done, url):
    @tool(approval=True, background=place == "background")
    def pay(cents: int) -> None:
        done.append(cents)

    @workflow
    async def paying(task: str, context: Context) -> None:
        await context.call(pay, 1)

    payer = Agent(ScriptedModel(call("pay", cents=1), "Ok.", repeat=True), name="payer")
    agent = {
        "step": paying,
        "background": payer.replace(tools=[pay]),
        "sub-agent": Agent(
            ScriptedModel(call("payer", task="Pay."), "Ok."), tools=[payer.replace(tools=[pay])]
        ),
    }[place]
    (asked,) = (await Session(agent, "s", url).run("Pay.")).pending
    with pytest.raises(UsageError, match="still waits"):
        await Session(None, "s", url).approve(asked.id, arguments={"cents": "many"})
    await Session(None, "s", url).approve(asked.id, arguments={"cents": 2})
    assert (await Session(agent, "s", url).resume()).status == "done"
    assert done == [2]


@pytest.mark.parametrize(
    ("kind", "text", "value"), [(bool, "Yes", True), (bool, "no ", False), (str, "yes", "yes")]
)
async def test_a_person_may_answer_yes_or_no(kind, text, value):
    @workflow
    async def asking(context: Context):
        return await context.ask("Go on?", output=kind)

    session = Session(asking)
    await session.answer((await session.run({})).pending[0].id, text)
    assert (await session.resume()).output == value


def test_blocking_code_can_resume_with_the_steps_on_its_own_thread():
    @tool(approval=True)
    def thread() -> int:
        return threading.get_ident()

    @workflow
    async def where(context: Context) -> int:
        return await context.call(thread)

    session = Session(where)
    run_sync(session.approve(session.run_sync({}).pending[0].id))
    assert run_sync(session.resume(), inline_tools=True).output == threading.get_ident()


@pytest.mark.parametrize("wrap", [lambda numbers: numbers, lambda numbers: Basket(items=numbers)])
async def test_a_set_in_another_order_is_the_same_argument(wrap, done):
    orders = [set(numbers) for numbers in ([0, 8], [8, 0])]  # they collide in the table
    assert [*orders[0]] != [*orders[1]]

    def note(value) -> None:
        done.append(value)

    @workflow
    async def noting(context: Context) -> None:
        await context.call(note, wrap(orders.pop()))
        await context.wait("go")

    session = Session(noting)
    await session.run({})
    await session.signal("go")
    assert (await session.resume()).status == "done" and len(done) == 1


@pytest.mark.parametrize("stop", ["blocked", "limit"])
@pytest.mark.parametrize("waits_for", ["timer", "signal"])
async def test_a_background_wait_outlives_a_run_that_stops_early(stop, waits_for, url):
    woken = asyncio.Event()

    async def ring() -> None:
        woken.set()

    @workflow(background=True)
    async def later(context: Context) -> None:
        await (context.sleep(DAY) if waits_for == "timer" else context.wait("go"))
        await context.call(ring)

    agent = Agent(
        ScriptedModel(call("later"), "Ok.", repeat=True),
        name="chat",
        tools=[later],
        max_turns=1 if stop == "limit" else 9,
        hooks={"check_input": lambda message: message.text != "Rude."},
    )
    async with Runner([agent], url) as runner:
        session = await runner.session("s", "chat")
        await runner.run(session, "Remind me.")
        if stop == "blocked":
            with pytest.raises(Denied):
                await runner.run(session, "Rude.")
        await runner.wait(session)
        assert await session.status() == ("limit" if stop == "limit" else "failed")
        with skip_time(DAY):
            if waits_for == "signal":
                await session.signal("go")
                await runner.start(session)
            await asyncio.wait_for(woken.wait(), 20)


async def test_blocking_steps_share_thread_local_data_with_no_other_session():
    local, threads = threading.local(), set()

    def visit(user: str) -> str:
        threads.add(threading.current_thread())
        local.user = getattr(local, "user", user)
        return local.user

    @workflow
    async def visits(user: str, context: Context) -> list[str]:
        return [await context.call(visit, user) for _ in range(20)]

    for user in ("ada", "bob"):
        assert (await Session(visits).run(user)).output == [user] * 20
    assert len(threads) < 40
    for thread in threads:
        await asyncio.to_thread(thread.join, 10)
        assert not thread.is_alive()


async def test_a_stuck_blocking_step_holds_up_no_other():
    meeting = threading.Barrier(3, timeout=10)

    def meet() -> int:
        return meeting.wait()

    @workflow
    async def twice(context: Context) -> list[int]:
        first = await asyncio.gather(*(context.call(meet) for _ in range(3)))
        return sorted(first + await asyncio.gather(*(context.call(meet) for _ in range(3))))

    assert (await Session(twice).run("Go.")).output == [0, 0, 1, 1, 2, 2]
