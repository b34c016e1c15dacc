import asyncio
import logging

import pytest

from gofer import (
    Agent,
    Ask,
    Context,
    Denied,
    Event,
    Extension,
    Session,
    ToolResult,
    configure,
    tool,
)
from gofer import events as ev
from gofer.errors import GoferError, NothingHappened, UsageError
from gofer.extensions import RateLimit, RepeatGuard, _retries
from gofer.testing import ScriptedModel, call
from tests.extensions.helpers import Desk, add, echo, ends, only

SUM = call("add", a=2, b=3)


class Noted(Event):
    what: str


def adder(**options):
    return Agent(ScriptedModel(SUM, echo), tools=[add], **options)


async def test_sync_and_async_hooks_see_each_step():
    seen = []

    async def after_tool(use, result, duration):
        seen.append((result.text, duration >= 0))

    hooks = {
        "before_llm": lambda request: seen.append(len(request.messages)),
        "after_llm": lambda reply: seen.append(reply.usage.input_tokens),
        "before_tool": [lambda use: seen.append(use.name), lambda: seen.append("bare")],
        "after_tool": after_tool,
    }
    await adder(hooks=hooks).run("Go")
    assert seen == [1, 10, "add", "bare", ("5", True), 3, 10]


@pytest.mark.parametrize(
    "hook", [lambda use: {**use.arguments, "b": 40}, lambda use: use.arguments.update(b=40)]
)
async def test_a_hook_changes_arguments_and_leaves_the_models_message_alone(hook):
    result = await adder(hooks={"before_tool": hook}).run("Go")
    assert result.text == "42"
    assert only(ev.ToolStarted, result.events)[0].arguments["b"] == 40
    assert only(ev.ModelReplied, result.events)[0].message.tool_calls[0].arguments["b"] == 3


async def test_hooks_change_results_requests_and_replies():
    session = Session(agent := adder())
    session.add_hook("after_tool", lambda use, result: f"<{result.text}>")
    session.add_hook("before_llm", lambda request: request.replace(system="Be brief."))
    assert (await session.run("Go")).text == "<5>"
    assert agent.model.requests[0].system == "Be brief."
    swap = {"after_llm": lambda reply: reply.of("Other", usage=reply.usage)}
    assert (await adder(hooks=swap).run("Go")).text == "Other"


def refuse(use):
    raise Denied("Not today.")


@pytest.mark.parametrize(
    ("hook", "told"), [(refuse, "Not today."), (lambda: False, "refused"), (lambda: 1 / 0, "Zero")]
)
async def test_a_guard_that_refuses_or_breaks_denies(hook, told):
    result = await adder(hooks={"before_tool": hook}).run("Go")
    assert ends(result) == [("add", "denied")]
    assert told in result.text


@pytest.mark.parametrize("hook", [refuse, lambda: 1 / 0])
async def test_a_result_is_withheld_when_its_hook_raises(hook):
    assert "5" not in (await adder(hooks={"after_tool": hook}).run("Go")).text


async def test_a_hook_can_ask_a_person():
    result = await adder(hooks={"before_tool": lambda: Ask("Sure?")}).run("Go")
    assert result.pending[0].question == "Sure?"


async def test_rules_judge_what_a_hook_has_changed():
    hooks = {"before_tool": lambda: {"a": 13, "b": 0}}
    result = await adder(hooks=hooks, approval={"deny": ["add(a=13)"]}).run("Go")
    assert ends(result) == [("add", "denied")]


async def test_a_parents_guard_judges_its_sub_agents_final_arguments():
    child = adder(name="child", hooks={"before_tool": lambda: {"a": 13, "b": 0}})
    guard = {"before_tool": lambda use: use.arguments.get("a") != 13}
    parent = Agent(ScriptedModel(call("child", task="Go"), echo), tools=[child], hooks=guard)
    assert "Denied" in (await parent.run("Go")).text


@pytest.mark.parametrize(
    ("hooks", "told"),
    [
        ({"before_tools": print}, 'Did you mean "before_tool"'),
        ({"after_llm": 3}, "must be a function"),
        ({"before_tool": lambda name, arguments: None}, r"takes \(use\)"),
        ([print], "maps names"),
    ],
)
def test_a_bad_hook_is_refused_when_the_agent_is_made(hooks, told):
    with pytest.raises(UsageError, match=told):
        adder(hooks=hooks)


async def test_custom_events_from_hooks_and_tools_reach_subscribers_and_the_log():
    def note(context: Context) -> None:
        context.emit(Noted("tool"))

    hooks = {"before_tool": lambda run: run.emit(Noted("hook"))}
    agent = Agent(ScriptedModel(call("note"), "Done"), tools=[note], hooks=hooks)
    session, heard = Session(agent, "s", "sqlite:///s.db"), []
    session.on_event(heard.append, Noted)
    await session.run("Go")
    stored = only(Noted, await Session(agent, "s", "sqlite:///s.db").events())
    assert [e.what for e in heard] == [e.what for e in stored] == ["hook", "tool"]


async def test_the_event_sink_gets_a_start_and_one_end_for_each_call():
    wishes = [SUM, call("add", a="x"), call("write", path="a"), call("nothing")]
    agent = Agent(ScriptedModel(wishes, "Done"), tools=[add, *Desk().tools], approval="read_only")
    sunk = []
    await agent.run("Go", event_sink=sunk.append)
    assert len(sunk) == 8
    for id in {event.call_id for event in sunk}:
        assert [e.type for e in sunk if e.call_id == id] == ["tool_started", "tool_ended"]


async def test_a_subscriber_that_raises_or_never_returns_breaks_no_run():
    session, release = Session(adder()), asyncio.Event()
    session.on_event(lambda event: 1 / 0)
    session.on_event(lambda event: release.wait())
    assert (await session.run("Go")).text == "5"
    release.set()


async def test_a_session_subclass_adds_context_and_tools_and_wraps_run():
    class Shop(Session):
        async def run(self, prompt, **options):
            self.add_system_context("The customer is Ann.")
            self.register_tools(add)
            return await super().run(prompt.upper(), **options)

    model = ScriptedModel(SUM, echo)
    assert (await Shop(Agent(model)).run("go")).text == "5"
    assert (model.requests[0].system, model.requests[0].messages[0].text) == (
        "The customer is Ann.",
        "GO",
    )


@pytest.mark.parametrize(
    ("effect", "error", "retries", "attempts"),
    [
        ("read", OSError, 2, 3),
        ("idempotent", OSError, 1, 2),
        ("read", OSError, 0, 1),
        ("once", OSError, 2, 1),
        ("once", NothingHappened, 2, 3),
        ("read", GoferError, 2, 1),
    ],
)
async def test_a_tool_is_tried_again_only_where_that_is_safe(
    effect, error, retries, attempts, monkeypatch
):
    monkeypatch.setattr(_retries, "FIRST_DELAY", 0)
    keys = []

    @tool(effect=effect)
    async def flaky(context: Context):
        keys.append(context.call_key)
        raise error("Down")

    agent = Agent(ScriptedModel(call("flaky"), echo), tools=[flaky])
    configure(max_tool_retries=retries)
    assert ends(await agent.run("Go")) == [("flaky", "failed")]
    assert keys == keys[:1] * attempts


async def test_a_rate_limit_makes_calls_wait():
    times = []

    @tool(effect="read")
    async def ping(n: int):
        times.append(asyncio.get_running_loop().time())

    model = ScriptedModel([call("ping", n=n) for n in range(5)], "Done")
    await Agent(model, tools=[ping], extensions=[RateLimit(2, 0.1)]).run("Go")
    assert times[4] - times[0] >= 0.15


async def test_a_rate_limit_spans_sessions_and_can_refuse_instead():
    limit = RateLimit(1, 3600, tools="add", wait=False)
    assert (await adder(extensions=[limit]).run("Go")).text == "5"
    assert "Try again in" in (await adder(extensions=[limit]).run("Go")).text
    other = Agent(
        ScriptedModel(call("read", path="a"), echo), tools=Desk().tools, extensions=[limit]
    )
    assert (await other.run("Go")).text == "contents"


async def test_a_rate_limit_shared_with_a_sub_agent_counts_each_call_once():
    limit = RateLimit(1, 3600, wait=False)
    child = adder(name="child", extensions=[limit])
    parent = Agent(ScriptedModel(call("child", task="Go"), echo), tools=[child], extensions=[limit])
    assert (await parent.run("Go")).text == "5"


@pytest.mark.parametrize("cycle", [[SUM], [call("missing")], [SUM, call("add", a=1, b=1)]])
async def test_three_identical_rounds_get_a_warning_and_the_fourth_a_stop(cycle):
    model = ScriptedModel(*cycle * 4, "Done")
    session = Session(Agent(model, tools=[add]))
    result = await session.run("Go")
    assert (result.status, len(model.requests)) == ("limit", 4 * len(cycle))
    assert "same calls 3 times" in model.requests[3 * len(cycle)].messages[-1].text
    assert len(only(ev.Feedback, result.events)) == 1
    assert (await session.run("Stop that")).text == "Done"


async def test_calls_whose_results_differ_or_with_work_between_are_no_repeats():
    ticks = iter(range(99))
    clock = tool(lambda: next(ticks), name="clock")
    steps = [call("clock")] * 6 + [step for n in range(6) for step in (SUM, call("add", a=n, b=9))]
    result = await Agent(ScriptedModel(*steps, "Done"), tools=[add, clock]).run("Go")
    assert (result.text, only(ev.Feedback, result.events)) == ("Done", [])


async def test_the_repeat_guard_can_be_turned_off():
    agent = Agent(ScriptedModel(*[SUM] * 9, "Done"), tools=[add], extensions=[RepeatGuard(None)])
    assert (await agent.run("Go")).text == "Done"


async def test_the_standard_logger_hears_of_each_step(caplog):
    with caplog.at_level(logging.INFO, "gofer"):
        await adder().run("Private words")
    assert "'add' completed" in caplog.text
    assert "10 tokens in" in caplog.text
    assert "Private words" not in caplog.text
    with caplog.at_level(logging.DEBUG, "gofer"):
        await adder().run("Go")
    assert '"arguments":{"a":2,"b":3}' in caplog.text


@pytest.mark.parametrize("verdict", [Denied("Not today."), ToolResult.failure("Not today.")])
async def test_a_refusal_that_a_hook_returns_denies_too(verdict):
    model = ScriptedModel(call("add", a=1, b=2), echo)
    agent = Agent(model, tools=[add], hooks={"before_tool": lambda: verdict})
    assert (await agent.run("Go")).text == "Denied: Not today."


@pytest.mark.parametrize("verdict", ["Not today", Denied, False])
async def test_every_way_to_say_no_denies(verdict):
    class Guard(Extension):
        async def check_tool(self, run, use):
            return verdict

    for guarded in (adder(hooks={"before_tool": lambda use: verdict}), adder(extensions=[Guard()])):
        assert (await guarded.run("Go")).text.startswith("Denied")


async def test_the_class_ask_asks_and_data_replaces_a_result():
    assert (await adder(hooks={"before_tool": lambda: Ask}).run("Go")).status == "waiting"
    result = await adder(hooks={"after_tool": lambda: {"sum": "hidden"}}).run("Go")
    assert result.text == '{"sum":"hidden"}'
