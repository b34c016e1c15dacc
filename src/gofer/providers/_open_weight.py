"""Sorts out what a server with no parser for its model leaves in the text: thoughts and calls."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gofer._core.model import ToolSpec
from gofer.events import TextDelta, ThinkingDelta
from gofer.providers._json import ANY, UNREADABLE, Json, decode
from gofer.providers._reply_parts import Deltas
from gofer.providers._request_body import wire_name

_THINK_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|end|>",  # gpt-oss
}
_ANSWER_HEADERS = ("<|start|>assistant", "<|channel|>final<|message|>")  # gpt-oss
_CALL_MARKS = (
    "<tool_call>",  # Qwen, Hermes, GLM
    "<tool_calls>",
    "<function=",  # Qwen Coder, Llama
    "<function_call>",
    "<function_calls>",
    "<seed:tool_call>",
    "<TOOLCALL>",  # Nemotron
    "<minimax:tool_call>",
    "<|tool_call",  # Kimi, Granite, Gemma, Phi
    "<|python_tag|>",  # Llama
    "<|channel|>commentary",  # gpt-oss
    "<｜tool▁call",  # DeepSeek
    "<｜DSML｜",
    "[TOOL_CALLS]",  # Mistral
    "[TOOL_REQUEST]",  # LM Studio
)
_LONGEST_MARK = max(map(len, _CALL_MARKS))
_LONGEST_OPENING = 200
_CALL_KEYS = {"name", "arguments", "parameters", "type", "id"}
_WRAPPERS = (
    r"</?((seed:)?tool_calls?|function_calls?|TOOLCALL)>|<\|(python_tag|tool_call|eom_id)\|>"
    r"|\[(TOOL_CALLS|TOOL_REQUEST|END_TOOL_REQUEST)\]"
)
UNREADABLE_CALL = (
    "You wrote this call as text that could not be read, so nothing ran. Call the tool again."
)


class Written(NamedTuple):
    """A call that was written as text. Without `arguments`, it could not be read."""

    name: str
    arguments: Json | None


class TextSorter:
    """Takes a reply's text piece by piece, and holds back only what may not be the answer."""

    def __init__(self, tools: Sequence[ToolSpec], starts_in_thought: bool) -> None:
        self.text: list[str] = []
        self.thinking: list[str] = []
        self.calls: list[Written] = []
        self.starts_in_thought = starts_in_thought
        self._tools = tools
        self._read: Callable[[str, Deltas], None] = self._start  # reads the next piece
        self._held = ""  # a few characters that may be the start of a tag
        self._rest: list[str] = []  # all that follows a call's mark
        self._closing = ""
        self._tagged = False
        self._in_code = False

    def feed(self, piece: str, deltas: Deltas) -> None:
        piece, self._held = self._held + piece, ""
        self._read(piece, deltas)

    def end(self, deltas: Deltas, cut: bool) -> None:
        """Settle what was held back. `cut` says that the token limit ended the reply."""
        self._settle(deltas, cut)
        del self._read  # which refers back to it; the cycle would keep the reply in memory

    def _settle(self, deltas: Deltas, cut: bool) -> None:
        held, self._held = self._held, ""
        if self._read == self._thought:
            self._think(held, deltas)
            if self._tagged or cut:
                return
            # The tag never closed, so the model did not think after all.
            thought, self.thinking, self._read = "".join(self.thinking), [], self._opening
            self._opening(thought, deltas)
            held, self._held = self._held, ""
        rest, self._rest = "".join(self._rest) + held, []
        self.calls += _calls_in(rest, self._tools) if rest and self._tools else ()
        if not self.calls:
            self._say(rest, deltas)
        if not self.thinking:
            self._split_at_closing_tag()
        if self._tools and not self.calls:
            self._take_last_call()

    def _start(self, piece: str, deltas: Deltas) -> None:
        start = piece.lstrip()
        for opening, closing in _THINK_TAGS.items():
            if start.startswith(opening):
                self._closing, self._tagged, self._read = closing, True, self._thought
                return self._thought(start[len(opening) :], deltas)
        if len(piece) < _LONGEST_OPENING and any(tag.startswith(start) for tag in _THINK_TAGS):
            self._held = piece
            return None
        self._closing = "</think>"
        self._read = self._thought if self.starts_in_thought else self._opening
        return self._read(piece, deltas)

    def _thought(self, piece: str, deltas: Deltas) -> None:
        thought, closed, rest = piece.partition(self._closing)
        if closed:
            self._think(thought, deltas)
            self._read = self._gap
            self._gap(rest, deltas)
        else:
            self._think(self._hold_end(piece, (self._closing,)), deltas)

    def _gap(self, piece: str, deltas: Deltas) -> None:
        piece = piece.lstrip()
        for header in _ANSWER_HEADERS:
            piece = piece.removeprefix(header).lstrip()
        if any(header.startswith(piece) for header in _ANSWER_HEADERS):
            self._held = piece
        else:
            self._read = self._opening
            self._opening(piece, deltas)

    def _opening(self, piece: str, deltas: Deltas) -> None:
        """A whole reply can be a call with no mark: bare JSON, or a line of Python."""
        start = "".join(piece[:_LONGEST_OPENING].split())
        if self._tools and start[:1] in ("{", "[", "`", "<", "f", ""):
            openings = _bare_openings(self._tools)
            if start.startswith(openings):
                self._read = self._call
                return self._call(piece, deltas)
            if len(piece) < _LONGEST_OPENING and any(o.startswith(start) for o in openings):
                self._held = piece
                return None
        self._read = self._answer if self._tools else self._say
        return self._read(piece, deltas)

    def _answer(self, piece: str, deltas: Deltas) -> None:
        if "<" in piece or "[" in piece:
            counted, in_code = 0, self._in_code
            for mark in re.finditer("|".join(map(re.escape, _CALL_MARKS)), piece):
                in_code ^= piece.count("`", counted, mark.start()) % 2 == 1
                counted = mark.start()
                if not in_code:  # in backticks, a mark is only talked about
                    self._say(piece[:counted], deltas)
                    self._read = self._call
                    return self._call(piece[counted:], deltas)
            piece = self._hold_end(piece, _CALL_MARKS)
        self._in_code ^= piece.count("`") % 2 == 1
        return self._say(piece, deltas)

    def _call(self, piece: str, deltas: Deltas) -> None:
        self._rest.append(piece)

    def _hold_end(self, piece: str, tags: Sequence[str]) -> str:
        """Hold back the end of `piece` if one of the tags begins so, and return the rest."""
        for at in range(max(len(piece) - _LONGEST_MARK, 0), len(piece)):
            if piece[at] in "<[◁" and any(tag.startswith(piece[at:]) for tag in tags):
                self._held = piece[at:]
                return piece[:at]
        return piece

    def _say(self, text: str, deltas: Deltas) -> None:
        if text:
            self.text.append(text)
            deltas.append(TextDelta(text))

    def _think(self, text: str, deltas: Deltas) -> None:
        if text := text if self.thinking else text.lstrip():
            self.thinking.append(text)
            deltas.append(ThinkingDelta(text))

    def _split_at_closing_tag(self) -> None:
        """A model that the table does not know may also begin inside a thought."""
        thought, closed, answer = "".join(self.text).partition("</think>\n")
        if closed and "<think>" not in thought and thought.count("`") % 2 == 0:
            self.thinking, self.text = [thought.lstrip()], [answer.lstrip()]

    def _take_last_call(self) -> None:
        """A call with no mark may also end the reply, on lines of its own after some words."""
        text = "".join(self.text)
        start = re.search(r'(?m)^\[?\{\s*"name"', text) if '"name"' in text else None
        if start and text.count("`", 0, start.start()) % 2 == 0:
            calls = _json_calls(text[start.start() :])
            if calls and {call.name for call in calls} <= {wire_name(t.name) for t in self._tools}:
                self.calls, self.text = calls, [text[: start.start()]]


def _bare_openings(tools: Sequence[ToolSpec]) -> tuple[str, ...]:
    """How a call without a mark begins, once white space is taken out."""
    names = [wire_name(tool.name) for tool in tools]
    objects = ['{"type":"function"', '{"arguments":', *[f'{{"name":"{name}"' for name in names]]
    leads = ("", "[", "```", "```[", "```json", "```json[", "<tools>", "functools[")
    in_json = [lead + start for lead in leads for start in objects]
    return (*in_json, *[f"[{name}(" for name in names], "```tool_code")


def _calls_in(text: str, tools: Sequence[ToolSpec]) -> list[Written]:
    """The calls in a text that begins as one does. None, if it proves to be prose or an answer."""
    schemas = {wire_name(tool.name): tool.input_schema for tool in tools}
    text = text.strip()
    if not text.startswith(_CALL_MARKS):
        if python := re.fullmatch(r"\[([\w-]+)\(.*\)\]", text, re.S):
            return [Written(python[1], None)]
        if text.startswith("```tool_code"):  # Gemma
            named = _tool_named(text, schemas)
            return [Written(named, None)] if named else []
        if calls := _json_calls(
            re.sub(r"^(json|<tools>|functools)|</tools>$", "", text.strip("`"))
        ):
            return calls if all(call.name in schemas for call in calls) else []
        broken = re.match(r'[^{]*\{\s*"name":\s*"([\w-]+)",\s*"(arguments|parameters)"', text)
        return [Written(broken[1], None)] if broken else []
    if text.startswith("<function=") or re.match(r"<(seed:)?tool_call>\s*<function=", text):
        return [_tagged_call(part, schemas) for part in text.split("<function=")[1:]]
    pieces = [piece for piece in re.sub(_WRAPPERS, "\0", text).split("\0") if piece.strip()]
    read = [_json_calls(piece) for piece in pieces]
    if read and all(read):
        return [call for calls in read for call in calls]
    named = _tool_named(text, schemas)
    if named is None and re.match(r"\S+ [A-Za-z]", text):
        return []  # as in "the <tool_call> tag"
    return [Written(named or "unknown", None)]


def _tool_named(text: str, schemas: dict[str, Json]) -> str | None:
    return next((word for word in re.findall(r"[\w-]+", text) if word in schemas), None)


def _json_calls(text: str) -> list[Written]:
    """The calls in one JSON object or a list of them, or in Mistral's NAME[ARGS]{...}."""
    if named := re.match(r"\s*([\w-]+)(\[ARGS\])?(?=\{)", text):
        arguments = _value(text[named.end() :])
        return [Written(named[1], arguments)] if isinstance(arguments, dict) else []
    value, calls = _value(text), []
    for item in value if isinstance(value, list) else [value]:
        item = item.get("function", item) if isinstance(item, dict) else None
        if not isinstance(item, dict) or item.keys() - _CALL_KEYS or "name" not in item:
            return []
        arguments = item.get("arguments", item.get("parameters"))
        arguments = _value(arguments) if isinstance(arguments, str) else arguments
        if not isinstance(arguments, dict):
            return []
        calls.append(Written(str(item["name"]), arguments))
    return calls


def _tagged_call(text: str, schemas: dict[str, Json]) -> Written:
    """NAME>, then JSON or <parameter=KEY>VALUE</parameter> for each argument, then </function>."""
    name, _, body = text.partition(">")
    body, closed, _ = body.rpartition("</function>")
    before, *parameters = body.split("<parameter=")
    if not closed or before.strip():
        whole = _value(body) if closed else None
        return Written(name.strip(), whole if isinstance(whole, dict) else None)
    arguments, members = {}, schemas.get(name.strip(), {}).get("properties", {})
    for parameter in parameters:
        key, _, value = parameter.partition(">")
        value, closed, _ = value.rpartition("</parameter>")
        if not closed:
            return Written(name.strip(), None)
        value = value.removeprefix("\n").removesuffix("\n")
        typed = None if _takes_text(members.get(key)) else _value(value)
        arguments[key] = value if typed is None else typed
    return Written(name.strip(), arguments)


def _takes_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    return "string" in schema.get("type", ()) or any(map(_takes_text, schema.get("anyOf", ())))


def _value(text: str) -> Any:
    try:
        return decode(ANY, text)
    except UNREADABLE:
        return None
