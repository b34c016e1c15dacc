"""Parses `.env` files. Their values never enter `os.environ`, so no child process sees them."""

import os
import re
from pathlib import Path

from gofer._util.textfile import read_text, shown, warn

_ENTRY = re.compile(
    r"""[^\S\n]*+(?:export[^\S\n]++)?(?P<name>[A-Za-z_][\w.-]*+)[^\S\n]*+=(?:
        [^\S\n]*+(?: '(?P<single>[^']*+)' | "(?P<double>(?:[^"\\]|\\.)*+)" )[^\S\n]*+(?:\#[^\n]*)?$
        | (?![^\S\n]*+["'“‘])(?P<bare>[^\n]*)
    )""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$"}
_SPECIAL = re.compile(r"\\([nrt\"\\$])|\$\{(\w+)(?::-([^}$]*))?\}")
_MAX_VALUE = 100_000  # references to references could otherwise double a value on every line


def read_dotenv(path: Path) -> dict[str, str]:
    """Names in capitals. A line that cannot be read is passed over with a warning."""
    text, position, number = read_text(path), 0, 1
    values: dict[str, str] = {}
    while position < len(text):
        if entry := _ENTRY.match(text, position):
            values[entry["name"].upper()], end = _value(entry, values), entry.end()
        else:
            end = len(text) if (end := text.find("\n", position)) < 0 else end
            if (line := text[position:end].strip()) and not line.startswith(("#", "```")):
                warn(f"{shown(path)}:{number}: skipped. Write NAME=value, with straight quotes.")
        number += text.count("\n", position, end) + 1
        position = end + 1
    return values


def _value(entry: re.Match[str], earlier: dict[str, str]) -> str:
    if entry["single"] is not None:
        return entry["single"]
    quoted, room = entry["double"] is not None, _MAX_VALUE

    def expand(match: re.Match[str]) -> str:
        nonlocal room
        if match[1]:
            return _ESCAPES[match[1]] if quoted else match[0]
        value = os.environ.get(match[2]) or earlier.get(match[2].upper()) or match[3] or ""
        room -= len(value)
        return value if room >= 0 else match[0]

    raw = entry["double"] if quoted else re.split(r"\s#", entry["bare"], maxsplit=1)[0].strip()
    return _SPECIAL.sub(expand, raw)
