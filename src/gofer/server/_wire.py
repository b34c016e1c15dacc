"""Reads requests and writes responses. Whatever is refused gets JSON that names the cause."""

import logging
from collections.abc import AsyncGenerator, Mapping
from http import HTTPStatus
from itertools import islice
from typing import Any, TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from gofer._config.settings import check
from gofer._core.codec import dumps
from gofer._secrets import mask
from gofer.errors import GoferError, InvalidValue, SessionNotFound, StoreError, UsageError

T = TypeVar("T")
MAX_DEPTH = 100
_LARGE_BODY = 100_000
_SAMPLE = 21  # one more than the longest list that a body may hold


class Refusal(GoferError):
    """An error that knows its HTTP status."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def respond(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(value), status, headers, "application/json")


def error_body(status: int, message: str) -> dict[str, Any]:
    """In the form that OpenAI's clients read."""
    kind = "too_large" if status == 413 else HTTPStatus(status).name.lower()
    return {"error": {"message": mask(message), "type": kind}}


def refuse(error: GoferError) -> Response:
    status, headers = 500, None
    if isinstance(error, Refusal):
        status, headers = error.status, error.headers
    elif isinstance(error, SessionNotFound):
        status = 404
    elif isinstance(error, UsageError | InvalidValue):
        status = 400
    elif isinstance(error, StoreError):
        status = 503
    return respond(error_body(status, str(error)), status, headers)


def refuse_user(error: GoferError) -> Response:
    """For an app's users, who must not learn where its database is or what is wrong with it."""
    if isinstance(error, StoreError):
        logging.getLogger("gofer").warning("A request failed: %s", error)
        error = StoreError("The store cannot be used just now. The server's log has the cause.")
    return refuse(error)


def read_query(request: Request, kind: type[T]) -> T:
    data: dict[str, Any] = {}
    numbers = {field.name for field in msgspec.structs.fields(kind) if type(field.default) is int}  # type: ignore[arg-type]
    for key, value in request.query_params.multi_items():
        # PostgreSQL cannot hold a NUL, so no stored name has one.
        key, value = key.replace("\0", " "), value.replace("\0", " ")
        table = data
        if key == "meta":
            raise UsageError("Write a filter on meta as meta.KEY=VALUE.")
        if key.startswith("meta."):
            table, key = data.setdefault("meta", {}), key.removeprefix("meta.")
        elif key in numbers and value.isascii() and value.isdigit() and len(value) < 20:
            value = int(value)  # type: ignore[assignment]
        if key in table:
            raise UsageError(f'The query gives "{_shortened(key)}" twice.')
        table[key] = value
    return _convert(data, kind, "The query")


async def read_body(request: Request, kind: type[T], limit: int) -> T:
    too_large = Refusal(413, f"The body is over the limit of {limit:,} bytes (max_body).")
    declared = request.headers.get("content-length", "")
    if declared.isascii() and declared.isdigit() and (len(declared) > 18 or int(declared) > limit):
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise UsageError("The connection closed before the body's end.") from None
    # Another site's form cannot send this type.
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if body and media_type != "application/json":
        raise Refusal(415, "Send JSON, with the header Content-Type: application/json.")
    return _decode(body.removeprefix(b"\xef\xbb\xbf") or b"{}", kind)


def _decode(body: bytes | bytearray, kind: type[T]) -> T:
    try:
        data = msgspec.json.decode(body)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise UsageError(f"The body is not JSON in UTF-8: {error}.") from None
    # Converting stops at the first fault, so a large body is not walked before it is refused.
    value = _convert(data, kind, "The body") if len(body) > _LARGE_BODY else None
    if body.count(b"[") + body.count(b"{") >= MAX_DEPTH:
        _check_depth(data)
    return _convert(data, kind, "The body") if value is None else value


def _convert(data: Any, kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        problem = _shortened(str(error))
    if getattr(kind, "__struct_config__").forbid_unknown_fields:  # noqa: B009
        check(_sample(data), kind, where)  # raises in plainer words, if the fault is in there
    raise UsageError(f"{where}: {problem}.")


def _sample(data: Any, depth: int = 3) -> Any:
    """The start of each part of a body, which is enough to explain what is wrong with it."""
    if isinstance(data, dict):
        items = islice(data.items(), _SAMPLE if depth else 0)
        return {_shortened(key): _sample(value, depth - 1) for key, value in items}
    if isinstance(data, list):
        return [_sample(item, depth - 1) for item in data[: _SAMPLE if depth else 0]]
    return data[:1000] if isinstance(data, str) else data


def _shortened(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:120]}…{text[-60:]}"


def _check_depth(data: Any) -> None:
    level = [data]
    for _ in range(MAX_DEPTH):
        if not (boxes := [item for item in level if isinstance(item, dict | list)]):
            return
        level = [item for box in boxes for item in (box.values() if type(box) is dict else box)]
    raise _too_deep()


def _too_deep() -> UsageError:
    return UsageError(f"The body nests more than {MAX_DEPTH} deep.")


class EventStream(StreamingResponse):
    """Server-sent events, which no proxy should hold back."""

    def __init__(self, frames: AsyncGenerator[bytes, None], **headers: str) -> None:
        super().__init__(frames, 200, {"x-accel-buffering": "no", **headers}, "text/event-stream")
        self._frames = frames

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self._frames.aclose()
