"""Retries, fallback, refusals and steering, on the vendors' own protocols."""

import asyncio
import base64
import logging
from dataclasses import dataclass

import pytest

from gofer import Agent, Budget, Evaluator, Media, Session, tool
from gofer import events as ev
from gofer.errors import BadRequest, Overloaded, ProviderError, QuotaSpent, Unreachable
from gofer.extensions import DefaultOptions
from gofer.testing import ScriptedModel, call
from tests.extensions.helpers import Desk, add, echo, ends, only
from tests.support.vendors import KEY, MODELS, Cut, HttpError, Stall, quota_spent
from tests.support.vendors import vendors as vendors

every_model = pytest.mark.parametrize("model", MODELS.values())
SUM = call("add", a=2, b=3)
PICTURE = Media("image/png", base64.b64decode("iVBORw0KGgoAAAANSUhEUg=="), name="a.png")
PDF = Media("application/pdf", b"%PDF-1.4", name="a.pdf")


@tool(effect="read")
def snap():
    return PICTURE


@every_model
async def test_a_stream_that_breaks_after_some_text_is_asked_again(vendors, model):
    vendors.script(Cut("Half"), "Whole")
    shown = ""
    async for event in Agent(model).stream("Go"):
        if isinstance(event, ev.TextDelta | ev.ReplyDiscarded):
            shown = shown + event.text if isinstance(event, ev.TextDelta) else ""
    assert (shown, event.text) == ("Whole", "Whole")


@pytest.mark.parametrize("step", [HttpError(500), Cut("Half")])
async def test_attempts_do_not_multiply(vendors, step):
    vendors.script(step, repeat=True)
    with pytest.raises(ProviderError):
        await Agent(MODELS["anthropic"]).run("Go", on_event=lambda event: None)
    assert len(vendors.requests) == 5


async def test_a_users_own_model_is_retried_only_on_passing_errors(vendors):
    assert (await Agent(ScriptedModel(Overloaded(), Unreachable(), "Hi")).run("Go")).text == "Hi"
    with pytest.raises(QuotaSpent):
        await Agent(ScriptedModel(QuotaSpent(), "Hi")).run("Go")


@pytest.mark.parametrize("second", [MODELS["anthropic"], MODELS["gemini"], MODELS["chat"]])
async def test_another_vendor_takes_over_in_mid_run_until_the_run_ends(vendors, second):
    vendors.script(SUM, quota_spent(), call("add", a=5, b=1), "6", "Back")
    session = Session(Agent(MODELS["responses"], tools=[add], fallback=[second]))
    assert (await session.run("Go")).text == "6"
    await session.run("Again")
    models = [reply.model for reply in only(ev.ModelReplied, await session.events())]
    assert models == [MODELS["responses"], second, second, MODELS["responses"]]
    assert (len(vendors.requests), vendors.refused) == (5, [])


async def test_when_the_whole_chain_fails_the_error_names_each_cause():
    agent = Agent(ScriptedModel(QuotaSpent("No credit")), fallback=ScriptedModel(BadRequest("Odd")))
    with pytest.raises(BadRequest, match=r"(?s)Odd.*No credit"):
        await agent.run("Go")


async def test_default_options_lie_under_an_agents_own_and_reach_sub_agents():
    child = Agent(low := ScriptedModel("Done"), name="child", options={"top_p": 1})
    defaults = DefaultOptions(temperature=0, top_p=0.5)
    top = ScriptedModel(call("child", task="Go"), echo)
    await Agent(top, tools=[child], options={"temperature": 1}, extensions=[defaults]).run("Go")
    assert top.requests[0].options == {"temperature": 1, "top_p": 0.5}
    assert low.requests[0].options == {"temperature": 0, "top_p": 1}


async def test_the_exact_request_can_be_seen_without_the_key(vendors, caplog):
    with caplog.at_level(logging.DEBUG, "gofer"):
        await Agent(MODELS["anthropic"]).run("Go")
    assert vendors.requests[0].raw.decode() in caplog.text
    assert KEY not in caplog.text


@every_model
async def test_images_and_pdfs_go_in_from_users_and_tools(vendors, model):
    vendors.script(call("snap"), "Seen")
    await Agent(model, tools=[snap]).run(["Look", PDF])
    assert vendors.requests[-1].media == [PDF.data, PICTURE.data]


@every_model
@pytest.mark.parametrize("from_tool", [True, False])
async def test_a_refused_image_is_left_out_once_and_for_all(vendors, model, from_tool):
    def picky(asked):
        return HttpError(400, "Could not process image") if asked.media else "No picture"

    vendors.script(*[call("snap")] * from_tool, picky, repeat=True)
    agent = Agent(model, tools=[snap])
    result = await Session(agent, "s", "sqlite:///s.db").run("Go" if from_tool else ["Go", PICTURE])
    assert result.text == "No picture"
    assert b"Could not process image" in vendors.requests[-1].raw
    await Session(agent, "s", "sqlite:///s.db").run("Go on")
    assert (len(vendors.requests), vendors.refused) == (3 + from_tool, [])


@every_model
async def test_a_refused_tool_result_leaves_the_session_usable(vendors, model):
    vendors.script(
        SUM, lambda a: HttpError(400, "Filtered") if "5" in a.results else "Fine", repeat=True
    )
    session = Session(Agent(model, tools=[add]))
    assert [(await session.run("Go")).text for _ in range(2)] == ["Fine", "Fine"]


async def test_a_request_that_is_bad_for_another_reason_changes_no_history():
    session = Session(
        Agent(ScriptedModel(call("snap"), BadRequest("Odd"), repeat=True), tools=[snap])
    )
    with pytest.raises(BadRequest, match="Odd"):
        await session.run("Go")
    assert (await session.messages())[-1].parts[0].media == (PICTURE,)


@every_model
async def test_cancel_stops_a_stream_and_the_session_goes_on(vendors, model):
    vendors.script(Stall("Half"), "Next")
    session = Session(Agent(model))
    session.on_event(lambda _: len(vendors.requests) == 1 and session.cancel(), ev.TextDelta)
    assert (await session.run("Go")).status == "cancelled"
    assert (await session.run("Again")).text == "Next"
    assert not vendors.refused


@every_model
async def test_cancel_stops_a_tool_and_the_next_request_pairs_every_call(vendors, model):
    async def hang():
        asyncio.get_running_loop().call_soon(lambda: asyncio.ensure_future(session.cancel()))
        await asyncio.Event().wait()

    vendors.script([call("hang"), SUM], "Next")
    session = Session(Agent(model, tools=[hang, add]))
    assert ends(await session.run("Go")) == [("hang", "cancelled"), ("add", "cancelled")]
    assert (await session.run("Again")).text == "Next"
    assert len(vendors.requests[-1].results) == 2


@every_model
async def test_a_message_sent_during_a_run_reaches_the_next_turn(vendors, model):
    async def work():
        await session.send("Use French")

    vendors.script(call("work"), lambda asked: asked.prompt)
    session = Session(Agent(model, tools=[work]))
    assert (await session.run("Go")).text == "Use French"


@every_model
async def test_an_approval_a_hook_and_a_budget_work_together(vendors, model):
    vendors.script(call("refund", order="7", cents=900), lambda asked: asked.results[-1])
    hooks = {"before_tool": lambda use: {**use.arguments, "cents": 500}}
    agent = Agent(model, tools=(desk := Desk()).tools, hooks=hooks, budget=Budget(usd=1))
    session = Session(agent)
    await session.approve((await session.run("Go")).pending[0].id)
    result = await session.resume()
    assert (result.text, desk.done) == ("paid", [("7", 500)])
    assert 0 < result.cost < 0.01


@every_model
async def test_the_repeat_guards_warning_is_a_valid_request(vendors, model):
    vendors.script(SUM, repeat=True)
    assert (await Agent(model, tools=[add]).run("Go")).status == "limit"
    assert "same calls" in vendors.requests[-1].prompt


@dataclass
class Total:
    value: int
    note: str | None = None


@every_model
@pytest.mark.parametrize("tools", [[], [add]])
async def test_a_typed_answer_is_judged(vendors, model, tools):
    verdict = '{"scores": {"right": 2}, "feedback": "", "block": false}'
    vendors.script("Five", '{"value": 5}', verdict)
    judge = Evaluator(rubric={"right": 1})
    result = await Agent(model, tools=tools, output=Total, extensions=[judge]).run("Go")
    assert (result.output, result.evaluation.verdict) == (Total(5), "accepted")
    assert not vendors.refused
    assert vendors.requests[0].schema or "value" in vendors.requests[0].system
