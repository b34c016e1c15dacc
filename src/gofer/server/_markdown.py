"""Markdown as trees from which the page builds its nodes, so that it never parses any HTML.

A tree is a string, or a list of a tag, its attributes and its children.
"""

import re
import time
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from pygments import token as kinds  # type: ignore[import-untyped]
from pygments.lexer import Lexer  # type: ignore[import-untyped]
from pygments.lexers import get_lexer_by_name  # type: ignore[import-untyped]
from pygments.util import ClassNotFound  # type: ignore[import-untyped]

from gofer.server._bodies import Parsed

Tree = str | list[Any]
_MAX_HIGHLIGHTED = 30_000
_HIGHLIGHT_SECONDS = 0.5
_MAX_NESTING = 40
_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
# A bare address ends at CJK punctuation, which no space follows.
_ADDRESS = re.compile(
    r"(?<![A-Za-z0-9])(?:https?://|www\.)\w[^\s<>\u2018-\u201f\u2026\u3000-\u303f\uff00-\uffef]*"
)
_TASKS = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}
_TAGS = {"h1": "h2", "h2": "h3", "h3": "h4", "h4": "h5", "h5": "h6", "s": "del"}  # h1 is the page's
_STYLES = [
    (kinds.Comment, "comment"),
    (kinds.Keyword, "keyword"),
    (kinds.Operator.Word, "keyword"),
    (kinds.String, "string"),
    (kinds.Number, "number"),
    (kinds.Name.Function, "name"),
    (kinds.Name.Class, "name"),
    (kinds.Name.Builtin, "name"),
    (kinds.Name.Tag, "name"),
    (kinds.Generic.Inserted, "added"),
    (kinds.Generic.Deleted, "removed"),
]


def _line_break(state: StateInline, silent: bool) -> bool:
    """`<br>` is the one tag that is obeyed: a table's cell has no other way to break a line."""
    if not (found := _BREAK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("hardbreak", "br", 0)
    state.pos = found.end()
    return True


_PARSER = MarkdownIt("js-default", {"maxNesting": _MAX_NESTING})
_PARSER.inline.ruler.before("html_inline", "line_break", _line_break)


def parse(text: str) -> Parsed:
    """CommonMark with GitHub's tables, task lists, strikethrough and bare links."""
    tokens = _PARSER.parse(text)
    if any(token.level >= _MAX_NESTING - 1 for token in tokens):  # the parser drops what is deeper
        return Parsed([["p", {}, text]], [0])
    lines = [token.map[0] for token in tokens if token.level == 0 and token.map]
    return Parsed(_trees(tokens), lines)


def _trees(tokens: list[Token]) -> list[Tree]:
    open_nodes: list[list[Any]] = [[]]
    links = 0
    for token in tokens:
        links += token.nesting if token.tag == "a" else 0
        if token.nesting > 0:
            # Emphasis has no limit of the parser's; past ours, its text joins the node above.
            fits = len(open_nodes) <= _MAX_NESTING
            if fits:
                open_nodes[-1].append([_TAGS.get(token.tag, token.tag), _attributes(token)])
            open_nodes.append(open_nodes[-1][-1] if fits else open_nodes[-1])
        elif token.nesting < 0:
            if (closed := open_nodes.pop())[0] == "li":
                _mark_task(closed)
        else:
            open_nodes[-1] += _leaves(token, in_link=links > 0)
    return open_nodes[0]


def _attributes(token: Token) -> dict[str, Any]:
    if token.tag in ("th", "td") and token.attrs:
        return {"style": str(token.attrs["style"]).removeprefix("text-align:")}
    return {key: value for key, value in token.attrs.items() if key in ("href", "start")}


def _leaves(token: Token, in_link: bool) -> list[Tree]:
    match token.type:
        case "inline":
            return _trees(token.children or [])
        case "fence" | "code_block":
            language, code = "".join(token.info.split()[:1])[:40], token.content.removesuffix("\n")
            return [["code", {"language": language}, *_highlighted(code, language)]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "image":  # loading it would tell its owner who is reading
            label = f"Image: {token.content}" if token.content else "Image"
            return [label if in_link else ["a", {"href": token.attrs["src"]}, label]]
        case "softbreak":
            return ["\n"]
        case "hardbreak" | "hr":
            return [[token.tag, {}]]
    return [token.content] if in_link else _with_links(token.content)


def _mark_task(item: list[Any]) -> None:
    match item:
        case [_, _, ["p", _, str(text), *_] as first, *_] if text[:4] in _TASKS:
            first[2] = _TASKS[text[:4]] + text[4:]


def _with_links(text: str) -> list[Tree]:
    trees: list[Tree] = []
    position = 0
    for found in _ADDRESS.finditer(text):
        address = _without_punctuation(found[0])
        href = f"https://{address}" if address.startswith("www.") else address
        trees += [text[position : found.start()], ["a", {"href": href}, address]]
        position = found.start() + len(address)
    return [tree for tree in (*trees, text[position:]) if tree]


def _without_punctuation(address: str) -> str:
    """The sentence's marks are no part of an address, but a bracket that it opened is."""
    end, unopened = len(address), address.count(")") - address.count("(")
    while address[end - 1] in ".,:;!?*_~'\"]،؛؟" or (address[end - 1] == ")" and unopened > 0):
        unopened -= address[end - 1] == ")"
        end -= 1
    return address[:end]


def _highlighted(code: str, language: str) -> list[Tree]:
    if len(code) > _MAX_HIGHLIGHTED or not (lexer := _lexer(language.lower())):
        return [code] if code else []
    pieces, deadline = [], time.thread_time() + _HIGHLIGHT_SECONDS
    for kind, text in lexer.get_tokens(code + "\n"):
        pieces.append((_style(kind), text))
        if time.thread_time() > deadline:  # some lexers take seconds over an unclosed string
            return [code]
    runs = [(style, "".join(t for _, t in run)) for style, run in groupby(pieces, itemgetter(0))]
    if "".join(text for _, text in runs) != code + "\n":  # Copy must give exactly the code
        return [code]
    runs[-1] = runs[-1][0], runs[-1][1][:-1]
    return [["span", {"style": style}, text] if style else text for style, text in runs if text]


@lru_cache(256)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False) if language else None
    except ClassNotFound:
        return None


@lru_cache(256)
def _style(kind: Any) -> str:
    return next((style for family, style in _STYLES if kind in family), "")
