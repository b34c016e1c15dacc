"""Tool use for a model whose chat template knows no tools, in two requests.

First it picks one tool under a JSON Schema, where `chat` stands for none: left free, SmolLM2 often
refuses, and forced to pick a real tool, it answers a greeting with `ls`. Then it answers in a
conversation that holds the result but no tools, so that it cannot fall into calling again.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gofer._core.model import Request, ToolSpec
from gofer.messages import Message, ToolCall, ToolOutput

_OPENING = "<tool_call>["  # the form that SmolLM2 was trained on
# llama.cpp would read "<|im_end|>" in a file as the end of the turn.
_CONTROL_TOKEN = re.compile(r"<\|(?=\w+\|>)")
_ROOTED = re.compile(r"(?<![\w.])[/~]")


class _Offer(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]


_CHAT = _Offer("chat", "Greet the user, or answer from general knowledge.", {"type": "object"})
# The file and shell tools are offered in fewer words, and without their optional parameters.
_BRIEF = {
    ("read", "path"): "Read a file to see what it says.",
    ("write", "path", "content"): "Create or overwrite a file.",
    ("bash", "command"): "Execute a shell command, or copy, rename or list files.",
}
_EXAMPLES = (
    ("Hi there", ToolCall("", "chat", {})),
    ("Show what is in the logs folder", ToolCall("", "bash", {"command": "ls logs"})),
    ("Move old.log to tmp", ToolCall("", "bash", {"command": "mv old.log tmp"})),
    ("Who signed lease.txt?", ToolCall("", "read", {"path": "lease.txt"})),
)


def choosing(request: Request) -> Request:
    """Asks which tool to call."""
    # The model invents folders such as /home/user, so it gets no root that nobody has named.
    rooted = any(_ROOTED.search(message.text) for message in request.messages)
    offers = [_offer(tool, rooted) for tool in request.tools]
    offers += [] if any(offer.name == _CHAT.name for offer in offers) else [_CHAT]
    listing = "\n".join(map(_signature, offers))
    system = f"{request.system}\n\nYou have access to the following tools:\n<tools>\n{listing}\n"
    shapes = {(offer.name, *offer.schema.get("required", ())) for offer in offers}
    turns: list[tuple[str, str]] = []
    for question, call in _EXAMPLES:
        if (call.name, *call.arguments) in shapes:
            turns += [("user", question), ("assistant", _written([call]))]
    for message in request.messages:
        if message.role == "assistant":
            turns.append(("assistant", message.text + _written(message.tool_calls)))
        else:
            turns.append(("user", message.text))
    options = {**request.options, "temperature": 0, "grammar": _grammar(_schema(offers))}
    messages = _messages([*turns, ("assistant", _OPENING)])
    return Request(messages, f"{system}</tools>".lstrip(), options=options)


def chosen(text: str, tools: Sequence[ToolSpec]) -> ToolCall | None:
    """The call in the reply to `choosing`; None if the model wants no tool."""
    text = text.removeprefix(_OPENING).strip()
    try:
        data = json.JSONDecoder().raw_decode(text)[0]
        call = ToolCall("", data["name"], dict(data["arguments"]))
    except (ValueError, LookupError, TypeError):
        name = re.match(r'\{\s*"name"\s*:\s*"([^"]*)"', text)
        call = ToolCall("", name[1] if name else "", {}, "The call is not whole JSON.")
    return call if any(tool.name == call.name for tool in tools) else None


def answering(request: Request) -> Request:
    """Asks for the answer, with each result set before the question that it serves."""
    turns: list[tuple[str, str]] = []
    calls: dict[str, ToolCall] = {}
    for message in request.messages:
        if message.tool_calls:
            calls = {call.id: call for call in message.tool_calls}
        elif message.role == "tool":
            question = turns.pop()[1] if turns and turns[-1][0] == "user" else ""
            outputs = [part for part in message.parts if isinstance(part, ToolOutput)]
            results = "\n\n".join(_result(calls.get(o.call_id), o) for o in outputs)
            turns.append(("user", f"{results}\n\nFrom that result, reply briefly to: {question}"))
        else:
            turns.append(("assistant" if message.role == "assistant" else "user", message.text))
    options = {"temperature": 0, **request.options}
    if request.output_schema is not None:
        options["grammar"] = _grammar(request.output_schema)
    if words := opening(request):
        turns.append(("assistant", words))
    return request.replace(messages=_messages(turns), tools=(), options=options)


def opening(request: Request) -> str:
    """The answer's first words. Left alone, the model often denies what a tool has just done."""
    after_tool = request.messages and request.messages[-1].role == "tool"
    return "According to the result," if after_tool and request.output_schema is None else ""


def _result(call: ToolCall | None, output: ToolOutput) -> str:
    arguments = ", ".join(_json(value)[:80] for value in call.arguments.values()) if call else ""
    verb = "failed" if output.is_error else "returned"
    return f"{output.name}({arguments}) {verb}:\n{output.text.strip() or '(nothing)'}"


def _offer(tool: ToolSpec, rooted: bool) -> _Offer:
    schema, required = tool.input_schema, tool.input_schema.get("required", [])
    if brief := _BRIEF.get((tool.name, *required)):
        properties = {name: {"type": "string"} for name in required}
        if "path" in properties and not rooted:
            properties["path"]["pattern"] = "^[^/~].*$"
        return _Offer(tool.name, brief, {**schema, "properties": properties})
    sentence = re.split(r"(?<=[.!?])\s|\n\s*\n", tool.description.strip())[0]
    return _Offer(tool.name, " ".join(sentence.split())[:200], schema)


def _signature(offer: _Offer) -> str:
    parameters = []
    for name, schema in offer.schema.get("properties", {}).items():
        schema = schema if isinstance(schema, dict) else {}
        kind = "|".join(map(_json, schema.get("enum", ()))) or schema.get("type", "string")
        optional = "" if name in offer.schema.get("required", ()) else "?"
        parameters.append(name + optional + ("" if kind == "string" else f": {kind}"))
    return f"{offer.name}({', '.join(parameters)}): {offer.description}"


def _schema(offers: Sequence[_Offer]) -> dict[str, Any]:
    calls, definitions = [], {}
    for offer in offers:
        arguments: dict[str, Any] = {"additionalProperties": False, **offer.schema}
        definitions.update(arguments.pop("$defs", {}))
        properties = {"name": {"const": offer.name}, "arguments": arguments}
        shape = {"properties": properties, "required": [*properties], "additionalProperties": False}
        calls.append({"type": "object", **shape})
    return {"anyOf": calls, "$defs": definitions}


def _grammar(schema: dict[str, Any]) -> str:
    """The server's own `json_schema` option fails on a reply that has been begun for the model."""
    style = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    styled = {**schema, "x-guidance": {**style, "lenient": True, "coerce_one_of": True}}
    return f"%llguidance {{}}\nstart: %json {json.dumps(styled)}"


def _written(calls: Sequence[ToolCall]) -> str:
    listed = [{"name": call.name, "arguments": call.arguments} for call in calls]
    return f"<tool_call>{_json(listed)}</tool_call>" if calls else ""


def _messages(turns: Iterable[tuple[str, str]]) -> list[Message]:
    """Neighbours of one role are joined, since some templates refuse them."""
    messages: list[Message] = []
    for role, text in turns:
        text = _CONTROL_TOKEN.sub("<| ", text)
        if messages and messages[-1].role == role:
            text = f"{messages.pop().text}\n\n{text}"
        messages.append(Message.user(text) if role == "user" else Message.assistant(text))
    return messages


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
