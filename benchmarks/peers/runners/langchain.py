"""LangChain's create_agent on LangGraph, without a checkpointer. Tracing is off by default."""

from collections.abc import AsyncIterator

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from workloads import API_KEY, MAX_TURNS, PROMPT, add, main


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        chat = ChatOpenAI(model=model, base_url=base_url, api_key=API_KEY)
        self.agent = create_agent(chat, tools=[add])
        self.input = {"messages": [{"role": "user", "content": PROMPT}]}

    async def run(self) -> str:
        state = await self.agent.ainvoke(self.input, {"recursion_limit": 2 * MAX_TURNS})
        return state["messages"][-1].content

    async def stream(self) -> AsyncIterator[str]:
        async for chunk, _ in self.agent.astream(self.input, stream_mode="messages"):
            yield chunk.content


if __name__ == "__main__":
    main(Subject)
