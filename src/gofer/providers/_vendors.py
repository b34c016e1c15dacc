"""What differs between vendors, as data."""

import re
from typing import Any, Literal

from msgspec import Struct

Protocol = Literal[
    "anthropic", "openai-responses", "openai-chat", "gemini", "ollama", "azure", "bedrock", "vertex"
]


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
    "openai": Vendor("https://api.openai.com/v1", "openai-responses", default_model="gpt-6.2-sol"),
    "openai-chat": Vendor("https://api.openai.com/v1", credential="openai_api_key"),
    "gemini": Vendor(
        "https://generativelanguage.googleapis.com", "gemini", default_model="gemini-flash-latest"
    ),
    "openrouter": Vendor("https://openrouter.ai/api/v1", default_model="openrouter/auto"),
    "groq": Vendor("https://api.groq.com/openai/v1", default_model="openai/gpt-oss-120b"),
    "deepseek": Vendor("https://api.deepseek.com", default_model="deepseek-v4-flash"),
    "mistral": Vendor("https://api.mistral.ai/v1", default_model="mistral-medium-latest"),
    "xai": Vendor("https://api.x.ai/v1", default_model="grok-4.7"),
    "cerebras": Vendor("https://api.cerebras.ai/v1", default_model="gpt-oss-120b"),
    "together": Vendor("https://api.together.xyz/v1"),
    "fireworks": Vendor("https://api.fireworks.ai/inference/v1"),
    "moonshot": Vendor("https://api.moonshot.ai/v1", default_model="kimi-k3.1-pro"),
    "zai": Vendor("https://api.z.ai/api/paas/v4", default_model="glm-5.3"),
    "huggingface": Vendor("https://router.huggingface.co/v1", credential="hf_token"),
    "azure": Vendor(protocol="azure", credential="azure_openai_api_key"),
    "bedrock": Vendor(
        protocol="bedrock",
        credential="aws_bearer_token_bedrock",
        default_model="global.anthropic.claude-sonnet-5-5",
    ),
    "vertex": Vendor(protocol="vertex", default_model="gemini-3.8-flash"),
    "ollama": Vendor("http://localhost:11434", "ollama"),
}
# Where a vendor's own tools do not read NAME_BASE_URL.
_URL_VARIABLES = {
    "openai-chat": "OPENAI_BASE_URL",
    "azure": "AZURE_OPENAI_ENDPOINT",
    "ollama": "OLLAMA_HOST",
}
# The other names under which a vendor's own tools read a key.
OTHER_CREDENTIALS = {
    "anthropic_api_key": ("anthropic_auth_token",),
    "gemini_api_key": ("google_api_key", "google_generative_ai_api_key"),
    "azure_openai_api_key": ("azure_api_key", "azure_openai_ad_token"),
    "hf_token": ("hugging_face_hub_token", "huggingface_api_key"),
    "together_api_key": ("together_ai_api_key",),
}
# The request's field that sends a session's requests to one cache.
CACHE_KEYS = {
    **dict.fromkeys(["openai", "openai-chat", "azure", "mistral"], "prompt_cache_key"),
    "openrouter": "session_id",
}
CACHE_KEY_HEADERS = {"xai": "x-grok-conv-id", "fireworks": "x-session-affinity"}
ALIASES = {
    "opus": "claude-opus-5-5",
    "sonnet": "claude-sonnet-5-5",
    "haiku": "claude-haiku-5-5",
}
# The providers at which the aliases work, and what each puts before Anthropic's name.
ALIAS_PREFIXES = {"anthropic": "", "vertex": "", "bedrock": "global.anthropic."}
_FAMILIES = {
    "anthropic": r"claude-",
    "openai": r"gpt-(?!oss)|chatgpt-|o\d(-|$)|codex-|text-embedding-(3|ada)|ft:",
    "gemini": r"gemini-",
    "xai": r"grok-",
    "deepseek": r"deepseek-(chat|reasoner|flash|v\d)[^:/]*$",
    "mistral": r"(mistral|magistral|ministral|codestral|devstral)-[^:/]*$",
}


def family_of(model: str) -> str | None:
    """The vendor that a bare name belongs to."""
    return next((name for name, start in _FAMILIES.items() if re.match(start, model)), None)


def url_variable(provider: str) -> str:
    return _URL_VARIABLES.get(provider) or f"{provider.upper().replace('-', '_')}_BASE_URL"


def credential_of(provider: str, vendor: Vendor) -> str:
    return vendor.credential or f"{provider.replace('-', '_')}_api_key"
