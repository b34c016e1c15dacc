"""The answers that a person has asked the command to remember for a project.

They are kept in gofer's home, where neither a repository nor an agent can write.
"""

import json
import os
from pathlib import Path

import msgspec

from gofer._config.settings import home, project_folder
from gofer._util.atomic import write_atomically
from gofer._util.textfile import read_text
from gofer.errors import UsageError


def file() -> Path:
    return home() / "remembered.json"


def grants() -> list[str]:
    """This project's `allow` rules, and "mode=auto" if that was chosen."""
    return _projects().get(_project(), [])


def remember(grant: str) -> None:
    _save(_projects() | {_project(): list(dict.fromkeys([*grants(), grant]))})


def forget() -> None:
    if grants():
        _save({folder: kept for folder, kept in _projects().items() if folder != _project()})


def _project() -> str:
    return os.path.realpath(project_folder()).encode(errors="backslashreplace").decode()


def _projects() -> dict[str, list[str]]:
    if not os.path.exists(file()):
        return {}
    try:
        return msgspec.json.decode(read_text(file()).strip() or "{}", type=dict[str, list[str]])
    except msgspec.DecodeError as error:
        raise UsageError(f"{file()}: {error}. Mend the file, or delete it.") from None


def _save(projects: dict[str, list[str]]) -> None:
    try:
        home().mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(file(), f"{json.dumps(projects, indent=2)}\n".encode(), 0o600)
    except OSError as error:
        raise UsageError(f"Cannot write {file()}: {error.strerror}. Check GOFER_HOME.") from None
