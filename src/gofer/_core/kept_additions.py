"""Keeps what was added to a runner's sessions, and refuses work whose hooks are lost.

Hooks are code, so they live in one process only. The log has their names (`HooksRequired`), which
bind for good if they can refuse, and else until the work at hand is done or cancelled.
"""

from collections import OrderedDict
from itertools import islice
from typing import TYPE_CHECKING, Any

from gofer import events as ev
from gofer._core.additions import Additions
from gofer._core.extension import Extension
from gofer._core.journal import Journal
from gofer._core.run import Run
from gofer._core.session_cache import SessionCache
from gofer._core.state import State
from gofer._core.store import Store
from gofer.errors import UsageError

if TYPE_CHECKING:
    from gofer._session import Session

MAX_SESSIONS = 10_000
_SETTLED = ("new", "done", "cancelled")
# These cannot refuse, and most only watch. To lose one must not stop a session for good.
_PASSING = {"before_llm", "after_llm", "after_tool"}


class KeptAdditions(Extension):
    order = -10_000  # nothing else may begin on a run that lacks its hooks

    def __init__(self, store: Store, sessions: SessionCache) -> None:
        self._store, self._sessions = store, sessions
        self._kept: OrderedDict[str, tuple[ev.SessionStarted, Additions]] = OrderedDict()

    def keep(self, session: "Session[Any]") -> None:
        """Remember the session's additions, if it has any."""
        added = session._toolbox
        if added.tools or added.extensions or added.context:
            self._kept[session.id] = session._journal.opening, added
            self._kept.move_to_end(session.id)
            lasts = session._journal.state.seq and added.guards - _PASSING
            if lasts or session._journal.state.status not in _SETTLED:
                _require(session)

    def before_send(self, session: "Session[Any]") -> None:
        _require(session, anew=True)  # the work that needs them now may end before this is stored

    def restore(self, session: "Session[Any]") -> None:
        """Give a new object what was added to the last one of its session."""
        if kept := self._kept.get(session.id):
            opening, added = kept
            found = session._journal.opening
            if opening.user == found.user and opening.at in (0, found.at):  # 0: not stored then
                session._toolbox = added
                self._kept[session.id] = found, added
            else:  # its id has passed to another session
                del self._kept[session.id]

    async def start(self, run: Run) -> None:
        session = self._sessions.get(run.session_id)
        if session is None or session._journal.state is not run.state:
            return  # a fork that its program runs by itself
        if lost := sorted(_required(run.state) - session._toolbox.guards):
            raise UsageError(
                f'The session "{session.id}" was given {", ".join(lost)} with add_hook or '
                "register_tools, which this process does not have, so its work does not go on. "
                "Add them again, or do without them by session.emit(events.HooksRequired(())), "
                "and call runner.resume(session). To have hooks after a restart and on every "
                "replica, give them to the Agent."
            )
        self.keep(session)

    async def trim(self) -> None:
        """Forget the least recently used. Their logs say what their next runs need."""
        for id, kept in [*islice(self._kept.items(), max(len(self._kept) - MAX_SESSIONS, 0))]:
            opening, added = kept
            if added.guards and opening.at:
                journal = Journal(self._store, id, opening, is_new=False)
                await journal.refresh()
                if journal.state.seq and journal.opening.at == opening.at:
                    await journal.emit(ev.HooksRequired(tuple(sorted(added.guards))))
            if self._kept.get(id) is kept:
                del self._kept[id]


def _require(session: "Session[Any]", anew: bool = False) -> None:
    if guards := session._toolbox.guards:
        required = _required(session._journal.state)
        if anew or not guards <= required:
            session.emit(ev.HooksRequired(tuple(sorted(guards | required))))


def _required(state: State) -> set[str]:
    if not (marks := state.all(ev.HooksRequired)):
        return set()
    for end in reversed(state.all(ev.RunEnded)):
        if end.seq < marks[-1].seq:
            break
        # A start in the same append means that a message was still waiting for its turn.
        after = state.events[end.seq] if end.seq < state.seq else None
        goes_on = type(after) is ev.RunStarted and after.at == end.at
        if end.status in _SETTLED and not goes_on:
            return set(marks[-1].names) - _PASSING
    return set(marks[-1].names)
