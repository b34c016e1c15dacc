"""Delivers one `Due`: a text, or a session's log as it grows."""

import asyncio
import logging
import time
from contextlib import aclosing
from functools import partial
from typing import Any

from msgspec.structs import replace

from gofer import Event, Media, Pending, Runner, Session
from gofer import events as ev
from gofer._session import state_of
from gofer.channels import _phrases
from gofer.channels._channel import OutgoingMessage
from gofer.channels._claim import Claim, describe
from gofer.channels._draft import ChatDraft
from gofer.channels._files import FileSent, named
from gofer.channels._records import UNPLACED, ChatRecord, Due
from gofer.errors import SessionNotFound

logger = logging.getLogger("gofer.channels")
_VIEWERS = ("read", "web_fetch")  # their images are for the model's eyes
_NOTES, _LONGEST_NOTE = 5, 4000


class Delivery:
    def __init__(self, runner: Runner, claim: Claim, listening: asyncio.Event) -> None:
        self._runner = runner
        self._claim = claim
        self._listening = listening
        self._draft: ChatDraft | None = None
        self._typing: asyncio.Task[None] | None = None

    async def run(self) -> None:
        claim = self._claim
        receipt = await claim.records.receipts.get(claim.key) if claim.due.remember else None
        if not claim.due.session:
            if receipt is None:
                await claim.send("text", claim.texts(claim.due.text))
                await self._note(claim.due.text)
            await self._leave_receipt(0)
            await claim.change(lambda _: None)
            return
        try:
            if claim.due.cursor == UNPLACED:  # its writer died before the message was stored
                raise SessionNotFound(claim.due.session)
            session = await self._runner.session(claim.due.session)
        except SessionNotFound:
            await claim.change(lambda due: _released(due) if time.time() < due.hold else None)
            return
        try:
            position = await self._follow(session, max(claim.due.cursor, receipt or 0))
        finally:
            tasks = [task for task in (self._typing, self._draft and self._draft.task) if task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await self._rest(session, position)

    async def _follow(self, session: Session[Any], position: int) -> int:
        async def idle() -> bool:
            return await session.status() != "running" and not await session.events(position)

        if await idle():
            return position
        if not self._claim.due.outside and await session.status() == "running":
            self._typing = asyncio.create_task(self._type())
        async with aclosing(session.follow(position)) as events:
            async for event in events:
                self._listening.set()
                if not event.seq:
                    self._preview(event)
                    continue
                await self._deliver(session, event)
                position = event.seq
                if await idle():
                    break
        return position

    async def _rest(self, session: Session[Any], position: int) -> None:
        """Remove the record, unless more can follow."""
        claim, status, state = self._claim, await session.status(), state_of(session)
        head, waits = state.seq, status == "waiting" or state.wakes_at is not None

        def is_stored(key: str) -> bool:
            return state.has_key(key) and state.message_keys[key] <= head

        def decide(due: Due) -> Due | None:
            due.expected = [key for key in due.expected if not is_stored(key)]
            over = status != "running" and not waits and head == position
            if over and not (due.expected and time.time() < due.hold):
                return None
            return _released(replace(due, cursor=position, parked=waits))

        await self._leave_receipt(position)
        await claim.change(decide)

    async def _leave_receipt(self, position: int) -> None:
        if self._claim.due.remember:
            await self._claim.records.receipts.change(self._claim.key, lambda _: position)

    async def _type(self) -> None:
        claim = self._claim
        try:
            await claim.channel.typing(claim.address.chat, claim.address.thread, claim.due.message)
        except Exception as error:
            logger.debug("No typing sign in %s: %s", claim.address, describe(error))

    def _preview(self, delta: Event) -> None:
        claim = self._claim
        if isinstance(delta, ev.ReplyDiscarded) and self._draft:
            self._draft.pieces.clear()
        elif isinstance(delta, ev.TextDelta):
            if not (self._draft or claim.due.outside or claim.due.draft) and claim.channel.stream:
                self._draft = ChatDraft(claim)
            if self._draft:
                self._draft.pieces.append(delta.text)

    async def _deliver(self, session: Session[Any], event: Event) -> None:
        claim, outside = self._claim, self._claim.due.outside
        if claim.due.asked and isinstance(event, ev.CallAnswered | ev.ToolEnded | ev.RunEnded):
            await self._settle_questions(session)
        match event:
            case ev.ModelReplied() if not outside:
                await self._say(event, claim.texts(event.text))
            case ev.RunEnded(background=True) if self._typing:
                self._typing.cancel()  # the chat has its answer, however long the rest takes
            case ev.RunEnded(status="failed") if event.until and await _failed_before(
                session, event
            ):
                await self._say(event, [])
            case ev.RunEnded():
                text = _phrases.ending(event, said=not outside)
                await self._note(text)
                await self._say(event, claim.texts(text))
            case ev.ToolEnded() if event.media and not event.parent and event.name not in _VIEWERS:
                await self._say(event, self._files(*event.media))
            case FileSent():
                await self._say(event, self._files(event.file))
            case ev.CallWaiting():
                for question in event.pending:
                    if question.id not in claim.due.asked and question in await session.pending():
                        await self._ask(session, question, event.seq - 1)

    def _files(self, *files: Media) -> list[OutgoingMessage]:
        return [message for file in files for message in self._claim.file(named(file))]

    async def _say(self, event: Event, messages: list[OutgoingMessage]) -> None:
        claim, label = self._claim, str(event.seq)
        if self._draft:
            await self._draft.end()
            self._draft = None
        if draft := claim.due.draft:
            text = messages[0] if messages and not messages[0].file else None
            edited = text and await claim.attempt(lambda: claim.channel.edit(draft, text))
            if not edited:
                await claim.attempt(lambda: claim.channel.delete(draft, *claim.address[1:]))
            await claim.save(draft="", cursor=event.seq - 1, parts=(label, int(bool(edited))))
        if messages:
            await claim.send(label, messages)
            await claim.save(cursor=event.seq, parts=("", 0), failures=0)

    async def _ask(self, session: Session[Any], question: Pending, cursor: int) -> None:
        claim, text, buttons = self._claim, _phrases.question(question), {}
        if claim.due.outside:
            await claim.records.update_chat(
                claim.address, lambda chat: _add(chat.askers, session.id)
            )
        if question.kind == "approval":
            code = _phrases.code_for(session.id, question.id)
            buttons = {"Approve": f"/approve {code}", "Reject": f"/reject {code}"}
            if not claim.channel.has_buttons:
                text, buttons = f"{text}\nAnswer with {' or '.join(buttons.values())}", {}
        *messages, last = claim.texts(text)
        id = await claim.send(question.id, [*messages, replace(last, buttons=buttons)])
        asked = {**claim.due.asked, question.id: (id, last.text) if buttons else ("", "")}
        await claim.save(asked=asked, cursor=cursor, parts=("", 0), failures=0)

    async def _settle_questions(self, session: Session[Any]) -> None:
        """Take the buttons off what was answered, wherever that was done."""
        claim = self._claim
        for settled in claim.due.asked.keys() - {q.id for q in await session.pending()}:
            id, text = claim.due.asked[settled]
            if id:
                answers = (e for e in await session.events() if isinstance(e, ev.CallAnswered))
                verdict = _phrases.verdict(next((e for e in answers if e.id == settled), None))
                parts = claim.texts(f"{text}\n{verdict}")
                message = parts[0] if len(parts) == 1 else claim.message(text)
                await claim.attempt(partial(claim.channel.edit, id, message))
            await claim.save(asked={k: v for k, v in claim.due.asked.items() if k != settled})

    async def _note(self, text: str) -> None:
        """The chat's conversation hears of it with the next message."""

        def add(chat: ChatRecord) -> None:
            _add(chat.notes, text[:_LONGEST_NOTE])
            del chat.notes[:-_NOTES]

        if text and self._claim.due.outside:
            await self._claim.records.update_chat(self._claim.address, add)


async def _failed_before(session: Session[Any], end: ev.RunEnded) -> bool:
    """Whether the chat has been told of the retries since it last wrote or got a reply."""
    earlier = reversed((await session.events())[: end.seq - 1])
    kinds = ev.RunEnded | ev.UserMessage | ev.ModelReplied
    last = next((event for event in earlier if isinstance(event, kinds)), None)
    return isinstance(last, ev.RunEnded) and last.status == "failed"


def _add(items: list[str], item: str) -> None:
    if item not in items:
        items.append(item)


def _released(due: Due) -> Due:
    return replace(due, owner="", until=0.0)
