"""Reads front matter as people write it, which is often not quite YAML.

Each key is read by itself and only when asked for, so a fault in a key that we do not use costs
nothing, and plain text needs no YAML parser.
"""

import re
import textwrap
from typing import Any

from gofer.errors import UsageError

MAX_LENGTH = 32_000
_FENCE = re.compile(r"^(?:---+|\.\.\.)[^\S\n]*$", re.MULTILINE)
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f]")
_PLAIN_LISTS = re.compile(r"(?:\n  \w+: \[[A-Za-z][\w.+-]*(?:, ?[A-Za-z][\w.+-]*)*\])+\n*")
_KEY = re.compile(r"""["']?([A-Za-z_][\w-]*)["']?[^\S\n]*:(?!//)(.*)""")


class FrontMatter:
    def __init__(self, text: str, where: str) -> None:
        self._where = where
        start = len(text) - len(text.lstrip())
        first = text.count("\n", 0, start) + 1
        if not (opening := _FENCE.match(text, start)):
            raise UsageError(
                f"{where}:{first}: no front matter. Begin the file with three lines: ---, "
                "description: TEXT, ---"
            )
        closing = _FENCE.search(text, opening.end())
        if closing is None or closing.start() > MAX_LENGTH:
            raise UsageError(
                f"{where}:{first}: the front matter must end with a line of --- within "
                f"{MAX_LENGTH:,} characters."
            )
        source = _CONTROL.sub("", text[opening.end() : closing.start()])
        self.source = textwrap.dedent(source) if source.lstrip("\n")[:1].isspace() else source
        body = text[closing.end() :].strip()
        self.body = "\n".join(map(str.rstrip, body.split("\n"))) if " \n" in body else body
        self._entries: dict[str, tuple[int, list[str]]] = {}
        lines: list[str] = []
        for number, line in enumerate(self.source.split("\n"), first):
            if key := _KEY.match(line):
                lines = [key[2].strip()]
                self._entries[key[1].lower().replace("-", "_")] = number, lines
            elif not line.startswith("#"):
                lines.append(line.rstrip())

    def error(self, key: str, problem: str) -> UsageError:
        return UsageError(f"{self._where}:{self._entries.get(key, (1,))[0]}: {problem}")

    def text(self, key: str) -> str:
        """A value on one line. Unquoted, it is taken as it stands: with its ": " and its " #"."""
        if key not in self._entries:
            return ""
        head, *rest = self._entries[key][1]
        if any(rest) and (found := re.match(r"([|>][-+\d]{0,2}\s+)#|#(?!\S)", head)):
            head = found[1] or ""
        if not head and all(line.lstrip()[:1] in "-#" for line in rest):  # a list
            rest = [re.split(r"\s#(?!\S)", line)[0] for line in rest]
        raw = " ".join([head, *rest]).strip()
        if raw[:1] in ('"', "'") and raw[1:].find(raw[0]) == len(raw) - 2 and "\\" not in raw:
            raw = raw[1:-1]
        elif block := re.match(r"[|>][-+\d]{0,2}(?: |$)", raw):
            raw = raw[block.end() :]
        elif raw[:1] in ('"', "'", "[", "{"):
            try:
                raw = value if isinstance(value := self.data(key), str) else raw
            except UsageError:
                if {"[": "]", "{": "}"}.get(raw[0], raw[0]) not in raw[1:]:
                    raise
        return " ".join(raw.split())

    def data(self, key: str) -> Any:
        """A value as YAML; None if the key is absent."""
        if key not in self._entries:
            return None
        number, lines = self._entries[key]
        if _PLAIN_LISTS.fullmatch(text := "\n".join(lines)):  # importing the parser takes 30 ms
            pairs = re.findall(r"(\w+): \[(.*)\]", text)
            return {name: items.replace(",", " ").split() for name, items in pairs}
        import yaml

        source = "key: " + text.expandtabs(2)
        try:
            # An alias lets a few lines stand for gigabytes, and libyaml recurses without a limit.
            loader, depth = getattr(yaml, "CSafeLoader", yaml.SafeLoader), 0
            for event in yaml.parse(source, loader):
                depth += isinstance(event, yaml.CollectionStartEvent)
                depth -= isinstance(event, yaml.CollectionEndEvent)
                if isinstance(event, yaml.AliasEvent) or depth > 50:
                    raise self.error(key, f'"{key}" has an alias or over 50 levels. Write it out.')
            return yaml.load(source, loader)["key"]
        except UsageError:
            raise
        except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
            mark = getattr(error, "problem_mark", None)
            line = number + min(mark.line if mark else 0, len(source.rstrip().split("\n")) - 1)
            problem = getattr(error, "problem", None) or error
            raise UsageError(f'{self._where}:{line}: "{key}" is not YAML: {problem}.') from None

    def mentions(self, key: str, *words: str) -> bool:
        lines = self._entries.get(key, (0, []))[1]
        return any(word in line for line in lines for word in words)
