"""What spans tell an operator: who, at what cost, and what was said."""

import json

import pytest

from gofer import Agent, Context, Media, Message, Reply, Session, Usage, configure, workflow
from gofer.testing import ScriptedModel, call
from tests.support import needs

SECRET = "sk-4fT9qLm2Xr7Bz0Vn"


@pytest.fixture
def traced():
    needs.module("opentelemetry.sdk")
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from gofer.extensions import Tracing

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return lambda **options: [Tracing(provider, **options)], exporter.get_finished_spans


def priced(part):
    return Reply(Message("assistant", [part], "openai:priced"), usage=Usage(10**6, 0))


async def test_spans_carry_the_user_and_the_cost(traced):
    tracing, finished = traced
    configure(prices={"openai:priced": {"input": 2, "output": 0}})
    helper = Agent(ScriptedModel(priced("Found")), name="helper")
    model = ScriptedModel(priced(call("helper", task="Find")), priced("Done"))
    agent = Agent(model, name="top", tools=[helper], extensions=tracing())
    await Session(agent, user="ann").run("Go")
    spans = [span.attributes for span in finished()]
    assert {span["user.id"] for span in spans} == {"ann"}
    assert [s["gen_ai.usage.cost"] for s in spans if "gen_ai.usage.cost" in s] == [2, 2, 2]
    assert [s["gofer.cost"] for s in spans if "gofer.cost" in s] == [2, 6]


async def test_content_is_there_if_asked_and_holds_no_secret(traced, monkeypatch):
    tracing, finished = traced
    monkeypatch.setenv("SHOP_TOKEN", SECRET)

    def log_in(name: str, password: str):
        return f"Welcome \ud800, {SECRET}"

    model = ScriptedModel(call("log_in", name="ann", password="hunter2"), "Done")
    agent = Agent(model, instructions="Be brief.", tools=[log_in], extensions=tracing(content=True))
    await agent.run(["Log in", Media("image/png", b"PIXELS")])
    _, used, last, _ = (span.attributes for span in finished())
    assert json.loads(used["gen_ai.tool.call.arguments"]) == {"name": "ann", "password": "[secret]"}
    assert used["gen_ai.tool.call.result"] == "Welcome ?, [secret]"
    assert json.loads(last["gen_ai.system_instructions"])[0]["content"].startswith("Be brief.")
    asked = json.loads(last["gen_ai.input.messages"])
    kinds = [part["type"] for message in asked for part in message["parts"]]
    assert kinds == ["text", "media", "tool_call", "tool_call_response"]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "Done"}],
            "finish_reason": "stop",
        }
    ]
    for private in (SECRET, "hunter2", "PIXELS", "UElYRUxT"):
        assert not any(private in span.to_json() for span in finished())


def tree(spans):
    names = {span.context.span_id: span.name for span in spans}
    return {(span.name, span.parent and names[span.parent.span_id]) for span in spans}


async def test_steps_lie_inside_their_workflow(traced):
    tracing, finished = traced
    writer = Agent(ScriptedModel("Dear customer"), name="writer")

    def send(text: str) -> str:
        return "Sent"

    @workflow
    async def onboard(customer: str, context: Context) -> str:
        return await context.call(send, text=await context.call(writer, customer))

    await Agent(workflow=onboard, extensions=tracing()).run("acme")
    assert tree(finished()) == {
        ("invoke_workflow onboard", None),
        ("execute_tool onboard", "invoke_workflow onboard"),
        ("execute_tool writer", "execute_tool onboard"),
        ("invoke_agent writer", "execute_tool writer"),
        ("chat scripted", "invoke_agent writer"),
        ("execute_tool send", "execute_tool onboard"),
    }
    assert sum("gofer.step" in span.attributes for span in finished()) == 2


async def test_a_handoff_stays_in_its_trace_and_the_next_message_begins_another(traced):
    tracing, finished = traced
    billing = Agent(ScriptedModel("Refunded", "Welcome"), name="billing")
    model = ScriptedModel(call("transfer_to_billing"))
    session = Session(Agent(model, name="triage", handoffs=[billing], extensions=tracing()))
    await session.run("Refund me")
    first = finished()
    assert ("invoke_agent billing", "invoke_agent triage") in tree(first)
    assert "billing" in [span.attributes.get("gofer.handoff.to") for span in first]
    await session.run("Thanks")
    assert ("invoke_agent billing", None) in tree(finished()[len(first) :])
