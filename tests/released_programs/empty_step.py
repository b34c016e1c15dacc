"""A script with a step that says nothing."""

from gofer import Agent, Session
from gofer.testing import ScriptedModel

session = Session(Agent(ScriptedModel("", "Second.", " ")))
for message in "abc":
    result = session.run_sync(message)
    print(result.status, repr(result.text))
