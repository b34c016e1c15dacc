"""The names under which the model reads the fields of a pydantic result."""

from pydantic import BaseModel, Field

from gofer import Agent
from gofer.testing import ScriptedModel, call


class Address(BaseModel):
    zip_code: int = Field(alias="ZIP")


def address():
    return [Address(ZIP=1011)]


model = ScriptedModel(call("address"), lambda request: request.messages[-1].text)
print(Agent(model, tools=[address]).run_sync("Where?").text)
