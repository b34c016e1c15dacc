"""What an extension's methods return: verdicts, and the slips that are easy to make."""

import pytest

from gofer import Agent, Denied, Extension, Message, ToolResult
from gofer.errors import GoferError, UsageError
from gofer.testing import ScriptedModel, call


def returning(method, value):
    async def answer(self, run, *arguments):
        return value

    return type("Mine", (Extension,), {method: answer})()


async def told_of_a_payment(*extensions):
    """What the model reads of its call, and how often the tool ran."""
    paid = []

    def pay() -> None:
        paid.append(1)

    model = ScriptedModel(call("pay"), lambda request: request.messages[-1].text)
    return (await Agent(model, tools=[pay], extensions=extensions).run("Pay.")).text, len(paid)


@pytest.mark.parametrize(
    ("verdict", "heard"),
    [(None, "4242"), (True, "4242"), ("****", "****"), (Message.user("****"), "****")],
)
async def test_an_input_guard_passes_or_replaces_a_message(verdict, heard):
    model = ScriptedModel(lambda request: request.messages[-1].text)
    agent = Agent(model, extensions=[returning("check_input", verdict)])
    assert (await agent.run("4242")).text == heard


@pytest.mark.parametrize(
    ("verdict", "error"), [(False, Denied), (Denied("No."), Denied), ({}, UsageError)]
)
async def test_any_other_verdict_keeps_the_message_from_the_model(verdict, error):
    model = ScriptedModel("Seen.")
    with pytest.raises(error):
        await Agent(model, extensions=[returning("check_input", verdict)]).run("4242")
    assert model.requests == []


async def test_a_tool_guard_s_text_is_its_reason():
    assert await told_of_a_payment(returning("check_tool", "Not today.")) == (
        "Denied: Not today.",
        0,
    )


async def test_a_tool_guard_that_returns_arguments_is_told_how_to_change_them(caplog):
    guard = returning("check_tool", {"sum": 1})
    assert await told_of_a_payment(guard) == ("Denied: a guard is faulty.", 0)
    assert "Mine.check_tool returned a dict" in caplog.text and "use.change" in caplog.text


@pytest.mark.parametrize("value", [None, "Hi"])
async def test_a_wrapper_that_gives_no_reply_is_named(caplog, value):
    with pytest.raises(GoferError):
        await Agent(ScriptedModel(), extensions=[returning("around_model", value)]).run("Hi")
    assert f"Mine.around_model returned a {type(value).__name__} in place of a Reply" in caplog.text


async def test_a_wrapper_that_gives_no_tool_result_is_named(caplog):
    await told_of_a_payment(returning("around_tool", None))
    assert "Mine.around_tool returned a NoneType in place of a ToolResult" in caplog.text


async def test_an_outer_wrapper_may_make_a_result_of_what_an_inner_one_gives():
    class Wraps(Extension):
        async def around_tool(self, run, use, proceed):
            return ToolResult.success(await proceed(use))

    assert await told_of_a_payment(Wraps(), returning("around_tool", "Later.")) == ("Later.", 0)
