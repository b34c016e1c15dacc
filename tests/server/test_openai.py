import asyncio
import base64

import pytest

from gofer import Agent, Denied, Session, tool
from gofer.errors import Overloaded
from gofer.testing import ScriptedModel, call
from tests.server import front_ends
from tests.support import needs

needs.module("openai")
import openai  # noqa: E402

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def client_for(serve, stack):
    async def client_for(*agents):
        api = await serve(*agents)
        client = openai.AsyncOpenAI(
            base_url=f"{api.url}/v1", api_key="a-token-for-tests", _strict_response_validation=True
        )
        return await stack.enter_async_context(client)

    return client_for


async def ask(client, model, stream, messages=HELLO):
    """The whole completion, streamed or not."""
    if not stream:
        return await client.chat.completions.create(model=model, messages=messages, temperature=0)
    options = {"model": model, "messages": messages, "stream_options": {"include_usage": True}}
    async with client.chat.completions.stream(**options) as chunks:
        await chunks.until_done()
        return chunks.current_completion_snapshot


both = pytest.mark.parametrize("stream", [False, True])


async def test_agents_are_models(client_for, echo, cashier):
    client = await client_for(echo, cashier)
    assert [model.id async for model in client.models.list()] == ["echo", "cashier"]
    assert (await client.models.retrieve("echo")).id == "echo"
    with pytest.raises(openai.NotFoundError, match="Did you mean"):
        await ask(client, "ecko", False)
    with pytest.raises(openai.AuthenticationError):
        await client.with_options(api_key="wrong").models.list()


@both
async def test_the_agent_sees_the_whole_conversation(client_for, echo, stream):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAEC"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "I am Ann."},
        {"role": "assistant", "content": "Hello, Ann."},
        {"role": "user", "content": [{"type": "text", "text": "And this?"}, image]},
    ]
    reply = await ask(await client_for(echo), "echo", stream, messages)
    [choice], [request] = reply.choices, echo.model.requests
    assert (choice.message.content, choice.finish_reason) == ("You said: And this?", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (10, 15)
    assert [(message.role, message.text) for message in request.messages] == [
        ("user", "Be brief."),
        ("user", "I am Ann."),
        ("assistant", "Hello, Ann."),
        ("user", "And this?"),
    ]
    assert request.messages[-1].parts[1].data == b"\0\1\2"


@both
async def test_tools_run_on_the_server(client_for, stream):
    @tool(effect="read")
    def look() -> str:
        """Look."""
        return "Sun"

    model = ScriptedModel(["Looking.", call("look")], "Sunny.")
    reply = await ask(await client_for(Agent(model, name="a", tools=[look])), "a", stream)
    assert reply.choices[0].message.content == ("Looking.\n\nSunny." if stream else "Sunny.")
    assert reply.usage.prompt_tokens == 20


async def test_text_arrives_while_it_is_written(client_for, typist):
    client = await client_for(typist.agent)
    chunks = await client.chat.completions.create(model="typist", messages=HELLO, stream=True)
    assert (await anext(chunks)).choices[0].delta.role == "assistant"
    for piece in "One ", "two":
        await typist.type(piece)
        assert (await anext(chunks)).choices[0].delta.content == piece
    await typist.type(None)
    assert [chunk.choices[0].finish_reason async for chunk in chunks] == ["stop"]


@pytest.mark.parametrize(
    ("again", "whole"),
    [(["On", "e tw", "o three"], "One two three"), (["On", "ly"], "One two\n\nOnly")],
)
async def test_a_retried_reply_is_not_said_twice(client_for, typist, again, whole):
    client = await client_for(typist.agent)
    chunks = await client.chat.completions.create(model="typist", messages=HELLO, stream=True)
    await typist.type("One two")
    early = [await anext(chunks), await anext(chunks)]
    await asyncio.wait_for(typist.type(Overloaded("Busy", retry_after=0), *again, None), 60)
    late = [chunk async for chunk in chunks]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in early + late) == whole


@both
async def test_a_wait_for_approval_is_told_in_words(client_for, cashier, paid, stream):
    reply = await ask(await client_for(cashier), "cashier", stream)
    assert "refund waits for a person" in reply.choices[0].message.content
    assert paid == []


@both
async def test_a_failed_run_is_an_error_that_the_client_does_not_repeat(client_for, stream):
    model = ScriptedModel(RuntimeError("no luck"), repeat=True)
    with pytest.raises(openai.APIError, match="no luck"):
        await ask(await client_for(Agent(model, name="a")), "a", stream)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "last",
    [
        {"role": "assistant", "content": "Hi"},
        {"role": "user", "content": " "},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]},
    ],
)
async def test_a_conversation_that_cannot_be_answered_is_refused(client_for, echo, last):
    with pytest.raises(openai.BadRequestError):
        await ask(await client_for(echo), "echo", False, [last])


def with_file(name, media_type, data):
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    file = {"type": "file", "file": {"filename": name, "file_data": url}}
    return {"role": "user", "content": [file]}


async def test_files_reach_the_model_and_an_old_bad_one_ends_no_chat(client_for, echo):
    archive = with_file("a.zip", "application/zip", b"PK\3\4\0\xff")
    client = await client_for(echo)
    with pytest.raises(openai.BadRequestError, match=r"a\.zip"):
        await ask(client, "echo", False, [archive])
    sound = {"type": "input_audio", "input_audio": {"data": "AAEC", "format": "mp3"}}
    messages = [
        archive,
        with_file("Bill.PDF", "application/octet-stream", b"%PDF-1.4"),
        {"role": "user", "content": [sound]},
        with_file("a.csv", "application/vnd.ms-excel", "by,sum\r\nTromsø,4".encode("utf-16")),
    ]
    await ask(client, "echo", False, messages)
    note, bill, audio, table = [message.parts[0] for message in echo.model.requests[0].messages]
    assert "Left out" in note.text
    assert (bill.media_type, bill.name, bill.data) == ("application/pdf", "Bill.PDF", b"%PDF-1.4")
    assert (audio.media_type, audio.data) == ("audio/mpeg", b"\0\1\2")
    assert "Tromsø,4" in table.text


@pytest.mark.parametrize(
    ("model", "text", "tools"),
    [
        ("a", "### Task:\nName this chat.\n<chat_history>\nUSER: Pay.\n</chat_history>", []),
        ("a:tasks", "Name this chat: Pay.", []),
        ("a", "### Task:\nAnswer from <context>Order 7</context>", ["refund"]),
    ],
)
async def test_a_request_for_a_title_gets_no_tools(client_for, cashier, model, text, tools):
    agent = cashier.replace(name="a", model=ScriptedModel("A refund"))
    reply = await ask(await client_for(agent), model, False, [{"role": "user", "content": text}])
    assert reply.choices[0].message.content == "A refund"
    assert [each.name for each in agent.model.requests[0].tools] == tools


async def test_a_title_request_runs_no_tool_that_the_model_calls_anyway(client_for, cashier):
    reply = await ask(await client_for(cashier), "cashier:tasks", False)
    assert 'There is no tool "refund"' in reply.choices[0].message.content


@both
async def test_a_blocked_answer_is_filtered_content(client_for, stream):
    [choice] = (await ask(await client_for(front_ends.guarded()), "guarded", stream)).choices
    assert (choice.message.content, choice.finish_reason) == (
        "That stays private.",
        "content_filter",
    )


async def test_the_guardrails_see_the_history_that_a_client_sends(client_for, echo):
    def check_input(text: str):
        if "attack" in text:
            raise Denied("No.")
        return text.replace("4417", "####")

    messages = [{"role": "user", "content": text} for text in ("An attack", "PIN 4417", "Hi")]
    await ask(
        await client_for(echo.replace(hooks={"check_input": check_input})), "echo", False, messages
    )
    seen = [message.text for message in echo.model.requests[0].messages]
    assert seen == ["[A guardrail blocked this message.]", "PIN ####", "Hi"]


@both
async def test_the_answer_waits_for_the_runner_s_retry(client_for, stream):
    reply = await ask(await client_for(front_ends.flaky()), "flaky", stream)
    assert reply.choices[0].message.content == "Back again."


@both
async def test_a_handoff_gives_the_second_agent_s_answer(client_for, stream):
    reply = await ask(await client_for(front_ends.triage()), "triage", stream)
    assert reply.choices[0].message.content == "Billing here."


@both
async def test_work_that_goes_on_in_the_background_is_named(client_for, stream):
    agent, _ = front_ends.with_background_call()
    reply = await ask(await client_for(agent), "exporter", stream)
    assert reply.choices[0].message.content.startswith("Started.\n\nThe work goes on later.")


async def test_a_process_without_the_server_keeps_the_endpoint_s_rules(serve, cashier):
    """As a Temporal worker does, it knows only the agent and the log."""

    def check_input(text: str):
        return text.replace("4417", "####")

    async def leave_it(session):
        stored.set_result(session.id)

    agent = cashier.replace(model=ScriptedModel("A title"), hooks={"check_input": check_input})
    api, stored = await serve(agent), asyncio.get_running_loop().create_future()
    api.runner.start = leave_it
    body = {"model": "cashier:tasks", "messages": [{"role": "user", "content": "4417"}, *HELLO]}
    client = openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key="a-token-for-tests")
    async with client, await client.chat.completions.create(**body, stream=True):
        await Session(agent, await stored, api.runner.store).resume()
    [request] = agent.model.requests
    assert (list(request.tools), request.messages[0].text) == ([], "####")
