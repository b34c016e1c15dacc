"""gofer on SQLite. The tool counts as a change, so each start is synced to disk before it runs."""

import os
import tempfile
from collections.abc import AsyncIterator

from workloads import API_KEY, MAX_TURNS, PROMPT, add, main

from gofer import Agent, Session, tool
from gofer.stores import open_store

FOLDER = tempfile.TemporaryDirectory()
STORE = open_store(f"sqlite:///{FOLDER.name}/sessions.db")


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        os.environ.update(OPENAI_BASE_URL=base_url, OPENAI_API_KEY=API_KEY)
        tools = [tool(add, effect="once")]
        self.agent = Agent(f"openai-chat:{model}", tools=tools, max_turns=MAX_TURNS)

    async def run(self) -> str:
        return (await Session(self.agent, store=STORE).run(PROMPT)).text

    def stream(self) -> AsyncIterator[str]:
        raise NotImplementedError("the stored runners serve turn, long and fanout")


if __name__ == "__main__":
    main(Subject, close=STORE.close, stored=FOLDER.name)
