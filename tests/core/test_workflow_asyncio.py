"""A workflow's body is ordinary asyncio, and does the same in a replay as the first time."""

import asyncio

import pytest

from gofer import Agent, Context, Session, tool, workflow
from gofer.errors import StepFailed, UsageError
from gofer.testing import ScriptedModel, call


async def forever() -> None:
    await asyncio.Event().wait()


def broken() -> None:
    raise ValueError("no stock")


def same(value: str) -> str:
    return value


async def replayed(body):
    """What `body` gives the first time and after a wait."""
    seen = []

    @workflow
    async def twice(context: Context) -> None:
        seen.append(await body(context))
        await context.wait("go")

    session = Session(twice)
    assert (await session.run({})).status == "waiting"
    await session.signal("go")
    assert (await session.resume()).status == "done"
    return seen


async def failed_group(*calls):
    try:
        async with asyncio.TaskGroup() as group:
            for each in calls:
                group.create_task(each)
    except ExceptionGroup as errors:
        return [str(error) for error in errors.exceptions]


async def test_a_body_can_wait_after_a_task_group_has_failed():
    seen = await replayed(lambda context: failed_group(*map(context.call, (forever, broken))))
    assert seen == [["The step broken failed: ValueError: no stock"]] * 2


async def test_a_tool_times_out_after_a_task_group_has_failed():
    @tool(timeout=0.05)
    async def hang() -> None:
        await failed_group(forever(), asyncio.to_thread(broken))
        await forever()

    model = ScriptedModel(call("hang"), lambda request: request.messages[-1].text)
    assert "timed out" in (await Agent(model, tools=[hang]).run("Go.")).text


async def test_an_uncaught_error_names_its_cause_and_its_line():
    async def look_up():
        return {}["key"]

    @workflow
    async def grouped(context: Context) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(look_up())

    line = look_up.__code__.co_firstlineno + 1
    with pytest.raises(StepFailed, match=rf"KeyError: .key. \(test_\w+.py, line {line}"):
        await Session(grouped).run({})


async def test_a_step_that_a_timeout_cut_times_out_again_in_a_replay():
    async def body(context):
        try:
            async with asyncio.timeout(0.2):
                await context.call(forever)
        except TimeoutError:
            return await context.call(same, "too late")

    assert await replayed(body) == ["too late"] * 2


async def test_the_loser_of_a_race_is_cancelled_although_the_body_returns_at_once():
    @workflow
    async def race(context: Context) -> str:
        loser = asyncio.create_task(context.call(forever))
        winner = await context.call(same, "fast")
        loser.cancel()
        return winner

    assert (await asyncio.wait_for(Session(race).run({}), 20)).output == "fast"


async def test_a_winner_deep_in_nested_tasks_wins_again_in_a_replay():
    won = asyncio.Event()

    async def second() -> str:
        await won.wait()
        await asyncio.sleep(0.01)
        return "second"

    async def nested(context, depth):
        if not depth:
            return await context.call(same, "first")
        return (await asyncio.gather(nested(context, depth - 1)))[0]

    async def body(context):
        tasks = [*map(asyncio.create_task, (nested(context, 4), context.call(second)))]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        won.set()
        await asyncio.gather(*tasks)
        return [task.result() for task in done]

    assert await replayed(body) == [["first"]] * 2


async def test_a_signal_goes_to_the_wait_whose_type_it_fits():
    @workflow
    async def both(context: Context) -> list:
        return await asyncio.gather(*(context.wait("x", output=kind) for kind in (bool, list[int])))

    session = Session(both)
    await session.run({})
    await session.signal("x", [1])
    await session.resume()
    await session.signal("x", True)
    assert (await session.resume()).output == [True, [1]]


async def test_a_built_in_without_a_signature_is_refused_with_the_fix():
    @workflow
    async def larger(context: Context) -> int:
        return await context.call(max, 1, 2)

    with pytest.raises(UsageError, match="function of your own"):
        await Session(larger).run({})
