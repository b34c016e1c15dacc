"""`bash`: a command in the sandbox."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta, Struct

from gofer import Context, GoferError, ToolResult, _sandbox
from gofer._config.settings import variable
from gofer._sandbox import Command, Finished, Space, jobs
from gofer._secrets import remember_setting
from gofer._util.threads import in_thread
from gofer.events import Effect
from gofer.extensions._confined import ConfinedTool
from gofer.stores import MemoryStore
from gofer.tools._common import MAX_RESULT, TEXT, arguments, failing_unasked, options
from gofer.tools._confine import added_folders
from gofer.tools._needs import Needs, check_needs
from gofer.tools._read_only_commands import only_looks

MAX_SECONDS = 3600
_FIRST_OUTPUT_SECONDS = 1.0  # long enough for most servers to start, or to fail
_WRITES_GIT_CONFIG = re.compile(r"\bgit (config|remote|push|branch|checkout|switch|submodule)\b")
_JOB_CONTROL = re.compile(r"\s*(?:jobs(?: -l)?|kill(?: -\w+)?((?: +%\d{1,9})+))\s*")


class BashOptions(Struct, forbid_unknown_fields=True):
    network: bool = False
    timeout: Annotated[float, Meta(gt=0)] = 60
    env: list[str] = []
    readable: list[str] = []
    writable: list[str] = []
    sandbox: str = "auto"


class Bash(ConfinedTool):
    name = "bash"
    description = (
        "Run a command in a new shell in the workspace, with no input. Long output keeps its first "
        "and last 15,000 characters. All that it starts ends with it, unless background is set."
    )
    input_schema = arguments(
        {"command": TEXT},
        timeout={"type": "number", "description": "seconds, at most 3600"},
        background={"type": "boolean", "description": "keep it running, as for a server"},
        needs={
            "type": "array",
            "items": TEXT,
            "description": "ask the user for: network, read:PATH, write:PATH, no_sandbox",
        },
    )

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        input = super().parse(arguments)
        check_needs(input.get("needs") or ())
        return input

    def effect_of(self, input: dict[str, Any], context: Context) -> Effect:
        if _needs(input, context).changes:
            return "once"
        if context.read_only or _JOB_CONTROL.fullmatch(input["command"]):
            return "read"
        return "read" if self._only_looks(input, context) else "once"

    def is_confined(self, input: dict[str, Any], context: Context) -> bool:
        chosen = options(self.name, context, BashOptions).sandbox
        return _sandbox.backend().confines if chosen == "auto" else chosen != "none"

    def needs(self, input: dict[str, Any], context: Context) -> list[str]:
        given = options(self.name, context, BashOptions)
        asked = [] if given.sandbox == "none" else _needs(input, context).as_list()
        return [need for need in asked if not (need == "network" and given.network)]

    def must_ask(self, input: dict[str, Any], context: Context) -> str | None:
        chosen = options(self.name, context, BashOptions).sandbox
        if input.get("background") and not _guards_jobs(chosen):
            return "In this sandbox, a background job can read a secret file that you add later."
        if context.read_only or chosen == "none":
            return None
        if _JOB_CONTROL.fullmatch(input.get("command", "")):  # the call of a script has none
            return None
        if not self.is_confined(input, context):
            return "There is no sandbox here, so this command would run with all your rights."
        if protected := _needs(input, context).protected:
            return f"{', '.join(protected)} holds settings or code that git or gofer runs."
        return None

    def preview(self, input: dict[str, Any], context: Context) -> str:
        _needs(input, context).check_paths()
        if not _JOB_CONTROL.fullmatch(input["command"]):
            _check_start(self._with_needs(input, context))
        lines = [input["command"], *(f"# needs {need}" for need in self.needs(input, context))]
        return "\n".join(lines + ["# in the background"] * bool(input.get("background")))

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        if found := _JOB_CONTROL.fullmatch(input["command"]):
            return await in_thread(_control_jobs, found[1], context)
        command = await in_thread(self._command, input, context)
        if input.get("background"):
            return await in_thread(_start_job, command)
        return await _finish(command, context, input.get("timeout") or 0)

    def _only_looks(self, input: dict[str, Any], context: Context) -> bool:
        if input.get("background") or _needs(input, context).changes:
            return False
        # A command that runs unasked is not given the variables of the settings.
        if any(name in input["command"] for name in options(self.name, context, BashOptions).env):
            return False
        return only_looks(input["command"]) and self.is_confined(input, context)

    def _command(self, input: dict[str, Any], context: Context) -> Command:
        line, needs = input["command"], _needs(input, context)
        shown = context.approved_preview
        if shown and needs.as_list() and not _same_needs(shown, self.needs(input, context)):
            raise GoferError(
                "A path in needs leads elsewhere than when it was approved. Ask again."
            )
        needs.check_paths()
        needs.make_missing(context.workspace)
        command = self._with_needs(input, context)
        if needs.protected:
            stop_jobs(context)
        # A running job would take such a change for its own doing, and undo it.
        if context.approved and not (command.space and command.space.running):
            command.allowed = lambda path: _names(line, path)
        return command

    def _with_needs(self, input: dict[str, Any], context: Context) -> Command:
        needs, names = _needs(input, context), options(self.name, context, BashOptions).env
        variables = {name: value for name in names if (value := variable(name))}
        command = _command(input["command"], context, variables)
        command.may_read, command.may_write = needs.read, [*command.may_write, *needs.write]
        if not context.read_only and self._only_looks(input, context):
            return replace(command, read_only=True, only_looks=True, network=False, variables={})
        if needs.no_sandbox:
            command = replace(command, sandbox="none", unconfined=True, as_user=True)
        return replace(command, network=command.network or needs.network)


async def confined(
    argv: Sequence[str],
    context: Context,
    variables: Mapping[str, str],
    readable: Sequence[str],
    has_secrets: bool,
) -> ToolResult:
    """Run a script under `[tools.bash]`. Unlike a shell command, it fails if its status says so."""
    command = _command(argv, context, variables)
    # In the session's temporary folder, a command could change the cached code that gets a secret.
    command.is_private = has_secrets
    return await _finish(replace(command, readable=[*readable, *command.readable]), context, 0)


def check_confined(context: Context) -> None:
    """Raise what would keep any script from starting. It blocks."""
    _check_start(_command([], context, {}))


def _check_start(command: Command) -> None:
    """Nobody is asked about a command that the sandbox would refuse."""
    with failing_unasked():
        _sandbox.check(command)


def space_of(context: Context) -> Space | None:
    """Sub-agents share the space of the session that started them."""
    if (run := context.run) is None:
        return None
    while run.parent:
        run = run.parent
    return Space(run.session_id, run.state.events[0].at, not isinstance(run.store, MemoryStore))


def running_jobs(context: Context) -> list[jobs.Job]:
    return jobs.running(space) if (space := space_of(context)) else []


def stop_jobs(context: Context) -> None:
    """Before an approved change to a protected file, which a job's guard would undo."""
    for job in running_jobs(context):
        job.stop("a protected file was about to change; start it again")


def _guards_jobs(sandbox: str) -> bool:
    try:
        return _sandbox.backend(sandbox).guards_jobs
    except GoferError:  # no job will start, and the command says why
        return True


def _needs(input: dict[str, Any], context: Context) -> Needs:
    return Needs.of(input.get("needs") or (), context)


def _same_needs(preview: str, needs: list[str]) -> bool:
    return all(f"# needs {need}" in preview.splitlines() for need in needs)


def _command(line: str | Sequence[str], context: Context, variables: Mapping[str, str]) -> Command:
    given = options("bash", context, BashOptions)
    for name, value in variables.items():
        remember_setting(name, value)
    return Command(
        line,
        context.workspace,
        read_only=context.read_only,
        network=given.network,
        variables=variables,
        readable=given.readable,
        writable=given.writable,
        may_write=list(map(str, added_folders(context))),
        sandbox=given.sandbox,
        unconfined=context.approved or given.sandbox == "none",
        space=space_of(context),
    )


async def _finish(command: Command, context: Context, seconds: float) -> ToolResult:
    def keep(finished: Finished) -> None:
        if context.run:
            context.run.data[Finished, context.call_id] = finished

    seconds = min(max(seconds, 0), MAX_SECONDS) or options("bash", context, BashOptions).timeout
    finished = await _sandbox.execute(command, seconds, MAX_RESULT, context.progress, keep)
    if finished.status is None:
        advice = "Give a longer timeout, or set background for what does not end by itself."
        advice = advice if isinstance(command.line, str) else ""
        text = f"{finished.text}\nIt was stopped after {seconds:g} s. {advice}"
        return ToolResult("timed_out", text.strip())
    failed = finished.status and not isinstance(command.line, str)
    return ToolResult("failed" if failed else "completed", finished.text)


def _start_job(command: Command) -> ToolResult:
    if command.space is None:
        raise GoferError("A background job needs a session. Run the command in the foreground.")
    job = jobs.Job(command, command.space)
    job.start(_FIRST_OUTPUT_SECONDS)
    if job.finished:
        return ToolResult.success(f"{job.finished.text}\n[The job has already ended.]")
    note = f"Job {job.number} is running. Read its output with `tail {job.log}`. "
    note += f"To stop it, send `kill %{job.number}` as the whole command."
    if command.network or command.as_user:
        note += ' It is on the real network: to reach it, a command needs "network" too.'
    elif not job.is_reachable:
        note += " Other commands cannot reach its ports here; start both in one command."
    return ToolResult.success(f"{job.output().rstrip()}\n[{note}]".lstrip())


def _control_jobs(targets: str | None, context: Context) -> ToolResult:
    """Each command has a new shell, so `jobs` and `kill %N` are answered here."""
    found = {job.number: job for job in running_jobs(context)}
    if targets is None:
        lines = [f"[{n}] {job.command.text} (output in {job.log})" for n, job in found.items()]
        return ToolResult.success("\n".join(lines) or "[No background job is running.]")
    lines = []
    for number in map(int, targets.replace("%", "").split()):
        if job := found.get(number):
            job.stop(jobs.KILLED)
            lines += [job.output().rstrip(), f"[Job {number} is stopped.]"]
        else:
            lines.append(f"[Job {number} is not running. The end of its log may say why.]")
    return ToolResult.success("\n".join(filter(None, lines)))


def _names(command: str, path: str) -> bool:
    """Who approves `make test` has not approved a new git hook: the command must show the path."""
    return path in command or (path == ".git/config" and bool(_WRITES_GIT_CONFIG.search(command)))
