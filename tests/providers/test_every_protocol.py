"""What all four protocols must do alike, against stand-ins that refuse what the vendors refuse."""

import asyncio
import gc
import json
import random
import weakref
from types import SimpleNamespace

import pytest

import gofer
from gofer import Agent, Media, Message, Reply, Request, Session, Usage, tool
from gofer.errors import BadRequest, UsageError
from gofer.messages import Thinking, ToolCall, ToolOutput
from gofer.providers._live_check import check_live
from gofer.stores import MemoryStore
from gofer.testing import call
from tests.support.vendors import MODELS, HttpError

PNG = Media("image/png", b"\x89PNG-pixels")
PDF = Media("application/pdf", b"%PDF-pages", name="report.pdf")
POINT = {"type": "object", "properties": {"x": {"type": "integer", "minimum": 0}}}


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add."""
    return a + b


def spec(name="f", schema=POINT):
    return SimpleNamespace(name=name, description="Does it.", input_schema=schema)


async def streamed(model, prompt):
    return [item async for item in model.stream(prompt)][-1]


@pytest.fixture(params=["complete", "stream"])
def ask(request, model):
    return model.complete if request.param == "complete" else lambda prompt: streamed(model, prompt)


def answered(question, reply, text="done", **more):
    outputs = [ToolOutput(c.id, c.name, text, **more) for c in reply.tool_calls]
    return [question, reply.message, Message("tool", outputs)]


async def test_a_reply_has_its_text_thinking_calls_and_usage(vendors, model, ask):
    usage = Usage(100, 20, cached_tokens=60)
    calls = [call("f", x=1), call("f", x=2)]
    vendors.script(Reply.of(Thinking("Let me see."), "Hé 🙂 there.", *calls, usage=usage))
    reply = await ask(Request([Message.user("Hi")], "Be brief.", [spec()]))
    assert (reply.text, reply.thinking, reply.usage) == ("Hé 🙂 there.", "Let me see.", usage)
    assert [c.arguments for c in reply.tool_calls] == [{"x": 1}, {"x": 2}]
    assert len({c.id for c in reply.tool_calls} - {""}) == 2
    assert (reply.stop_reason, reply.message.origin) == ("tool_calls", model.name)
    asked = vendors.requests[0]
    assert (asked.system, asked.prompt, asked.tools) == ("Be brief.", "Hi", {"f": POINT})


async def test_deltas_come_one_by_one_before_the_reply(vendors, model):
    vendors.script([Thinking("Hm, so"), "One two"])
    *deltas, _ = [item async for item in model.stream("Hi")]
    assert [(delta.type, delta.text) for delta in deltas] == [
        ("thinking_delta", "Hm, "),
        ("thinking_delta", "so"),
        ("text_delta", "One "),
        ("text_delta", "two"),
    ]


@pytest.mark.parametrize("reason", ["end", "length", "refusal"])
async def test_the_stop_reason_is_neutral(vendors, ask, reason):
    vendors.script(Reply(Message.assistant("So"), reason))
    assert (await ask("Hi")).stop_reason == reason


async def test_complete_streams_only_when_the_reply_may_be_slow(vendors, model):
    await model.complete("Hi")
    await model.complete(Request([Message.user("Hi")], options={"thinking": "high"}))
    assert [asked.stream for asked in vendors.requests] == [False, True]


@pytest.mark.parametrize("last", [call("f", x=1), "An answer."])
async def test_a_signature_goes_back_to_its_model(vendors, ask, last):
    vendors.script([Thinking("Let me see."), last], "OK")
    question = Message.user("Hi")
    history = answered(question, await ask([question]))
    await ask([*history, Message.user("Go on.")])
    assert len(vendors.requests[1].signatures) == 1
    assert not vendors.refused


@pytest.mark.parametrize("other", MODELS)
async def test_a_session_goes_on_with_another_model(vendors, protocol, other):
    odd_id = "functions.add:0|" + "x" * 80
    vendors.script([Thinking("Private."), ToolCall(odd_id, "add", {"a": 1, "b": 2})], "3", "Sure.")
    store = MemoryStore()
    await Session(Agent(model=MODELS[protocol], tools=[add]), id="s", store=store).run("1 + 2?")
    result = await Session(Agent(model=MODELS[other], tools=[add]), id="s", store=store).run(
        "Sure?"
    )
    asked = vendors.requests[-1]
    assert (result.text, asked.results, vendors.refused) == ("Sure.", ["3"], [])
    assert (b"Private." in asked.raw) == bool(asked.signatures) == (protocol == other)


async def test_signatures_that_the_vendor_no_longer_accepts_are_left_out(vendors, ask):
    question = Message.user("Hi")
    vendors.script([Thinking("Hm."), call("f", x=1)])
    history = answered(question, await ask([question]))
    vendors.script(HttpError(400, "Invalid `signature` in `thinking` block."), "OK", "OK")
    await ask(history)
    await ask(history)
    assert [len(asked.signatures) for asked in vendors.requests] == [0, 1, 0, 0]

    vendors.script(HttpError(400, "Invalid `signature` in `thinking` block."), repeat=True)
    with pytest.raises(BadRequest):
        await ask(history)


@pytest.mark.parametrize("protocol", ["anthropic", "chat", "gemini"])  # GPT-5 is known to take none
async def test_a_temperature_that_the_model_does_not_take_is_left_out(vendors, ask, caplog):
    request = Request([Message.user("Hi")], options={"temperature": 0})
    vendors.script(HttpError(400, "`temperature` is deprecated for this model."), "OK", "OK")
    await ask(request)
    await ask(request)
    assert [b"temperature" in asked.raw for asked in vendors.requests] == [True, False, False]
    assert "takes no temperature" in caplog.text


async def test_a_model_that_always_uses_one_call_id_gets_each_result(vendors, model):
    steps = [ToolCall("call_0", "add", {"a": n, "b": 1}) for n in range(3)]
    vendors.script(steps[0], steps[1:], "Done.")
    await Agent(model=model, tools=[add]).run("Count.")
    assert vendors.requests[-1].results == ["1", "2", "3"]


@pytest.mark.parametrize("name", ["files.read", "x" * 100, "1st", "größe", "a b"])
async def test_a_tool_name_is_adapted_and_mapped_back(vendors, ask, name):
    tools = [spec(name), spec(name + "?")]
    vendors.script(lambda asked: [call(wire, x=1) for wire in asked.tools], "OK")
    question = Message.user("Hi")
    reply = await ask(Request([question], tools=tools, options={"tool_choice": name}))
    assert [c.name for c in reply.tool_calls] == [name, name + "?"]
    await ask(Request(answered(question, reply), tools=tools))
    first, second = vendors.requests
    assert [wire for wire, _ in second.calls] == list(first.tools)
    assert first.raw.count(next(iter(first.tools)).encode()) == 2  # the tool and the choice


async def test_schemas_with_references_branches_or_nothing_are_accepted(vendors, model):
    children = {"type": "array", "items": {"$ref": "#/$defs/Node"}}
    node = {"type": "object", "properties": {"const": {"const": 1}, "children": children}}
    schemas = {
        "tree": {"$schema": "x", "$ref": "#/$defs/Node", "$defs": {"Node": node}},
        "either": {"oneOf": [POINT, {"properties": {"y": {"type": "string"}}}]},
        "bare": {},
    }
    before = json.dumps(schemas)
    await model.complete(Request([Message.user("Hi")], tools=[spec(*s) for s in schemas.items()]))
    sent = {name: set(schema["properties"]) for name, schema in vendors.requests[0].tools.items()}
    assert sent == {"tree": {"const", "children"}, "either": {"x", "y"}, "bare": set()}
    assert json.dumps(schemas) == before


async def test_a_tool_that_changes_is_described_anew(vendors, model):
    changing = spec()
    await model.complete(Request([Message.user("Hi")], tools=[changing]))
    changing.description = "Does more."
    await model.complete(Request([Message.user("Hi")], tools=[changing]))
    assert b"Does more." in vendors.requests[1].raw


@pytest.mark.parametrize("arguments", ["", "null", " ", "{}", '"{}"'])
async def test_no_arguments_are_an_empty_object(vendors, ask, arguments):
    vendors.script(ToolCall("", "f", arguments))
    [made] = (await ask("Hi")).tool_calls
    assert (made.arguments, made.error) == ({}, None)


@pytest.mark.parametrize("arguments", ['{"a": 1, "b', "[1, 2]", "{'a': 1}", "[" * 5000])
async def test_malformed_arguments_run_nothing_and_the_model_is_told(vendors, model, arguments):
    vendors.script(ToolCall("", "add", arguments), "Sorry.")
    assert (await Agent(model=model, tools=[add]).run("Hi")).text == "Sorry."
    assert "not one valid JSON object" in vendors.requests[1].results[0]


async def test_a_call_that_the_token_limit_cut_does_not_run(vendors, model):
    vendors.script(Reply(Message.assistant(call("add", a=1, b=2)), "length"), "Sorry.")
    await Agent(model=model, tools=[add]).run("Hi")
    assert "token limit" in vendors.requests[1].results[0]


async def test_images_and_pdfs_go_in_from_users_and_from_tools(vendors, model):
    linked = Media("image/png", url="https://example.com/a.png")
    question = Message.user(["Look.", PNG, PDF, linked])
    vendors.script([call("f"), call("f")], "OK")
    reply = await model.complete([question])
    await model.complete([*answered(question, reply, "", media=(PNG, PDF)), Message.user("Well?")])
    assert vendors.requests[1].media == [PNG.data, PDF.data, linked.url, *[PNG.data, PDF.data] * 2]


async def test_empty_and_repeated_turns_are_made_valid(vendors, model):
    only_thought = Message("assistant", (Thinking("Hm."),), model.name)
    history = [
        Message("system", "Be brief."),
        Message.assistant("Welcome."),
        Message.assistant(ToolCall("a", "f", {})),
        Message("tool", [ToolOutput("a", "f", "", is_error=True)]),
        *[Message.user("One."), Message.assistant(), Message.user(["", "Two."]), only_thought],
        *[Message.assistant(" \n"), Message.user(""), Message.user("Three.")],
    ]
    await model.complete(history)
    await model.complete(history)
    first, second = vendors.requests
    said = " ".join(text for role, text in first.texts if role == "user").split()
    assert (first.system, said[-3:], first.raw) == (
        "Be brief.",
        ["One.", "Two.", "Three."],
        second.raw,
    )


@pytest.mark.parametrize("prompt", ["", " ", [], [{"role": "user", "content": "Hi"}], None, 3])
async def test_a_prompt_that_is_none_is_refused_before_it_is_sent(vendors, model, prompt):
    with pytest.raises(UsageError, match="prompt"):
        await model.complete(prompt)
    assert not vendors.requests


async def test_lone_surrogates_are_replaced(vendors, model):
    bad = "a\udc80b"
    used = Message.assistant(ToolCall(bad, bad, {bad: [bad]}))
    history = [Message.user(bad), used, Message("tool", [ToolOutput(bad, bad, bad)])]
    await model.complete(Request(history, bad, [spec(bad)]))
    asked = vendors.requests[0]
    assert asked.system == asked.prompt == asked.results[0] == "a\ufffdb"


async def test_each_request_begins_with_the_history_of_the_one_before(vendors, model, protocol):
    vendors.script(*[[Thinking("Hm."), call("add", a=n, b=1)] for n in range(50)], "Done.")
    await Agent(model=model, instructions="Count.", tools=[add], max_turns=60).run("Go.")
    bodies = [asked.raw for asked in vendors.requests]
    assert len(bodies) == 51
    for before, after, asked in zip(bodies, bodies[1:], vendors.requests, strict=False):
        key = {"responses": "input", "gemini": "contents"}.get(protocol, "messages")
        history = json.dumps(asked.body[key], separators=(",", ":")).encode()
        assert after.startswith(before[: before.index(history) + len(history) - 1])
    assert bodies[-1].count(b"cache_control") == (2 if protocol == "anthropic" else 0)


async def test_neutral_options_get_each_vendors_names(vendors, model, protocol):
    options = {"temperature": 0.5, "max_tokens": 9000, "thinking": "low", "tool_choice": "required"}
    await model.complete(Request([Message.user("Hi")], tools=[spec()], options=options))
    common = {"temperature": 0.5, "tool_choice": "required"}
    thoughts = {"includeThoughts": True, "thinkingLevel": "LOW"}
    expected = {
        "chat": {**common, "max_tokens": 9000},  # this model does not think
        "responses": {
            "tool_choice": "required",
            "max_output_tokens": 9000,
            "reasoning": {"effort": "low", "summary": "auto"},
        },
        "anthropic": {
            "max_tokens": 9000,
            "thinking": {"type": "enabled", "budget_tokens": 2048},
            "tool_choice": {"type": "any"},
        },
        "gemini": {
            "generationConfig": {
                "temperature": 0.5,
                "maxOutputTokens": 9000,
                "thinkingConfig": thoughts,
            },
            "toolConfig": {"functionCallingConfig": {"mode": "ANY"}},
        },
    }[protocol]
    assert {key: vendors.requests[0].body[key] for key in expected} == expected


@pytest.mark.parametrize("thinking", [True, False, 0, 1, 100_000, "high", "minimal", None])
async def test_every_form_of_thinking_is_accepted(vendors, model, thinking):
    options = {"thinking": thinking, "tool_choice": "auto", "max_tokens": None}
    assert (await model.complete(Request([Message.user("Hi")], options=options))).text == "OK"


async def test_other_options_pass_through(vendors, model):
    with pytest.raises(BadRequest, match=r"Unknown parameter.*colour"):
        await model.complete(Request([Message.user("Hi")], options={"colour": "red"}))


async def test_an_answers_schema_is_enforced_by_the_vendor_beside_tools(vendors, model):
    schema = {"type": "object", "properties": {"at": {"$ref": "#/$defs/P"}}, "$defs": {"P": POINT}}
    await model.complete(Request([Message.user("Hi")], tools=[spec()], output_schema=schema))
    asked = vendors.requests[0]
    assert model.native_output
    assert (list(asked.schema["properties"]), asked.system) == (["at"], "")
    assert "minimum" in json.dumps(asked.schema)


async def test_a_schema_that_cannot_be_enforced_is_asked_for_in_words(vendors, model):
    schema = {"type": "object", "additionalProperties": {"$ref": "#"}}
    await model.complete(Request([Message.user("Hi")], output_schema=schema))
    assert vendors.requests[0].schema is None
    assert '"additionalProperties":{"$ref":"#"}' in vendors.requests[0].system


async def test_a_large_request_arrives_whole(vendors, model, recwarn):
    await model.complete("x" * 3_000_000)
    assert len(vendors.requests[0].prompt) == 3_000_000
    assert not [w for w in recwarn if "large body" in str(w.message)]


async def test_the_live_check_passes_a_sound_model_and_names_a_fault(vendors, model):
    round_trip = call("code_word", city="Oslo"), lambda asked: asked.results[0]
    vendors.script("OK", "OK", *round_trip, "391", "Red.", '{"sum": 5}')
    names = ["text", "stream", "tool round trip", "thinking", "image", "typed answer"]
    assert await check_live(model) == [(name, None) for name in names]
    assert vendors.requests[-2].media[0].startswith(b"\x89PNG") and vendors.requests[-1].schema
    vendors.script("OK", repeat=True)
    problems = dict(await check_live(model))
    assert problems["tool round trip"] == "The model called no tool."
    assert all(problems[name] for name in names[3:])
    vendors.keys.clear()
    [(_, problem)] = await check_live(model)
    assert "gofer auth login" in problem


@pytest.mark.parametrize("name", ["text-embedding-3-small", "gemini-embedding-001"])
async def test_many_texts_are_embedded_in_batches_and_in_order(vendors, name):
    from tests.support.vendors_replies import vector

    texts, embedder = [f"word{n}" for n in range(250)], gofer.model(name)
    assert await embedder.embed(texts) == [vector(text) for text in texts]
    assert await embedder.embed([]) == []
    assert len(vendors.requests) == 3
    with pytest.raises(UsageError, match="list of strings"):
        await embedder.embed("one")


async def test_a_history_that_grows_or_is_edited_is_sent_as_a_new_one_would_be(vendors, model):
    chance, history = random.Random(7), [Message.user("Begin")]
    vendors.script("OK", repeat=True)
    for step in range(40):
        roles = [*chance.choices(["user", "assistant"], k=chance.randrange(3)), "user"]
        history += [Message(role, chance.choice([f"Step {step}", " "])) for role in roles]
        history.append(Message.user("Go on"))
        if step % 5 == 4:
            at = chance.randrange(1, len(history) - 1)
            history[at : at + chance.randrange(2)] = [Message.user(f"Edit {step}")]
        await model.complete(history)
        await model.complete([Message(message.role, message.parts) for message in history])
        assert vendors.requests[-2].raw == vendors.requests[-1].raw


@pytest.mark.parametrize("streams", [False, True])
async def test_a_reply_leaves_nothing_for_the_garbage_collector(vendors, model, streams):
    async def ask():
        return (
            [item async for item in model.stream("Hi")] if streams else await model.complete("Hi")
        )

    vendors.script("Hello.", repeat=True)
    await ask()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        await ask()
        gc.collect()
        left = [each for each in gc.garbage if "gofer.providers" in repr(type(each))]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert left == []


async def test_a_pooled_connection_does_not_keep_the_run_that_opened_it(vendors, model):
    class Basket:
        pass

    vendors.script("Hello.")
    basket = Basket()
    freed = weakref.finalize(basket, lambda: None)
    assert (await Agent(model).run("Hi", deps=basket)).text == "Hello."
    del basket
    await asyncio.sleep(0)  # the event loop still holds the task that woke this one
    gc.collect()
    assert not freed.alive
