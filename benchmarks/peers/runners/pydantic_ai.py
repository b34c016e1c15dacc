"""Pydantic AI. Instrumentation and price updates are off by default."""

from collections.abc import AsyncIterator

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from workloads import API_KEY, MAX_TURNS, PROMPT, add, main


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        provider = OpenAIProvider(base_url=base_url, api_key=API_KEY)
        self.agent = Agent(OpenAIChatModel(model, provider=provider), tools=[add])

    async def run(self) -> str:
        result = await self.agent.run(PROMPT, usage_limits=UsageLimits(request_limit=MAX_TURNS))
        return result.output

    async def stream(self) -> AsyncIterator[str]:
        async with self.agent.run_stream(PROMPT) as result:
            async for delta in result.stream_text(delta=True, debounce_by=None):
                yield delta


if __name__ == "__main__":
    main(Subject)
