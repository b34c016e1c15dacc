"""What vendors really refuse or send, and a run that comes through it."""

import json

import pytest
from aiohttp import web

import gofer
from gofer import Agent, Media, Message, Request, Session, tool
from gofer._util.http import proxy_for
from gofer.errors import BadRequest, ProviderError, Unreachable
from gofer.testing import ScriptedModel, call

PICTURE = Media("image/png", b"pixels", name="photo.png")
AUDIO = Media("audio/mpeg", b"sound", name="note.mp3")


@tool(effect="read")
def logs() -> str:
    """The log."""
    return "a line of the log\n" * 20_000


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "No."),
        (403, "Your plan has no vision."),
        (404, "No endpoints found."),
        (413, "Too large."),
        (422, "No."),
        (500, "Internal error."),
        (503, "Cannot read the image."),
    ],
)
async def test_a_refused_image_never_spoils_a_session(server, status, message):
    server.refuse(lambda seen: b"image_url" in seen.raw, message, status)
    session = Session(Agent("together:plain"))
    assert (await session.run(["What is this?", PICTURE])).text == "OK"
    asked = len(server.seen)
    assert (await session.run("Go on.")).text == "OK"
    assert len(server.seen) == asked + 1 and b"refused the file photo.png" in server.seen[-1].raw


@pytest.mark.parametrize("status", [401, 404, 429, 500, 503])
async def test_an_outage_costs_no_image(server, status):
    server.refuse(lambda seen: True, "Down.", status)
    session = Session(Agent(gofer.model("together:plain", api_key="made-up-key")))
    with pytest.raises(ProviderError):
        await session.run(["What is this?", PICTURE])
    server.script()
    await session.run("Again.")
    assert b"image_url" in server.seen[-1].raw


@pytest.mark.parametrize(
    ("name", "block"),
    [
        ("openai-chat:gpt-audio", '"input_audio":{"data":"c291bmQ=","format":"mp3"}'),
        ("mistral:voxtral-small-latest", '"input_audio":"c291bmQ="'),
        ("gemini:", '"inlineData":{"mimeType":"audio/mpeg","data":"c291bmQ="}'),
        ("gpt-6.3-astra", '"input_audio":{"data":"c291bmQ=","format":"mp3"}'),
        ("sonnet", "takes no audio"),
        ("openai:", "openai-chat:gpt-audio"),
    ],
)
async def test_audio_goes_in_or_the_model_is_told_why_not(server, name, block):
    await Agent(name).run(["Listen.", AUDIO])
    assert [block in seen.raw.decode() for seen in server.seen] == [True]


async def test_a_model_alone_refuses_audio_that_it_cannot_take(server, tmp_path):
    (tmp_path / "Note.WAV").write_bytes(b"sound")
    with pytest.raises(BadRequest, match=r"Note\.WAV"):
        await gofer.model("sonnet").complete([Message.user(Media.from_file("Note.WAV"))])


async def test_the_tools_and_the_cache_key_stay_the_same_through_a_session(vendors, model):
    vendors.script(call("logs"), "Long.", "Yes.", "Other.")
    session = Session(agent := Agent(model, tools=[logs]))
    await session.run("Why?")
    await Session(agent, session.id, session.store).run("Sure?")
    await agent.run("Why?")
    bodies = [asked.body for asked in vendors.requests]
    assert "read_result" in vendors.requests[1].results[0]
    assert all(body["tools"] == bodies[0]["tools"] for body in bodies)
    keys = [body.get("prompt_cache_key") for body in bodies]
    assert len(set(keys[:3])) == 1 and (keys[0] != keys[3]) == ("gpt" in model.name)


async def test_the_tools_stay_the_same_for_a_model_of_ones_own():
    script = ScriptedModel(call("logs"), "Long.")

    class Own(gofer.Model):
        async def complete(self, prompt):
            return await script.complete(prompt)

    await Agent(Own(), tools=[logs]).run("Why?")
    listed = [[spec.name for spec in request.tools] for request in script.requests]
    assert listed == [["logs", "read_result"]] * 2


async def test_a_short_conversation_is_not_compacted_on_request():
    session = Session(Agent(model := ScriptedModel("Words. " * 20, repeat=True)))
    for text in ("My name is Ada.", "What is my name?"):
        await session.run(text)
    before = await session.messages()
    await session.compact()
    assert await session.messages() == before and len(model.requests) == 2


async def test_an_agent_with_no_tools_gains_none_by_compacting(server):
    gofer.configure(providers={"together": {"context_window": 2000}})
    session = Session(Agent("together:plain"))
    for _ in range(8):
        await session.run("Words. " * 200)
    assert any(event.type == "compacted" for event in await session.events())
    assert not any("tools" in seen.body for seen in server.seen)


@pytest.mark.parametrize(
    ("name", "header"), [("xai:", "x-grok-conv-id"), ("fireworks:any", "x-session-affinity")]
)
async def test_the_cache_key_is_a_header_where_the_vendor_wants_one(server, name, header):
    for id in ("first", "Zoë:1"):
        await Session(Agent(name), id).run("Hi")
    first, second = [seen.headers[header] for seen in server.seen]
    assert first == "first" and second.isalnum() and second.isascii()


async def test_a_server_that_refuses_the_cache_key_gets_none(server):
    server.refuse(lambda seen: "prompt_cache_key" in seen.body, "Unknown: prompt_cache_key")
    assert (await Agent("openai-chat:mine").run("Hi")).text == "OK"


async def test_an_empty_reply_is_asked_for_again_but_not_for_ever():
    class Own(gofer.Model):
        def __init__(self, script):
            self.complete = script.complete

    assert (await Agent(Own(ScriptedModel("", " \n", "Here."))).run("Hi")).text == "Here."
    model = ScriptedModel("", repeat=True)
    session = Session(Agent(Own(model)))
    for asked in (3, 6):
        with pytest.raises(ProviderError, match="3 empty replies"):
            await session.run("Hi")
        assert len(model.requests) == asked


async def test_geminis_invalid_call_is_tried_again(server):
    server.script({"candidates": [{"finishReason": "UNEXPECTED_TOOL_CALL"}]})
    assert (await gofer.model("gemini:").complete("Hi")).text == "OK"


@pytest.mark.parametrize(
    ("name", "body", "reason"),
    [
        (
            "sonnet",
            {"content": [], "stop_reason": "refusal", "stop_details": {"explanation": "Exploit."}},
            "Exploit.",
        ),
        ("gemini:", {"promptFeedback": {"blockReason": "SAFETY"}}, "SAFETY"),
        ("groq:", {"choices": [{"finish_reason": "content_filter"}]}, "content filter"),
    ],
)
async def test_a_refusal_keeps_its_reason(server, name, body, reason):
    server.script(body, body)
    result = await Agent(name).run("Hi")
    assert result.reason == "refusal" and reason in result.text
    shown = [event.text async for event in Agent(name).stream("Hi") if event.type == "text_delta"]
    assert "".join(shown) == result.text


async def test_a_retry_is_announced_and_no_retries_means_none(server):
    def cut(_):
        text = 'data: {"choices": [{"delta": {"content": "Hel"}}]}\n\n'
        return web.Response(text=text, content_type="text/event-stream")

    server.script((503, {"error": {"message": "Busy."}}), cut(None))
    events = [event async for event in Agent("groq:").stream("Hi")]
    reasons = [event.reason for event in events if event.type == "model_retrying"]
    assert len(reasons) == 2 and "Busy." in reasons[0] and "ended early" in reasons[1]
    gofer.configure(providers={"groq": {"retries": 0}})
    server.seen, server.rule = [], cut
    with pytest.raises(Unreachable):
        [event async for event in Agent("groq:").stream("Hi")]
    assert len(server.seen) == 1


@pytest.mark.parametrize("name", ["gpt-6.2-sol", "openai-chat:gpt-5.2"])
async def test_openai_gets_schemas_in_the_form_that_it_takes(server, name):
    class Spec:
        name, description = "pin", ""
        input_schema = {
            "not": {"required": ["x"]},
            "properties": {
                "at": {"type": "array", "prefixItems": [{"type": "number"}] * 2, "items": False},
                "rows": {"type": "array", "items": {"type": ["array", "null"]}},
            },
        }

    level = {"$ref": "#/$defs/L", "description": "High for outages."}
    schema = {"type": "object", "properties": {"level": level}, "$defs": {"L": {"enum": [1]}}}
    await gofer.model(name).complete(Request([Message.user("a")], "", [Spec], {}, schema))
    [sent] = server.seen[0].body["tools"]
    parameters = sent.get("function", sent)["parameters"]
    assert "not" not in parameters and parameters["properties"]["at"]["items"] == {"type": "number"}
    assert parameters["properties"]["rows"]["items"]["items"] == {}
    assert b'{"anyOf":[{"$ref":"#/$defs/L"}],"description":"High for' in server.seen[0].raw


async def test_openrouters_own_cost_counts_and_a_budget_can_start(server):
    usage = {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}
    server.rule = lambda seen: {**server.plain_answer(seen), "usage": usage}
    result = await Agent(provider="openrouter", budget=gofer.Budget(usd=1)).run("Hi")
    assert result.cost == pytest.approx(0.21)


async def test_an_hour_of_cache_is_asked_for_on_every_marker_and_priced(server):
    split = {"ephemeral_1h_input_tokens": 1000}
    usage = {"cache_creation_input_tokens": 3000, "cache_creation": split}
    server.rule = lambda seen: {**server.plain_answer(seen), "usage": usage}
    options = {"cache_control": {"ttl": "1h"}}
    result = await Agent("sonnet", instructions="Be brief.", options=options).run("Hi")
    assert server.seen[0].raw.count(b'{"type":"ephemeral","ttl":"1h"}') == 2
    assert result.cost == pytest.approx((2000 * 2.5 + 1000 * 4) / 1e6)
    await Agent("sonnet", instructions="Be brief.", options={"cache_control": None}).run("Hi")
    assert b"cache_control" not in server.seen[1].raw


async def test_deepseek_and_mistral_get_their_own_forms(server):
    pdf = Media("application/pdf", b"%PDF")
    history = [Message.user("a"), Message.assistant("b"), Message.user(["c", pdf])]
    await gofer.model("deepseek:").complete(history)
    await gofer.model("mistral:").complete(history)
    assert server.seen[0].body["messages"][1]["reasoning_content"] == ""
    assert '"document_url": "data:application/pdf' in json.dumps(server.seen[1].body)


@pytest.mark.parametrize(
    ("host", "direct"),
    [("10.1.2.3:80", True), ("[fd00::5]", True), ("11.1.2.3", False), ("a.example", False)],
)
def test_no_proxy_takes_ranges(monkeypatch, host, direct):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "b.example, 10.0.0.1/8,fd00::/8")
    assert (proxy_for(f"http://{host}/v1") is None) == direct
