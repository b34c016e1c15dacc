"""A request with one fault is served or refused with a reason, and its session goes on."""

import asyncio
import json
import os
from urllib.parse import quote

import pytest

from gofer import Context, tool, workflow
from gofer.testing import call
from tests.server.front_ends import calling
from tests.server.test_front_end_guards import AgUi, AiSdk
from tests.support import stores
from tests.support.damage import EXTREMES, JUNK, assert_none, faults, tracebacks

IMAGE = "data:image/png;base64,iVBORw0KGgo="
SCHEMA = {"type": "object", "properties": {"near": {"type": "string"}}, "required": ["near"]}
PLACE = {"description": "Where the user is.", "parameters": SCHEMA}


@tool(effect="read")
async def seats(context: Context) -> int:
    return await context.ask("How many?", output=int)


@workflow
async def contract(name: str, context: Context) -> int:
    await context.wait("drafted")
    return await context.wait("signed", output=int)


@pytest.fixture
async def api(serve, echo, cashier):
    others = (
        calling("guide", call("place", near="x")),
        calling("host", call("seats"), tools=[seats]),
    )
    store = stores.new(os.environ.get("GOFER_FUZZ_STORE", "sqlite"))
    return await serve(echo, cashier, contract, *others, store=store)


async def problem_with(api, method, path, body=None, statuses=range(200, 500)):
    """What is wrong with the response, if anything."""
    try:
        async with asyncio.timeout(30), api.request(method, path, json=body) as response:
            text = await response.text()
    except Exception as error:
        return repr(error)
    if response.status not in statuses:
        return f"{response.status} {text[:200]}"
    if response.status >= 400:
        return None if 10 < len(json.loads(text)["error"]["message"]) < 2000 else text[:200]
    if response.content_type == "text/event-stream":
        is_whole = text.endswith("[DONE]\n\n") or "RUN_FINISHED" in text
        return None if is_whole and '"type":"error"' not in text else text[-200:]
    return None


def ag_ui_message(chat, asked):
    source = {"type": "data", "value": "aGk=", "mimeType": "text/plain"}
    content = [
        {"type": "text", "text": "Look"},
        {"type": "document", "source": source, "metadata": {"filename": "a.txt"}},
        {"type": "binary", "mimeType": "image/png", "url": IMAGE, "filename": "a.png"},
    ]
    body = AgUi().say(chat=chat, tools={"place": PLACE})
    body["messages"] += [{"id": "a", "role": "assistant", "content": "Hi"}]
    body["messages"] += [{"id": "u2", "role": "user", "content": content}]
    return body | {"context": [{"description": "Page", "value": "Home"}]}


def ag_ui_resume(payload):
    def body(chat, asked):
        entry = {"interruptId": asked, "status": "resolved", "payload": payload}
        return AgUi().say(chat=chat) | {"resume": [entry]}

    return body


def ag_ui_result(chat, asked):
    body = AgUi().result(asked) | {"threadId": chat}
    body["messages"][0]["error"] = None
    return body


def ai_sdk_message(chat, asked):
    file = {"type": "file", "url": IMAGE, "mediaType": "image/png", "filename": "a.png"}
    message = {"id": "u2", "role": "user", "parts": [{"type": "text", "text": "Look"}, file]}
    reply = {"id": "a", "role": "assistant", "parts": [], "metadata": {"gofer": {"position": 3}}}
    body = {"id": chat, "messages": [reply, message], "tools": {"place": PLACE}}
    return body | {"trigger": "submit-message", "messageId": "u2"}


def ai_sdk_reply(make, **changes):
    def body(chat, asked):
        message = make(asked)["message"] | {"metadata": {"gofer": {"position": 3}}}
        message["parts"][0] |= changes
        return {"id": chat, "message": message, "messageId": "a"}

    return body


CHATS = {
    "ag-ui message": (AgUi(), "echo", ag_ui_message),
    "ag-ui approval": (
        AgUi(),
        "cashier",
        ag_ui_resume({"approved": True, "editedArgs": {"order": 8}}),
    ),
    "ag-ui refusal": (AgUi(), "cashier", ag_ui_resume({"approved": False, "reason": "No"})),
    "ag-ui answer": (AgUi(), "host", ag_ui_resume(2)),
    "ag-ui result": (AgUi(), "guide", ag_ui_result),
    "ai-sdk message": (AiSdk(), "echo", ai_sdk_message),
    "ai-sdk approval": (AiSdk(), "cashier", ai_sdk_reply(AiSdk().approve)),
    "ai-sdk answer": (AiSdk(), "host", ai_sdk_reply(AiSdk().result, output=2)),
    "ai-sdk result": (AiSdk(), "guide", ai_sdk_reply(AiSdk().result)),
}


@pytest.mark.parametrize("kind", CHATS)
async def test_a_front_ends_request(api, kind, caplog):
    protocol, agent, make = CHATS[kind]
    path, found = f"{protocol.path}/{agent}", {}
    for number, fault in enumerate([None, *faults(make("c", "id"), 6)]):
        chat = f"chat-{number}"
        first = protocol.say(chat=chat, tools={"place": PLACE})
        assert await problem_with(api, "POST", path, first, [200]) is None
        session = await api.runner.session(chat)
        asked = (
            [pending.id for pending in await session.pending()] if kind == "ag-ui answer" else []
        )
        body = make(chat, next(iter(asked or session.state.calls), ""))
        if fault is None:  # the sound request is served, and answers what was asked
            assert await problem_with(api, "POST", path, body, [200]) is None
            assert await session.status() == "done"
            continue
        found[fault] = (
            await problem_with(api, "POST", path, fault(body))
            or await problem_with(api, "POST", path, protocol.say(id="next", chat=chat), [200])
            or await problem_with(api, "GET", f"/ai-sdk/{agent}/{chat}", None, [200])
            or await problem_with(api, "GET", f"/api/sessions/{chat}/timeline", None, [200])
            or tracebacks(caplog)
        )
    assert_none(found)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_chat_completion(api, stream, caplog):
    content = [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": IMAGE}},
        {"type": "file", "file": {"file_data": "aGk=", "filename": "a.txt"}},
        {"type": "input_audio", "input_audio": {"data": "aGk=", "format": "wav"}},
    ]
    messages = [{"role": role, "content": content} for role in ("assistant", "user")]
    body = {"model": "echo", "messages": messages, "stream": stream, "n": 1}
    body["stream_options"] = {"include_usage": True}
    found = {
        fault: await problem_with(api, "POST", "/v1/chat/completions", fault(body))
        or tracebacks(caplog)
        for fault in faults(body, 25)
    }
    assert_none(found)


@pytest.mark.parametrize("name", ["drafted", "signed"])
async def test_a_signal(api, name, caplog):
    body, found = {"name": name, "value": 7, "key": "k", "by": "Ann", "wait": True}, {}
    for fault in faults(body, 10):
        path = await api.begin("contract", "Acme")
        found[fault] = await problem_with(api, "POST", f"{path}/signals", fault(body))
        for sound in "drafted", "signed":
            await api.ask("POST", f"{path}/signals", {"name": sound, "value": 7, "wait": True})
        state = await api.get(path)
        found[fault] = found[fault] or tracebacks(caplog) or (state["status"] != "done" and state)
    assert_none(found)


@pytest.mark.parametrize("route", ["pending", "sessions", "search"])
async def test_a_listings_query(api, route, caplog):
    await api.begin("cashier", "Refund")
    query = {"limit": 5, "offset": 0, "agent": "cashier", "user": "", "meta.tenant": "a"}
    query = {
        "pending": query | {"cursor": "1800000000.5_1"},
        "sessions": query | {"search": "Refund", "status": "waiting", "parent": ""},
        "search": {"search": "Refund"},
    }[route]

    def spelled(value):
        return quote(str(value)[:600], safe="", errors="surrogatepass")

    queries = [fault(query) for fault in faults(query, 25)]
    queries += [{f"meta.{junk}": "a"} for junk in (*JUNK, *EXTREMES)]
    queries += [{"cursor": c} for c in ("0_1", "9" * 17 + "_999999999", "0." + "0" * 19 + "1_1")]
    texts = {"&".join(f"{spelled(k)}={spelled(v)}" for k, v in each.items()) for each in queries}
    found = {
        text[:100]: await problem_with(api, "GET", f"/api/{route}?{text}") or tracebacks(caplog)
        for text in sorted(texts)
    }
    assert_none(found)
