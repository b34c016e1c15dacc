"""The secrets that this process knows, and where they lie in a text."""

import json
import re
from _thread import RLock
from bisect import bisect_left, bisect_right, insort
from collections import Counter, OrderedDict
from collections.abc import Iterator, Set
from urllib.parse import quote, quote_plus

from gofer._secrets.guess import is_placeholder, looks_generated

Span = tuple[int, int]
MOST_PASSING = 10_000
SHORTEST = 8
_CUT = 16  # so much of a token's start or end is masked even without the rest
_CUT_ANYWHERE = 24  # and so much even within a longer word

# A few secrets are searched for one by one. Of the others, the pieces of their ends are indexed:
# cut a text into pieces too, and one of them is such a piece wherever the secret lies.
_FEW, _PIECE = 64, 8
_END = 2 * _PIECE - 1


class _Spelling:
    """One way in which a secret may be written."""

    __slots__ = ("head", "secrets", "tail", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self.secrets: tuple[str, ...] = ()
        # Keys in PEM, URLs and JWTs begin with what is no secret, and `_spellings` has their parts.
        is_token = not re.search(r"\s|\\n|://|^eyJ|^:|^-----", text)
        self.head, self.tail = (text[:_CUT], text[-_CUT:]) if is_token else (text, text)

    def spans(self, text: str) -> Iterator[Span]:
        size, in_url = len(self.text), _is_url_password(self.text)
        for start in _places(self.head, text):
            end = start + len(_common_start(self.text, text[start : start + size]))
            if self._gives_away(text[start:end], beside=text[end : end + 1]):
                yield (start + 1, end - 1) if in_url else (start, end)
        for place in _places(self.tail, text) if self.tail != self.text else ():
            end = place + len(self.tail)
            start = end - len(_common_start(self.text[::-1], text[max(end - size, 0) : end][::-1]))
            if self._gives_away(
                text[start:end], beside=text[start - 1 : start] + text[end : end + 1]
            ):
                yield start, end

    def _gives_away(self, part: str, beside: str) -> bool:
        """Whether a part is this secret, cut or whole, and not words or a bit of another value."""
        if len(part) == len(self.text):
            return True
        if len(part) < _CUT_ANYWHERE and any(map(str.isalnum, beside)):
            return False
        return bool(re.search(r"[A-Za-z0-9]{12}|(\d\D*){4}", part))


class Known:
    """Changes take a lock. Searches take none, and may run beside a change."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._lasting: set[str] = set()
        # With the users whom each belongs to, None being the process. The one used last comes last.
        self._passing: OrderedDict[str, frozenset[str | None]] = OrderedDict()
        self._exempt: Set[str] = frozenset()
        self._spellings: dict[str, _Spelling] = {}
        self._few: tuple[_Spelling, ...] = ()
        self._index: dict[str, tuple[_Spelling, ...]] = {}
        self._sorted: list[str] = []
        self._initials: Counter[str] = Counter()
        self._longest = 0

    def add(self, secret: str, lasting: bool, owner: str | None = None) -> None:
        """Know a secret for good, or until `MOST_PASSING` others have been added after it."""
        if secret in self._lasting or secret in self._exempt:
            return
        if len(secret) < SHORTEST and not _is_url_password(secret):
            return
        with self._lock:
            if secret not in self._passing:
                if secret in self._lasting or is_placeholder(secret):
                    return
                self._list(secret, 2 * _FEW if lasting else _FEW)
            if lasting:
                self._lasting.add(secret)
                self._passing.pop(secret, None)
                return
            owners = self._passing.get(secret, frozenset())
            self._passing[secret] = owners if None in owners else owners | {owner}
            self._passing.move_to_end(secret)
            if len(self._passing) > MOST_PASSING:
                self._unlist(self._passing.popitem(last=False)[0])

    def exempt(self, values: Set[str]) -> None:
        """Take these values, and no others, for ordinary ones even if they are added."""
        with self._lock:
            self._exempt = values
            for value in values:
                if value in self._lasting or value in self._passing:
                    self._lasting.discard(value)
                    self._passing.pop(value, None)
                    self._unlist(value)

    def spans(self, text: str, user: str | None, others: bool = True) -> list[Span]:
        """Where the secrets of the process and of `user` lie, in order and without overlaps.

        With `others`, other users' count too, unless they could be ordinary words.
        """
        suspects = [s for s in self._few if s.head in text or s.tail in text]
        if self._index:
            pieces = re.findall(f"(?s).{{{_PIECE}}}", text)
            suspects += set().union(*set(filter(None, map(self._index.get, pieces))))
        if not suspects:
            return []
        counted = (s for s in suspects if any(self._counts(x, user, others) for x in s.secrets))
        merged: list[Span] = []
        for start, end in sorted(span for spelling in counted for span in spelling.spans(text)):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        return merged

    def unfinished(self, text: str) -> int:
        """Where the end of a text begins that more text could make a secret; else its length."""
        for start in range(max(len(text) - self._longest, 0), len(text)):
            if text[start] in self._initials:
                place = bisect_right(self._sorted, rest := text[start:])
                if "".join(self._sorted[place : place + 1]).startswith(rest):
                    return start
        return len(text)

    def _counts(self, secret: str, user: str | None, others: bool) -> bool:
        owners = self._passing.get(secret)
        if owners is None or None in owners or user in owners:
            return True
        return others and looks_generated(secret)

    def _list(self, secret: str, few: int) -> None:
        for text in _spellings(secret):
            if (spelling := self._spellings.get(text)) is None:
                spelling = self._spellings[text] = _Spelling(text)
                insort(self._sorted, text)
                self._initials[text[0]] += 1
                self._longest = max(self._longest, len(text))
                if len(self._few) < few or len(text) < _END:
                    self._few += (spelling,)
                else:
                    for piece in _pieces(text):
                        self._index[piece] = (*self._index.get(piece, ()), spelling)
            spelling.secrets += (secret,)

    def _unlist(self, secret: str) -> None:
        for text in _spellings(secret):
            spelling = self._spellings[text]
            spelling.secrets = tuple(other for other in spelling.secrets if other != secret)
            if spelling.secrets:
                continue
            del self._spellings[text], self._sorted[bisect_left(self._sorted, text)]
            self._initials -= {text[0]: 1}
            if spelling in self._few:
                self._few = tuple(other for other in self._few if other is not spelling)
                continue
            for piece in _pieces(text):
                if others := tuple(other for other in self._index[piece] if other is not spelling):
                    self._index[piece] = others
                else:
                    del self._index[piece]


def _spellings(secret: str) -> set[str]:
    """A secret as it is and as JSON, Python, URLs and HTML escape it, and its telling parts."""
    found = {secret}
    if _is_url_password(secret):
        return found
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", secret):
        import html

        in_json = json.dumps(secret)[1:-1]
        raw = secret.encode(errors="surrogatepass")
        found |= {in_json, json.dumps(in_json)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
        found |= {in_json.replace("/", "\\/"), repr(secret)[1:-1], html.escape(secret)}
        found |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    # The lines of a key may be shown numbered or indented, and a list of keys one at a time.
    parts = [p.strip() for p in re.split(r"\n|\\n|,", secret)]
    found.update(part for part in parts if re.fullmatch(r"[\w+/=-]{16,}", part) and part[0] != "-")
    if re.match(r"eyJ|https?://", secret):
        found.update(filter(looks_generated, re.split("[./=]", secret)[-1:]))
    return found


def _is_url_password(secret: str) -> bool:
    return len(secret) > 2 and secret[0] == ":" and secret[-1] == "@"


def _pieces(secret: str) -> set[str]:
    end = secret[-_END:]  # tokens of one issuer begin alike
    return {end[start : start + _PIECE] for start in range(_PIECE)}


def _common_start(one: str, other: str) -> str:
    if one.startswith(other):
        return other
    return one[: next(n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)]


def _places(part: str, text: str) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + len(part))
