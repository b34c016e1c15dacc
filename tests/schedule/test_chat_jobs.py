"""Jobs that are set in a chat."""

import asyncio
import json
import re

import pytest

from gofer import Agent, Context, Session, tool
from gofer.stores import open_store
from gofer.testing import ScriptedModel, call
from tests.schedule.conftest import HOUR
from tests.support.chats import until
from tests.support.command import gofer
from tests.support.files import write

DAY = 24 * HOUR


def assistant(job):
    """In the chat it calls the tool that a message spells out. As a job it does `job`."""

    def reply(request):
        last = request.messages[-1]
        if "The user set this job" in request.messages[0].text:
            return job(request) if callable(job) else job
        if last.role == "tool":
            return last.parts[0].text
        name, arguments = json.loads(last.text.splitlines()[-1])
        return call(name, **arguments)

    return ScriptedModel(reply, repeat=True)


async def ask(world, text, who="ann"):
    before = len(world.sent)
    await until(lambda: vars(world).get("say"))
    await world.say(who, text)
    return (await until(lambda: world.sent[before:]))[0][1]


async def use(world, name, who="ann", **arguments):
    return await ask(world, json.dumps([name, arguments]), who)


async def set_job(world, when, task="Check the build."):
    question = await use(world, "schedule_job", task=task, when=when)
    assert f"When: {when}\nTask: {task}" in question
    before = len(world.sent)
    await world.say("ann", "/approve")
    [found] = await until(lambda: re.findall(r"Set \[(\w+)\]", str(world.sent[before:])))
    return found


def last_said(world, text):
    return until(lambda: any(text in said for _, said in world.sent[-2:]))


async def test_a_job_asks_first_runs_once_on_two_hosts_and_can_be_listed_and_cancelled(world):
    model = assistant("It is red.")
    await world.host(model, tools=["jobs"])
    scheduler = await world.host(model, tools=["jobs"])
    id = await set_job(world, "every morning")
    for days in 1, 2:
        world.now += DAY
        await until(lambda days=days: world.sent.count(("ann", "It is red.")) == days)
    assert "(every morning): Check the build." in await use(world, "list_jobs")
    assert await use(world, "list_jobs", who="bob") == "There are no jobs."
    assert "no such job" in await use(world, "cancel_job", who="bob", id=id)
    assert await use(world, "cancel_job", id=id) == "Cancelled."
    world.now += DAY
    assert len(await world.settled(scheduler)) == 4  # two chats and two runs
    assert await world.store.records("schedules.gofer") == {}


async def test_a_rejected_job_is_not_set_and_no_rule_skips_the_question(world):
    await world.host(assistant("No"), tools=["jobs"], approval={"allow": ["schedule_job"]})
    assert "May I run" in await use(world, "schedule_job", task="x", when="daily")
    await ask(world, "/reject")
    assert await use(world, "list_jobs") == "There are no jobs."


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"when": "now and then"}, "Cannot read the time"),
        ({"when": "2020-01-01 10:00"}, "is past"),
        ({"when": "every 5 seconds"}, "at most once a minute"),
        ({"when": "daily", "timezone": "Mars"}, "Unknown time zone"),
    ],
)
async def test_nobody_is_asked_about_a_job_that_could_not_be_set(world, arguments, problem):
    await world.host(assistant("No"), tools=["jobs"])
    assert problem in await use(world, "schedule_job", task="x", **arguments)


async def test_a_job_with_nothing_to_say_is_silent(world):
    answers = iter(["NOTHING_TO_REPORT.", "It is red."])
    scheduler = await world.host(assistant(lambda _: next(answers)), tools=["jobs"])
    await set_job(world, "hourly")
    world.sent.clear()
    world.now += 2 * HOUR
    await world.settled(scheduler)
    world.now += HOUR
    await until(lambda: world.sent)
    assert world.sent == [("ann", "It is red.")]


async def test_a_job_has_the_chats_user_and_asks_in_the_chat_as_the_chat_would(world):
    @tool
    def deploy(context: Context) -> str:
        return f"deployed for {context.user}"

    def job(request):
        last = request.messages[-1]
        return last.parts[0].text if last.role == "tool" else call("deploy")

    await world.host(assistant(job), tools=["jobs", deploy], approval="ask_before_changes")
    await set_job(world, "hourly")
    world.now += 2 * HOUR
    await last_said(world, "May I run `deploy`?")
    assert await ask(world, "/approve") == "deployed for desk:ann"


async def test_a_job_does_not_run_for_someone_who_is_no_longer_heard(world, caplog):
    scheduler = await world.host(assistant("It is red."), tools=["jobs"])
    await set_job(world, "hourly")
    scheduler._host.channels["desk"].users = ["bob"]
    world.now += 2 * HOUR
    assert len(await world.settled(scheduler)) == 1
    assert "desk:ann set it, and is no longer among" in caplog.text


async def test_long_work_goes_to_the_background_and_its_result_comes_back(world):
    began, go = asyncio.Event(), asyncio.Event()

    async def dig() -> str:
        began.set()
        await go.wait()
        return "gold"

    def job(request):
        return "Found gold." if request.messages[-1].role == "tool" else call("dig")

    scheduler = await world.host(assistant(job), tools=["jobs", dig])
    await set_job(world, "now")
    world.now += HOUR
    await began.wait()
    assert "under way" in await use(world, "list_jobs")
    go.set()
    await last_said(world, "Found gold.")
    await world.settled(scheduler)
    assert await use(world, "list_jobs") == "There are no jobs."


async def test_times_are_in_the_zone_that_the_chat_has_chosen(world):
    await world.host(assistant("No"), tools=["jobs", "reminders"])
    assert "Did you mean" in await ask(world, "/timezone Tokyo")
    assert "JST, Asia/Tokyo" in await ask(world, "/timezone asia/tokyo")
    assert "09:00 JST" in await use(world, "set_reminder", text="Tea", when="tomorrow 9am")
    await set_job(world, "every tuesday 8am")
    assert "08:00 JST" in await use(world, "list_jobs")


async def test_outside_a_chat_the_model_is_told_where_jobs_go():
    session = Session(Agent(assistant("No"), tools=["jobs"]))
    result = await session.run(json.dumps(["schedule_job", {"task": "x", "when": "daily"}]))
    assert "[schedules.NAME]" in result.text


async def test_the_command_lists_and_cancels_a_chats_job(world, tmp_path):
    url = f"sqlite:///{tmp_path}/chats.db"
    world.store = open_store(url)
    world.stack.push_async_callback(world.store.close)
    await world.host(assistant("No"), tools=["jobs"])
    id = await set_job(world, "every year on March 3")
    write("gofer.toml", '[serve]\nname = "gofer"\n')

    def schedule(*arguments):
        return asyncio.to_thread(gofer, "schedule", *arguments, "--store", url, "--trust")

    [row] = json.loads((await schedule("list", "--json")).stdout)
    assert (row["name"], row["deliver"], row["next"][5:10]) == (id, "desk:ann", "03-03")
    assert (await schedule("cancel", id)).returncode == 0
    assert "No chat has set" in (await schedule("cancel", id)).stderr
    assert await use(world, "list_jobs") == "There are no jobs."


async def test_a_job_outlasts_a_restart_but_not_a_change_of_the_chats_agent(world):
    await world.host(assistant("It is red."), tools=["jobs"])
    await set_job(world, "hourly")
    for agent, expected in ("bot", "It is red."), ("other", "`bot` no longer serves this chat"):
        await world.stack.aclose()
        world.now += 2 * HOUR
        scheduler = await world.host(assistant("It is red."), agent=agent)
        await last_said(world, expected)
        await until(lambda: world.store.sessions(status="done"))
        await world.settled(scheduler)
    assert await world.store.records("jobs") == {}


async def test_erasing_a_user_takes_their_jobs(world):
    scheduler = await world.host(assistant("It is red."), tools=["jobs"])
    await set_job(world, "hourly")
    await world.store.erase_user("desk:ann")
    world.now += 2 * HOUR
    assert (await world.settled(scheduler), await world.store.records("jobs")) == ([], {})
