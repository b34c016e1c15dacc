"""Strands Agents. It exports no traces by default, and streams every model call.

An Agent holds one conversation, so each run builds one. The client is shared (otherwise each
request makes its own), and the history is kept whole (otherwise it is a sliding window).
"""

from collections.abc import AsyncIterator

from openai import AsyncOpenAI
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from workloads import API_KEY, PROMPT, add, main


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        client = AsyncOpenAI(base_url=base_url, api_key=API_KEY)
        self.model = OpenAIModel(client=client, model_id=model)
        self.tools = [tool(add)]

    def agent(self) -> Agent:
        return Agent(
            model=self.model,
            tools=self.tools,
            callback_handler=None,
            context_manager=False,
        )

    async def run(self) -> str:
        return str(await self.agent().invoke_async(PROMPT)).strip()

    async def stream(self) -> AsyncIterator[str]:
        async for event in self.agent().stream_async(PROMPT):
            if "data" in event:
                yield event["data"]


if __name__ == "__main__":
    main(Subject)
