"""Cuts Markdown into messages, each of which closes the code fence that it opens."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_FENCE = re.compile(r"^( {0,8})(`{3,20}(?=[^`\n]*$)|~{3,20}(?!~))([^\n]*)$\n?", re.M)
_LEAST_ROOM = 16


class Block(NamedTuple):
    """A fenced block lies at start:end, and its code at code:code_end."""

    start: int
    code: int
    code_end: int
    end: int
    fence: str
    language: str


def blocks(text: str) -> Iterator[Block]:
    """The code blocks. One that is never closed has `code_end == end`."""
    opened: Block | None = None
    for line in _FENCE.finditer(text):
        indent, marks, info = line.groups()
        if opened is None:
            language = re.split(r"[^\w+#.-]", info.strip())[0][:20]
            opened = Block(*line.span(), len(text), len(text), indent + marks, language)
        elif marks.startswith(opened.fence.strip()) and not info.strip():
            if len(indent) < len(opened.fence) - len(opened.fence.strip()) + 4:
                yield opened._replace(code_end=line.start(), end=line.end())
                opened = None
    if opened:
        yield opened


def split(text: str, limit: int, fits: Callable[[str], bool] = bool) -> Iterator[str]:
    """Parts of at most `limit` characters that satisfy `fits`, cut between paragraphs or lines."""
    text = text.replace("\r\n", "\n").rstrip()
    ahead, start = list(blocks(text))[::-1], 0
    while start < len(text):
        while ahead and ahead[-1].end <= start:
            ahead.pop()
        opening = ""
        if ahead and (block := ahead[-1]).start < start:
            if start >= block.code_end:  # the part before has closed the fence already
                start = block.end
                continue
            opening = f"{block.fence}{block.language}\n"
        room = limit - len(opening)
        while True:
            part, end = _take(text, start, max(room, 1), opening)
            if room <= 1 or (
                len(part) <= limit and (not part or room <= _LEAST_ROOM or fits(part))
            ):
                break
            room = min(room, end - start) * 7 // 8
        if part:
            yield part[:limit]
        start = end


def _take(text: str, start: int, room: int, opening: str) -> tuple[str, int]:
    def defused(line: re.Match[str]) -> str:
        """Half of a line may look like a fence where the whole is none."""
        return line[0] if _FENCE.match(text, start + line.start()) else f"\u200b{line[0]}"

    end = _cut(text, start, room)
    part = opening + _FENCE.sub(defused, text[start:end])
    *_, last = None, *blocks(part)
    if last and last.code_end == last.end:
        if last.start > len(opening) and not part[last.code :].strip():
            end -= len(part) - last.start  # the block has not begun: leave it to the next part
            part = part[: last.start]
        else:
            part = part.removesuffix("\n") + "\n" + last.fence
    return part.lstrip("\n").rstrip(), end


def _cut(text: str, start: int, room: int) -> int:
    end = start + room
    if end >= len(text):
        return len(text)
    for gap, least in (("\n\n", room // 2), ("\n", 0), (" ", room // 2)):
        if (found := text.rfind(gap, start + least, end)) >= 0:
            after = found + len(gap)
            # A line that must be cut anyway may as well begin in this part.
            if gap != "\n" or after - start > room // 2 or "\n" in text[after : after + room]:
                return after
            if gap == "\n" and len(text) - after <= room:
                return after
    return end
