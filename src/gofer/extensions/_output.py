"""Typed answers: asks for JSON, checks it, and sends the model back with what is wrong."""

import contextlib
import re
from functools import lru_cache
from typing import Any

import msgspec

from gofer import Extension, Reply, Request, Run
from gofer._core.codec import dumps
from gofer._core.extension import NextModel
from gofer.errors import BadRequest, ContextTooLong, InvalidValue, UsageError
from gofer.events import Feedback
from gofer.schema import Shape

MAX_TRIES = 3
_SOURCE = "output"
_WISH = "Your final answer must be JSON alone, with no other text, and fit this schema:"
_shape_of = lru_cache(256)(Shape)


class TypedOutput(Extension):
    order = -75  # its words count towards the window

    def __init__(self, kind: Any) -> None:
        try:
            self._shape = _shape_of(kind)
        except TypeError:  # a schema cannot be hashed
            self._shape = Shape(kind)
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
            run._output = self._read(state.reply.text)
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

    def _read(self, text: str) -> Any:
        if self.schema.get("type") == "string" and not text.lstrip().startswith('"'):
            data: Any = text.strip()
        else:
            data = json_in(text)
        value = self._shape.parse(data)
        # What was repaired ("3" for 3) is stored as repaired, if that reads back the same.
        with contextlib.suppress(TypeError, InvalidValue):
            if self._shape.parse(plain := msgspec.json.decode(dumps(value))) == value:
                return plain
        return data


def json_in(text: str) -> Any:
    """The JSON in a reply, which may have put it in a code fence or among other words."""
    candidates = [text, *reversed(text.split("```")[1::2])]
    if opening := re.search(r"[{\[]", text):
        candidates.append(text[opening.start() : max(text.rfind("}"), text.rfind("]")) + 1])
        candidates.append(text[text.find("{") : text.rfind("}") + 1])
    problem = None
    for candidate in candidates:
        try:
            return msgspec.json.decode(re.sub(r"\A(?i:json)", "", candidate.strip("\ufeff \r\n")))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            problem = problem or error
    raise InvalidValue(f"it is not valid JSON ({problem}).")
