"""Standard input as text, bounded in size and in time."""

import contextlib
import os
import queue
import sys
import threading

from gofer._util.textfile import to_text, warn
from gofer.errors import UsageError

MAX_BYTES = 10_000_000
_SILENCE_SECONDS = 60.0


def read_piped(wait: float) -> str:
    """Gives up on a pipe that sends nothing for `wait` seconds, as an idle parent's does."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    pieces: queue.Queue[bytes] = queue.Queue(16)
    threading.Thread(target=_pump, args=(sys.stdin.fileno(), pieces), daemon=True).start()
    data, silence = bytearray(), max(wait, _SILENCE_SECONDS)
    try:
        while piece := pieces.get(timeout=silence if data else wait):
            data += piece
            if len(data) > MAX_BYTES:
                raise UsageError(
                    f"The piped input is over {MAX_BYTES:,} bytes. Name a file instead."
                )
    except queue.Empty:
        if data:
            problem = f"The piped input stopped for {silence:g} s without ending."
            raise UsageError(f"{problem} Close it, or raise --wait-input.") from None
        warn(f"No piped input came in {wait:g} s, so none is used. --wait-input waits longer.")
    return _decoded(bytes(data))


def _pump(descriptor: int, pieces: "queue.Queue[bytes]") -> None:
    # Not sys.stdin: a thread that is blocked in it holds a lock that the exit needs.
    with contextlib.suppress(OSError):
        while piece := os.read(descriptor, 1 << 16):
            pieces.put(piece)
    pieces.put(b"")


def _decoded(data: bytes) -> str:
    text = to_text(data, "replace")
    if "\0" in text[:8000] or text.startswith("%PDF-"):
        raise UsageError("The piped input is not text. Send an image or a PDF with --attach FILE.")
    if "\ufffd" in text:
        warn("The piped input is not all UTF-8, so some characters are lost. Convert it first.")
    return text.replace("\r\n", "\n")
