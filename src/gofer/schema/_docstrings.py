"""Splits a docstring in the Google, NumPy or Sphinx style into its description and parameters."""

import inspect
import re

_PARAMETERS = "args|arguments|parameters|params|keyword args|keyword arguments|attributes"
_GOOGLE = re.compile(rf"(?:{_PARAMETERS}):", re.IGNORECASE)
_NUMPY = re.compile(rf"{_PARAMETERS}|other parameters", re.IGNORECASE)
_GOOGLE_ENTRY = re.compile(r"(?:[-*] )?`?(\*{0,2}\w+)`? ?(?:\(.*?\))? ?:(.*)")
_SPHINX = re.compile(r":(param|parameter|arg|argument|key|keyword|ivar|type|rtype)\b([^:]*):(.*)")


def split(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Other sections, such as what is returned, stay in the description."""
    lines = inspect.cleandoc(docstring or "").split("\n")
    kept: list[str] = []
    found: dict[str, str] = {}
    at = 0
    while at < len(lines):
        line, start = lines[at].strip(), at
        if _GOOGLE.fullmatch(line):
            at = _google(lines, at + 1, found)
        elif _NUMPY.fullmatch(line) and _is_heading(lines, at):
            at = _numpy(lines, at + 2, found)
        elif field := _SPHINX.fullmatch(line):
            more, at = _indented(lines, at)
            if "type" not in field[1] and field[2].strip():
                found[field[2].split()[-1]] = f"{field[3]} {more}"
        if at == start:
            kept.append(lines[at].rstrip())
            at += 1
    description = re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()
    return description, {name: " ".join(text.split()) for name, text in found.items()}


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_heading(lines: list[str], at: int) -> bool:
    return at + 1 < len(lines) and lines[at + 1].strip().startswith("---")


def _indented(lines: list[str], at: int) -> tuple[str, int]:
    """The text that hangs under a line, and the position after it."""
    end = at + 1
    for index in range(at + 1, len(lines)):
        if lines[index].strip():
            if _depth(lines[index]) <= _depth(lines[at]):
                break
            end = index + 1
    return " ".join(lines[at + 1 : end]), end


def _google(lines: list[str], at: int, found: dict[str, str]) -> int:
    depth = None
    while at < len(lines):
        if lines[at].strip():
            entry = _GOOGLE_ENTRY.fullmatch(lines[at].strip())
            depth = _depth(lines[at]) if depth is None else depth
            if not entry or _depth(lines[at]) != depth or (entry[1].istitle() and not depth):
                break
            more, at = _indented(lines, at)
            found[entry[1]] = f"{entry[2]} {more}"
        else:
            at += 1
    return at


def _numpy(lines: list[str], at: int, found: dict[str, str]) -> int:
    while at < len(lines) and not _is_heading(lines, at):
        names = [name.strip(" *") for name in lines[at].partition(":")[0].split(",")]
        if not lines[at].strip():
            at += 1
        elif all(name.isidentifier() for name in names):
            text, at = _indented(lines, at)
            found.update(dict.fromkeys(names, text))
        else:
            break
    return at
