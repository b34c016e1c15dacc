"""gofer in memory, with the defaults that any user gets: validation, the log, retries, costs."""

import os
from collections.abc import AsyncIterator

from workloads import API_KEY, MAX_TURNS, PROMPT, chosen, main, tools

from gofer import Agent, configure, tool


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        os.environ.update(OPENAI_BASE_URL=base_url, OPENAI_API_KEY=API_KEY)
        own = [tool(function, name=name) for name, function in tools().items()]
        self.agent = Agent(f"openai-chat:{model}", tools=own, max_turns=MAX_TURNS)

    async def run(self) -> str:
        return (await self.agent.run(PROMPT)).text

    async def stream(self) -> AsyncIterator[str]:
        async for event in self.agent.stream(PROMPT):
            if event.type == "text_delta":
                yield event.text


if __name__ == "__main__":
    if chosen().padding:  # or the history would be compacted, which the floor does not do
        configure(providers={"openai-chat": {"context_window": 1_000_000}})
    main(Subject)
