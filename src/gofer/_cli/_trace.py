"""Shows a run: the answer on standard output, and what the agent does on standard error."""

import contextlib
import json
import os
import re
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click

from gofer import Event, Result
from gofer import events as ev
from gofer._core import codec
from gofer._secrets import mask
from gofer._util.terminal import plain
from gofer.messages import Thinking

COLOURS = {"act": "cyan", "done": "green", "fail": "red"}
COLOURS |= dict.fromkeys(("wait", "limit", "stop"), "yellow")
_EXIT_STATUS = re.compile(r"^\[(exit status -?\d+)\]$", re.M)
_FAILED_LINES = 5
_WIDTH = 200


def say(text: str) -> None:
    """A line on standard error, which nobody may be reading any more."""
    with contextlib.suppress(OSError):
        click.echo(text, err=True)


def brief(text: str) -> str:
    line = " ".join(mask(text[: _WIDTH * 20]).split())
    return plain(line if len(line) <= _WIDTH else f"{line[:_WIDTH]}...")


def call_text(name: str, arguments: dict[str, Any]) -> str:
    listed = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{name}({', '.join(listed)})"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:.2f}" if cost >= 1 else f"${cost:.4f}" if cost else "$0"


class View:
    """Takes a run's events, and then its result."""

    def __init__(self, session: str) -> None:
        self.session = session
        self._out = sys.stdout  # during a run, that name may stand for standard error

    def watching(self) -> AbstractContextManager[object]:
        """Entered on the event loop for as long as the agent works."""
        return nullcontext()

    def keep(self, line: str) -> None:
        """Take a line that was typed at a question, but is no answer to it."""

    def show(self, event: Event) -> None:
        raise NotImplementedError

    def end(self, result: Result[Any] | None) -> None:
        """There is no result after a failure or an interrupt."""
        raise NotImplementedError

    def write(self, text: str) -> None:
        encoding = self._out.encoding if self._out.isatty() else "utf-8"
        self._out.buffer.write(mask(text).encode(encoding, "replace"))
        self._out.buffer.flush()


class JsonLines(View):
    """Each event as it is stored. The last one also says what only the whole run knows."""

    _ended: ev.RunEnded | None = None

    def show(self, event: Event) -> None:
        if isinstance(event, ev.RunEnded):
            self._ended = event
        elif isinstance(event, ev.RunStarted):
            self._print({**codec.to_data(event), "session_id": self.session})
        else:
            self.write(f"{codec.encode(event).decode()}\n")

    def end(self, result: Result[Any] | None) -> None:
        if ended := result.events[-1] if result else self._ended:
            data = {**codec.to_data(ended), "session_id": self.session}
            if result:
                data |= {"usage": result.usage, "cost": result.cost, "pending": result.pending}
            self._print(data)

    def _print(self, data: dict[str, Any]) -> None:
        self.write(f"{codec.dumps(data).decode()}\n")


class Trace(View):
    """A terminal gets the text as it comes. A pipe cannot take any back, so it gets the answer."""

    def __init__(self, session: str, typed: bool) -> None:
        super().__init__(session)
        self._typed = typed
        self._live = sys.stdout.isatty() and not typed
        self._streaming = False
        self._last_reply: str | None = None
        self._began = time.monotonic()
        self._model = ""

    def show(self, event: Event, depth: int = 0) -> None:
        match event:
            case ev.TextDelta() if self._live and not depth:
                self._streaming = True
                self.stream(plain(event.text))
            case ev.SubagentEvent():
                self.show(event.event, depth + 1)
            case ev.RunStarted() if event.model:
                self.started(event, depth)
            case ev.ModelReplied():
                self._replied(event, depth)
            case ev.ReplyDiscarded():
                self.line("think", f"That reply broke off and is dropped: {event.reason}", depth)
            case ev.ToolStarted():
                self.line("act", call_text(event.name, event.arguments), depth)
            case ev.ToolEnded():
                self._ended(event, depth)
            case ev.Feedback():
                self.line("see", f"{event.source or 'feedback'}: {event.text}", depth)
            case ev.Compacted():
                self.line("think", "The history was shortened.", depth)
            case ev.RunEnded() if depth:
                self.line("done", event.reason or event.status, depth)

    def _ended(self, event: ev.ToolEnded, depth: int) -> None:
        statuses = list(_EXIT_STATUS.finditer(event.text)) if event.name == "bash" else []
        if statuses:  # the cause of a failure is at the end of a command's output
            status = statuses[-1]
            self.line("fail", status[1], depth)
            output = filter(str.strip, event.text[: status.start()].split("\n"))
            hints = filter(str.strip, event.text[status.end() :].split("\n"))
            for line in (*list(output)[-_FAILED_LINES:], *hints):
                self.detail(line, depth)
        elif event.outcome == "completed":
            self.line("see", event.text.strip() or "(no text)", depth)
        else:
            self.line("fail", f"{event.outcome}: {event.text.strip() or '(no text)'}", depth)

    def started(self, event: ev.RunStarted, depth: int) -> None:
        if depth or not self._model:
            session = "" if depth else f", session {self.session}"
            self.line("think", f"{event.agent} on {event.model}{session}", depth)
        self._model = self._model or event.model

    def _replied(self, event: ev.ModelReplied, depth: int) -> None:
        if not depth:
            self._last_reply = event.text if self._streaming else None
            self._close()
        thoughts = [part.text for part in event.message.parts if isinstance(part, Thinking)]
        if event.message.tool_calls and (depth or self._last_reply is None):
            thoughts.append(event.text)
        for thought in filter(str.strip, thoughts):
            self.line("think", thought, depth)

    def end(self, result: Result[Any] | None) -> None:
        self._close()
        if result is None or result.status == "waiting":
            return
        if self._typed:
            if result.status == "done":
                self.write(f"{codec.dumps(getattr(result.events[-1], 'output', None)).decode()}\n")
        elif result.text and result.status != "cancelled" and result.text != self._last_reply:
            if self._live:
                self._streaming = True
                self.stream(plain(result.text))
            else:
                self.write(result.text.removesuffix("\n") + "\n")
        self._sources(result)
        tag = {"cancelled": "stop"}.get(result.status, result.status)
        self.line(tag, " ".join(filter(None, (result.reason, self.summary(result)))))

    def _sources(self, result: Result[Any]) -> None:
        replies = (event for event in result.events if isinstance(event, ev.ModelReplied))
        titles = {c.url: c.title for reply in replies for c in reply.message.citations}
        for url, title in titles.items():
            self.source(f"{brief(title)} {plain(' '.join(mask(url).split()))}".strip())

    def source(self, text: str) -> None:
        """A cited page. Its address is never shortened."""
        self._close()
        say(f"[source] {text}")

    def summary(self, result: Result[Any]) -> str:
        turns = sum(isinstance(event, ev.ModelReplied) for event in result.events)
        tokens = result.usage.input_tokens + result.usage.output_tokens
        spent = f"{tokens:,} tokens, {dollars(result.cost)}, {time.monotonic() - self._began:.1f} s"
        return f"{turns} turn{'s' * (turns != 1)}, {spent}"

    def line(self, tag: str, text: str, depth: int = 0) -> None:
        self._close()
        colour = None if os.environ.get("NO_COLOR") else COLOURS.get(tag)
        label = click.style(f"[{tag}]", fg=colour, dim=colour is None)
        say(f"{'  ' * depth}{label} {brief(text)}")

    def detail(self, text: str, depth: int = 0) -> None:
        """A line that belongs to the one above it."""
        say(f"{'  ' * depth}    {brief(text)}")

    def stream(self, text: str) -> None:
        self.write(text)

    def close_stream(self) -> None:
        self.write("\n")

    def _close(self) -> None:
        if self._streaming:
            self._streaming = False
            self.close_stream()
