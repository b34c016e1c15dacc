"""A process's searchable copy of one user's memories. The store's records stay the truth."""

import heapq
import math
import re
import sqlite3
import struct
import unicodedata
import weakref
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice

from gofer.memory._records import Changes, Entry

_INSERT = "INSERT INTO words (rowid, text) VALUES (?, ?)"
_MOST_WORDS = 32
_COMMON = 1000  # a word in this many memories ranks matches, but makes none beside a rarer word
_CANDIDATES = 100
_DAMPING = 10  # in rank fusion: the higher, the less it counts to be first in one list alone
# Scripts that put no spaces between words are indexed by character.
_UNSPACED = re.compile(r"([\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af])")
_FILLERS = re.compile(
    "a|an|and|are|at|be|did|do|does|for|how|i|in|is|it|me|my|of|on|or|s|that|the|to|was|what|when"
    "|where|which|who|with"
)


class Index:
    """For one caller at a time."""

    def __init__(self) -> None:
        self.version: int | None = None
        self.entries: dict[str, Entry] = {}
        self._signs: dict[tuple[str, int], dict[str, int]] = defaultdict(dict)  # by `_kind`
        self._words: sqlite3.Connection | None = None

    def apply(self, changes: Changes) -> None:
        for id, entry in changes.items():
            if old := self.entries.pop(id, None):
                del self._signs[_kind(old)][id]
                if self._words:
                    self._words.execute("DELETE FROM words WHERE rowid = ?", (int(id, 16),))
            if entry:
                self.entries[id] = entry
                self._signs[_kind(entry)][id] = int.from_bytes(entry.signs)
                if self._words:
                    self._words.execute(_INSERT, (int(id, 16), _plain(entry.text)))

    def latest(self, limit: int, before: float = math.inf) -> list[str]:
        times = ((e.created, id) for id, e in self.entries.items() if e.created < before)
        return [id for _, id in heapq.nlargest(limit, times)]

    def unlike(self, query: Entry, limit: int) -> dict[str, Entry]:
        """Some entries whose vectors cannot be compared with the query's."""
        groups = (ids for kind, ids in self._signs.items() if kind != _kind(query))
        return {id: self.entries[id] for id in islice(chain.from_iterable(groups), limit)}

    def search(self, query: Entry, limit: int) -> list[str]:
        """The best ids by words and, if the query has a vector, by meaning."""
        depth = max(limit, 20)
        scores: dict[str, float] = defaultdict(float)
        for ranking in (self._by_meaning(query, depth), self._by_words(query.text, depth)):
            for rank, id in enumerate(ranking):
                scores[id] += 1 / (_DAMPING + rank)
        return heapq.nlargest(limit, scores, key=scores.__getitem__)

    def _by_words(self, text: str, limit: int) -> list[str]:
        # Only letters, marks and digits reach FTS5, in quotes, so nothing is read as its syntax.
        kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in _plain(text))
        words = list(dict.fromkeys("".join(kept).split()))
        words = [word for word in words if not _FILLERS.fullmatch(word)] or words
        if not words:
            return []
        phrases = [f'"{word}"' for word in words[:_MOST_WORDS]]
        match = " OR ".join(phrases)
        # Ranking all that share only a common word with the query would take most of the time.
        if rare := [phrase for phrase in phrases if 0 < self._count(phrase) < _COMMON]:
            match = match if rare == phrases else f"({' OR '.join(rare)}) AND ({match})"
        query = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words) LIMIT ?"
        return [f"{row:012x}" for (row,) in self._built().execute(query, (match, limit))]

    def _count(self, phrase: str) -> int:
        query = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
        return int(self._built().execute(query, (phrase, _COMMON)).fetchone()[0])

    def _built(self) -> sqlite3.Connection:
        if self._words is None:
            words = sqlite3.connect(":memory:", check_same_thread=False)
            weakref.finalize(self, words.close)
            tokenizer = "porter unicode61 remove_diacritics 2"
            words.execute(f"CREATE VIRTUAL TABLE words USING fts5(text, tokenize='{tokenizer}')")
            rows = sorted((int(id, 16), _plain(e.text)) for id, e in self.entries.items())
            words.executemany(_INSERT, rows)
            words.commit()
            self._words = words
        return self._words

    def _by_meaning(self, query: Entry, limit: int) -> list[str]:
        """Signs pick the candidates and whole vectors rank them, which is fast without numpy."""
        if not (query.vector and (signs := self._signs[_kind(query)])):
            return []
        differences = map(int.from_bytes(query.signs).__xor__, signs.values())
        distances = list(map(int.bit_count, differences))
        count, ids = max(_CANDIDATES, limit), list(signs)
        near = [ids[i] for i in sorted(range(len(ids)), key=distances.__getitem__)[:count]]
        unpack = struct.Struct(f"<{len(query.vector) // 4}f").unpack
        wanted = unpack(query.vector)
        # Among vectors of length 1, distance gives the same order as the angle.
        near.sort(key=lambda id: math.dist(wanted, unpack(self.entries[id].vector)))
        return near[:limit]


def _kind(entry: Entry) -> tuple[str, int]:
    return entry.model, len(entry.vector)


def _plain(text: str) -> str:
    if text.isascii():
        return text.lower()
    return _UNSPACED.sub(r" \1 ", unicodedata.normalize("NFKC", text).casefold())


def with_vector(entry: Entry, model: str, vector: Sequence[float]) -> Entry:
    length = math.hypot(*vector) or 1.0
    packed = struct.pack(f"<{len(vector)}f", *(value / length for value in vector))
    signs = int("0" + "".join("1" if value > 0 else "0" for value in vector), 2)
    return Entry(entry.text, entry.created, model, packed, signs.to_bytes(len(vector) // 8 + 1))
