"""Passes users' messages through the extensions' `check_input`, before any model sees them."""

from gofer._core.codec import storable
from gofer._core.overrides import overriding
from gofer._core.run import Run
from gofer._core.work import Work
from gofer.errors import Denied, UsageError
from gofer.events import InputChecked, UserMessage
from gofer.messages import Media, Message


class InputGuard:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._checked = {event.of for event in work.state.all(InputChecked)}

    async def check_new_messages(self) -> None:
        """Returns when none is unchecked. Raises `Denied` if that leaves nothing to answer."""
        state, refusal = self._work.state, None
        while event := self._next_unchecked():
            self._checked.add(event.seq)
            try:
                await self._check(event)
            except Denied as error:
                refusal = error
                await self._work.journal.append([InputChecked(event.seq, None, str(error))])
        if refusal and not state.unfinished:
            raise refusal

    def _next_unchecked(self) -> UserMessage | None:
        for event, _ in self._work.state.inbox:
            if isinstance(event, UserMessage) and event.seq not in self._checked:
                return event
        return None

    async def _check(self, event: UserMessage) -> None:
        message = await guarded(self._work.run, event.message)
        if message != event.message:
            await self._work.journal.append([storable(InputChecked(event.seq, message))])


async def guarded(run: Run, message: Message) -> Message:
    """A user's message once every extension has checked it. Raises `Denied` if one blocks it."""
    for guard in overriding(run, "check_input"):
        message = judged(message, await guard.check_input(run, message))
    return message


def judged(message: Message, verdict: object) -> Message:
    """What goes on to the model, given what a `check_input` returned for the message."""
    if verdict is None or verdict is True:
        return message
    if verdict is False:
        raise Denied("A guardrail blocked this message.")
    if isinstance(verdict, Exception):
        raise verdict
    if isinstance(verdict, str):
        media = [part for part in message.parts if isinstance(part, Media)]
        return Message.user([verdict, *media])
    if isinstance(verdict, Message):
        return verdict
    raise UsageError(f"check_input returns None, text or a Message, not {verdict!r:.80}.")
