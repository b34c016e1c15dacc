"""The one table of what differs between models.

Windows and retirements come from genai-prices, which the build exports with the prices. The rows
here hold what that source lacks, and a window for the models that are newer than it.
"""

import re
from typing import Any, Literal

from msgspec import Struct

from gofer._config import prices
from gofer._config.settings import check, model_table
from gofer.errors import UsageError

LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Facts(Struct, frozen=True, forbid_unknown_fields=True):
    """A row of the table, and the keys of `[models."NAME"]`. The defaults ask the least."""

    like: str = ""  # the model behind a deployment's name or an ARN
    context_window: int | None = None
    reply_reserve: int = 0  # tokens of the window that a prompt may not use
    max_output: int = 16_384  # sent where a protocol needs a limit
    thinking_levels: tuple[str, ...] | None = None  # "none" turns it off; None: nobody knows
    thinking_style: Literal["level", "budget", "switch"] = "level"
    thinking_off: str = "disabled"  # Anthropic's word for the level "none"
    thinks_unasked: bool = False  # and so needs the whole of `max_output`
    think_tag_in_prompt: bool = False  # the template opens the tag, so the reply only closes it
    sampling: bool = True  # it takes temperature, top_p and top_k
    sampling_while_thinking: bool = True
    native_output: bool = False  # it enforces an answer's schema, also beside tools
    max_completion_tokens: bool = False  # Chat Completions wants this field, not max_tokens
    system_role: str = "system"
    needs_responses: bool = False  # Chat Completions does not serve it, or not with tools
    instructions_in_input: bool = False  # Responses would put `instructions` outside the cache
    audio_in_responses: bool = False
    signed_calls: bool = False  # Gemini wants a signature on each turn's first call
    cache_points: bool = False  # Bedrock caches its prompts, where they are marked
    retired: bool = False


def _row(pattern: str = "", levels: str | None = None, **facts: Any) -> tuple[str, dict[str, Any]]:
    return pattern, facts if levels is None else {**facts, "thinking_levels": (*levels.split(),)}


_BASIC = "low medium high"
_ALL = "low medium high xhigh max"
# By the start of a name, then by a pattern for the rest. Every row that matches counts, later ones
# over earlier ones, so a model that is newer than the table is taken for its family's newest.
_TABLE = {
    "claude-": [
        _row("", _ALL, context_window=1_000_000, max_output=128_000, thinks_unasked=True),
        _row("", sampling=False, sampling_while_thinking=False),
        _row("", native_output=True, cache_points=True),
        _row(r"haiku-5|(opus|sonnet)-5(?!-\d\b)", f"none {_ALL}"),
        _row(r"sonnet-5-5", f"none {_ALL}", thinking_off="between_tools"),
        _row(r"\w+-4|[2-4]|v\d|instant", f"none {_ALL}", thinks_unasked=False),
        _row(r"\w+-4(?!-[7-9]\b)|[2-4]|v\d|instant", f"none {_BASIC} max", sampling=True),
        _row(
            r"\w+-4(?!-[6-9]\b)|[2-4]|v\d|instant",
            context_window=200_000,
            max_output=64_000,
            thinking_style="budget",
        ),
        _row(r"\w+-4(?!-[5-9]\b)|[2-4]|v\d|instant", native_output=False, retired=True),
        _row(r"opus-4(?!-[5-9]\b)|4-opus", max_output=32_000),
        _row(r"3(?!-7)|2|v\d|instant", "", max_output=4096, cache_points=False),
        _row(r"3-5", max_output=8192),
        _row(r"sonnet-4-5", retired=True),
    ],
    "gpt-": [
        _row(r"[3-4]|audio", "", context_window=128_000),
        _row(r"3|4(-|$)|4-1-nano", retired=True),
        _row(r"4o|4-[15]\b|[5-9]", native_output=True),
        _row(r"[5-9]", _ALL, context_window=400_000, reply_reserve=128_000),
        _row(r"[5-9]", max_completion_tokens=True, needs_responses=True),
        _row(r"[5-9]", sampling_while_thinking=False),
        _row(r"6-[2-9]\b|[7-9]", instructions_in_input=True),
        _row(r"6-[3-9]\b|[7-9]", audio_in_responses=True),
        _row(r"5-[1-6]\b|6-(sol|luna)|6-1-terra", f"none {_BASIC} xhigh"),
        _row(r"6-(sol|luna)|6-1-terra", f"none {_ALL}"),
        _row(r"5-1\b", f"none {_BASIC}"),
        _row(r"5(?!-\d\b)", f"minimal {_BASIC}", retired=True),
        _row(r"5(?!-[4-9]\b)(?!.*(codex|pro))", needs_responses=False),
        _row(r"5-[12]-codex", _BASIC, retired=True),
        _row(r"5-\d-pro", "medium high xhigh"),
        _row(r"5-pro", "high"),
        _row(r"(.*-)?chat", "", context_window=128_000, reply_reserve=0),
        _row(r"oss", _BASIC, context_window=131_072),
    ],
    "o": [
        _row(r"\d\b", _BASIC, context_window=200_000, max_completion_tokens=True),
        _row(r"\d\b", sampling=False),
        _row(r"[134]\b", retired=True),
        _row(r"[3-9]\b", native_output=True),
        _row(r"1-(mini|preview)", "", system_role="user"),
    ],
    "gemini-": [
        _row("", _BASIC, context_window=1_000_000, native_output=True, signed_calls=True),
        _row(r"3(-[156])?-flash|flash-lite", f"minimal {_BASIC}"),
        _row(r"3-pro", "low high"),
        _row(r"3-1-flash(-lite)?-image|nano-banana", "minimal high"),
        _row(r"[12]-", "", native_output=False, signed_calls=False),
        _row(r"2-5", f"none {_BASIC}", thinking_style="budget"),
        _row(r"2-5-pro", f"minimal {_BASIC}"),
        _row(r"2-5-flash-image", ""),
        _row(r"1-|2-0|2-5-(pro|flash$)", retired=True),
    ],
    "grok-": [
        _row(r"4-[5-9]\b|[5-9]", _BASIC, context_window=500_000),
        _row(r"4-3\b|latest", f"none {_BASIC}"),
        _row(r"4-20|.*non-reasoning|build-0", ""),
    ],
    "deepseek-": [
        _row(r"flash|v[4-9]", "none low high max", context_window=1_000_000),
        _row(r"chat|reasoner", "none high", thinking_style="switch", retired=True),
        _row(r"r1", think_tag_in_prompt=True),
    ],
    "mistral-": [
        _row(r"medium|small", "none high"),
        _row(r"large-(latest|[4-9]\b)", _BASIC, context_window=1_048_576),
        _row(r"(medium|small)(-latest)?$", context_window=262_144),
    ],
    "kimi-": [
        _row(r"k2", "none high", thinking_style="switch", context_window=131_072),
        _row(r"k[3-9]", "low high max", context_window=1_048_576),
    ],
    "glm-": [
        _row("", "none high", thinking_style="switch", context_window=128_000),
        _row(r"4-[67]\b|5", context_window=200_000),
        _row(r"5-[3-9]\b|[6-9]", "low high max", thinking_style="level", context_window=1_000_000),
    ],
    "qw": [_row(r"q|en.*-thinking", think_tag_in_prompt=True)],
    "llama": [_row(r"-?[2-4]\b", ""), _row(r"-?3-[1-3]\b", context_window=128_000)],
    "gemma": [_row(r"-?[23]n?\b", "")],
    "nova-": [
        _row("", _BASIC, context_window=1_000_000, cache_points=True),
        _row(r"micro|lite|pro|premier", ""),
        _row(r"micro", context_window=128_000),
        _row(r"lite|pro", context_window=300_000),
    ],
}
# Where a host serves a model in its own way: by provider, then by a pattern for the whole name.
_AT_HOST = {
    "gemini": [_row(r"gemma-4", "minimal high")],
    "openrouter": [_row(r"claude-sonnet-5-5", _ALL)],
    "moonshot": [_row(r"kimi-k(2-[5-9]\b|[3-9])", sampling=False)],
    "bedrock": [_row(r"r1-", "")],  # DeepSeek R1 always thinks, and has no setting for it
}


def facts_of(provider: str, model: str) -> Facts:
    """The table's rows, under what genai-prices lists, under the user's `[models."NAME"]`."""
    key, own = model_table(provider, model)
    where = f'[models."{key}"]'
    model = check(own, Facts, where).like or model
    name = plain_name(model)
    found: dict[str, Any] = {}
    for start, rows in _TABLE.items():
        if name.startswith(start):
            for pattern, facts in rows:
                found.update(facts if re.match(pattern, name[len(start) :]) else ())
    for pattern, facts in _AT_HOST.get(provider, ()):
        found.update(facts if re.match(pattern, name) else ())
    if listed := prices.listing(provider, model):
        found.update({"context_window": listed.window} if listed.window else ())
        found.update({"retired": True} if listed.retired else ())
    if "context_window" in own:
        found.pop("reply_reserve", None)
    merged = check({**found, **own}, Facts, where)
    if merged.max_output <= 0 or (merged.context_window is not None and merged.context_window <= 0):
        raise UsageError(f"{where}: context_window and max_output must be above 0.")
    if unknown := set(merged.thinking_levels or ()) - set(LEVELS):
        raise UsageError(f'{where}: no thinking level "{min(unknown)}". Use {", ".join(LEVELS)}.')
    return merged


def plain_name(model: str) -> str:
    """A name without its host's additions: "us.anthropic.claude-x-4.5" gives "claude-x-4-5"."""
    name = model.lower().rpartition("/")[2].removeprefix("ft:")
    return re.sub(r"^([a-z-]+\.)+", "", name).replace(".", "-")


def prompt_window(facts: Facts) -> int | None:
    window = facts.context_window
    if window and window > 2 * facts.reply_reserve:
        return window - facts.reply_reserve
    return window
