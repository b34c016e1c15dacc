"""gofer's entry in the benchmark of agent frameworks, with the defaults that any user gets.

The harness supplies `workloads`; docs/reference/performance.md has the command.
"""

import os

from workloads import API_KEY, MAX_TURNS, PROMPT, add, main

from gofer import Agent


class Subject:
    def __init__(self, base_url, model):
        os.environ.update(OPENAI_BASE_URL=base_url, OPENAI_API_KEY=API_KEY)
        self.agent = Agent(model=f"openai-chat:{model}", tools=[add], max_turns=MAX_TURNS)

    async def run(self):
        return (await self.agent.run(PROMPT)).text

    async def stream(self):
        async for event in self.agent.stream(PROMPT):
            if event.type == "text_delta":
                yield event.text


if __name__ == "__main__":
    main(Subject)
