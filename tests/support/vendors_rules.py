"""What each vendor refuses, and a neutral reading of what it accepts."""

import base64
import json
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

UNSIGNED = "skip_thought_signature_validator"
_PATHS = {
    "anthropic": r"/v1/messages",
    "responses": r".*/responses",
    "chat": r".*/(chat/completions|embeddings)",
    "gemini": r"/v1beta/models/([^:/]+):(generateContent|streamGenerateContent|batchEmbedContents)",
}
_OPENAI = (
    "model tools tool_choice stream temperature top_p parallel_tool_calls store metadata user "
)
_FIELDS = {
    "anthropic": "model messages max_tokens system tools tool_choice stream temperature top_p "
    "top_k stop_sequences thinking output_config cache_control metadata service_tier",
    "responses": _OPENAI + "input instructions include reasoning text max_output_tokens "
    "prompt_cache_key service_tier truncation",
    "chat": _OPENAI + "messages stream_options max_tokens max_completion_tokens stop seed n "
    "response_format reasoning_effort frequency_penalty presence_penalty prompt_cache_key "
    "service_tier cache_control thinking",
    "gemini": "contents systemInstruction tools toolConfig generationConfig safetySettings "
    "cachedContent",
}


class Invalid(Exception):
    def __init__(self, message, status=400, code=None):
        self.message, self.status, self.code = message, status, code


@dataclass
class Asked:
    """One request: as it came (`raw`, `body`), and read the same way for every protocol."""

    path: str
    headers: dict
    raw: bytes
    protocol: str = "chat"
    body: dict = field(default_factory=dict)
    model: str = ""
    key: str = ""
    stream: bool = False
    embeds: bool = False
    system: str = ""
    tools: dict = field(default_factory=dict)  # name: schema
    schema: dict | None = None  # of the answer
    texts: list = field(default_factory=list)  # (role, text)
    calls: list = field(default_factory=list)  # (name, arguments)
    results: list = field(default_factory=list)  # the text of each tool result
    media: list = field(default_factory=list)  # bytes, or a URL
    signatures: list = field(default_factory=list)

    @property
    def tokens(self):
        return len(self.raw) // 4

    @property
    def prompt(self):
        """The user's last words."""
        return next((text for role, text in reversed(self.texts) if role == "user"), "")


def need(condition, message):
    if not condition:
        raise Invalid(message)


def read(asked, keys):
    """Fill in `asked`, or raise what the vendor would answer."""
    path = urlsplit(asked.path).path
    matches = {name: re.fullmatch(pattern, path) for name, pattern in _PATHS.items()}
    protocol = next((name for name, match in matches.items() if match), None)
    if protocol is None:
        raise Invalid(f"Unknown path {path}", 404)
    asked.protocol, asked.embeds = (
        protocol,
        "embed" in path.rpartition("/")[2].rpartition(":")[2].lower(),
    )
    header = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(protocol, "authorization")
    header = "api-key" if path.startswith("/openai/") else header
    asked.key = asked.headers.get(header, "").removeprefix("Bearer ")
    if asked.key not in keys:
        raise Invalid(f"Incorrect API key provided: {asked.key}", 401, "invalid_api_key")
    need(asked.headers.get("content-type") == "application/json", "The body must be JSON.")
    try:
        body = asked.body = json.loads(asked.raw.decode())
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # no lone surrogates
        asked.model = matches["gemini"][1] if protocol == "gemini" else body["model"]
        asked.stream = bool(body.get("stream")) or "alt=sse" in asked.path
        if not asked.embeds:
            unknown = body.keys() - set(_FIELDS[protocol].split())
            need(not unknown, f"Unknown parameter: {sorted(unknown)}")
            globals()[f"_{protocol}"](asked, body)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Invalid(f"Malformed request: {error!r}") from None


def _tool(asked, name, schema):
    _name(name)
    need(name not in asked.tools, "Tool names must be unique.")
    need(schema.get("type") == "object", f"{name}: the schema must have type 'object'.")
    need(not schema.keys() & {"anyOf", "oneOf", "allOf"}, f"{name}: no branches at the top level.")
    asked.tools[name] = schema


def _name(name):
    need(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name), f"Invalid tool name {name!r}.")


def _call(asked, name, arguments):
    _name(name)
    need(isinstance(arguments, dict), "A call's arguments must be an object.")
    asked.calls.append((name, arguments))


def _media(asked, source):
    if source.startswith("http"):
        return asked.media.append(source)
    return asked.media.append(base64.b64decode(source.rpartition(";base64,")[2], validate=True))


def _strict(asked, schema):
    def visit(node):
        need(not node.keys() & {"minimum", "maxLength", "default", "oneOf"}, "Unsupported keyword.")
        if node.get("type") == "object":
            need(node.get("additionalProperties") is False, "additionalProperties must be false.")
            need(set(node["required"]) == set(node["properties"]), "Every key must be required.")
        members = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
        for child in [*members, *node.get("anyOf", ()), *filter(None, [node.get("items")])]:
            visit(child)

    need(schema.get("type") == "object", "The answer's schema must have type 'object'.")
    visit(schema)
    asked.schema = schema


def _chat(asked, body):
    for tool in body.get("tools", ()):
        _tool(asked, tool["function"]["name"], tool["function"]["parameters"])
    need(body.get("tools") != [], "tools is too short.")
    need("tool_choice" not in body or asked.tools, "tool_choice needs tools.")
    need("stream_options" not in body or asked.stream, "stream_options needs stream.")
    need(
        "max_tokens" not in body or not re.match(r"o\d|gpt-5", asked.model),
        "Use max_completion_tokens.",
    )
    if "response_format" in body:
        _strict(asked, body["response_format"]["json_schema"]["schema"])
    mistral, waiting, last = asked.model.startswith("mistral-"), [], None
    need(body["messages"], "messages is too short.")
    for turn in body["messages"]:
        role, content = turn["role"], turn.get("content")
        need(
            not (mistral and (last, role) == ("tool", "user")),
            "Unexpected role 'user' after 'tool'.",
        )
        last = role
        if role == "tool":
            need(turn["tool_call_id"] in waiting, "A 'tool' message must answer 'tool_calls'.")
            need(isinstance(content, str), "A tool's content must be text.")
            waiting.remove(turn["tool_call_id"])
            asked.results.append(content)
            continue
        need(not waiting, f"These tool_call_ids did not have response messages: {waiting}")
        need(content or turn.get("tool_calls"), "A message needs content or tool_calls.")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for block in blocks or ():
            if block["type"] == "text" and role == "system":
                asked.system += block["text"]
            elif block["type"] == "text":
                asked.texts.append((role, block["text"]))
            elif block["type"] != "thinking":
                need(role == "user", "Only a user's message may hold files.")
                _media(asked, block[block["type"]]["file_data" if "file" in block else "url"])
        asked.signatures += [item["signature"] for item in turn.get("reasoning_details", ())]
        for call in turn.get("tool_calls", ()):
            need(
                re.fullmatch("[A-Za-z0-9]{9}" if mistral else ".{1,40}", call["id"]), "Invalid id."
            )
            need(call["id"] not in waiting, "Duplicate tool call id.")
            waiting.append(call["id"])
            _call(asked, call["function"]["name"], json.loads(call["function"]["arguments"]))
    need(not waiting, f"These tool_call_ids did not have response messages: {waiting}")


def _anthropic(asked, body):
    need("anthropic-version" in asked.headers, "anthropic-version: header is required")
    need(asked.raw.count(b'"cache_control"') <= 4, "At most 4 blocks may have cache_control.")
    budget = body.get("thinking", {}).get("budget_tokens")
    need(budget is None or 1024 <= budget < body["max_tokens"], "Invalid budget_tokens.")
    need(body["max_tokens"] > 0, "max_tokens must be positive.")
    for tool in body.get("tools", ()):
        if tool != {"type": "web_search_20250305", "name": "web_search"}:
            _tool(asked, tool["name"], tool["input_schema"])
    need("tool_choice" not in body or asked.tools, "tool_choice needs tools.")
    if "format" in body.get("output_config", {}):
        _strict(asked, body["output_config"]["format"]["schema"])
    asked.system = "".join(block["text"] for block in body.get("system", ()))
    need(body["messages"][0]["role"] == "user", "The first message must use the user role.")
    waiting, ids = [], set()
    for turn in body["messages"]:
        role, blocks = turn["role"], turn["content"]
        need(role in ("user", "assistant") and blocks, "A message needs a role and content.")
        answers = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
        need(set(answers) == set(waiting), f"tool_use ids without tool_result blocks: {waiting}")
        answered, waiting = waiting, []
        for block in blocks:
            if block["type"] == "tool_use":
                need(re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]), "Invalid tool_use id.")
                need(block["id"] not in ids, "tool_use ids must be unique.")
                ids.add(block["id"])
                waiting.append(block["id"])
                _call(asked, block["name"], block["input"])
            elif block["type"] == "tool_result":
                need(block["tool_use_id"] in answered, "Unexpected tool_use_id.")
                inner = block.get("content", [])
                need(inner or not block.get("is_error"), "An error's content cannot be empty.")
                asked.results.append("".join(_anthropic_block(asked, item) for item in inner))
            elif block["type"] in ("thinking", "redacted_thinking"):
                asked.signatures.append(block.get("data") or block["signature"])
            elif text := _anthropic_block(asked, block):
                asked.texts.append((role, text))
    need(not waiting, f"tool_use ids without tool_result blocks: {waiting}")


def _anthropic_block(asked, block):
    if block["type"] == "text":
        need(block["text"].strip(), "Text content blocks must contain non-whitespace text.")
        return block["text"]
    source = block["source"]
    kinds = "image/(png|jpeg|gif|webp)" if block["type"] == "image" else "application/pdf"
    need("url" in source or re.fullmatch(kinds, source["media_type"]), "Invalid media_type.")
    _media(asked, source.get("url") or source["data"])
    return ""


def _responses(asked, body):
    for tool in body.get("tools", ()):
        need(tool["strict"] is False, "Tools are strict unless they say otherwise.")
        _tool(asked, tool["name"], tool["parameters"])
    need("include" not in body or "gpt-4" not in asked.model, "Encrypted content is not supported.")
    if "format" in body.get("text", {}):
        _strict(asked, body["text"]["format"]["schema"])
    asked.system, waiting, items = body.get("instructions", ""), [], body["input"]
    if items and items[0].get("role") == "developer":
        asked.system, items = items[0]["content"], items[1:]
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            need("id" in following, "'reasoning' was provided without its required following item.")
            need(isinstance(item["summary"], list), "Missing required parameter: 'summary'.")
            asked.signatures.append(item["encrypted_content"])
        elif kind == "function_call":
            need(0 < len(item["call_id"]) <= 64, "Invalid call_id.")
            waiting.append(item["call_id"])
            _call(asked, item["name"], json.loads(item["arguments"]))
        elif kind == "function_call_output":
            need(item["call_id"] in waiting, "No tool call found for function call output.")
            waiting.remove(item["call_id"])
            asked.results.append(_responses_content(asked, item["output"], "input_text"))
        else:
            need(not waiting or "id" in item, f"No tool output found for tool call {waiting}.")
            text_type = "output_text" if item["role"] == "assistant" else "input_text"
            asked.texts.append(
                (item["role"], _responses_content(asked, item["content"], text_type))
            )
    need(items and not waiting, f"No tool output found for tool call {waiting}.")


def _responses_content(asked, content, text_type):
    if isinstance(content, str):
        return content
    for block in content:
        need(block["type"] in (text_type, "input_image", "input_file"), "Invalid content type.")
        need("file_data" not in block or block["filename"], "Missing filename.")
        if block["type"] != text_type:
            _media(asked, block.get("image_url") or block.get("file_url") or block["file_data"])
    return "\n\n".join(block["text"] for block in content if "text" in block)


def _gemini(asked, body):
    for tool in body.get("tools", ()):
        for function in tool["functionDeclarations"]:
            schema = function["parametersJsonSchema"]
            need(not re.search(r'"\$(ref|defs|schema)":', json.dumps(schema)), "Unknown name $ref.")
            _tool(asked, function["name"], schema)
    config, old = body.get("generationConfig", {}), bool(re.match(r"gemini-[12]", asked.model))
    asked.schema = config.get("responseJsonSchema")
    need(not (old and asked.schema and asked.tools), "Function calling with JSON is unsupported.")
    need(not (old and "thinkingLevel" in config.get("thinkingConfig", {})), "No thinking level.")
    asked.system = "".join(p["text"] for p in body.get("systemInstruction", {}).get("parts", ()))
    need(body["contents"], "contents is not specified.")
    waiting, last = [], None
    for turn in body["contents"]:
        role, parts = turn["role"], turn["parts"]
        need(role in ("user", "model") and parts, "contents.parts must not be empty.")
        answers = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
        need(answers == waiting, "Function responses must match the function call turn before.")
        calls = [part for part in parts if "functionCall" in part]
        need(not calls or last == "user", "A function call turn must come after a user turn.")
        need(old or not calls or "thoughtSignature" in calls[0], "Missing a thought_signature.")
        waiting, last = [part["functionCall"]["name"] for part in calls], role
        for part in parts:
            if part.get("thoughtSignature", UNSIGNED) != UNSIGNED:
                asked.signatures.append(part["thoughtSignature"])
            if "functionCall" in part:
                _call(asked, part["functionCall"]["name"], part["functionCall"]["args"])
            elif "functionResponse" in part:
                asked.results += part["functionResponse"]["response"].values()
            elif "text" not in part:
                _media(
                    asked,
                    part["fileData"]["fileUri"]
                    if "fileData" in part
                    else part["inlineData"]["data"],
                )
            elif not part.get("thought"):
                need(part["text"] or "thoughtSignature" in part, "Empty text parameter.")
                asked.texts.append(("user" if role == "user" else "assistant", part["text"]))
    need(not waiting, "Function responses must match the function call turn before.")
