"""Finds JSON in a model's reply, among words, drafts and code fences, finished or not."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

_OPEN_STRING = r'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
_WORD = r"-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?|true|false|null"
# A string or a number counts as a value only where it has a line or a fence to itself.
_START = re.compile(
    rf'[{{\[]|(?:^|```(?i:json)?)[ \t]*+({_OPEN_STRING}"|{_WORD})(?=[ \t\r]*+(?:$|```))', re.M
)
_TOKEN = re.compile(rf'\s*+(?:([][{{}}:,])|({_OPEN_STRING}")|(?:{_WORD})(?=[\s,\]}}]))')
_CUT_TOKEN = re.compile(rf"\s*+(?:({_OPEN_STRING})(?:\\\w{{0,4}})?|[-+.\w]*+)\Z")
_HALF_A_PAIR = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\Z")
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class _Piece(NamedTuple):
    json: str  # with the closing quote and brackets added, if it is not finished
    finished: bool


class _Prefix(NamedTuple):
    """How far a text is JSON."""

    end: int
    whole_until: int  # leaves out a comma or a key that no value has followed yet
    closers: str  # the brackets that would close it
    wants_value: bool


def json_values(text: str) -> list[Any]:
    """Every top-level JSON value in a text, in order. A part of a broken value is not one."""
    with suppress(*_UNREADABLE):
        return [msgspec.json.decode(text)]
    values = []
    for piece in _pieces(text):
        if piece.finished:
            with suppress(*_UNREADABLE):
                values.append(msgspec.json.decode(piece.json))
    return values


def partial_json(text: str) -> Any:
    """The data so far of the last JSON value that a text has begun, or None.

    An unfinished string is there as far as it goes. An unfinished number is left out, since 12
    is not a part of 125.
    """
    for piece in reversed(list(_pieces(text))):
        with suppress(*_UNREADABLE):
            return msgspec.json.decode(piece.json)
    return None


def _pieces(text: str) -> Iterator[_Piece]:
    text = text.removeprefix("\ufeff")
    position, pairs = 0, None
    while found := _START.search(text, position):
        start, position = found.span()
        if found[1]:
            yield _Piece(found[1], finished=True)
            continue
        prefix = _scan(text, start)
        if not prefix.closers:
            yield _Piece(text[start : prefix.end], finished=True)
            position = prefix.end
        elif cut := _CUT_TOKEN.match(text, prefix.end):
            yield _Piece(_closed(text, start, prefix, cut[1]), finished=False)
            return
        elif prefix.end > position or found[0] == "{":  # else words in square brackets
            pairs = _bracket_pairs(text) if pairs is None else pairs
            position = max(prefix.end, pairs.get(start, 0))


def _scan(text: str, start: int) -> _Prefix:
    closers: list[str] = []
    end = whole_until = start
    wanted = "value"
    while token := _TOKEN.match(text, end):
        mark, is_string = token[1], token[2] is not None
        if wanted == "value" and mark in ("{", "["):
            closers.append("}" if mark == "{" else "]")
            wanted, whole_until = "key" if mark == "{" else "value", token.end()
        elif wanted == "value" and mark is None:
            wanted, whole_until = ",", token.end()
        elif wanted == "key" and is_string:
            wanted = ":"
        elif mark == wanted:
            wanted = "key" if mark == "," and closers[-1] == "}" else "value"
        elif mark == closers[-1] and end == whole_until:
            closers.pop()
            wanted, whole_until = ",", token.end()
        else:
            break
        end = token.end()
        if not closers:
            break
    return _Prefix(end, whole_until, "".join(reversed(closers)), wanted == "value")


def _closed(text: str, start: int, prefix: _Prefix, open_string: str | None) -> str:
    if open_string and prefix.wants_value:
        string = _HALF_A_PAIR.sub("", open_string)
        return f'{text[start : prefix.end]}{string}"{prefix.closers}'
    return text[start : prefix.whole_until] + prefix.closers


def _bracket_pairs(text: str) -> dict[int, int]:
    """For each bracket that is closed, the position after the one that closes it."""
    pairs, opened = {}, []
    for bracket in re.finditer(r"[][{}]", text):
        if bracket[0] in "[{":
            opened.append(bracket.start())
        elif opened:
            pairs[opened.pop()] = bracket.end()
    return pairs
