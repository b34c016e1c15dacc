"""Tells the model the sandbox's rules and which jobs ended; keeps a cancelled command's output."""

import asyncio

from msgspec.structs import replace

from gofer import Context, Extension, GoferError, Run, ToolResult, ToolUse, _sandbox
from gofer._core.extension import NextTool
from gofer._util.threads import in_thread
from gofer.extensions._confined import ConfinedTool
from gofer.tools._bash import Bash, BashOptions, running_jobs, space_of, stop_jobs
from gofer.tools._common import options


class ShellSession(Extension):
    """Comes with `bash`."""

    order = 999  # close to the tool, so that hooks see the result of a cancelled command

    async def start(self, run: Run) -> None:
        context = Context(tool="bash")
        context.run = run
        try:
            given = options("bash", context, BashOptions)
            # The first look starts a process, which the tool's `effect_of` could not wait for.
            chosen = await in_thread(_sandbox.backend, given.sandbox)
        except GoferError:  # each command will say what is wrong
            return
        if not run.model.small:
            run.add_system_context(_rules(given, chosen))

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        tool = use.tool
        if use.context.approved and isinstance(tool, ConfinedTool) and not isinstance(tool, Bash):
            if tool.must_ask(use.input, use.context):
                await in_thread(stop_jobs, use.context)
        for job in running_jobs(use.context):
            await in_thread(job.check)
        try:
            result = await proceed(use)
        except asyncio.CancelledError:
            finished: _sandbox.Finished | None = run.data.get((_sandbox.Finished, use.id))
            if finished is None:
                raise
            return ToolResult("cancelled", finished.text)  # the run still ends as cancelled
        if isinstance(tool, Bash) and use.id in run.state.calls:  # a step gets its output alone
            news = space.take_news() if (space := space_of(use.context)) else []
            return replace(result, text="\n".join([result.text, *(f"[{line}]" for line in news)]))
        return result


def _rules(given: BashOptions, chosen: _sandbox.Backend) -> str:
    """It depends only on the settings, so that the prompt's prefix stays the same."""
    timeout = f"The default timeout is {given.timeout:g} s."
    if not chosen.confines:
        return f"bash has no sandbox here: a command has all of the user's rights. {timeout}"
    temporary = "/tmp" if chosen.mounts else "$TMPDIR (not /tmp)"
    network = (
        "It has the network."
        if given.network
        else "It has no network; localhost reaches only your own background jobs."
    )
    return (
        f"bash runs in a sandbox. It can write the workspace and {temporary}, which lasts for the "
        "session, and read installed tools and the repository's tracked files; ~ is a temporary "
        "stand-in. Secret files such as .env are hidden; git's hooks and config and gofer's "
        f"settings are read-only. {network} If a command needs more"
        f"{'' if given.network else ', as an install or a push does'}, say so in its `needs` the "
        f"first time, and the user decides. Commands that only look (ls, rg, git diff) need no "
        f"approval, so keep them apart from changes. {timeout}"
    )


SHELL_SESSION = ShellSession()
