"""Turns each vendor's way of failing into one family of errors."""

import re
import time
from collections.abc import Mapping
from typing import Any

from gofer import errors
from gofer.providers import _json

_LONGEST_MESSAGE = 1000
_TOO_LONG = (
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum prompt length"
    r"|input token count.*exceeds|reduce the length of the (messages|prompt)|request_too_large"
    r"|too large for model|exceeded model token limit|max_new_tokens. must be"
)
_SPENT = (
    r"insufficient[ _](quota|balance|credits|funds)|credit balance|billing_(error|hard|not)"
    r"|(usage|spending|spend)[ _]limit|credits are depleted|per[ -]?day|exceeded_current_quota"
)
# The status that a failure inside a stream would have had outside one.
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class Refused(Exception):
    """A vendor's error, as it came: a whole body, or an event in a stream."""

    def __init__(
        self, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.body, self.status, self.headers = body, status, headers or {}

    def explain(self, model: str, key_advice: str) -> errors.ProviderError:
        detail = _detail(self.body)
        message = _message(detail)
        names = [detail.get(field) for field in ("status", "code", "type")]
        symbolic = names[0] if isinstance(names[0], str) else None
        code = str(symbolic or names[1] or names[2] or "") or None
        numbers = [n for n in (detail.get("status_code"), *names) if type(n) is int and n >= 400]
        implied = _STATUSES.get(code or "") or _STATUSES.get(str(names[2]), 500)
        status = self.status or (numbers[0] if numbers else implied)
        kind = _kind(status, str(detail)[:10_000].lower())
        advice = {
            errors.AuthError: key_advice,
            errors.QuotaSpent: "Add credit or quota, or use another model.",
        }.get(kind, "Check the model's name and the base URL." if status == 404 else "")
        if 300 <= status < 400:
            advice = "Redirects are not followed, since they would carry the key. Set the base URL."
            message = f"Moved to {self.headers.get('Location', 'another address')}."
        where = f"{model} (HTTP {self.status})" if self.status else model
        error = kind(
            f"{where}: {message} {advice}".strip(),
            status=status,
            code=code,
            retry_after=_retry_after(self.headers, detail),
        )
        if code == "tool_use_failed":  # Groq checks calls itself; the next sample may pass.
            error.retryable = True
        return error


def _detail(body: Any) -> dict[str, Any]:
    if isinstance(body, bytes):
        try:
            body = _json.decode(_json.ANY, body)
        except _json.UNREADABLE:
            body = re.sub(r"<[^<>]*>", " ", body[:10_000].decode(errors="replace"))
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def _message(detail: dict[str, Any]) -> str:
    text = str(detail.get("message") or detail.get("detail") or "No reason was given.")
    metadata = detail.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter: the upstream's words
        text += f": {metadata['raw']}"
    # Masked first: a key that is cut in two would no longer be found.
    text = " ".join(str(errors.GoferError(text)).split())[:_LONGEST_MESSAGE]
    text = "".join([char for char in text if char.isprintable()])
    return text if text.endswith((".", "!", "?")) else f"{text}."


def _kind(status: int, words: str) -> type[errors.ProviderError]:
    if status == 402 or re.search(_SPENT if status < 500 else "insufficient_quota", words):
        return errors.QuotaSpent
    if status == 413 or (status != 429 and re.search(_TOO_LONG, words)):
        return errors.ContextTooLong
    if status in (401, 403) or re.search(r"api_key_invalid|incorrect api key", words):
        return errors.AuthError
    if status == 429:
        # One request that is larger than a minute's allowance never passes, however long it waits.
        return errors.ContextTooLong if "request too large" in words else errors.RateLimited
    if "input is not supported" in words:  # llama.cpp gives this the status 500
        return errors.BadRequest
    return errors.Overloaded if status >= 500 or status in (408, 409, 498) else errors.BadRequest


def _retry_after(headers: Mapping[str, str], detail: dict[str, Any]) -> float | None:
    in_body = re.search(r"'retryDelay': '([\d.]+)s'", str(detail.get("details")))  # Gemini
    value = headers.get("Retry-After") or (in_body[1] if in_body else "")
    for text, unit in ((headers.get("retry-after-ms", ""), 0.001), (value, 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
            return float(text) * unit
    from email.utils import parsedate_to_datetime

    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
