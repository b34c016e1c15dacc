"""Chat Completions, as OpenAI and the servers that imitate it take it."""

import re

from gofer._core.model import Request
from gofer.messages import Media, Part, Text, Thinking, ToolCall, ToolOutput
from gofer.providers import _schemas
from gofer.providers._chat_reply import ChatReader
from gofer.providers._facts import Facts
from gofer.providers._json import Json, encode
from gofer.providers._openai import OpenAIClient
from gofer.providers._reply_parts import Reader
from gofer.providers._request_body import (
    Writer,
    audio_format,
    base64,
    content_of,
    is_audio,
    is_image,
    media_url,
    search_settings,
    wire_id,
    wire_name,
)

_FILLER = {"role": "assistant", "content": "OK."}


class _ChatWriter(Writer):
    def __init__(self, provider: str, model: str, facts: Facts) -> None:
        super().__init__(provider, model, facts)
        # Mistral wants ids of nine characters, and refuses a user's turn right after a tool's.
        mistral = provider == "mistral"
        self._valid_id = re.compile("[A-Za-z0-9]{9}" if mistral else "[!-~]{1,40}")
        self.after_tools = encode(_FILLER) if mistral else b""
        self._system_role = facts.system_role
        # A deployment can have any name. Azure refuses the newer field only for Mistral's models.
        newer = (facts.max_completion_tokens and "/" not in model) or (
            provider == "azure" and not re.search("stral|mixtral", model, re.I)
        )
        self._limit = "max_completion_tokens" if newer else "max_tokens"

    def body(self, request: Request, system: str, options: Json, stream: bool) -> Json:
        body: Json = {"model": self.model}
        if options.get("web_search") and self.provider in ("openrouter", "openai-chat"):
            settings = search_settings(options.pop("web_search"))
            if self.provider == "openrouter":
                options["plugins"] = [*options.get("plugins", ()), {"id": "web", **settings}]
            else:
                options.setdefault("web_search_options", settings)
        others = self.vendor_tools(options) if options else []
        if request.tools or others:
            body["tools"] = self.tools(request.tools, others)
        first = {"role": self._system_role, "content": system} if system else None
        body["messages"] = self.history(request.messages, first)
        if stream:
            body["stream"] = True
            if self.provider != "mistral":  # it refuses the field, and reports usage anyway
                body["stream_options"] = {"include_usage": True}
        if self.provider == "openrouter" and self.model.lstrip("~").startswith("anthropic/"):
            body["cache_control"] = {"type": "ephemeral"}
        if options:
            self._translate(options, "tools" in body)
        return body

    def _translate(self, options: Json, has_tools: bool) -> None:
        if "max_tokens" in options:
            options[self._limit] = options.pop("max_tokens")
        if effort := self.effort(options):
            has_switch = self.provider in ("deepseek", "zai", "moonshot")
            if has_switch:
                options["thinking"] = {"type": "enabled" if effort.budget else "disabled"}
            if not has_switch or (effort.budget and self.facts.thinking_style == "level"):
                options.setdefault("reasoning_effort", effort.level)
        choice = options.pop("tool_choice", None)
        if isinstance(choice, str) and choice not in ("auto", "none", "required"):
            choice = {"type": "function", "function": {"name": wire_name(choice)}}
        options["tool_choice"] = choice if has_tools else None

    def tool(self, name: str, description: str, schema: Json) -> Json:
        parameters = _schemas.with_items(_schemas.as_object(schema))
        if "gemini" in self.model:
            parameters = _schemas.inlined(parameters)
        function = {"name": name, "description": description, "parameters": parameters}
        return {"type": "function", "function": function}

    def output_format(self, schema: Json) -> Json | None:
        if (closed := _schemas.closed(schema)) is None:
            return None
        named = {"name": "answer", "schema": closed, "strict": True}
        return {"response_format": {"type": "json_schema", "json_schema": named}}

    def message(self, role: str, parts: list[Part]) -> list[Json]:
        if role == "assistant":
            return [self._assistant(parts)]
        if role != "tool":
            role = self._system_role if role == "system" else role
            return [{"role": role, "content": content_of(parts, self._block)}]
        turns: list[Json] = []
        shown: list[Part] = []
        for part in parts:
            if type(part) is ToolOutput:
                id = wire_id(part.call_id, self._valid_id)
                turns.append({"role": "tool", "tool_call_id": id, "content": part.text})
                if part.media:  # a tool's turn holds only text
                    shown += [Text(f"From the call {id} of {part.name}:"), *part.media]
        if shown:
            turns += [_FILLER] if self.after_tools else []
            turns.append({"role": "user", "content": content_of(shown, self._block)})
        return turns

    def _assistant(self, parts: list[Part]) -> Json:
        turn: Json = {"role": "assistant", "content": None}
        texts, calls, chunks = [], [], []
        for part in parts:
            if type(part) is Text:
                texts.append(part.text)
            elif type(part) is ToolCall:
                arguments = encode(part.arguments).decode()
                function = {"name": wire_name(part.name), "arguments": arguments}
                id = wire_id(part.id, self._valid_id)
                calls.append({"id": id, "type": "function", "function": function})
                calls[-1].update(part.vendor or ())
            elif type(part) is Thinking and part.vendor:
                turn.update(part.vendor)
                # Thoughts go back in the field that they came in.
                if (field := turn.pop("field", None)) == "content":
                    thought = [{"type": "text", "text": part.text}]
                    chunks.append({"type": "thinking", "thinking": thought})
                elif field:
                    turn[field] = part.text
        text = "\n\n".join(texts)
        if chunks:
            turn["content"] = [*chunks, {"type": "text", "text": text}] if text else chunks
        elif text or not calls:
            turn["content"] = text
        if calls:
            turn["tool_calls"] = calls
        if self.provider == "deepseek" or (calls and self.provider == "moonshot"):
            turn.setdefault("reasoning_content", "")  # needed beside tools, even if empty
        return turn

    def _block(self, part: Text | Media) -> Json:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if is_image(part):
            return {"type": "image_url", "image_url": {"url": media_url(part)}}
        if self.provider == "mistral":
            if is_audio(part):
                return {"type": "input_audio", "input_audio": part.url or base64(part)}
            return {"type": "document_url", "document_url": media_url(part)}
        if is_audio(part):
            if part.url:
                raise self.cannot_send(part, "Send the audio's bytes, not its URL.")
            audio = {"data": base64(part), "format": audio_format(part)}
            return {"type": "input_audio", "input_audio": audio}
        file = {"filename": part.name or "file.pdf", "file_data": media_url(part)}
        return {"type": "file", "file": file}


class ChatCompletions(OpenAIClient):
    writer = _ChatWriter
    reader: type[Reader] = ChatReader

    def _path(self, stream: bool) -> str:
        return "/chat/completions"

    def _enforces_schemas(self) -> bool:
        # Elsewhere a schema is ignored, refused beside tools, or keeps the model from calling any.
        return self._facts.native_output and self._provider in ("openai-chat", "azure")
