"""Models by name."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from importlib import import_module

from msgspec import structs

from gofer import _plugins
from gofer._config.settings import check, settings, variable
from gofer._core.model import Model
from gofer._util.hints import did_you_mean, missing_extra
from gofer.errors import UsageError
from gofer.providers._vendors import (
    ALIAS_PREFIXES,
    ALIASES,
    VENDORS,
    Vendor,
    family_of,
    url_variable,
)

__all__ = ["model", "register"]

_Factory = Callable[[str], Model]
_ApiKey = str | Callable[[], str | Awaitable[str]]
_CLIENTS = {
    "anthropic": ("_anthropic", "AnthropicMessages"),
    "openai-responses": ("_responses", "Responses"),
    "openai-chat": ("_chat", "ChatCompletions"),
    "gemini": ("_gemini", "Gemini"),
    "ollama": ("_ollama", "Ollama"),
    "azure": ("_azure", "Azure"),
    "bedrock": ("_bedrock", "Bedrock"),
    "vertex": ("_vertex", "vertex"),
}
# What other frameworks call these providers. By spelling alone, "grok" would suggest "groq".
_NAMED_ELSEWHERE = {
    **dict.fromkeys(("google", "google-gla", "google_genai"), "gemini"),
    **dict.fromkeys(("google-vertex", "google_vertexai"), "vertex"),
    "grok": "xai",
    "openai-responses": "openai",
}
# "gpt-6.2-sol" is ambiguous beside Azure or a gateway, but not beside one that cannot serve it.
_EXCLUSIVE = {"anthropic", "openai", "gemini", "xai"}
_OWN_MODELS = {*_EXCLUSIVE, "deepseek", "mistral", "groq", "ollama", "local"}
_CUSTOM = "custom"  # the provider of a model that is known only by its `base_url`
_registered: dict[str, _Factory] = {}


def register(name: str, factory: _Factory) -> None:
    """Make `model("NAME:rest")` return `factory("rest")`."""
    if not name or ":" in name or not callable(factory):
        raise UsageError(
            "register takes a name without a colon, and a function that makes a Model."
        )
    _registered[name.lower()] = factory


def model(
    name: str | None = None,
    *,
    provider: str | None = None,
    api_key: _ApiKey | None = None,
    base_url: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Model:
    """The model called "provider:name", by a well-known name, or by an alias.

        gofer.model("sonnet")
        gofer.model("qwen3", base_url="http://127.0.0.1:8000/v1", api_key="...")

    With no name, or "default": the setting `default_model`, else a provider whose key is set, else
    the embedded model. `api_key`, `base_url` and `headers` beat the environment and the settings.
    `api_key` may be a function, sync or async, which is called before each request.
    """
    if not isinstance(name, str | None):
        raise UsageError(f"A model is a name or a gofer.Model, not {type(name).__name__}.")
    in_force = settings()
    name, provider = (name or "").strip(), (provider or "").strip().lower()
    name = "" if name == "default" and name not in in_force.aliases else name
    has_arguments = (api_key, base_url, headers) != (None, None, None)
    if not name and not provider:
        if has_arguments:  # a key must not go to whichever vendor happens to be the default
            raise UsageError("With api_key, base_url or headers, name the model or the provider.")
        name = "" if in_force.default_model == "default" else in_force.default_model or ""
        provider = "" if name else in_force.default_provider or _available()
    provider, name = _locate(in_force.aliases.get(name, name), provider, bool(base_url))
    if name.lower() in ALIASES and provider in ALIAS_PREFIXES:
        name = ALIAS_PREFIXES[provider] + ALIASES[name.lower()]
    if not has_arguments:
        return _made(provider, name)
    is_built_in = provider in VENDORS or provider in in_force.providers
    if provider in _registered or (not is_built_in and (_factory(provider) or not base_url)):
        _made(provider, name)  # says so if the provider is unknown
        raise UsageError(f'The provider "{provider}" takes no api_key, base_url or headers.')
    return _built_in(provider, name, _checked_key(api_key), base_url, headers)


def _made(provider: str, name: str) -> Model:
    factory = _factory(provider)
    if factory is None:
        fix = did_you_mean(_NAMED_ELSEWHERE.get(provider, provider), _names())
        raise UsageError(f'Unknown provider "{provider}". {fix}')
    made = factory(name)
    if not isinstance(made, Model):
        raise UsageError(f'The provider "{provider}" made a {type(made).__name__}, not a Model.')
    if made.name == Model.name:
        made.name = f"{provider}:{name}" if name else provider
    return made


def _checked_key(api_key: _ApiKey | None) -> _ApiKey | None:
    if api_key is None or callable(api_key):
        return api_key
    if not isinstance(api_key, str) or not api_key.strip():
        raise UsageError("api_key is the key as text, or a function that returns it.")
    return api_key.strip()


def _locate(name: str, provider: str, has_address: bool) -> tuple[str, str]:
    prefix, colon, rest = name.partition(":")
    prefix = prefix.lower()
    if provider:  # "mistral:7b" is a model of Ollama's, so only the provider's own prefix goes
        return provider, rest if prefix == provider else name
    family = "anthropic" if name.lower() in ALIASES else family_of(name)
    if (colon or not family) and _factory(prefix):
        return prefix, rest.strip()
    if has_address:
        return family if family in _EXCLUSIVE else _CUSTOM, name
    chosen = (settings().default_provider or "").lower()
    if name.lower() in ALIASES:
        return chosen if chosen in ALIAS_PREFIXES else "anthropic", name
    if family in _EXCLUSIVE and chosen in _OWN_MODELS:
        return family, name
    if chosen := chosen or family or "":
        return chosen, name
    if colon:
        return prefix, rest
    known = did_you_mean(name, [*_names(), *ALIASES, *settings().aliases])
    raise UsageError(
        f'Cannot tell the provider of the model "{name}". '
        f"Write it as PROVIDER:{name}, or set default_provider. {known}"
    )


def _factory(provider: str) -> _Factory | None:
    if provider in _registered:
        return _registered[provider]
    if provider in VENDORS or provider in settings().providers:
        return partial(_built_in, provider)
    found: _Factory | None = _plugins.find("providers", provider)
    return found


def _names() -> list[str]:
    return [*_registered, *VENDORS, *settings().providers, *_plugins.names("providers")]


def _vendor(
    provider: str, base_url: str | None = None, headers: Mapping[str, str] | None = None
) -> Vendor:
    """The table's row, under the environment's base URL, the settings and the arguments."""
    row = structs.asdict(VENDORS.get(provider) or Vendor())
    row["base_url"] = (variable(url_variable(provider)) or "").strip() or row["base_url"]
    table = settings().providers.get(provider, {})
    where = f"[providers.{provider}]"
    vendor = check({**row, **table} if isinstance(table, dict) else table, Vendor, where)
    if base_url is not None or headers is not None:
        where = "gofer.model"
        given = {**vendor.headers, **headers} if isinstance(headers, Mapping) else headers
        changes = {"base_url": base_url or vendor.base_url, "headers": given or vendor.headers}
        vendor = check({**structs.asdict(vendor), **changes}, Vendor, where)
    windows = vendor.context_window
    sizes = windows.values() if isinstance(windows, dict) else [windows]
    if not vendor.timeout > 0 or vendor.retries < 0 or any(size <= 0 for size in sizes):
        raise UsageError(f"{where}: timeout and context_window must be above 0, retries 0 or more.")
    if not all(text.isprintable() for pair in vendor.headers.items() for text in pair):
        raise UsageError(f"{where}: a header must be one line of text.")
    return vendor


def _built_in(
    provider: str,
    name: str,
    api_key: _ApiKey | None = None,
    base_url: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Model:
    vendor = _vendor(provider, base_url, headers)
    if not (name := name or vendor.default_model):
        raise UsageError(f'Name a model of {provider}, as in "{provider}:NAME".')
    at_azure = provider == "azure" and vendor.protocol.startswith("openai")
    module, client = _CLIENTS["azure" if at_azure else vendor.protocol]
    make = getattr(import_module(f"{__name__}.{module}"), client)
    made: Model = make(provider, name, vendor, api_key)
    return made


def _available() -> str:
    from importlib.util import find_spec

    from gofer.providers._keys import has_local_key

    log = logging.getLogger(__name__)
    for provider in dict.fromkeys([*VENDORS, *settings().providers]):
        vendor = _vendor(provider)
        if vendor.default_model and has_local_key(provider, vendor):
            log.info("No model was named. Using %s:%s.", provider, vendor.default_model)
            return provider
    if find_spec("xllamacpp"):
        log.info("No model was named and no API key is set. Using the embedded model.")
        return "local"
    raise UsageError(
        "No model. Set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, or use the embedded "
        f"model, which needs no key. {missing_extra('local', 'It')}"
    )
