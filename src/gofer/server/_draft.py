"""What a client has been shown of the reply that is being written."""

from typing import Literal

from msgspec import Struct

from gofer import Event
from gofer import events as ev
from gofer.messages import Thinking

Kind = Literal["thinking", "text"]
_KINDS: tuple[Kind, ...] = ("thinking", "text")


class Piece(Struct):
    """More of the reply."""

    kind: Kind
    text: str


class Retraction(Struct):
    """What has been shown of the reply does not stand."""


class Draft:
    """Turns deltas and stored replies into what a client lacks.

    A discarded reply is retracted only once its replacement differs from it. So a retry that says
    the same, or a slow reader that catches up, goes on where it was.
    """

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._shown: dict[Kind, list[str]] = {kind: [] for kind in _KINDS}
        self._repeated: dict[Kind, int] | None = None  # after a discard: how much has come again

    def take(self, event: Event) -> list[Piece | Retraction]:
        match event:
            case ev.TextDelta():
                return self._add("text", event.text)
            case ev.ThinkingDelta():
                return self._add("thinking", event.text)
            case ev.ModelReplied():
                return self._complete(event)
            case ev.ReplyDiscarded() | ev.RunEnded(background=False):
                self._shown = {kind: ["".join(self._shown[kind])] for kind in _KINDS}
                self._repeated = dict.fromkeys(_KINDS, 0)
        return []

    def abandon(self) -> list[Retraction]:
        """The stream ends. Whatever was shown and never stored is retracted."""
        was_shown = any(any(pieces) for pieces in self._shown.values())
        self._clear()
        return [Retraction()] if was_shown else []

    def _add(self, kind: Kind, text: str) -> list[Piece | Retraction]:
        if self._repeated is None:
            self._shown[kind].append(text)
            return [Piece(kind, text)] if text else []
        shown, position = self._shown[kind][0], self._repeated[kind]
        if shown.startswith(text, position):
            self._repeated[kind] += len(text)
            return []
        again = {each: self._shown[each][0][: self._repeated[each]] for each in _KINDS}
        again[kind] += text
        changes = self._changes(again, again[kind].startswith(shown))
        self._shown, self._repeated = {each: [again[each]] for each in _KINDS}, None
        return changes

    def _complete(self, event: ev.ModelReplied) -> list[Piece | Retraction]:
        thinking = "".join(part.text for part in event.message.parts if isinstance(part, Thinking))
        changes = self._changes({"thinking": thinking, "text": event.text}, True)
        self._clear()
        return changes

    def _changes(self, whole: dict[Kind, str], may_continue: bool) -> list[Piece | Retraction]:
        """From what is shown to `whole`. Vendors store thinking in other words than they stream."""
        shown = {kind: "".join(self._shown[kind]) for kind in _KINDS}
        if not (may_continue and whole["text"].startswith(shown["text"])):
            return [Retraction(), *(Piece(kind, whole[kind]) for kind in _KINDS if whole[kind])]
        rest = {k: whole[k][len(shown[k]) :] for k in _KINDS if whole[k].startswith(shown[k])}
        return [Piece(kind, text) for kind, text in rest.items() if text]
