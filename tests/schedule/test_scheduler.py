import asyncio
import json
import logging
import re

import pytest

from gofer import Agent, Context, GoferError, Runner, Session, configure, tool, workflow
from gofer._schedule import reminders
from gofer.channels import ChannelHost
from gofer.errors import StoreError, UsageError
from gofer.events import ToolEnded
from gofer.stores import MemoryStore, open_store
from gofer.testing import ScriptedModel, call, skip_time
from tests.schedule.conftest import HOUR
from tests.support import stores
from tests.support.chats import until
from tests.support.command import gofer
from tests.support.files import write

JOB = {"when": "hourly", "prompt": "Report.", "deliver": "desk:ann"}


@pytest.mark.parametrize("kind", stores.KINDS)
async def test_missed_times_and_three_hosts_give_one_run(world, kind):
    world.store = open_store(stores.new(kind))
    world.stack.push_async_callback(world.store.close)
    configure(schedules={"report": JOB})
    model = ScriptedModel("All is well.", repeat=True)
    first, *_ = [await world.host(model) for _ in range(3)]
    assert await world.settled(first) == []
    world.now += 50 * HOUR
    await until(lambda: world.sent)
    assert len(await world.settled(first)) == len(model.requests) == 1
    assert model.requests[0].messages[0].text.startswith("Report.\n\n(It is ")
    world.now += HOUR
    await until(lambda: len(world.sent) == 2)
    assert world.sent == [("ann", "All is well.")] * 2


@pytest.mark.parametrize("step", ["send", "attach", "start"])
async def test_a_host_that_stops_after_its_claim_loses_nothing(world, monkeypatch, step):
    configure(schedules={"report": JOB})
    model, stopped = ScriptedModel("Once.", repeat=True), asyncio.Event()

    async def stop(*_, **__):
        stopped.set()
        raise asyncio.CancelledError

    with monkeypatch.context() as patch:
        patch.setattr({"send": Session, "attach": ChannelHost, "start": Runner}[step], step, stop)
        await world.host(model)
        world.now += HOUR
        await stopped.wait()
    second = await world.host(model)
    await until(lambda: world.sent)
    assert len(await world.settled(second)) == 1
    assert (world.sent, len(model.requests)) == ([("ann", "Once.")], 1)


async def test_a_slow_run_is_not_overlapped_and_is_followed_by_one(world):
    gate = asyncio.Event()

    async def slow(_):
        await gate.wait()
        return "Slow."

    model = ScriptedModel(slow, "Next.", repeat=True)
    scheduler = await world.host(model, schedule=JOB)
    world.now += HOUR
    await until(lambda: model.requests)
    world.now += 30 * HOUR
    assert len(await world.settled(scheduler)) == 1
    gate.set()
    await until(lambda: len(world.sent) == 2)
    assert len(await world.settled(scheduler)) == 2


async def test_a_failure_goes_where_the_answer_would_and_the_job_goes_on(world):
    await world.host(ScriptedModel(GoferError("No credit."), "Better."), schedule=JOB)
    for count in (1, 2):
        world.now += HOUR
        await until(lambda count=count: len(world.sent) == count)
    assert [text for _, text in world.sent] == ["That failed: No credit.", "Better."]


async def test_an_approval_is_asked_in_the_chat_and_an_ignored_one_runs_out(world):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", approval=True)
    model = ScriptedModel(call("pay"), call("pay"), "Paid.")
    scheduler = await world.host(model, tools=[pay], schedule=JOB)
    world.now += HOUR
    await until(lambda: world.sent)
    world.now += 5 * HOUR
    assert len(await world.settled(scheduler)) == 1
    world.now += 16 * HOUR
    await until(lambda: sum("May I run `pay`" in text for _, text in world.sent) == 2)
    await world.say("ann", "/approve")
    await until(lambda: ("ann", "Paid.") in world.sent)
    assert paid == [1]


async def test_without_a_place_the_answer_is_logged_and_a_store_outage_passes(world, caplog):
    caplog.set_level(logging.INFO, "gofer")
    await world.host(ScriptedModel("For the log."), schedule="every 5 minutes")

    async def down(*_):
        raise StoreError("The disk is full.")

    world.store.swap = down
    world.now += HOUR
    await until(lambda: "The disk is full." in caplog.text)
    del world.store.swap
    await until(lambda: "For the log." in caplog.text)


async def test_two_projects_on_one_store_each_run_their_job(world):
    for name in ("one", "two"):
        await world.host(ScriptedModel(name), name, schedule=JOB)
    world.now += HOUR
    await until(lambda: sorted(world.sent) == [("ann", "one"), ("ann", "two")])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({**JOB, "when": "sometimes"}, r'\[schedules.report\]: Cannot read the time "sometimes"'),
        ({**JOB, "agent": "bott"}, 'Did you mean "bot"'),
        ({**JOB, "deliver": "slack:C1"}, r"needs \[channels.slack\]"),
        ({"when": "daily"}, '"prompt" is missing'),
        ("daily", "must be a table"),
    ],
)
async def test_a_wrong_job_stops_the_start(world, table, message):
    configure(schedules={"report": table})
    with pytest.raises(UsageError, match=message):
        await world.host(ScriptedModel())


async def test_reminders_reach_their_own_user_once(world):
    once = call("set_reminder", text="Tea", when="in 10 minutes")
    again = call("set_reminder", text="Stretch", when="every 2 hours")
    model = ScriptedModel([once, again], "Set.")
    for _ in range(2):
        scheduler = await world.host(model, tools=["reminders"])
    await until(lambda: hasattr(world, "say"))
    await world.say("ann", "Remind me")
    await until(lambda: world.sent)
    world.now += 9 * HOUR
    await until(lambda: len(world.sent) == 3)
    await world.settled(scheduler)
    assert sorted(world.sent[1:]) == [("ann", "Reminder: Stretch"), ("ann", "Reminder: Tea")]
    [id] = await reminders.stored(world.store)

    async def results(user, *calls):
        agent = Agent(ScriptedModel(list(calls), "Done."), tools=["reminders"])
        result = await Session(agent, store=world.store, user=user).run("Go")
        return " ".join(e.text for e in result.events if isinstance(e, ToolEnded))

    steps = call("list_reminders"), call("cancel_reminder", id=id)
    assert re.search("no reminders.*no such reminder", await results("desk:bob", *steps))
    assert re.search("Stretch.*Cancelled", await results("desk:ann", *steps))
    assert await reminders.stored(world.store) == {}
    wrong = [call("set_reminder", text="x", when=when) for when in ("soon", "every 5 seconds")]
    assert re.search("Cannot read.*once a minute", await results("desk:ann", *wrong))


async def test_reminders_are_not_read_while_none_is_due_or_new(world, monkeypatch):
    model = ScriptedModel(call("set_reminder", text="Tea", when="in 30 seconds"), "Set.")
    scheduler = await world.host(model, tools=["reminders"])
    await (await until(lambda: getattr(world, "say", None)))("ann", "Remind me")
    await until(lambda: world.sent)
    await world.settled(scheduler)
    read, records = [], world.store.records
    monkeypatch.setattr(world.store, "records", lambda space: read.append(space) or records(space))
    await world.settled(scheduler)
    assert "reminders" not in read
    [reminder] = (await reminders.stored(world.store)).values()
    world.now = reminder.next
    await until(lambda: ("ann", "Reminder: Tea") in world.sent)


async def test_a_reminder_from_outside_a_chat_is_sent_by_one_project(world, monkeypatch):
    configure(tools={"reminders": {"deliver": "desk:ann"}})
    model = ScriptedModel(call("set_reminder", text="Tea", when="in 5 minutes"), "Set.")
    await Session(Agent(model, tools=["reminders"]), store=world.store).run("Remind me")
    schedulers, swap = [await world.host(ScriptedModel(), name) for name in "ab"], world.store.swap

    async def slow(*arguments):
        await asyncio.sleep(0)
        return await swap(*arguments)

    monkeypatch.setattr(world.store, "swap", slow)
    world.now += HOUR
    await asyncio.gather(*(scheduler.tick() for scheduler in schedulers))
    await until(lambda: world.sent)
    await world.stack.aclose()
    assert world.sent == [("ann", "Reminder: Tea")]


async def test_a_reminder_that_is_set_again_after_a_crash_exists_once(monkeypatch):
    store, swap, calls = MemoryStore(), MemoryStore.swap, []

    async def lose_the_reply(*args):
        if args[1] != "reminders":
            return await swap(*args)
        calls.append(await swap(*args))
        raise ConnectionError

    monkeypatch.setattr(MemoryStore, "swap", lose_the_reply)
    model = ScriptedModel(call("set_reminder", text="Tea", when="in 1 hour"), "Set.")
    result = await Session(Agent(model, tools=["reminders"]), store=store).run("Go")
    assert [e.outcome for e in result.events if isinstance(e, ToolEnded)] == ["completed"]
    assert calls == [True] and len(await reminders.stored(store)) == 1


def test_the_command_lists_jobs_and_runs_one(vendors):
    write("agents/watch/agent.py", "import gofer\nagent = gofer.Agent(schedule='dai' + 'ly')")
    write("agents/broken/agent.py", "1 / 0")
    job = 'when = "every day at 07:30"\ntimezone = "Asia/Tokyo"\nprompt = "Hi"\nagent = "watch"'
    write("gofer.toml", f"[schedules.news]\n{job}")
    vendors.script("The news.")
    ran = gofer("schedule", "run", "news", "--trust")
    assert (ran.returncode, ran.stdout.strip()) == (0, "The news."), ran.stderr
    assert '"broken" has a schedule' in ran.stderr
    assert gofer("schedule", "run", "watch", "--deliver", "--trust").returncode == 0
    assert "has not ended" in gofer("schedule", "run", "watch", "--trust").stderr
    watch, news = json.loads(gofer("schedule", "list", "--json", "--trust").stdout)
    assert (watch["when"], watch["last"], news["last"]) == ("daily", "claimed", "done")
    assert news["next"].endswith("T07:30:00+09:00")


async def test_a_workflow_runs_on_a_schedule_and_may_sleep_past_its_next_time(world):
    @workflow
    async def follow_up(customer: str, context: Context) -> str:
        await context.sleep(3 * 24 * HOUR)
        return f"Wrote to {customer}."

    configure(schedules={"report": JOB | {"prompt": "acme"}})
    scheduler = await world.host(None, workflow=follow_up)
    world.now += HOUR
    await until(lambda: world.store.sessions(status="waiting"))
    world.now += 48 * HOUR
    assert [info.status for info in await world.settled(scheduler)] == ["waiting"]
    with skip_time(3 * 24 * HOUR):
        await until(lambda: world.sent)
    assert world.sent == [("ann", "Wrote to acme.")]
