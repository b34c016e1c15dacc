"""Honeybadger: faults and their notices."""

from base64 import b64encode
from typing import Any, Literal

from gofer._secrets import remember
from gofer.services import Call, Response, Service, action
from gofer.services._tools import Limit, pick

__all__ = ["Honeybadger"]

_PAGE, _FRAMES = 25, 30


class Honeybadger(Service):
    """A client for Honeybadger's projects, faults and notices.

    Call its methods, or give `Honeybadger().tools()` to an agent.
    """

    NAME, BASE_URL, PREFIX = "honeybadger", "https://app.honeybadger.io", "/v2"
    AUTH_NAME = "honeybadger_token"
    DOCS_URL = "https://docs.honeybadger.io/api/"
    DESCRIPTION = (
        "Honeybadger groups a project's errors into faults; a notice is one occurrence. Projects "
        "and faults are known by their numbers. It allows 360 requests an hour, so ask for little."
    )
    GUIDANCE = {
        **dict.fromkeys(
            (401, 403),
            "Use the personal token from your user settings, not a project's API key. An account "
            'in the EU needs base_url = "https://eu-app.honeybadger.io" under [tools.honeybadger].',
        ),
        404: "Check the numbers, and that the token's owner is a member of the project.",
    }

    def headers(self, token: str) -> dict[str, str]:
        remember(basic := b64encode(f"{token}:".encode()).decode(), lasting=False)
        return {"Authorization": f"Basic {basic}", "Accept": "application/json"}

    def next_page(self, call: Call, response: Response) -> Call | None:
        link = pick(response.data, next="links.next").get("next")
        return call.following(link) if response.get("results") else None

    @action("read")
    async def list_projects(self) -> list[dict[str, Any]]:
        """The projects, with their numbers."""
        projects = self.items("/projects", "results")
        return [pick(project, "id", "name", "unresolved_fault_count") async for project in projects]

    @action("read")
    async def list_faults(
        self,
        project: int,
        query: str = "-is:resolved -is:ignored",
        order: Literal["recent", "frequent"] = "recent",
        limit: Limit = _PAGE,
    ) -> list[dict[str, Any]]:
        """A project's faults.

        Args:
            query: In Honeybadger's syntax, such as: -is:resolved environment:production
        """
        search = {"q": query, "order": order, "limit": min(limit, _PAGE)}
        call = Call("GET", self.path("/projects/{}/faults", project), search)
        facts = "id", "klass", "message", "environment", "resolved", "notices_count", "url"
        faults = self.items(call, "results", limit=limit)
        return [pick(fault, *facts, "last_notice_at") async for fault in faults]

    @action("read")
    async def read_notices(self, project: int, fault: int, limit: Limit = 1) -> list[Any]:
        """A fault's latest occurrences, with their backtraces."""
        path = self.path("/projects/{}/faults/{}/notices", project, fault)
        call = Call("GET", path, {"limit": min(limit, _PAGE)})
        return [_notice(notice) async for notice in self.items(call, "results", limit=limit)]

    @action("idempotent")
    async def resolve_fault(self, project: int, fault: int) -> str:
        """Mark a fault as resolved."""
        path = self.path("/projects/{}/faults/{}", project, fault)
        await self.request("PUT", path, body={"fault": {"resolved": True}})
        return f"Fault {fault} is resolved."


def _notice(notice: dict[str, Any]) -> dict[str, Any]:
    """Cookies, the session and parameters are left out: they hold people's data."""
    frames = notice.get("application_trace") or notice.get("backtrace") or []
    trace = [f"{f.get('file')}:{f.get('number')} in {f.get('method')}" for f in frames[:_FRAMES]]
    places = {"request": "request.url", "revision": "environment.revision"}
    return pick(notice, "created_at", "message", "url", **places) | {"backtrace": trace}


_TOOLS = Honeybadger().tools()
