"""The step that asks the model and logs its reply."""

import time

from msgspec.structs import replace

from gofer._core.extension import NextModel
from gofer._core.model import Request
from gofer._core.run import Run
from gofer._core.state import State
from gofer.events import ModelReplied, ReplyDiscarded
from gofer.messages import Message, Reply, ToolCall

_CUT = "The token limit cut this call short, so it did not run. Send a shorter one."


class Asker:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._proceed: NextModel = run._chain("around_model", _call_model)

    async def ask(self) -> None:
        run = self._run
        await run._flush()
        run._seen = seen = run.state.seq
        request = Request(
            run.messages(), run.system, [*run.tools.values()], run.agent.options, None, run.model
        )
        start = time.monotonic()
        reply = await self._proceed(request)
        message = _with_sound_calls(reply, run.state)
        duration = time.monotonic() - start
        await run._journal.append(
            [ModelReplied(message, reply.stop_reason, reply.usage, seen, duration)]
        )


async def _call_model(run: Run, request: Request) -> Reply:
    model = request.model or run.model
    subscribers = run._journal.subscribers
    if subscribers.want_text:
        reply, publish, shown = None, subscribers.publish, False
        try:
            async for item in model.stream(request):
                if isinstance(item, Reply):
                    reply = item
                else:
                    shown = True
                    publish(item)
            if reply is None:
                raise model._no_reply()
        except Exception as error:
            if shown:
                publish(ReplyDiscarded(str(error)))
            raise
    else:
        reply = await model.complete(request)
    if reply.message.origin:
        return reply
    return replace(reply, message=replace(reply.message, origin=model.name))


def _with_sound_calls(reply: Reply, state: State) -> Message:
    """Give every call an id of its own in the session, and mark one that was cut short."""
    parts, ids, changed = list(reply.message.parts), set(), False
    for index, part in enumerate(parts):
        if type(part) is ToolCall:
            id, attempt = part.id, 0
            while not id or id in ids or state.has_call(id):
                id = f"call_{len(state.charges)}_{index + attempt}"
                attempt += 1
            ids.add(id)
            cut = reply.stop_reason == "length" and index == len(parts) - 1
            if cut or id != part.id:
                parts[index] = replace(part, id=id, error=_CUT if cut else part.error)
                changed = True
    return replace(reply.message, parts=tuple(parts)) if changed else reply.message
