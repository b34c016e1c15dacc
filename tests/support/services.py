"""Stand-ins of the six services on loopback. Each listing gives two items a page."""

import base64
import json
import re
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import RawTestServer

PAGE = "7c41e9b05d2a4f3896be10c7a5f4d382"
DATABASE, SHA = "d" * 32, "abc0" * 10
TOKEN = "the-token-of-the-tests"
NAMES = ("github", "slack", "notion", "linear", "sentry", "honeybadger")
ISSUE = {"number": 7, "title": "Cart", "html_url": "u", "user": {"login": "ann"}, "node_id": "x"}
TICKET = {"identifier": "ENG-9", "title": "Cart", "url": "https://linear.app/acme/issue/ENG-9"}


def reply(data, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.json_response(data, status=status, headers=headers)


class StandIn:
    """`seen` holds the requests. `next` holds answers that come before the service's own."""

    def __init__(self, name):
        self.name, self.seen, self.next = name, [], []

    async def __aenter__(self):
        self._server = RawTestServer(self._handle, host="127.0.0.1")
        await self._server.start_server()
        self.url = f"http://127.0.0.1:{self._server.port}"
        return self

    async def __aexit__(self, *_):
        await self._server.close()

    async def _handle(self, request):
        is_json = request.content_type == "application/json"
        body = await request.json() if is_json else dict(await request.post())
        seen = SimpleNamespace(method=request.method, path=request.path, body=body)
        seen.query, seen.headers = dict(request.query), request.headers
        seen.line, seen.auth = f"{seen.method} {seen.path}", seen.headers.get("Authorization")
        self.seen.append(seen)
        if not self.next:
            return globals()[self.name](seen)
        if (answer := self.next.pop(0)) == "drop":
            request.transport.abort()
            return web.Response()
        return answer


def paged(items, start):
    start = int(start or 0)
    return items[start : start + 2], str(start + 2) if items[start + 2 :] else None


def github(r):
    if r.auth != f"Bearer {TOKEN}":
        return reply({"message": "Bad credentials"}, 401)
    if r.line == "GET /search/issues":
        items, more = paged([ISSUE] * 5, 2 * (int(r.query.get("page", 1)) - 1))
        link = f'<http://127.0.0.1:1/s?q=is:issue&page={int(more or 0) // 2 + 1}>; rel="next"'
        return reply({"items": items}, **({"Link": link} if more else {}))
    if r.headers["Accept"].endswith("diff"):
        return web.Response(text="diff --git a/x b/x")
    job = {"id": 3, "name": "tests", "status": "completed"}
    run = job | {"app": {"slug": "github-actions"}}
    workflows = [
        {"id": 1, "name": "CI", "status": "completed", "conclusion": "failure"},
        {"id": 2, "name": "Deploy", "status": "completed", "conclusion": "startup_failure"},
    ]
    runs = [run | {"conclusion": "failure"}, run | {"conclusion": "success"}]
    for pattern, answer in {
        r"GET (issues|pulls)/7": ISSUE,
        r"GET \w+/7/(comments|reviews)": [{"body": "Me too", "user": {"login": "bo"}}],
        r"POST (issues|issues/7/comments|pulls/7/reviews)": ISSUE,
        r"GET commits/abc/check-runs": {"check_runs": runs},
        r"GET commits/abc/status": {"statuses": [{"context": "lint", "state": "error"}]},
        r"GET commits/abc": {"sha": SHA},
        r"GET actions/runs": {"workflow_runs": workflows * (r.query.get("head_sha") == SHA)},
        r"GET actions/runs/1/jobs": {"jobs": [job | {"conclusion": "failure"}]},
        r"GET actions/runs/2/jobs": {"jobs": []},
        r"GET actions/jobs/3/logs": "2025-01-01T00:00:00.1Z ##[error]boom\ncleaning up",
    }.items():
        if re.fullmatch(pattern, r.line.replace("/repos/acme/shop/", "")):
            return web.Response(text=answer) if isinstance(answer, str) else reply(answer)
    return reply({"message": "Not Found"}, 404)


def slack(r):
    def refuse(error, **more):
        return reply({"ok": False, "error": error, **more})

    def listing(key, items, first=()):
        items, more = paged(items, r.body.get("cursor"))
        return reply(
            {"ok": True, key: [*first, *items], "response_metadata": {"next_cursor": more or ""}}
        )

    method, channel = r.path.removeprefix("/api/"), r.body.get("channel")
    if r.auth != f"Bearer {TOKEN}":
        return refuse("invalid_auth")
    if method == "conversations.list":
        if r.body["types"] != "public_channel":
            return refuse("missing_scope", needed="groups:read")
        names = enumerate(("general", "closed", "ops"))
        return listing("channels", [{"id": f"C000000{n}", "name": name} for n, name in names])
    if method == "search.messages":
        return reply({"ok": True, "messages": {"total": 1, "matches": [{"text": "deployed"}]}})
    if channel in ("#closed", "C0000001"):
        return refuse("not_in_channel")
    if method == "chat.postMessage" and channel in ("#ops", "C0000002"):
        said = r.body.get("text") or r.body.get("blocks")
        return (
            reply({"ok": True, "channel": "C0000002", "ts": "9.1"}) if said else refuse("no_text")
        )
    messages = [{"ts": f"{n}.0", "text": f"m{n}"} for n in (1, 2, 3, 4)]
    if method == "conversations.history" and channel == "C0000002":
        return listing("messages", messages[2::-1])
    if method == "conversations.replies" and channel == "C0000002":
        return listing("messages", messages[1:], first=messages[:1])
    return refuse("channel_not_found" if channel else "unknown_method")


def notion(r):
    def refuse(status, code):
        return reply({"object": "error", "code": code, "message": "No."}, status)

    if r.auth != f"Bearer {TOKEN}":
        return refuse(401, "unauthorized")
    if "Notion-Version" not in r.headers:
        return refuse(400, "missing_version")
    blocks = r.body.get("children", [])
    texts = [block[block["type"]].get("rich_text", []) for block in blocks]
    sizes = [len(piece["text"]["content"].encode("utf-16-le")) // 2 for t in texts for piece in t]
    if max(map(len, [blocks, *texts])) > 100 or max(sizes, default=0) > 2000:
        return refuse(400, "validation_error")
    if int(r.headers.get("Content-Length", 0)) > 500_000:
        return refuse(413, "validation_error")
    title = {"type": "title", "title": [{"plain_text": "Plan"}]}
    status = {"type": "status", "status": {"id": "1", "name": "Done"}}
    page = {"object": "page", "id": PAGE, "url": "u", "properties": {"N": title, "Status": status}}
    line = r.line.replace("-", "").replace(PAGE, "ID")
    if line == f"GET /v1/databases/{DATABASE}":
        return reply({"id": DATABASE, "data_sources": [{"id": PAGE, "name": "Plans"}]})
    if r.body.get("parent", {}).get("data_source_id", PAGE).replace("-", "") != PAGE:
        return refuse(404, "object_not_found")
    if line in ("POST /v1/search", "POST /v1/data_sources/ID/query"):
        items, more = paged([page] * 3, r.body.get("start_cursor"))
        return reply({"results": items, "has_more": bool(more), "next_cursor": more})
    if line in ("GET /v1/pages/ID", "POST /v1/pages", "PATCH /v1/blocks/ID/children"):
        return reply(page)
    if line == "GET /v1/pages/ID/markdown":
        return reply({"markdown": "Ship it", "unknown_block_ids": []})
    return refuse(404, "object_not_found")


def linear(r):
    def refuse(kind, status):
        return reply({"errors": [{"message": "No.", "extensions": {"type": kind}}]}, status)

    def listing(items):
        items, more = paged(items, variables.get("after"))
        return {"nodes": items, "pageInfo": {"hasNextPage": bool(more), "endCursor": more}}

    if r.auth != TOKEN or r.line != "POST /graphql":
        return refuse("authentication error", 400)
    field, variables = re.search(r"{ *(\w+)", r.body["query"])[1], r.body["variables"]
    if variables.get("id", "ENG-9") != "ENG-9":
        return refuse("invalid input", 200)
    if field == "issueCreate" and variables["input"]["teamId"] != "t-ENG":
        return refuse("invalid input", 200)
    states = {"states": {"nodes": [{"id": "s1", "name": "Done"}]}}
    comments = {"nodes": [{"body": "Seen", "createdAt": "1"}]}
    answers = {
        "searchIssues": listing([TICKET] * 3),
        "teams": listing([{"id": f"t-{k}", "key": k, "name": k * 2} for k in ("A", "B", "ENG")]),
        "users": listing([{"id": "u1", "name": "Ann", "email": "ann@example.com"}]),
        "issue": TICKET | {"id": "i9", "team": states, "comments": comments},
    }
    changed = {"success": True, "issue": TICKET, "comment": {"url": "c1"}}
    return reply({"data": {field: answers.get(field, changed)}})


def sentry(r):
    if r.auth != f"Bearer {TOKEN}":
        return reply({"detail": "Invalid token"}, 401)
    issue = {"id": "5", "shortId": "SHOP-1A", "title": "KeyError", "status": "unresolved"}
    line = r.line.replace("/api/0/organizations/", "")
    if line in ("GET ", "GET acme/issues/"):
        everything = [issue] * 3 if "issues" in line else [{"slug": "acme"}]
        items, more = paged(everything, r.query.get("cursor"))
        link = f'<http://127.0.0.1:1/?cursor={more or 0}>; rel="next"; results='
        return reply(items, Link=f'{link}"{json.dumps(bool(more))}"')
    own = {"filename": "cart.py", "lineNo": 4, "function": "total", "inApp": True}
    own |= {"context": [[3, "x"], [4, " item['price']"]], "vars": {"card": "4242"}}
    error = {"type": "KeyError", "value": "'price'", "stacktrace": {"frames": [own] + [{}] * 90}}
    answer = {
        "GET acme/shortids/SHOP-1A/": {"groupId": "5"},
        "GET acme/issues/5/": issue,
        "PUT acme/issues/5/": issue | r.body,
        "GET acme/issues/5/events/latest/": {
            "entries": [{"type": "exception", "data": {"values": [error]}}]
        },
    }.get(line)
    return reply(answer) if answer else reply({"detail": "It does not exist"}, 404)


def honeybadger(r):
    if r.auth != "Basic " + base64.b64encode(f"{TOKEN}:".encode()).decode():
        return reply({"errors": "Access denied"}, 403)
    # As in its documentation and its Go client, since version 2 has no specification to install.
    allowed = {"created_after", "created_before", "limit"}
    if r.path.endswith("/faults"):
        allowed = {*allowed, "q", "occurred_after", "occurred_before", "order", "page"}
    if set(r.query) - allowed or int(r.query.get("limit", 25)) > 25:
        return reply({"errors": "Invalid parameter"}, 422)
    if r.query.get("order", "recent") not in ("recent", "frequent"):
        return reply({"errors": "Invalid order"}, 422)
    if r.line == "PUT /v2/projects/1/faults/2" and r.body == {"fault": {"resolved": True}}:
        return web.Response(status=204)
    notice = {"backtrace": [{"file": "a.rb", "number": "3", "method": "go"}], "cookies": {"a": 1}}
    everything = {
        "GET /v2/projects": [{"id": 1, "name": "shop"}],
        "GET /v2/projects/1/faults": [{"id": 2, "klass": "Oops"}] * 3,
        "GET /v2/projects/1/faults/2/notices": [notice],
    }.get(r.line)
    if not everything:
        return reply({"errors": "Not found"}, 404)
    items, more = paged(everything, r.query.get("page"))
    return reply({"results": items, "links": {"next": f"{r.path}?page={more}"} if more else {}})
