"""The files that `gofer new` and `gofer skill init` begin with."""

import json
from pathlib import Path

from gofer._config.settings import project_folder
from gofer._project.folders import AGENT_FOLDERS
from gofer._util.textfile import shown
from gofer.errors import UsageError

_AGENT = """\
description = {description}

# Built-in tools, drop-in tools, other agents and MCP servers, by name.
# "*" is every shared drop-in tool and MCP server. Those in this folder's tools/ are always there.
tools = ["read", "grep", "glob", "*"]

# model = "claude-sonnet-5-5"
# max_turns = 50
# approval = "ask_before_changes"
# schedule = "every day at 07:30"
"""
_INSTRUCTIONS = """\
You are {name}, a careful assistant.

Use your tools to find the facts, then answer briefly and say what the answer rests on.
"""
_SKILL = """\
---
name: {name}
description: {description}
---

# {name}

1. Say here what to do, step by step.
2. Say how to check the result.
"""


def agents_folder() -> Path:
    folders = [project_folder() / place for place in AGENT_FOLDERS]
    return next((folder for folder in folders if folder.is_dir()), folders[0])


def new_agent(name: str, description: str) -> Path:
    folder = agents_folder() / name
    files = {
        "instructions.md": _INSTRUCTIONS.format(name=name),
        "agent.toml": _AGENT.format(description=_quoted(description or f"The {name} agent.")),
    }
    _create(folder, files, folder / "tools", folder / "skills", folder.parent / "shared" / "tools")
    return folder


def new_skill(name: str, description: str, parent: Path | None) -> Path:
    folder = (parent or agents_folder() / "shared" / "skills") / name
    _create(folder, {"SKILL.md": _SKILL.format(name=name, description=_quoted(description))})
    return folder / "SKILL.md"


def _quoted(text: str) -> str:
    """A JSON string on one line is also one in TOML and in YAML."""
    printable = "".join(c if c.isprintable() or c == "\u200d" else " " for c in text)
    return json.dumps(" ".join(printable.split()), ensure_ascii=False)


def _create(folder: Path, files: dict[str, str], *empty: Path) -> None:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{shown(folder)} exists already. Choose another name.")
        for path in (folder, *empty):
            path.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot make {shown(folder)}: {error.strerror}.") from None
