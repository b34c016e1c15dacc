"""`todo`. The whole list is in each call's arguments, so the log is its only store."""

from typing import Any

from gofer import Context, Tool
from gofer.tools._common import TEXT, arguments

_MARKS = {"pending": "[ ]", "in_progress": "[>]", "done": "[x]"}
_ITEM = arguments({"text": TEXT, "status": {"type": "string", "enum": list(_MARKS)}})


class Todo(Tool):
    name = "todo"
    description = "Keep the plan of a long task. Send the whole list each time."
    input_schema = arguments({"items": {"type": "array", "items": _ITEM}})
    effect = "read"

    async def execute(self, input: dict[str, Any], context: Context) -> str:
        lines = [f"{_MARKS[item['status']]} {item['text']}" for item in input["items"]]
        return "\n".join(lines) or "The list is empty."


todo = Todo()
