"""What sets the sessions of the OpenAI-compatible endpoint apart.

A label in the log says which they are, so this holds in whichever process runs them.
"""

from collections.abc import Awaitable, Callable

from gofer import Denied, Extension, Message, Reply, Request, Run
from gofer import events as ev
from gofer._core.guardrails import guarded

SENT_HISTORY = "The client sent the earlier conversation."
CHAT_META, TASK_META = {"openai": "chat"}, {"openai": "task"}


class OpenAiSessions(Extension):
    order = 2000  # after every extension that adds tools

    async def start(self, run: Run) -> None:
        state = run.state
        opening = state.events[0]
        if isinstance(opening, ev.SessionStarted) and TASK_META.items() <= opening.meta.items():
            run.tools.clear()
            run.extensions.append(_NoTools())
        changes = state.all(ev.Compacted)
        if changes and changes[-1].reason == SENT_HISTORY and not state.all(ev.ModelReplied):
            await _check_history(run)


async def _check_history(run: Run) -> None:
    """A client sends a blocked or redacted message again, as it was, with every later one."""
    kept = []
    for message in run.state.history:
        try:
            if message.role == "user":
                message = await guarded(run, message)
        except Denied:
            message = Message.user("[A guardrail blocked this message.]")
        kept.append(message)
    if kept != run.state.history:
        await run.emit(ev.Compacted(tuple(kept), 0, "The guardrails changed the client's history."))


class _NoTools(Extension):
    async def around_model(
        self, run: Run, request: Request, proceed: Callable[[Request], Awaitable[Reply]]
    ) -> Reply:
        run.tools.clear()
        options = {key: value for key, value in request.options.items() if key != "tool_choice"}
        return await proceed(request.replace(tools=[], options=options))
