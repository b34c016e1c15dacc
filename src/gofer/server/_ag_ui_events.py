"""A session's events as AG-UI's."""

import base64
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from gofer import Event, Media
from gofer import events as ev
from gofer._core.codec import dumps
from gofer._session import state_of
from gofer.messages import Text, Thinking, ToolCall
from gofer.server._chat import Chat, Question, message_id, notice_of, problem_of
from gofer.server._draft import Draft, Kind, Piece, Retraction

Json = dict[str, Any]
CONTEXT_HEADING = "\n\n[Context from the application]\n"
_APPROVAL = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "reason": {"type": "string"},
        "editedArgs": {"type": "object"},
    },
    "required": ["approved"],
}


class Copy(Struct):
    """What the client holds. It decides what is sent to the client, and nothing else."""

    messages: list[tuple[str, Any]]  # each one's id and content
    result_ids: dict[str, str]  # the ids of its tool messages, by call


class AgUiTranslator:
    """Serves one response. A message has the same id in every response."""

    def __init__(self, chat: Chat, copy: Copy, start: int) -> None:
        assert chat.session
        self._chat, self._copy, self._start = chat, copy, start
        self._log = chat.log()
        replies = (e.seq for e in state_of(chat.session).events if isinstance(e, ev.ModelReplied))
        self._numbers = {seq: number for number, seq in enumerate(replies, 1)}
        self._number = 0  # of the reply that is being sent
        self._agent = chat.agent
        self._messages: dict[str, Json] = {}  # the conversation so far, by id
        self._draft = Draft()
        self._open: Kind | None = None
        self._has_thought = False
        self._steps: dict[str, str] = {}  # the names of those that have begun, by id
        self._end: ev.RunEnded | None = None

    def catch_up(self) -> list[Json]:
        """Correct the client's copy up to the start, and replay what has been stored since."""
        later = [event for event in self._log if event.seq > self._start]
        for event in self._log[: len(self._log) - len(later)]:
            self._remember(event)
        return [*self._correct(), *(item for event in later for item in self.take(event))]

    def take(self, event: Event) -> Iterator[Json]:
        if isinstance(event, ev.ModelReplied | ev.TextDelta | ev.ThinkingDelta):
            self._number = self._numbers.get(event.seq, len(self._numbers) + 1)
        for change in self._draft.take(event):
            yield from self._show(change)
        self._remember(event)
        match event:
            case ev.ModelReplied():
                yield from self._close()
                self._has_thought = False
                for call in event.message.tool_calls:
                    yield from self._call(call)
                if event.message.citations:
                    yield {"type": "CUSTOM", "name": "citations", "value": event.message.citations}
            case ev.ToolStarted(parent=parent) if parent:
                name = self._steps[event.call_id] = f"{event.name} ({event.call_id})"
                yield {"type": "STEP_STARTED", "stepName": name}
            case ev.ToolEnded() if event.call_id in self._steps:
                yield {"type": "STEP_FINISHED", "stepName": self._steps.pop(event.call_id)}
            case ev.ToolEnded(parent="") | ev.CallBackgrounded():
                result = self._result(event)
                yield {"type": "TOOL_CALL_RESULT", "messageId": result.pop("id"), **result}
        if notice := notice_of(event):
            yield {"type": "CUSTOM", "name": notice[0], "value": notice[1]}

    def finish(self, ids: Json) -> list[Json]:
        items = [item for change in self._draft.abandon() for item in self._show(change)]
        items += [{"type": "STEP_FINISHED", "stepName": name} for name in self._steps.values()]
        end = self._end or ev.RunEnded("done")
        if end.status in ("failed", "limit"):
            code = end.error or end.status
            return [*items, {"type": "RUN_ERROR", "message": problem_of(end), "code": code}]
        questions = self._chat.questions()
        outcome: Json = {"type": "cancelled" if end.status == "cancelled" else "success"}
        if interrupts := [_interrupt(each) for each in questions if not each.for_client_tool]:
            outcome = {"type": "interrupt", "interrupts": interrupts}
        elif questions:
            outcome["pendingToolCallIds"] = [question.call.id for question in questions]
        result = {} if end.output is None else {"result": end.output}
        return [*items, {"type": "RUN_FINISHED", **ids, "outcome": outcome, **result}]

    # The reply that is being written

    def _id(self, kind: Kind) -> str:
        return f"{self._chat.id[:400]}-{kind}-{self._number}"

    def _show(self, change: Piece | Retraction) -> Iterator[Json]:
        if isinstance(change, Retraction):
            yield from self._close()
            yield self._snapshot(self._conversation(), self._has_thought)
            return
        kind, id = change.kind, self._id(change.kind)
        if self._open != kind:
            yield from self._close()
            self._open = kind
            if kind == "text":
                start = {"messageId": id, "role": "assistant", "name": self._agent}
                yield {"type": "TEXT_MESSAGE_START", **start}
            else:
                self._has_thought = True
                yield {"type": "REASONING_START", "messageId": id}
                yield {"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}
        name = "TEXT_MESSAGE_CONTENT" if kind == "text" else "REASONING_MESSAGE_CONTENT"
        yield {"type": name, "messageId": id, "delta": change.text}

    def _close(self) -> Iterator[Json]:
        if self._open == "text":
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._id("text")}
        elif self._open == "thinking":
            yield {"type": "REASONING_MESSAGE_END", "messageId": self._id("thinking")}
            yield {"type": "REASONING_END", "messageId": self._id("thinking")}
        self._open = None

    def _call(self, call: ToolCall) -> Iterator[Json]:
        start = {"toolCallName": call.name, "parentMessageId": self._id("text")}
        yield {"type": "TOOL_CALL_START", "toolCallId": call.id, **start}
        arguments = dumps(call.arguments).decode()
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": arguments}
        yield {"type": "TOOL_CALL_END", "toolCallId": call.id}

    # The conversation as a list of messages

    def _remember(self, event: Event) -> None:
        messages: list[Json] = []
        match event:
            case ev.UserMessage():
                parts = [part for part in event.message.parts if isinstance(part, Text | Media)]
                messages = [{"id": message_id(event), "role": "user", "content": _content(parts)}]
            case ev.ModelReplied():
                self._number = self._numbers.setdefault(event.seq, len(self._numbers) + 1)
                messages = [*self._reply(event)]
            case ev.ToolEnded(parent="") | ev.CallBackgrounded():
                messages = [self._result(event)]
            case ev.HandedOff():
                self._agent = event.agent
            case ev.RunEnded():
                self._end = event
        self._messages.update({message["id"]: message for message in messages})

    def _reply(self, event: ev.ModelReplied) -> Iterator[Json]:
        thinking = "".join(part.text for part in event.message.parts if isinstance(part, Thinking))
        if thinking:
            yield {"id": self._id("thinking"), "role": "reasoning", "content": thinking}
        body: Json = {"content": event.text} if event.text else {}
        for call in event.message.tool_calls:
            function = {"name": call.name, "arguments": dumps(call.arguments).decode()}
            entry = {"id": call.id, "type": "function", "function": function}
            body.setdefault("toolCalls", []).append(entry)
        if body:
            yield {"id": self._id("text"), "role": "assistant", "name": self._agent, **body}

    def _result(self, event: ev.ToolEnded | ev.CallBackgrounded) -> Json:
        ended = event if isinstance(event, ev.ToolEnded) else None
        return {
            "id": self._copy.result_ids.get(event.call_id, f"result-{event.call_id}"),
            "role": "tool",
            "toolCallId": event.call_id,
            "content": _content([Text(event.text), *(ended.media if ended else ())]),
            "metadata": {"outcome": ended.outcome if ended else "background"},
        }

    def _conversation(self) -> list[Json]:
        """Each result follows its call, though the log may have a user's message between them."""
        groups: list[list[Json]] = []
        by_call: dict[str, list[Json]] = {}
        for message in self._messages.values():
            if group := by_call.get(message.get("toolCallId", "")):
                group.append(message)
            else:
                groups.append([message])
                by_call |= {call["id"]: groups[-1] for call in message.get("toolCalls", ())}
        return [message for group in groups for message in group]

    def _correct(self) -> Iterator[Json]:
        """A client keeps known messages in place and appends the rest, so the order takes two."""
        ours, theirs = self._conversation(), self._copy.messages
        shared = 0
        for message, (id, content) in zip(ours, theirs, strict=False):
            is_same = message["role"] == "user" or (content or "") == message.get("content", "")
            if id != message["id"] or not is_same:
                break
            shared += 1
        if shared == len(ours) == len(theirs):
            return
        # It also keeps thinking that a snapshot without any does not name.
        prefix = f"{self._chat.id[:400]}-thinking-"
        stale = [id for id, _ in theirs if id.startswith(prefix) and id not in self._messages]
        if shared < len(ours) and any(id in self._messages for id, _ in theirs[shared:]):
            yield self._snapshot(ours[:shared])
        if stale and not any(message["role"] == "reasoning" for message in ours):
            ours += [{"id": stale[0], "role": "reasoning", "content": ""}]
        yield self._snapshot(ours)

    def _snapshot(self, messages: list[Json], clears_thinking: bool = False) -> Json:
        if clears_thinking:
            messages.append({"id": self._id("thinking"), "role": "reasoning", "content": ""})
        return {"type": "MESSAGES_SNAPSHOT", "messages": messages}


def _content(parts: Sequence[Text | Media]) -> str | list[Json]:
    texts = (part.text for part in parts if isinstance(part, Text))
    text = "".join(texts).partition(CONTEXT_HEADING)[0]
    files = [_file(part) for part in parts if isinstance(part, Media)]
    return [*([{"type": "text", "text": text}] if text else []), *files] if files else text


def _file(media: Media) -> Json:
    kind = media.media_type.partition("/")[0]
    value = media.url or base64.b64encode(media.data).decode()
    source = {"type": "url" if media.url else "data", "value": value, "mimeType": media.media_type}
    named = {"metadata": {"filename": media.name}} if media.name else {}
    return {"type": kind if kind in ("image", "audio") else "document", "source": source, **named}


def _interrupt(question: Question) -> Json:
    asked = question.pending
    is_approval = asked.kind == "approval"
    interrupt = {
        "id": asked.id,
        "reason": "tool_call" if is_approval else "input_required",
        "message": asked.question or f"May {asked.name} run?",
        "toolCallId": question.call.id,
        "responseSchema": _APPROVAL if is_approval else asked.schema or {"type": "string"},
        "metadata": {"name": asked.name, "arguments": asked.arguments, "preview": asked.preview},
    }
    if asked.expires:
        interrupt["expiresAt"] = datetime.fromtimestamp(asked.expires, UTC).isoformat()
    return interrupt
