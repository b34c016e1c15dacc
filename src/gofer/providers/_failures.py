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
    r"|too large for model|exceeded model token limit|max_new_tokens. must be|prompt exceeds max"
    r"|too many input tokens|too many total text bytes"
)
_SPENT = (
    r"insufficient[ _](quota|balance|credits|funds)|credit balance|billing_(error|hard|not)"
    r"|(usage|spending|spend)[ _]limit|credits are depleted|exceeded_current_quota"
)
_NO_MEDIA = (
    r"input is not supported|(not|n't) support[^.]{0,30}(image|vision|audio|multimodal)"
    r"|missing data required for image|not a multimodal|cannot identify image"
    r"|failed to (load|decode|process) (the )?(image|audio)|image: unknown format"
)
# The status that a failure inside a stream would have had outside one.
_STATUSES = {
    r"authentication|api_key": 401,
    r"permission": 403,
    r"rate_limit|too_many_requests": 429,
    r"invalid|image|policy|content_filter|mismatch": 400,
    r"not_found": 404,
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
        in_header = self.headers.get("x-amzn-errortype", "").partition(":")[0]
        code = str(symbolic or names[1] or names[2] or in_header or "") or None
        numbers = [n for n in (detail.get("status_code"), *names) if type(n) is int and n >= 400]
        named = f"{code} {names[2]}"
        implied = next((n for words, n in _STATUSES.items() if re.search(words, named)), 500)
        status = self.status or (numbers[0] if numbers else implied)
        kind = _kind(status, str(_own_words(detail))[:10_000].lower())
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
        if (told := self.headers.get("x-should-retry")) in ("true", "false"):
            error.retryable = told == "true" and kind is not errors.QuotaSpent
        elif code == "tool_use_failed":  # Groq checks calls itself; the next sample may pass.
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
    if not isinstance(body, dict):
        return {"message": body}
    error = body.get("error")
    if error and isinstance(error, dict):
        return error
    return {**body, "message": body.get("message") or body.get("Message") or error}


def _own_words(value: Any, depth: int = 6) -> Any:
    """Without the request or the reply that some vendors quote, which could say anything."""
    if depth and isinstance(value, dict):
        quotes = ("failed_generation", "input", "flagged_input")
        return {
            key: _own_words(item, depth - 1) for key, item in value.items() if key not in quotes
        }
    if depth and isinstance(value, list):
        return [_own_words(item, depth - 1) for item in value]
    return value if depth else None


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
        if re.search(r"per[ -]?day", words):
            return errors.QuotaSpent
        # One request that is larger than a minute's allowance never passes, however long it waits.
        return errors.ContextTooLong if "request too large" in words else errors.RateLimited
    if re.search(_NO_MEDIA, words):  # llama.cpp and Ollama give this the status 500
        return errors.BadRequest
    return (
        errors.Overloaded if status >= 500 or status in (408, 409, 424, 498) else errors.BadRequest
    )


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
