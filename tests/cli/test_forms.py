"""A question with a schema, as an MCP server asks one, at a real terminal."""

import json
from pathlib import Path

from gofer.testing import call

TOOL = """
from gofer import Agent, Context, tool

SIZES = [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]
FIELDS = {
    "count": {"type": "integer", "maximum": 9},
    "size": {"type": "string", "oneOf": SIZES, "default": "s"},
    "extras": {"type": "array", "items": {"type": "string", "enum": ["egg", "ham", "kale"]}},
}

@tool(effect="read")
async def order(context: Context):
    form = {"type": "object", "properties": FIELDS, "required": ["count"]}
    return await context.ask("Which pizza?", output=form)

agent = Agent(tools=[order])
"""


def test_a_form_asks_again_for_the_one_field_that_does_not_fit(vendors, terminal):
    Path("agents/pizza").mkdir(parents=True)
    Path("agents/pizza/agent.py").write_text(TOOL)
    vendors.script(call("order"), "Ordered.")
    screen = terminal("chat", "pizza", "--trust")
    screen.type("Hungry\r")
    screen.type("y\r", after="[Y/n]:")
    screen.type("\r", after="required):")
    screen.see("This needs an answer.")
    screen.type("50\r", after="required):")
    screen.see("maximum")
    screen.type("2\r", after="required):")
    screen.type("\r", after='s (Small) or l (Large); nothing means "s"):')
    screen.type("egg, kale\r", after="optional):")
    screen.see("Ordered.")
    answer = json.loads(vendors.requests[1].results[0])
    assert answer == {"count": 2, "size": "s", "extras": ["egg", "kale"]}
