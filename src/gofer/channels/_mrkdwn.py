"""Markdown as Slack's mrkdwn, in which nothing can ping anyone."""

import html
import re

from gofer.channels._split import blocks

_INLINE = re.compile(
    r"(?P<code>`[^`\n]+`)"
    r"|!?\[(?P<label>[^\[\]\n]*)\]\((?P<url>(?:https?://|mailto:)(?:[^\s()|]|\([^\s()|]*\))+)\)"
    r"|(?P<bare>https?://\S*[^\s*~_])"
    r"|\*\*\*(?P<both>[^*\n]+)\*\*\*"
    r"|\*\*(?P<bold>[^\s*](?:[^*\n]|\*(?!\*))*)\*\*"
    r"|(?<![\w*])\*(?P<italic>[^\s*][^*\n]*)(?<!\s)\*(?![\w*])"
    r"|~~(?P<strike>[^~\n]+)~~"
)
_MARKS = {"both": "*_", "bold": "*", "italic": "_", "strike": "~"}
_TABLE = re.compile(r"(^\|.*\|[ \t]*\n\|[-:| ]+\|[ \t]*(?:\n\|.*)*)", re.M)


def escape(text: str) -> str:
    return html.escape(text, quote=False)


def render(markdown: str) -> str:
    pieces, start = [], 0
    for block in blocks(markdown):
        code = markdown[block.code : block.code_end].removesuffix("\n")
        pieces += [_prose(markdown[start : block.start]), _code(code), "\n"]
        start = block.end
    return "".join([*pieces, _prose(markdown[start:])]).rstrip()


def _code(text: str) -> str:
    return "```\n" + re.sub(r"`(?=``)", "`\u200b", escape(text)) + "\n```"


def _prose(text: str) -> str:
    pieces = _TABLE.split(text)  # mrkdwn has no tables
    return "".join(_code(p) if index % 2 else _lines(p) for index, p in enumerate(pieces))


def _lines(text: str) -> str:
    text = re.sub(r"(?m)^&gt;", ">", escape(text))
    text = re.sub(r"(?m)^( *)[-*+] ", r"\1• ", text)
    text = re.sub(r"(?m)^#{1,6} +(\S.*)", lambda m: f"**{m[1].replace('**', '').strip()}**", text)
    return _INLINE.sub(_span, text)


def _span(found: re.Match[str]) -> str:
    if found["url"]:
        return f"<{found['url']}|{found['label'] or found['url']}>"
    if marks := _MARKS.get(kind := found.lastgroup or ""):
        return marks + _INLINE.sub(_emphasised, found[kind]) + marks[::-1]
    text = found.string
    underscored = text.endswith("_", 0, found.start()) and text.startswith("_", found.end())
    return _enclosed(found[0]) if found["bare"] and underscored else found[0]


def _emphasised(found: re.Match[str]) -> str:
    return _enclosed(found[0]) if found["bare"] else _span(found)


def _enclosed(bare: str) -> str:
    """Slack would take an emphasis mark that touches a bare address into the link."""
    url = bare.rstrip(".,:!?")
    return f"<{url.replace('|', '%7C')}>{bare[len(url) :]}"
