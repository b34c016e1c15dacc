"""The limit: a hand-written loop on aiohttp and msgspec, without persistence or retries."""

from collections.abc import AsyncIterator
from functools import cache
from typing import Any

import aiohttp
import msgspec
from workloads import ADD_SCHEMA, API_KEY, PROMPT, main, tools


class Function(msgspec.Struct):
    name: str
    arguments: str


class ToolCall(msgspec.Struct):
    id: str
    type: str
    function: Function


class Message(msgspec.Struct, omit_defaults=True):
    role: str = ""
    content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class Choice(msgspec.Struct):
    message: Message | None = None
    delta: Message | None = None


class Reply(msgspec.Struct):
    choices: list[Choice]


class Operands(msgspec.Struct):
    a: int
    b: int


decode_reply = msgspec.json.Decoder(Reply).decode
decode_operands = msgspec.json.Decoder(Operands).decode


@cache
def http() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Authorization": f"Bearer {API_KEY}", "Content-Type": "application/json"},
        raise_for_status=True,
    )


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        self.url = f"{base_url}/chat/completions"
        self.tools = tools()
        schemas = [
            {**ADD_SCHEMA, "function": {**ADD_SCHEMA["function"], "name": name}}
            for name in self.tools
        ]
        self.fixed: dict[str, Any] = {"model": model, "tools": schemas}

    async def run(self) -> str:
        messages = [Message("user", PROMPT)]
        while True:
            body = msgspec.json.encode({**self.fixed, "messages": messages})
            async with http().post(self.url, data=body) as response:
                message = decode_reply(await response.read()).choices[0].message
            assert message is not None
            if not message.tool_calls:
                return message.content or ""
            messages.append(message)
            for call in message.tool_calls:
                operands = decode_operands(call.function.arguments)
                result = await self.tools[call.function.name](operands.a, operands.b)
                messages.append(Message("tool", str(result), tool_call_id=call.id))

    async def stream(self) -> AsyncIterator[str]:
        request = {**self.fixed, "messages": [Message("user", PROMPT)], "stream": True}
        async with http().post(self.url, data=msgspec.json.encode(request)) as response:
            rest = b""
            async for data in response.content.iter_any():
                *events, rest = (rest + data).split(b"\n\n")
                for event in events:
                    if event != b"data: [DONE]":
                        for choice in decode_reply(event.removeprefix(b"data: ")).choices:
                            if choice.delta and choice.delta.content:
                                yield choice.delta.content


if __name__ == "__main__":
    main(Subject, close=lambda: http().close())
