"""A host's signal handler that calls `sys.exit` ends the program, wherever a run is."""

import asyncio
import itertools
import signal
import sys
from functools import partial

import pytest

from gofer import Agent, Extension, Session
from gofer.stores import open_store
from gofer.testing import ScriptedModel, call


def plain(number, frame):
    sys.exit(7)


def drops_its_arguments(number, frame):
    del number, frame
    sys.exit(7)


def replaces_itself(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(7)


HANDLERS = [plain, drops_its_arguments, replaces_itself, partial(plain)]
PLACES = ["start", "model", "guard", "around tool", "tool", "listener", "async listener", "finish"]


@pytest.fixture(params=HANDLERS)
def handler(request):
    earlier = signal.signal(signal.SIGTERM, request.param)
    yield
    signal.signal(signal.SIGTERM, earlier)


@pytest.mark.parametrize("place", PLACES)
def test_the_exit_is_not_taken_for_a_fault_of_the_code_that_it_interrupts(handler, place):
    places_left = {place}

    def reach(here):
        if here in places_left:
            places_left.clear()
            signal.raise_signal(signal.SIGTERM)

    class Everywhere(Extension):
        async def start(self, run):
            reach("start")

        async def around_model(self, run, request, proceed):
            reach("model")
            return await proceed(request)

        async def check_tool(self, run, use):
            reach("guard")

        async def around_tool(self, run, use, proceed):
            reach("around tool")
            return await proceed(use)

        async def finish(self, run):
            reach("finish")

    async def pay() -> None:
        reach("tool")

    async def listen(event):
        reach("async listener")

    agent = Agent(ScriptedModel(call("pay"), "Paid."), tools=[pay], extensions=[Everywhere()])
    session = Session(agent)
    session.on_event(listen if place == "async listener" else lambda event: reach("listener"))
    with pytest.raises(SystemExit, match="7"):
        asyncio.run(session.run("Pay."))


def test_an_exit_in_the_middle_of_a_write_leaves_sqlite_usable(tmp_path):
    """Python runs a handler when a call into C returns, so each such point is tried."""
    store = open_store(f"sqlite:///{tmp_path}/sessions.db")
    agent = Agent(ScriptedModel("Hello."))

    async def send(id):
        async with asyncio.timeout(10):
            await Session(agent, id, store).send("Hi.")

    def exit_at(point, count, frame, event, _):
        is_in_store = frame.f_globals["__name__"].startswith("gofer.stores")
        if event == "c_return" and is_in_store and next(count) == point:
            sys.exit(7)

    asyncio.run(send("first"))
    for point in itertools.count():
        sys.setprofile(partial(exit_at, point, itertools.count()))
        try:
            asyncio.run(send(f"cut-{point}"))
        except SystemExit:
            pass
        else:
            break
        finally:
            sys.setprofile(None)
        asyncio.run(send(f"after-{point}"))
        assert asyncio.run(store.read(f"after-{point}"))[-1].text == "Hi."
    assert point > 20
