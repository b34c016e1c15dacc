"""Real traffic of real vendors, replayed over a socket."""

import json
import random
from itertools import pairwise

import pytest

import gofer
from gofer import Message, Request
from gofer.errors import ProviderError
from gofer.messages import ToolOutput
from tests.support import needs
from tests.support.vendors import Raw

CASES = sorted(needs.shared("wire").glob("*/*.json"))
PROVIDERS = {"openai-responses": "openai", "openai-embeddings": "openai"}
SIGNATURES = ("signature", "thoughtSignature", "thought_signature", "encrypted_content", "data")
COUNTS = ("input", "output", "cached", "cache_write", "reasoning")


def model_of(path, case):
    provider = PROVIDERS.get(path.parent.name, path.parent.name.removesuffix("-embeddings"))
    gofer.configure(providers={provider: {"retries": 0}})
    return gofer.model(f"{provider}:{case['model']}")


def answer(exchange, seed=None):
    response = exchange["response"]
    body = response["body"].encode()
    if seed is not None:
        cuts = sorted(random.Random(seed).sample(range(len(body)), min(len(body), 60)))
        body = [body[start:end] for start, end in pairwise([0, *cuts, len(body)])]
    return Raw(body, response["content_type"], response["status"])


def values(data, keys):
    """Every string under one of these keys, at any depth."""
    items = data.items() if isinstance(data, dict) else enumerate(data)
    for key, value in items:
        if isinstance(value, dict | list):
            yield from values(value, keys)
        elif key in keys and value:
            yield value


def without_think_tags(expect):
    """The recordings' expected text keeps the tags, where gofer gives thinking."""
    if not expect.get("text", "").startswith("<think>"):
        return expect
    thinking, _, text = expect["text"].removeprefix("<think>").partition("</think>")
    return {**expect, "thinking": thinking.lstrip(), "text": text.lstrip()}


def assert_expected(reply, expect):
    assert (reply.text, reply.thinking) == (expect["text"], expect["thinking"])
    assert reply.stop_reason == expect["stop_reason"]
    for name in COUNTS:
        assert getattr(reply.usage, f"{name}_tokens") == expect[f"{name}_tokens"], name
    for call, expected in zip(reply.tool_calls, expect["tool_calls"], strict=True):
        assert (call.name, call.arguments) == (expected["name"], expected["arguments"])
        assert call.id == expected["id"] if expected["id"] else call.id
    kept = [part.vendor for part in reply.message.parts if part.vendor]
    assert any(values(kept, SIGNATURES)) == expect["signed"]


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
async def test_a_recording_decodes_to_its_expected_values(vendors, path):
    case = json.loads(path.read_text())
    model = model_of(path, case)
    for exchange in case["exchanges"]:
        expect = exchange["expect"]
        expect = without_think_tags(expect) if path.parent.name == "openai-chat" else expect
        vendors.script(answer(exchange), answer(exchange, seed=1))
        if expect.get("error"):
            with pytest.raises(ProviderError) as caught:
                await (model.embed(["a"]) if "embed" in path.parent.name else model.complete("a"))
            assert " ".join(expect["message"].split()) in str(caught.value)
            assert caught.value.code == expect["code"]
        elif "vectors" in expect:
            vectors = await model.embed(["a"] * expect["vectors"])
            assert {len(vector) for vector in vectors} == {expect["dimensions"]}
            for vector, head in zip(vectors, expect["heads"], strict=True):
                assert vector[:4] == pytest.approx(head, abs=1e-5)
        else:
            assert_expected(await model.complete("a"), expect)
            *deltas, reply = [item async for item in model.stream("a")]
            assert_expected(reply, expect)
            assert "".join(d.text for d in deltas if d.type == "text_delta") == expect["text"]


def streams():
    for path in CASES:
        case = json.loads(path.read_text())
        for exchange in case["exchanges"]:
            if "event-stream" in exchange["response"]["content_type"]:
                yield exchange["response"]["body"].encode()


def test_recorded_streams_give_the_same_events_however_they_are_split():
    # A socket joins what was sent apart, so exact splits are fed to the parser itself.
    from gofer.providers._sse import Events

    rng = random.Random(0)
    for body in streams():
        expected = [
            line[5:].removeprefix(b" ") for line in body.splitlines() if line[:5] == b"data:"
        ]
        for largest in (1 if len(body) < 5000 else 20, 5000):
            events, found, at = Events(), [], 0
            while at < len(body):
                found += events.feed(body[at : (at := at + rng.randint(1, largest))])
            assert found + events.close() == expected


def follow_ups():
    for path in CASES:
        case = json.loads(path.read_text())
        for index, (first, second) in enumerate(pairwise(case["exchanges"])):
            same_api = first["request"]["path"] == second["request"]["path"]
            if same_api and first["expect"].get("tool_calls") and "text" in second["expect"]:
                yield pytest.param(path, case, first, second, id=f"{path.stem}-{index}")


@pytest.mark.parametrize(("path", "case", "first", "second"), list(follow_ups()))
async def test_a_follow_up_carries_what_the_recorded_one_carried(
    vendors, path, case, first, second
):
    model = model_of(path, case)
    vendors.script(answer(first), "OK")
    vendors.checks_signatures = False
    question = Message.user("a")
    reply = await model.complete([question])
    outputs = [ToolOutput(call.id, call.name, "result") for call in reply.tool_calls]
    await model.complete(Request([question, reply.message, Message("tool", outputs)]))

    sent, came = vendors.requests[-1], first["response"]["body"]
    assert sent.calls == [(c["name"], c["arguments"]) for c in first["expect"]["tool_calls"]]
    for expected in first["expect"]["tool_calls"]:
        assert not expected["id"] or sent.raw.count(expected["id"].encode()) >= 2
    keys = (*SIGNATURES, "phase", "reasoning", "reasoning_content")
    # Recorded requests spell base64 for URLs, and are cut to 64 characters in places.
    spell = str.maketrans("-_", "+/")
    ours = {value.translate(spell)[:64] for value in values(sent.body, keys)}
    for value in values(second["request"]["body"], keys):
        if (start := value.translate(spell)[:64]) in came.translate(spell):
            assert start in ours
