"""Tells the model where it works: the folder, the system, the date, git's state and AGENTS.md."""

import os
import sys
import time
from pathlib import Path

from gofer import Context, Event, Extension, GoferError, Run, ToolResult, ToolUse, _sandbox
from gofer._core.extension import NextTool
from gofer._sandbox.repository import Repository, find
from gofer._secrets import mask
from gofer._util.textfile import entries, to_text
from gofer._util.threads import in_thread
from gofer.events import Feedback
from gofer.tools import _git
from gofer.tools._confine import added_folders, locate, open_file
from gofer.tools._file_text import NOT_UTF8, STRAY, visible
from gofer.tools._read import Read

MAX_NOTES = 16_000  # characters
_MOST_CHANGES = 8
_SYSTEMS = {"linux": "Linux", "darwin": "macOS", "win32": "Windows"}
_DATE_SOURCE = "date"


class GitSeen(Event):
    """Git's state as the prompt gives it. It is kept, so that the prompt stays the same."""

    text: str


class WorkspacePrompt(Extension):
    """Comes with the file tools and `bash`. A small model has no room for it."""

    async def start(self, run: Run) -> None:
        if run.model.small:
            return
        repository, notes = await in_thread(_look_around, run.workspace)
        for text in notes:
            run.add_system_context(text)
        began = _day(run.state.events[0].at)
        run.add_system_context("\n".join([*_place(run, began), *await _git_state(run, repository)]))
        await _announce_new_day(run, began)

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        """The first file that is read below a folder with its own instructions points to them."""
        result = await proceed(use)
        if not isinstance(use.tool, Read) or not result.ok or run.model.small:
            return result
        if use.id not in run.state.calls:  # a workflow's step must get the file's text alone
            return result
        told: set[str] = run.data.setdefault(self, set())
        notes = _notes_below(run.workspace, use.input["path"], told)
        hints = (f"[{path} has instructions for this folder. Read it.]" for path in notes)
        return result.replace(text="\n".join([result.text, *hints]))


def _notes_below(workspace: Path, path: str, told: set[str]) -> list[str]:
    real = (workspace / os.path.expanduser(path)).resolve()
    found = []
    for folder in reversed(real.parents):
        if workspace in folder.parents and str(folder) not in told:
            told.add(str(folder))
            files = (folder / name for name in ("AGENTS.md", "CLAUDE.md"))
            if (notes := next(filter(os.path.isfile, files), real)) != real:
                found.append(notes.relative_to(workspace).as_posix())
    return found


def _place(run: Run, day: str) -> list[str]:
    context = Context()
    context.run = run
    lines = [f"Workspace: {run.workspace}"]
    if folders := added_folders(context):
        lines.append(f"Also open to your tools: {', '.join(map(str, folders))}")
    return [*lines, f"System: {_SYSTEMS.get(sys.platform, sys.platform)}", f"Date: {day}"]


def _day(moment: float) -> str:
    return time.strftime("%Y-%m-%d (%A)", time.localtime(moment))


async def _announce_new_day(run: Run, began: str) -> None:
    """A later date rides on the new message, since the prompt must not change."""
    if run.state.inbox and (today := _day(run.state.events[-1].at)) != began:
        news = f"(The date is now {today}.)"
        if not any(earlier.text == news for earlier in run.state.all(Feedback)):
            await run.emit(Feedback(news, _DATE_SOURCE))


async def _git_state(run: Run, repository: Repository | None) -> list[str]:
    if seen := run.state.all(GitSeen):
        return [seen[0].text]
    if repository is None or run.state.history:
        return []
    root = "" if repository.top == str(run.workspace) else f", repository root {repository.top}"
    changes = await _changes(run.workspace) if "bash" in run.tools else ""
    text = mask(f"Git, when this session began: {_git.branch(repository)}{root}{changes}")
    await run.emit(GitSeen(text))
    return [text]


async def _changes(workspace: Path) -> str:
    """In the sandbox, because a repository's settings can make `git status` run programs."""
    command = ["git", "--no-optional-locks", "-c", "color.status=false", "status", "--short", "."]
    try:
        finished = await _sandbox.run(command, workspace, read_only=True, timeout=3)
    except (GoferError, OSError):
        return ""
    if finished.status != 0:
        return ""
    lines = [line[:120] for line in finished.output.split("\n") if line[2:3] == " "]
    if not lines:
        return ", no uncommitted changes"
    more = ["(and more)"] if len(lines) > _MOST_CHANGES else []
    return "\n".join([", with these uncommitted changes:", *lines[:_MOST_CHANGES], *more])


def _look_around(workspace: Path) -> tuple[Repository | None, list[str]]:
    """The repository, and the notes from its root down. The nearest get their room first."""
    repository = find(workspace)
    top = Path(repository.top) if repository else workspace
    notes, room = list[str](), MAX_NOTES
    for folder in (workspace, *workspace.parents):
        inside = entries(folder)
        for path in filter(None, map(inside.get, ("agents.md", "claude.md"))):
            if text := _read_notes(path, top):
                name = os.path.relpath(path, workspace)
                rest = "\n[The rest of this file is cut.]" if len(text) > room else ""
                notes.insert(0, f"The project's instructions in {name}:\n\n{text[:room]}{rest}")
                room = max(room - len(text), 0)
                break
        if folder == top:
            break
    return repository, notes


def _read_notes(path: str, root: Path) -> str:
    try:
        with open_file(locate(path, root)) as file:
            exact = to_text(file.read(8 * MAX_NOTES), "surrogateescape")
    except (OSError, ValueError, GoferError):
        return ""
    text = mask(visible(exact).strip().replace("\r", "\n"))
    return f"{NOT_UTF8}\n{text}" if STRAY.search(exact[:MAX_NOTES]) else text
