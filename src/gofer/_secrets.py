"""Masks known secrets in text that is about to be stored, shown or sent to a model."""

import os
import re
from typing import Any

MASK = "[secret]"
_SECRET_NAME = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD)(?:_|$)", re.I)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]+@")
# A short value such as "postgres" is also an ordinary word, and masking it would garble files.
_SHORTEST_NAMED, _SHORTEST_GUESSED = 8, 12

_known: tuple[str, ...] = ()
_environment: dict[Any, Any] = {}


def remember(secret: str) -> None:
    """Mask this value from now on."""
    global _known
    if len(secret) >= _SHORTEST_NAMED and secret not in _known:
        _known = tuple(sorted((*_known, secret), key=len, reverse=True))


def looks_secret(name: str) -> bool:
    """Whether a variable or setting of this name usually holds a secret."""
    return _SECRET_NAME.search(name) is not None


def mask(text: str) -> str:
    """Replace each known secret, including those in environment variables named like one."""
    # Comparing the raw table takes a microsecond; reading os.environ decodes every entry.
    if getattr(os.environ, "_data", os.environ) != _environment:
        _scan_environment()
    for secret in _known:
        if secret in text:
            text = text.replace(secret, MASK)
    return text


def mask_all(value: Any) -> Any:
    """`mask` every string in JSON-like data."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {key: mask_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_all(item) for item in value]
    return value


def mask_url(url: str) -> str:
    """A URL without its password, for messages."""
    return mask(_URL_PASSWORD.sub(rf"\1{MASK}@", url))


def _scan_environment() -> None:
    global _environment
    _environment = dict(getattr(os.environ, "_data", os.environ))
    for name, value in list(os.environ.items()):
        if len(value) >= _SHORTEST_GUESSED and looks_secret(name) and not os.path.exists(value):
            remember(value.strip())
