"""The rules that an Always answer may grant for a call, narrowest first."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from gofer import ToolUse
from gofer._secrets import mask
from gofer.extensions._rules import Rule, allows, main_argument
from gofer.extensions._shell import Script

_MAX_OFFERED = 500  # characters; nobody reads a longer rule before granting it
_WORD = re.compile(r"[\w./@:+-]+")
# Their first argument picks what they do, so a prefix includes it.
_HAS_SUBCOMMANDS = re.compile(
    r"git|gh|npm|npx|pnpm|yarn|bun|deno|uvx?|pip[3x]?|poetry|pdm|hatch|cargo|go|docker|kubectl"
    r"|make|just|mvn|gradlew?|dotnet|bundle|rake|composer|brew|conda|python[\d.]*|node|ruby"
    r"|run|exec|-m|compose"
)
# A prefix of these would grant any command at all, or one that destroys.
_NO_PREFIX = re.compile(r"(?:ba|z|da)?sh|sudo|env|eval|xargs|find|timeout|time|nohup|rm|dd|cd")


def offers(use: ToolUse, needs: Sequence[str]) -> list[str]:
    """Each of them would let this very call run."""
    suffix = "".join(f", needs={need}" for need in needs)
    if any(re.search(r"[*,]", need) for need in needs):
        return []
    rules = [f"{rule[:-1]}{suffix})" if suffix else rule for rule in _candidates(use)]
    return [
        rule
        for rule in dict.fromkeys(rules)
        if len(rule) <= _MAX_OFFERED and mask(rule) == rule and allows([Rule(rule, "")], use)
    ]


def exact_rule(tool: str, name: str, value: object) -> str | None:
    """A rule for this one value, in which even * is only text."""
    text = shlex.join(map(str, value)) if isinstance(value, list) else str(value).strip()
    if not text or "needs=" in text:
        return None
    is_pattern = "*" in text or re.match(r"[\w-]+\s*=", text)
    return f"{tool}({name}=={text})" if is_pattern else f"{tool}({text})"


def _candidates(use: ToolUse) -> Iterator[str]:
    if not re.fullmatch(r"[^\s()*]+", use.name):
        return
    name = main_argument(use.tool)
    value = use.arguments.get(name)
    if name == "command" and value:
        yield from filter(None, [exact_rule(use.name, name, value)])
        if prefix := _prefix(str(value)):
            yield f"{use.name}({prefix} *)"
        return  # never the whole shell
    if isinstance(value, str) and "*" not in value:
        if name.endswith("path"):
            root = use.context.workspace
            path = os.path.realpath(root / os.path.expanduser(value))
            path = os.path.relpath(path, root) if path.startswith(f"{root}{os.sep}") else path
            label = f"{name}=" if "=" in path else ""
            yield f"{use.name}({label}{path})"
            if folder := os.path.dirname(path):
                yield f"{use.name}({label}{folder}/*)"
        elif name == "url" and (site := re.match(r"https?://[^/?#@\\\s]+/", f"{value}/")):
            yield from filter(None, [exact_rule(use.name, name, value)])
            yield f"{use.name}({site[0]}*)"
    yield use.name


def _prefix(command: str) -> str:
    script = Script(command)
    if not script.plain or len(script.commands) != 1:
        return ""
    words = script.commands[0]
    if _NO_PREFIX.fullmatch(os.path.basename(words[0])):
        return ""
    end = 1
    while _HAS_SUBCOMMANDS.fullmatch(os.path.basename(words[end - 1])):
        if end == len(words) or (words[end].startswith("-") and words[end] != "-m"):
            return ""
        end += 1
    return " ".join(words[:end]) if all(map(_WORD.fullmatch, words[:end])) else ""
