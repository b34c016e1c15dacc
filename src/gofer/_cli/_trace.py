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
from gofer._core.state import NO_MODEL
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
        # Left to find the stream itself, click would write past the spinner of the chat.
        click.echo(text, sys.stderr, err=True)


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


def moment(seconds: float) -> str:
    """A time in this machine's zone."""
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
    except (OverflowError, OSError, ValueError):
        return "the far future"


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
        if self._ended:  # it was not the last after all
            self._print({**self._ended.to_dict(), "session_id": self.session})
            self._ended = None
        if isinstance(event, ev.RunEnded):
            self._ended = event
        elif isinstance(event, ev.RunStarted):
            self._print({**event.to_dict(), "session_id": self.session})
        else:
            self.write(f"{codec.encode(event).decode()}\n")

    def end(self, result: Result[Any] | None) -> None:
        if ended := result.events[-1] if result else self._ended:
            data = {**ended.to_dict(), "session_id": self.session}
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
        self._unshown = ""  # an answer that is not yet known to be the last
        self._began = time.monotonic()
        self._model = ""
        self._levels: dict[str, int] = {}  # how far each call's steps are indented

    def show(self, event: Event, depth: int = 0) -> None:
        match event:
            case ev.TextDelta() if self._live and not depth:
                self._streaming = True
                self.stream(plain(event.text))
            case ev.SubagentEvent():
                self.show(event.event, depth + self._levels.get(event.call_id, 0) + 1)
            case ev.RunStarted() if event.model:
                self.started(event, depth)
            case ev.ModelReplied():
                self._replied(event, depth)
            case ev.ReplyDiscarded():
                self.line("think", f"That reply broke off and is dropped: {event.reason}", depth)
            case ev.ModelRetrying():
                self.line("wait", f"Trying again in {event.seconds:.3g} s: {event.reason}", depth)
            case ev.HandedOff():
                self.line("act", f"{event.source or 'The agent'} hands off to {event.agent}", depth)
            case ev.Feedback():
                self.line("see", f"{event.source or 'feedback'}: {event.text}", depth)
            case ev.Compacted() if event.reason != "imported":
                self.line("think", "The history was shortened.", depth)
            case ev.RunEnded() if depth:
                self.line("done", event.reason or event.status, depth)
            case ev.RunEnded(status="waiting"):
                self._answer_so_far()
            case _:
                self._show_call(event, depth)

    def _show_call(self, event: Event, depth: int) -> None:
        match event:
            case ev.ToolStarted():
                level = self._levels[event.call_id] = self._level(event.parent)
                self.line("act", call_text(event.name, event.arguments), depth + level)
            case ev.ToolEnded():
                self._levels.pop(event.call_id, None)
                self._ended(event, depth + self._level(event.parent))
            case ev.CallBackgrounded():
                self.line("see", "It goes on in the background.", depth)
            case ev.CallWaiting() if not event.pending and (event.signals or event.until):
                signals = " or ".join(f'"{name}"' for name in event.signals)
                words = [f"for the signal {signals}"] if signals else []
                words += [f"until {moment(event.until)}"] if event.until else []
                self.line("wait", ", ".join(words), depth + self._level(event.parent))
            case ev.SignalTaken() if event.problem:
                self.line("fail", f"A signal did not fit, and is dropped: {event.problem}", depth)

    def _level(self, parent: str) -> int:
        return self._levels.get(parent, 0) + 1 if parent else 0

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
            text = event.text.strip().removeprefix(f"{event.outcome.capitalize()}: ")
            self.line("fail", f"{event.outcome}: {text or '(no text)'}", depth)

    def started(self, event: ev.RunStarted, depth: int) -> None:
        if depth or not self._model:
            session = "" if depth else f", session {self.session}"
            model = "" if event.model == NO_MODEL else f" on {event.model}"
            self.line("think", f"{event.agent}{model}{session}", depth)
        self._model = self._model or event.model

    def _replied(self, event: ev.ModelReplied, depth: int) -> None:
        if not depth:
            self._last_reply = event.text if self._streaming else None
            self._unshown = "" if self._streaming or event.message.tool_calls else event.text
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
        for cited in result.citations:
            self.source(
                f"{brief(cited.title)} {plain('%20'.join(mask(cited.url).split()))}".strip()
            )
        tag = {"cancelled": "stop"}.get(result.status, result.status)
        self.line(tag, " ".join(filter(None, (result.reason, self.summary(result)))))

    def _answer_so_far(self) -> None:
        """What the model said while a background call goes on is not the run's answer."""
        if self._unshown.strip():
            self.line("think", self._unshown)
        self._unshown = ""

    def source(self, text: str) -> None:
        """A cited page. Its address is never shortened."""
        self._close()
        say(f"[source] {text}")

    def summary(self, result: Result[Any]) -> str:
        turns = sum(isinstance(e, ev.ModelReplied) and e.model != NO_MODEL for e in result.events)
        steps = sum(isinstance(e, ev.ToolStarted) and bool(e.parent) for e in result.events)
        counts = [f"{turns} turn{'s' * (turns != 1)}"] if turns or not steps else []
        counts += [f"{steps} step{'s' * (steps != 1)}"] if steps else []
        tokens = result.usage.input_tokens + result.usage.output_tokens
        spent = f"{tokens:,} tokens, {dollars(result.cost)}, {time.monotonic() - self._began:.1f} s"
        return ", ".join([*counts, spent])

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
