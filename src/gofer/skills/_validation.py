"""Checks skills for their authors: what stops one loading, and what would trouble its users."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from gofer._util.textfile import read_prose, shown
from gofer.errors import UsageError
from gofer.skills._discovery import skill_files
from gofer.skills._extension import MAX_DESCRIPTION
from gofer.skills._front_matter import FrontMatter
from gofer.skills._skill import Skill, parse

PORTABLE_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(?:-[a-z0-9]+)*")


class Review(Struct):
    path: str
    error: str | None = None
    notes: list[str] = []

    def __str__(self) -> str:
        return "\n".join([self.error or f"{self.path}: ok", *(f"  note: {n}" for n in self.notes)])


def review(path: Path) -> list[Review]:
    """One review for each skill at or under `path`."""
    found = []
    for file in skill_files(os.path.abspath(path)):
        try:
            found.append(Review(shown(file), None, list(_notes(parse(file), file))))
        except UsageError as error:
            found.append(Review(shown(file), str(error)))
    missing = f"{shown(path)}: no SKILL.md or NAME.md is there."
    return found or [Review(shown(path), missing)]


def _notes(skill: Skill, file: Path) -> Iterator[str]:
    import yaml

    if not PORTABLE_NAME.fullmatch(skill.name):
        yield "other products want a name of up to 64 lower-case letters, digits and hyphens."
    if skill.folder and skill.name != skill.folder.name:
        yield f'other products want the folder to be named "{skill.name}", as the skill is.'
    if len(skill.description) > MAX_DESCRIPTION:
        yield f"the model sees only the description's first {MAX_DESCRIPTION:,} characters."
    if not skill.body:
        yield "it has no instructions below its front matter."
    try:
        list(yaml.parse(FrontMatter(read_prose(file), "").source, yaml.SafeLoader))
    except yaml.YAMLError:
        yield 'the front matter is not strict YAML. For other products, quote text that has ": ".'
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", skill.body, flags=re.DOTALL)
    for link in dict.fromkeys(re.findall(r"\]\(([\w./-]{1,200}\.\w+)(?:#[\w-]*)?\)", prose)):
        if not os.path.exists(file.parent / link):
            yield f"it links to {link}, which does not exist."
    yield from (f"hidden here: it {reason}." for reason in skill.unmet())
