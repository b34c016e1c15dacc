"""Bedrock, against real recordings and a stand-in that checks each request with botocore."""

import base64
import hashlib
import hmac
import json
import random
import re
import struct
import sys
from binascii import crc32
from functools import cache
from pathlib import Path
from urllib.parse import quote

import pytest
from aiohttp import web

import gofer
from gofer import Agent, Media, Message, Request, errors, tool
from gofer.messages import ToolCall, ToolOutput
from gofer.providers._event_stream import Frames
from tests.support import needs

STREAM = "application/vnd.amazon.eventstream"
CLAUDE = "global.anthropic.claude-sonnet-5-5"
MAKERS = [
    CLAUDE,
    "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "us.amazon.nova-2-lite-v1:0",
    "us.meta.llama4-maverick-17b-instruct-v1:0",
    "openai.gpt-oss-120b-1:0",
    "qwen.qwen3-32b-v1:0",
]
PNG, PDF = Media("image/png", b"pixels"), Media("application/pdf", b"%PDF", name="a_b.pdf")


@tool(effect="read")
def weather(city: str = "Oslo") -> str:
    """The weather."""
    return f"Rain in {city}."


@cache
def request_shape():
    needs.module("botocore")
    from botocore.session import Session

    return Session().get_service_model("bedrock-runtime").shape_for("ConverseRequest")


def check_values(value, shape):
    """botocore's own check leaves out enums and patterns."""
    if shape.type_name == "structure" and not shape.is_document_type:
        for key, item in value.items():
            check_values(item, shape.members[key])
    elif shape.type_name == "list":
        for item in value:
            check_values(item, shape.member)
    elif shape.type_name == "string":
        assert not shape.enum or value in shape.enum
        assert re.fullmatch(shape.metadata.get("pattern", "(?s).*"), value)


def check(seen):
    """The service model's rules, and those that Bedrock adds."""
    shape, body = request_shape(), seen.body
    from botocore.validate import validate_parameters

    validate_parameters({**body, "modelId": "m"}, shape)
    check_values(body, shape)
    roles = [turn["role"] for turn in body["messages"]]
    assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
    names, waiting = [], []
    for turn in body["messages"]:
        blocks = turn["content"]
        kinds = [next(iter(block)) for block in blocks]
        assert [b["toolResult"]["toolUseId"] for b in blocks[: len(waiting)]] == waiting
        waiting = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
        assert not waiting or "toolConfig" in body
        assert blocks and all(block.get("text", "x").strip() for block in blocks)
        assert "document" not in kinds or ("text" in kinds and "toolResult" not in kinds)
        assert kinds[-2:] != ["document", "cachePoint"]
        assert "llama" not in seen.path or "toolResult" not in kinds or len(set(kinds)) == 1
        names += [block["document"]["name"] for block in blocks if "document" in block]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9()\[\]-]+( [A-Za-z0-9()\[\]-]+)*", n) for n in names)


@pytest.fixture
def bedrock(server, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "made-up-bearer-0123456789")
    gofer.configure(providers={"bedrock": {"retries": 0}})
    yield server
    for seen in server.seen:
        check(seen)


def frame(name, payload, kind="event"):
    fields = {":message-type": kind, f":{kind}-type": name}
    headers = b"\x01n\x04\0\0\0\x07" + b"".join(
        b"%c%b\x07%b%b" % (len(key), key.encode(), len(text).to_bytes(2), text.encode())
        for key, text in fields.items()
    )
    data = json.dumps(payload).encode()
    start = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    body = start + crc32(start).to_bytes(4) + headers + data
    return body + crc32(body).to_bytes(4)


def delta(index, **piece):
    return frame("contentBlockDelta", {"contentBlockIndex": index, "delta": piece})


def stream(*frames):
    return web.Response(body=b"".join(frames), content_type=STREAM)


def recordings():
    return sorted((needs.ROOT.parent / "shared/wire-extra/bedrock").glob("*.json")) or [None]


def replay(response):
    body = base64.b64decode(response.get("body_base64", "")) or response["body"].encode()
    return web.Response(body=body, status=response["status"], content_type=response["content_type"])


@pytest.mark.parametrize("path", recordings(), ids=lambda path: path and path.stem)
async def test_a_recording_decodes_and_its_reply_can_go_back(bedrock, path):
    needs.shared("wire-extra")
    case = json.loads(path.read_text())
    model = gofer.model(f"bedrock:{case['model']}")
    for exchange in case["exchanges"]:
        if "/converse" not in (recorded := exchange["request"]["path"]):
            continue
        expect = exchange["expect"]
        bedrock.script(replay(exchange["response"]), replay(exchange["response"]))
        if expect.get("error"):
            with pytest.raises(errors.BadRequest, match=re.escape(expect["message"][:40])):
                await model.complete("a")
            continue
        *deltas, streamed = [item async for item in model.stream("a")]
        assert "".join(d.text for d in deltas if d.type == "text_delta") == expect["text"]
        for reply in (streamed, await model.complete("a")):
            assert (reply.text, reply.thinking) == (expect["text"], expect["thinking"])
            assert reply.stop_reason == expect["stop_reason"]
            assert any(part.vendor for part in reply.message.parts) == expect["signed"]
            for name in ("input", "output", "cached", "cache_write"):
                assert getattr(reply.usage, f"{name}_tokens") == expect[f"{name}_tokens"]
            found = [(call.id, call.name, call.arguments) for call in reply.tool_calls]
            assert found == [(c["id"], c["name"], c["arguments"]) for c in expect["tool_calls"]]
        assert bedrock.seen[-1].path == recorded.removesuffix("-stream")
        outputs = [ToolOutput(call.id, call.name, "x") for call in reply.tool_calls]
        after = Message("tool", outputs) if outputs else Message.user("b")
        await model.complete([Message.user("a"), reply.message, after])
        assert (b"reasoningContent" in bedrock.seen[-1].raw) == expect["signed"]


@pytest.mark.parametrize("name", MAKERS)
async def test_an_awkward_conversation_is_valid_for_every_maker(bedrock, name):
    calls = ToolCall("a b", "weather", {}), ToolCall("c", "no such/tool", {})
    outputs = ToolOutput("a b", "weather", "", media=(PNG, PDF)), ToolOutput("c", "x", "", True)
    history = [
        Message.assistant("Hello."),
        Message.user(PDF),
        Message.assistant(" ", *calls),
        Message("tool", outputs),
        Message("system", "A note."),
        Message.user([PDF, PNG, Media("audio/wav", b"sound"), PDF]),
        Message.assistant(ToolCall("d", "weather", {})),
        Message("tool", [ToolOutput("d", "weather", "Rain.")]),
        Message.user(["Now this.", PDF]),
    ]
    options = {"thinking": "low", "stop": "END", "top_k": 5, "cache_control": {"ttl": "1h"}}
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    model = gofer.model(f"bedrock:{name}")
    for end in (2, 4, 6, 8, 9):
        await model.complete(Request(history[:end], "Be brief.", [weather], options, schema))
        await model.complete(Request(history[:end]))
    first = bedrock.seen[0]
    assert first.raw.count(b'"cachePoint"') == (2 if re.search("claude|nova", name) else 0)
    assert ("outputConfig" in first.body) == ("claude" in name)
    thinks = re.search("thinking|reasoning", json.dumps(first.body["additionalModelRequestFields"]))
    assert bool(thinks) == ("llama" not in name)


async def test_an_agent_streams_parallel_calls_whose_input_comes_in_pieces_or_not_at_all(bedrock):
    def start(index):
        use = {"toolUseId": f"t{index}", "name": "weather"}
        return frame("contentBlockStart", {"contentBlockIndex": index, "start": {"toolUse": use}})

    usage = {"inputTokens": 1000, "outputTokens": 0}
    pieces = [delta(0, toolUse={"input": piece}) for piece in ('{"ci', 'ty": "Rome"}')]
    end = frame("messageStop", {"stopReason": "tool_use"}), frame("metadata", {"usage": usage})
    bedrock.script(stream(start(0), *pieces, start(1), *end))
    events = [event async for event in Agent("bedrock:", tools=[weather]).stream("Hi")]
    assert [e.text for e in events if e.type == "tool_ended"] == ["Rain in Rome.", "Rain in Oslo."]
    assert next(e.cost for e in events if e.type == "model_replied") == pytest.approx(0.002)


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (frame("throttlingException", {"message": "Slow."}, "exception"), errors.RateLimited),
        (frame("modelStreamErrorException", {"message": "Oh."}, "exception"), errors.Overloaded),
        (
            frame("validationException", {"message": "Input is too long."}, "exception"),
            errors.ContextTooLong,
        ),
        (frame("messageStop", {"stopReason": "malformed_tool_use"}), errors.Overloaded),
        (frame("messageStop", {"stopReason": "end_turn"})[:-1], errors.Unreachable),
        (delta(0, text="abc").replace(b"abc", b"abd"), errors.Unreachable),
    ],
    ids=["throttled", "broken", "too long", "malformed", "cut", "damaged"],
)
async def test_a_stream_that_fails_is_never_an_answer(bedrock, ending, kind):
    bedrock.script(stream(delta(0, text="Half"), ending))
    with pytest.raises(kind):
        [item async for item in gofer.model("bedrock:").stream("Hi")]


def test_frames_are_the_same_however_they_are_split():
    data, rng = b"".join(delta(n, text="é" * n) for n in range(20)), random.Random(0)
    frames, found, at = Frames(), [], 0
    while at < len(data):
        found += frames.feed(data[at : (at := at + rng.randint(1, 30))])
    assert found == Frames().feed(data) and len(found) == 20


async def test_a_guardrail_is_a_refusal_in_its_own_words(bedrock):
    output = {"message": {"content": [{"text": "Not here."}]}}
    bedrock.script({"output": output, "stopReason": "guardrail_intervened"})
    guard = {"guardrailIdentifier": "abc", "guardrailVersion": "1"}
    result = await Agent("bedrock:", options={"guardrailConfig": guard}).run("Hi")
    assert (result.reason, result.text) == ("refusal", "Not here.")
    assert bedrock.seen[0].body["guardrailConfig"] == guard


def signature(seen, secret):
    """Signature Version 4 of the request as it arrived, worked out without botocore."""
    scope, names = re.search(
        r"=\w+/(\S+), SignedHeaders=(\S+),", seen.headers["authorization"]
    ).groups()
    headers = "".join(f"{name}:{seen.headers[name]}\n" for name in names.split(";"))
    request = ["POST", quote(seen.path), "", headers, names, hashlib.sha256(seen.raw).hexdigest()]
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    signed = f"AWS4-HMAC-SHA256\n{seen.headers['x-amz-date']}\n{scope}\n{digest}"
    for step in (*scope.split("/"), signed):
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex()


async def test_without_a_bearer_token_a_profile_signs_the_request(server, monkeypatch):
    needs.module("botocore")
    keys = "aws_access_key_id=AKIDEXAMPLE\naws_secret_access_key=made-up\naws_session_token=tok"
    Path("aws_config_file").write_text(f"[profile work]\nregion=eu-west-1\n{keys}\n")
    monkeypatch.setenv("AWS_PROFILE", "work")
    arn = "arn:aws:bedrock:us-west-2:123456789012:application-inference-profile/abc"
    for name, region in ((MAKERS[1], "eu-west-1"), (arn, "us-west-2")):
        await gofer.model(f"bedrock:{name}").complete("Hi")
        seen = server.seen[-1]
        assert seen.path == f"/model/{quote(name, safe='')}/converse"
        assert f"/{region}/bedrock/aws4_request" in seen.headers["authorization"]
        assert seen.headers["authorization"].endswith(signature(seen, "made-up"))
        assert seen.headers["x-amz-security-token"] == "tok"


async def test_what_is_missing_is_named(monkeypatch):
    needs.module("botocore")
    with pytest.raises(errors.UsageError, match="Set AWS_REGION"):
        gofer.model("bedrock:")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    with pytest.raises(errors.UsageError, match="AWS_BEARER_TOKEN_BEDROCK, or run: aws configure"):
        await gofer.model("bedrock:").check_access()
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(errors.UsageError, match='the extra "bedrock"'):
        await gofer.model("bedrock:").check_access()


async def test_a_bearer_token_needs_no_botocore(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    server.script(stream(delta(0, text="Hi."), frame("messageStop", {"stopReason": "end_turn"})))
    model = gofer.model("bedrock:", api_key="made-up-bearer")
    assert [item.text async for item in model.stream("Hi")] == ["Hi.", "Hi."]


@pytest.mark.parametrize(
    ("thinking", "level", "inference"),
    [("minimal", "low", {"maxTokens": 900, "temperature": 0.2}), ("max", "high", {})],
)
async def test_nova_thinks_at_its_own_levels_and_at_the_highest_takes_no_limits(
    bedrock, thinking, level, inference
):
    options = {"thinking": thinking, "max_tokens": 900, "temperature": 0.2}
    model = gofer.model("bedrock:amazon.nova-2-lite-v1:0")
    await model.complete(Request([Message.user("Hi")], options=options))
    [body] = [seen.body for seen in bedrock.seen]
    config = {"type": "enabled", "maxReasoningEffort": level}
    assert body["additionalModelRequestFields"] == {"reasoningConfig": config}
    assert body["inferenceConfig"] == inference
    assert await model.context_window() == 1_000_000


@pytest.mark.parametrize("name", ["us.deepseek.r1-v1:0", "us.meta.llama4-scout-17b-instruct-v1:0"])
async def test_a_model_with_no_setting_for_thinking_is_sent_none(bedrock, name):
    request = Request([Message.user("Hi")], options={"thinking": True})
    await gofer.model(f"bedrock:{name}").complete(request)
    assert "additionalModelRequestFields" not in bedrock.seen[0].body
