"""Gives every channel sessions, approvals, commands and durable delivery."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, Self
from weakref import WeakValueDictionary

from msgspec.structs import replace

from gofer import Runner, Session
from gofer._secrets import mask
from gofer._util.hints import did_you_mean
from gofer.channels._channel import Channel, ChannelError, IncomingMessage, name_of
from gofer.channels._claim import describe
from gofer.channels._conversation import Conversation, listed
from gofer.channels._inbox import MessageInbox
from gofer.channels._outbox import Outbox
from gofer.channels._platform import CatchingUp, Platform, storable
from gofer.channels._preferences import CHOSEN_MODEL
from gofer.channels._records import Address, Bookmark
from gofer.errors import StoreError, UsageError

logger = logging.getLogger("gofer.channels")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0
_STRANGERS = 1000


class ChannelHost:
    """Connects channels to a runner's agents: each chat is a session, and answers are delivered.

        async with Runner([agent]) as runner, ChannelHost(runner, [Telegram(users=[123])]):
            await asyncio.Event().wait()

    Every `sweep_seconds` it looks for what a crash or another process left undelivered. On
    leaving, answers under way get `grace` seconds; the rest is delivered after the next start.
    """

    def __init__(
        self,
        runner: Runner,
        channels: Iterable[Channel] = (),
        *,
        sweep_seconds: float = 1.0,
        grace: float = 5.0,
    ) -> None:
        self.runner = runner
        self.channels: dict[str, Channel] = {}
        self._agents: dict[str, str] = {}
        for channel in channels:
            name = name_of(channel)
            with suppress(AttributeError):  # it may be a property
                channel.name = name
            if name in self.channels or not re.fullmatch(r"[\w-]+", name):
                raise UsageError(f'Each channel needs a name of its own, in one word: "{name}".')
            self.channels[name], self._agents[name] = channel, self._agent_of(channel)
        self._sweep_seconds = sweep_seconds
        self._grace = grace
        self._outbox = Outbox(runner, self.channels)
        self._inbox = MessageInbox(runner, self.channels, self._take_in, sweep_seconds)
        if CHOSEN_MODEL not in runner._session_host.extensions:  # a subclass may have its own
            runner._session_host.extensions.append(CHOSEN_MODEL)
        self._turns: WeakValueDictionary[tuple[str, ...], asyncio.Lock] = WeakValueDictionary()
        self._strangers: set[tuple[str, ...]] = set()
        self._exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for channel in self.channels.values():
                await channel.open()
                stack.push_async_callback(channel.stop)
            stack.push_async_callback(self._outbox.close, self._grace)
            stack.push_async_callback(self._inbox.close)
            await self._inbox.open()
            work = [self._listen(channel) for channel in self.channels.values()]
            if work:
                work.append(self._outbox.keep_sweeping(self._sweep_seconds))
            stack.push_async_callback(_end, [asyncio.create_task(each) for each in work])
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit.aclose()

    async def deliver(self, address: str, text: str, *, key: str | None = None) -> bool:
        """Store Markdown for a chat, and send it in the background; False if `key` was seen.

        The chat's conversation is told of it with the next message.
        """
        if not text.strip():
            raise UsageError(f"The message to {address} is empty.")
        text = storable(mask(text))
        return await self._outbox.post(self._checked(address), text, key, outside=True)

    async def attach(self, session: Session[Any], address: str) -> None:
        """Send a session's answer or failure, its files and its questions to a chat.

        Call it after `session.send`. Calling it again repeats nothing.
        """
        await self._outbox.attach(self._checked(address), session.id)

    def _hears(self, address: str, sender: str | None) -> bool:
        """Whether a sender, as a message's `by` names them, is still allowed in a chat."""
        place = self._checked(address)
        channel, user = self.channels[place.channel], (sender or "").partition(":")[2]
        return listed(user, channel.users) or listed(place.chat, channel.chats)

    def _agent_in(self, address: str) -> str:
        return self._agents[self._checked(address).channel]

    def _checked(self, text: str) -> Address:
        """Raises `UsageError` unless this is the address of a chat on one of the channels."""
        address = Address.parse(text)
        if not address.chat:
            raise UsageError(f'"{text}" is no address. Write CHANNEL:CHAT, as /status shows it.')
        if address.channel not in self.channels:
            raise UsageError(
                f'"{text}" needs [channels.{address.channel}] in the settings. '
                f"{did_you_mean(address.channel, self.channels) if self.channels else ''}".strip()
            )
        return address

    def _agent_of(self, channel: Channel) -> str:
        from gofer._project.agents import default_agent

        agents, where = self.runner.agents, f"[channels.{channel.name}]"
        name = channel.agent or default_agent(agents)
        if not name:
            raise UsageError(f'{where}: the agent has no name. Give it one: Agent(name="...").')
        if name not in agents:
            problem = f'unknown agent "{name}"' if channel.agent else "set agent"
            raise UsageError(f"{where}: {problem}. {did_you_mean(name, agents)}")
        return name

    async def _listen(self, channel: Channel) -> None:
        if not (channel.users or channel.chats):
            logger.warning(
                "%s hears nobody yet: it has no users or chats. Write to it to see what to add.",
                name_of(channel),
            )
        if isinstance(channel, CatchingUp):
            channel._bookmarks = partial(self._outbox.records.bookmarks.get, channel.name)
        pause = _FIRST_PAUSE
        while True:
            began = time.monotonic()
            try:
                await channel.start(partial(self._receive, channel))
                return
            except Exception as error:
                pause = _FIRST_PAUSE if time.monotonic() - began > _LONGEST_PAUSE else pause
                asked = error.retry_after if isinstance(error, ChannelError) else None
                wait = max(pause * random.uniform(1, 1.25), asked or 0)
                logger.warning("%s, next try in %.1f s: %s", channel.name, wait, describe(error))
            await asyncio.sleep(wait)
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _receive(self, channel: Channel, message: IncomingMessage) -> None:
        message = replace(
            message,
            chat=str(message.chat),
            user=str(message.user),
            id=str(message.id),
            text=storable(message.text),
            unquoted=message.unquoted and storable(message.unquoted),
            user_name=storable(message.user_name),
        )
        if message.group and not message.mentioned and channel.groups != "always":
            return
        if not (listed(message.user, channel.users) or listed(message.chat, channel.chats)):
            self._mention_stranger(channel, message)
        elif isinstance(channel, Platform):
            await self._inbox.receive(channel, message)
        else:
            await self._take_in(channel, message)

    async def _take_in(self, channel: Channel, message: IncomingMessage) -> None:
        name = name_of(channel)
        # A chat's messages are taken in order, however long their files take to arrive.
        async with self._turns.setdefault((name, message.chat, message.thread), asyncio.Lock()):
            agent = self._agents[name]
            try:
                await Conversation(self.runner, self._outbox, channel, agent, message).handle()
            except StoreError:
                raise
            except Exception as error:  # it would fail again, and hold up all that follows
                logger.error("Dropped a message on %s: %s", name, describe(error))
                address = Address(name, message.chat, message.thread)
                text = "I could not take that message in. The host's log says why."
                await self._outbox.post(address, text, None, outside=False)
            if isinstance(channel, CatchingUp):
                mark = Bookmark(message.chat, message.thread, message.group, message.id)
                await self._outbox.records.bookmark(name, mark)

    def _mention_stranger(self, channel: Channel, message: IncomingMessage) -> None:
        if (who := (channel.name, message.user, message.chat)) in self._strangers:
            return
        if len(self._strangers) >= _STRANGERS:
            self._strangers.clear()
        self._strangers.add(who)
        logger.warning(
            "Ignored %r on %s. To let them in, add %r to users under [channels.%s]%s.",
            (message.user_name or message.user)[:80],
            channel.name,
            message.user,
            channel.name,
            f", or {message.chat!r} to chats for the whole group" if message.group else "",
        )


async def _end(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
