"""Translates a session's events into the editor's updates, and its prompts into messages."""

import asyncio
import base64
import contextlib
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import acp
from acp import schema

from gofer import Event, Media, Pending
from gofer import events as ev
from gofer._cli._trace import call_text
from gofer._core.state import without_rewound
from gofer._secrets import mask
from gofer._util.media_types import VIEWABLE, plain_type
from gofer._util.textfile import read_text
from gofer._util.threads import spawn
from gofer.errors import UsageError
from gofer.mcp import Prompt
from gofer.messages import Input, Text, Thinking
from gofer.skills import Skill

Json = dict[str, Any]
_KINDS = {
    "read": "read",
    "bash": "execute",
    "todo": "think",
    **dict.fromkeys(("write", "edit"), "edit"),
    **dict.fromkeys(("ls", "glob", "grep", "web_search", "find_tools"), "search"),
    "web_fetch": "fetch",
}
_PROGRESS = {"pending": "pending", "in_progress": "in_progress", "done": "completed"}
_LIVE_OUTPUT = 4000  # characters at the end of a running tool's output


class Updates:
    """Events arrive in a callback that may not wait, so the updates go out through a queue."""

    def __init__(self, editor: acp.Client, session_id: str, workspace: Path) -> None:
        self._editor, self._session_id, self._workspace = editor, session_id, workspace
        self._queue: deque[Any] = deque()
        self._sender: asyncio.Future[None] | None = None
        self._calls: dict[str, dict[str, Any]] = {}  # the arguments of each open call
        self._output: dict[str, str] = {}
        self._streamed = self._replaying = False
        self._last_reply = ""

    def show(self, event: Event) -> None:
        match event:
            case ev.TextDelta():
                self._streamed = True
                self.say(event.text)
            case ev.ThinkingDelta():
                self._send("agent_thought_chunk", content=_text(event.text))
            case ev.ReplyDiscarded() if self._streamed:  # an editor cannot take text back
                self._streamed = False
                self.say("\n\n(This reply broke off.)\n\n")
            case ev.ModelReplied():
                self._replied(event)
            case ev.ToolStarted() if event.call_id in self._calls:
                self._send("tool_call_update", toolCallId=event.call_id, status="in_progress")
            case ev.ToolOutputDelta() if event.call_id in self._calls:
                text = (self._output.get(event.call_id, "") + event.text)[-_LIVE_OUTPUT:]
                self._output[event.call_id] = text
                self._send("tool_call_update", toolCallId=event.call_id, content=[_as_code(text)])
            case ev.ToolEnded() if event.call_id in self._calls:
                self._ended(event)
            case ev.RunEnded(status="done") if event.text not in ("", self._last_reply):
                self.say(event.text)  # a workflow's or a final tool's

    def replay(self, events: Sequence[Event]) -> None:
        self._replaying = True
        for event in without_rewound(events):
            if isinstance(event, ev.UserMessage):
                for block in _blocks(event.message.parts):
                    self._send("user_message_chunk", content=block)
            else:
                self.show(event)
        self._replaying = False

    def say(self, text: str) -> None:
        self._send("agent_message_chunk", content=_text(text))

    def commands(self, skills: dict[str, Skill], prompts: list[Prompt]) -> None:
        rows: list[Json] = [
            {"name": name[1:], "description": skill.description, "input": {"hint": "[ARGUMENTS]"}}
            for name, skill in skills.items()
        ]
        for prompt in prompts:
            hint = {"hint": prompt.usage} if prompt.usage else None
            rows.append({"name": prompt.name, "description": prompt.description, "input": hint})
        self._send("available_commands_update", availableCommands=rows)

    def for_permission(self, pending: Pending) -> schema.ToolCallUpdate:
        """The whole call, since a sub-agent's is not on the screen yet."""
        call = self._describe(pending.id, pending.name, pending.arguments)
        if pending.preview and not call["content"]:
            call["content"].append(_as_code(pending.preview))
        if pending.question:
            call["content"].append(_content(_text(pending.question)))
        return schema.ToolCallUpdate.model_validate(call)

    async def flush(self) -> None:
        while self._sender and not self._sender.done():
            await asyncio.shield(self._sender)

    def _replied(self, event: ev.ModelReplied) -> None:
        for part in event.message.parts:
            if isinstance(part, Thinking) and self._replaying:
                self._send("agent_thought_chunk", content=_text(part.text))
        if event.text and not self._streamed:
            self.say(event.text)
        self._streamed, self._last_reply = False, event.text
        for call in event.message.tool_calls:
            self._calls[call.id] = call.arguments
            fields = self._describe(call.id, call.name, call.arguments)
            self._send("tool_call", status="pending", **fields)

    def _ended(self, event: ev.ToolEnded) -> None:
        arguments, completed = self._calls.pop(event.call_id), event.outcome == "completed"
        self._output.pop(event.call_id, None)
        fields: Json = {"status": "completed" if completed else "failed"}
        if not (completed and _KINDS.get(event.name) == "edit"):  # its diff stays on the screen
            fields["content"] = [_as_code(event.text), *map(_content, _blocks(event.media))]
        self._send("tool_call_update", toolCallId=event.call_id, **fields)
        if completed and event.name == "todo":
            with contextlib.suppress(KeyError, TypeError, ValueError):  # another tool of that name
                self._send("plan", entries=list(map(_plan_entry, arguments["items"])))

    def _describe(self, id: str, name: str, arguments: Json) -> Json:
        call: Json = {"toolCallId": id, "title": call_text(name, arguments), "rawInput": arguments}
        call |= {"kind": _KINDS.get(name, "other"), "content": []}
        if name in ("read", "write", "edit") and isinstance(arguments.get("path"), str):
            path = self._workspace / arguments["path"]
            call["locations"] = [{"path": str(path)}]
            if isinstance(new := arguments.get("new_text", arguments.get("content")), str):
                old = str(arguments.get("old_text", "")) if name == "edit" else self._text_of(path)
                diff = {"type": "diff", "path": str(path), "oldText": old, "newText": new}
                call["content"].append(diff)
        return call

    def _text_of(self, path: Path) -> str | None:
        """What a `write` would replace. For a past call, that is no longer known."""
        with contextlib.suppress(UsageError, OSError, ValueError, RuntimeError):
            if not self._replaying and path.resolve().is_relative_to(self._workspace.resolve()):
                return mask(read_text(path))
        return None

    def _send(self, kind: str, /, **fields: Any) -> None:
        message = {"sessionId": self._session_id, "update": {"sessionUpdate": kind, **fields}}
        self._queue.append(schema.SessionNotification.model_validate(message).update)
        if self._sender is None or self._sender.done():
            self._sender = spawn(self._drain())

    async def _drain(self) -> None:
        while self._queue:
            with contextlib.suppress(ConnectionError):  # the editor has left
                update = self._queue.popleft()
                await self._editor.session_update(session_id=self._session_id, update=update)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _content(block: Json) -> Json:
    return {"type": "content", "content": block}


def _as_code(text: str) -> Json:
    """Editors read content as Markdown, and a tool's output is none."""
    fence = "```"
    while fence in text:
        fence *= 2
    return _content(_text(f"{fence}\n{text}\n{fence}"))


def _plan_entry(item: Json) -> Json:
    return {"content": item["text"], "status": _PROGRESS[item["status"]], "priority": "medium"}


def _blocks(parts: Sequence[object]) -> list[Json]:
    blocks: list[Json] = []
    for part in parts:
        if isinstance(part, Text):
            blocks.append(_text(part.text))
        elif isinstance(part, Media) and part.data and part.media_type.startswith("image/"):
            data = base64.b64encode(part.data).decode()
            blocks.append({"type": "image", "data": data, "mimeType": part.media_type})
        elif isinstance(part, Media):
            blocks.append(_text(f"[{part.name or part.url or part.media_type}]"))
    return blocks


def message_of(blocks: Sequence[Any]) -> Input:
    """What the user typed, with the files and images that they attached."""
    parts = list(map(_part, blocks))
    text = "".join(part for part in parts if isinstance(part, str))
    media = [part for part in parts if isinstance(part, Media)]
    if not text.strip() and not media:
        raise UsageError("The prompt is empty.")
    return [*filter(None, [text]), *media] if media else text


def _part(block: Any) -> str | Media:
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ResourceContentBlock():
            return f" {_place(block.uri)} "
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as file):
            return f'\n<file path="{_place(file.uri)}">\n{file.text}\n</file>\n'
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as file):
            return _media(file.blob, file.mime_type or "")
        case _:
            return _media(block.data, block.mime_type)


def _media(encoded: str, declared: str) -> Media:
    media_type = plain_type(declared)
    if media_type not in VIEWABLE and not media_type.startswith("audio/"):
        raise UsageError(
            f"An attachment ({media_type or 'of no known type'}) cannot be sent to a model. "
            "Attach a PNG, JPEG, GIF, WebP, PDF, audio or text."
        )
    try:
        return Media(media_type, base64.b64decode("".join(encoded.split()), validate=True))
    except ValueError:
        raise UsageError("An attachment's data is not base64.") from None


def _place(uri: str) -> str:
    if not uri.startswith("file:///"):
        return uri
    parts = urlsplit(uri)
    return url2pathname(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")
