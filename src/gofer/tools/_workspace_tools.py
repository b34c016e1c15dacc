"""The tools that work on files. Each brings the workspace's AGENTS.md into the prompt."""

import os
from pathlib import Path

from gofer import Extension, GoferError, Run
from gofer._secrets import mask
from gofer._util.threads import in_thread
from gofer.tools._bash import Bash
from gofer.tools._confine import locate, open_file
from gofer.tools._read import Read, page
from gofer.tools._search import Glob, Grep
from gofer.tools._write import Edit, Write

MAX_NOTES = 16_000  # characters


class WorkspaceNotes(Extension):
    async def start(self, run: Run) -> None:
        if "bash" in run.tools:
            from gofer._sandbox import backend

            await in_thread(backend)  # the first look starts a process, and `must_ask` cannot wait
        if not run.model.small and (notes := await in_thread(_notes, run.workspace)):
            run.add_system_context(f"The workspace's AGENTS.md:\n\n{notes}")


def _notes(workspace: Path) -> str:
    try:
        name = min(name for name in os.listdir(workspace) if name.lower() == "agents.md")
        with open_file(real := locate(name, workspace)) as file:
            text = page(file, 1, MAX_NOTES, MAX_NOTES) if real.stat().st_size else ""
        return mask(text.strip().replace("\r", "\n"))
    except (OSError, ValueError, GoferError):
        return ""


_NOTES = WorkspaceNotes()
BASH, READ, WRITE = [Bash(), _NOTES], [Read(), _NOTES], [Write(), _NOTES]
EDIT, GREP, GLOB = [Edit(), _NOTES], [Grep(), _NOTES], [Glob(), _NOTES]
