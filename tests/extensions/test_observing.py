import json
import os
from pathlib import Path

import pytest

from gofer import Agent, Evaluator, GoferError, Media, Session, tool
from gofer.errors import AuthError, UsageError
from gofer.extensions import Audit
from gofer.testing import ScriptedModel, call
from tests.extensions.helpers import Desk, add, echo
from tests.support import needs


def audited():
    return [json.loads(line) for line in Path("logs/audit.jsonl").read_text().splitlines()]


async def test_the_audit_log_has_every_event_once_and_who_approved():
    model = ScriptedModel(call("refund", order="7"), "Done")
    agent = Agent(model, tools=Desk().tools, extensions=[Audit("logs/audit.jsonl")])
    waiting = await Session(agent, "s", "sqlite:///s.db", user="cal").run("Go")
    await Session(None, "s", "sqlite:///s.db").approve(waiting.pending[0].id, by="ann")
    await (session := Session(agent, "s", "sqlite:///s.db")).resume()
    events = [line["event"] for line in audited()]
    assert [e["seq"] for e in events] == [e.seq for e in await session.events()]
    assert [e["by"] for e in events if e["type"] == "call_answered"] == ["ann"]
    assert {(line["session"], line["user"]) for line in audited()} == {("s", "cal")}
    assert os.stat("logs/audit.jsonl").st_mode & 0o077 == 0


async def test_the_audit_log_holds_no_secret_and_no_picture(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-shop-0123456789")
    login = tool(lambda note, password: "In", name="login")
    wish = call("login", note="sk-shop-0123456789", password="hunter2")
    agent = Agent(
        ScriptedModel(wish, "Done"), tools=[login], extensions=[Audit("logs/audit.jsonl")]
    )
    await agent.run(["Look", Media("image/png", b"pixels" * 999)])
    text = json.dumps(audited())
    assert '"note": "[secret]", "password": "[secret]"' in text
    assert "sk-shop" not in text and "hunter2" not in text and len(text) < 4000


async def test_a_sub_agent_is_audited_once():
    audit = Audit("logs/audit.jsonl")
    child = Agent(ScriptedModel("Done"), name="child", extensions=[audit])
    await Agent(
        ScriptedModel(call("child", task="Go"), echo), tools=[child], extensions=[audit]
    ).run("Go")
    assert [line["event"]["seq"] for line in audited() if line["agent"] == "child"] == [
        1,
        2,
        3,
        4,
        5,
    ]


async def test_a_run_that_cannot_be_audited_does_not_begin():
    Path("logs").write_text("")
    model = ScriptedModel("Done")
    with pytest.raises(UsageError, match="Cannot write the audit log"):
        await Agent(model, extensions=[Audit("logs/audit.jsonl")]).run("Go")
    assert not model.requests


@pytest.fixture
def traced():
    needs.module("opentelemetry.sdk")
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from gofer.extensions import Tracing

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return Tracing(provider), exporter.get_finished_spans


async def test_spans_nest_and_keep_to_the_genai_conventions(traced):
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

    tracing, finished = traced
    child = Agent(ScriptedModel(call("add", a=1, b=2), echo), name="child", tools=[add])
    model = ScriptedModel(call("child", task="Private words"), echo)
    model.name = "gemini:flash"
    await Agent(model, name="top", tools=[child], extensions=[tracing]).run("Private words")
    names = {span.context.span_id: span.name for span in finished()}
    assert {(span.name, span.parent and names[span.parent.span_id]) for span in finished()} == {
        ("invoke_agent top", None),
        ("chat flash", "invoke_agent top"),
        ("execute_tool child", "invoke_agent top"),
        ("invoke_agent child", "execute_tool child"),
        ("chat scripted", "invoke_agent child"),
        ("execute_tool add", "invoke_agent child"),
    }
    chat = finished()[0].attributes
    assert (chat["gen_ai.provider.name"], chat["gen_ai.usage.input_tokens"]) == ("gcp.gemini", 10)
    used = {key for span in finished() for key in span.attributes if key.startswith("gen_ai")}
    assert used <= {v for v in vars(gen_ai_attributes).values() if isinstance(v, str)}
    assert not any("Private" in span.to_json() for span in finished())


async def test_a_failure_marks_its_spans(traced):
    tracing, finished = traced
    with pytest.raises(GoferError):
        await Agent(ScriptedModel(AuthError("No")), extensions=[tracing]).run("Go")
    assert [span.attributes["error.type"] for span in finished()] == ["AuthError", "failed"]
    assert not any(span.status.is_ok for span in finished())


async def test_a_judge_has_a_span(traced):
    tracing, finished = traced
    judge = ScriptedModel("Fine")
    judge.name = "openai:judge"
    await Agent(ScriptedModel("Hi"), extensions=[tracing, Evaluator(judge)]).run("Go")
    assert [span.name for span in finished()] == ["chat scripted", "chat judge", "invoke_agent"]
