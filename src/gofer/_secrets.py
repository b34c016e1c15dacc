"""Masks known secrets in text that is about to be stored, shown or sent to a model."""

import os
import re
from _thread import RLock
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from logging import LogRecord

MASK = "[secret]"
_SECRET_NAME = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD)(?:_|$)", re.I)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]+@")
# A short value such as "postgres" is also an ordinary word, and masking it would garble files.
_SHORTEST_NAMED, _SHORTEST_GUESSED = 8, 12

# A few secrets are searched for one by one. Of the others, the pieces of their ends are indexed:
# cut a text into pieces too, and one of them is such a piece wherever the secret lies.
_FEW, _PIECE = 64, 8
_END = 2 * _PIECE - 1
MOST_PASSING = 10_000

_few: tuple[str, ...] = ()
_index: dict[str, tuple[str, ...]] = {}
_lasting: set[str] = set()
_passing: OrderedDict[str, None] = OrderedDict()  # the one used last comes last
_lock = RLock()
_environment: dict[Any, Any] = {}
# The words that masks have followed, which tell a copied mask from code such as `table[secret]`.
_leads: deque[str] = deque(maxlen=256)


def remember(secret: str, lasting: bool = True) -> None:
    """Mask this value from now on.

    One that is not `lasting`, such as a user's, must be remembered at each use, since only the
    latest are kept.
    """
    if secret in _lasting or len(secret) < _SHORTEST_NAMED:
        return
    with _lock:
        if secret in _lasting:
            return
        if secret in _passing:
            del _passing[secret]
        else:
            _add(secret)
        if lasting:
            _lasting.add(secret)
        else:
            _passing[secret] = None
            if len(_passing) > MOST_PASSING:
                _drop(_passing.popitem(last=False)[0])


def _add(secret: str) -> None:
    global _few
    if len(_few) < _FEW or len(secret) < _END:
        _few = tuple(sorted((*_few, secret), key=len, reverse=True))
        return
    alone = (secret,)
    for piece in _pieces(secret):
        _index[piece] = _index.get(piece, ()) + alone


def _drop(secret: str) -> None:
    global _few
    if secret in _few:
        _few = tuple(other for other in _few if other != secret)
        return
    for piece in _pieces(secret):
        if others := tuple(other for other in _index[piece] if other != secret):
            _index[piece] = others
        else:
            del _index[piece]


def _pieces(secret: str) -> set[str]:
    end = secret[-_END:]  # tokens of one issuer begin alike
    return {end[start : start + _PIECE] for start in range(_PIECE)}


def _suspects(text: str) -> Sequence[str]:
    """The secrets that may be in a text, longest first, since one may hold another."""
    hits = set(filter(None, map(_index.get, re.findall(f"(?s).{{{_PIECE}}}", text))))
    return sorted(set(_few).union(*hits), key=len, reverse=True) if hits else _few


def looks_secret(name: str) -> bool:
    """Whether a variable or setting of this name usually holds a secret."""
    return _SECRET_NAME.search(name) is not None


def mask(text: str) -> str:
    """Replace each known secret, including those in environment variables named like one."""
    # Comparing the raw table takes a microsecond; reading os.environ decodes every entry.
    if getattr(os.environ, "_data", os.environ) != _environment:
        _scan_environment()
    for secret in _suspects(text) if _index else _few:
        if secret in text:
            _leads.extend({lead for lead in _words_before(secret, text) if lead not in _leads})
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


def repeats_mask(value: Any) -> bool:
    """Whether JSON-like data holds a mask that this process put in place of a secret."""
    if not _leads:
        return False
    if isinstance(value, str):
        return any(lead in _leads for lead in _words_before(MASK, value))
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(map(repeats_mask, items))


def _words_before(target: str, text: str) -> Iterator[str]:
    for piece in text.split(target)[:-1]:
        yield "".join(re.findall(r"[A-Za-z]+", piece[-40:].rpartition("\n")[2])[-1:])


def mask_record(record: "LogRecord") -> bool:
    """A logging filter for the message and its traceback."""
    message = record.getMessage()
    if record.exc_info and (error := record.exc_info[1]) and (trace := _masked_trace(error)):
        record.msg, record.args, record.exc_info = f"{mask(message)}\n{trace}", (), None
    elif (masked := mask(message)) != message:
        record.msg, record.args = masked, ()
    return True


def drop_secret_causes(error: BaseException) -> None:
    """Cut an error from its causes if printing them would show a secret."""
    if (error.__cause__ or error.__context__) and _masked_trace(error):
        error.__cause__ = error.__context__ = None


def _masked_trace(error: BaseException) -> str:
    """The traceback, masked; empty if it holds no secret."""
    import traceback

    trace = "".join(traceback.format_exception(error)).rstrip()
    return "" if (masked := mask(trace)) == trace else masked


def mask_url(url: str) -> str:
    """A URL without its password, for messages."""
    return mask(_URL_PASSWORD.sub(rf"\1{MASK}@", url))


def _scan_environment() -> None:
    global _environment
    _environment = dict(getattr(os.environ, "_data", os.environ))
    for name, value in list(os.environ.items()):
        if len(value) >= _SHORTEST_GUESSED and looks_secret(name) and not os.path.exists(value):
            remember(value.strip())
