"""Turns one message from someone who is heard into input, an answer or a command."""

import asyncio
import os
import re
import secrets
from typing import Any

from gofer import GoferError, Media, Pending, Runner, Session, Usage
from gofer import events as ev
from gofer._config.zones import spelled_with_zone, zone
from gofer._session import state_of
from gofer._util import clock
from gofer.channels import _chat_commands, _phrases, _quoting
from gofer.channels._channel import Channel, Ids, IncomingMessage, name_of
from gofer.channels._claim import describe
from gofer.channels._message_text import Reading
from gofer.channels._outbox import Outbox
from gofer.channels._preferences import Preferences
from gofer.channels._records import Address, ChatRecord, digest, user_of
from gofer.errors import SessionNotFound, StoreError, UsageError

# Slack keeps messages that begin with a slash for itself.
_NAMES = "new|stop|status|help|start|approve|reject|model|compact|timezone"
_COMMAND = re.compile(rf"[/!]({_NAMES})(?:\s+(.*))?", re.I | re.S)
_SEEN = 200  # more than a platform delivers again at once


def listed(id: str, ids: Ids) -> bool:
    return not _ids(ids).isdisjoint((id, "*"))


def _ids(ids: Ids) -> set[str]:
    return {str(entry).strip() for entry in ([ids] if isinstance(ids, str | int) else ids)}


class Conversation:
    def __init__(
        self, runner: Runner, outbox: Outbox, channel: Channel, agent: str, message: IncomingMessage
    ) -> None:
        self._runner = runner
        self._outbox = outbox
        self._channel = channel
        self._agent = agent
        self._message = message
        self._own_words = message.text if message.unquoted is None else message.unquoted
        name = name_of(channel)
        self._address = Address(name, message.chat, message.thread)
        self._key = f"{name}:{message.id or os.urandom(8).hex()}"
        self._by = f"{name}:{message.user}"
        self._user = user_of(name, message)
        self._preferences = Preferences(runner.store, runner.name, self._address)
        self._chat = ChatRecord()

    async def handle(self) -> None:
        self._chat = await self._outbox.records.chats.get(str(self._address)) or ChatRecord()
        if self._key in self._chat.seen:
            return
        try:
            session = await self._session()
            if not (command := _COMMAND.fullmatch(self._own_words.strip())):
                await self._input(session)
                return
            reply = await self._command(session, command[1].lower(), command[2] or "")
        except StoreError:
            raise
        except GoferError as error:
            reply = f"That failed: {error}"
        if reply:
            await self._outbox.post(self._address, reply, None, outside=False)
        await self._mark_seen()

    async def _mark_seen(self) -> None:
        await self._outbox.records.update_chat(self._address, lambda c: _saw(c, self._key))

    async def _session(self) -> Session[Any]:
        whose = self._runner.name, str(self._address), self._user, self._agent
        unique = digest(*whose, self._chat.generation)
        readable = re.sub(r"[^A-Za-z0-9]+", "-", f"{self._address.channel}:{self._address.chat}")
        id, meta = f"{readable[:40]}-{unique[:12]}", {"chat": str(self._address)}
        try:
            session = await self._runner.session(id, self._agent, user=self._user, meta=meta)
        except SessionNotFound:  # another user's: a web client chooses the ids of its chats
            await self._outbox.records.update_chat(self._address, self._move_on)
            self._chat = await self._outbox.records.chats.get(str(self._address)) or ChatRecord()
            return await self._session()
        if not state_of(session).seq:
            await self._outbox.records.note_owner(self._address, self._user)
        return session

    def _move_on(self, chat: ChatRecord) -> None:
        """To ids that nobody can guess, unless another message has got there first."""
        if chat.generation == self._chat.generation:
            chat.generation += 1 + secrets.randbits(48)

    async def _input(self, session: Session[Any]) -> None:
        message, records, notes = self._message, self._outbox.records, self._chat.notes
        await session.status()
        is_first = not state_of(session).message_keys
        if state_of(session).has_key(self._key):
            return
        reading = Reading(self._channel, message, session, self._key)
        await reading.read_files()
        if reading.problems or not reading.has_content:
            problems = "\n".join(reading.problems) or "That message was empty. What can I do?"
            await self._outbox.post_first(self._address, problems, self._key)
        if not reading.has_content:
            return
        if len(reading.spoken) == len(message.files):
            if await self._answer(session, _quoting.paragraphs(self._own_words, *reading.spoken)):
                return
        prompt: list[str | Media]
        if session.agent._workflow_tool:  # its argument is the message alone
            files = reading.parts if len(reading.spoken) < len(message.files) else reading.spoken
            prompt = [part for part in (message.text, *files) if part]
        else:
            prompt = [await self._framed(is_first), *reading.parts]
        await self._outbox.expect(self._address, session, self._key, message.id)
        await session.send(prompt, key=self._key, by=self._by, preface=await self._time_line())
        await self._outbox.run(self._address, session)
        if notes:
            await records.update_chat(self._address, lambda chat: _drop(chat.notes, notes))

    async def _time_line(self) -> str:
        """It rides on the message, so that the prompt's cached prefix stays as it is."""
        place = zone(await self._preferences.timezone())
        return f"[{spelled_with_zone(self._message.sent or clock.now(), place)}]"

    async def _framed(self, is_first: bool) -> str:
        """The message's text after what the model should know: what came before, and who wrote."""
        message = self._message
        speaker = _quoting.one_line(message.user_name or message.user)
        return _quoting.paragraphs(
            *(f"[Earlier, you sent this to the chat on your own:]\n{n}" for n in self._chat.notes),
            await self._thread_start() if is_first else "",
            f"{speaker}: {message.text}" if message.group else message.text,
        )

    async def _thread_start(self) -> str:
        message = self._message
        if message.thread in ("", message.id):
            return ""
        try:
            async with asyncio.timeout(30):
                found = await self._channel.thread_start(message.chat, message.thread)
        except Exception as error:  # the message itself must still get through
            return f"[The message that began this thread cannot be read. {describe(error)}]"
        return _quoting.replied_to(*found) if found else ""

    async def _answer(self, current: Session[Any], text: str) -> bool:
        for session, question in await self._questions(current):
            if question.kind == "input" and text.strip():
                if await session.answer(question.id, text, by=self._by):
                    await self._mark_seen()
                    await self._outbox.run(self._address, session)
                    return True
        return False

    async def _questions(self, current: Session[Any]) -> list[tuple[Session[Any], Pending]]:
        """What this chat has been asked, by its own session first."""
        found, over = [(current, question) for question in await current.pending()], []
        for id in self._chat.askers:
            try:
                session = await self._runner.session(id)
            except (SessionNotFound, UsageError):
                over.append(id)
                continue
            found += [(session, question) for question in await session.pending()]
            if await session.status() not in ("running", "waiting"):
                over.append(id)
        if over:
            await self._outbox.records.update_chat(self._address, lambda c: _drop(c.askers, over))
        return found

    async def _command(self, session: Session[Any], name: str, rest: str) -> str:
        match name:
            case "new":
                return await self._new(session)
            case "stop":
                asking = {asker for asker, _ in await self._questions(session)}
                stopped = [each for each in {session, *asking} if await each.cancel(by=self._by)]
                for each in stopped:
                    await self._outbox.run(self._address, each)
                return "" if stopped else "Nothing is running."
            case "status":
                return await self._status(session)
            case "approve" | "reject":
                return await self._decide(session, name == "approve", rest)
            case "model":
                # It spends the owner's money, so "*" is not enough.
                named = _ids(self._channel.approvers or self._channel.users)
                if rest and self._message.user not in named:
                    return f"`{self._by}` may not change the model. Those listed by id may."
                return await _chat_commands.model(session, self._preferences, rest)
            case "compact":
                return await _chat_commands.compact(session)
            case "timezone":
                return await _chat_commands.timezone(self._preferences, rest)
        return _phrases.HELP

    async def _new(self, session: Session[Any]) -> str:
        if await session.cancel(by=self._by):
            await self._outbox.run(self._address, session)
        keys = [e.key for e in await session.events() if isinstance(e, ev.UserMessage) and e.key]

        def begin(chat: ChatRecord) -> None:
            if self._key not in chat.seen:
                chat.generation, chat.notes = chat.generation + 1, []
                _saw(chat, *keys[-_SEEN // 2 :], self._key)

        await self._outbox.records.update_chat(self._address, begin)
        return "This is a new conversation."

    async def _status(self, session: Session[Any]) -> str:
        events, status = await session.events(), await session.status()
        usage = sum((e.usage for e in events if isinstance(e, ev.ModelReplied | ev.Spent)), Usage())
        agents = [self._agent, *(e.agent for e in events if isinstance(e, ev.HandedOff))]
        questions, place = await self._questions(session), zone(await self._preferences.timezone())
        lines = [
            _phrases.state(status, events, bool(questions), place),
            f"Agent: `{agents[-1]}`",
            f"Session: `{session.id}`",
            f"Address: `{self._address}`",
            f"Tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out",
        ]
        for asker, question in questions:
            how = f"/approve {_phrases.code_for(asker.id, question.id)}"
            lines.append(
                f"`{question.name}` waits for {how if question.kind == 'approval' else 'an answer'}"
            )
        return "\n".join(lines)

    async def _decide(self, current: Session[Any], approved: bool, rest: str) -> str:
        deciders = self._channel.approvers or self._channel.users
        if deciders and not listed(self._message.user, deciders):
            return f"`{self._by}` may not approve or reject calls."
        asked = {
            _phrases.code_for(session.id, question.id): (session, question)
            for session, question in await self._questions(current)
            if question.kind == "approval" or not approved
        }
        code, _, reason = rest.partition(" ")
        # What follows /approve must be a code: a mistyped one must not approve something else.
        if not (code if approved else re.fullmatch(r"[0-9a-fA-F]{8}", code)):
            if len(asked) > 1:
                return "Several calls are waiting. /status lists their codes."
            code, reason = next(iter(asked), ""), rest
            await self._mark_seen()  # first: delivered again, it would decide the next call too
        if code.lower() not in asked:
            return "That is not waiting for an answer."
        session, question = asked[code.lower()]
        if approved:
            await session.approve(question.id, by=self._by)
        else:
            await session.reject(question.id, reason.strip(), by=self._by)
        await self._outbox.run(self._address, session)
        return ""


def _saw(chat: ChatRecord, *keys: str) -> None:
    chat.seen = list(dict.fromkeys([*chat.seen, *keys]))[-_SEEN:]


def _drop(items: list[str], gone: list[str]) -> None:
    items[:] = [item for item in items if item not in gone]
