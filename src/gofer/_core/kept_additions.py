"""Keeps what was added to a runner's sessions, and refuses work whose guards are lost.

Hooks are code, so they live in one process only. The log names those that can change or withhold
something (`HooksRequired`), and no run begins without them until they are removed.
"""

import logging
from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from gofer import events as ev
from gofer._core.additions import MAY_OBSERVE, Additions
from gofer._core.extension import Extension
from gofer._core.journal import Journal
from gofer._core.run import Run
from gofer._core.session_cache import SessionCache
from gofer._core.state import State
from gofer._util import clock
from gofer.errors import UsageError

if TYPE_CHECKING:
    from gofer._session import Session

logger = logging.getLogger("gofer")
MAX_SESSIONS = 10_000
_SETTLED = ("new", "done", "cancelled")


class KeptAdditions(Extension):
    order = -10_000  # nothing else may begin on a run that lacks its hooks

    def __init__(self, sessions: SessionCache) -> None:
        self._sessions = sessions
        self._kept: OrderedDict[str, tuple[ev.SessionStarted, Additions]] = OrderedDict()
        self._uncached: WeakValueDictionary[int, Session[Any]] = WeakValueDictionary()  # by state
        # How far each log has been searched, and what was found.
        self._marks = WeakKeyDictionary[Journal, tuple[int, list[ev.HooksRequired]]]()

    def added(self, session: "Session[Any]") -> None:
        """Something has been added to the session's object."""
        session._toolbox.added_at = session._journal.state.seq, clock.now()
        self.keep(session)

    def keep(self, session: "Session[Any]") -> None:
        """Remember the session's additions, and have its log name the guards among them."""
        added, journal = session._toolbox, session._journal
        if self._sessions.get(session.id) is not session:  # a fork that its program runs by itself
            self._uncached[id(journal.state)] = session
        self.drop_removed(session)
        if added.tools or added.extensions or added.context:
            self._kept[session.id] = journal.opening, added
            self._kept.move_to_end(session.id)
        if not (guards := added.guards):
            return
        required = self._required(journal)
        guards = sorted([*guards, *_lost(required, added)])
        mark = ev.HooksRequired(tuple(sorted({*map(_kind, guards)})), tuple(guards))
        if not journal.state.seq:  # adding a hook must not be what stores a session
            others = (event for event in journal.imported if type(event) is not ev.HooksRequired)
            journal.imported = [*others, mark]
        elif guards != required:
            if replaced := [each for each in required if each not in guards and "(" in each]:
                message = "Session %s: a new hook takes the place of %s, which it no longer has."
                logger.warning(message, session.id, ", ".join(replaced))
            session.emit(mark)

    def restore(self, session: "Session[Any]") -> None:
        """Give a new object what was added to the last one of its session."""
        if kept := self._kept.get(session.id):
            opening, added = kept
            found = session._journal.opening
            if opening.user == found.user and opening.at in (0, found.at):  # 0: not stored then
                session._toolbox = added
                self.keep(session)
            else:  # its id has passed to another session
                del self._kept[session.id]

    def drop_removed(self, session: "Session[Any]") -> None:
        """Take off the hooks and extensions that any process has removed since they were added."""
        added = session._toolbox
        if added.extensions:
            seq, time = added.added_at
            for mark in reversed(self._marks_in(session._journal)):
                if mark.seq <= seq:
                    return
                if mark.removed and mark.at > time:  # this object may not have read the log's end
                    added.remove_extensions()

    def lost(self, session: "Session[Any]") -> list[str]:
        """The guards that the session's log names and its object lacks."""
        return _lost(self._required(session._journal), session._toolbox)

    def check(self, session: "Session[Any]") -> None:
        """Raise unless the session has the guards that its log names."""
        if lost := self.lost(session):
            raise UsageError(
                f'The session "{session.id}" was given {", ".join(lost)} with add_hook or '
                "register_tools, which this process does not have, so its work does not go on. "
                "Add them again, or call runner.remove_hooks(session) if it no longer needs them, "
                "and then runner.resume(session). To have hooks after a restart and on every "
                "replica, give them to the Agent."
            )

    async def start(self, run: Run) -> None:
        for session in self._sessions.get(run.session_id), self._uncached.get(id(run.state)):
            if session is not None and session._journal.state is run.state:
                self.keep(session)
                self.check(session)
                return

    def trim(self) -> None:
        """Forget the least recently used. Their logs say what their next runs need."""
        while len(self._kept) > MAX_SESSIONS:
            self._kept.popitem(last=False)

    def _required(self, journal: Journal) -> list[str]:
        if not (marks := self._marks_in(journal)):
            return []
        return [*marks[-1].guards] or _required_by_kind(journal.state, marks[-1])

    def _marks_in(self, journal: Journal) -> list[ev.HooksRequired]:
        """Unlike `state.all`, with rewound ones: going back in a conversation removes no guard."""
        seq, marks = self._marks.get(journal, (0, []))
        marks += [event for event in journal.state.events[seq:] if type(event) is ev.HooksRequired]
        self._marks[journal] = journal.state.seq, marks
        return marks


def _kind(guard: str) -> str:
    return guard.partition(" ")[0]


def _role(guard: str) -> str:
    """Its kind, and whether it is an observer, which cannot stand for a hook that refuses."""
    return guard.partition(" (")[0]


def _lost(required: Iterable[str], added: Additions) -> list[str]:
    """The guards that nothing stands for. A new one in the same role counts as renamed."""
    wanted, present = Counter(required), Counter(added.guards)
    new = Counter(map(_role, (present - wanted).elements()))
    lost = []
    for guard in (wanted - present).elements():
        if new[_role(guard)]:
            new[_role(guard)] -= 1
        elif guard not in added.kinds:  # a bare kind is content with any hook of that kind
            lost.append(guard)
    return lost


def _required_by_kind(state: State, mark: ev.HooksRequired) -> list[str]:
    """An older release's mark names observers too, so their kinds bind for the work at hand."""
    for end in reversed(state.all(ev.RunEnded)):
        if end.seq < mark.seq:
            break
        # A start in the same append means that a message was still waiting for its turn.
        after = state.events[end.seq] if end.seq < state.seq else None
        goes_on = type(after) is ev.RunStarted and after.at == end.at
        if end.status in _SETTLED and not goes_on:
            return [kind for kind in mark.names if kind not in MAY_OBSERVE]
    return [*mark.names]
