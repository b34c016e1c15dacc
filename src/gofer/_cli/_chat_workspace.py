"""What a person does with the workspace from the chat: `@file`, `!command` and diffs."""

import codecs
import contextlib
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from gofer import Context, Extension, Media, Run, ToolResult, ToolUse
from gofer._core.extension import NextTool
from gofer._sandbox import repository
from gofer._sandbox.paths import is_secret, program
from gofer._secrets import mask
from gofer._util.textfile import to_text
from gofer._util.threads import in_thread
from gofer.errors import GoferError
from gofer.events import Delta
from gofer.tools._common import MAX_RESULT
from gofer.tools._read import Read
from gofer.tools._write import FileChange

Note = Callable[[str], None]
_MENTION = re.compile(r"""(?<![^\s(])@(?:"([^"\n]+)"|(\S+))""")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_MOST_NEW_FILES = 20


class FileChanged(Delta):
    diff: str
    was_shown: bool  # at a question


class Diffs(Extension):
    """Shows what `write` and `edit` change, also where nobody was asked."""

    order = 900  # inside the hooks, which may change the arguments

    def __init__(self) -> None:
        self.all: list[str] = []

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        diff = ""
        if isinstance(use.tool, FileChange):
            with contextlib.suppress(GoferError):  # the call itself says what is wrong
                diff = mask(await in_thread(use.tool.preview, use.input, use.context))
        result = await proceed(use)
        if diff and result.ok:
            self.all.append(diff)
            run.emit(FileChanged(diff.split("\n", 2)[2], use.context.approved))
        return result

    def for_subagent(self, run: Run) -> Extension:
        return self


def mentioned_files(message: str, workspace: Path, note: Note) -> list[str | Media]:
    """Each file that the message names with @, as `read` gives it. Any other @ is just text."""
    parts: list[str | Media] = []
    for quoted, bare in dict.fromkeys(_MENTION.findall(message)):
        spellings = [quoted] if quoted else [bare, bare.rstrip(".,;:!?)'\"")]
        found = (s for s in spellings if s and os.path.exists(workspace / os.path.expanduser(s)))
        if (path := next(found, None)) is None:
            if quoted or re.search(r"\w[./]\w", bare):
                note(f"There is no file {spellings[-1]}, so that @ is sent as text.")
            continue
        try:
            parts += _content(path, workspace)
        except GoferError as error:
            note(f"Not attached: {error}")
        else:
            note(f"Attached {path}")
    return parts


def _content(path: str, workspace: Path) -> list[str | Media]:
    # The person may name a file anywhere. Secret files stay shut.
    is_inside = (workspace / os.path.expanduser(path)).resolve().is_relative_to(workspace)
    whole = path if is_inside else str(workspace / os.path.expanduser(path))
    context = Context(workspace=workspace if is_inside else workspace.anchor)
    content = Read().execute({"path": whole}, context)
    if isinstance(content, ToolResult):
        return list(content.media)
    return [f'\n\n<file path="{path}">\n{content.rstrip()}\n</file>']


def run_command(command: str, workspace: Path, show: Note) -> str:
    """Run the person's own command, outside the sandbox. Returns an account for the model."""
    shell = os.environ.get("SHELL") if os.name != "nt" else None
    output, decoder = "", codecs.getincrementaldecoder("utf-8")("replace")
    with subprocess.Popen(
        command,
        shell=True,
        executable=shell or None,
        cwd=workspace,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout
        try:
            while line := process.stdout.readline(1 << 16):
                text = mask(_TERMINAL_CODE.sub("", decoder.decode(line)))
                show(text.rstrip("\r\n"))
                output = (output + text)[-MAX_RESULT:]
            status = f"exit status {process.wait()}"
        except KeyboardInterrupt:
            process.kill()
            status = "interrupted"
    if status != "exit status 0":
        show(f"[{status}]")
    cut = "[Only the end is shown.]\n" if len(output) == MAX_RESULT else ""
    return (
        f"\n\nBefore this message, I ran: {command}\n<output>\n{cut}{output}[{status}]\n</output>"
    )


def uncommitted_changes(workspace: Path) -> str | None:
    """git's diff since the last commit, new files included; None outside a repository."""
    if not repository.find(workspace) or not (git := program("git", workspace)):
        return None

    def output(*words: str) -> str:
        command = [git, "-c", "core.fsmonitor=false", "-c", "core.quotePath=false", *words]
        done = subprocess.run(command, cwd=workspace, capture_output=True)
        if done.returncode > 1:
            raise GoferError(f"git {words[0]} failed: {to_text(done.stderr, 'replace').strip()}")
        return done.stdout.decode(errors="backslashreplace")

    diff = ("diff", "--no-color", "--no-ext-diff", "--no-textconv")
    base = "HEAD" if output("rev-parse", "--quiet", "--verify", "HEAD") else "--cached"
    listed = output("ls-files", "-z", "--others", "--exclude-standard").split("\0")
    new = [path for path in listed if path and not is_secret(path)]
    shown = [path for path in new if os.path.isfile(workspace / path)][:_MOST_NEW_FILES]
    pieces = [output(*diff, "--relative", base)]
    pieces += [output(*diff, "--no-index", "--", os.devnull, path) for path in shown]
    if len(new) > len(shown):
        pieces.append(f"({len(new) - len(shown):,} more new files)")
    return "".join(pieces)
