"""Tools that a front end declares and runs. The log holds them, so any process can offer them."""

from collections.abc import Mapping
from typing import Any

from gofer import Context, Extension, Pending, Run, Tool, ToolResult
from gofer.errors import InvalidValue
from gofer.events import ClientToolsOffered


def question_id(call_id: str) -> str:
    """The id under which a call waits for the client. No other kind of tool asks under it."""
    return f"{call_id}@client"


class ClientTools(Extension):
    order = 1000  # last, so that a client can never replace one of the agent's tools

    async def start(self, run: Run) -> None:
        for name, definition in run.state.all(ClientToolsOffered)[-1].tools.items():
            run.tools.setdefault(name, _ClientTool(name, definition))


class _ClientTool(Tool):
    effect = "read"  # here it only asks

    def __init__(self, name: str, definition: Mapping[str, Any]) -> None:
        self.name = name
        self.description = definition["description"]
        self.input_schema = definition["input_schema"]

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The client checks the rest. A pattern in its schema could keep this process busy."""
        if missing := [
            key for key in self.input_schema.get("required", ()) if key not in arguments
        ]:
            raise InvalidValue(f"Missing: {', '.join(missing)}.")
        return arguments

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        assert context.run
        state, id = context.run.state, question_id(context.call_id)
        if answer := state.open.by_id[context.call_id].answers.get(id):
            if answer.approved:
                return ToolResult.success(answer.text)
            return ToolResult.failure(answer.text or "The user's application did not run this.")
        if self.name in state.all(ClientToolsOffered)[-1].absent:
            return ToolResult.failure(f"The user's application does not offer {self.name} now.")
        question = Pending(id, "input", self.name, input, "The user's application runs this tool.")
        return ToolResult("waiting", pending=(question,))
