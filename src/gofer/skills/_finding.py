"""Where skills are found."""

import os
from pathlib import Path

from gofer._settings import home, project_folder

_PLACES = (
    "agents/shared/skills",
    "app/agents/shared/skills",
    ".gofer/skills",
    ".agents/skills",
    ".claude/skills",
)


def shared_folders() -> list[Path]:
    """The folders whose skills every agent may use, nearest first."""
    folders = [*(project_folder() / place for place in _PLACES), home() / "skills"]
    return [folder for folder in folders if os.path.isdir(folder)]
