"""What a Telegram message holds, as text and files.

Messages are read as the Bot API's JSON, so that a kind which aiogram does not know yet is still
noticed.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gofer.channels import _quoting

Json = dict[str, Any]

# Each kind of file, with its media type where Telegram gives none. An animation also comes as a
# document, and a live photo also as a photo.
_FILES = {
    "photo": "image/jpeg",
    "voice": "audio/ogg",
    "audio": "audio/mpeg",
    "video_note": "audio/mp4",  # a spoken message, of which the sound counts
    "video": "video/mp4",
    "animation": "video/mp4",
    "document": "application/octet-stream",
    "live_photo": "video/mp4",
}
_QUOTES = ("blockquote", "expandable_blockquote")
_UNREADABLE = {"story": "a story", "paid_media": "paid media", "passport_data": "passport data"}
# What Telegram reports about a chat, which nobody wrote to the bot.
_NOTICE = re.compile(
    r"(new|left|delete)_chat_\w+|(group|supergroup|channel)_chat_created|migrate_\w+|pinned_message"
    r"|(chat_owner|forum_topic|general_forum_topic|video_chat|suggested_post|community_chat"
    r"|checklist_tasks|poll_option)_(?!info)\w+|\w+_changed|\w+_payment|(unique_)?gift\w*"
    r"|giveaway_(created|completed)|connected_website|write_access_allowed|boost_added"
    r"|proximity_alert_triggered|chat_background_set|managed_bot_created"
)


class Content(NamedTuple):
    text: str
    files: list[Json]  # each with a `file_id` and a `mime_type`
    unreadable: str


def is_notice(message: Json) -> bool:
    return any(_NOTICE.fullmatch(key) for key in message)


def read(message: Json) -> Content:
    """The content of a message, without what it replies to."""
    try:
        return _content(message)
    except (LookupError, TypeError, AttributeError):  # Telegram has changed one of its kinds
        return Content("", [], "this kind of message")


def _content(message: Json) -> Content:
    files = [*_files(message)][:1]
    kind = next((kind for kind in _DESCRIBED if kind in message), None)
    text = _quoting.paragraphs(
        _formatted(message.get("text", ""), message.get("entities", [])),
        _formatted(message.get("caption", ""), message.get("caption_entities", [])),
        _blocks(message.get("rich_message", {}).get("blocks", []), files),
        _DESCRIBED[kind](message[kind]) if kind else "",
        _link_buttons(message.get("reply_markup", {}).get("inline_keyboard", [])),
    )
    unreadable = next((name for key, name in _UNREADABLE.items() if key in message), "")
    if not (text or files or unreadable):
        unreadable = "this kind of message"
    if (origin := message.get("forward_origin")) and (text or files):
        text = _quoting.forwarded(_origin(origin), text)
    return Content(text, files, unreadable)


def read_quoted(message: Json, bot: int) -> Content:
    """What a message replies to. It is empty if the message is no reply."""
    above = message.get("reply_to_message") or message.get("external_reply")
    if "reply_to_story" in message:
        return Content(_quoting.replied_to("a story, which cannot be read", ""), [], "")
    if not above or is_notice(above):  # every message in a topic replies to the topic's creation
        return Content("", [], "")
    text, files, _ = read(above)
    if part := message.get("quote"):
        marked = _formatted(part["text"], part.get("entities", []))
        text = f"{text}\n[The part that the sender marked:] {marked}" if text else marked
    if above.get("from", {}).get("id") == bot:
        return Content(_quoting.replied_to("your message", text), files, "")
    sender = above.get("sender_chat") or above.get("from")
    author = name_of(sender) if sender else _origin(above.get("origin", {}))
    return Content(_quoting.replied_to(author, text), files, "")


def name_of(who: Json) -> str:
    """Of a user, a contact or a chat."""
    names = (who.get(key) for key in ("title", "first_name", "last_name"))
    return " ".join(filter(None, names))


def _origin(origin: Json) -> str:
    who = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat")
    return name_of(who) if who else origin.get("sender_user_name", "")


def _files(holder: Json) -> Iterator[Json]:
    for kind, media_type in _FILES.items():
        if found := holder.get(kind):
            yield {"mime_type": media_type, **(found[-1] if kind == "photo" else found)}


def _formatted(text: str, entities: list[Json]) -> str:
    """Adds the formatting that changes what a text means. Telegram counts in UTF-16."""
    units = text.encode("utf-16-le", "surrogatepass")
    marks: defaultdict[int, str] = defaultdict(str)  # by position
    for entity in sorted(entities, key=lambda entity: (entity["offset"], -entity["length"])):
        start, end = entity["offset"], entity["offset"] + entity["length"]
        opening, closing = _marks(entity)
        marks[start] += opening
        marks[end] = closing + marks[end]
        if entity["type"] in _QUOTES:
            for position in range(max(start, 0) + 1, min(end, len(units))):
                if units[2 * position - 2 : 2 * position] == b"\n\0":
                    marks[position] += opening
    for position, mark in sorted(marks.items(), reverse=True):
        units = units[: 2 * position] + mark.encode("utf-16-le", "replace") + units[2 * position :]
    return units.decode("utf-16-le", "replace")


def _marks(entity: Json) -> tuple[str, str]:
    """What goes before and after an entity's words."""
    if entity["type"] in _QUOTES:
        return "> ", ""
    if entity["type"] == "strikethrough":
        return "~~", "~~"
    if entity["type"] == "pre":
        return f"```{entity.get('language', '')}\n", "\n```"
    return "", f" ({entity['url']})" if entity.get("url") else ""


def _link_buttons(rows: list[list[Json]]) -> str:
    links = (button for row in rows for button in row if button.get("url"))
    return "\n".join(f"[Button: {link['text']} ({link['url']})]" for link in links)


def _blocks(blocks: list[Json], files: list[Json]) -> str:
    """The text of a rich message's blocks. Their files are added to `files`."""
    return "\n".join(filter(None, (_block(block, files) for block in blocks)))


def _block(block: Json, files: list[Json]) -> str:
    files += _files({**block, "voice": block.get("voice_note")})
    inner = _blocks(block.get("blocks", []), files)
    match block.get("type"):
        case "list":
            body = "\n".join(_list_item(item, files) for item in block["items"])
        case "table":
            body = "\n".join(" | ".join(map(_inline, row)) for row in block["cells"])
        case "pre":
            body = f"```{block.get('language', '')}\n{_inline(block)}\n```"
        case "heading":
            body = f"# {_inline(block)}"
        case "blockquote" | "expandable_blockquote" | "pullquote":
            body = "> " + (inner or _inline(block)).replace("\n", "\n> ")
        case "map":
            body = _location(block["location"])
        case "buttons":
            body = " | ".join(map(_inline, block["buttons"]))
        case _:
            body = inner or _inline(block)
    after = (_inline(block.get(key)) for key in ("caption", "credit"))
    return "\n".join(filter(None, [_inline(block.get("summary")), body, *after]))


def _list_item(item: Json, files: list[Json]) -> str:
    box = ("[x] " if item.get("is_checked") else "[ ] ") if item.get("has_checkbox") else ""
    text = _blocks(item["blocks"], files).replace("\n", "\n  ")
    return f"{item.get('label') or '-'} {box}{text}"


def _inline(node: Any) -> str:
    """Rich text is a string, a list of rich texts, or an object around one."""
    if isinstance(node, list):
        return "".join(map(_inline, node))
    if not isinstance(node, dict):
        return node or ""
    keys = ("text", "expression", "alternative_text", "button")
    text = _inline(next((node[key] for key in keys if key in node), ""))
    if node.get("type") == "strikethrough":
        return f"~~{text}~~"
    target = node.get("url") or node.get("email_address") or node.get("phone_number")
    return f"{text} ({target})" if target and target != text else text


def _location(place: Json) -> str:
    live = ". It is live, but later positions are not passed on" if "live_period" in place else ""
    return f"[Location: latitude {place['latitude']}, longitude {place['longitude']}{live}]"


def _contact(contact: Json) -> str:
    card = f"\n{contact['vcard']}" if contact.get("vcard") else ""
    return f"[Contact: {name_of(contact)}, {contact['phone_number']}]{card}"


def _poll(poll: Json) -> str:
    options = (f"- {option['text']} ({option['voter_count']} votes)" for option in poll["options"])
    return "\n".join(
        filter(None, [f"[Poll: {poll['question']}]", poll.get("description"), *options])
    )


def _checklist(checklist: Json) -> str:
    tasks = (
        f"- [{'x' if task.get('completion_date') else ' '}] "
        + _formatted(task["text"], task.get("text_entities", []))
        for task in checklist["tasks"]
    )
    return "\n".join([f"[Checklist: {checklist['title']}]", *tasks])


# The first that a message has counts: a venue also comes as a location.
_DESCRIBED: dict[str, Callable[[Json], str]] = {
    "venue": lambda it: f"[Place: {it['title']}, {it['address']}]\n{_location(it['location'])}",
    "location": _location,
    "contact": _contact,
    "poll": _poll,
    "checklist": _checklist,
    "sticker": lambda it: f"[Sticker: {it.get('emoji', 'without an emoji')}]",
    "dice": lambda it: f"[Dice: {it['emoji']} shows {it['value']}]",
    "game": lambda it: f"[Game: {it['title']}]\n{it['description']}",
    "invoice": lambda it: f"[Invoice: {it['title']}]\n{it['description']}",
    "giveaway": lambda it: f"[Giveaway: {it.get('prize_description', 'no description')}]",
    "giveaway_winners": lambda it: f"[Giveaway winners: {', '.join(map(name_of, it['winners']))}]",
    "web_app_data": lambda it: f"[Data from the mini app {it['button_text']}:]\n{it['data']}",
}
