"""Amazon Bedrock's Converse: the address, the credentials and the request."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any
from urllib.parse import quote

from msgspec import Raw
from yarl import URL

from gofer._config.settings import variable
from gofer._core.model import Request
from gofer._secrets import remember
from gofer._util import threads
from gofer._util.hints import missing_extra
from gofer.errors import UsageError
from gofer.messages import Media, Message, Part, Text, Thinking, ToolCall, ToolOutput
from gofer.providers import _schemas
from gofer.providers._anthropic import claude_limits, claude_schema, learn_limit
from gofer.providers._bedrock_reply import ConverseReader
from gofer.providers._client import Client
from gofer.providers._event_stream import Frames
from gofer.providers._facts import Facts, plain_name
from gofer.providers._json import Json, encode
from gofer.providers._keys import environment
from gofer.providers._request_body import (
    Writer,
    audio_format,
    base64,
    is_audio,
    is_image,
    stops,
    wire_id,
    wire_name,
)

_VALID_ID = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}|tooluse_[A-Za-z0-9_-]+")  # for Mistral's models
_FILLER = {"role": "assistant", "content": [{"text": "OK."}]}
_INFERENCE = {"max_tokens": "maxTokens", "temperature": "temperature", "top_p": "topP"}
_CHOICES: dict[str, Json] = {"auto": {"auto": {}}, "required": {"any": {}}}
_OWN_FIELDS = """system inferenceConfig toolConfig guardrailConfig additionalModelRequestFields
promptVariables additionalModelResponseFieldPaths requestMetadata performanceConfig serviceTier
outputConfig projectIdentifier"""
# Converse refuses a history with calls in it unless some tool is listed.
_NO_TOOL = "no_tool", "Never call this."
_DOCUMENT_NAME = rb'(\{"document":\{"format":"[^"]*","name":"[^"]*)#'


class _Writer(Writer):
    opens_with_user = True

    def __init__(self, provider: str, model: str, facts: Facts) -> None:
        super().__init__(provider, model, facts)
        self._name = plain_name(facts.like or model)
        self._is_claude = self._name.startswith("claude")
        # Only these take a user's words beside a tool's result, or a result's status.
        self._is_lenient = self._is_claude or self._name.startswith("nova")
        self._valid_id = _SHORT_ID if "stral" in self._name else _VALID_ID
        self.users_roles.add("system")
        if self._is_lenient:  # turns must alternate, so results and the next words share one
            self.users_roles.add("tool")
        else:
            self.after_tools = encode(_FILLER)

    def body(self, request: Request, system: str, options: Json, stream: bool) -> Json:
        marker = options.pop("cache_control", {})
        cached = marker is not None and self.facts.cache_points and "cachePoint" not in self.refused
        ttl = {"ttl": marker["ttl"]} if cached and "ttl" in marker else {}
        point = [{"cachePoint": {"type": "default", **ttl}}] if cached else []
        body: Json = {}
        messages = self._messages(request.messages, point)
        if tools := self._tool_config(request, options):
            body["toolConfig"] = tools
        if system.strip():
            body["system"] = [{"text": system}, *point]
        body["messages"] = messages
        extra = self._thinking(options)
        given = {name: options.pop(name, None) for name in _INFERENCE}
        if extra.get("reasoningConfig", {}).get("maxReasoningEffort") == "high":
            given = self.without(given, _INFERENCE, 'at the thinking level "high"')
        inference = {_INFERENCE[name]: value for name, value in given.items()}
        inference["stopSequences"] = stops(options.pop("stop", None))
        body["inferenceConfig"] = {key: n for key, n in inference.items() if n is not None}
        # Converse hands the fields that it does not know to the model.
        extra.update({key: options.pop(key) for key in options.keys() - set(_OWN_FIELDS.split())})
        if extra := {key: extra[key] for key in sorted(extra) if extra[key] is not None}:
            body["additionalModelRequestFields"] = extra
        return body

    def _messages(self, messages: Sequence[Message], point: list[Json]) -> Raw:
        """The history, with the cache point at the end of its last turn."""
        numbers = count(1)
        history = re.sub(
            _DOCUMENT_NAME,
            lambda found: b"%b(%d)" % (found[1], next(numbers)),
            encode(self.history(messages)),
        )
        last = messages[-1].role
        if point and (last == "user" or (last == "tool" and self._is_claude)):
            history = b"%b,%b]}]" % (history.removesuffix(b"]}]"), encode(point[0]))
        return Raw(history)

    def _tool_config(self, request: Request, options: Json) -> Json | None:
        choice, others = options.pop("tool_choice", None), self.vendor_tools(options)
        # Converse has no choice "none", so the tools are left out.
        if choice == "none" or not (request.tools or others):
            if any(message.role == "tool" for message in request.messages):
                return {"tools": [self.tool(*_NO_TOOL, {})]}
            return None
        config: Json = {"tools": self.tools(request.tools, others)}
        if isinstance(choice, str):
            choice = _CHOICES.get(choice) or {"tool": {"name": wire_name(choice)}}
        return {**config, "toolChoice": choice} if choice else config

    def _thinking(self, options: Json) -> Json:
        """Each maker has its own fields."""
        if self._is_claude:
            fields = claude_limits(self, options)
            options["max_tokens"] = fields.pop("max_tokens")
            return fields
        if (effort := self.effort(options)) is None:
            return {}
        if self._name.startswith("nova"):
            config = {"type": "enabled", "maxReasoningEffort": effort.level}
            return {"reasoningConfig": config} if effort.budget else {}
        if self._name.startswith("qwen"):
            level = "low" if effort.level in ("minimal", "low") else "high"
            return {"reasoning_config": level} if effort.budget else {}
        if re.match(r"gpt-\d|grok", self._name):
            return {"reasoning": {"effort": effort.level}}
        return {"reasoning_effort": effort.level} if effort.budget else {}

    def give_way(self, request: Request, options: Json, refusal: str) -> bool:
        return learn_limit(self, refusal) or super().give_way(request, options, refusal)

    def tool(self, name: str, description: str, schema: Json) -> Json:
        schema = _schemas.as_object(schema)
        schema = schema if self._is_claude else _schemas.inlined(schema)
        described = {"description": description} if description else {}
        return {"toolSpec": {"name": name, **described, "inputSchema": {"json": schema}}}

    def output_format(self, schema: Json) -> Json | None:
        if (closed := claude_schema(schema)) is None:
            return None
        structure = {"jsonSchema": {"name": "answer", "schema": encode(closed).decode()}}
        return {"outputConfig": {"textFormat": {"type": "json_schema", "structure": structure}}}

    def message(self, role: str, parts: list[Part]) -> list[Json]:
        blocks: list[Json] = []
        files: list[Json] = []  # those that may not stand in or beside a result
        for part in parts:
            if isinstance(part, ToolOutput):
                inside = [media for media in part.media if self._is_lenient and is_image(media)]
                blocks.append(self._result(part, inside))
                if outside := [self._media(m) for m in part.media if m not in inside]:
                    files += [{"text": f"From the call {part.call_id} of {part.name}:"}, *outside]
            elif isinstance(part, Media):
                apart = role == "tool" and not is_image(part)
                (files if apart else blocks).append(self._media(part))
            elif block := self._block(part):
                blocks.append(block)
        for content in (blocks, files):
            # A document needs text in its turn, and no cache point may follow it.
            has_text = any("text" in block for block in content)
            if any("document" in block for block in content[-1 if has_text else 0 :]):
                content.append({"text": "The document is above."})
        turns = [{"role": "assistant" if role == "assistant" else "user", "content": blocks}]
        return [*turns, _FILLER, {"role": "user", "content": files}] if files else turns

    def _block(self, part: Text | Thinking | ToolCall) -> Json | None:
        if isinstance(part, ToolCall):
            named = {"toolUseId": wire_id(part.id, self._valid_id), "name": wire_name(part.name)}
            return {"toolUse": {**named, "input": part.arguments}}
        if part.vendor and "block" in part.vendor:
            return dict(part.vendor["block"])
        if isinstance(part, Text):
            return {"text": part.text}
        if not part.vendor:  # unsigned reasoning is refused
            return None
        if "data" in part.vendor:
            return {"reasoningContent": {"redactedContent": part.vendor["data"]}}
        return {"reasoningContent": {"reasoningText": {"text": part.text, **part.vendor}}}

    def _result(self, part: ToolOutput, images: list[Media]) -> Json:
        text = part.text if part.text.strip() else "Failed." if part.is_error else "(no output)"
        content = [{"text": text}, *[self._media(image) for image in images]]
        result = {"toolUseId": wire_id(part.call_id, self._valid_id), "content": content}
        failed = part.is_error and self._is_lenient
        return {"toolResult": {**result, "status": "error"} if failed else result}

    def _media(self, media: Media) -> Json:
        if media.url and not media.url.startswith("s3://"):
            raise self.cannot_send(media, "Bedrock fetches only s3:// URLs. Send the file's bytes.")
        source = {"s3Location": {"uri": media.url}} if media.url else {"bytes": base64(media)}
        if is_audio(media):
            return {"audio": {"format": audio_format(media), "source": source}}
        format = media.media_type.partition("/")[2].replace("jpg", "jpeg")
        if is_image(media):
            return {"image": {"format": format, "source": source}}
        # A name may hold few signs. A number takes the place of #, since no two may be the same.
        stem = " ".join(re.findall(r"[A-Za-z0-9]+", media.name))[:150].strip() or "document"
        return {"document": {"format": format, "name": f"{stem} #", "source": source}}


class Bedrock(Client):
    writer = _Writer
    reader = ConverseReader
    stream_type = "application/vnd.amazon.eventstream"
    events = Frames
    has_cloud_login = True

    def _base_url(self, given: str) -> str:
        if given:
            return given
        region = self._region("")
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        return f"https://bedrock-runtime.{region}.{domain}"

    def _region(self, host: str) -> str:
        in_host = re.search(r"bedrock-runtime(?:-fips)?\.([\w-]+)\.", host)
        in_arn = re.match(r"arn:[\w-]+:bedrock:([\w-]+):", self._model)
        found = in_host or in_arn
        region = found[1] if found else variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
        region = (region or _profile_region()).strip().lower()
        if not re.fullmatch(r"[a-z0-9-]+", region):
            raise UsageError(f'No AWS region for {self.name}. Set AWS_REGION, as in "us-east-1".')
        return region

    def _path(self, stream: bool) -> str:
        return f"/model/{quote(self._model, safe='')}/converse{'-stream' if stream else ''}"

    def _is_slow(self, options: Json) -> bool:
        return False  # a stream needs a permission of its own, so none is used unasked

    def _needs_key(self) -> bool:
        return ".amazonaws.com" in (self._base.host or "")

    def _key_advice(self) -> str:
        if self._key:
            return super()._key_advice()
        return "Check AWS_BEARER_TOKEN_BEDROCK, or that your AWS role may use bedrock:InvokeModel."

    async def _cloud_headers(self, url: URL, body: bytes | None) -> dict[str, str]:
        return await threads.in_thread(self._signature, url, body)

    def _signature(self, url: URL, body: bytes | None) -> dict[str, str]:
        lacking = "No AWS credentials. Set AWS_BEARER_TOKEN_BEDROCK"
        try:
            from botocore import exceptions  # type: ignore[import-untyped]
            from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
            from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
        except ImportError:
            raise UsageError(f"{lacking}. {missing_extra('bedrock', 'An AWS login')}") from None
        try:
            found = _session(environment("AWS_")).get_credentials()
            keys = found and found.get_frozen_credentials()  # renews those about to expire
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise UsageError(f"{lacking}, or mend the AWS login: {error}") from None
        if not keys:
            raise UsageError(f"{lacking}, or run: aws configure")
        remember(keys.token or "", False)
        request = AWSRequest("POST", str(url), {"Content-Type": "application/json"}, body)
        SigV4Auth(keys, "bedrock", self._region(url.host or "")).add_auth(request)
        return dict(request.headers)


@lru_cache(8)
def _session(variables: object) -> Any:
    from botocore.session import Session  # type: ignore[import-untyped]

    return Session()


def _profile_region() -> str:
    try:
        from botocore import exceptions
    except ImportError:
        return ""
    try:
        return str(_session(environment("AWS_")).get_config_variable("region") or "")
    except exceptions.BotoCoreError as error:
        raise UsageError(f"Cannot read the AWS profile: {error}") from None
