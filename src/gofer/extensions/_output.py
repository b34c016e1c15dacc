"""Typed answers: asks for JSON, checks it, and sends the model back with what is wrong."""

import contextlib
from typing import Any

import msgspec

from gofer import Extension, NextModel, Reply, Request, Run
from gofer._core.codec import dumps
from gofer._core.step_values import shape_of
from gofer.errors import BadRequest, ContextTooLong, InvalidValue, UsageError
from gofer.events import (
    Delta,
    Event,
    Feedback,
    ModelReplied,
    OutputDelta,
    ReplyDiscarded,
    TextDelta,
)
from gofer.schema._json_text import json_values, partial_json

MAX_TRIES = 3
_SOURCE = "output"
_WISH = "Your final answer must be JSON alone, with no other text, and fit this schema:"


class TypedOutput(Extension):
    order = -75  # its words count towards the window

    def __init__(self, kind: Any) -> None:
        self._shape = shape_of(kind)
        self.schema = self._shape.schema
        try:
            text = dumps(self.schema).decode()
        except TypeError:
            raise UsageError("output takes a type, such as a dataclass, or a schema.") from None
        self._wish = f"{_WISH}\n{text}"

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        native = run.model.native_output
        in_words = request.replace(system=f"{request.system}\n\n{self._wish}".lstrip())
        # Vendors enforce only objects, and some only in a request without tools.
        if (
            self.schema.get("type") != "object"
            or (request.tools and not native)
            or self in run.data
        ):
            return await proceed(in_words)
        try:
            return await proceed(
                (request if native else in_words).replace(output_schema=self.schema)
            )
        except BadRequest as error:
            if isinstance(error, ContextTooLong):
                raise
        run.data[self] = "This vendor does not take this schema."
        return await proceed(in_words.replace(messages=run.messages()))

    async def review(self, run: Run) -> None:
        state = run.state
        if state.reply is None:
            return
        if state.reply.stop_reason == "refusal":
            raise InvalidValue(f"The model refused to answer. {state.reply.text}".strip())
        try:
            run.output = self.read(state.reply.text)[1]
        except InvalidValue as error:
            tries = sum(
                earlier.source == _SOURCE and earlier.seq > state.run_start
                for earlier in state.all(Feedback)
            )
            if tries + 1 >= MAX_TRIES:
                raise InvalidValue(
                    f"The answer did not fit the output type in {MAX_TRIES} tries: {error}"
                ) from None
            await run.emit(Feedback(f"That answer cannot be used: {error}\n{self._wish}", _SOURCE))

    def on_delta(self, run: Run, delta: Delta) -> None:
        if isinstance(delta, ReplyDiscarded):
            run.data.pop(_Draft, None)
        elif isinstance(delta, TextDelta):
            draft = run.data.get(_Draft) or run.data.setdefault(_Draft, _Draft())
            if draft.add(delta.text):
                run.emit(OutputDelta(draft.data))

    def on_event(self, run: Run, event: Event) -> None:
        if isinstance(event, ModelReplied):
            run.data.pop(_Draft, None)

    def read(self, text: str) -> tuple[Any, Any]:
        """The answer in a reply, in its type and as JSON data. Of several, the last that fits."""
        if self.schema.get("type") == "string" and not text.lstrip().startswith('"'):
            candidates: list[Any] = [text.strip()]
        else:
            candidates = json_values(text)[::-1] or [json_in(text)]
        problems = []
        for data in candidates:
            try:
                value = self._shape.parse(data)
            except InvalidValue as error:
                problems.append(error)
                continue
            # What was repaired ("3" for 3) is stored as repaired, if that reads back the same.
            with contextlib.suppress(TypeError, InvalidValue):
                if self._shape.parse(plain := msgspec.json.decode(dumps(value))) == value:
                    return value, plain
            return value, data
        raise problems[0]


class _Draft:
    """The answer that is being streamed."""

    def __init__(self) -> None:
        self.data: Any = None
        self._pieces: list[str] = []
        self._length = self._parsed = 0

    def add(self, text: str) -> bool:
        """Returns whether the data has grown. A long answer is parsed less often."""
        self._pieces.append(text)
        self._length += len(text)
        growth = 0.01 if self._parsed < 1 << 16 else 0.2
        if self._length - self._parsed < int(self._parsed * growth):
            return False
        self._parsed, before = self._length, self.data
        if (data := partial_json("".join(self._pieces))) is not None:
            self.data = data
        return bool(self.data != before)


def json_in(text: str) -> Any:
    """The last JSON value in a reply, which may have put it in a code fence or among words."""
    if values := json_values(text):
        return values[-1]
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidValue(f"it is not valid JSON ({error}).") from None
