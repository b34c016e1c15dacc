"""A turn of `gofer chat`: Markdown as it streams, and a spinner while nothing does."""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from markdown_it import MarkdownIt
from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.text import Text

from gofer import Event, Result
from gofer import events as ev
from gofer._cli._trace import Trace, brief
from gofer._secrets import mask

_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")
# rich's own parser takes `List<String>` for HTML, which it does not show.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_STYLES = {"act": "cyan", "limit": "yellow", "stop": "yellow"}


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

    def __init__(self, session: str, typed: bool, console: Console) -> None:
        super().__init__(session, typed)
        self._console = console
        self._tail = ""
        self._spinner = Spinner("dots", style="dim")
        self._display: ExitStack | None = None

    def show(self, event: Event, depth: int = 0) -> None:
        if self._display is None:
            self._display = ExitStack()
            self._display.enter_context(_no_echo())
            live = Live(console=self._console, get_renderable=self._drawn, transient=True)
            live.refresh_per_second = 10
            self._display.enter_context(live)
        if isinstance(event, ev.ToolOutputDelta | ev.ThinkingDelta):
            last = event.text.strip().rpartition("\n")[2]
            self._status(brief(last) if isinstance(event, ev.ToolOutputDelta) else "thinking")
        super().show(event, depth)

    def started(self, event: ev.RunStarted, depth: int) -> None:
        if depth:
            super().started(event, depth)

    def end(self, result: Result[Any] | None) -> None:
        if self._display:
            self._close()
            self._display.close()
            self._display = None
        super().end(result)

    def line(self, tag: str, text: str, depth: int = 0) -> None:
        self._close()
        self._status("")
        line = Text(f"{'  ' * depth}[{tag}] {brief(text)}", _STYLES.get(tag, "dim"))
        self._console.print(line, no_wrap=tag in ("see", "think"), overflow="ellipsis")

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
        self._spinner.text = Text(text[: self._console.width - 4], "dim")

    def _drawn(self) -> Spinner | SegmentLines:
        if not (tail := self._tail).strip():
            return self._spinner
        # What scrolls off the top cannot be erased, so a tall block shows only its end.
        lines = self._console.render_lines(_markdown(tail), pad=False)
        return SegmentLines(lines[-max(self._console.height - 2, 1) :], new_lines=True)


@contextmanager
def _no_echo() -> Iterator[None]:
    """An echoed key, ^C included, would move the cursor that the display is erased from."""
    if sys.platform == "win32":
        yield
        return
    import termios

    usual = termios.tcgetattr(sys.stdin)
    quiet = [*usual[:3], usual[3] & ~termios.ECHO, *usual[4:]]
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, usual)


def _markdown(text: str) -> Markdown:
    # A terminal's hyperlink would hide the address behind the model's words.
    markdown = Markdown(mask(text), hyperlinks=False)
    markdown.parsed = _PARSER.parse(markdown.markup)
    return markdown
