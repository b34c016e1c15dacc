"""The contract of a channel."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Literal

from msgspec import Struct

from gofer import GoferError, Media, Model
from gofer.errors import UsageError

Ids = Sequence[str | int]


class ChannelError(GoferError):
    """A platform failed. The host tries again later, unless the failure is `permanent`."""

    def __init__(
        self, message: str = "", *, permanent: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.permanent = permanent
        self.retry_after = retry_after


class Attachment(Struct, frozen=True):
    """A file that someone sent. It is read only if the sender is heard."""

    name: str
    media_type: str
    read: Callable[[], Awaitable[bytes]]
    size: int = 0


class IncomingMessage(Struct, frozen=True):
    """What someone wrote. A pressed button is a message whose text is the button's command.

        await handler(IncomingMessage(chat="desk", user="ann", text="Hello", id="1"))

    `text` is all that the model is to read, with any quoted or forwarded message.
    """

    chat: str
    user: str
    text: str = ""
    id: str = ""  # a second message with this id in this chat is dropped
    thread: str = ""
    group: bool = False  # other people read along
    mentioned: bool = False
    user_name: str = ""
    files: Sequence[Attachment] = ()
    sent: float = 0.0  # seconds since the epoch; 0 stands for now
    unquoted: str | None = None  # of a reply: its text without the quote, for commands and answers
    unreadable: str = ""  # what the channel could not read, such as "a story"; the sender is told


class OutgoingMessage(Struct, frozen=True):
    """From the host it holds either Markdown that `fits`, or one file."""

    chat: str
    text: str = ""
    thread: str = ""
    file: Media | None = None
    buttons: dict[str, str] = {}  # label: command


Handler = Callable[[IncomingMessage], Awaitable[None]]


class Channel(ABC):
    """A place where people talk to an agent. Only `start` and `send` are required.

    It hears the `users` wherever they write, and everyone in the `chats`; "*" stands for all.
    Calls are approved by the `approvers`, or else the `users`, or else anyone who is heard.
    """

    name: str = ""
    max_length: int = 4000
    has_buttons: bool = False  # if not, the host spells out the commands
    has_files: bool = False  # if not, the host says that a file cannot be sent

    agent: str | None = None
    users: Ids = ()
    chats: Ids = ()
    approvers: Ids = ()
    groups: Literal["mention", "always"] = "mention"
    stream: bool = True
    transcription_model: str | Model | None = None  # for voice notes

    def __init__(
        self,
        *,
        name: str | None = None,
        agent: str | None = None,
        users: Ids | None = None,
        chats: Ids | None = None,
        approvers: Ids | None = None,
        groups: Literal["mention", "always"] | None = None,
        stream: bool | None = None,
        transcription_model: str | Model | None = None,
    ) -> None:
        """What is left at None stays as the class has it, as an attribute or a property."""
        given: dict[str, object] = {
            "name": name or None,
            "agent": agent or None,
            "groups": groups or None,
        }
        given |= {"users": users, "chats": chats, "approvers": approvers, "stream": stream}
        for key, value in (given | {"transcription_model": transcription_model}).items():
            if value is not None:
                set_option(self, key, value)
        if not (type(self).name or self.name):
            self.name = type(self).__name__.lower()

    @abstractmethod
    async def start(self, handler: Handler) -> None:
        """Await `handler` with each message; once that returns, the message is stored.

        It may listen until it is cancelled, or return and listen in the background. If it
        raises, the host calls it again after a pause.
        """

    @abstractmethod
    async def send(self, message: OutgoingMessage) -> str | None:
        """Post a message. Return its id if the channel can `edit`."""

    async def open(self) -> None:  # noqa: B027 (optional)
        """Find tokens and make clients, without the network. An error stops the host's start."""

    async def stop(self) -> None:  # noqa: B027 (optional)
        """Stop listening, and close what `open` and `start` opened."""

    async def check(self) -> str:
        """After `open`, ask the platform whether all is well. Returns what was found, or raises."""
        return "it has no check of its own"

    async def edit(self, id: str, message: OutgoingMessage) -> None:
        """Replace the text and the buttons of a message."""
        raise ChannelError(f"{self.name} cannot edit messages.", permanent=True)

    async def delete(self, id: str, chat: str, thread: str = "") -> None:
        """Remove a message of the bot's, such as the draft of an answer that came to nothing."""
        raise ChannelError(f"{self.name} cannot delete messages.", permanent=True)

    async def send_streaming(
        self, drafts: AsyncIterator[OutgoingMessage], on_sent: Callable[[str], Awaitable[None]]
    ) -> None:
        """Show ever longer drafts as one message. The host then `edit`s the answer into it."""
        if type(self).edit is Channel.edit:
            return
        id = None
        async for draft in drafts:
            if id:
                await self.edit(id, draft)
            elif id := await self.send(draft):
                await on_sent(id)
            else:
                return

    async def thread_start(self, chat: str, thread: str) -> tuple[str, str] | None:
        """The author and text of the message that began a thread, if the channel can read it.

        The host asks once, when it first hears someone further down in the thread.
        """
        return None

    async def typing(self, chat: str, thread: str, message: str) -> None:  # noqa: B027 (optional)
        """Show, until cancelled, that the message with this id is being answered."""

    def edit_pause(self, chat: str, streams: int) -> float:
        """Seconds between drafts in a chat, while this many answers are being streamed."""
        return 1.0

    def fits(self, text: str) -> bool:
        """Whether Markdown of at most `max_length` characters still fits once it is rendered."""
        return True


def name_of(channel: Channel) -> str:
    """The channel's name in addresses."""
    return (channel.name or type(channel).__name__).lower()


def set_option(channel: Channel, key: str, value: object) -> None:
    try:
        setattr(channel, key, value)
    except AttributeError:  # a property without a setter, or a frozen dataclass
        if getattr(channel, key) != value:
            kind = type(channel).__name__
            raise UsageError(
                f"{kind}.{key} is read-only, so it cannot be set to {value!r}. "
                f"Use its own value, {getattr(channel, key)!r}, or give {kind} a setter for it."
            ) from None
