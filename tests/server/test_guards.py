import asyncio
import os
import subprocess

import pytest

from gofer import Agent, Runner
from gofer.errors import StoreError, UsageError
from gofer.server import create_app
from gofer.testing import ScriptedModel, call
from tests.support import needs

BODIES = {
    "messages": {"text": "Hi"},
    "answers": {"id": "call_0_0", "action": "approve"},
    "sessions": {"agent": "echo"},
    "signals": {"name": "signed"},
    "revoke": {"rule": "refund"},
}


async def operations(api, id):
    paths = (await api.get("/openapi.json"))["paths"]
    for path, methods in paths.items():
        for method in methods:
            body = BODIES.get(path.rpartition("/")[2], {}) if method == "post" else None
            yield method.upper(), path.replace("{id}", id), body
    yield "POST", "/api/markdown", {"texts": []}  # the page's own, which is not described


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Bearer", "Basic a-token-for-tests"])
async def test_every_route_but_health_needs_the_token(serve, echo, header):
    api = await serve(echo)
    id = (await api.begin("echo")).rpartition("/")[2]
    stranger = api.with_headers(**({"Authorization": header} if header else {}))
    found = {(m, p): (await stranger.ask(m, p, b))[0] async for m, p, b in operations(api, id)}
    assert found.pop(("GET", "/health")) == 200
    assert set(found.values()) == {401}


def test_the_token_is_given_or_from_the_environment_or_made_up(echo, monkeypatch):
    made = {create_app([echo]).state.token for _ in range(2)}
    assert len(made) == 2 and min(map(len, made)) >= 32
    monkeypatch.setenv("GOFER_TOKEN", "from-the-environment\n")
    assert create_app([echo]).state.token == "from-the-environment"
    assert create_app([echo], token="mine").state.token == "mine"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"token": ""}, "token must be"),
        ({"origins": ["example.com"]}, "not an origin"),
        ({"origins": ["*"]}, "not an origin"),
        ({"hosts": ["https://example.com"]}, "not a host"),
    ],
)
def test_a_wrong_option_is_explained(echo, options, words):
    with pytest.raises(UsageError, match=words):
        create_app([echo], **options)


def test_agents_need_names_and_a_runner_has_its_store(echo):
    with pytest.raises(UsageError, match="needs a name"):
        create_app([Agent(echo.model)])
    with pytest.raises(UsageError, match="store"):
        create_app(Runner([echo]), "sqlite:///other.db")


async def test_one_user_cannot_reach_anothers_sessions(serve, cashier, paid):
    model = ScriptedModel(call("cashier", task="Refund"), "Done")
    boss = Agent(model, name="boss", tools=[cashier])
    api = await serve(boss, user=lambda request: request.headers.get("user"))
    ann, bob = api.with_headers(user="ann"), api.with_headers(user="bob")
    path = await ann.begin("boss", "Refund")
    id, before = path.rpartition("/")[2], await ann.get(f"{path}/log")
    [child] = await ann.get(f"/api/sessions?parent={id}")
    assert (await ann.get(f"/api/sessions/{child['id']}"))["status"] == "waiting"
    async with ann.follow(path):  # so that the runner holds it in memory
        for target in id, child["id"], "unknown":
            async for method, where, body in operations(api, target):
                if "/api/sessions/" in where:
                    status, data = await bob.ask(method, where, body)
                    message = f'There is no session "{target}".'
                    assert (status, data["error"]["message"]) == (404, message)
    for listing in "sessions", "search?search=Refund", f"sessions?parent={id}", "pending", "usage":
        assert await bob.get(f"/api/{listing}") == []
        assert await ann.get(f"/api/{listing}") != []
    assert (await ann.get(f"{path}/log"), paid) == (before, [])
    assert (await api.with_headers().ask("GET", "/api/sessions"))[0] == 401
    asked = (await ann.get(path))["pending"][0]["id"]
    await ann.post(f"{path}/answers", id=asked, action="approve", by="bob", wait=True)
    assert [e["by"] for e in await ann.get(f"{path}/log") if "approved" in e] == ["ann"]
    assert (await ann.post(f"{path}/fork"))["user"] == "ann"


@pytest.mark.parametrize(("value", "status"), [(0, 200), ("", 401), (False, 401), (True, 500)])
async def test_only_an_id_counts_as_a_user(serve, echo, value, status):
    async def user(request):
        return value

    api = await serve(echo, user=user)
    assert (await api.ask("GET", "/api/sessions"))[0] == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:8420"}, 200),
        ({"Host": "Agents.Example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "https://app.example"}, 200),
    ],
)
async def test_host_and_origin_are_checked(serve, echo, headers, status):
    options = {"hosts": ["agents.example"], "origins": ["https://app.example/"]}
    api = await serve(echo, token="a-token-for-tests", **options)
    async with api.request("GET", "/api/agents", headers) as response:
        assert response.status == status
        allowed = response.headers.get("Access-Control-Allow-Origin")
        assert bool(allowed) == (headers.get("Origin") == "https://app.example")


@pytest.mark.parametrize(
    ("action", "body", "status", "words"),
    [
        ("messages", b'{"text": "Hi"', 400, "not JSON"),
        ("messages", b'{"text": "\xff"}', 400, "UTF-8"),
        ("messages", b'{"txt": "Hi"}', 400, 'Did you mean "text"?'),
        ("messages", b'{"text": 3}', 400, "text"),
        ("messages", b'{"text": " "}', 400, "empty"),
        ("messages", b"[]", 400, "The body"),
        pytest.param("messages", b"[" * 50_000, 400, "deep", id="deep"),
        pytest.param("messages", b"[" * 200 + b"]" * 200, 400, "deep", id="deep-and-whole"),
        pytest.param("messages", b" " * 100_001, 413, "100,000 bytes", id="large"),
        ("answers", b'{"id": "x", "action": "approve"}', 409, "no pending call"),
        ("answers", b'{"id": "x", "action": "reject", "always": true}', 400, "approve"),
        ("fork", b'{"at": 0}', 400, "at"),
        ("nothing", b"{}", 404, "openapi.json"),
        ("log", b"{}", 405, "no POST"),
    ],
)
async def test_a_bad_body_gets_a_4xx_that_names_the_cause(serve, echo, action, body, status, words):
    api = await serve(echo, token="a-token-for-tests", max_body=100_000)
    path, headers = await api.begin("echo"), {"Content-Type": "application/json"}
    async with api.request("POST", f"{path}/{action}", headers, data=body) as response:
        assert response.status == status
        assert words in (await response.json())["error"]["message"]
    assert (await api.get(path))["seq"] == 1


async def test_a_body_without_a_length_is_limited_too_and_a_form_is_refused(serve, echo):
    async def chunks():
        for _ in range(3):
            yield b" " * 600

    api = await serve(echo, token="a-token-for-tests", max_body=1000)
    async with api.request("POST", "/api/sessions", data=chunks()) as response:
        assert response.status == 413
    async with api.request("POST", "/api/sessions", data='{"agent": "echo"}') as response:
        assert response.status == 415


async def test_json_as_windows_saves_it_is_read(serve, echo):
    api = await serve(echo)
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    body = b'\xef\xbb\xbf{\r\n"agent": "echo"\r\n}\r\n'
    async with api.request("POST", "/api/sessions", headers, data=body) as response:
        assert response.status == 201


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=x", "limt=1", "status=idle", "limit=1&limit=2"]
)
async def test_a_bad_query_is_refused(serve, echo, query):
    status, data = await (await serve(echo)).ask("GET", f"/api/sessions?{query}")
    assert (status, query.partition("=")[0] in data["error"]["message"]) == (400, True)


async def test_health_fails_with_the_store_and_tells_a_stranger_no_more(serve, echo, monkeypatch):
    async def heads(sessions):
        raise StoreError("db.internal refused the connection.")

    api = await serve(echo)
    monkeypatch.setattr(api.runner.store, "heads", heads)
    status, data = await api.ask("GET", "/health")
    assert (status, "db.internal" in data["error"]["message"]) == (503, False)


async def test_schemathesis_finds_nothing(serve, echo, cashier, tmp_path):
    program = needs.program("schemathesis")
    api = await serve(echo, cashier, store=f"sqlite:///{tmp_path}/sessions.db")
    ids = [(await api.begin("cashier", "Refund")).rpartition("/")[2] for _ in range(2)]
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        [dictionaries]
        agents = {{ values = ["echo", "cashier"] }}
        texts = {{ values = ["Refund", "Again"] }}
        [parameters]
        "body.text" = {{ dictionary = "texts", probability = 0.5 }}
        "path.id" = "{ids[0]}"
        "body.agent" = {{ dictionary = "agents", probability = 0.9 }}
        "body.model" = {{ dictionary = "agents", probability = 0.9 }}
        [[operations]]
        include-method = "DELETE"
        parameters = {{ "path.id" = "{ids[1]}" }}
        """
    )
    command = [
        *(program, "run", f"{api.url}/openapi.json", "--url", api.url, "--no-color"),
        *("--header", f"Authorization: {api.headers['Authorization']}"),
        *("--seed", "1", "--max-examples", os.environ.get("GOFER_FUZZ_EXAMPLES", "8")),
        *("--phases", "coverage,fuzzing", "--generation-database", "none", "--checks", "all"),
        *("--suppress-health-check", "all", "--request-timeout", "60"),
        # JSON Schema cannot say that a text must not be blank unless there is an image.
        *("--exclude-checks", "positive_data_acceptance"),
        *("--exclude-operation-id", "follow_events"),  # its response never ends
    ]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(await api.runner.store.sessions()) > 2  # it got past the refusals
