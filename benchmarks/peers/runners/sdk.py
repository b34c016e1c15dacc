"""A hand-written loop on the official OpenAI SDK."""

import json
from collections.abc import AsyncIterator
from typing import Any

from openai import AsyncOpenAI
from workloads import ADD_SCHEMA, API_KEY, PROMPT, add, main


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        self.create = AsyncOpenAI(base_url=base_url, api_key=API_KEY).chat.completions.create
        self.fixed: dict[str, Any] = {"model": model, "tools": [ADD_SCHEMA]}

    async def run(self) -> str:
        messages: list[Any] = [{"role": "user", "content": PROMPT}]
        while True:
            message = (await self.create(messages=messages, **self.fixed)).choices[0].message
            if not message.tool_calls:
                return message.content or ""
            messages.append(message)
            for call in message.tool_calls:
                result = await add(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})

    async def stream(self) -> AsyncIterator[str]:
        messages: list[Any] = [{"role": "user", "content": PROMPT}]
        async for chunk in await self.create(messages=messages, stream=True, **self.fixed):
            if chunk.choices and chunk.choices[0].delta.content:
                yield chunk.choices[0].delta.content


if __name__ == "__main__":
    main(Subject)
