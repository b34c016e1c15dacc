"""Reads files that people type, however their editor saved them."""

import os
import re
import stat
import unicodedata
from pathlib import Path
from typing import Any

from gofer.errors import UsageError

MAX_BYTES = 1_000_000
_warned: set[str] = set()


def to_text(data: bytes, errors: str = "strict", charset: str = "utf-8") -> str:
    """Bytes as text, without a byte-order mark. All of gofer decodes files and pages here.

    UTF-16 and UTF-32 show in the first four bytes. Anything else is read as `charset`, which
    its sender may have declared; nothing is guessed. `errors` is as for `bytes.decode`.
    """
    encoding = encoding_of(data)
    return data.decode(charset if encoding == "utf-8" else encoding, errors)


def encoding_of(start: bytes) -> str:
    """The codec that `to_text` uses for data that begins like this."""
    import json

    return json.detect_encoding(start)


def decode(data: bytes, where: str | Path) -> str:
    """A typed file's text with "\\n" line ends; raises `UsageError`."""
    try:
        text = to_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{shown(where)}:{line}: not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_bytes(path: str | Path, limit: int = MAX_BYTES) -> bytes:
    try:
        info = os.stat(path)
        if not stat.S_ISREG(info.st_mode):  # a pipe would block for ever
            raise UsageError(f"{shown(path)} is not a regular file.")
        if info.st_size > limit:
            raise UsageError(f"{shown(path)} is larger than {limit:,} bytes. Make it smaller.")
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise UsageError(f"Cannot read {shown(path)}: {error.strerror}.") from None


def read_text(path: str | Path, limit: int = MAX_BYTES) -> str:
    """A file's text, exact but for its encoding and line ends; raises `UsageError`."""
    return decode(read_bytes(path, limit), path)


def read_prose(path: str | Path, limit: int = MAX_BYTES) -> str:
    return as_it_looks(read_text(path, limit))


def as_it_looks(text: str) -> str:
    """With accents composed, and no-break spaces made plain."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def read_toml(path: str | Path) -> dict[str, Any]:
    import tomllib

    text = read_prose(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        found = re.search(r"(.*) \(at line (\d+), column \d+\)", str(error))
        if found is None:
            raise UsageError(f"{shown(path)}: not valid TOML: {error}.") from None
        hint = _toml_hint(text.split("\n")[int(found[2]) - 1], found[1])
        raise UsageError(f"{shown(path)}:{found[2]}: not valid TOML: {found[1]}.{hint}") from None


def _toml_hint(line: str, problem: str) -> str:
    for pattern, hint in (
        (r"^\s*```", "Remove the code fence."),
        ("[\u2000-\u200b\u202f\u3000]", "The line holds an unusual space: type a plain one."),
        ("[“”‘’]", 'Use straight quotes (").'),
        (r"=\s*(True|False|TRUE|FALSE)\b", "Write true or false in lower case."),
        (r'"[^"]*\\', "Put text with backslashes in single quotes."),
        (r"^\s*[\w-]+\s*:", "Write key = value."),
    ):
        if re.search(pattern, line):
            return f" {hint}"
    return " Put text in quotes." if problem == "Invalid value" else ""


def json_object(text: str, where: str, example: str = '{"name": "value"}') -> dict[str, Any]:
    import json

    def refuse(word: str) -> None:
        raise ValueError(f"it has no {word}")

    fix = f"Give one object, such as '{example}'."
    try:
        value = json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is not JSON: {error}. {fix}") from None
    if not isinstance(value, dict):
        raise UsageError(f"{where} is not a JSON object. {fix}")
    return value


def entries(folder: str | Path) -> dict[str, str]:
    """The paths in a folder by their names in lower case, sorted; nothing if it is missing."""
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return {}
    start = os.path.join(folder, "")
    return {name.lower(): start + name for name in names}


def shown(path: str | Path) -> str:
    """A path for a message: relative where it lies in the working directory."""
    try:
        return os.fspath(path).removeprefix(os.getcwd() + os.sep)
    except OSError:
        return os.fspath(path)


def warn(message: str) -> None:
    """Say once that a file was passed over."""
    if message not in _warned:
        import logging

        from gofer._secrets import mask
        from gofer._util.terminal import plain

        _warned.add(message)
        logging.getLogger("gofer").warning("%s", plain(mask(message)))


def forget_warnings() -> None:
    _warned.clear()
