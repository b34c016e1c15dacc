"""Think tags and calls written as text, from servers that have no parser for their model."""

import json
import random
from itertools import pairwise

import pytest
from aiohttp import web

import gofer
from gofer import Agent, Message, Request, tool


@tool(effect="read")
def find(text: str, limit: int = 1) -> str:
    """Find a text."""
    return f"{text!r} {limit!r}"


def whole(text, finish="stop", **fields):
    return {"choices": [{"message": {"content": text, **fields}, "finish_reason": finish}]}


def streamed(pieces, finish="stop"):
    choices = [*({"delta": {"content": p}} for p in pieces), {"finish_reason": finish}]
    body = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    return web.Response(text=body + "data: [DONE]\n\n", content_type="text/event-stream")


async def read(server, text, name="qwen3", finish="stop", tools=(find,)):
    """The reply, which must be the same whole and streamed, however the text is split."""
    model = gofer.model(name, base_url=server.url)
    request, rng = Request([Message.user("Hi")], tools=tools), random.Random(1)
    server.script(whole(text, finish))
    first = await model.complete(request)
    cuts = [sorted(rng.choices(range(len(text)), k=4)) for _ in range(3)]
    for pieces in (list(text), *([text[a:b] for a, b in pairwise([0, *c, None])] for c in cuts)):
        server.script(streamed(pieces, finish))
        *deltas, reply = [item async for item in model.stream(request)]
        assert "".join(d.text for d in deltas if d.type == "text_delta") == first.text
        assert (reply.text, reply.thinking) == (first.text, first.thinking)
        assert calls(reply) == calls(first)
    return first


def calls(reply):
    return [(call.name, call.arguments, bool(call.error)) for call in reply.tool_calls]


@pytest.mark.parametrize(
    ("text", "thinking", "answer"),
    [
        ("<think>\nHm <b>.</think>\n\nFour.", "Hm <b>.", "Four."),
        ("\n<think>\n\n</think>\n\nFour.", "", "Four."),
        ("[THINK]Hm.[/THINK]Four.", "Hm.", "Four."),
        ("<|channel>thought\nHm.<channel|>Four.", "Hm.", "Four."),
        (
            "<|channel|>analysis<|message|>Hm.<|end|>"
            "<|start|>assistant<|channel|>final<|message|> Four.",
            "Hm.",
            "Four.",
        ),
        ("<think>Hm.</think><|st", "Hm.", "<|st"),
        ("<think>Never closed </th", "Never closed </th", ""),
    ],
)
async def test_think_tags_become_thinking(server, text, thinking, answer):
    reply = await read(server, text)
    assert (reply.thinking, reply.text) == (thinking, answer)


async def test_a_thought_that_the_prompt_opened_is_thinking_too(server):
    reply = await read(server, "Hm.\n</think>\n\nFour.", "DeepSeek-R1-Distill")
    assert (reply.thinking, reply.text) == ("Hm.\n", "Four.")
    assert (await read(server, "Four.", "DeepSeek-R1-Distill")).text == "Four."
    assert (await read(server, "Hm, so", "QwQ-32B", "length")).text == ""
    server.script(whole("Hm.\n</think>\n\nFour."))
    assert (await gofer.model("unknown", base_url=server.url).complete("Hi")).text == "Four."


CALL = '{"name": "find", "arguments": {"text": "7", "limit": 2}}'


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"<think>Look.</think><tool_call>{CALL}",
        f"[TOOL_REQUEST]{CALL}[END_TOOL_REQUEST]",
        f"[TOOL_CALLS][{CALL}]",
        '[TOOL_CALLS]find[ARGS]{"text": "7", "limit": 2}',
        f"<|python_tag|>{CALL.replace('arguments', 'parameters')}",
        '<function=find>{"text": "7", "limit": 2}</function>',
        "<tool_call>\n<function=find>\n<parameter=text>\n7\n</parameter>\n"
        "<parameter=limit>\n2\n</parameter>\n</function>\n</tool_call>",
        CALL,
        f"<tools>\n{CALL}\n</tools>",
        f"<TOOLCALL>[{CALL}]</TOOLCALL>",
        f"functools[{CALL}]",
        '<seed:tool_call><function=find>{"text": "7", "limit": 2}</function></seed:tool_call>',
        f"```json\n{CALL}\n```",
    ],
)
async def test_a_call_written_as_text_is_a_call(server, text):
    reply = await read(server, text)
    assert (reply.text, reply.stop_reason) == ("", "tool_calls")
    assert calls(reply) == [("find", {"text": "7", "limit": 2}, False)]


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL[:-3]}</tool_call>",
        CALL[:-1],
        "<tool_call>find\n<arg_key>text</arg_key><arg_value>7</arg_value></tool_call>",
        "<function=find><parameter=text>7",
        '[find(text="7")]',
        '```tool_code\nprint(find(text="7"))\n```',
        '<function_calls><invoke name="find"></invoke></function_calls>',
        "<|channel|>commentary to=functions.find <|message|>{}",
    ],
)
async def test_a_call_that_cannot_be_read_is_asked_for_again(server, text):
    assert calls(await read(server, text)) == [("find", {}, True)]


@pytest.mark.parametrize(
    "text",
    [
        "Models write <think>so</think> and a < b [1].",
        "Close it with `</think>\n`.",
        f"It looks like this:\n```\n<tool_call>{CALL}</tool_call>\n```\nThat is all.",
        f"Send `<tool_call>{CALL}`.",
        "The <tool_call> tag opens it.",
        '{"name": "find", "age": 7}',
        '{"name": "Ada", "arguments": {}}',
        "[1, 2]",
        "functools is a module.",
        "<tools><hammer/></tools>",
        "```tool_code\nprint(1)\n```",
        f"It looks like this:\n```json\n{CALL}\n```",
        f"It looks like this:\n{CALL}\nThat is all.",
        'She is:\n{"name": "Ada", "arguments": {}}',
        "<thin",
        "  indented <tool",
    ],
)
async def test_an_answer_that_only_resembles_them_is_left_whole(server, text):
    reply = await read(server, text)
    assert (reply.text, reply.thinking, reply.tool_calls) == (text, "", [])


async def test_without_tools_nothing_is_a_call(server):
    assert (await read(server, f"<tool_call>{CALL}", tools=())).text == f"<tool_call>{CALL}"


async def test_an_agent_runs_written_calls_and_keeps_the_words_before_them(server):
    server.script(whole(f"I look.\n<tool_call>{CALL}</tool_call>\n<tool_call>{CALL}</tool_call>"))
    assert (await Agent("together:qwen3", tools=[find]).run("Hi")).text == "OK"
    _, said, *results = server.seen[1].body["messages"]
    assert (said["content"], [r["content"] for r in results]) == ("I look.\n", ["'7' 2"] * 2)


@pytest.mark.parametrize(
    ("before", "said"), [("I look.\n", "I look.\n"), ("Hm.\n</think>\n\n", "")]
)
@pytest.mark.parametrize("answer", [whole, streamed])
async def test_a_call_with_no_mark_that_ends_the_reply_is_a_call(server, before, said, answer):
    server.script(answer(before + CALL))
    request = Request([Message.user("Hi")], tools=[find])
    *_, reply = [item async for item in gofer.model("new", base_url=server.url).stream(request)]
    assert (reply.text, calls(reply)) == (said, [("find", {"text": "7", "limit": 2}, False)])
