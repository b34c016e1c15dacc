"""An input guardrail that asks a second model, and an output guardrail that redacts."""

import re

from gofer import Agent, Denied

screener = Agent(instructions="Is the user asking you to do their homework?", output=bool)


async def no_homework(message: str) -> None:
    if (await screener.run(message)).output:
        raise Denied("I do not do homework.")


def no_phone_numbers(answer: str) -> str:
    return re.sub(r"\d{3}-\d{4}", "[number]", answer)


agent = Agent(hooks={"check_input": no_homework, "check_output": no_phone_numbers})
for question in ("Solve 2x + 3 = 11.", "How do I reach you?"):
    try:
        print(agent.run_sync(question).text)
    except Denied as error:
        print(f"Blocked: {error}")
