"""Finding a model by name. Only the stand-in is ever asked anything."""

import importlib.util
import logging
import subprocess
import sys

import pytest

import gofer
from gofer import Agent, Message, Request, providers
from gofer.errors import ContextTooLong, UsageError
from gofer.messages import ToolCall, ToolOutput
from tests.support.vendors import KEY


@pytest.fixture(autouse=True)
def no_registrations(monkeypatch):
    monkeypatch.setattr(providers, "_registered", {})


@pytest.mark.parametrize(
    ("name", "provider", "expected"),
    [
        ("claude-sonnet-4", None, "anthropic:claude-sonnet-4"),
        (" Anthropic:claude-x ", None, "anthropic:claude-x"),
        ("o3", None, "openai:o3"),
        ("ft:gpt-4o:acme::1", None, "openai:ft:gpt-4o:acme::1"),
        ("gemini-2.5-pro", None, "gemini:gemini-2.5-pro"),
        ("ollama:qwen3:0.6b", None, "ollama:qwen3:0.6b"),
        ("openrouter:a/b:free", None, "openrouter:a/b:free"),
        ("gpt-4o", "openai-chat", "openai-chat:gpt-4o"),
        ("mistral:7b", "ollama", "ollama:mistral:7b"),
        ("groq:llama", "groq", "groq:llama"),
        ("sonnet", None, "anthropic:claude-sonnet-5-5"),
        ("anthropic:sonnet", None, "anthropic:claude-sonnet-5-5"),
        ("anthropic", None, "anthropic:claude-sonnet-5-5"),
        (None, "anthropic", "anthropic:claude-sonnet-5-5"),
    ],
)
def test_a_name_finds_its_provider(name, provider, expected):
    assert gofer.model(name, provider=provider).name == expected


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("grok:grok-4", 'Did you mean "xai"'),
        ("google-gla:gemini-3.8-flash", 'Did you mean "gemini"'),
        ("antropic:claude-x", 'Unknown provider "antropic". Did you mean "anthropic"'),
        ("sonet", 'Did you mean "sonnet"'),
        ("llama3", "PROVIDER:llama3, or set default_provider"),
        ("ollama", '"ollama:NAME"'),
        ("azure:gpt-5", "Set AZURE_OPENAI_ENDPOINT"),
        (7, "not int"),
    ],
)
def test_a_bad_name_says_what_to_write(name, words, monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT", raising=False)
    with pytest.raises(UsageError, match=words):
        gofer.model(name)


def test_settings_give_aliases_and_defaults():
    gofer.configure(default_model="fast", aliases={"fast": "groq:llama", "sonnet": "claude-x"})
    assert gofer.model().name == "groq:llama"
    assert gofer.model("sonnet").name == "anthropic:claude-x"


def test_the_default_provider_pins_only_names_that_no_vendor_owns():
    gofer.configure(default_provider="ollama")
    assert gofer.model("qwen3:8b").name == "ollama:qwen3:8b"
    assert gofer.model("mistral-small").name == "ollama:mistral-small"
    assert gofer.model("qwen3", provider="groq").name == "groq:qwen3"
    assert gofer.model("groq:qwen3").name == "groq:qwen3"
    assert gofer.model("sonnet").name == "anthropic:claude-sonnet-5-5"


@pytest.mark.parametrize("provider", ["azure", "openai-chat", "mine"])
def test_a_default_provider_that_resells_models_takes_their_names(provider):
    gofer.configure(
        default_provider=provider, providers={provider: {"base_url": "http://127.0.0.1"}}
    )
    assert gofer.model("gpt-5").name == f"{provider}:gpt-5"


def test_with_no_name_a_provider_with_a_key_is_taken_and_named(monkeypatch, caplog):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    with caplog.at_level(logging.INFO, "gofer"):
        name = gofer.model().name
    assert name.startswith("gemini:")
    assert name in caplog.text


def test_with_no_key_the_embedded_model_is_taken_or_both_ways_are_named(monkeypatch):
    providers.register("local", lambda name: gofer.Model())
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "xllamacpp")
    assert gofer.model().name == "local"
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"ANTHROPIC_API_KEY.*embedded model.*extra .local"):
        gofer.model()


async def test_a_registered_provider_needs_only_complete():
    class Echo(gofer.Model):
        def __init__(self, word):
            self.word = word

        async def complete(self, prompt):
            return gofer.Reply.of(self.word)

    providers.register("echo", Echo)
    assert gofer.model("echo:a:b").name == "echo:a:b"
    assert (await Agent(model="echo:hello").run("Hi")).text == "hello"
    providers.register("wrong", str)
    with pytest.raises(UsageError, match="not a Model"):
        gofer.model("wrong:x")


async def test_a_table_in_the_settings_is_a_provider(vendors, monkeypatch):
    monkeypatch.setenv("MY_LAB_API_KEY", KEY)
    table = {"base_url": f"{vendors.url}/v1/?version=2", "context_window": {"m": 9000}}
    table.update(headers={"X-Team": "blue"}, options={"temperature": 1, "seed": 3})
    gofer.configure(providers={"my-lab": table})
    model = gofer.model("my-lab:m")
    await model.complete(Request([Message.user("Hi")], options={"temperature": 0}))
    asked = vendors.requests[0]
    assert (asked.path, asked.headers["x-team"]) == ("/v1/chat/completions?version=2", "blue")
    assert (asked.body["temperature"], asked.body["seed"]) == (0, 3)
    assert await model.context_window() == 9000


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"baseurl": "x"}, r'\[providers.lab\]: unknown key "baseurl". Did you mean "base_url"'),
        ({}, "No address for lab"),
        ({"base_url": "localhost:8000"}, "must start with http"),
        ({"base_url": "http://me:hunter2@127.0.0.1"}, r"me:\[secret\]@"),
        ({"base_url": "http://127.0.0.1", "protocol": "soap"}, "protocol"),
        ({"base_url": "http://127.0.0.1", "timeout": 0}, "above 0"),
        ({"base_url": "http://127.0.0.1", "headers": {"A": "b\nc"}}, "header"),
    ],
)
def test_a_bad_table_names_its_fault(table, words):
    with pytest.raises(UsageError, match=words):
        gofer.configure(providers={"lab": table})
        gofer.model("lab:m")


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("claude-sonnet-4-20250514", 200_000),
        ("claude-3-5-haiku-latest", 200_000),
        ("sonnet", 1_000_000),
        ("gpt-4o-mini", 128_000),
        ("openrouter:google/gemini-2.5-pro", 1_048_576),
        ("groq:unheard-of", None),
    ],
)
async def test_windows_come_from_a_table(name, window):
    assert await gofer.model(name).context_window() == window


async def test_azure_needs_only_its_endpoint_and_key(vendors, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{vendors.url}/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    await gofer.model("azure:prod").complete("Hi")
    assert vendors.requests[0].path == "/openai/v1/chat/completions"


async def test_mistral_gets_its_short_ids_and_its_order_of_turns(vendors, monkeypatch):
    monkeypatch.setenv("MISTRAL_BASE_URL", vendors.url)
    monkeypatch.setenv("MISTRAL_API_KEY", KEY)
    history = [
        Message.user("Hi"),
        Message.assistant(ToolCall("toolu_1", "f", {})),
        Message("tool", [ToolOutput("toolu_1", "f", "done")]),
        Message.user("Wait."),
    ]
    assert (await gofer.model("mistral-large-latest").complete(history)).text == "OK"


async def test_a_recent_claude_thinks_adaptively(vendors):
    options = {"thinking": "high", "stop": "END"}
    await gofer.model("sonnet").complete(Request([Message.user("Hi")], options=options))
    body = vendors.requests[0].body
    assert (body["thinking"]["type"], body["output_config"]) == ("adaptive", {"effort": "high"})
    assert body["stop_sequences"] == ["END"]


async def test_ollama_is_never_sent_more_than_the_window_that_it_reports(vendors, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", vendors.url.removeprefix("http://"))
    vendors.window = 2000
    model = gofer.model("ollama:llama3.1")
    assert (await model.complete("Hi")).text == "OK"
    assert await model.context_window() == 2000
    with pytest.raises(ContextTooLong, match="OLLAMA_CONTEXT_LENGTH"):
        await model.complete("word " * 2000)
    assert (len(vendors.requests), vendors.loaded) == (1, ["llama3.1:latest"])


def test_only_the_protocol_in_use_is_imported():
    code = "import gofer, sys; gofer.model('sonnet'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "gofer.providers._anthropic" in loaded
    assert not {"gofer.providers._chat", "gofer.providers._gemini", "importlib.metadata"} & {
        *loaded
    }
