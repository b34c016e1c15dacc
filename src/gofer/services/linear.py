"""Linear: issues, through its GraphQL API."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from gofer._util.hints import did_you_mean
from gofer.errors import UsageError
from gofer.services import Call, Response, Service, ServiceError, action
from gofer.services._tools import Limit, given, is_query, pick
from gofer.services._wire import UNSURE

__all__ = ["Linear"]

Priority = Annotated[int, Meta(ge=0, le=4)]
_SUMMARY = "identifier title url priority state { name } assignee { name }"
_PAGE = "pageInfo { hasNextPage endCursor }"


class Linear(Service):
    """A client for Linear's issues and their comments.

    Call its methods, or give `Linear().tools()` to an agent.
    """

    NAME, BASE_URL, PREFIX = "linear", "https://api.linear.app", "/graphql"
    AUTH_NAME = "linear_api_key"
    DOCS_URL = "https://linear.app/developers/graphql"
    DESCRIPTION = (
        "Linear tracks issues. Each belongs to a team and is known as in ENG-123, where ENG is the "
        "team's key. Text is Markdown. Priority: 1 urgent, 2 high, 3 medium, 4 low, 0 none. Search "
        "before you create an issue, so as not to repeat one."
    )
    _BAD_TOKEN = ("authentication error",)
    GUIDANCE = {
        "forbidden": "Give the key that permission and that team, under Security & access.",
        "invalid input": "Check the ids. An issue of a team that the key cannot see is not found.",
        "graphql error": "Correct the query. Introspection with __type shows a type's fields.",
        "usage limit exceeded": "The workspace has reached a limit of its plan.",
        "internal error": f"Linear failed on its side. {UNSURE}",
    }

    def headers(self, token: str) -> dict[str, str]:
        """A personal key is refused with "Bearer", which only OAuth's tokens take."""
        oauth = re.fullmatch(r"lin_oauth_.*|[\da-f]{64}", token)
        return super().headers(token) if oauth else {"Authorization": token}

    def only_reads(self, call: Call) -> bool:
        return not call.query and is_query(call.body)

    def problem(self, response: Response) -> tuple[str, str] | None:
        errors = response.get("errors")
        if not errors or not isinstance(errors, list):
            return super().problem(response)
        said = [pick(e, "message", why="extensions.userPresentableMessage") for e in errors]
        text = "; ".join(str(part) for one in said for part in one.values())
        if isinstance(data := response.get("data"), dict) and any(data.values()):
            text += f". This part succeeded: {data}"
        codes = pick(errors[0], type="extensions.type", code="extensions.code")
        return str(next(iter(codes.values()), "")).lower().replace("_", " "), text

    def is_rate_limit(self, response: Response) -> bool:
        code, _ = self.problem(response) or ("", "")
        return response.status == 429 or (code == "ratelimited" and not response.get("data"))

    async def graphql(self, query: str, **variables: Any) -> Any:
        """The `data` of a query or a mutation."""
        data = (await self.send(self._any_request(query, variables))).get("data")
        if not isinstance(data, dict):
            raise ServiceError(f"{self.base_url} gave no GraphQL answer. Check base_url.")
        return data

    async def nodes(self, query: str, limit: int | None = None, **variables: Any) -> list[Any]:
        """Page through a query's one connection, which takes `$after` and gives `pageInfo`."""
        found: list[Any] = []
        while True:
            (page,) = (await self.graphql(query, **variables)).values()
            found += page["nodes"]
            more, after = page["pageInfo"]["hasNextPage"], page["pageInfo"]["endCursor"]
            if not more or after == variables.get("after") or (limit and len(found) >= limit):
                return found[:limit]
            variables["after"] = after

    @property
    def _request_builder(self) -> Callable[..., Call]:
        return self._any_request

    def _any_request(self, query: str, variables: dict[str, Any] | None = None) -> Call:
        """Send any GraphQL query or mutation, for what the other tools do not cover."""
        return Call("POST", "", body={"query": query, "variables": variables or {}})

    @action("read")
    async def search_issues(self, text: str, limit: Limit = 20) -> list[dict[str, Any]]:
        """Find issues by the words in them."""
        query = (
            "query($term: String!, $first: Int, $after: String) { searchIssues(term: $term, "
            f"first: $first, after: $after) {{ nodes {{ {_SUMMARY} }} {_PAGE} }} }}"
        )
        return list(map(_summary, await self.nodes(query, limit, term=text, first=min(limit, 50))))

    @action("read")
    async def read_issue(self, issue: str) -> dict[str, Any]:
        """An issue with its comments."""
        authors = "user { name } externalUser { name } botActor { name type userDisplayName }"
        comments = f"comments(first: 100) {{ nodes {{ body createdAt {authors} }} }}"
        fields = f"{_SUMMARY} description labels {{ nodes {{ name }} }} {comments}"
        found = await self._issue(issue, fields)
        said = sorted(found["comments"]["nodes"], key=lambda comment: comment["createdAt"])
        return {
            **_summary(found),
            **pick(found, "description", labels="labels.nodes.name"),
            "comments": [_comment(comment) for comment in said],
        }

    @action()
    async def create_issue(
        self,
        team: str,
        title: str,
        description: str | None = None,
        priority: Priority | None = None,
        assignee: str | None = None,
    ) -> dict[str, Any]:
        """Create an issue.

        Args:
            team: Its key, such as ENG, or its name.
            assignee: A name or an email address.
        """
        fields = given(title=title, description=description, priority=priority)
        fields["teamId"] = _choose("team", team, await self._all("teams", "key name"))
        query = "mutation($input: IssueCreateInput!) { issueCreate(input: $input)"
        return await self._change(query, fields | await self._assignee(assignee))

    @action("idempotent")
    async def update_issue(
        self,
        issue: str,
        title: str | None = None,
        description: str | None = None,
        state: str | None = None,
        priority: Priority | None = None,
        assignee: str | None = None,
    ) -> dict[str, Any]:
        """Change some fields of an issue.

        Args:
            state: Its name, such as In Progress or Done.
            assignee: A name or an email address, or "" for nobody.
        """
        fields = given(title=title, description=description, priority=priority)
        if state:
            found = await self._issue(issue, "team { states(first: 250) { nodes { id name } } }")
            fields["stateId"] = _choose("state", state, found["team"]["states"]["nodes"])
        query = "mutation($id: String!, $input: IssueUpdateInput!) { "
        query += "issueUpdate(id: $id, input: $input)"
        return await self._change(query, fields | await self._assignee(assignee), id=_id(issue))

    @action()
    async def comment(self, issue: str, body: str) -> dict[str, Any]:
        """Comment on an issue."""
        query = "mutation($input: CommentCreateInput!) { "
        query += "commentCreate(input: $input) { success comment { url } } }"
        fields = {"issueId": (await self._issue(issue, "id"))["id"], "body": body}
        return pick(_payload(await self.graphql(query, input=fields)), url="comment.url")

    async def _issue(self, issue: str, fields: str) -> Any:
        query = f"query($id: String!) {{ issue(id: $id) {{ {fields} }} }}"
        return (await self.graphql(query, id=_id(issue)))["issue"]

    async def _change(self, start: str, fields: dict[str, Any], **more: str) -> dict[str, Any]:
        query = f"{start} {{ success issue {{ {_SUMMARY} }} }} }}"
        return _summary(_payload(await self.graphql(query, input=fields, **more))["issue"])

    async def _all(self, kind: str, fields: str) -> list[Any]:
        listing = f"{kind}(first: 250, after: $after) {{ nodes {{ id {fields} }} {_PAGE} }}"
        return await self.nodes(f"query($after: String) {{ {listing} }}")

    async def _assignee(self, name: str | None) -> dict[str, str | None]:
        if not name:
            return {} if name is None else {"assigneeId": None}
        users = await self._all("users", "name displayName email")
        return {"assigneeId": _choose("user", name, users)}


def _id(issue: str) -> str:
    """From an id or an address."""
    address = re.search(r"/issue/([\w-]+)", issue)
    return address[1] if address else issue.strip()


def _choose(kind: str, wanted: str, options: list[dict[str, str]]) -> str:
    name = wanted.strip().casefold()
    found = [one["id"] for one in options if name in map(str.casefold, one.values())]
    if len(found) > 1:
        raise UsageError(f'More than one {kind} is called "{wanted}". Give an email address or id.')
    if not found:
        names = [one.get("key") or one["name"] for one in options[:100]]
        raise UsageError(f'Linear has no {kind} "{wanted}". {did_you_mean(wanted, names)}')
    return found[0]


def _payload(data: dict[str, Any]) -> Any:
    (payload,) = data.values()
    if not payload["success"]:
        raise ServiceError("Linear did not make the change, and gave no reason.")
    return payload


def _comment(comment: dict[str, Any]) -> dict[str, Any]:
    """What comes through an integration, such as Slack or GitHub, has no `user`."""
    bot = comment.get("botActor") or {}
    person = comment.get("user") or comment.get("externalUser") or {}
    author = person.get("name") or bot.get("userDisplayName")
    integration = bot.get("name") or bot.get("type")
    via = integration if author else None
    return pick(comment, "body") | given(author=author or integration, via=via)


def _summary(issue: dict[str, Any]) -> dict[str, Any]:
    names = {"state": "state.name", "assignee": "assignee.name"}
    return pick(issue, "identifier", "title", "url", "priority", **names)


_TOOLS = Linear().tools()
