import asyncio

import pytest

from gofer import Agent, tool
from gofer.errors import Overloaded
from gofer.testing import ScriptedModel, call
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
