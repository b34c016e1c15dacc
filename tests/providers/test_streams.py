"""Streams as odd servers write them, and damaged ones."""

import json
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gofer
from gofer import Reply, errors
from gofer.messages import Thinking
from gofer.providers._sse import Events
from gofer.testing import call
from tests.support import vendors_replies
from tests.support.damage import damaged
from tests.support.vendors import MODELS, Raw
from tests.support.vendors_rules import Asked


def sse(*deltas):
    events = [json.dumps({"choices": [{"delta": delta}]}) for delta in deltas]
    return Raw("".join(f"data: {e}\n\n" for e in [*events, "[DONE]"]).encode(), "text/event-stream")


def piece(arguments, name=None, **keys):
    return {"tool_calls": [{**keys, "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    "pieces",
    [
        [piece('{"x":1}', "f", id="a"), piece('{"x":', "f", id="b"), piece("2}")],
        [piece('{"x":1}', "f", id="a", index=0), piece('{"x":2}', "f", id="b", index=0)],
        [piece('{"x":1}', "f", index=0), piece("", "f", index=0), piece('{"x":2}', index=0)],
        [piece('{"x":1}', "f", id="a"), piece('{"x":2}', "f", id="a")],
        [piece({"x": 1}, "f"), piece({"x": 2}, "f")],
        [
            *[piece('{"x":', "f", id=f"c{n}", index=n) for n in (0, 1)],
            *[piece(f"{n + 1}}}", index=n) for n in (0, 1)],
        ],
        [
            piece(text, "f", id=f"c{n}", index=n)
            for n in (0, 1)
            for text in ("", '{"x":', f"{n + 1}}}", "")
        ],
    ],
    ids=["no index", "index 0", "no id", "one id", "objects", "interleaved", "repeated heads"],
)
async def test_streamed_calls_stay_apart(vendors, pieces):
    vendors.script(sse(*pieces))
    calls = (await gofer.model(MODELS["chat"]).complete("Hi")).tool_calls
    assert [(c.name, c.arguments) for c in calls] == [("f", {"x": 1}), ("f", {"x": 2})]
    assert calls[0].id != calls[1].id


@pytest.mark.parametrize("kind", ["text/event-stream; charset=utf-8", "Text/Event-Stream"])
async def test_a_stream_is_known_however_its_type_is_written(vendors, kind):
    raw, model = Raw(sse({"content": "Yes."}).body, kind), gofer.model(MODELS["chat"])
    vendors.script(raw, raw)
    assert (await model.complete("Hi")).text == "Yes."
    assert [item.text async for item in model.stream("Hi")] == ["Yes.", "Yes."]


async def test_a_type_that_only_begins_like_a_stream_s_is_read_whole(vendors):
    whole = {"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}]}
    vendors.script(Raw(json.dumps(whole).encode(), "text/event-stream+json"))
    assert (await gofer.model(MODELS["chat"]).complete("Hi")).text == "Yes."


async def test_half_an_emoji_or_a_bad_byte_does_not_lose_the_reply(vendors):
    raw = sse({"content": "a\ud83d"}, {"content": "bBYTE"})
    vendors.script(Raw(raw.body.replace(b"BYTE", b"\xff"), raw.content_type))
    assert (await gofer.model(MODELS["chat"]).complete("Hi")).text == "a\ufffdb\ufffd"


async def test_a_refusal_is_text_with_its_own_stop_reason(vendors):
    vendors.script(sse({"refusal": "I can"}, {"refusal": "not."}))
    reply = await gofer.model(MODELS["chat"]).complete("Hi")
    assert (reply.text, reply.stop_reason) == ("I cannot.", "refusal")


def by_the_standard(body):
    found, lines = [], []
    for line in [*body.splitlines(), b""]:
        if not line:
            found, lines = [*found, b"\n".join(lines)], []
        elif line.partition(b":")[0] == b"data":
            lines.append(line[5:].removeprefix(b" "))
    return [data for data in found if data]


WORDS = [
    b"data: ",
    b"data:",
    b"data",
    b"event: e",
    b": note",
    b"\n",
    b"\r",
    b"\r\n",
    b" ",
    b"{}",
    b"\xc3\xa9",
]


@example(b"data: a\r\ndata\r\ndata: b\r\n\r\ndata: c", 1)
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(WORDS), max_size=40).map(b"".join), st.integers(1, 12))
def test_events_are_those_of_the_standard_under_any_split(body, size):
    events, found = Events(), []
    for start in range(0, len(body), size):
        found += events.feed(body[start : start + size]) + events.feed(b"")
    assert found + events.close() == by_the_standard(body)


async def test_a_damaged_reply_is_an_error_or_can_be_stored(vendors, protocol, rounds=150):
    import msgspec

    gofer.configure(providers={MODELS[protocol].partition(":")[0]: {"retries": 0}})
    model, rng, outcomes = gofer.model(MODELS[protocol]), random.Random(0), set()
    sound = Reply.of(Thinking("Hm."), "So.", call("f", x=1))
    whole, content, ending = vendors_replies.render(Asked("", {}, b"", protocol), sound, 1, {})
    for _ in range(rounds):
        items = [e if e == "[DONE]" else json.dumps(damaged(e, rng)) for e in content + ending]
        stream = Raw("".join(f"data: {item}\n\n" for item in items).encode(), "text/event-stream")
        vendors.script(rng.choice([stream, Raw(json.dumps(damaged(whole, rng)).encode())]))
        try:
            reply = await model.complete("Hi")
        except errors.ProviderError:
            outcomes.add("error")
        else:
            assert msgspec.json.decode(msgspec.json.encode(reply), type=Reply) == reply
            outcomes.add("reply")
    assert outcomes == {"error", "reply"}
