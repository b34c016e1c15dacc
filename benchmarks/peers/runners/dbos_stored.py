"""Pydantic AI in a DBOS workflow on SQLite: each model call and each tool call is a step."""

import sys
import tempfile
from collections.abc import AsyncIterator

from dbos import DBOS
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from workloads import API_KEY, MAX_TURNS, PROMPT, WARM_UP, add, chosen, main

FOLDER = tempfile.TemporaryDirectory()
URL = f"sqlite:///{FOLDER.name}/sessions.db"
DBOS(config={"name": "bench", "system_database_url": URL, "log_level": "ERROR"})
step = DBOS.step()(add)


def agent(model: str) -> Agent:
    chat = OpenAIChatModel(model, provider=OpenAIProvider(base_url=sys.argv[1], api_key=API_KEY))
    return Agent(chat, name=model, tools=[step], capabilities=[DBOSDurability()])


# DBOS wants every agent before its launch: the warm-up's and the workload's.
AGENTS = {model: agent(model) for model in (f"tools-{WARM_UP}", chosen().model)}


@DBOS.workflow()
async def answer(model: str) -> str:
    result = await AGENTS[model].run(PROMPT, usage_limits=UsageLimits(request_limit=MAX_TURNS))
    return result.output


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        self.model = model

    async def run(self) -> str:
        return await answer(self.model)

    def stream(self) -> AsyncIterator[str]:
        raise NotImplementedError("the stored runners serve turn, long and fanout")


async def close() -> None:
    DBOS.destroy()


if __name__ == "__main__":
    DBOS.launch()
    main(Subject, close=close, stored=FOLDER.name)
