"""A command's output as a model gets it: bounded, masked and without terminal codes."""

import codecs
import re
from collections.abc import Callable

from gofer._secrets import mask

_SLACK = 4096  # kept past each cut, so that a secret which lies across it is still masked
_TERMINAL_CODE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?|\x07"
)


def without_terminal_codes(text: str) -> str:
    """Of a line that was drawn over, as by a progress bar, only the last state stays."""
    lines = _TERMINAL_CODE.sub("", text).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


class Output:
    """The start and the end of a stream of any length."""

    def __init__(self, limit: int, progress: Callable[[str], None] | None = None) -> None:
        self._half, self._progress = limit // 2, progress
        self._kept, self._size, self._shown = bytearray(), 0, 0
        self._line = ""
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._kept += chunk
        del self._kept[self._half + _SLACK : -self._half - _SLACK]
        if self._progress and self._shown < 40 * self._half and b"\0" not in chunk:
            # Whole lines, so that masking sees each secret in one piece.
            lines, end, self._line = (self._line + self._decode(chunk)).rpartition("\n")
            self._shown += len(chunk)
            if end:
                self._progress(without_terminal_codes(lines + end))

    def text(self) -> str:
        text = self._kept.decode(errors="replace")
        if self._kept.count(0) > len(self._kept) // 4 or (
            "\0" in text and text.count("\ufffd") > 8
        ):
            return f"[{self._size:,} bytes of binary output]"
        text = mask(without_terminal_codes(text)).replace("\0", "\n")
        if self._size == len(self._kept) and len(text) <= 2 * self._half:
            return text
        half = min(self._half, len(text) // 2)
        return f"{text[:half]}\n[cut here: the output had {self._size:,} bytes]\n{text[-half:]}"
