"""Where people talk to an agent: Telegram, Discord, Slack, or a channel of your own."""

from gofer.channels._channel import (
    Attachment,
    Channel,
    ChannelError,
    Handler,
    IncomingMessage,
    OutgoingMessage,
)
from gofer.channels._config import configured_channels
from gofer.channels._host import ChannelHost

__all__ = [
    "Attachment",
    "Channel",
    "ChannelError",
    "ChannelHost",
    "Handler",
    "IncomingMessage",
    "OutgoingMessage",
    "configured_channels",
]
