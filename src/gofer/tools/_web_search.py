"""`web_search`: Brave with a key, SearXNG with an address, else DuckDuckGo."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from html.parser import HTMLParser
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import parse_qs, urlencode

from msgspec import Meta, Struct

from gofer import Context, GoferError, Tool, credentials
from gofer._config.settings import variable
from gofer._util.threads import in_thread
from gofer.errors import UsageError
from gofer.tools._common import TEXT, arguments, options
from gofer.tools._markdown import Attributes, feed, to_markdown
from gofer.tools._web import WebOptions, WebResponse, parse_url, request

if TYPE_CHECKING:
    from yarl import URL

Hit = list[str]  # title, address, snippet
_BRAVE_CHARACTERS, _BRAVE_WORDS = 400, 50
_LONGEST_WAIT = 30  # seconds that one search may spend waiting for a rate limit
_ENDPOINTS = {
    "brave": "https://api.search.brave.com/res/v1/web/search",
    "duckduckgo": "https://html.duckduckgo.com/html/",
}
_ADVICE = {
    "brave": "Check BRAVE_API_KEY and its quota.",
    "searxng": 'Its settings.yml must list "json" under search.formats.',
    "duckduckgo": "It limits programs. Try later, or set BRAVE_API_KEY or SEARXNG_URL.",
}


class SearchOptions(Struct, forbid_unknown_fields=True):
    engine: Literal["brave", "searxng", "duckduckgo"] | None = None
    url: str | None = None
    results: Annotated[int, Meta(ge=1, le=20)] = 8


class WebSearch(Tool):
    name = "web_search"
    description = "Search the web."
    input_schema = arguments({"query": TEXT})
    effect = "read"

    async def execute(self, input: dict[str, Any], context: Context) -> str:
        given = options(self.name, context, SearchOptions)
        engine, url = await _engine(given)
        query, sent = {"q": input["query"].encode(errors="replace")[:2000]}, {}
        if engine == "brave":
            _check_brave_query(input["query"])
            key = await credentials.require("brave_api_key")
            sent = {"x-subscription-token": key, "accept": "application/json"}
            query["count"] = str(given.results)
        elif engine == "searxng":
            url = f"{url.rstrip('/').removesuffix('/search')}/search"
            query["format"] = "json"
        host = parse_url(url).raw_host or ""

        async def headers(hop: "URL") -> dict[str, str]:
            return sent if hop.origin() == parse_url(url).origin() else {}

        # The user chose this address, so it may be private.
        response = await _within_rate_limit(
            lambda: request("GET", f"{url}?{urlencode(query)}", WebOptions([host]), headers)
        )
        if response.status != 200 or (hits := await in_thread(_hits, engine, response)) is None:
            raise GoferError(f"{host} gave no results (HTTP {response.status}). {_ADVICE[engine]}")
        found = [f"{t[:200]}\n{u[:1000]}\n{s[:500]}".strip() for t, u, s in hits[: given.results]]
        return "\n\n".join(found) or "No results."


def _check_brave_query(query: str) -> None:
    """Brave would refuse it with the same status as a wrong key."""
    if len(query) > _BRAVE_CHARACTERS or len(query.split()) > _BRAVE_WORDS:
        raise GoferError(
            f"A query may have at most {_BRAVE_CHARACTERS} characters and {_BRAVE_WORDS} words. "
            "Search for its key words."
        )


async def _within_rate_limit(search: Callable[[], Awaitable[WebResponse]]) -> WebResponse:
    """Search again after a short limit, which the searches of one reply meet together."""
    deadline = time.monotonic() + _LONGEST_WAIT
    while (response := await search()).status == 429 and (wait := _wait_asked(response)):
        if time.monotonic() + wait > deadline:
            raise GoferError(f"The search engine's rate limit is spent. Try again in {wait:,} s.")
        await asyncio.sleep(wait)
    return response


def _wait_asked(response: WebResponse) -> int | None:
    """Seconds from Retry-After, or from Brave's lists of limits: per second, then per month."""

    def numbers(header: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d{1,12}", response.headers.get(header, ""))]

    if response.headers.get("retry-after", "").isdecimal():
        return max(numbers("retry-after")[0], 1)
    limits, left, resets = (numbers(f"x-ratelimit-{n}") for n in ("limit", "remaining", "reset"))
    # A plan with no monthly limit gives 0 for both that limit and what remains of it.
    spent = [
        reset for limit, n, reset in zip(limits, left, resets, strict=False) if limit and not n
    ]
    return max(*(spent or resets[:1]), 1) if resets else None


async def _engine(given: SearchOptions) -> tuple[str, str]:
    engine, searxng = given.engine, given.url or variable("SEARXNG_URL")
    if engine is None and searxng:
        engine = "searxng"
    elif engine is None:
        engine = "brave" if await credentials.find("brave_api_key") else "duckduckgo"
    if not (url := given.url or _ENDPOINTS.get(engine) or searxng):
        raise UsageError("SearXNG needs an address. Set url under [tools.web_search].")
    return engine, url


def _hits(engine: str, response: WebResponse) -> list[Hit] | None:
    if engine == "duckduckgo":
        feed(page := _DuckDuckGo(), text := response.text or "")
        hits = [[" ".join(field.split()) for field in hit] for hit in page.hits]
        is_challenge = not hits and "anomaly" in text
        return (
            None if is_challenge else [hit for hit in hits if "duckduckgo.com/y.js" not in hit[1]]
        )
    try:
        data = json.loads(response.body)
        if engine == "searxng":
            if not data["results"] and (failed := data.get("unresponsive_engines")):
                reasons = ", ".join(f"{name} ({why})" for name, why, *_ in failed)
                raise GoferError(
                    f"SearXNG found nothing, and these engines failed: {reasons[:500]}. "
                    "Try later, or turn on other engines in its settings.yml."
                )
            return [
                [r.get("title") or "", r["url"], r.get("content") or ""] for r in data["results"]
            ]
        rows = data.get("web", {}).get("results", [])
        return [
            [to_markdown(r["title"]), r["url"], to_markdown(r.get("description", ""))] for r in rows
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


class _DuckDuckGo(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.hits: list[Hit] = []
        self._open: tuple[str, int] | None = None  # the tag being read, and the field that it fills

    def handle_starttag(self, tag: str, attrs: Attributes) -> None:
        classes, href = ((dict(attrs).get(name) or "") for name in ("class", "href"))
        if "result__a" in classes.split():
            self.hits.append(["", parse_qs(href.partition("?")[2]).get("uddg", [href])[0], ""])
            self._open = tag, 0
        elif "result__snippet" in classes.split() and self.hits:
            self._open = tag, 2

    def handle_endtag(self, tag: str) -> None:
        if self._open and self._open[0] == tag:
            self._open = None

    def handle_data(self, data: str) -> None:
        if self._open:
            self.hits[-1][self._open[1]] += data


web_search = WebSearch()
