"""Finds agents' folders and describes them, without running any of their code."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from gofer._config.settings import home, project_folder, project_root, settings
from gofer._util.textfile import entries

AGENT_FOLDERS = ("agents", "app/agents")
BUILT_IN = Path(__file__).parents[1] / "agents"
_DEFINING = ("instructions.md", "agent.toml", "agent.py")


class Folder(NamedTuple):
    """`path` is None for an agent that only the settings define."""

    name: str
    path: Path | None
    files: dict[str, str]

    @property
    def built_in(self) -> bool:
        return self.path is not None and self.path.parent == BUILT_IN


def agent_folders() -> dict[str, Folder]:
    """Every agent by name: the project's, then the user's, then the built-in ones."""
    own = [project_folder() / place for place in AGENT_FOLDERS]
    known = [home() / "agents", BUILT_IN]
    found: dict[str, Folder] = {}
    # A folder that is not trusted must not stand in for an agent that the user relies on.
    for parent in [*own, *known] if project_root() else [*known, *own]:
        for path in entries(parent).values():
            name = os.path.basename(path)
            if name != "shared" and name[0] not in "._" and name not in found:
                if folder := folder_at(Path(path)):
                    found[name] = folder
    for name, table in settings().agents.items():
        if "instructions" in table:
            found.setdefault(name, Folder(name, None, {}))
    return found


def folder_at(path: Path) -> Folder | None:
    files = entries(path)
    return Folder(path.name, path, files) if any(name in files for name in _DEFINING) else None


def own_folders(folder: Folder, kind: str) -> list[Path]:
    """An agent's `tools` or `skills` folders. A project may add some to a built-in agent."""
    found = [Path(folder.files[kind])] if kind in folder.files else []
    if (folder.built_in or folder.path is None) and (root := project_root()):
        found[:0] = [root / place / folder.name / kind for place in AGENT_FOLDERS]
    return [path for path in found if os.path.isdir(path)]


def literals(source: str) -> dict[str, Any]:
    """The plain values that an agent.py gives to `Agent(...)` in its `agent = ` statement."""
    import ast
    import contextlib

    found: dict[str, Any] = {}
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.parse(source).body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Call):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                for word in node.value.keywords if getattr(target, "id", "") == "agent" else ():
                    with contextlib.suppress(ValueError, TypeError):
                        found[word.arg or ""] = ast.literal_eval(word.value)
    return found
