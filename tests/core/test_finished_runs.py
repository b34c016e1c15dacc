"""What is left of a run once it has ended."""

import asyncio
import gc
import weakref

import pytest

from gofer import Agent, Context, Extension, Reply, Session, ToolResult
from gofer import events as ev
from gofer.testing import ScriptedModel, call


class Keeper(Extension):
    async def start(self, run):
        self.run = run


async def add(a: int, b: int) -> int:
    return a + b


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("stored", [False, True])
async def test_a_finished_run_is_freed_without_the_collector(tmp_path, no_collector, stored):
    class Basket:
        pass

    agent = Agent(ScriptedModel(call("add", a=1, b=2), "Three."), tools=[add])
    store = f"sqlite:///{tmp_path}/sessions.db" if stored else None
    session = Session(agent, store=store, deps=(basket := Basket()))
    freed = weakref.finalize(basket, lambda: None)
    assert (await session.run("Add.")).text == "Three."
    del session, basket
    await asyncio.sleep(0)  # the event loop still holds the task that woke this one
    assert not freed.alive


async def test_a_cycle_through_a_sub_agent_s_event_is_collected():
    class Progress(ev.Delta):
        owner: object

    class Screen:
        def __init__(self):
            self.events = []

    async def report(context: Context) -> None:
        context.run.emit(Progress(context.deps))

    inner = Agent(ScriptedModel(call("report"), "Done."), name="inner", tools=[report])
    agent = Agent(ScriptedModel(call("inner", task="Go."), "Done."), tools=[inner])
    await agent.run("Go.", deps=(screen := Screen()), on_event=screen.events.append)
    assert any(type(getattr(event, "event", None)) is Progress for event in screen.events)
    freed = weakref.finalize(screen, lambda: None)
    del screen
    await asyncio.sleep(0)
    gc.collect()
    assert not freed.alive


async def test_a_run_that_was_kept_can_still_ask_aside():
    keeper = Keeper()
    session = Session(Agent(ScriptedModel("Hello.", "A title"), extensions=[keeper]))
    await session.run("Hi.")
    assert (await keeper.run.ask_aside("Name this.", "title")).text == "A title"
    assert [e.source for e in await session.events() if type(e) is ev.Spent] == ["title"]


async def test_a_run_that_was_kept_can_still_be_a_parent():
    first, second = Keeper(), Keeper()
    await Agent(ScriptedModel("Hello."), extensions=[first]).run("Hi.")
    child = Session(Agent(ScriptedModel("Done."), extensions=[second]), parent=first.run)
    assert (await child.run("Go.")).text == "Done."
    assert second.run.parent is first.run


@pytest.mark.parametrize("streams", [False, True])
async def test_an_extension_can_ask_the_model_after_the_run(streams):
    later, deltas = [], []

    class Cache(Extension):
        async def around_model(self, run, request, proceed):
            later.append(lambda: proceed(request))
            return Reply.of("Stale.")

        def on_delta(self, run, delta):
            deltas.append(delta.text)

    session = Session(Agent(ScriptedModel("Fresh."), extensions=[Cache()]))
    if streams:
        session.on_event(lambda event: None)
    assert (await session.run("Hi.")).text == "Stale."
    assert (await later[0]()).text == "Fresh."
    assert ("Fresh." in "".join(deltas)) == streams


async def test_an_extension_can_run_a_tool_after_the_run():
    later = []

    class Queue(Extension):
        async def around_tool(self, run, use, proceed):
            later.append(lambda: proceed(use))
            return ToolResult.success("Queued.")

    model = ScriptedModel(call("add", a=1, b=2), "Soon.")
    await Agent(model, tools=[add], extensions=[Queue()]).run("Add.")
    assert (await later[0]()).text == "3"
