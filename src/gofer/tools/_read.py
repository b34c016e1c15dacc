"""`read`: a page of a text file, an image, a PDF or a folder's entries."""

import codecs
import io
import os
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from gofer import Context, GoferError, Media, Tool, ToolResult
from gofer.tools._common import COUNT, MAX_RESULT, TEXT, arguments, cut
from gofer.tools._confine import explained, locate, open_file

MAX_LINES = 2000
MAX_MEDIA_BYTES = 5_000_000
_SIGNATURES = {
    b"\x89PNG\r\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
}


class Read(Tool):
    name = "read"
    description = "Read a file."
    input_schema = arguments(
        {"path": TEXT}, offset=COUNT | {"description": "first line"}, limit=COUNT
    )
    effect = "read"

    def execute(self, input: dict[str, Any], context: Context) -> str | ToolResult:
        path = input["path"]
        with explained(path):
            real = locate(path, context.workspace)
            if real.is_dir():
                return _entries(real)
            with open_file(real) as file:
                start = file.read(8192)
                file.seek(0)
                if media_type := media_type_of(start):
                    return _media(file, media_type, real.name)
                if b"\0" in start and encoding_of(start) == "utf-8":
                    raise GoferError(f"{path} is a binary file of {real.stat().st_size:,} bytes.")
                limit = int(input.get("limit", 0))
                limit = limit if 0 < limit < MAX_LINES else MAX_LINES
                return page(file, max(int(input.get("offset", 1)), 1), limit)


def encoding_of(start: bytes) -> str:
    """A codec that keeps the byte order mark as a character."""
    return {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(
        start[:2], "utf-8"
    )


def page(file: BinaryIO, first: int, limit: int, room: int = MAX_RESULT) -> str:
    encoding = encoding_of(file.read(2))
    file.seek(0)
    skipped = _skip_blocks(file, first - 1) if encoding == "utf-8" else 0
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    with io.TextIOWrapper(file, encoding, errors, newline="\n") as text:
        while skipped < first - 1 and _line(text, room):
            skipped += 1
        lines: list[str] = []
        left = room
        while line := _line(text, room):
            if len(lines) == limit or (lines and len(line) > left):
                after = first + len(lines)
                lines.append(f"[Lines {first} to {after - 1}. For more, use offset={after}.]")
                break
            lines.append(line)
            left -= len(line)
    if not lines:
        return "[The file is empty.]" if first == 1 else f"[The file ends before line {first}.]"
    return "".join(lines).removeprefix("\ufeff").replace("\r\n", "\n")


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


def _line(text: TextIO, limit: int) -> str:
    line = rest = text.readline(limit)
    while len(rest) == limit and not rest.endswith("\n"):
        rest = text.readline(limit)
    if rest is not line and rest:
        line += f" [line cut after {limit:,} characters]\n"
    if line.isascii():
        return line
    raw = line.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def media_type_of(start: bytes) -> str | None:
    if start[:4] == b"RIFF" and start[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), None)


def _media(file: BinaryIO, media_type: str, name: str) -> ToolResult:
    if len(data := file.read(MAX_MEDIA_BYTES + 1)) > MAX_MEDIA_BYTES:
        raise GoferError(f"{name} is over {MAX_MEDIA_BYTES:,} bytes. Make a smaller copy.")
    return ToolResult.success(f"{name} is attached.", Media(media_type, data, name=name))


def _entries(folder: Path) -> str:
    with os.scandir(folder) as entries:
        names = sorted(e.name + "/" * e.is_dir(follow_symlinks=False) for e in entries)
    listing = "\n".join(names).encode(errors="replace").decode()
    return cut(listing) or "[The folder is empty.]"
