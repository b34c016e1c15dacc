"""A skill, and how it is read from its file."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from gofer._config.settings import variable
from gofer._util.hints import did_you_mean
from gofer._util.textfile import entries, read_prose, shown
from gofer.errors import UsageError
from gofer.schema import Shape
from gofer.skills._front_matter import FrontMatter

_NEEDS = ("bins", "any_bins", "env", "os")
_SYSTEMS = {"macos": "darwin", "mac": "darwin", "osx": "darwin", "windows": "win32", "win": "win32"}


class Skill(msgspec.Struct, frozen=True):
    """`requires` may list `bins`, `any_bins`, `env` and `os`. `path` is the Markdown file."""

    name: str
    description: str
    body: str = ""
    requires: Mapping[str, Sequence[str]] = {}
    tools: Sequence[str] = ()
    input_schema: dict[str, Any] | None = None
    path: Path | None = None
    manual: bool = False  # its author does not want a model to pick it

    @classmethod
    def load(cls, path: str | Path) -> "Skill":
        """Read a skill's folder or file; raises `UsageError`, which names the file and the line."""
        file = Path(os.path.abspath(path))
        if os.path.isdir(file):
            file = Path(entries(file).get("skill.md") or file / "SKILL.md")
        return parse(file)

    @property
    def folder(self) -> Path | None:
        """Where its other files are. A flat skill has none."""
        return self.path.parent if self.path and self.path.name.lower() == "skill.md" else None

    def unmet(self) -> list[str]:
        """Why it is hidden from the model on this machine, if it is."""
        return ["is marked disable-model-invocation"] * self.manual + self._missing()

    def _missing(self) -> list[str]:
        if not self.requires:
            return []
        from shutil import which

        bins, choices, names, systems = (self.requires.get(key, ()) for key in _NEEDS)
        reasons = [f"needs the program {name}" for name in bins if not which(name)]
        if choices and not any(map(which, choices)):
            reasons.append(f"needs one of the programs {', '.join(choices)}")
        reasons += [f"needs the variable {name}" for name in names if not required_value(name)]
        if systems and sys.platform not in (_SYSTEMS.get(s.lower(), s.lower()) for s in systems):
            reasons.append(f"runs only on {' or '.join(systems)}")
        return reasons


def required_value(name: str) -> str | None:
    from gofer.credentials import find_local

    # Whatever `find_local` gives is masked from then on, which would not do for a region's name.
    return variable(name) or find_local(name.lower())


def parse(file: Path) -> Skill:
    front = FrontMatter(read_prose(file), shown(file))
    if not (description := front.text("description")):
        problem = 'no "description". Add one that says what the skill does and when to use it.'
        raise front.error("description", problem)
    name = front.text("name").partition(" #")[0]
    return Skill(
        name or (file.parent.name if file.name.lower() == "skill.md" else file.stem),
        description,
        front.body,
        _requires(front),
        _tools(front),
        _input_schema(front),
        file,
        front.text("disable_model_invocation").lower().startswith("true"),
    )


def _tools(front: FrontMatter) -> tuple[str, ...]:
    text = front.text("tools") or front.text("allowed_tools")
    return tuple(re.findall(r"\w[\w.:*-]*(?:\([^()]*\))?", text.partition(" #")[0]))


def _requires(front: FrontMatter) -> dict[str, Sequence[str]]:
    given = front.data("requires") or {}
    if not isinstance(given, dict):
        raise front.error("requires", '"requires" takes the keys bins, env and os.')
    found = {}
    for key, value in (_foreign_needs(front) | given).items():
        need = str(key).lower().replace("anybins", "any_bins")
        if need in _NEEDS:
            names = re.split(r"[,\s]+", value) if isinstance(value, str) else value or []
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise front.error("requires", f'"requires.{key}" must be a list of names.')
            found[need] = tuple(name for name in names if name)
        elif key in given and (hint := did_you_mean(need, _NEEDS)).startswith("Did"):
            raise front.error("requires", f'unknown key "requires.{key}". {hint}')
    return {need: names for need, names in found.items() if names}


def _foreign_needs(front: FrontMatter) -> dict[str, Any]:
    """Other products keep `requires` and `os` under `metadata.PRODUCT`, often as JSON."""
    if front.mentions("metadata", "requires", '"os"', "os:"):
        with suppress(UsageError, msgspec.DecodeError, AttributeError, TypeError, RecursionError):
            metadata = front.data("metadata")
            metadata = msgspec.json.decode(metadata) if isinstance(metadata, str) else metadata
            for table in (metadata, *metadata.values()):
                if isinstance(table, dict) and table.keys() & {"requires", "os"}:
                    return {"os": table.get("os"), **table.get("requires", {})}
    return {}


def _input_schema(front: FrontMatter) -> dict[str, Any] | None:
    if (schema := front.data("input_schema")) is None:
        return None
    try:
        checked = msgspec.json.decode(msgspec.json.encode(schema), type=dict[str, Any])
        Shape(checked).check()
    except (UsageError, TypeError, msgspec.ValidationError) as error:
        raise front.error("input_schema", f'"input_schema": {error}') from None
    return checked
