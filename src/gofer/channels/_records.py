"""What the host keeps beside the logs: each chat's state, and what is still to be delivered."""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self
from urllib.parse import unquote

from msgspec import Struct

from gofer import Event, Store
from gofer._util.records import Records
from gofer.channels._channel import IncomingMessage
from gofer.events import RunEnded

_BOOKMARKS = 50
UNPLACED = -1  # the cursor of a `Due` before it is known where its log ends


class Address(NamedTuple):
    """Written as CHANNEL:CHAT or CHANNEL:CHAT/THREAD."""

    channel: str
    chat: str
    thread: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        channel, _, rest = text.strip().partition(":")
        chat, _, thread = rest.strip().partition("/")
        return cls(channel.strip().lower(), unquote(chat), thread)

    def __str__(self) -> str:
        chat = self.chat.replace("%", "%25").replace("/", "%2F")
        return f"{self.channel}:{chat}" + (f"/{self.thread}" if self.thread else "")


class ChatRecord(Struct, omit_defaults=True):
    generation: int = 0  # how often /new was used
    seen: list[str] = []  # recent messages whose ids are not in the current session's log
    notes: list[str] = []  # what was delivered here that the conversation has not heard of
    askers: list[str] = []  # attached sessions that have put a question here
    model: str = ""  # as /model has chosen it
    timezone: str = ""  # as /timezone has chosen it


class Due(Struct, omit_defaults=True):
    """Something owed to a chat: a text, or whatever a session says until it is over.

    Only these are searched after a crash, and each is removed once nothing more can follow.
    """

    address: str
    text: str = ""
    session: str = ""
    outside: bool = False  # it comes from outside the chat's own conversation
    remember: bool = False  # leave a receipt, so that it is never delivered again
    message: str = ""  # the id of the message that is being answered
    expected: list[str] = []  # keys of messages that are about to be appended
    hold: float = 0.0  # when to stop expecting them

    cursor: int = 0  # the log is delivered up to here
    parts: tuple[str, int] = ("", 0)  # what is being sent in parts, and how many are out
    draft: str = ""  # the id of the message that shows an unfinished answer
    asked: dict[str, tuple[str, str]] = {}  # question: its message's id and text
    parked: bool = False  # the session waits for a person, a signal, a timer or a retry

    owner: str = ""
    until: float = 0.0  # the end of the owner's claim, or of the pause after a failure
    failures: int = 0


class Bookmark(Struct, frozen=True):
    """The last message that was heard in a chat."""

    chat: str
    thread: str
    group: bool
    id: str


class ChannelRecords:
    """One runner's records. Projects that share a store may each have a channel "telegram"."""

    def __init__(self, store: Store, runner: str) -> None:
        self.chats = Records(store, f"channels.chats.{runner}", ChatRecord)
        self._runner = runner
        # By user, the runner and address of each chat, since erasing may outlast the sessions.
        self._users = Records(store, "channels.users", list[tuple[str, str]])
        self.due = Records(store, f"channels.due.{runner}", Due)
        # How far each finished `Due` came.
        self.receipts = Records(store, f"channels.receipts.{runner}", int)
        # By channel, the latest first.
        self.bookmarks = Records(store, f"channels.bookmarks.{runner}", list[Bookmark])

    async def bookmark(self, channel: str, mark: Bookmark) -> None:
        def decide(marks: list[Bookmark] | None) -> list[Bookmark]:
            others = [m for m in marks or () if (m.chat, m.thread) != (mark.chat, mark.thread)]
            return [mark, *others][:_BOOKMARKS]

        await self.bookmarks.change(channel, decide)

    async def note_owner(self, address: Address, user: str) -> None:
        """Let `erase_user` find the chat. A thread's preferences are kept with its chat."""
        places = {(self._runner, str(each)) for each in (address, address._replace(thread=""))}
        await self._users.change(user, lambda known: sorted({*(known or ()), *places}))

    async def update_chat(self, address: Address, update: Callable[[ChatRecord], object]) -> None:
        def decide(chat: ChatRecord | None) -> ChatRecord | None:
            update(chat := chat or ChatRecord())
            return None if chat == ChatRecord() else chat

        await self.chats.change(str(address), decide)


def wakes_at(events: Sequence[Event]) -> float | None:
    """When a session that is at rest goes on by itself, for a timer or to retry a failure."""
    return next((event.until for event in reversed(events) if isinstance(event, RunEnded)), None)


def user_of(channel: str, message: IncomingMessage) -> str:
    """A group is a user of its own, or its members would share one's memory and tokens."""
    return f"{channel}:group:{message.chat}" if message.group else f"{channel}:{message.user}"


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]
