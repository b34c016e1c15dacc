"""Where skills are found."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from gofer._settings import home, project_folder
from gofer._textfile import entries, warn
from gofer.errors import UsageError
from gofer.skills._skill import Skill, parse

_PLACES = (
    "agents/shared/skills",
    "app/agents/shared/skills",
    ".gofer/skills",
    ".agents/skills",
    ".claude/skills",
)
_NOT_SKILLS = ("readme", "license", "changelog", "contributing", "agents", "claude", "index")
_DEPTH = 3  # collections sort their skills into folders by topic


def shared_folders() -> list[Path]:
    """The folders whose skills every agent may use, nearest first."""
    folders = [*(project_folder() / place for place in _PLACES), home() / "skills"]
    return [folder for folder in folders if os.path.isdir(folder)]


def skill_files(path: str | Path, depth: int = 0) -> Iterator[Path]:
    """The file itself, a skill folder's file, or those of all the skills in a folder."""
    inside = entries(path)
    if depth == 0 and os.path.isfile(path):
        yield Path(path)
    elif "skill.md" in inside:
        yield Path(inside["skill.md"])
    else:
        for name, child in inside.items():
            if name.endswith(".md"):
                if depth == 0 and name[:-3] not in _NOT_SKILLS and name[0] != ".":
                    yield Path(child)
            elif depth < _DEPTH and name[0] != "." and name != "node_modules":
                yield from skill_files(child, depth + 1)


def discover(sources: Iterable[Path | Skill]) -> dict[str, Skill]:
    """Skills by name in lower case. The first of a name wins; a broken one gives a warning."""
    found: dict[str, Skill] = {}
    seen: set[tuple[int, int]] = set()
    for source in sources:
        if isinstance(source, Skill):
            found.setdefault(source.name.lower(), source)
            continue
        for file in skill_files(source):
            try:
                skill, info = parse(file), file.stat()
            except (UsageError, OSError) as error:
                warn(f"Skipped {error}")
                continue
            if (info.st_dev, info.st_ino) not in seen:  # the same file, through a link
                seen.add((info.st_dev, info.st_ino))
                found.setdefault(skill.name.lower(), skill)
    return found
