"""Where skills are found."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from gofer._config.settings import home, project_folder, project_root
from gofer._util.textfile import entries, shown, warn
from gofer.errors import UsageError
from gofer.skills._skill import Skill, parse

PLACES = (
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
    own, users = [project_folder() / place for place in PLACES], _users_folders()
    # A folder that is not trusted must not stand in for a skill that the user relies on.
    folders = [*own, *users] if project_root() else [*users, *own]
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def _users_folders() -> list[Path]:
    shared_with_others = (os.path.expanduser(f"~/{name}/skills") for name in (".agents", ".claude"))
    return [home() / "skills", *map(Path, shared_with_others)]


def skill_files(path: str | Path) -> Iterator[Path]:
    """The file itself, a skill folder's file, or those of all the skills in a folder."""
    return iter([Path(path)]) if os.path.isfile(path) else _files_in(path, 0, set())


def _files_in(folder: str | Path, depth: int, seen: set[str]) -> Iterator[Path]:
    inside = entries(folder)
    if "skill.md" in inside:
        yield Path(inside["skill.md"])
    elif inside and (real := os.path.realpath(folder)) not in seen:  # links may lead back here
        seen.add(real)
        for name, child in inside.items():
            if name.endswith(".md"):
                if depth == 0 and name[:-3] not in _NOT_SKILLS and name[0] != ".":
                    yield Path(child)
            elif depth < _DEPTH and name[0] != "." and name != "node_modules":
                yield from _files_in(child, depth + 1, seen)


def is_trusted(path: Path) -> bool:
    """Whether a skill there may run scripts, and link to files outside the project."""
    if project_root() is not None or not path.is_relative_to(project_folder()):
        return True
    return any(map(path.is_relative_to, (home(), *_users_folders(), Path(__file__).parents[1])))


def discover(sources: Iterable[Path | Skill]) -> dict[str, Skill]:
    """Skills by name in lower case. The first of a name wins; a broken one gives a warning."""
    found: dict[str, Skill] = {}
    seen: set[tuple[int, int]] = set()
    for source in sources:
        if isinstance(source, Skill):
            found.setdefault(source.name.lower(), source)
            continue
        inside = None if is_trusted(source) else os.path.join(project_folder().resolve(), "")
        for file in skill_files(source):
            if inside and not os.path.realpath(file).startswith(inside):
                warn(f"Skipped {shown(file)}: it links out of this folder. Run: gofer trust")
                continue
            try:
                skill, info = parse(file), file.stat()
            except (UsageError, OSError) as error:
                warn(f"Skipped {error}")
                continue
            if (info.st_dev, info.st_ino) not in seen:  # the same file, through a link
                seen.add((info.st_dev, info.st_ino))
                found.setdefault(skill.name.lower(), skill)
    return found
