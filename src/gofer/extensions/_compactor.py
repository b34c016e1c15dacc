"""Keeps the conversation inside the model's window."""

import re
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from gofer import Extension, Message, Model, Reply, Request, Run
from gofer._config.settings import settings
from gofer._core.extension import NextModel
from gofer._util import threads
from gofer.errors import ContextTooLong
from gofer.events import Compacted, ModelReplied, ToolEnded
from gofer.extensions._argument_checks import model_or_name, positive
from gofer.extensions._models import resolve
from gofer.extensions._results import READ_RESULT
from gofer.extensions._token_estimates import overhead, size_of, window_of

_LEAST_TOKENS = 500  # for a compaction on request: in less, no summary can be read
_STATED_WINDOW = r"(\d{3,}) maximum|(?:maximum|limit|window|context size)[^.\d]{0,40}(\d{3,})"


class Compactor(Extension):
    """Compacts at `threshold` of the `window`, with summaries by `model`.

    What is left at None comes from the settings and the run's model. Override `compact` for a
    way of your own.
    """

    order = -70
    threshold: float | None = None
    window: int | None = None
    model: str | Model | None = None

    def __init__(
        self,
        *,
        threshold: float | None = None,
        window: int | None = None,
        model: str | Model | None = None,
    ) -> None:
        if threshold is not None:
            positive(threshold, "The compactor's threshold", most=1)
            self.threshold = threshold
        if window is not None:
            positive(window, "The compactor's window")
            self.window = int(window)
        if model is not None:
            model_or_name(model, "The compactor's model")
            self.model = model

    async def compact(self, messages: list[Message], tokens: int, run: Run) -> Sequence[Message]:
        """A history of about `tokens` tokens to use in place of `messages`."""
        from gofer.extensions._summary import shorten

        model = resolve(self.model or run.model)
        window = await model.context_window() if self.model else None
        return await shorten(
            messages, tokens, run, model, window // 2 if window else tokens * 3 // 2
        )

    async def start(self, run: Run) -> None:
        now, run.data[window_of] = settings(), self.window
        if self is not STANDARD or now.compactor_enabled:
            gauge = run.data[self] = _gauges.get(run.state) or _gauges.setdefault(
                run.state, _Gauge()
            )
            gauge.threshold = self.threshold or now.compactor_threshold

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        gauge: _Gauge | None = run.data.get(self)
        if gauge is None:
            return await proceed(request)
        if gauge.model is not run.model:
            gauge.model, gauge.window = run.model, await run.model.context_window()
        window = run.data[window_of] = self.window or gauge.window
        if window and (size := gauge.read(run, request)) > (limit := gauge.limit(window, request)):
            request = await self._shrink(run, request, size, limit) or request
        try:
            return await proceed(request)
        except ContextTooLong as error:
            size = gauge.read(run, request)
            if stated := re.search(_STATED_WINDOW, str(error).replace(",", "")):
                window = gauge.window = int(stated[1] or stated[2])
            window = window or size
            limit = gauge.limit(window, request)
            if (shorter := await self._shrink(run, request, max(size, window), limit)) is None:
                raise
        return await proceed(shorter)

    async def _shrink(self, run: Run, request: Request, size: int, limit: int) -> Request | None:
        from gofer.extensions._history_repair import mend

        messages, fixed = run.messages(), overhead(request)
        limit = int(limit * min((size_of(messages) + fixed) / size, 1))  # in the estimate's units
        # Half of the room, so that the prefix then stays the same for many turns.
        tokens = max((limit - fixed) // 2, limit // 8)
        proposed = await threads.call(self.compact, messages.copy(), tokens, run)
        history = mend(proposed, messages, type(self).__name__)
        if history == messages:
            return None
        await run.replace_history(history, "compacted")
        tools = list(request.tools)
        # An agent that has no tools may be on a server that refuses any.
        if READ_RESULT.name not in run.tools and run.state.all(ToolEnded):
            run.add_tools(READ_RESULT)
            tools.append(READ_RESULT)
        return request.replace(messages=history, tools=tools)


async def compact_now(run: Run) -> bool:
    """Shorten the history to about a quarter, with the agent's own compactor if it has one."""
    from gofer.extensions._history_repair import mend

    compactor = next((each for each in run.extensions if isinstance(each, Compactor)), STANDARD)
    if not (messages := run.messages()):
        return False
    tokens = max(size_of(messages) // 4, _LEAST_TOKENS)
    proposed = await threads.call(compactor.compact, messages.copy(), tokens, run)
    history = mend(proposed, messages, type(compactor).__name__)
    if history != messages:
        await run.replace_history(history, "compacted")
    return history != messages


class _Gauge:
    """The size of one session's next request, at the cost of measuring only what is new."""

    def __init__(self) -> None:
        self.model: Model | None = None
        self.window: int | None = None
        self.threshold = 1.0
        self._count = self._estimate = 0
        self._last: Message | None = None

    def limit(self, window: int, request: Request) -> int:
        limit = int(window * self.threshold)
        if reserved := request.options.get("max_tokens"):
            return min(limit, max(window - int(reserved), window // 2))
        return limit

    def read(self, run: Run, request: Request) -> int:
        messages, count = request.messages, self._count
        compactions, replies = run.state.all(Compacted), run.state.all(ModelReplied)
        reply = replies[-1] if replies else None
        if reply and compactions and compactions[-1].seq > reply.seen:
            reply, count = None, 0
        if not 0 < count <= len(messages) or messages[count - 1] is not self._last:
            count, self._estimate = 0, overhead(request)
        since = len(messages)
        while since and messages[since - 1].role != "assistant":
            since -= 1
        added = size_of(messages[since:])
        if count <= since:
            self._estimate += size_of(messages[count:since]) + added
        else:
            self._estimate += size_of(messages[count:])
        self._count, self._last = len(messages), messages[-1]
        if reply is None or not reply.usage.input_tokens:
            return self._estimate
        counted = reply.usage.input_tokens + reply.usage.output_tokens + added
        return max(counted, self._estimate // 2)  # some servers leave cached tokens uncounted


_gauges: WeakKeyDictionary[object, _Gauge] = WeakKeyDictionary()
STANDARD = Compactor()
