"""`bash`: a command in the sandbox."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from gofer import Context, Tool, ToolResult, _sandbox
from gofer._config.settings import variable
from gofer._secrets import looks_secret, remember
from gofer.events import Effect
from gofer.tools._common import MAX_RESULT, TEXT, arguments, options

MAX_SECONDS = 3600
_WRITES_GIT_CONFIG = re.compile(r"\bgit (config|remote|push|branch|checkout|switch|submodule)\b")


class BashOptions(Struct, forbid_unknown_fields=True):
    network: bool = False
    timeout: Annotated[float, Meta(gt=0)] = 60
    env: list[str] = []
    readable: list[str] = []
    writable: list[str] = []
    sandbox: str = "auto"


class Bash(Tool):
    name = "bash"
    description = "Run a shell command in the workspace."
    input_schema = arguments(
        {"command": TEXT}, timeout={"type": "number", "description": "seconds"}
    )

    def effect_of(self, input: dict[str, Any], context: Context) -> Effect:
        return "read" if context.read_only else "once"

    def must_ask(self, input: dict[str, Any], context: Context) -> str | None:
        if context.read_only or options(self.name, context, BashOptions).sandbox != "auto":
            return None
        if _sandbox.backend().confines:
            return None
        return "There is no sandbox here, so this command would run with all your rights."

    def preview(self, input: dict[str, Any], context: Context) -> str:
        return str(input["command"])

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        names = options(self.name, context, BashOptions).env
        variables = {name: value for name in names if (value := variable(name))}
        return await confined(input["command"], context, variables, input.get("timeout", 0))


async def confined(
    command: str | Sequence[str],
    context: Context,
    variables: Mapping[str, str],
    seconds: float = 0,
    readable: Sequence[str] = (),
) -> ToolResult:
    """Run a shell command, or a script's argv, under `[tools.bash]`. Only a script can fail."""
    given, is_shell = options("bash", context, BashOptions), isinstance(command, str)
    seconds = min(max(seconds, 0), MAX_SECONDS) or given.timeout
    for name in filter(looks_secret, variables):
        remember(variables[name])
    finished = await _sandbox.run(
        command,
        context.workspace,
        read_only=context.read_only,
        network=given.network,
        variables=variables,
        readable=[*readable, *given.readable],
        writable=given.writable,
        timeout=seconds,
        max_output=MAX_RESULT,
        progress=context.progress,
        sandbox=given.sandbox,
        unconfined=context.approved or given.sandbox == "none",
        allowed=lambda path: context.approved and is_shell and _names(str(command), path),
    )
    if finished.status is None:
        return ToolResult("timed_out", f"{finished.text}\nIt was stopped after {seconds:g} s.")
    return ToolResult("failed" if finished.status and not is_shell else "completed", finished.text)


def _names(command: str, path: str) -> bool:
    """Who approves `make test` has not approved a new git hook: the command must show the path."""
    return path in command or (path == ".git/config" and bool(_WRITES_GIT_CONFIG.search(command)))
