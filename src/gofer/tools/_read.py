"""`read`: a page of a text file, an image, a PDF or a folder's entries."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from gofer import Context, GoferError, Media, Tool, ToolResult
from gofer._secrets import mask
from gofer._util.atomic import held_folder
from gofer._util.textfile import encoding_of
from gofer.tools._common import COUNT, FLAG, MAX_RESULT, TEXT, arguments, cut
from gofer.tools._confine import explained, locate, open_file, rooted
from gofer.tools._file_text import NOT_UTF8, STRAY, is_binary, visible

MAX_LINES = 2000
MAX_MEDIA_BYTES = 5_000_000
_LONGEST_SECRET = 8192
_SIGNATURES = {
    b"\x89PNG\r\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
}


class Read(Tool):
    name = "read"
    description = (
        "Read a text file (2,000 lines or 30,000 characters at a time), an image or a PDF, "
        "or list a folder."
    )
    input_schema = arguments(
        {"path": TEXT},
        offset=COUNT | {"description": "first line"},
        limit=COUNT,
        line_numbers=FLAG | {"description": "to cite path:line"},
    )
    effect = "read"

    def execute(self, input: dict[str, Any], context: Context) -> str | ToolResult:
        path = input["path"]
        with explained(path):
            real = locate(*rooted(path, context))
            if real.is_dir():
                return _entries(real)
            with open_file(real) as file:
                start = file.read(8192)
                file.seek(0)
                if media_type := media_type_of(start):
                    return _media(file, media_type, real.name)
                if is_binary(start):
                    raise GoferError(f"{path} is a binary file of {real.stat().st_size:,} bytes.")
                first, limit = max(int(input.get("offset", 1)), 1), int(input.get("limit", 0))
                limit = limit if 0 < limit < MAX_LINES else MAX_LINES
                return _page(file, first, limit, bool(input.get("line_numbers")))


def _page(file: BinaryIO, first: int, limit: int, numbered: bool) -> str:
    lines: list[str] = []
    notes, room = [], MAX_RESULT
    for line in _lines_from(file, first):
        if len(lines) == limit or (lines and len(line) > room):
            after = first + len(lines)
            notes.append(f"[Lines {first} to {after - 1}. For more, use offset={after}.]")
            break
        lines.append(line)
        room -= len(line) + 6 * numbered
    if not lines:
        return "[The file is empty.]" if first == 1 else f"[The file ends before line {first}.]"
    exact = "".join(lines)
    text = mask(visible(exact))  # now, since numbers would break up a secret of several lines
    if numbered and text.count("\n") == exact.count("\n"):
        rows = text.removesuffix("\n").split("\n")
        text = "".join(f"{number}\t{row}\n" for number, row in enumerate(rows, first))
    notes += [NOT_UTF8] if STRAY.search(exact) else []
    return "\n".join([text.removesuffix("\n"), *notes]) if notes else text


def _lines_from(file: BinaryIO, first: int) -> Iterator[str]:
    """What `to_text` would give, a line at a time, so that a file may be of any size."""
    encoding = encoding_of(file.read(4))
    file.seek(0)
    is_utf8 = encoding.startswith("utf-8")
    number = 1 + (_skip_blocks(file, first - 1) if is_utf8 else 0)
    text = io.TextIOWrapper(file, encoding, "surrogateescape" if is_utf8 else "replace", "\n")
    with text:
        while line := _line(text):
            if number >= first:
                yield line
            number += 1


def _skip_blocks(file: BinaryIO, wanted: int) -> int:
    """Pass most of the lines before a page without decoding them."""
    skipped = 0
    while block := file.read(1 << 16):
        if skipped + (count := block.count(b"\n")) >= wanted:
            rest = block.split(b"\n", wanted - skipped)[-1]
            file.seek(-len(rest), os.SEEK_CUR)
            return wanted
        skipped += count
    return skipped


def _line(text: TextIO) -> str:
    size = MAX_RESULT + _LONGEST_SECRET
    line = rest = text.readline(size)
    if len(line) <= MAX_RESULT:
        return line
    while len(rest) == size and not rest.endswith("\n"):
        rest = text.readline(size)
    # Masked before it is cut, and without its end, where the first half of a secret may lie.
    kept = mask(line) if rest is line else mask(line)[:-_LONGEST_SECRET]
    if rest is line and len(kept.rstrip("\r\n")) <= MAX_RESULT:
        return kept
    return f"{kept[:MAX_RESULT]} [line cut after {MAX_RESULT:,} characters]\n"


def media_type_of(start: bytes) -> str | None:
    if start[:4] == b"RIFF" and start[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), None)


def _media(file: BinaryIO, media_type: str, name: str) -> ToolResult:
    if len(data := file.read(MAX_MEDIA_BYTES + 1)) > MAX_MEDIA_BYTES:
        raise GoferError(f"{name} is over {MAX_MEDIA_BYTES:,} bytes. Make a smaller copy.")
    return ToolResult.success(f"{name} is attached.", Media(media_type, data, name=name))


def _entries(folder: Path) -> str:
    with held_folder(folder) as same, os.scandir(same) as entries:
        names = sorted(e.name + "/" * e.is_dir(follow_symlinks=False) for e in entries)
    listing = "\n".join(names).encode(errors="replace").decode()
    return cut(listing) or "[The folder is empty.]"
