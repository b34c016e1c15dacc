from gofer import Agent, Retry, tool
from gofer.testing import ScriptedModel, call


@tool(final=True)
def answer(number: int) -> int:
    return number


def even(output):
    if output % 2:
        raise Retry("Give an even number.")


async def test_a_second_result_that_the_validator_accepts_is_the_answer():
    model = ScriptedModel(call("answer", number=1), call("answer", number=2))
    result = await Agent(model, tools=[answer], hooks={"check_output": even}).run("Pick.")
    assert result.output == 2
    assert "Give an even number." in model.requests[1].messages[-1].text


async def test_results_that_are_always_sent_back_stop_at_max_turns():
    model = ScriptedModel(*(call("answer", number=n) for n in range(1, 40, 2)))
    agent = Agent(model, tools=[answer], hooks={"check_output": even}, max_turns=5)
    result = await agent.run("Pick.")
    assert (result.status, result.output, len(model.requests)) == ("limit", None, 5)
