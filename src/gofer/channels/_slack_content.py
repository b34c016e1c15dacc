"""What a Slack message holds, as text and files."""

import html
import re
from typing import Any

from gofer._util.slack_text import attachment_text, own_text
from gofer.channels import _quoting

Json = dict[str, Any]


def text_of(message: Json) -> str:
    """A message with what it forwards, and the previews of its links."""
    forwards, previews = [], []
    for attachment in message.get("attachments") or ():
        text = _plain(attachment_text(attachment))
        if attachment.get("is_share") or attachment.get("is_msg_unfurl"):
            forwards.append(_quoting.forwarded(attachment.get("author_name") or "", text))
        elif attachment.keys() <= {"id", "blocks", "fallback"}:  # a table that the sender pasted
            previews.append(text)
        else:
            previews.append(_quoting.previewed(text))
    links = (
        f"[A link to the file {file.get('name', '')}: {file.get('url_private', '')}]"
        for file in _all_files(message)
        if file.get("is_external")  # such as a Google document
    )
    return _quoting.paragraphs(*forwards, _plain(own_text(message)), *previews, *links)


def files_of(message: Json) -> list[Json]:
    """Those that Slack keeps."""
    return [file for file in _all_files(message) if not file.get("is_external")]


def _all_files(message: Json) -> list[Json]:
    holders = [message, *(message.get("attachments") or ())]
    return [file for holder in holders for file in holder.get("files") or ()]


def _plain(mrkdwn: str) -> str:
    def link(found: re.Match[str]) -> str:
        url, words = found[1], found[2] or ""
        return f"{words} ({url})" if words not in url else url

    return html.unescape(
        re.sub(r"<((?:https?|mailto|tel):[^|<>]*)(?:\|([^<>]*))?>", link, mrkdwn)
    ).strip()
