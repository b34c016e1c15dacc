"""A slip gets an error that says what works, and never leaves a log that cannot be read."""

import dataclasses
import functools

import pytest

from gofer import (
    Agent,
    Event,
    Extension,
    Media,
    Message,
    Model,
    Reply,
    Session,
    Tool,
    ToolResult,
    Usage,
    tool,
)
from gofer import events as ev
from gofer.errors import UsageError
from gofer.testing import ScriptedModel, call, replay
from tests.extensions.helpers import Desk, add, echo, ends

STORE = "sqlite:///log.db"


def quiet():
    return Agent(ScriptedModel("Hi", repeat=True))


async def reread(session):
    return await Session(None, session.id, session.store).events()


def counting():
    yield 1


class Misspelt(Tool):
    name = "misspelt"
    effect = "readonly"


@pytest.mark.parametrize(
    ("slip", "told"),
    [
        (lambda: Agent(max_turn=3), 'Did you mean "max_turns"'),
        (lambda: quiet().replace(max_turn=3), 'Did you mean "max_turns"'),
        (lambda: Agent(system_prompt="x"), '"instructions"'),
        (lambda: Agent.load("research", mode="read_only"), "approval="),
        (lambda: Agent(temperature=0), "options="),
        (lambda: Agent(instructions=[7]), "instructions must be a string"),
        (lambda: Agent(parallel_tools="no"), "True or False"),
        (lambda: Agent(tool_timeout="5"), "seconds"),
        (lambda: Agent(tools=[Misspelt]), 'Did you mean "read"'),
        (lambda: Agent(tools=[counting]), "yields"),
        (lambda: tool(efect="read")(quiet), 'Did you mean "effect"'),
        (lambda: tool(quiet, timeout="3"), "seconds"),
        (lambda: Session("chat-1"), "takes an Agent"),
        (lambda: Session(quiet(), session_id="x"), '"id"'),
        (lambda: Session(quiet(), user=7), "user must be a string"),
        (lambda: Session(quiet(), meta={"when": object()}), "JSON"),
        (lambda: Session(quiet()).on_event(ev.ToolEnded), "listener"),
        (lambda: Session(quiet()).on_event(print, "tool_ended"), "by class"),
        (lambda: Session(quiet()).emit(ev.Feedback(3)), "Expected `str`"),
        (lambda: quiet().run_sync(None), "resume"),
        (lambda: quiet().run_sync("Go", event_sink=[]), "listener"),
        (lambda: quiet().run_sync(Media("image/png", "cat.png")), "from_file"),
        (lambda: ToolResult("ok", "x"), "success"),
        (lambda: ToolResult.success("x", "y"), "Media"),
        (lambda: Reply("Hi"), "Reply.of"),
        (lambda: Reply(Message.assistant("Hi"), "stop"), "stop_reason"),
    ],
)
def test_a_slip_is_named(slip, told):
    with pytest.raises(UsageError, match=told):
        slip()


@pytest.mark.parametrize(
    "slip",
    [
        lambda session, id: session.approve(id, by=7),
        lambda session, id: session.approve(id, arguments='{"order": "B"}'),
        lambda session, id: session.approve(id, always="yes"),
        lambda session, id: session.reject(id, 404),
        lambda session, id: session.cancel(by=7),
        lambda session, id: session.send("Hello", key=7),
        lambda session, id: session.send("Hello", by=7),
    ],
)
async def test_input_of_the_wrong_type_leaves_the_log_readable(slip):
    agent = Agent(ScriptedModel(call("refund", order="A")), tools=Desk().tools)
    session = Session(agent, store=STORE)
    [question] = (await session.run("Go")).pending
    with pytest.raises(UsageError):
        await slip(session, question.id)
    assert (await reread(session))[-1].status == "waiting"


async def test_a_usage_with_gaps_reads_back():
    session = Session(Agent(ScriptedModel(Reply.of("Hi", usage=Usage(3.0, None)))), store=STORE)
    await session.run("Go")
    assert (await reread(session))[-2].usage == Usage(3, 0)


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 0)


@pytest.mark.parametrize(
    ("value", "told"),
    [
        (nested(5000), "levels deep"),
        (nested(500), "levels deep"),
        (object(), "not JSON"),
        ([[n] for n in range(500)], "taken"),
    ],
    ids=["past the stack", "deep", "not JSON", "wide"],
)
async def test_arguments_that_the_log_cannot_hold_go_back_to_the_model(value, told):
    def take(value):
        return "taken"

    agent = Agent(ScriptedModel(call("take", value=value), echo), tools=[take])
    session = Session(agent, store=STORE)
    assert told in (await session.run("Go")).text
    assert (await reread(session))[-1].status == "done"


async def test_a_result_that_contains_itself_is_still_a_success():
    def knot():
        (loop := []).append(loop)
        return loop

    result = await Agent(ScriptedModel(call("knot"), echo), tools=[knot]).run("Go")
    assert ends(result) == [("knot", "completed")]


async def test_a_tool_that_changes_its_input_leaves_the_history_alone():
    def drain(items: list[int]):
        return items.pop()

    model = ScriptedModel(call("drain", items=[1, 2]), "Done")
    await Agent(model, tools=[drain]).run("Go")
    assert model.requests[1].messages[1].tool_calls[0].arguments == {"items": [1, 2]}


class Completes(Model):
    async def complete(self, prompt):
        return "Hi"


class Blocks(Model):
    def complete(self, prompt):
        return Reply.of("Hi")


class Streams(Model):
    async def stream(self, prompt):
        yield "Hi"


@pytest.mark.parametrize("kind", [Completes, Blocks, Streams])
@pytest.mark.parametrize("listener", [None, id])
async def test_a_model_that_gives_no_reply_is_told_how(kind, listener):
    with pytest.raises(UsageError, match=r"Reply\.of"):
        await Agent(kind()).run("Go", on_event=listener)


async def test_an_event_may_be_a_dataclass_and_name_its_type():
    @dataclasses.dataclass(frozen=True)
    class Shipped(Event):
        type = "shop.shipped"
        order: str
        tags: list[str] = dataclasses.field(default_factory=list)

    session = Session(quiet(), store=STORE)
    await session.emit(Shipped("A"))
    event = (await reread(session))[-1]
    assert (type(event), event.type, event.order, event.tags) == (Shipped, "shop.shipped", "A", [])


async def test_a_subclass_may_define_on_event_and_register_a_tool_at_every_run():
    seen = []

    def lookup():
        return "found"

    class Support(Session):
        def on_event(self, event):
            seen.append(event.type)

        async def run(self, prompt):
            self.register_tools(lookup, add)
            return await super().run(prompt)

    session = Support(Agent(ScriptedModel("Hi", call("lookup"), echo)))
    assert [(await session.run("Go")).text for _ in range(2)] == ["Hi", "found"]
    assert seen.count("run_ended") == 2


@pytest.mark.parametrize("field", ["at", "seq", "type"])
def test_an_event_cannot_have_a_field_that_gofer_sets(field):
    with pytest.raises(UsageError, match=f'"{field}"'):
        exec(f"class Paid(Event):\n    {field}: str", {"Event": Event, "__name__": __name__})


def test_an_extensions_step_must_be_async():
    with pytest.raises(UsageError, match=r"Early\.start must be defined with async def"):

        class Early(Extension):
            def start(self, run):
                pass


async def test_a_wrong_type_is_named_before_anything_is_stored():
    session = Session(quiet())
    await session.run("Go")
    before = await session.events()
    for slip, advice in (
        (lambda: session.rewind("2"), "event.seq"),
        (lambda: session.fork(before[1]), "event.seq"),
        (lambda: session.run("Go", output={"a": int}), "dataclass"),
        (lambda: replay(session.agent, session), "sessions export"),
    ):
        with pytest.raises(UsageError, match=advice):
            await slip()
    assert await session.events() == before
