"""Notion: pages and data sources."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

from gofer.errors import UsageError
from gofer.services import Call, Response, Service, ServiceError, action
from gofer.services._notion_blocks import Block, batches, rich_text
from gofer.services._tools import Limit, given, pick

__all__ = ["Notion"]

T = TypeVar("T")


class Notion(Service):
    """A client for Notion's pages and tables.

    Call its methods, or give `Notion().tools()` to an agent.
    """

    NAME, BASE_URL, PREFIX = "notion", "https://api.notion.com", "/v1"
    AUTH_NAME = "notion_token"
    DOCS_URL = "https://developers.notion.com/reference"
    DESCRIPTION = (
        "Notion holds pages, and data sources: the tables of a database, whose rows are pages. "
        "Give either by its id or address. You see only what has been shared with this "
        "integration."
    )
    GUIDANCE = {
        "object_not_found": "Most often it is not shared with the integration: open it in Notion "
        "and add the integration under ••• > Connections. notion_search finds what is shared.",
        "restricted_resource": "Turn on that capability in the integration's settings.",
        "validation_error": "Correct what is named. For a data source's property names and types, "
        "request GET /data_sources/ID.",
        "conflict_error": "Someone changed it at the same time, and nothing was saved. Try again.",
    }

    def headers(self, token: str) -> dict[str, str]:
        return super().headers(token) | {"Notion-Version": "2026-03-11"}

    def only_reads(self, call: Call) -> bool:
        asks = re.fullmatch(r"/?(v1/)?(search|data_sources/[\w-]+/query)", call.path)
        return super().only_reads(call) or (call.method == "POST" and asks is not None)

    def is_rate_limit(self, response: Response) -> bool:
        return response.status == 429 or response.get("code") == "service_overload"

    def next_page(self, call: Call, response: Response) -> Call | None:
        if not response.get("has_more") or not response.get("next_cursor"):
            return None
        cursor = {"start_cursor": response.get("next_cursor")}
        if call.method == "GET":
            return call.replace(query={**call.query, **cursor})
        return call.replace(body={**(call.body or {}), **cursor})

    @action("read")
    async def search(self, query: str = "", limit: Limit = 20) -> list[dict[str, Any]]:
        """Find pages and data sources by their titles."""
        call = Call("POST", "/search", body={"query": query, "page_size": min(limit, 100)})
        return [
            pick(item, "id", "url", kind="object") | {"title": _title(item)}
            async for item in self.items(call, "results", limit=limit)
        ]

    @action("read")
    async def read_page(self, page: str) -> str:
        """A page's properties and content, as Markdown."""
        path = f"/pages/{_id(page)}"
        found = await self.request("GET", path)
        content = await self.request("GET", f"{path}/markdown")
        title = _title(found)
        facts = [f"{name}: {value}" for name, value in _properties(found).items() if value != title]
        parts = [f"# {title}", "\n".join([found["url"], *facts]), content["markdown"]]
        if missing := content.get("unknown_block_ids"):
            parts.append(f"(Not shown; request GET /pages/ID/markdown for: {', '.join(missing)})")
        return "\n\n".join(parts)

    @action("read")
    async def query(
        self,
        data_source: str,
        filter: dict[str, Any] | None = None,
        sorts: list[dict[str, str]] | None = None,
        limit: Limit = 50,
    ) -> list[dict[str, Any]]:
        """The rows of a table, given as a data source or as its database.

        Args:
            filter: Such as {"property": "Status", "status": {"equals": "Done"}}
            sorts: Such as [{"property": "Due", "direction": "ascending"}]
        """
        body = given(filter=filter or None, sorts=sorts or None, page_size=min(limit, 100))

        async def rows(source: str) -> list[dict[str, Any]]:
            call = Call("POST", f"/data_sources/{source}/query", body=body)
            found = self.items(call, "results", limit=limit)
            return [{"id": row["id"], "properties": _properties(row)} async for row in found]

        return await self._in_table(data_source, rows)

    @action()
    async def create_page(
        self,
        parent: str,
        title: str,
        markdown: str = "",
        parent_kind: Literal["page", "data_source"] = "page",
        properties: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Make a page under a page, or a row in a data source.

        Args:
            properties: A row's other values, such as {"Status": {"status": {"name": "Done"}}}
        """
        first, *rest = batches(markdown) or [[]]
        body = {
            # Whatever the title's column is called, its id is "title".
            "properties": {**(properties or {}), "title": {"title": rich_text(title)}},
            "children": first,
        }

        async def create(place: str) -> Any:
            under = {"parent": {f"{parent_kind}_id": place}}
            return await self.request("POST", "/pages", body=under | body)

        page = await (
            create(_id(parent)) if parent_kind == "page" else self._in_table(parent, create)
        )
        await self._add(page["id"], rest, f"The page {page['url']} was made. ", len(first))
        return pick(page, "id", "url")

    @action()
    async def append(self, page: str, markdown: str) -> str:
        """Add to the end of a page."""
        return f"Added {await self._add(_id(page), batches(markdown))} blocks."

    async def _in_table(self, table: str, use: Callable[[str], Awaitable[T]]) -> T:
        """Call `use` with a data source's id. A table's address holds that of its database."""
        table = table.partition("?")[0]  # the query names a view, or a row that is open in it
        try:
            return await use(_id(table))
        except ServiceError as error:
            if error.code not in ("object_not_found", "validation_error"):
                raise
            try:
                sources = (await self.request("GET", f"/databases/{_id(table)}"))["data_sources"]
            except ServiceError:
                raise error from None  # it is no database either
        if len(sources) != 1:
            choice = ", ".join(f"{source['name']} ({source['id']})" for source in sources)
            raise UsageError(
                f"This database has {len(sources)} data sources. Give the id of one: {choice}."
                if sources
                else "This database has no data source of its own. Give the table that it shows."
            )
        return await use(sources[0]["id"])

    async def _add(self, page: str, rest: list[list[Block]], note: str = "", done: int = 0) -> int:
        for batch in rest:
            try:
                await self.request("PATCH", f"/blocks/{page}/children", body={"children": batch})
            except ServiceError as error:
                if not done:
                    raise
                text = f"{note}The first {done} blocks were written: append only the rest. {error}"
                raise ServiceError(text, status=error.status, code=error.code) from None
            done += len(batch)
        return done


def _id(text: str) -> str:
    """From an id or an address. In a row's address, `p` is the row and `v` only the view."""
    row = re.search(r"[?&]p=([\da-f]{32})", text)
    bare = (
        row[1] if row else re.split(r"[?#]", text.strip())[0].rstrip("/").replace("-", "").lower()
    )
    if not (
        found := re.fullmatch(r"([\da-f]{8})" + r"([\da-f]{4})" * 3 + r"([\da-f]{12})", bare[-32:])
    ):
        raise UsageError(f'"{text[:100]}" is no Notion id or address. notion_search finds ids.')
    return "-".join(found.groups())


def _title(item: dict[str, Any]) -> str:
    titles = (p["title"] for p in item.get("properties", {}).values() if p.get("type") == "title")
    return str(_plain(item.get("title") or next(titles, None)) or "Untitled")


def _properties(page: dict[str, Any]) -> dict[str, Any]:
    return {
        name: plain
        for name, value in page.get("properties", {}).items()
        if (plain := _plain(value)) not in (None, "", [], {})
    }


def _plain(value: Any) -> Any:
    """A property's value without its wrapping."""
    if isinstance(value, list):
        if value and all(isinstance(item, dict) and "plain_text" in item for item in value):
            return "".join(item["plain_text"] for item in value)
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "start" in value:
        return " to ".join(filter(None, (value["start"], value.get("end"))))
    if value.get("name"):
        return value["name"]
    if value.get("type") in value:
        return _plain(value[value["type"]])
    return value.get("id") or pick(value, *value)


_TOOLS = Notion().tools()
