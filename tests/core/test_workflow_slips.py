"""What people get wrong in their first workflow is named, with its fix."""

import asyncio
import sqlite3
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest

from gofer import Agent, Context, Session, tool, workflow
from gofer.errors import StepFailed, UsageError


def session_of(body, **options):
    """Each has a name of its own, since a warning is given once for a name."""

    async def run(context: Context):
        return await body(context)

    return Session(Agent(workflow=workflow(run, name=f"w{uuid4().hex}"), **options))


@tool(approval=True)
def pay() -> None: ...


async def under_wait_for(context):
    await asyncio.wait_for(context.wait("go"), 60)


async def under_timeout(context):
    async with asyncio.timeout(60):
        await context.ask("Well?")


async def under_wait(context):
    await asyncio.wait([asyncio.create_task(context.sleep(600))], timeout=60)


async def approval_under_wait_for(context):
    await asyncio.wait_for(context.call(pay), 60)


async def group_under_timeout(context):
    async with asyncio.timeout(60), asyncio.TaskGroup() as group:
        group.create_task(context.wait("go"))


async def in_a_branch(context):
    await asyncio.gather(under_timeout(context), context.sleep(600))


async def wait_for_in_a_branch(context):
    await asyncio.gather(under_wait_for(context), context.sleep(600))


async def in_a_nested_workflow(context):
    await context.call(workflow(under_timeout, name=f"w{uuid4().hex}"))


@pytest.mark.parametrize(
    "body",
    [
        under_wait_for,
        under_timeout,
        under_wait,
        approval_under_wait_for,
        group_under_timeout,
        in_a_branch,
        wait_for_in_a_branch,
        in_a_nested_workflow,
    ],
)
async def test_a_timeout_of_asyncio_around_a_wait_gets_one_warning(body, caplog):
    session = session_of(body)
    assert (await session.run({})).status == "waiting"
    assert (await (await session.fork(at=2)).resume()).status == "waiting"
    assert "Give timeout= to context.wait" in caplog.messages[0]
    assert len(set(caplog.messages)) == len(caplog.messages)


async def test_timeouts_that_work_get_no_warning(caplog):
    async def body(context):
        async with asyncio.timeout(60) as ended:
            await context.now()
        await asyncio.wait_for(context.now(), 60)
        async with asyncio.timeout(None):
            race = map(asyncio.create_task, (context.wait("go", timeout=60), context.sleep(60)))
            await asyncio.wait([*race], return_when=asyncio.FIRST_COMPLETED)
        return ended.expired()

    async with asyncio.timeout(60):
        result = await session_of(body, budget={"seconds": 60}).run({})
    assert result.status == "waiting"
    assert (await asyncio.wait_for(session_of(body).run({}), 60)).status == "waiting"
    assert caplog.messages == []


@dataclass
class Line:
    amount: Decimal


async def test_an_argument_that_loses_its_type_gets_a_warning(caplog):
    def book(bare, rows: list, extra: dict, line: Line, days: dict[int, date], pair) -> None: ...

    async def body(context):
        one, today = Decimal(1), date.today()
        for _ in range(2):
            await context.call(book, one, [Line(one)], {1: 2}, Line(one), {1: today}, (1, 2))

    await session_of(body).run({})
    assert [message.partition(", which")[0] for message in caplog.messages] == [
        'The argument "bare" of the step book holds a value of type Decimal',
        'The argument "rows" of the step book holds a value of type Line',
        'The argument "extra" of the step book holds a key of type int',
    ]


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: {"files": [Path("a")]}, r"cannot be stored: it holds a value of type \w+Path"),
        (lambda: {1: "a"}, "it holds a key of type int"),
        (lambda: float("nan"), "ran, but its result cannot be stored: JSON has no number nan"),
        (lambda: sqlite3.connect(":memory:"), "a Connection holds code"),
    ],
)
async def test_a_result_that_cannot_be_stored_names_the_part_at_fault(make, told):
    with pytest.raises(StepFailed, match=told):
        await session_of(lambda context: context.call(tool(make, name="make"))).run({})


async def test_a_context_that_is_passed_to_a_step_is_named_as_the_mistake():
    def step(context: Context) -> None: ...

    with pytest.raises(UsageError, match="Leave the context out"):
        await session_of(lambda context: context.call(step, context)).run({})
    with pytest.raises(UsageError, match="Leave the context out"):
        await session_of(lambda context: context.call(step, context=context)).run({})
