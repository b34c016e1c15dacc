"""What a Discord message holds, as text."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC
from typing import Any

import discord

from gofer._config.zones import spelled
from gofer.channels import _quoting


def text_of(message: discord.Message) -> str:
    """A message with what it forwards, but without what it replies to."""
    forwards = (_quoting.forwarded("", _shown(each)) for each in message.message_snapshots)
    text = _quoting.paragraphs(*forwards, _shown(message), _poll(message.poll))
    names = {f"<@{user.id}>": f"@{user.display_name}" for user in message.mentions}
    names |= {role.mention: f"@{role.name}" for role in message.role_mentions}
    names |= {channel.mention: f"#{channel.name}" for channel in message.channel_mentions}
    text = re.sub(r"<(?:@&?|#)[0-9]+>", lambda found: names.get(found[0], found[0]), text)
    return re.sub(r"<t:([0-9]{1,10})(?::\w)?>", lambda found: spelled(int(found[1]), UTC), text)


def files_of(message: discord.Message) -> list[discord.Attachment]:
    forwarded = (file for each in message.message_snapshots for file in each.attachments)
    return [*message.attachments, *forwarded]


def _shown(message: discord.Message | discord.MessageSnapshot) -> str:
    components = getattr(message, "components", ())  # discord.py sets it only if Discord sent it
    return _quoting.paragraphs(
        message.content,
        *(f"[Sticker: {sticker.name}]" for sticker in message.stickers),
        *(_quoting.previewed(_embed(embed)) for embed in message.embeds),
        "\n".join(_components(component.to_dict() for component in components)),
    )


def _embed(embed: discord.Embed) -> str:
    fields = (f"{field.name}: {field.value}" for field in embed.fields)
    lines = embed.author.name, embed.title, embed.url, embed.description, *fields
    return "\n".join(filter(None, [*lines, embed.image.url, embed.footer.text]))


def _components(components: Iterable[Any]) -> Iterator[str]:
    """The texts and links in a layout, of which other bots make their messages."""
    for component in components:
        if text := component.get("content"):
            yield text
        if url := component.get("url"):
            yield f"{component.get('label', 'Link')} ({url})"
        yield from _components(component.get("components", ()))
        if accessory := component.get("accessory"):
            yield from _components([accessory])


def _poll(poll: discord.Poll | None) -> str:
    if poll is None:
        return ""
    return "\n".join([f"[Poll: {poll.question}]", *(f"- {answer.text}" for answer in poll.answers)])
