"""A turn of `gofer chat`: Markdown as it streams, and a spinner while nothing does."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from markdown_it import MarkdownIt
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.text import Text

from gofer import Event
from gofer import events as ev
from gofer._cli._chat_typing import Typing
from gofer._cli._chat_workspace import FileChanged
from gofer._cli._questions import DIFF_COLOURS
from gofer._cli._trace import COLOURS, Trace, brief
from gofer._secrets import mask
from gofer._util.terminal import plain
from gofer.messages import Text as Words

_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")
# rich's own parser takes `List<String>` for HTML, which it does not show.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_IN_BACKGROUND = "A background call is running. You can write on; Esc stops it"
_DIFF_LINES, _REPLAYED_MESSAGES, _SAID_CHARACTERS = 40, 10, 2000


def finished_length(text: str) -> int:
    """How much of a Markdown text is whole blocks, which no later text can change."""
    fence, position, finished, after_blank = "", 0, 0, False
    for line in text.splitlines(keepends=True):
        if after_blank and not line[0].isspace():
            finished = position
        if found := _FENCE.match(line):
            if not fence:
                fence = found[1]
            elif found[1].startswith(fence) and not found[2].strip():
                fence = ""
        after_blank = not fence and not line.strip()
        position += len(line)
    return finished


class ChatView(Trace):
    """Whole blocks are printed for good; only the last one is drawn again as it grows."""

    def __init__(self, session: str, typed: bool, console: Console, typing: Typing) -> None:
        super().__init__(session, typed)
        self._console = console
        self._typing = typing
        self._tail = ""
        self._is_idle = False  # only background calls are running
        self._spinner = Spinner("dots", style="dim")
        self._status("")

    @contextmanager
    def watching(self) -> Iterator[None]:
        live = Live(console=self._console, get_renderable=self._drawn, transient=True)
        live.refresh_per_second = 15
        with self._typing.listening(), live:
            try:
                yield
            finally:
                self._close()

    def keep(self, line: str) -> None:
        self._typing.keep(line)
        self._console.print(Text("That is no answer, so it is kept as your next message.", "dim"))

    def show(self, event: Event, depth: int = 0) -> None:
        match event:
            case ev.ToolOutputDelta():
                self._status(brief(event.text.strip().rpartition("\n")[2]))
            case ev.UserMessage() if self._is_idle:
                while self._typing.sent:
                    self.said(self._typing.sent.pop(0))
            case ev.RunEnded() | ev.ModelReplied() if not depth:
                self._is_idle = isinstance(event, ev.RunEnded) and event.background
                self._status(_IN_BACKGROUND if self._is_idle else "")
            case ev.ThinkingDelta():
                self._status("thinking")
            case FileChanged() if not event.was_shown:
                self._console.print(coloured_diff(event.diff, _DIFF_LINES))
        super().show(event, depth)
        while self._typing.sent and isinstance(event, ev.ToolEnded | ev.RunStarted):
            self.said(self._typing.sent.pop(0))

    def replay(self, events: Sequence[Event]) -> None:
        """Show the end of an earlier conversation."""
        starts = [n for n, event in enumerate(events) if isinstance(event, ev.UserMessage)]
        if earlier := starts[:-_REPLAYED_MESSAGES]:
            self.line("think", f"{len(earlier)} earlier: gofer sessions show {self.session}")
        for event in events[starts[len(earlier)] :] if starts else ():
            if isinstance(event, ev.UserMessage):
                self.said(next((p.text for p in event.message.parts if isinstance(p, Words)), ""))
            elif isinstance(event, ev.ModelReplied):
                self._print(plain(event.text))
            elif isinstance(event, ev.ToolStarted | ev.ToolEnded):
                self.show(event)

    def said(self, message: str) -> None:
        self._close()
        self._console.print(Text(f"> {plain(mask(message[:_SAID_CHARACTERS]))}", "bold"))

    def started(self, event: ev.RunStarted, depth: int) -> None:
        if depth:
            super().started(event, depth)

    def line(self, tag: str, text: str, depth: int = 0) -> None:
        self._close()
        self._status("")
        style = "dim" if tag == "done" else COLOURS.get(tag, "dim")
        line = Text(f"{'  ' * depth}[{tag}] {brief(text)}", style)
        self._console.print(line, no_wrap=tag in ("see", "think"), overflow="ellipsis")

    def detail(self, text: str, depth: int = 0) -> None:
        self._console.print(Text(f"{'  ' * depth}    {brief(text)}"))

    def source(self, text: str) -> None:
        self._close()
        self._console.print(Text(f"[source] {text}", "dim"), soft_wrap=True)

    def stream(self, text: str) -> None:
        after_line = "\n" in self._tail[-1:] + text
        self._tail += text
        if after_line and (length := finished_length(self._tail)):
            whole, self._tail = self._tail[:length], self._tail[length:]
            self._print(whole)

    def close_stream(self) -> None:
        rest, self._tail = self._tail, ""
        self._print(rest)

    def _print(self, blocks: str) -> None:
        # Rich pads some kinds of block with empty lines; here each gets exactly one after it.
        lines = self._console.render_lines(_markdown(blocks), pad=False)
        filled = [n for n, line in enumerate(lines) if any(part.text.strip() for part in line)]
        if filled:
            self._console.print(SegmentLines([*lines[filled[0] : filled[-1] + 1], []], True))

    def _status(self, text: str) -> None:
        self._spinner.text = Text((text or "Esc stops")[: self._console.width - 4], "dim")

    def _drawn(self) -> SegmentLines:
        tail, typing = self._tail, self._typing
        parts: list[RenderableType] = [_markdown(tail) if tail.strip() else self._spinner]
        parts += [Text(f"(queued) {brief(line)}", "dim") for line in typing.entered]
        parts += [Text(f"> {plain(typing.draft[-2000:])}")] if typing.draft else []
        # What scrolls off the top cannot be erased, so a tall block shows only its end.
        lines = self._console.render_lines(Group(*parts), pad=False)
        return SegmentLines(lines[-max(self._console.height - 2, 1) :], new_lines=True)


def coloured_diff(diff: str, most: int | None = None) -> Text:
    lines = plain(mask(diff)).rstrip("\n").split("\n")
    shown = [Text(f"    {line}", DIFF_COLOURS.get(line[:1], "")) for line in lines[:most]]
    if len(lines) > len(shown):
        shown.append(Text(f"    ({len(lines) - len(shown):,} more lines; /diff shows all)", "dim"))
    return Text("\n").join(shown)


def _markdown(text: str) -> Markdown:
    # A terminal's hyperlink would hide the address behind the model's words.
    markdown = Markdown(mask(text), hyperlinks=False)
    markdown.parsed = _PARSER.parse(markdown.markup)
    return markdown
