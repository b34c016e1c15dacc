"""OpenAI Agents SDK on Chat Completions. Tracing is on by default, and switched off here."""

from collections.abc import AsyncIterator

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from workloads import API_KEY, MAX_TURNS, PROMPT, add, main


class Subject:
    def __init__(self, base_url: str, model: str) -> None:
        set_tracing_disabled(True)
        chat = OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=base_url, api_key=API_KEY))
        self.agent = Agent(name="bench", model=chat, tools=[function_tool(add)])

    async def run(self) -> str:
        return (await Runner.run(self.agent, PROMPT, max_turns=MAX_TURNS)).final_output

    async def stream(self) -> AsyncIterator[str]:
        async for event in Runner.run_streamed(self.agent, PROMPT).stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                yield event.data.delta


if __name__ == "__main__":
    main(Subject)
