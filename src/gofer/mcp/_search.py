"""Tools that the model is not shown: it finds them with one tool and calls them with another."""

import contextlib
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from gofer import Context, Extension, Reply, Request, Run, Tool, ToolResult
from gofer.messages import Message, Part, ToolCall, ToolOutput

MOST_FOUND = 5


class FindTools(Tool):
    name = "find_tools"
    description = "Search for more tools by what they do. Run those found with call_tool."
    input_schema = {
        "type": "object",
        "properties": {"query": {"type": "string"}},
        "required": ["query"],
    }
    effect = "read"

    def __init__(self, tools: Callable[[], dict[str, Tool]], problems: Mapping[str, str]) -> None:
        self._tools, self._problems = tools, problems

    async def execute(self, input: dict[str, Any], context: Context) -> str:
        found = [
            f"{tool.name}: {tool.description}\nArguments: {json.dumps(tool.input_schema)}"
            for tool in _best(self._tools(), input["query"])
        ]
        found = found or ["No tool matches. Try other words."]
        return "\n\n".join([*found, *self._problems.values()])


class CallTool(Tool):
    """`Indirection` turns a sound call of this into the call that it names."""

    name = "call_tool"
    description = "Run a tool that find_tools has found."
    input_schema = {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "arguments": {"type": "object", "additionalProperties": True},
        },
        "required": ["name", "arguments"],
    }
    effect = "read"

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        return ToolResult.failure(f'find_tools has no tool "{input["name"]}". Search for it.')


class Indirection(Extension):
    """Lies next to the model, which sees `call_tool`. Rules, hooks and the log see the tool."""

    order = 10_000

    def __init__(self, prefixes: tuple[str, ...]) -> None:
        self._prefixes = prefixes
        # Providers keep a message's encoded form on it, so each is translated once.
        self._translated: dict[int, tuple[Message, Message]] = {}

    async def around_model(self, run: Run, request: Request, proceed: Any) -> Reply:
        shown = {spec.name for spec in request.tools}
        messages = [self._for_model(message, shown) for message in request.messages]
        reply: Reply = await proceed(request.replace(messages=messages))
        parts = tuple(self._direct(part, run) for part in reply.message.parts)
        if parts == reply.message.parts:
            return reply
        return replace(reply, message=replace(reply.message, parts=parts))

    def _direct(self, part: Part, run: Run) -> Part:
        if not isinstance(part, ToolCall) or part.name != CallTool.name or part.error:
            return part
        name, arguments = str(part.arguments.get("name")), part.arguments.get("arguments") or {}
        if isinstance(arguments, str):
            with contextlib.suppress(ValueError):
                arguments = json.loads(arguments)
        if name in run.tools and name.startswith(self._prefixes) and isinstance(arguments, dict):
            return replace(part, name=name, arguments=arguments)
        return part

    def _for_model(self, message: Message, shown: set[str]) -> Message:
        if id(message) not in self._translated:
            parts = tuple(self._indirect(part, shown) for part in message.parts)
            translated = message if parts == message.parts else replace(message, parts=parts)
            self._translated[id(message)] = message, translated
        return self._translated[id(message)][1]

    def _indirect(self, part: Part, shown: set[str]) -> Part:
        if not isinstance(part, ToolCall | ToolOutput):
            return part
        if part.name in shown or not part.name.startswith(self._prefixes):
            return part
        if isinstance(part, ToolOutput):
            return replace(part, name=CallTool.name)
        arguments = {"name": part.name, "arguments": part.arguments}
        return replace(part, name=CallTool.name, arguments=arguments)


def _best(tools: dict[str, Tool], query: str) -> list[Tool]:
    texts = {name: _words(f"{name} {tool.description}") for name, tool in tools.items()}
    frequency = Counter(word for words in texts.values() for word in words)
    wanted = _words(query)

    def score(name: str) -> float:
        in_name = _words(name)
        rarity = {word: math.log(1 + len(tools) / frequency[word]) for word in wanted & texts[name]}
        return sum(weight * (2 if word in in_name else 1) for word, weight in rarity.items())

    ranked = sorted(tools, key=score, reverse=True)[:MOST_FOUND]
    return [tools[name] for name in ranked if score(name)]


def _words(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]+", spaced)}
