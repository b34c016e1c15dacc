"""Vertex AI and Azure, with each cloud's real credential library and a token server on loopback."""

import json
import sys
import time
from pathlib import Path

import pytest

import gofer
from gofer import Agent, Message, Request, tool
from gofer.errors import AuthError, UsageError
from gofer.messages import ToolCall, ToolOutput
from tests.support import needs


@tool(effect="read")
def weather(city: str) -> str:
    """The weather."""
    return "Rain."


@pytest.fixture
def google(server, monkeypatch):
    """A service account whose tokens last for `server.lifetime` seconds."""
    needs.module("google.auth")
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    )
    account = {
        "type": "service_account",
        "project_id": "from-the-file",
        "client_email": "agent@from-the-file.example",
        "private_key": key.decode(),
        "token_uri": f"{server.url}/token",
    }
    Path("account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(Path("account.json").absolute()))

    def rule(seen):
        if seen.path != "/token":
            return server.plain_answer(seen)
        return {"access_token": f"token-{len(server.seen)}", "expires_in": server.lifetime}

    server.rule, server.lifetime = rule, 3600
    return server


@pytest.mark.parametrize(("lifetime", "tokens"), [(3600, [1, 1]), (1, [1, 3])])
async def test_a_token_is_kept_until_it_expires(google, lifetime, tokens):
    google.lifetime = lifetime
    for _ in range(2):
        assert (await gofer.model("vertex:").complete("Hi")).text == "OK"
    asked = [seen for seen in google.seen if seen.path != "/token"]
    assert [seen.headers["authorization"] for seen in asked] == [
        f"Bearer token-{n}" for n in tokens
    ]
    assert asked[0].path == (
        "/v1beta1/projects/from-the-file/locations/global"
        "/publishers/google/models/gemini-3.8-flash:generateContent"
    )


async def test_claude_on_vertex_is_named_in_the_path(google, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "us-east5")
    model = gofer.model("vertex:claude-haiku-4-5@20251001")
    assert (await Agent(model).run("Hi")).cost == 0
    [item async for item in model.stream("Hi")]
    start = "/v1/projects/mine/locations/us-east5/publishers/anthropic/models"
    ends = [seen.path.removeprefix(f"{start}/claude-haiku-4-5@20251001") for seen in google.seen]
    assert ends == ["/token", ":rawPredict", ":streamRawPredict"]
    body = google.seen[1].body
    assert body["anthropic_version"] == "vertex-2023-10-16" and "model" not in body


async def test_gemini_on_vertex_gets_neither_ids_nor_the_flag_for_search(google):
    history = [
        Message.user("Hi"),
        Message.assistant(ToolCall("c1", "weather", {})),
        Message("tool", [ToolOutput("c1", "weather", "Rain.")]),
    ]
    await gofer.model("vertex:").complete(Request(history, "", [weather], {"web_search": True}))
    seen = google.seen[-1]
    assert b'"c1"' not in seen.raw and "toolConfig" not in seen.body and b"googleSearch" in seen.raw


async def test_geminis_embeddings_have_a_method_of_their_own_on_vertex(server):
    server.rule = lambda seen: {"embedding": {"values": [len(server.seen)]}}
    address = f"{server.url}/v1/projects/p/locations/eu"
    model = gofer.model("vertex:gemini-embedding-2", api_key="ya29.made-up", base_url=address)
    assert await model.embed(["a", "b"]) == [[1], [2]]
    assert server.seen[1].path.endswith("/models/gemini-embedding-2:embedContent")
    assert server.seen[1].body == {"content": {"role": "user", "parts": [{"text": "b"}]}}


async def test_vertex_embeds_with_a_given_token_and_address(server):
    server.rule = lambda seen: {"predictions": [{"embeddings": {"values": [len(server.seen)]}}]}
    address = f"{server.url}/v1/projects/p/locations/eu"
    model = gofer.model("vertex:text-embedding-005", api_key="ya29.made-up", base_url=address)
    assert await model.embed(["a", "b"]) == [[1], [2]]
    assert server.seen[0].headers["authorization"] == "Bearer ya29.made-up"


async def test_refused_or_missing_google_credentials_say_how_to_sign_in(google, monkeypatch):
    google.rule = lambda seen: (400, {"error": "invalid_grant"})
    with pytest.raises(AuthError, match=r"invalid_grant.*gcloud auth"):
        await gofer.model("vertex:").complete("Hi")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "nowhere.json")
    with pytest.raises(UsageError, match="gcloud auth"):
        await gofer.model("vertex:").complete("Hi")


@pytest.mark.parametrize(
    ("location", "host"),
    [("global", "aiplatform"), ("EU", "aiplatform.eu.rep"), ("us-east5", "us-east5-aiplatform")],
)
def test_a_location_chooses_the_host(monkeypatch, location, host):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    assert gofer.model("vertex:")._base.host == f"{host}.googleapis.com"


@pytest.mark.parametrize(
    ("deployment", "path"), [("gpt-6.2-sol", "responses"), ("gpt-5.2", "chat/completions")]
)
async def test_azure_uses_responses_where_the_model_needs_it(server, deployment, path):
    await gofer.model(f"azure:{deployment}", api_key="made-up-key").complete("Hi")
    [seen] = server.seen
    assert (seen.path, seen.headers["api-key"]) == (f"/openai/v1/{path}", "made-up-key")


async def test_a_deployment_of_any_name_moves_to_responses_when_told(server):
    server.refuse(lambda seen: "/chat" in seen.path, "Function tools? Use /v1/responses.")
    agent = Agent(gofer.model("azure:prod", api_key="made-up-key"), tools=[weather])
    assert [(await agent.run("Hi")).text for _ in range(2)] == ["OK", "OK"]
    assert [seen.path[11:15] for seen in server.seen] == ["chat", "resp", "resp"]


async def test_without_a_key_entra_gives_a_token_that_is_kept(server, monkeypatch):
    needs.module("azure.identity")
    from azure.core.credentials import AccessToken

    scopes = []

    class Credential:
        def __init__(self, exclude_managed_identity_credential):
            assert exclude_managed_identity_credential

        def get_token(self, scope, **_):
            scopes.append(scope)
            return AccessToken("entra-token", int(time.time()) + 3600)

    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Credential)
    monkeypatch.setenv("AZURE_TENANT_ID", server.url)
    for _ in range(2):
        await gofer.model("azure:prod").complete("Hi")
    assert [seen.headers["authorization"] for seen in server.seen] == ["Bearer entra-token"] * 2
    assert scopes == ["https://cognitiveservices.azure.com/.default"]


async def test_with_no_login_azure_names_both_ways_in(server, monkeypatch):
    needs.module("azure.identity")
    server.refuse(lambda seen: True, "Access denied.", 401)
    with pytest.raises(UsageError, match=r"AZURE_OPENAI_API_KEY.*az login"):
        await gofer.model("azure:prod").complete("Hi")
    monkeypatch.setitem(sys.modules, "azure.identity", None)
    with pytest.raises(UsageError, match='the extra "azure"'):
        await gofer.model("azure:prod").complete("Hi")


@pytest.mark.parametrize(
    ("name", "target", "path"),
    [
        ("gpt-5.5", "/openai/deployments/gpt-5.5/chat/completions", "/openai/v1/responses"),
        ("gpt-5.5", "/openai/responses", "/openai/v1/responses"),
        ("prod", "/openai/responses", "/openai/v1/chat/completions"),
    ],
)
async def test_the_portals_dated_target_uri_works_as_the_endpoint(server, name, target, path):
    address = f"{server.url}{target}?api-version=2025-04-01-preview"
    await gofer.model(f"azure:{name}", api_key="made-up-key", base_url=address).complete("Hi")
    assert [seen.path for seen in server.seen] == [path]
