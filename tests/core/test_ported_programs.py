"""What people write when they bring a program from another framework."""

import pytest

from gofer import Agent, Context, Message, Retry
from gofer.errors import UsageError
from gofer.testing import ScriptedModel, call


async def test_a_hook_may_take_its_context_first():
    def screen(ctx: Context[str], message: str):
        return f"{message} from {ctx.deps}"

    def validate(ctx: Context[str], output: str):
        if ctx.deps not in output:
            raise Retry("Name the customer.")

    def redact(ctx: Context[str], use, result):
        return f"{result.text} for {ctx.deps}"

    def balance():
        return 7

    model = ScriptedModel(call("balance"), "Seven.", "Seven, Ann.")
    hooks = {"check_input": screen, "check_output": validate, "after_tool": redact}
    result = await Agent(model, tools=[balance], hooks=hooks).run("Hi", deps="Ann")
    assert result.text == "Seven, Ann."
    assert [each.text for each in model.requests[1].messages] == ["Hi from Ann", "", "7 for Ann"]


@pytest.mark.parametrize(
    ("option", "fix"),
    [
        ("message_history", "history="),
        ("output_type", '"output"'),
        ("context", "deps="),
        ("max_turns", r"agent.replace\(max_turns="),
        ("temperature", "options="),
    ],
)
async def test_an_option_that_run_lacks_is_answered_with_gofers_form(option, fix):
    with pytest.raises(UsageError, match=fix):
        await Agent(ScriptedModel()).run("Hi", **{option: 1})


@pytest.mark.parametrize("message", [{"role": "user", "content": "Hi"}, Message.user("Hi")])
async def test_a_conversation_given_as_the_prompt_is_pointed_to_history(message):
    with pytest.raises(UsageError, match="history="):
        await Agent(ScriptedModel()).run([message])
