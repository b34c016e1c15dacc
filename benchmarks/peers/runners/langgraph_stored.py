"""LangChain's create_agent with LangGraph's SQLite checkpointer, saved before each next step."""

import tempfile
from collections.abc import AsyncIterator
from functools import cache
from uuid import uuid4

import aiosqlite
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from workloads import API_KEY, MAX_TURNS, PROMPT, add, main

FOLDER = tempfile.TemporaryDirectory()


@cache
def saver() -> AsyncSqliteSaver:
    return AsyncSqliteSaver(aiosqlite.connect(f"{FOLDER.name}/sessions.db"))


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        chat = ChatOpenAI(model=model, base_url=base_url, api_key=API_KEY)
        self.agent = create_agent(chat, tools=[add], checkpointer=saver())

    async def run(self) -> str:
        config = {"recursion_limit": 2 * MAX_TURNS, "configurable": {"thread_id": uuid4().hex}}
        start = {"messages": [{"role": "user", "content": PROMPT}]}
        state = await self.agent.ainvoke(start, config, durability="sync")
        return state["messages"][-1].content

    def stream(self) -> AsyncIterator[str]:
        raise NotImplementedError("the stored runners serve turn, long and fanout")


if __name__ == "__main__":
    main(Subject, close=lambda: saver().conn.close(), stored=FOLDER.name)
