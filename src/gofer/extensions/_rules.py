"""Rules such as `github_*`, `bash(git status*)`, `write(docs/*)` and `refund(order=A-*)`."""

import fnmatch
import json
import os
import re
import shlex
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from gofer import Tool, ToolUse
from gofer._util.hints import did_you_mean, nearest
from gofer._util.textfile import warn
from gofer.errors import UsageError
from gofer.extensions._confined import needs_of
from gofer.extensions._shell import UNKNOWN, Script

_RULE = re.compile(r"([^\s()]+)\s*(?:\((.*\S.*)\))?", re.S)
_NAMED = re.compile(r"([A-Za-z_][\w-]*)\s*=\s*(.*)", re.S)
_EXACT = re.compile(r"([A-Za-z_][\w-]*)==(.*)", re.S)
_NEED = re.compile(r"(?:^|,\s*)needs\s*=\s*")


class Rule:
    def __init__(self, text: str, where: str) -> None:
        if not isinstance(text, str) or not (found := _RULE.fullmatch(text.strip())):
            raise UsageError(
                f"{where}: {text!r} is not a rule. Write a tool's name, or one with a pattern: "
                '"github_*", "bash(git status*)", "refund(order=A-*)".'
            )
        self.text = found[0]
        self._tool = found[1].lower()
        self._pattern = (found[2] or "*").strip()
        self._needs: list[str] = []
        self._only_needs = False
        if fnmatch.fnmatch("bash", self._tool):  # to any other tool, `needs` is just an argument
            pattern, *needs = _NEED.split(self._pattern)
            self._pattern, self._only_needs = pattern.strip() or "*", not pattern
            self._needs = [_checked_need(need.strip(), f"{where}: {self.text}") for need in needs]

    @property
    def description(self) -> str:
        """What it covers, in words."""
        pattern, name = self._pattern, self.text.partition("(")[0].strip()
        if exact := _EXACT.fullmatch(pattern):
            words = f"{name} for exactly {exact[2]}"
        elif pattern == "*":
            words = f"every call of {name}"
        elif pattern.endswith(" *"):
            words = f"{name} for commands that start with {pattern[:-2]}"
        elif pattern.endswith("/*"):
            words = f"{name} for everything under {pattern[:-1]}"
        else:
            words = f"{name} for {pattern}"
        return f"{words}, with {' and '.join(self._needs)}" if self._needs else words

    def names(self, tool: Tool) -> bool:
        return _fits(tool.name.lower(), self._tool)

    def validate(self, tool: Tool) -> None:
        """A misspelt argument would make a deny rule match nothing, without a word."""
        if tool.name.lower() == self._tool and (named := _NAMED.fullmatch(self._pattern)):
            known = tool.input_schema.get("properties", {})
            if named[1] not in known and self._target(tool)[0] != "command":
                hint = did_you_mean(named[1], known)
                raise UsageError(f'The rule "{self.text}" names no argument of its tool. {hint}')

    def point_out_slip(self, tools: Collection[str]) -> None:
        """It is only a warning, since a rule may name the tool of a sub-agent."""
        names = [name.lower() for name in tools]
        if "*" not in self._tool and self._tool not in names:
            if near := nearest(self._tool, names, 0.75):
                warn(f'The rule "{self.text}" names none of the tools. Did you mean "{near}"?')

    def catches(self, use: ToolUse) -> bool:
        """Whether any part of the call may match: the reading for deny and ask rules."""
        if not self.names(use.tool):
            return False
        if self._needs:
            root = str(use.context.workspace)
            if not any(_catches_need(n, p, root) for n in needs_of(use) for p in self._needs):
                return False
        if self._pattern == "*":
            return True
        if exact := _EXACT.fullmatch(self._pattern):
            return exact[2] in map(str.strip, _values(use, exact[1]))
        name, pattern = self._target(use.tool)
        for value in _values(use, name):
            if name == "command":
                caught = any(  # "rm" also means "rm x"
                    _catches_command(value, words if "*" in words else f"{words} *")
                    for words in _command_patterns(pattern.lower())
                )
            elif name.endswith("path"):
                caught = _catches_path(value, pattern, str(use.context.workspace))
            else:
                caught = _fits(value.strip().lower(), pattern.lower())
            if caught:
                return True
        return False

    def _target(self, tool: Tool) -> tuple[str, str]:
        """The argument that the pattern is about, and the pattern."""
        known = tool.input_schema.get("properties", {})
        if (named := _NAMED.fullmatch(self._pattern)) and named[1] in known:
            return named[1], named[2]
        return main_argument(tool), self._pattern


def main_argument(tool: Tool) -> str:
    """The argument that a pattern without a name is about."""
    known = tool.input_schema.get("properties", {})
    usual = [name for name in ("command", "url", "path") if name in known]
    return next(iter([*usual, *tool.input_schema.get("required", ()), *known, ""]))


def allows_need(rules: Sequence[Rule], use: ToolUse, need: str) -> bool:
    """Only a rule that names a need allows it, and then for the commands that the rule covers."""
    from gofer._sandbox.host import holds_secrets

    root = os.path.realpath(use.context.workspace)
    path = need.partition(":")[2]
    is_secret = bool(path) and holds_secrets(path, root)

    def covers(pattern: str) -> bool:
        if is_secret and _real_pattern(pattern.partition(":")[2], root) != path:
            return False  # it is not opened along with its folder
        return _covers_need(need, pattern, root)

    naming = [rule for rule in rules if any(map(covers, rule._needs))]
    return any(r._only_needs and r.names(use.tool) for r in naming) or allows(naming, use)


def _checked_need(need: str, where: str) -> str:
    forms = ("network", "no_sandbox", "read:PATH", "write:PATH")
    if need not in forms[:2] and need != "*" and not re.match("(?:read|write):.", need):
        raise UsageError(f'{where} names the unknown need "{need}". {did_you_mean(need, forms)}')
    return need


def _covers_need(need: str, pattern: str, root: str) -> bool:
    """A folder stands for all that is in it, and writing includes reading."""
    (kind, _, path), (wanted, _, place) = need.partition(":"), pattern.partition(":")
    if not (path and place):
        return pattern in (need, "*")
    is_inside = _fits(f"{path}/", _real_pattern(place.removesuffix("/*"), root).rstrip("/") + "/*")
    return (is_inside or place == "*") and wanted in (kind, "write")


def _real_pattern(pattern: str, root: str) -> str:
    return os.path.realpath(os.path.join(root, os.path.expanduser(pattern)))


def _catches_need(need: str, pattern: str, root: str) -> bool:
    """Leaving the sandbox, or opening a folder, also gives whatever lies within."""
    (kind, _, path), (wanted, _, place) = need.partition(":"), pattern.partition(":")
    if not (path and place):
        return need == "no_sandbox" or pattern in (need, "*")
    start = _real_pattern(place.partition("*")[0], root)
    is_above = f"{start}/".startswith(f"{path.rstrip('/')}/")
    overlaps = is_above or _covers_need(f"write:{path}", f"write:{place}", root)
    return overlaps and kind in (wanted, "write")


def allows(rules: Sequence[Rule], use: ToolUse) -> bool:
    """Whether the rules cover all of the call, its needs aside."""
    patterns: dict[str, list[str]] = {}
    for rule in rules:
        if rule.names(use.tool) and not rule._only_needs:
            if rule._pattern == "*":
                return True
            if exact := _EXACT.fullmatch(rule._pattern):
                if [value.strip() for value in _values(use, exact[1])] == [exact[2]]:
                    return True
                continue
            name, pattern = rule._target(use.tool)
            patterns.setdefault(name, []).append(pattern)
    return any(
        (values := _values(use, name)) and all(_covers(use, name, v, these) for v in values)
        for name, these in patterns.items()
    )


def _covers(use: ToolUse, name: str, value: str, patterns: list[str]) -> bool:
    if name == "command":
        if value.strip() in patterns:
            return True
        script, patterns = Script(value), [form for p in patterns for form in _command_patterns(p)]
        return script.plain and all(
            " " not in words[0] and any(_fits_command(" ".join(words), p) for p in patterns)
            for words in script.commands
        )
    if name.endswith("path"):
        root = os.path.realpath(use.context.workspace)
        real = _slashed(os.path.realpath(os.path.join(root, os.path.expanduser(value))))
        return any(_fits(real, form) for p in patterns for form in _path_patterns(p, root))
    return any(_fits(value, pattern) for pattern in patterns)


def _catches_command(command: str, pattern: str) -> bool:
    head, star, _ = pattern.partition("*")
    for reading in (" ".join(command.split()), *Script(command).readings()):
        known, unknown, _ = reading.lower().partition(UNKNOWN)
        if _fits_command(reading.lower(), pattern):
            return True
        if unknown and (head.startswith(known) or (star and head and known.startswith(head))):
            return True
    return False


def _catches_path(path: str, pattern: str, workspace: str) -> bool:
    root = os.path.realpath(workspace)
    joined = os.path.join(root, os.path.expanduser(path))
    patterns = _path_patterns(pattern, root)
    patterns += [_slashed(os.path.realpath(form)) for form in patterns]
    patterns += [pattern] if pattern.startswith("*") else []
    return any(
        _fits(_slashed(form).lower() + ending, candidate.lower())
        for form in (os.path.normpath(joined), os.path.realpath(joined))
        for ending in ("", "/")  # a folder counts as being inside itself
        for candidate in patterns
    )


def _path_patterns(pattern: str, root: str) -> list[str]:
    pattern += "*" if pattern.endswith("/") else ""
    whole = _slashed(os.path.normpath(os.path.join(root, os.path.expanduser(pattern))))
    return [whole, whole.replace("/**/", "/")]


def _slashed(path: str) -> str:
    return re.sub("^//+", "/", path.replace(os.sep, "/"))


def _command_patterns(pattern: str) -> set[str]:
    """Other products write "npm test:*" for "npm test *", but "rake db:*" means what it says."""
    return {_unquoted(form) for form in {pattern, re.sub(r"(?<=\S):\*$", " *", pattern)}}


def _unquoted(pattern: str) -> str:
    try:
        return " ".join(shlex.split(pattern))
    except ValueError:
        return pattern


def _fits_command(command: str, pattern: str) -> bool:
    return _fits(command, pattern) or _fits(f"{command} ", pattern)  # "ls *" covers "ls"


def _values(use: ToolUse, name: str) -> list[str]:
    value: Any = msgspec.to_builtins(use.input.get(name, use.arguments.get(name)), enc_hook=str)
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    texts = [item if isinstance(item, str) else json.dumps(item) for item in items]
    return [shlex.join(texts)] if name == "command" and items is value else texts


def _fits(text: str, pattern: str) -> bool:
    return _compiled(pattern).match(text) is not None


@lru_cache(1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    # Only * is special, since ? and [ are common in URLs and commands.
    return re.compile(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern)))
