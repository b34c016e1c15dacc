"""A file's text as `read`, `edit`, `write` and `grep` all see it, and the way back to its bytes.

A byte that is not UTF-8 is a stray byte. It is kept as a lone surrogate, and shown as `\\xNN`.
"""

import codecs
import re
from collections import defaultdict, deque

from gofer import GoferError
from gofer._util.textfile import encoding_of, to_text

STRAY = re.compile("[\udc80-\udcff]")
NOT_UTF8 = "[Not all of this text is UTF-8. Each byte of an unknown encoding is shown as \\xNN.]"
_SHOWN_STRAY = re.compile(r"\\x([89a-f][0-9a-f])")


def is_binary(start: bytes) -> bool:
    """Text holds NUL bytes only as UTF-16 or UTF-32, which a byte-order mark announces."""
    return b"\0" in start[:8192] and encoding_of(start) not in ("utf-16", "utf-32")


def text_of(data: bytes, path: str) -> str:
    """The exact text, stray bytes and line ends included."""
    if is_binary(data):
        raise GoferError(f"{path} is a binary file of {len(data):,} bytes.")
    is_wide = encoding_of(data) in ("utf-16", "utf-32")  # a stray byte could not be written back
    try:
        return to_text(data, "strict" if is_wide else "surrogateescape")
    except UnicodeDecodeError as error:
        raise GoferError(f"{path} is damaged {error.encoding} text: {error.reason}.") from None


def bytes_of(text: str, old: bytes) -> bytes:
    """The text in the encoding of `old`, with its byte-order mark."""
    encoding = encoding_of(old)
    if encoding in ("utf-16", "utf-32"):  # these codecs would write this machine's byte order
        encoding += "-le" if old.startswith(codecs.BOM_LE) else "-be"
        text = f"\ufeff{text}"
    return text.encode(encoding, "surrogateescape")


def visible(text: str) -> str:
    """The text as the model is shown it."""
    return STRAY.sub(lambda byte: f"\\x{ord(byte[0]) - 0xDC00:x}", text.replace("\r\n", "\n"))


def pattern_for(shown: str) -> str:
    """A regex for the exact text that `visible` shows like this."""
    lines = (_SHOWN_STRAY.split(line) for line in shown.split("\n"))
    return r"\r?\n".join(
        "".join(
            rf"(?:\\x{part}|{_stray(part)})" if index % 2 else re.escape(part)
            for index, part in enumerate(parts)
        )
        for parts in lines
    )


def with_stray_bytes(shown: str, old: str) -> str:
    """Turn each `\\xNN` back into the stray byte, if the text that it replaces had that byte."""
    if not (had := set(STRAY.findall(old))):
        return shown
    return _SHOWN_STRAY.sub(lambda m: _stray(m[1]) if _stray(m[1]) in had else m[0], shown)


def _stray(digits: str) -> str:
    return chr(0xDC00 + int(digits, 16))


def refuse_mixed_encodings(old: str, new: str, path: str) -> None:
    """A file that is mostly in an unknown encoding cannot take characters that need one."""
    if STRAY.search(new):
        strays, others = len(STRAY.findall(old)), re.findall("[^\0-\x7f\udc80-\udcff]", old)
        added = set(re.findall("[^\0-\x7f\udc80-\udcff]", new)) - set(others)
        if added and strays > len(others):
            raise GoferError(
                f"{path} is not UTF-8 and its encoding is unknown, so it cannot hold "
                f"{min(added)!r}. Keep to ASCII, or convert the file first, as with iconv."
            )


def usual_line_end(text: str) -> str:
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def with_line_ends(new: str, old: str) -> str:
    """Lines that `old` has keep their endings, and the others take its usual one."""
    if "\r\n" not in old or "\r\n" in new:
        return new
    endings: dict[str, deque[str]] = defaultdict(deque)
    for line in old.split("\n")[:-1]:
        endings[line.removesuffix("\r")].append("\r\n" if line.endswith("\r") else "\n")
    usual, (*lines, last) = usual_line_end(old), new.split("\n")
    return "".join(x + (endings[x].popleft() if endings.get(x) else usual) for x in lines) + last
