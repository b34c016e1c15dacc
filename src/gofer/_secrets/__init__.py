"""Masks known secrets in text that is about to be stored, shown or sent to a model."""

import re
from collections import deque
from typing import TYPE_CHECKING, Any

from gofer._secrets.current_user import acting
from gofer._secrets.guess import holds_secret, passwords_in
from gofer._secrets.guess import looks_secret as looks_secret
from gofer._secrets.known import SHORTEST, Known, Span
from gofer._secrets.variables import Variables

if TYPE_CHECKING:
    from logging import LogRecord

MASK = "[secret]"

_known = Known()
_variables = Variables(_known)
configure_masking = _variables.configure
# The words that masks have followed, which tell a copied mask from code such as `table[secret]`.
_leads: deque[str] = deque(maxlen=256)


def remember(secret: str, lasting: bool = True, *, shared: bool = False) -> None:
    """Mask this value from now on.

    One that is not `lasting` must be remembered at each use, since only the latest are kept.
    It belongs to the acting user, unless it is `shared`.
    """
    _known.add(secret, lasting, None if shared else _acting_user())


def remember_url(url: str) -> None:
    """Mask the password of this URL or connection string from now on."""
    for password in passwords_in(url):
        remember(password)


def remember_setting(name: str, value: str) -> None:
    """Mask a setting or a child's variable from now on, if its name and value suggest a secret."""
    remember_url(value)
    if holds_secret(name, value, SHORTEST):
        remember(value)


def mask(text: str) -> str:
    """Replace each known secret, including those in environment variables named like one."""
    if len(text) < SHORTEST:
        return text
    _variables.check()
    spans = _known.spans(text, _acting_user())
    return _replaced(text, spans) if spans else text


def mask_message(text: str, user: str | None) -> str:
    """`mask` for what `user` wrote, which nothing that another user has saved may change."""
    _variables.check()
    spans = _known.spans(text, user, others=False)
    return _replaced(text, spans) if spans else text


class StreamMasker:
    """Masks a text that arrives in pieces, holding back only what may be a secret's start.

    What `feed` and a last `flush` return adds up to the masked text. Either may return "".
    """

    def __init__(self) -> None:
        self._held = ""
        self._user = _acting_user()
        _variables.check()

    def feed(self, text: str) -> str:
        """What can be shown now that `text` has come."""
        text = self._held + text
        shown, spans = _known.unfinished(text), _known.spans(text, self._user)
        while spans and spans[-1][1] > shown:
            shown = min(shown, spans.pop()[0])
        self._held = text[shown:]
        return _replaced(text[:shown], spans) if spans else text[:shown]

    def flush(self) -> str:
        """What was held back. The masker can then take another text."""
        text, self._held = self._held, ""
        return _replaced(text, _known.spans(text, self._user))


def _acting_user() -> str | None:
    who = acting.get()
    return who.user if who else None


def _replaced(text: str, spans: list[Span]) -> str:
    pieces, position = [], 0
    for start, end in spans:
        pieces.append(text[position:start])
        position = end
    _leads.extend({lead for lead in map(_last_word, pieces) if lead not in _leads})
    return MASK.join([*pieces, text[position:]])


def mask_all(value: Any) -> Any:
    """`mask` every string in JSON-like data, keys included."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {mask(k) if type(k) is str else k: mask_all(item) for k, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [mask_all(item) for item in value]
    return value


def repeats_mask(value: Any) -> bool:
    """Whether JSON-like data holds a mask that this process put in place of a secret."""
    if not _leads:
        return False
    if isinstance(value, str):
        return any(_last_word(piece) in _leads for piece in value.split(MASK)[:-1])
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(map(repeats_mask, items))


def _last_word(piece: str) -> str:
    return "".join(re.findall(r"[A-Za-z]+", piece[-40:].rpartition("\n")[2])[-1:])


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
    url = re.sub(r"(://[^/\s:@]*:)[^/\s]+@", rf"\1{MASK}@", url)
    return mask(re.sub(r"(?i)([?&]password=)[^&\s]+", rf"\1{MASK}", url))
