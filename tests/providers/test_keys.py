"""Where a key comes from: the arguments of gofer.model, or any of its vendor's variables."""

import pytest

import gofer
from gofer import credentials, providers
from gofer.errors import AuthError, UsageError
from gofer.stores import MemoryStore

KEY = "made-up-7Qm2Lx9Vt4Rb8Nc1"


@pytest.mark.parametrize(
    ("variable", "provider", "header", "value"),
    [
        ("GOOGLE_API_KEY", "gemini", "x-goog-api-key", KEY),
        ("ANTHROPIC_AUTH_TOKEN", "anthropic", "authorization", f"Bearer {KEY}"),
        ("AWS_BEARER_TOKEN_BEDROCK", "bedrock", "authorization", f"Bearer {KEY}"),
    ],
)
async def test_a_vendors_own_variable_counts(
    server, monkeypatch, variable, provider, header, value
):
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("GEMINI_API_KEY", "your_gemini_key")
    model = gofer.model("default")
    await model.complete("Hi")
    assert model.name.startswith(f"{provider}:") and server.seen[0].headers[header] == value


@pytest.mark.parametrize(
    "value",
    ["your-api-key-here", "YOUR_API_KEY", "<key>", "sk-ant-...", "sk-xxxxxxxx", "changeme", "${K}"],
)
async def test_a_placeholder_is_no_key(monkeypatch, value):
    monkeypatch.setenv("ANTHROPIC_API_KEY", value)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert gofer.model().name.startswith("openai:")
    with pytest.raises(UsageError, match="ANTHROPIC_API_KEY holds a placeholder"):
        await gofer.model("sonnet").check_access()


async def test_a_user_who_must_bring_a_key_gets_no_other_of_the_process(server, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    gofer.configure(credentials={"per_user": ["gemini_api_key", "aws_bearer_token_bedrock"]})
    with credentials.acting_as("ada", MemoryStore()):
        await gofer.model("gemini:").complete("Hi")
        await gofer.model("bedrock:").complete("Hi")
    assert "x-goog-api-key" not in server.seen[0].headers
    assert "authorization" not in server.seen[1].headers


async def test_arguments_beat_the_environment(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "from-the-environment")
    headers = {"X-Team": "blue", "Anthropic-Version": "2030"}
    model = gofer.model("sonnet", api_key=KEY, base_url=f"{server.url}/own", headers=headers)
    await model.complete("Hi")
    [seen] = server.seen
    assert (seen.path, seen.headers["x-api-key"]) == ("/own/v1/messages", KEY)
    assert (seen.headers["x-team"], seen.headers.getall("anthropic-version")) == ("blue", ["2030"])


async def test_an_address_alone_names_a_server_that_gets_no_vendors_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    await gofer.model("qwen3:8b", base_url=f"{server.url}/v1").complete("Hi")
    [seen] = server.seen
    assert (seen.path, seen.body["model"]) == ("/v1/chat/completions", "qwen3:8b")
    assert "authorization" not in seen.headers


async def test_a_function_is_asked_for_each_request_and_its_key_is_masked(server):
    keys = iter([f"{KEY}-1", f"{KEY}-2"])

    async def key():
        return next(keys)

    model = gofer.model("groq:", api_key=key)
    await model.complete("Hi")
    server.refuse(lambda seen: True, f"Wrong key {KEY}-2", 401)
    with pytest.raises(AuthError, match=r"given to gofer\.model") as caught:
        await model.complete("Hi")
    assert [seen.headers["authorization"][-2:] for seen in server.seen] == ["-1", "-2"]
    assert KEY not in str(caught.value)
    with pytest.raises(UsageError, match="must return the key"):
        await gofer.model("groq:", api_key=lambda: None).complete("Hi")


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        (None, {"api_key": KEY}, "name the model"),
        ("sonnet", {"api_key": ""}, "api_key is the key"),
        ("sonnet", {"base_url": "localhost"}, "must start with http"),
        ("sonnet", {"headers": {"A": "b\nc"}}, "one line"),
        ("sonnet", {"headers": ["A"]}, "headers"),
        ("antropic:x", {"api_key": KEY}, 'Did you mean "anthropic"'),
        ("mine:x", {"api_key": KEY}, "takes no api_key"),
    ],
)
def test_a_bad_argument_names_its_fault(monkeypatch, name, arguments, words):
    monkeypatch.setitem(providers._registered, "mine", lambda name: gofer.Model())
    with pytest.raises(UsageError, match=words):
        gofer.model(name, **arguments)
