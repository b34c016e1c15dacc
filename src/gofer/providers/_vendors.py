"""What differs between vendors, as data."""

import re
from typing import Any, Literal

from msgspec import Struct

Protocol = Literal["anthropic", "openai-responses", "openai-chat", "gemini", "ollama"]


class Vendor(Struct, frozen=True, forbid_unknown_fields=True):
    """A row of the table, and the keys of `[providers.NAME]`."""

    base_url: str = ""
    protocol: Protocol = "openai-chat"
    credential: str = ""  # the key's name, if it is not NAME_api_key
    default_model: str = ""
    context_window: int | dict[str, int] = {}  # for all its models, or by model
    native_output: bool | None = None  # None: as the protocol's own vendor does
    headers: dict[str, str] = {}
    options: dict[str, Any] = {}
    timeout: float = 300.0  # the longest silence in a stream; a whole reply may take twice that
    retries: int = 4


# With no model named, the first row that has a default model and a key is taken.
VENDORS = {
    "anthropic": Vendor(
        "https://api.anthropic.com", "anthropic", default_model="claude-sonnet-5-5"
    ),
    "openai": Vendor("https://api.openai.com/v1", "openai-responses", default_model="gpt-5.5"),
    "openai-chat": Vendor("https://api.openai.com/v1", credential="openai_api_key"),
    "gemini": Vendor(
        "https://generativelanguage.googleapis.com", "gemini", default_model="gemini-flash-latest"
    ),
    "openrouter": Vendor("https://openrouter.ai/api/v1", default_model="openrouter/auto"),
    "groq": Vendor("https://api.groq.com/openai/v1", default_model="openai/gpt-oss-120b"),
    "deepseek": Vendor("https://api.deepseek.com", default_model="deepseek-v4-flash"),
    "mistral": Vendor("https://api.mistral.ai/v1", default_model="mistral-medium-latest"),
    "xai": Vendor("https://api.x.ai/v1", default_model="grok-4.3"),
    "cerebras": Vendor("https://api.cerebras.ai/v1", default_model="gpt-oss-120b"),
    "together": Vendor("https://api.together.xyz/v1"),
    "fireworks": Vendor("https://api.fireworks.ai/inference/v1"),
    "moonshot": Vendor("https://api.moonshot.ai/v1"),
    "zai": Vendor("https://api.z.ai/api/paas/v4"),
    "huggingface": Vendor("https://router.huggingface.co/v1", credential="hf_token"),
    "azure": Vendor(credential="azure_openai_api_key"),
    "ollama": Vendor("http://localhost:11434", "ollama"),
}
# Where a vendor's own tools do not read NAME_BASE_URL.
URL_VARIABLES = {
    "openai-chat": "OPENAI_BASE_URL",
    "azure": "AZURE_OPENAI_ENDPOINT",
    "ollama": "OLLAMA_HOST",
}
ALIASES = {
    "opus": "claude-opus-5-5",
    "sonnet": "claude-sonnet-5-5",
    "haiku": "claude-haiku-5-5",
}
_FAMILIES = {
    "anthropic": r"claude-",
    "openai": r"gpt-(?!oss)|chatgpt-|o\d(-|$)|codex-|text-embedding-(3|ada)|ft:",
    "gemini": r"gemini-",
    "xai": r"grok-",
    "deepseek": r"deepseek-(chat|reasoner|flash|v\d)[^:/]*$",
    "mistral": r"(mistral|magistral|ministral|codestral|devstral)-[^:/]*$",
}
# The first match counts. Where a part of the window is kept for the reply, it is left out.
_WINDOWS = (
    (r"claude-(opus-4-[6-9]|sonnet-4-6|[a-z]+-[5-9])", 1_000_000),
    (r"claude-", 200_000),
    (r"gpt-3\.5", 16_385),
    (r"gpt-4(-0|$)", 8_192),
    (r"gpt-4\.1", 1_000_000),
    (r"gpt-4|gpt-oss|gpt-.*-chat|chatgpt-|o1-mini", 128_000),
    (r"gpt-[5-9]", 272_000),
    (r"o\d(-|$)|codex-", 200_000),
    (r"gemini-|deepseek-(flash|v[4-9])", 1_000_000),
    (r"grok-4|codestral-", 256_000),
    (r"deepseek-(chat|reasoner)", 64_000),
    (r"grok-|deepseek-v3|glm-|kimi-|llama-?3\.[1-3]|mistral-(large|medium|small)", 128_000),
)


def family_of(model: str) -> str | None:
    """The vendor that a bare name belongs to."""
    return next((name for name, start in _FAMILIES.items() if re.match(start, model)), None)


def known_window(model: str) -> int | None:
    name = model.rpartition("/")[2].lower()
    return next((tokens for start, tokens in _WINDOWS if re.match(start, name)), None)


def credential_of(provider: str, vendor: Vendor) -> str:
    return vendor.credential or f"{provider.replace('-', '_')}_api_key"
