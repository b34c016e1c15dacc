"""Programs from before a name was taken, which use it for something else, work as they did."""

import dataclasses
import subprocess
import sys
from unittest.mock import Mock

import pytest

from gofer import Agent, Context, Denied, Extension, Runner, Session, Tool
from gofer.events import ToolEnded
from gofer.messages import Text
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call
from tests.support.chats import until


def last_text(request):
    return request.messages[-1].text


async def test_a_session_keeps_its_own_state_and_meta_also_in_a_runner():
    class Ticket(Session):
        def __init__(self, agent, id=None, store=None, *, user=None, meta=None):
            self.state = "open"
            super().__init__(agent, id, store, user=user, meta=meta)
            self.meta, self.sent = {"queue": 7}, []

        async def send(self, prompt, *, key=None, by=None):
            self.sent.append(prompt)
            return await super().send(prompt, key=key, by=by)

    agent = Agent(ScriptedModel("one", "two", "three"), name="desk")
    async with Runner(agent) as runner:
        ticket = Ticket(agent, "t", runner.store)
        assert (await ticket.run("a")).text == "one"
        assert [event async for event in ticket.stream("b")][-1].text == "two"
        assert (await runner.run(ticket, "c")).text == "three"
        assert await runner.session("t") is ticket
    assert (ticket.state, ticket.meta, ticket.sent) == ("open", {"queue": 7}, ["c"])


async def test_a_runner_resumes_work_through_its_own_session_and_start():
    class Desk(Runner):
        cached, started = {}, []

        def recover(self): ...

        async def session(self, id=None, agent=None, *, user=None, meta=None):
            session = await super().session(id, agent, user=user, meta=meta)
            session.add_system_context("Be brief.")
            return session

        async def start(self, session):
            self.started.append(session.id)
            await super().start(session)

    store = MemoryStore()
    agent = Agent(ScriptedModel(lambda request: request.system), name="desk")
    left = await Runner(agent, store).session("cut", "desk")
    await left.send("Hello")
    async with Desk(agent, store) as runner:
        await until(lambda: runner.started)
        assert (await runner.wait(left)).text == "Be brief."
    assert runner.started == ["cut"]


async def test_a_tool_keeps_attributes_that_are_named_like_options_of_the_decorator():
    class Draw(Tool):
        name, background, final, returns = "draw", "white", True, "the picture's path"

        async def execute(self, input, context):
            return f"a.png on {self.background}"

    model = ScriptedModel(call("draw"), lambda request: f"Saved {last_text(request)}.")
    assert (await Agent(model, tools=[Draw]).run("Draw")).text == "Saved a.png on white."


async def test_an_agents_helper_named_execute_is_left_alone(caplog):
    class Analyst(Agent):
        async def execute(self, task, retries=1):
            return (await self.run(task)).text

    assert await Analyst(ScriptedModel("42")).execute("Count") == "42"
    assert "does not call Analyst.execute" in caplog.text


def test_an_agent_with_the_released_constructor_can_be_copied():
    added = {"handoffs", "workflow"}

    class Logged(Agent):
        def __init__(self, model=None, **given):
            assert not added & given.keys()
            super().__init__(model, **given)

    assert Logged(ScriptedModel(), name="a").replace(name="b").name == "b"


async def test_an_agent_may_have_a_post_init_of_its_own():
    @dataclasses.dataclass(frozen=True, eq=False)
    class Regional(Agent):
        region: str = "eu"

        def __post_init__(self):
            object.__setattr__(self, "instructions", f"Serve {self.region}.")

    agent = Regional(ScriptedModel(lambda request: request.system)).replace(region="us")
    assert (await agent.run("Hi")).text == "Serve us."


async def test_an_extension_keeps_its_helpers_and_what_it_puts_on_the_context(caplog):
    class Screen(Extension):
        def check_input(self, text):
            return text.upper()

        def on_delta(self, old, new):
            raise AssertionError

        async def around_tool(self, run, use, proceed):
            use.context.deps = self.check_input("shop")
            return await proceed(use)

    def where(context: Context):
        return context.deps

    agent = Agent(ScriptedModel(call("where"), last_text), tools=[where], extensions=[Screen()])
    assert [event async for event in agent.stream("Hi")][-1].text == "SHOP"
    assert "does not call Screen.check_input" in caplog.text


@pytest.mark.parametrize("form", ["static", "class", "object"])
async def test_a_guard_that_takes_no_self_is_called_too(form):
    async def refuse(run, message):
        raise Denied("Not that.")

    class Refuser:
        async def __call__(self, run, message):
            await refuse(run, message)

    forms = {
        "static": staticmethod(refuse),
        "class": classmethod(Refuser.__call__),
        "object": Refuser(),
    }

    class Screen(Extension):
        check_input = forms[form]

    with pytest.raises(Denied, match="Not that"):
        await Agent(ScriptedModel("Seen."), extensions=[Screen()]).run("Hi")


async def async_helper(ctx, arguments):
    raise AssertionError


@pytest.mark.parametrize(
    "helper",
    [
        staticmethod(lambda text, limit: 1 / 0),
        staticmethod(lambda ctx, arguments: 1 / 0),
        staticmethod(async_helper),
        lambda self, ctx, arguments: 1 / 0,
    ],
)
async def test_a_helper_with_two_parameters_is_not_taken_for_a_guard(caplog, helper):
    class Screen(Extension):
        check_input = helper

    assert (await Agent(ScriptedModel("Seen."), extensions=[Screen()]).run("Hi")).text == "Seen."
    assert "does not call Screen.check_input" in caplog.text


async def test_an_async_on_delta_is_pointed_out(caplog, recwarn):
    class Watch(Extension):
        async def on_delta(self, run, delta): ...

    agent = Agent(ScriptedModel("Seen."), extensions=[Watch()])
    assert [event async for event in agent.stream("Hi")][-1].text == "Seen."
    assert "Watch.on_delta, since it is async. Define it with plain def." in caplog.text
    assert not any("on_delta' was never awaited" in str(each.message) for each in recwarn)


class Given(Extension):
    def __init__(self, **members):
        vars(self).update(members)


@pytest.mark.parametrize("name", ["check_tool", "check_input", "around_model", "before_tool"])
@pytest.mark.parametrize("way", ["extensions", "tools", "session"])
async def test_a_method_that_is_set_on_the_instance_is_pointed_out_once(caplog, name, way):
    class Screen(Given):
        pass

    async def refuse(*arguments):
        raise Denied("Not that.")

    screen = Screen(**{name: refuse})
    listed = {} if way == "session" else {way: [screen]}
    for _ in range(2):
        session = Session(Agent(ScriptedModel("Seen."), **listed))
        if way == "session":
            session.register_tools(screen)
        assert (await session.run("Hi")).text == "Seen."
    assert caplog.text.count(f"does not call the extension's Screen.{name}") == 1


def test_an_extension_s_method_with_a_hook_s_name_is_pointed_out(caplog):
    class Screen(Extension):
        def check_output(self, output): ...

    Agent(extensions=[Screen()])
    assert "Screen.check_output, since that is a hook's name" in caplog.text


def test_a_mock_passes_for_an_extension():
    mock = Mock(spec=Extension)
    assert Agent(extensions=[mock]).extensions == (mock,)


async def test_data_under_a_method_s_name_and_a_replaced_override_pass_in_silence(caplog):
    class Screen(Given):
        async def check_input(self, run, message): ...

    async def refuse(run, message):
        raise Denied("Not that.")

    screen = Screen(start=12.5, check_input=refuse, for_subagent=lambda run: None)
    with pytest.raises(Denied, match="Not that"):
        await Agent(ScriptedModel("Seen."), extensions=[screen]).run("Hi")
    assert "does not call" not in caplog.text


OWN_EVENT = """
import asyncio, sys
from gofer import Agent, Event, GoferError, Session
from gofer.testing import ScriptedModel, call

class HandedOff(Event):
    to: str

async def main():
    session = Session(Agent(ScriptedModel("Hi")), "s", sys.argv[1])
    await session.run("Hello")
    await session.emit(HandedOff("Ann"))
    last = (await (await Session.load("s", sys.argv[1])).events())[-1]
    print(type(last) is HandedOff, last.to)
    agent = Agent(ScriptedModel(call("transfer_to_b")), handoffs=[Agent(name="b")])
    try:
        await Session(agent, "t", sys.argv[1]).run("Hello")
    except GoferError as error:
        print(error)

asyncio.run(main())
"""


async def test_a_users_event_keeps_a_name_that_a_built_in_one_has_now(tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"
    done = subprocess.run([sys.executable, "-c", OWN_EVENT, url], capture_output=True, text=True)
    read_back, refusal = done.stdout.splitlines()
    assert read_back == "True Ann"
    assert 'Give that class type = "another_name"' in refusal
    session = await Session.load("s", url)  # here, that class is not imported
    assert (await session.events())[-1].data == {"to": "Ann"}
    await session.store.close()


@pytest.mark.parametrize("name", ["code", "explore", "jobs"])
async def test_a_users_tool_or_agent_goes_before_a_later_built_in_one(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for agent, definition in {"boss": f'tools = ["{name}"]', name: ""}.items():
        (tmp_path / "agents" / agent).mkdir(parents=True)
        (tmp_path / "agents" / agent / "agent.toml").write_text(definition)
    (helper,) = Agent.load("boss", model=ScriptedModel()).tools
    assert isinstance(helper, Agent)

    (tmp_path / ".gofer" / "tools").mkdir(parents=True)
    source = f"from gofer import tool\n@tool\ndef {name}():\n    return 'mine'\n"
    (tmp_path / ".gofer" / "tools" / "mine.py").write_text(source)
    agent = Agent(ScriptedModel(call(name), last_text), tools=[name])
    assert (await agent.run("Go")).text == "mine"


def test_a_part_or_an_event_takes_a_plain_class_as_a_second_base():
    class Shouting:
        def shout(self):
            return self.text.upper()

    class LoudText(Text, Shouting):
        pass

    class LoudEnd(ToolEnded, Shouting):
        pass

    assert LoudText("hi").shout() == LoudEnd("1", "say", "completed", "hi").shout() == "HI"
