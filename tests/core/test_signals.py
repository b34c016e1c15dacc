"""A host's signal handler that calls `sys.exit` ends the program, wherever a run is."""

import asyncio
import gc
import itertools
import signal
import sys
from functools import partial, wraps

import pytest

from gofer import Agent, Context, Extension, Session, run_sync, tool, workflow
from gofer.stores import open_store
from gofer.testing import ScriptedModel, call


def plain(number, frame):
    sys.exit(7)


def logged(function):
    @wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named)

    return wrapper


def replaces_itself(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(7)


HANDLERS = [plain, logged(plain), replaces_itself, partial(plain)]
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


@pytest.mark.parametrize("handler", [plain], indirect=True)
@pytest.mark.parametrize("way", ["alone", "beside another", "as a step", "in the background"])
def test_the_exit_leaves_no_traceback_in_the_log(handler, caplog, way):
    @tool(effect="read", background=way == "in the background")
    async def look() -> None:
        signal.raise_signal(signal.SIGTERM)

    @tool(effect="read")
    async def wait() -> None:
        await asyncio.Event().wait()

    @workflow
    async def survey(context: Context) -> None:
        await context.call(look)

    replies = {"beside another": [call("wait"), call("look")], "as a step": call("survey")}
    model = ScriptedModel(replies.get(way, call("look")), call("wait"))
    gc.collect()  # asyncio reports a task's unseen exception when the task is freed
    caplog.clear()
    with pytest.raises(SystemExit, match="7"):
        asyncio.run(Agent(model, tools=[look, wait, survey]).run("Look."))
    gc.collect()
    assert caplog.text == ""


def test_the_exit_reaches_the_caller_of_an_inline_tool(handler):
    def pay() -> None:
        signal.raise_signal(signal.SIGTERM)

    session = Session(Agent(ScriptedModel(call("pay"), "Paid."), tools=[pay]))
    with pytest.raises(SystemExit, match="7"):
        session.run_sync("Pay.", inline_tools=True)
    assert run_sync(session.status()) == "cancelled"


@pytest.mark.parametrize("name", ["pay", "checkout"])
def test_an_interrupt_that_async_code_raises_reaches_a_blocking_caller(name):
    async def pay() -> None:
        raise KeyboardInterrupt

    @workflow
    async def checkout(context: Context) -> None:
        await context.call(pay)

    with pytest.raises(KeyboardInterrupt):
        Agent(ScriptedModel(call(name)), tools=[pay, checkout]).run_sync("Pay.")
    assert Agent(ScriptedModel("Still here.")).run_sync("Hi").text == "Still here."


def rebinds_its_arguments(*arguments):
    arguments = len(arguments)
    sys.exit(7 + arguments)


@pytest.mark.parametrize(
    "exits", [logged(sys.exit), partial(plain, 0, None), rebinds_its_arguments]
)
def test_an_exit_without_a_signal_is_the_tool_s_fault(handler, exits):
    async def pay() -> None:
        exits()

    model = ScriptedModel(call("pay"), lambda request: request.messages[-1].parts[0].text)
    assert asyncio.run(Agent(model, tools=[pay]).run("Pay.")).text.startswith("SystemExit")


def test_an_exit_in_the_middle_of_a_write_leaves_sqlite_usable(tmp_path):
    """Python runs a handler when a call into C returns, so each such point is tried."""
    store = open_store(f"sqlite:///{tmp_path}/sessions.db")
    agent = Agent(ScriptedModel("Hello."))

    async def send(id):
        async with asyncio.timeout(10):
            await Session(agent, id, store).send("Hi.")

    def exit_at(point, count, frame, event, function):
        is_in_store = frame.f_globals["__name__"].startswith("gofer.stores")
        if event == "c_return" and is_in_store:
            # Entering a `with` is the interpreter's to guard.
            if function.__name__ != "__enter__" and next(count) == point:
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
