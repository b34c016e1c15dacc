"""Agno, without a database. Telemetry is on by default, and switched off here."""

from collections.abc import AsyncIterator
from uuid import uuid4

from agno.agent import Agent, RunEvent
from agno.models.openai import OpenAIChat
from workloads import API_KEY, PROMPT, add, main


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        chat = OpenAIChat(id=model, base_url=base_url, api_key=API_KEY)
        self.agent = Agent(model=chat, tools=[add], telemetry=False)

    async def run(self) -> str:
        return (await self.agent.arun(PROMPT, session_id=uuid4().hex)).content

    async def stream(self) -> AsyncIterator[str]:
        async for event in self.agent.arun(PROMPT, session_id=uuid4().hex, stream=True):
            if event.event == RunEvent.run_content:
                yield event.content


if __name__ == "__main__":
    main(Subject)
