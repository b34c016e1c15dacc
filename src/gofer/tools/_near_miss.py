"""Hints for a path or a text that the model got almost right."""

import os
import unicodedata
from pathlib import Path

from gofer._secrets import mask
from gofer._util.atomic import held_folder
from gofer._util.hints import nearest

_MOST_NAMES, _MOST_SHOWN = 5000, 1500
# What Unicode's own normal form leaves apart: quotes, dashes, and characters without a width.
_PLAIN: dict[int, str] = {
    **dict.fromkeys((0x2018, 0x2019), "'"),
    **dict.fromkeys((0x201C, 0x201D), '"'),
    **dict.fromkeys((*range(0x2010, 0x2016), 0x2212), "-"),
    **dict.fromkeys((0xAD, *range(0x200B, 0x2010), 0x2060, 0xFEFF), ""),
}


def path_hint(real: str) -> str:
    """A sentence that names the entry most like the first missing part of a path, if any is."""
    folder, name = os.path.split(real)
    while folder and not os.path.lexists(folder):
        folder, name = os.path.split(folder)
    try:
        with held_folder(Path(folder)) as same:
            names = {_look(entry).casefold(): entry for entry in os.listdir(same)}
    except OSError:
        return ""
    wanted = _look(name).casefold()
    near = wanted if wanted in names else nearest(wanted, list(names)[:_MOST_NAMES], 0.8)
    if near is None or names[near] == name:
        return ""
    found = names[near].encode(errors="replace").decode()
    return f' In place of "{name}", did you mean "{found}"?{_unusual(found, name)}'


def text_hint(text: str, wanted: str) -> str:
    """The lines of `text` that differ from `wanted` only in spacing or look-alike characters."""
    lines, sought = text.split("\n"), "\n".join(map(_look, wanted.split("\n"))).strip()
    looks = "\n".join(map(_look, lines))
    if not sought or (position := looks.find(sought)) < 0:
        return ""
    first = looks.count("\n", 0, position)
    found = mask("\n".join(lines[first : first + sought.count("\n") + 1]))[:_MOST_SHOWN]
    return (
        f"The text at line {first + 1} differs only in spacing or look-alike characters."
        f"{_unusual(found, wanted)} It reads:\n{found}"
    )


def _look(text: str) -> str:
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_PLAIN)
    return " ".join(plain.split())


def _unusual(found: str, wanted: str) -> str:
    """Names the characters that cannot be told from plain ones by looking."""
    odd = [c for c in sorted(set(found) - set(wanted)) if c == "\t" or not c.isascii()]
    odd = [c for c in odd if _look(c) != c or unicodedata.combining(c)]
    names = [f"U+{ord(c):04X} {unicodedata.name(c, 'TAB' if c < ' ' else '')}" for c in odd[:5]]
    return f" It has {', '.join(names)}." if names else ""
