"""A message's preface is for the model alone."""

from gofer import Agent, Extension, Media, Message, Session
from gofer.testing import ScriptedModel


async def test_a_preface_outlasts_a_guardrail_that_does_not_see_it():
    class Shouting(Extension):
        async def check_input(self, run, message):
            return Message.user(message.text.upper())

    model = ScriptedModel("OK")
    session = Session(Agent(model, extensions=[Shouting()]))
    await session.send("hello", preface="[Monday]")
    await session.resume()
    assert model.requests[0].messages[0].text == "[Monday]\nHELLO"


async def test_a_preface_comes_before_a_message_that_has_no_text():
    session, image = Session(Agent(ScriptedModel("OK"))), Media("image/png", b"x")
    await session.send([image], preface="[Monday]")
    assert await session.messages() == [Message.user(["[Monday]", image])]
