"""The words that people see in a Slack message, in Slack's own markup (mrkdwn)."""

import html
from collections.abc import Iterable
from typing import Any

# Where blocks and their elements keep what they show, in reading order.
_SHOWN = ("title", "label", "text", "description", "details", "output", "fields", "elements")
_DEEPEST_LIST = 20


def message_text(message: dict[str, Any]) -> str:
    """A message's text, blocks and attachments."""
    return _lines([own_text(message), *map(attachment_text, message.get("attachments") or ())])


def own_text(message: dict[str, Any]) -> str:
    """A message's text and blocks, without what is attached to it."""
    text, blocks = message.get("text") or "", message.get("blocks") or []
    if text:  # Slack has made it from the rich text
        blocks = [block for block in blocks if block.get("type") != "rich_text"]
    shown = _shown(blocks)
    return shown if text in shown else _lines([text, shown])


def attachment_text(attachment: dict[str, Any]) -> str:
    """What an alert, a link's preview or a shared message shows."""
    title = _link(attachment.get("title_link"), attachment.get("title") or "")
    fields = (
        ": ".join(str(field[key]) for key in ("title", "value") if field.get(key))
        for field in attachment.get("fields") or ()
    )
    body = own_text(attachment) or _lines(
        own_text(shared.get("message") or {}) for shared in attachment.get("message_blocks") or ()
    )
    shown = _lines([attachment.get("pretext") or "", title, body, *fields])
    return _lines([shown or attachment.get("fallback") or "", attachment.get("footer") or ""])


def _shown(node: Any) -> str:
    """Blocks of a kind that Slack adds later are read by the keys that all kinds share."""
    if isinstance(node, list):
        return _lines(map(_shown, node))
    if not isinstance(node, dict):
        return node if isinstance(node, str) else ""
    match node.get("type"):
        case "rich_text_section":
            return _spans(node)
        case "rich_text_preformatted":
            return f"```{_spans(node)}```"
        case "rich_text_quote":
            return "&gt; " + _spans(node).replace("\n", "\n&gt; ")
        case "rich_text_list":
            return _list(node)
        case "table":
            return _lines(" | ".join(map(_shown, row)) for row in node.get("rows") or ())
    words = _lines(_shown(node.get(key)) for key in (*_SHOWN, "alt_text", "accessory"))
    return _link(node.get("url") or node.get("title_url") or node.get("image_url"), words)


def _list(node: dict[str, Any]) -> str:
    indent = "  " * min(node.get("indent", 0), _DEEPEST_LIST)
    ordered = node.get("style") == "ordered"
    items = enumerate(node.get("elements") or (), node.get("offset", 0) + 1)
    return _lines(f"{indent}{f'{n}.' if ordered else '•'} {_shown(item)}" for n, item in items)


def _spans(node: dict[str, Any]) -> str:
    return "".join(map(_span, node.get("elements") or ()))


def _span(span: dict[str, Any]) -> str:
    match span.get("type"):
        case "user":
            return f"<@{span.get('user_id')}>"
        case "channel":
            return f"<#{span.get('channel_id')}>"
        case "usergroup":
            return f"<!subteam^{span.get('usergroup_id')}>"
        case "broadcast":
            return f"<!{span.get('range')}>"
        case "emoji":
            return f":{span.get('name')}:"
    words = span.get("text") or span.get("fallback") or span.get("value") or ""
    return _link(span.get("url"), html.escape(str(words), quote=False))


def _link(url: str | None, words: str) -> str:
    if not url:
        return words
    return f"<{url}|{words}>" if words else f"<{url}>"


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, lines))
