"""What vendors' own clients and their users' reports describe, and no recording holds."""

import asyncio
import json
import threading

import pytest

import gofer
from gofer import Agent, Message, Request, errors
from gofer.messages import Usage
from tests.support.vendors import KEY, MODELS, HttpError, Raw


def whole(body, status=200, **headers):
    return Raw(json.dumps(body).encode(), status=status, headers=headers)


def stream(*events, tail=""):
    lines = [f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n" for item in events]
    return Raw("".join([*lines, tail]).encode(), "text/event-stream")


def once(protocol):
    gofer.configure(providers={MODELS[protocol].partition(":")[0]: {"retries": 0}})
    return gofer.model(MODELS[protocol])


def asking(**options):
    return Request([Message.user("Hi")], options=options)


def gemini(text, reason=None):
    return {"candidates": [{"content": {"parts": [{"text": text}]}, "finishReason": reason}]}


def chat(reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": reason}]}


def claude_call(reason):
    call = {"type": "tool_use", "id": "toolu_1", "name": "wipe", "input": {}}
    return whole({"content": [call], "stop_reason": reason})


def failed(code):
    error = {"code": code, "message": "The reason."}
    return stream({"type": "response.failed", "response": {"status": "failed", "error": error}})


def cut_call(**more):
    call = {"type": "function_call", "call_id": "a", "name": "wipe", "arguments": ""}
    return whole({"output": [{**call, "status": "incomplete"}], "status": "incomplete", **more})


@pytest.mark.parametrize(
    ("protocol", "answer"),
    [
        ("anthropic", claude_call("refusal")),
        ("anthropic", claude_call("schema_enforcement_failed")),
        ("responses", cut_call(incomplete_details={"reason": "reasoning_deadline_exceeded"})),
        ("chat", stream(chat("content_filter", tool_calls=[{"function": {"name": "wipe"}}]))),
    ],
)
async def test_a_call_in_a_reply_that_the_vendor_broke_off_does_not_run(vendors, protocol, answer):
    wiped = []

    def wipe(only: str = "") -> str:
        """Delete things."""
        wiped.append(only)
        return "Gone."

    vendors.script(answer, "OK")
    assert (await Agent(model=MODELS[protocol], tools=[wipe]).run("Hi")).text == "OK"
    assert wiped == []


@pytest.mark.parametrize(
    ("protocol", "answer", "reason"),
    [
        ("gemini", whole(gemini("a", "IMAGE_PROHIBITED_CONTENT")), "refusal"),
        ("gemini", whole(gemini("a", "CONTINUATION")), "length"),
        ("gemini", whole([gemini(""), gemini("a", "STOP")]), "end"),
        ("chat", stream(chat("sensitive", content="a")), "refusal"),
        ("chat", stream(chat("model_context_window_exceeded", content="a")), "length"),
    ],
)
async def test_rarer_endings_have_their_neutral_reason(vendors, protocol, answer, reason):
    vendors.script(answer)
    reply = await once(protocol).complete("Hi")
    assert (reply.text, reply.stop_reason) == ("a", reason)


REASON = {"message": "The reason."}
QUOTING = {**REASON, "code": "tool_use_failed", "failed_generation": "usage limit, context window"}


@pytest.mark.parametrize(
    ("protocol", "answer", "kind"),
    [
        ("responses", failed("misalignment_policy_violation"), errors.BadRequest),
        ("responses", failed("image_too_large"), errors.BadRequest),
        ("responses", failed("rate_limit_exceeded"), errors.RateLimited),
        ("responses", failed("context_length_exceeded"), errors.ContextTooLong),
        ("responses", failed("server_error"), errors.Overloaded),
        ("chat", stream(chat(content="a"), {**REASON, "code": 500}, "[DONE]"), errors.Overloaded),
        ("chat", stream({"error": {**REASON, "code": "content_filter"}}), errors.BadRequest),
        ("chat", whole({"error": QUOTING}, 400), errors.BadRequest),
        (
            "chat",
            whole({"error": {**REASON, "param": "cost_per_day perday"}}, 400),
            errors.BadRequest,
        ),
        ("chat", whole({"error": "Bad Request", **REASON}, 400), errors.BadRequest),
        (
            "gemini",
            stream(gemini("a"), tail=json.dumps({"error": {**REASON, "code": 429}}, indent=2)),
            errors.RateLimited,
        ),
    ],
)
async def test_an_error_keeps_its_words_and_its_kind(vendors, protocol, answer, kind):
    vendors.script(answer)
    with pytest.raises(errors.ProviderError, match="The reason") as caught:
        await once(protocol).complete("Hi")
    assert type(caught.value) is kind


@pytest.mark.parametrize("body", [[gemini("Half an")], gemini("a", "MALFORMED_RESPONSE")])
async def test_geminis_unfinished_or_malformed_reply_is_asked_for_again(vendors, body):
    vendors.script(whole(body), "OK")
    assert (await gofer.model(MODELS["gemini"]).complete("Hi")).text == "OK"


@pytest.mark.parametrize(("status", "told", "attempts"), [(500, "false", 1), (400, "true", 5)])
async def test_the_vendors_word_on_retrying_is_obeyed(vendors, status, told, attempts):
    vendors.script(HttpError(status, headers={"x-should-retry": told}), repeat=True)
    with pytest.raises(errors.ProviderError):
        await gofer.model(MODELS["anthropic"]).complete("Hi")
    assert len(vendors.requests) == attempts


@pytest.mark.parametrize(
    ("protocol", "field", "words"),
    [
        ("responses", "summary", "You must be verified to generate reasoning summaries."),
        ("responses", "include", "Encrypted content is not supported with this model."),
        ("chat", "stream_options", "Unrecognized request argument supplied: stream_options"),
        ("anthropic", "cache_control", "cache_control: Extra inputs are not permitted"),
    ],
)
async def test_a_field_that_nobody_asked_for_is_left_out_once_refused(
    vendors, model, protocol, field, words
):
    vendors.script(
        lambda a: HttpError(400, words) if field in a.raw.decode() else "OK", repeat=True
    )
    for _ in range(2):
        assert (await model.complete(asking(thinking="low"))).text == "OK"
    assert len(vendors.requests) == 3

    vendors.script(HttpError(400, words), repeat=True)
    with pytest.raises(errors.BadRequest):
        await model.complete(asking(thinking="low"))
    assert len(vendors.requests) == 4


async def test_requests_that_are_refused_one_option_together_all_go_on(vendors):
    both = threading.Barrier(2, timeout=30)

    def answer(asked):
        if "temperature" not in asked.body:
            return "OK"
        both.wait()
        return HttpError(400, "invalid temperature: only 1 is allowed for this model")

    vendors.script(answer, repeat=True)
    model = gofer.model("gpt-5")
    replies = await asyncio.gather(*[model.complete(asking(temperature=0)) for _ in range(2)])
    assert [reply.text for reply in replies] == ["OK", "OK"]


async def test_thoughts_that_come_only_as_details_are_streamed(vendors):
    pieces = [chat(reasoning_details=[{"type": "reasoning.text", "text": text}]) for text in "ab"]
    vendors.script(stream(*pieces, chat("stop", content="c"), "[DONE]"))
    *deltas, reply = [item async for item in once("chat").stream("Hi")]
    assert [delta.text for delta in deltas] == ["a", "b", "c"]
    assert reply.thinking == "ab"


async def test_moonshots_usage_is_found_inside_the_choice(vendors):
    last = {"finish_reason": "stop", "usage": {"prompt_tokens": 9, "cached_tokens": 8}}
    vendors.script(stream(chat(content="a"), {"choices": [last]}, "[DONE]"))
    assert (await once("chat").complete("Hi")).usage == Usage(9, cached_tokens=8)


async def test_an_end_marker_with_no_reply_before_it_is_no_answer(vendors):
    vendors.script(stream(chat(role="assistant"), "[DONE]"), "OK")
    assert (await gofer.model(MODELS["chat"]).complete("Hi")).text == "OK"


async def test_a_limit_that_is_no_number_is_refused_before_it_is_sent(vendors, model):
    with pytest.raises(errors.UsageError, match="max_tokens is a whole number"):
        await model.complete(asking(max_tokens="100"))


async def test_long_texts_are_embedded_within_the_limit_of_one_request(vendors):
    embedder = gofer.model("text-embedding-3-small")
    assert len(await embedder.embed("語" * 8000 for _ in range(40))) == 40
    assert [len(asked.body["input"]) for asked in vendors.requests] == [12, 12, 12, 4]
    with pytest.raises(errors.UsageError, match="list of strings"):
        await embedder.embed(None)


DEPLOYMENT = "/openai/deployments/prod/chat/completions?api-version=2024-10-21"


@pytest.mark.parametrize(
    ("provider", "given", "path"),
    [
        ("azure", "/openai", "/openai/v1/chat/completions"),
        ("azure", "/openai/v1/", "/openai/v1/chat/completions"),
        ("azure", "/?api-version=preview", "/openai/v1/chat/completions?api-version=preview"),
        ("azure", DEPLOYMENT, DEPLOYMENT),
        ("groq", "", "/openai/v1/chat/completions"),
        ("together", "/v1/chat/completions", "/v1/chat/completions"),
    ],
)
async def test_an_address_works_as_the_vendor_shows_it(vendors, provider, given, path):
    vendors.keys.add("")
    gofer.configure(providers={provider: {"base_url": vendors.url + given}})
    await gofer.model(f"{provider}:prod").complete("Hi")
    assert vendors.requests[0].path == path


@pytest.mark.parametrize(
    ("name", "field"), [("prod", "max_completion_tokens"), ("Mistral-Large-3", "max_tokens")]
)
async def test_azure_gets_the_limit_in_the_field_that_the_model_takes(
    vendors, monkeypatch, name, field
):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", vendors.url)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    await gofer.model(f"azure:{name}").complete(asking(max_tokens=9))
    assert vendors.requests[0].body[field] == 9


@pytest.mark.parametrize(
    ("host", "base"),
    [
        ("box/path", "http://box:11434/path/v1"),
        (":8000", "http://127.0.0.1:8000/v1"),
        ("http://0.0.0.0:8000", "http://127.0.0.1:8000/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("https://box/v1/", "https://box/v1"),
    ],
)
def test_ollamas_host_is_read_as_its_own_client_reads_it(monkeypatch, host, base):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert str(gofer.model("ollama:qwen3")._base) == base


async def test_ollamas_cloud_models_are_not_held_to_a_local_window(vendors):
    assert await gofer.model("ollama:gpt-oss:120b-cloud").context_window() == 131_072
    assert vendors.loaded == []
