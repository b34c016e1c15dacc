"""The table of model facts: it is current, users can change it, and it may be silent."""

import json
import os
import re
from datetime import date
from pathlib import Path

import pytest

import gofer
from gofer import Agent, Message, Request
from gofer._config import prices
from gofer.errors import BadRequest, UsageError
from gofer.providers._facts import facts_of
from gofer.providers._vendors import ALIASES, VENDORS, family_of
from tests.support import needs

NAME = r"(?<![\w./-])(?:[a-z-]+:)?((?:claude|gpt|gemini|grok)-[\w.-]*\w)"


@pytest.fixture(scope="module")
def litellm():
    """LiteLLM's table, by (provider, model), for the vendors that gofer's own covers."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    usual = cache / "gofer-ci/litellm/litellm/model_prices_and_context_window_backup.json"
    if not (path := Path(os.environ.get("GOFER_TEST_MODEL_TABLE") or usual)).exists():
        needs.lacking("LiteLLM's table is not installed. See .ci/setup.d/models.sh")
    return {
        (provider, key.removeprefix(f"{provider}/")): row
        for key, row in json.loads(path.read_text()).items()
        if (provider := row.get("litellm_provider")) in VENDORS
    }


def promoted():
    """Every default and alias, and every model that the manual, examples or source name."""
    found = {(name, row.default_model) for name, row in VENDORS.items() if row.default_model}
    found |= {("anthropic", name) for name in ALIASES.values()}
    patterns = ("*.md", "docs/**/*.md", "examples/**/*.py", "src/gofer/**/*.py")
    for file in (file for pattern in patterns for file in needs.ROOT.glob(pattern)):
        if file.name == "_facts.py":
            continue
        names = re.findall(NAME, file.read_text(encoding="utf-8"))
        found |= {(family_of(n), n) for n in names if family_of(n) and re.search(r"\d", n)}
    return sorted(found)


def test_no_default_alias_or_documented_model_is_retired_or_lacks_a_price():
    assert ("anthropic", "claude-sonnet-5-5") in promoted()
    assert [name for provider, name in promoted() if facts_of(provider, name).retired] == []
    assert [name for p, name in promoted() if not prices.is_known(f"{p}:{name}")] == []


def test_nor_does_another_source_call_one_retired(litellm):
    ends = {key: litellm.get(key, {}).get("deprecation_date", "9") for key in promoted()}
    assert {key: end for key, end in ends.items() if end <= date.today().isoformat()} == {}


def test_the_table_agrees_with_another_source_on_current_models(litellm):
    wrong, checked = [], 0
    for (provider, name), row in litellm.items():
        own = provider in ("anthropic", "openai", "gemini", "mistral", "moonshot", "zai")
        facts = facts_of(provider, name)
        if not own or row.get("deprecation_date") or facts.retired or not facts.thinking_levels:
            continue
        checked += 1
        levels, stated = set(facts.thinking_levels), row.get("reasoning_effort_levels")
        refused = {n for n in levels if row.get(f"supports_{n}_reasoning_effort") is False}
        refused |= levels - set(stated or levels)
        if row.get("thinking_always_on") and not row.get("supports_between_tools_thinking"):
            refused |= levels & {"none"}
        if refused:
            wrong.append((name, refused))
        if provider == "anthropic" and facts.max_output != row["max_output_tokens"]:
            wrong.append((name, facts.max_output))
    assert wrong == []
    assert checked > 50


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("gpt-6.2-sol", 922_000),
        ("gpt-5.2", 272_000),
        ("zai:glm-5.3", 1_000_000),
        ("mistral-medium-latest", 262_144),
        ("claude-sonnet-7", 1_000_000),
        ("bedrock:eu.anthropic.claude-haiku-4-5-20251001-v1:0", 200_000),
        ("vertex:claude-opus-4-5@20251101", 200_000),
    ],
)
async def test_a_window_is_known_under_any_hosts_name(server, name, window):
    assert await gofer.model(name).context_window() == window


async def ask(name, **options):
    model = gofer.model(name) if isinstance(name, str) else name
    return await model.complete(Request([Message.user("Hi")], options=options))


def effort(body):
    return body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")


@pytest.mark.parametrize(
    ("name", "thinking", "level"),
    [
        ("gpt-6.2-sol", False, "low"),
        ("gpt-6.1-terra", False, "none"),
        ("gpt-5.5", "max", "xhigh"),
        ("gpt-5.5", " High", "high"),
        ("gpt-5.5", "ultra", "ultra"),
        ("gpt-4.1", True, None),
        ("grok-4.3", "off", "none"),
        ("grok-4.7", 0, "low"),
        ("groq:openai/gpt-oss-20b", False, "low"),
        ("mistral-small-latest", "low", "high"),
        ("moonshot:kimi-k3", True, "high"),
        ("moonshot:kimi-k2.6", True, None),
        ("zai:glm-5.3", False, "low"),
        ("deepseek:", "low", "low"),
        ("deepseek:", False, None),
        ("gpt-5.5", "2000", "low"),
        ("gpt-5.5", "Disabled", "none"),
        ("openrouter:anthropic/claude-sonnet-5.5", False, "low"),
        ("groq:meta-llama/llama-4-scout-17b-16e-instruct", True, None),
        ("together:google/gemma-3n-E4B-it", True, None),
    ],
)
async def test_thinking_becomes_the_nearest_level_at_once(server, name, thinking, level):
    await ask(name, thinking=thinking)
    assert [effort(seen.body) for seen in server.seen] == [level]


@pytest.mark.parametrize(
    ("name", "thinking", "kind", "limit"),
    [
        ("opus", False, "adaptive", 128_000),
        ("claude-fable-5-2", False, "adaptive", 128_000),
        ("sonnet", False, "between_tools", 128_000),
        ("haiku", False, "disabled", 128_000),
        ("sonnet", None, None, 128_000),
        ("claude-opus-4-8", None, None, 16_384),
        ("claude-opus-4-8", True, "adaptive", 128_000),
        ("claude-haiku-4-5-20251001", True, "enabled", 64_000),
    ],
)
async def test_claude_thinks_in_its_own_way_with_room_to_answer(
    server, name, thinking, kind, limit
):
    await ask(name, thinking=thinking)
    [body] = [seen.body for seen in server.seen]
    assert (body.get("thinking", {}).get("type"), body["max_tokens"]) == (kind, limit)
    assert body.get("stream", False) == (limit > 16_384)


@pytest.mark.parametrize(
    ("name", "amount"),
    [
        ("gemini-3.5-flash-lite", {"thinkingLevel": "MINIMAL"}),
        ("gemini-3.8-flash", {"thinkingLevel": "LOW"}),
        ("gemini-2.5-flash-lite", {"thinkingBudget": 0}),
        ("gemini:gemma-4-31b-it", {"thinkingLevel": "MINIMAL"}),
    ],
)
async def test_gemini_thinks_as_little_as_it_can_when_told_not_to(server, name, amount):
    await ask(name, thinking=False)
    config = server.seen[0].body["generationConfig"]["thinkingConfig"]
    assert config == {"includeThoughts": False, **amount}


@pytest.mark.parametrize(
    ("thinking", "taken", "tried"),
    [
        (False, {"low"}, ["none", "low"]),
        (True, {"high"}, ["medium", "high"]),
        (True, set(), ["medium", "high", "low", None]),
    ],
)
async def test_an_unknown_models_levels_are_learnt_once(server, caplog, thinking, taken, tried):
    server.refuse(lambda seen: effort(seen.body) not in {*taken, None}, "Bad reasoning_effort.")
    model = gofer.model("together:brand-new")
    for _ in range(2):
        assert (await ask(model, thinking=thinking)).text == "OK"
    assert [effort(seen.body) for seen in server.seen] == [*tried, tried[-1]]
    assert "refused the thinking level" in caplog.text


async def test_an_unknown_models_output_limit_and_way_of_thinking_are_learnt(server):
    message = "max_tokens: 128000 > 40000, which is the maximum allowed number of output tokens"
    server.refuse(lambda seen: seen.body["max_tokens"] > 40_000, message)
    await ask("claude-poem-9")
    assert [seen.body["max_tokens"] for seen in server.seen] == [128_000, 40_000]
    server.refuse(lambda seen: b"adaptive" in seen.raw, "adaptive thinking is not supported")
    await ask("claude-poem-9", thinking=True)
    assert server.seen[-1].body["thinking"] == {"type": "enabled", "budget_tokens": 8192}


async def test_a_users_own_limit_is_never_changed(server):
    server.refuse(lambda seen: True, "max_tokens: 90000 > 40000")
    with pytest.raises(BadRequest):
        await ask("sonnet", max_tokens=90_000)
    with pytest.raises(UsageError, match="max_tokens above 1024"):
        await ask("claude-haiku-4-5", max_tokens=500, thinking=True)
    assert len(server.seen) == 1


async def test_sampling_is_left_out_where_it_would_be_refused(server, caplog):
    await ask("sonnet", temperature=0)
    assert "temperature" not in server.seen[0].body and "takes no temperature" in caplog.text


@pytest.mark.parametrize(
    ("name", "thinking", "sent"),
    [
        ("claude-haiku-4-5", True, False),
        ("claude-opus-4-6", "low", False),
        ("claude-opus-4-6", None, True),
        ("gpt-5.5", "low", False),
        ("gpt-5.5", False, True),
        ("gpt-6.2-sol", None, False),
        ("gpt-4.1", True, True),
        ("moonshot:kimi-k2.6", None, False),
        ("together:moonshotai/Kimi-K2.6", None, True),
    ],
)
async def test_a_temperature_goes_only_where_it_fits_the_thinking(server, name, thinking, sent):
    await ask(name, temperature=0.2, thinking=thinking)
    assert ["temperature" in seen.body for seen in server.seen] == [sent]


async def test_a_temperature_is_back_when_thinking_is_off_again(server, caplog):
    model = gofer.model("claude-haiku-4-5")
    for thinking in (True, True, False):
        await ask(model, temperature=0.2, thinking=thinking)
    assert [seen.body.get("temperature") for seen in server.seen] == [None, None, 0.2]
    assert caplog.text.count("takes no temperature while it thinks") == 1


async def test_a_misspelt_level_does_not_become_the_largest_budget(server):
    with pytest.raises(UsageError, match='No thinking level "lwo"'):
        await ask("claude-haiku-4-5", thinking="lwo")


async def test_geminis_budget_leaves_room_for_the_answer(server):
    await ask("gemini-2.5-flash-lite", thinking="high", max_tokens=4000)
    assert server.seen[0].body["generationConfig"]["thinkingConfig"]["thinkingBudget"] == 3500


async def test_instructions_lead_the_input_where_the_cache_would_miss_them(server):
    for name in ("gpt-6.2-sol", "gpt-5.5"):
        await gofer.model(name).complete(Request([Message.user("Hi")], system="Be brief."))
    newer, older = [seen.body for seen in server.seen]
    assert newer["input"][0] == {"role": "developer", "content": "Be brief."}
    assert "instructions" not in newer and older["instructions"] == "Be brief."


async def test_the_cache_can_be_turned_off_from_toml(server):
    await ask("sonnet", cache_control=False)
    assert b"cache_control" not in server.seen[0].raw


@pytest.mark.parametrize(
    ("name", "default_provider", "found"),
    [
        ("bedrock:Sonnet", None, "bedrock:global.anthropic.claude-sonnet-5-5"),
        ("haiku", "vertex", "vertex:claude-haiku-5-5"),
        ("opus", "ollama", "anthropic:claude-opus-5-5"),
    ],
)
def test_claudes_aliases_work_in_the_clouds(server, name, default_provider, found):
    gofer.configure(default_provider=default_provider)
    assert gofer.model(name).name == found and prices.is_known(found)


async def test_a_row_in_the_settings_beats_the_table(server):
    rows = {"Sonnet-Prod": {"like": "gpt-6.2-sol", "context_window": 500_000}}
    gofer.configure(models={**rows, "anthropic:claude-sonnet-5-5": {"max_output": 2000}})
    await ask("sonnet")
    assert server.seen[0].body["max_tokens"] == 2000
    model = gofer.model("azure:sonnet-prod", api_key="k" * 12)
    assert await model.context_window() == 500_000
    assert (await Agent(model, options={"thinking": False}).run("Hi")).cost is not None
    assert server.seen[1].path.endswith("/responses") and effort(server.seen[1].body) == "low"


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"max_ouput": 1}, 'Did you mean "max_output"'),
        ({"context_window": 0}, "above 0"),
        ({"thinking_levels": ["hi"]}, 'no thinking level "hi"'),
        ({"2-sol": {"max_output": 1}}, "in quotes"),
    ],
)
def test_a_bad_row_names_its_fault(row, words):
    gofer.configure(models={"gpt-6": row})
    with pytest.raises(UsageError, match=words):
        gofer.model("gpt-6")


async def test_a_retired_model_is_called_so_when_it_is_not_found(server):
    server.refuse(lambda seen: True, "model: not found", 404)
    with pytest.raises(BadRequest, match="retired"):
        await ask("claude-sonnet-4")
