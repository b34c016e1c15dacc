"""Sentry: issues and their stack traces."""

import re
from typing import Any

from gofer._config.settings import variable
from gofer.errors import UsageError
from gofer.services import Call, Response, Service, action
from gofer.services._tools import Limit, pick

__all__ = ["Sentry"]

_FRAMES = 30


class Sentry(Service):
    """A client for Sentry's issues and their stack traces.

    Call its methods, or give `Sentry().tools()` to an agent.
    """

    NAME, BASE_URL, PREFIX = "sentry", "https://sentry.io", "/api/0"
    AUTH_NAME = "sentry_token"
    DOCS_URL = "https://docs.sentry.io/api/"
    DESCRIPTION = (
        "Sentry groups an application's errors into issues; an event is one occurrence. Give an "
        "issue by its number, its short id (SHOP-1A) or its address. Name the organization only if "
        "a tool asks for it. Paths of the API end with a slash."
    )
    GUIDANCE = {
        400: "Correct what is named. A search looks like: is:unresolved project:shop level:error",
        403: "The token needs the scopes org:read and event:read, and event:write to resolve. "
        "An organization token, made for CI, cannot read issues: use a personal one.",
        404: "Check the organization, the id and the final slash. An organization in the EU needs "
        'base_url = "https://de.sentry.io" under [tools.sentry].',
    }

    def next_page(self, call: Call, response: Response) -> Call | None:
        """There is always a next link, even after the last page."""
        link = response.link("next")
        return call.following(link["url"]) if link.get("results") == "true" else None

    @action("read")
    async def list_issues(
        self, query: str = "is:unresolved", limit: Limit = 20, organization: str = ""
    ) -> list[dict[str, Any]]:
        """Issues, the last seen first.

        Args:
            query: In Sentry's syntax, such as: is:unresolved project:shop lastSeen:-24h
        """
        # Without project=-1, only the projects of the token's own teams are searched.
        search = {"query": query, "project": -1, "sort": "date", "limit": min(limit, 100)}
        call = Call("GET", f"{await self._organization(organization)}/issues/", search)
        return [_summary(issue) async for issue in self.items(call, limit=limit)]

    @action("read")
    async def read_issue(self, issue: str, organization: str = "") -> str:
        """An issue with the stack trace of its latest event."""
        path = await self._issue(issue, organization)
        found = await self.request("GET", path)
        event = await self.request("GET", f"{path}events/latest/")
        lines = [f"{name}: {value}" for name, value in _summary(found).items()]
        tags = ", ".join(f"{tag['key']}={tag['value']}" for tag in event.get("tags") or ())
        lines += [f"tags: {tags}"] if tags else []
        for entry in event.get("entries") or ():
            lines += _entry(entry["type"], entry.get("data") or {})
        return "\n".join(lines)

    @action("idempotent")
    async def resolve_issue(self, issue: str, organization: str = "") -> dict[str, Any]:
        """Mark an issue as resolved."""
        path = await self._issue(issue, organization)
        return pick(await self.request("PUT", path, body={"status": "resolved"}), "status")

    async def _organization(self, slug: str) -> str:
        if not (slug := slug or variable("SENTRY_ORG") or ""):
            slugs = [found["slug"] async for found in self.items("/organizations/", limit=50)]
            if len(slugs) != 1:
                choice = ", ".join(slugs) or "none"
                raise UsageError(
                    f"Name the organization, or set SENTRY_ORG. The token sees: {choice}."
                )
            slug = slugs[0]
        return self.path("/organizations/{}", slug)

    async def _issue(self, issue: str, organization: str) -> str:
        if address := re.search(r"/issues/([\w-]+)", issue):
            owner = re.search(
                r"/organizations/([\w-]+)|//(?!us\.|de\.)([\w-]+)\.sentry\.io/", issue
            )
            issue, organization = (
                address[1],
                organization or (owner[1] or owner[2] if owner else ""),
            )
        start = await self._organization(organization)
        if not issue.strip().isdecimal():
            found = await self.request("GET", start + self.path("/shortids/{}/", issue.upper()))
            issue = found["groupId"]
        return start + self.path("/issues/{}/", issue)


def _summary(issue: dict[str, Any]) -> dict[str, Any]:
    facts = "title", "culprit", "level", "status", "count", "userCount", "firstSeen", "lastSeen"
    return pick(issue, *facts, id="shortId", project="project.slug", url="permalink")


def _entry(kind: str, data: dict[str, Any]) -> list[str]:
    """Local variables, cookies and request bodies are left out: they hold people's data."""
    if kind == "message":
        return [f"message: {data.get('formatted')}"]
    if kind == "request":
        return [f"request: {data.get('method') or ''} {data.get('url')}"]
    if kind == "stacktrace":
        return ["", *_trace(data)]
    lines = []
    # A lone exception may come as "value", and a list may have gaps.
    for value in filter(None, data.get("values") or [data.get("value")]):
        if kind == "exception":
            error = ": ".join(str(part) for part in pick(value, "type", "value").values())
            lines += ["", *_trace(value.get("stacktrace")), error]
        elif kind == "threads" and (value.get("crashed") or value.get("current")):
            lines += ["", *_trace(value.get("stacktrace"))]
    return lines


def _trace(stacktrace: dict[str, Any] | None) -> list[str]:
    frames = (stacktrace or {}).get("frames") or []
    # A framework's frames can push the application's own out of the last few.
    own = [n for n, frame in enumerate(frames) if frame.get("inApp")][-_FRAMES:]
    kept = sorted({*own, *range(len(frames))[-(5 if own else _FRAMES) :]})
    lines = [f"Stack, most recent call last ({len(kept)} of {len(frames)} frames):"] if kept else []
    for frame in (frames[n] for n in kept):
        place = f"{frame.get('filename') or frame.get('module')}:{frame.get('lineNo')}"
        lines.append(f"  {place} in {frame.get('function')}")
        code = [
            text for number, text in frame.get("context") or () if number == frame.get("lineNo")
        ]
        lines += [f"    {text.strip()[:200]}" for text in code if text]
    return lines


_TOOLS = Sentry().tools()
