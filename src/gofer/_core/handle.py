"""What any process may do with a session's log, with no agent at hand: give input and read."""

import copy
from collections.abc import AsyncGenerator
from typing import Any

from gofer import events as ev
from gofer._core import inputs
from gofer._core.codec import dumps
from gofer._core.journal import Journal
from gofer._core.poller import Watching
from gofer._core.step_values import as_data
from gofer._core.subscribers import Feed
from gofer._util.subclasses import replaceable_property
from gofer.errors import SessionNotFound
from gofer.events import Event, Pending
from gofer.messages import Message


class Handle:
    """The base of `Session`."""

    id: str
    _journal: Journal

    # Input, which any process may append at any time

    async def approve(
        self,
        id: str,
        *,
        arguments: dict[str, Any] | None = None,
        always: bool | str = False,
        by: str | None = None,
    ) -> bool:
        """Let a pending call run at the next `resume`; False if it was answered or has expired.

        `arguments` replace the model's. `always` also allows such calls for the rest of the
        session: True for the whole tool, or one of the rules in the question's `grants`.
        """
        answer = ev.CallAnswered(id, True, arguments=arguments, by=by)
        if isinstance(always, str):
            answer.grant = always
        else:
            answer.always = always
        return await inputs.answer(self._journal, answer, "approval")

    async def reject(self, id: str, reason: str = "", *, by: str | None = None) -> bool:
        """Refuse a pending call or question. The model, or the workflow, is given `reason`."""
        answer = ev.CallAnswered(id, False, reason or "", by=by)
        return await inputs.answer(self._journal, answer, None)

    async def answer(self, id: str, text: Any, *, by: str | None = None) -> bool:
        """Answer a tool's or a workflow's question: with text, or a value that fits its schema."""
        if not isinstance(text, str):
            await self._journal.refresh()
            if any(asked.id == id and asked.schema for asked in self._journal.state.pending):
                text = dumps(as_data(text, "The answer")).decode()
        return await inputs.answer(self._journal, ev.CallAnswered(id, True, text, by=by), "input")

    async def signal(
        self, name: str, value: Any = None, *, key: str | None = None, by: str | None = None
    ) -> bool:
        """Give a value to `context.wait(name)`, now or when it comes to wait.

        It acts at the next `resume`. Returns False if a signal with this `key` came before.
        """
        await self._existing()
        return await inputs.signal(self._journal, name, value, key, by)

    async def cancel(self, *, by: str | None = None) -> bool:
        """Stop the run, wherever it runs or waits; False if there is none."""
        return await inputs.cancel(self._journal, by)

    # Reading

    @replaceable_property
    def meta(self) -> dict[str, Any]:
        """What the session was begun with. For a stored one, use `load` or read it first."""
        return copy.deepcopy(self._journal.opening.meta)

    async def events(self, after: int = 0) -> list[Event]:
        """The log, past position `after`."""
        await self._journal.refresh()
        return self._journal.state.events[after:]

    async def messages(self) -> list[Message]:
        """The conversation as the model sees it."""
        await self._journal.refresh()
        return self._journal.state.messages()

    async def pending(self) -> list[Pending]:
        """The approvals and questions that wait for a person, background calls included."""
        await self._journal.refresh()
        return self._journal.state.pending

    async def status(self) -> str:
        """`new`, `running` (work is due), or how the last run ended."""
        await self._journal.refresh()
        return self._journal.state.status

    async def follow(self, after: int = 0) -> AsyncGenerator[Event, None]:
        """The log past `after`, then all new events, with the deltas of this object's runs."""
        journal, feed = self._journal, Feed()
        await journal.refresh()
        feed.events.extend(journal.state.events[after:])
        subscription = journal.subscribers.add(feed.put)
        try:
            with Watching(journal):
                while True:
                    while feed.events:
                        if not 0 < (event := feed.events.popleft()).seq <= after:
                            yield event
                    await feed.wait()
        finally:
            journal.subscribers.remove(subscription)

    async def create(self) -> None:
        """Store a new session now; otherwise its first message does."""
        await self._journal.open()

    async def _existing(self) -> None:
        if not await self.events():
            raise SessionNotFound(f'There is no session "{self.id}" in this store.')
