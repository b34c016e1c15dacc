"""GitHub: issues, pull requests and checks."""

import asyncio
import re
from typing import Any, Literal, TypedDict

from gofer._secrets import mask
from gofer.errors import UsageError
from gofer.services import Call, Response, Service, ServiceError, action
from gofer.services._tools import Limit, given, is_query, pick

__all__ = ["GitHub"]

_FAILED = ("failure", "timed_out", "cancelled", "action_required", "startup_failure", "error")
_LOG_LINES, _LOGS, _COMMENTS = 60, 5, 200


class LineComment(TypedDict):
    path: str
    line: int
    body: str


class GitHub(Service):
    """A client for GitHub's issues, pull requests and checks.

    Call its methods, or give `GitHub().tools()` to an agent.
    """

    NAME, BASE_URL = "github", "https://api.github.com"
    AUTH_NAME = "github_token"
    DOCS_URL = "https://docs.github.com/rest"
    DESCRIPTION = (
        "GitHub holds repositories with their issues, pull requests and checks. A repo is written "
        "owner/name. Search before you file an issue, so as not to repeat one."
    )
    _PAUSE = 60.0  # GitHub may ban an integration that comes back sooner
    GUIDANCE = {
        403: "Give the token that permission, and authorize it for the organization's SSO if any.",
        404: "Either it does not exist or the token has no access to it: GitHub answers alike for "
        "private repositories. Check the name, and the token's repositories and permissions.",
        406: "The diff is too large. Request /repos/OWNER/NAME/pulls/NUMBER/files page by page.",
        410: "It was deleted, or the repository has this feature turned off.",
        422: "Correct what is named. A review's comments must be on lines of the diff, and nobody "
        "can approve their own pull request.",
    }

    def headers(self, token: str) -> dict[str, str]:
        accepted = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        return super().headers(token) | accepted

    def only_reads(self, call: Call) -> bool:
        graphql = call.method == "POST" and call.path.strip("/") == "graphql" and not call.query
        return super().only_reads(call) or (graphql and is_query(call.body))

    def problem(self, response: Response) -> tuple[str, str] | None:
        errors = response.get("errors")
        if response.status == 200 and errors and not response.get("data"):
            # GraphQL fails in a 200. The REST API's list of errors in CODEOWNERS is an answer.
            if not any(pick(error, "kind") for error in errors):
                return "", str(errors)
        found, headers = super().problem(response), response.headers
        needs = headers.get("x-accepted-github-permissions") or headers.get(
            "x-accepted-oauth-scopes"
        )
        if found and needs and response.status in (403, 404) and not self.is_rate_limit(response):
            return found[0], f"{found[1]} (it needs: {needs})"
        return found

    def is_rate_limit(self, response: Response) -> bool:
        secondary = "rate limit" in str(response.get("message")).lower()
        kinds = pick(response.data, kinds="errors.type").get("kinds", ())
        graphql = any(kind in ("RATE_LIMITED", "RATE_LIMIT") for kind in kinds)
        return (
            super().is_rate_limit(response)
            or (response.status == 403 and secondary)
            or (graphql and not response.get("data"))
        )

    def _address(self, path: str) -> str:
        # Enterprise Server keeps GraphQL beside the REST API's /api/v3, not under it.
        return re.sub(r"/api/v3/graphql$", "/api/graphql", super()._address(path))

    @action("read")
    async def search_issues(self, query: str, limit: Limit = 20) -> list[dict[str, Any]]:
        """Search issues, or pull requests with is:pr.

        Args:
            query: In GitHub's syntax, such as: repo:acme/shop is:open label:bug timeout
        """
        if not re.search(r"\b(is|type):(issue|pr|pull-request)\b", query):
            query += " is:issue"  # some kinds of token are refused without one or the other
        call = Call("GET", "/search/issues", {"q": query, "per_page": min(limit, 100)})
        return [_summary(issue) async for issue in self.items(call, "items", limit=limit)]

    @action("read")
    async def read_issue(self, repo: str, number: int) -> dict[str, Any]:
        """An issue with its comments."""
        path = self._in(repo, "/issues/{}", number)
        issue = await self.request("GET", path)
        said = {"comments": await self._remarks(f"{path}/comments")}
        return _summary(issue) | pick(issue, "body", comment_count="comments") | said

    @action()
    async def create_issue(
        self,
        repo: str,
        title: str,
        body: str = "",
        labels: list[str] | None = None,
        assignees: list[str] | None = None,
    ) -> dict[str, Any]:
        """File an issue. The body is Markdown."""
        fields = given(title=title, body=body, labels=labels, assignees=assignees)
        issue = await self.request("POST", self._in(repo, "/issues"), body=fields)
        return pick(issue, "number", url="html_url")

    @action()
    async def comment(self, repo: str, number: int, body: str) -> dict[str, Any]:
        """Comment on an issue or a pull request."""
        path = self._in(repo, "/issues/{}/comments", number)
        return pick(await self.request("POST", path, body={"body": body}), url="html_url")

    @action("read")
    async def read_pull(self, repo: str, number: int) -> dict[str, Any]:
        """A pull request with its comments and reviews."""
        path = self._in(repo, "/pulls/{}", number)
        pull = await self.request("GET", path)
        details = "body", "draft", "merged", "mergeable", "changed_files", "additions", "deletions"
        return {
            **_summary(pull),
            **pick(pull, *details, base="base.ref", head="head.ref", sha="head.sha"),
            "comments": await self._remarks(self._in(repo, "/issues/{}/comments", number)),
            "reviews": await self._remarks(f"{path}/reviews"),
            "line_comments": await self._remarks(f"{path}/comments"),
        }

    @action("read")
    async def read_diff(self, repo: str, number: int) -> str:
        """A pull request's changes, as a unified diff."""
        accept = {"Accept": "application/vnd.github.diff"}
        call = Call("GET", self._in(repo, "/pulls/{}", number), headers=accept)
        return str((await self.send(call)).data or "No changes.")

    @action()
    async def review(
        self,
        repo: str,
        number: int,
        body: str,
        event: Literal["COMMENT", "APPROVE", "REQUEST_CHANGES"] = "COMMENT",
        comments: list[LineComment] | None = None,
    ) -> dict[str, Any]:
        """Submit a review of a pull request.

        Args:
            comments: Each on a line of the diff, numbered as in the new file.
        """
        fields = given(body=body, event=event, comments=comments)
        path = self._in(repo, "/pulls/{}/reviews", number)
        return pick(await self.request("POST", path, body=fields), "state", url="html_url")

    @action("read")
    async def failed_checks(self, repo: str, ref: str) -> dict[str, Any]:
        """The checks that failed on a commit, with the failing part of their logs.

        Args:
            ref: A commit's SHA (github_read_pull gives it), a branch or a tag.
        """
        path, unseen = self._in(repo, "/commits/{}", ref), []
        runs = await self._all_if_allowed(f"{path}/check-runs", "check_runs")
        if runs is None:
            runs = await self._actions_jobs(repo, ref)
            unseen.append("checks of apps other than GitHub Actions, which need a classic token")
        statuses = await self._all_if_allowed(f"{path}/status", "statuses")
        if statuses is None:
            statuses = []
            unseen.append("commit statuses, which the token has no permission to read")
        bad = [run for run in runs if run["conclusion"] in _FAILED]
        fields = {"url": "html_url", "title": "output.title", "summary": "output.summary"}
        failed = [pick(run, "name", "conclusion", **fields) for run in bad]
        logs = await asyncio.gather(*(self._log(repo, run) for run in bad[:_LOGS]))
        for check, log in zip(failed, logs, strict=False):
            check |= given(log=log)
        fields = {"name": "context", "conclusion": "state", "url": "target_url"}
        failed += [pick(s, "description", **fields) for s in statuses if s["state"] in _FAILED]
        running = sum(run["status"] != "completed" for run in runs)
        running += sum(status["state"] == "pending" for status in statuses)
        found = {"checks": len(runs) + len(statuses), "running": running, "failed": failed}
        return found | given(not_shown=unseen or None)

    async def _all(self, path: str, key: str, **query: str) -> list[Any]:
        return [
            item async for item in self.items(Call("GET", path, {"per_page": 100, **query}), key)
        ]

    async def _all_if_allowed(self, path: str, key: str) -> list[Any] | None:
        try:
            return await self._all(path, key)
        except ServiceError as error:
            if error.status == 403 and "not accessible by" in str(error):
                return None
            raise

    async def _actions_jobs(self, repo: str, ref: str) -> list[Any]:
        """A commit's jobs as check runs. No fine-grained token can be given the Checks API."""
        sha = ref.strip().lower()
        if not re.fullmatch(r"[\da-f]{40}", sha):
            sha = (await self.request("GET", self._in(repo, "/commits/{}", ref)))["sha"]
        found = []
        for run in await self._all(self._in(repo, "/actions/runs"), "workflow_runs", head_sha=sha):
            jobs = await self._all(self._in(repo, "/actions/runs/{}/jobs", run["id"]), "jobs")
            # A workflow that is queued, or whose file is wrong, has no jobs.
            found += [job | {"app": {"slug": "github-actions"}} for job in jobs] or [run]
        return found

    async def _log(self, repo: str, run: dict[str, Any]) -> str | None:
        if pick(run, app="app.slug").get("app") != "github-actions":
            return None
        try:
            log = await self.request("GET", self._in(repo, "/actions/jobs/{}/logs", run["id"]))
        except ServiceError as error:
            return f"(No log. {error})"
        lines = mask(str(log or "")).splitlines()
        # What follows the last error is the runner's cleaning up.
        end = max((n + 1 for n, line in enumerate(lines) if "##[error]" in line), default=None)
        tail = "\n".join(line[:500] for line in lines[:end][-_LOG_LINES:])
        return re.sub(r"(?m)^\ufeff?\d{4}-\S+Z |\x1b\[[\d;]*m", "", tail)

    async def _remarks(self, path: str) -> list[dict[str, Any]]:
        found = self.items(Call("GET", path, {"per_page": 100}), limit=_COMMENTS)
        return [pick(r, "state", "path", "line", "body", author="user.login") async for r in found]

    def _in(self, repo: str, template: str, *parts: object) -> str:
        found = re.fullmatch(r"(?:https://[^/]+/)?([\w.-]+)/([\w.-]+?)(?:\.git)?/?", repo.strip())
        if not found:
            raise UsageError(f'A repo is written owner/name, not "{repo[:100]}".')
        return self.path("/repos/{}/{}" + template, *found.groups(), *parts)


def _summary(issue: dict[str, Any]) -> dict[str, Any]:
    people = {"author": "user.login", "assignees": "assignees.login"}
    return pick(issue, "number", "title", "state", url="html_url", labels="labels.name", **people)


_TOOLS = GitHub().tools()
