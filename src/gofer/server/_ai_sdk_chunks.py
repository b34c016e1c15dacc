"""A session's events as the AI SDK's chunks and messages.

All that follows a user's message is one message of the assistant's, with a step for each reply.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gofer import Event, Media
from gofer import events as ev
from gofer._core.codec import loads
from gofer.messages import Text, ToolCall
from gofer.server._attachments import data_url
from gofer.server._chat import Chat, Question, message_id, notice_of, problem_of
from gofer.server._draft import Draft, Piece, Retraction

Json = dict[str, Any]


def part_id(question: Question) -> str:
    """The tool part that carries a question. No two share one, so no answer is used twice."""
    return question.call.id if question.is_first else _own_part(question.pending.id)


def _own_part(question_id: str) -> str:
    return f"question-{question_id}"


class AiSdkTranslator:
    """Writes one message of the assistant's, or the rest of it."""

    def __init__(self, asked: ev.UserMessage, can_reset: bool = False, id: str = "") -> None:
        self.message_id = id or f"answer-{asked.seq}"
        self._end: ev.RunEnded | None = None
        self._can_reset = can_reset
        self._draft = Draft()
        self._count = 0
        self._open: tuple[str, str] | None = None  # the type and id of the part being written
        self._in_step = self._in_reply = False
        self._parts: set[str] = set()  # the tool parts that the client has
        self._calls: dict[str, ToolCall] = {}  # those of the model
        self._asking: set[str] = set()  # parts that show a question already
        self._responded: set[str] = set()  # parts that hold the user's verdict
        self._is_own = bool(id)  # whether the calls that start now belong to this message

    def knows(self, id: str, is_asking: bool, is_responded: bool) -> None:
        """The client's message has this tool part already."""
        self._parts.add(id)
        if is_asking:
            self._asking.add(id)
        if is_responded:
            self._responded.add(id)

    def note(self, event: Event) -> None:
        """Take note of an event without sending it."""
        if isinstance(event, ev.ModelReplied):
            self._calls.update({call.id: call for call in event.message.tool_calls})
        elif isinstance(event, ev.RunEnded):
            self._end = event

    def take(self, event: Event) -> Iterator[Json]:
        self.note(event)
        for change in self._draft.take(event):
            yield from self._show(change)
        match event:
            case ev.ModelReplied():
                yield from self._replied(event)
            case ev.ToolStarted(parent=parent) if parent:
                yield from self._step(event, "running")
            case ev.ToolStarted() if self._is_own:
                yield from self._call(event.call_id, event.name, event.arguments)
            case ev.CallBackgrounded() if self._is_own:
                call = self._calls[event.call_id]
                yield from self._call(call.id, call.name, call.arguments)
                yield _output(call.id, event.text)
            case ev.CallAnswered():
                yield from self._answered(event)
            case ev.ToolEnded():
                yield from self._ended(event)
        if notice := notice_of(event):
            yield {
                "type": f"data-{notice[0]}",
                "data": notice[1],
                "transient": notice[0] == "retry",
            }

    def finish(self, questions: Sequence[Question], position: int) -> Iterator[Json]:
        for change in self._draft.abandon():
            yield from self._show(change)
        end = self._end or ev.RunEnded("done")
        if end.output is not None:
            yield {"type": "data-output", "id": "output", "data": end.output}
        yield from self.ask(questions)
        if self._in_step:
            yield {"type": "finish-step"}
        note = {"position": position, "status": end.status}
        yield {"type": "message-metadata", "messageMetadata": {"gofer": note}}
        reason = "tool-calls" if questions else "stop"
        if end.status in ("failed", "limit"):
            yield {"type": "error", "errorText": problem_of(end)}
            reason = "length" if end.status == "limit" else "error"
        if end.status == "cancelled":
            yield {"type": "abort", "reason": "The run was cancelled."}
        else:
            yield {"type": "finish", "finishReason": reason}

    def ask(self, questions: Sequence[Question]) -> Iterator[Json]:
        """A client answers by itself once all parts of the last step are settled.

        So a question from within a running call gets a step apart from that call.
        """
        unasked = [question for question in questions if part_id(question) not in self._asking]
        for question in (each for each in unasked if each.is_first):
            yield from self._question(question)
        if inner := [each for each in unasked if not each.is_first]:
            yield from self._new_step()
        for question in inner:
            yield from self._question(question)

    # Replies

    def _new_step(self) -> Iterator[Json]:
        if self._in_step:
            yield {"type": "finish-step"}
        self._in_step = True
        yield {"type": "start-step"}

    def _show(self, change: Piece | Retraction) -> Iterator[Json]:
        if isinstance(change, Retraction):
            yield from self._close({"providerMetadata": {"gofer": {"discarded": True}}})
            if self._can_reset:
                yield {"type": "reset-step"}
            return
        if not self._in_reply:
            self._in_reply = True
            yield from self._new_step()
        kind = "text" if change.kind == "text" else "reasoning"
        if self._open is None or self._open[0] != kind:
            yield from self._close({})
            self._count += 1
            self._open = kind, str(self._count)
            yield {"type": f"{kind}-start", "id": self._open[1]}
        yield {"type": f"{kind}-delta", "id": self._open[1], "delta": change.text}

    def _close(self, fields: Json) -> Iterator[Json]:
        if self._open:
            yield {"type": f"{self._open[0]}-end", "id": self._open[1], **fields}
        self._open = None

    def _replied(self, event: ev.ModelReplied) -> Iterator[Json]:
        yield from self._close({}) if self._in_reply else self._new_step()
        self._in_reply, self._is_own = False, True
        for source in event.message.citations:
            link = {"sourceId": source.url, "url": source.url, "title": source.title}
            yield {"type": "source-url", **link}

    # Calls. One is shown only once it starts or asks: a held one would keep its step unsettled.

    def _call(self, id: str, name: str, arguments: Json) -> Iterator[Json]:
        if id not in self._parts:
            self._parts.add(id)
            yield _input(id, name, arguments, by_server=True)

    def _step(self, event: ev.ToolStarted | ev.ToolEnded, status: str) -> Iterator[Json]:
        if self._is_own:
            data = {"name": event.name, "parent": event.parent, "status": status}
            yield {"type": "data-step", "id": event.call_id, "data": data}

    def _answered(self, event: ev.CallAnswered) -> Iterator[Json]:
        """A question that has a part of its own ends with its answer."""
        self._asking.discard(event.id)
        if (id := _own_part(event.id)) not in self._parts:
            return
        if event.approved:
            yield _output(id, event.text or "Approved.")
        else:
            yield self._failure(id, f"Rejected. {event.text}".strip(), is_denial=True)

    def _ended(self, event: ev.ToolEnded) -> Iterator[Json]:
        if event.parent:
            yield from self._step(event, event.outcome)
        if event.call_id not in self._parts:
            return
        if event.outcome == "completed":
            yield _output(event.call_id, event.text)
        else:
            yield self._failure(event.call_id, event.text, event.outcome == "denied")
        for media in event.media:
            yield {"type": "file", "url": data_url(media), "mediaType": media.media_type}

    def _failure(self, id: str, text: str, is_denial: bool) -> Json:
        if is_denial and id in self._responded:
            return {"type": "tool-output-denied", "toolCallId": id}
        error = {"toolCallId": id, "errorText": text, "providerExecuted": True}
        return {"type": "tool-output-error", **error}

    def _question(self, question: Question) -> Iterator[Json]:
        asked, id = question.pending, part_id(question)
        call = question.call if question.is_first else asked
        details = {"question": asked.question, "preview": asked.preview, "schema": asked.schema}
        is_approval = asked.kind == "approval"
        arguments = asked.arguments if is_approval else call.arguments
        chunk = _input(id, call.name, arguments, by_server=is_approval)
        yield {**chunk, "providerMetadata": {"gofer": {k: v for k, v in details.items() if v}}}
        if is_approval:
            yield {"type": "tool-approval-request", "approvalId": asked.id, "toolCallId": id}


def _input(id: str, name: str, arguments: Json, *, by_server: bool) -> Json:
    """The client runs a tool, through `onToolCall`, unless it is told that the server does."""
    call = {"toolCallId": id, "toolName": name, "input": arguments}
    return {"type": "tool-input-available", **call, "providerExecuted": by_server}


def _output(id: str, text: str) -> Json:
    """A tool's object or list is data again, so that a component can render it."""
    try:
        output = loads(text) if text.startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        output = text
    result = {"toolCallId": id, "output": output, "providerExecuted": True}
    return {"type": "tool-output-available", **result}


def history(chat: Chat) -> list[Json]:
    """The conversation as the messages that `useChat` starts from."""
    turns = _turns(chat.log())
    messages: list[Json] = []
    for asked, events in turns:
        said = [_user_part(part) for part in asked.message.parts if isinstance(part, Text | Media)]
        messages.append({"id": message_id(asked), "role": "user", "parts": said})
        translator = AiSdkTranslator(asked)
        chunks = [chunk for event in events for chunk in translator.take(event)]
        if asked is turns[-1][0]:
            chunks += translator.ask(chat.questions())
        if parts := _fold(chunks):
            reply = {"id": translator.message_id, "role": "assistant", "parts": parts}
            position = events[-1].seq if events else asked.seq
            messages.append({**reply, "metadata": {"gofer": {"position": position}}})
    return messages


def _turns(log: Sequence[Event]) -> list[tuple[ev.UserMessage, list[Event]]]:
    """Each message with what followed it. A call stays in its turn, however late it ends."""
    turns: list[tuple[ev.UserMessage, list[Event]]] = []
    of_call: dict[str, list[Event]] = {}
    for event in log:
        if isinstance(event, ev.UserMessage):
            turns.append((event, []))
        elif turns:
            events = turns[-1][1]
            if isinstance(event, ev.ModelReplied):
                of_call.update({call.id: events for call in event.message.tool_calls})
            elif isinstance(event, ev.ToolStarted | ev.ToolEnded):
                events = of_call.setdefault(event.call_id, of_call.get(event.parent, events))
            elif isinstance(event, ev.CallBackgrounded):
                events = of_call.get(event.call_id, events)
            events.append(event)
    return turns


def _user_part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    named = {"filename": part.name} if part.name else {}
    return {"type": "file", "mediaType": part.media_type, "url": data_url(part), **named}


def _fold(chunks: Iterable[Json]) -> list[Json]:
    """The parts that a client makes of the chunks of stored events."""
    parts: dict[object, Json] = {}
    for index, chunk in enumerate(chunks):
        kind, call = chunk.pop("type"), ("tool", chunk.get("toolCallId"))
        if kind == "start-step":
            parts[index] = {"type": "step-start"}
        elif kind in ("text-delta", "reasoning-delta"):
            text = {"text": chunk["delta"], "state": "done"}
            parts[index] = {"type": kind.removesuffix("-delta"), **text}
        elif kind == "tool-input-available":
            if "providerMetadata" in chunk:
                chunk["callProviderMetadata"] = chunk.pop("providerMetadata")
            name = chunk.pop("toolName")
            parts[call] = {"type": f"tool-{name}", "state": "input-available", **chunk}
        elif kind == "tool-approval-request":
            parts[call] |= {"state": "approval-requested", "approval": {"id": chunk["approvalId"]}}
        elif kind.startswith("tool-output-"):
            parts[call].pop("output", None)
            parts[call] |= {"state": kind.removeprefix("tool-"), **chunk}
        elif kind in ("file", "source-url") or kind.startswith("data-"):
            if not chunk.pop("transient", False):
                parts[chunk.get("id", index)] = {"type": kind, **chunk}
    return [*parts.values()]
