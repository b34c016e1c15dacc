"""Markdown as Notion's blocks, within what one request may hold."""

import json
import re
from collections.abc import Iterator
from typing import Any

Block = dict[str, Any]
_TEXT, _PIECES, _BLOCKS, _BYTES = 2000, 50, 100, 450_000
_LINES = (
    (r"#\s+(.*)", "heading_1"),
    (r"##\s+(.*)", "heading_2"),
    (r"#{3,6}\s+(.*)", "heading_3"),
    (r"[-*+]\s+\[[ xX]\]\s+(.*)", "to_do"),
    (r"[-*+]\s+(.*)", "bulleted_list_item"),
    (r"\d+[.)]\s+(.*)", "numbered_list_item"),
    (r">\s?(.*)", "quote"),
    (r"(.*)", "paragraph"),
)
_INLINE = re.compile(
    r"`(?P<code>[^`]+)`|\*\*(?P<bold>[^*]+)\*\*|~~(?P<strikethrough>[^~]+)~~"
    r"|(?<![\w*])\*(?P<italic>[^\s*][^*]*)(?<!\s)\*(?![\w*])"
    r"|\[(?P<label>[^\[\]]+)\]\((?P<url>https?://[^\s()]{1,1900})\)"
)
# Notion refuses a language that is not on its list.
_LANGUAGES = (
    "bash c c++ css diff go html java javascript json python ruby rust shell sql typescript yaml"
)
_SHORT = {"py": "python", "js": "javascript", "ts": "typescript", "sh": "shell", "yml": "yaml"}


def batches(markdown: str) -> list[list[Block]]:
    found: list[list[Block]] = []
    size = 0
    for block in _blocks(markdown):
        weight = len(json.dumps(block, ensure_ascii=False).encode())
        if not found or len(found[-1]) == _BLOCKS or size + weight > _BYTES:
            found.append([])
            size = 0
        found[-1].append(block)
        size += weight
    return found


def rich_text(text: str, url: str | None = None, style: str | None = None) -> list[Block]:
    # Notion counts in UTF-16, where an emoji is two.
    step = _TEXT if max(text, default="") <= "\uffff" else _TEXT // 2
    link = {"link": {"url": url}} if url else {}
    marks = {"annotations": {style: True}} if style else {}
    return [
        {"type": "text", "text": {"content": text[start : start + step], **link}, **marks}
        for start in range(0, len(text), step)
    ]


def _blocks(markdown: str) -> Iterator[Block]:
    lines = iter(re.split(r"\r\n|\r|\n", markdown.removeprefix("\ufeff")))
    for line in map(str.strip, lines):
        if fence := re.fullmatch(r"(`{3,}+|~{3,}+)([^`]*)", line):
            code = []
            for inner in lines:
                if inner.strip().startswith(fence[1]) and not inner.strip().strip(fence[1][0]):
                    break
                code.append(inner)
            language = _SHORT.get(name := fence[2].strip().lower(), name)
            language = language if language in _LANGUAGES.split() else "plain text"
            yield from _split("code", rich_text("\n".join(code)), language=language)
        elif re.fullmatch(r"-{3,}|\*{3,}", line):
            yield {"type": "divider", "divider": {}}
        elif line:
            found, kind = next((m, kind) for p, kind in _LINES if (m := re.fullmatch(p, line)))
            more = {"checked": "[ ]" not in line[: found.start(1)]} if kind == "to_do" else {}
            yield from _split(kind, _inline(found[1]), **more)


def _split(kind: str, pieces: list[Block], **more: Any) -> Iterator[Block]:
    for start in range(0, len(pieces) or 1, _PIECES):
        yield {"type": kind, kind: {"rich_text": pieces[start : start + _PIECES], **more}}


def _inline(text: str) -> list[Block]:
    pieces, start = [], 0
    for found in _INLINE.finditer(text):
        pieces += rich_text(text[start : found.start()])
        if found["url"]:
            pieces += rich_text(found["label"], found["url"])
        else:
            pieces += rich_text(found[found.lastgroup or 0], style=found.lastgroup)
        start = found.end()
    return pieces + rich_text(text[start:])
