"""A page's readable part as Markdown.

Libraries that extract an article drop whole sections of reference pages, and bring in lxml.
"""

import contextlib
import re
from html.parser import HTMLParser
from urllib.parse import urljoin

from gofer.tools._markdown_layout import Given, Lists, Tables

_UNREAD = {"script", "style", "noscript", "template", "svg", "nav", "footer", "select", "iframe"}
_BLOCKS = {"p", "table", "blockquote", "section", "article", "main", "header", "dl", "figure", "hr"}
_LINES = {"div", "br", "dt", "dd", "summary", "caption"}
_MARKS = {"b": "**", "strong": "**", "i": "*", "em": "*", "code": "`"}
_STRUCK = ("del", "s", "strike")
_MARKS |= dict.fromkeys(_STRUCK, "~~")
_MENUS = ("navigation", "menu", "menubar", "search", "dialog", "contentinfo")
_HEADINGS = {f"h{level}": "#" * level for level in range(1, 7)} | {"title": "#"}
Attributes = list[tuple[str, str | None]]


def to_markdown(html: str, url: str = "") -> str:
    page = _Page(url)
    feed(page, html)
    page.finish()
    parts = "".join(page.parts).split("\0")  # every second one is preformatted
    for index in range(0, len(parts), 2):
        lines = [line.rstrip() for line in parts[index].split("\n")]
        parts[index] = re.sub(r"\n{3,}", "\n\n", "\n".join(lines))
    return "".join(parts).strip()


def feed(parser: HTMLParser, html: str) -> None:
    # Not closed: on tags that never end, closing takes quadratic time in some versions of Python.
    with contextlib.suppress(AssertionError, ValueError):  # its ways to refuse a page's rest
        parser.feed(html.replace("\0", "").replace("<![", "<!-[") + "<br>")


class _Page(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.parts: list[str] = ["\n"]
        self._url = url
        self._unread: list[str] = []
        self._lists, self._tables = Lists(self.parts), Tables(self.parts)
        self._link = ""
        self._in_pre = False

    def finish(self) -> None:
        """End what the page has left open."""
        while self._lists.open:
            self._lists.end()
        self._tables.end_row()

    def handle_starttag(self, tag: str, attrs: Attributes) -> None:
        given = dict(attrs)
        if tag == "main" and self._unread[:1] != ["template"]:  # a menu may never have been closed
            self._unread.clear()
        if self._unread:
            self._unread += [tag] * (self._unread[0] == tag)
        elif tag in _UNREAD or (tag in ("div", "ul") and given.get("role") in _MENUS):
            self._unread.append(tag)
        elif self._in_pre and tag in _STRUCK:
            self._add("~~")
        elif self._in_pre:
            self._add("\n" * (tag == "br" or (tag == "div" and self.parts[-1][-1] != "\n")))
        elif tag == "base":
            self._url = self._address(given.get("href") or "") or self._url
        elif tag == "pre":
            self._in_pre = True
            self.parts.append("\n\n\0```\n")
        elif tag == "a":
            self.handle_endtag("a")
            self._link = self._address(given.get("href") or "")
            self._add("[" * bool(self._link))
        elif tag == "img":
            self._add(f"[image: {alt}]" if (alt := given.get("alt")) else "")
        else:
            self._add(self._opening(tag, given))

    def handle_endtag(self, tag: str) -> None:
        if self._unread:
            del self._unread[len(self._unread) - (self._unread[0] == tag) :]
        elif self._in_pre and tag in _STRUCK:
            self._add("~~")
        elif self._in_pre:
            self._in_pre = tag != "pre"
            self._add("" if self._in_pre else "\n" * (self.parts[-1][-1] != "\n") + "```\0\n\n")
        elif tag == "a" and self._link:
            if self.parts[-1] == "[":
                self.parts.pop()
            else:
                self._add(f"]({self._link})")
            self._link = ""
        elif tag in ("ul", "ol"):
            self._lists.end()
            self._add("" if self._lists.open else "\n\n")
        elif tag == "tr":
            self._tables.end_row()
        elif tag in ("thead", "tbody", "tfoot"):
            self._tables.end_section()
        elif tag == "table":
            self._tables.end()
            self._add(self._gap(tag))
        elif self.parts[-1] == _MARKS.get(tag):  # an icon
            self.parts.pop()
        else:
            self._add(self._gap(tag) or _MARKS.get(tag, ""))

    def handle_data(self, data: str) -> None:
        if self._in_pre and not self._unread:
            self._add(data.removeprefix("\n") if self.parts[-1].endswith("\0```\n") else data)
        elif not self._unread:
            text = re.sub(r"\s+", " ", data.replace("|", "\\|") if self._tables.in_row else data)
            self._add(text.lstrip() if self.parts[-1].endswith(("\n", " ")) else text)

    def _opening(self, tag: str, given: Given) -> str:
        if tag in _HEADINGS and not self._link:
            return f"\n\n{_HEADINGS[tag]} "
        if tag == "sup":
            return "^"
        if tag in ("ul", "ol"):
            self._lists.start(tag, given)
        elif tag == "li":
            self._lists.item(given)
        elif tag == "table":
            self._tables.start()
        elif tag == "tr":
            self._tables.start_row()
        elif tag in ("td", "th"):
            self._tables.start_cell(given)
        return self._gap(tag) or _MARKS.get(tag, "")

    def _gap(self, tag: str) -> str:
        gap = "\n\n" if tag in _BLOCKS or tag in _HEADINGS else "\n" * (tag in _LINES)
        inline = self._tables.in_row or self._link or self._lists.open
        return " " * (not self.parts[-1].endswith((" ", "["))) if gap and inline else gap

    def _add(self, text: str) -> None:
        if text:
            self.parts.append(text)

    def _address(self, href: str) -> str:
        with contextlib.suppress(ValueError):
            if href[:1] not in "#" and (full := urljoin(self._url, href)).startswith("http"):
                return full[:500]
        return ""
