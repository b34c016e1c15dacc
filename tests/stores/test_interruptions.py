"""Stops seeded runs at every append, in every way, on every store."""

import asyncio
import contextlib
import itertools

import pytest

from gofer import Session, Store
from gofer import events as ev
from gofer.errors import GoferError, StoreError
from gofer.stores import MemoryStore
from tests.support.story import CHANGES, Ledger, Story, check_history, check_pairs
from tests.support.workflow_story import WorkflowStory

# Seeds of stories with few calls, since the work grows with the square of their length.
FULL, OTHERS = 1975, [11, 16, 19]


def test_the_full_story_has_parallel_calls_a_change_and_a_sub_agent_that_needs_approval():
    story = Story(FULL, None, tasks=2)
    turns = [turn for task in story.tasks for turn in story.plan(task)]
    tasks = [call.arguments["task"] for turn in turns for call in turn if call.name == "helper"]
    assert any({"pay", "look"} <= {call.name for call in turn} for turn in turns)
    assert "refund" in [call.name for task in tasks for turn in story.plan(task) for call in turn]


class Tap(MemoryStore):
    """Passes everything on to a store, and calls `strike` in place of one append."""

    def __init__(self, inner, at, strike):
        self.inner, self.at, self.strike = inner, at, strike
        self.appends, self.leases, self.dead = 0, {}, False
        self.shared = inner.shared
        for name in Store.__abstractmethods__ - {"append", "acquire"}:
            setattr(self, name, self._passing(name))

    def _passing(self, name):
        async def method(*args, **options):
            if self.dead:
                raise StoreError("The process is dead.")
            return await getattr(self.inner, name)(*args, **options)

        return method

    async def acquire(self, session, holder, **options):
        self.leases[session] = holder
        return await self._passing("acquire")(session, holder, **options)

    async def append(self, *args, **options):
        def write():
            return self._passing("append")(*args, **options)

        self.appends += 1
        await (self.strike(self, write) if self.appends == self.at else write())

    async def bury(self):
        """What the next process does with the leases of a dead one."""
        for session, holder in self.leases.items():
            await self.inner.release(session, holder)


async def die_before(tap, write):
    tap.dead = True
    await write()


async def die_after(tap, write):
    await write()
    await die_before(tap, write)


async def lose_the_reply(tap, write):
    await write()
    await write()


async def suspend(tap, write):
    await write()
    tap.story.session.suspend()
    await asyncio.sleep(0)


async def at_every_append(store, seed, strike, folder, kind=Story, tasks=2):
    unknown = 0
    for at in itertools.count(1):
        id = f"{strike.__name__}{seed}-{at}"
        story, tap = kind(seed, Ledger(folder / id), tasks=tasks), Tap(store, at, strike)
        tap.story = story
        try:
            await story.tell(tap, id)
        except GoferError as error:
            assert tap.dead or "suspended" in str(error)
        await tap.bury()
        assert (await story.tell(store, id)).text == f"{story.tasks[-1]} is done"
        unknown += await story.check(store, id)
        if tap.appends < at:
            break
    return unknown


async def test_a_crash_after_any_event_repeats_no_change_and_loses_nothing(store, tmp_path):
    assert await at_every_append(store, FULL, die_after, tmp_path) > 0


@pytest.mark.parametrize(
    ("seed", "strike"), [(FULL, die_before), *zip(OTHERS, itertools.cycle([die_after, die_before]))]
)
async def test_every_story_survives_a_crash_at_any_append(seed, strike, tmp_path):
    await at_every_append(MemoryStore(), seed, strike, tmp_path)


async def test_a_workflow_and_a_model_s_program_survive_a_crash_after_any_event(store, tmp_path):
    assert await at_every_append(store, 0, die_after, tmp_path, WorkflowStory, 1) > 0


@pytest.mark.parametrize("strike", [die_before, lose_the_reply, suspend])
async def test_a_workflow_survives_every_other_fault_at_any_append(strike, tmp_path):
    await at_every_append(MemoryStore(), 0, strike, tmp_path, WorkflowStory, 1)


async def test_an_append_that_is_sent_twice_counts_once(tmp_path):
    assert await at_every_append(MemoryStore(), FULL, lose_the_reply, tmp_path) == 0


@pytest.mark.parametrize("lands", ["never", "at once", "late"])
@pytest.mark.parametrize("how", ["task", "request"])
async def test_a_cancel_during_any_append_leaves_a_usable_session(how, lands, tmp_path):
    async def cancel(tap, write):
        if lands == "at once":
            await write()
        if how == "task":
            telling.cancel()
        else:
            others.append(asyncio.ensure_future(Session(None, "story", tap).cancel()))
        try:
            for _ in range(10):
                await asyncio.sleep(0)
        except asyncio.CancelledError:
            if lands == "late":
                with contextlib.suppress(StoreError):
                    await write()
            raise
        if lands != "at once":
            await write()

    for at in itertools.count(1):
        store, others = MemoryStore(), []
        story, tap = Story(FULL, Ledger(tmp_path / str(at)), tasks=2), Tap(store, at, cancel)
        telling = asyncio.ensure_future(story.tell(tap))
        (outcome,) = await asyncio.gather(telling, return_exceptions=True)
        assert not isinstance(outcome, Exception), outcome
        await asyncio.gather(*others)
        story.tasks.append("afterwards")
        assert (await story.tell(store)).text == "afterwards is done"
        session = await Session.load("story", store)
        events = await session.events()
        check_history(await session.messages())
        check_pairs(events)
        assert [e.text for e in events if isinstance(e, ev.UserMessage)] == story.tasks
        changes = [line[1] for line in story.ledger.lines() if line[0] in CHANGES]
        assert len(changes) == len(set(changes))
        children = [await store.read(info.id) for info in await store.sessions(parent="story")]
        replies = sum(isinstance(e, ev.ModelReplied) for log in children for e in log)
        assert sum(isinstance(e, ev.Spent) for e in events) <= replies
        if tap.appends < at:
            break


async def test_a_message_that_gets_in_ahead_of_any_append_is_answered(tmp_path):
    async def intrude(tap, write):
        await Session(None, "story", tap.inner).send("extra")
        await write()

    for at in itertools.count(1):
        store = MemoryStore()
        story, tap = Story(FULL, Ledger(tmp_path / str(at)), tasks=2), Tap(store, at, intrude)
        assert (await story.tell(tap)).status == "done"
        if tap.appends < at:
            break
        session = await Session.load("story", store)
        messages = await session.messages()
        check_history(messages)
        check_pairs(await session.events())
        assert sorted(m.text for m in messages if m.role == "user") == ["extra", *story.tasks]
        assert messages[-1].role == "assistant"
        assert len(story.ledger.lines()) == len({line[1] for line in story.ledger.lines()})


async def test_a_shutdown_during_any_append_is_taken_up_by_the_next_start(tmp_path):
    await at_every_append(MemoryStore(), FULL, suspend, tmp_path)


async def test_a_fork_at_any_event_goes_on_and_repeats_no_change_that_began(tmp_path):
    store, story = MemoryStore(), Story(FULL, Ledger(tmp_path / "original"), tasks=2)
    await story.tell(store)
    original = await Session.load("story", store)
    events = await original.events()
    for at in range(1, len(events) + 1):
        await original.fork(at, id=f"fork{at}")
        again = Story(FULL, Ledger(tmp_path / str(at)), tasks=2)
        assert (await again.tell(store, f"fork{at}")).text == "task1 is done"
        check_pairs(await store.read(f"fork{at}"))
        began = [e.arguments for e in events[:at] if isinstance(e, ev.ToolStarted)]
        labels = tuple(value for arguments in began for value in arguments.values())
        assert not [x for x in again.ledger.lines() if x[0] in CHANGES and x[1].startswith(labels)]
    assert await original.events() == events


async def test_a_rewind_to_any_event_leaves_a_session_at_rest_that_can_go_on(tmp_path):
    for to in itertools.count(1):
        store, story = MemoryStore(), Story(FULL, Ledger(tmp_path / str(to)), tasks=2)
        await story.tell(store)
        session = await Session.load("story", store)
        if to > len(await session.events()):
            break
        await session.rewind(to)
        assert not await store.sessions(status="running")
        story.tasks = ["afterwards"]
        assert (await story.tell(store)).text == "afterwards is done"
        check_history(await session.messages())
