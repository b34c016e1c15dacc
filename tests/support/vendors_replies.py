"""A neutral reply, written as each vendor writes it."""

import json
import re
import zlib

from gofer.messages import Text, Thinking, ToolCall
from tests.support.vendors_rules import Invalid

_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_GEMINI_ERRORS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
}


def error(protocol, status, message, code=None):
    if protocol == "anthropic":
        kind = code or _ANTHROPIC_ERRORS.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
    if protocol == "gemini":
        name = code or _GEMINI_ERRORS.get(status, "UNAVAILABLE")
        return {"error": {"code": status, "message": message, "status": name}}
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def error_event(protocol):
    if protocol == "responses":
        failure = {"code": "server_error", "message": "Overloaded"}
        return {"type": "response.failed", "response": {"status": "failed", "error": failure}}
    return error(protocol, 529 if protocol == "anthropic" else 503, "Overloaded")


def too_long(asked, window):
    tokens = asked.tokens
    message = {
        "anthropic": f"prompt is too long: {tokens} tokens > {window} maximum",
        "gemini": f"The input token count ({tokens}) exceeds the maximum number of tokens "
        f"allowed ({window}).",
        "responses": "Your input exceeds the context window of this model.",
        "chat": f"This model's maximum context length is {window} tokens. However, your messages "
        f"resulted in {tokens} tokens.",
    }[asked.protocol]
    coded = asked.protocol in ("chat", "responses")
    return Invalid(message, code="context_length_exceeded" if coded else None)


def event(protocol, item):
    data = item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
    if protocol == "gemini":
        return f"data: {data}\r\n\r\n".encode()
    name = "" if protocol == "chat" else f"event: {item['type']}\n"
    return f"{name}data: {data}\n\n".encode()


def vector(text):
    """A bag of words, so that texts which share words are near each other."""
    counts = [0.0] * 64
    for word in re.findall(r"\w+", text.lower()):
        counts[zlib.crc32(word.encode()) % 64] += 1
    return counts


def embeddings(asked):
    if asked.protocol == "gemini":
        texts = [request["content"]["parts"][0]["text"] for request in asked.body["requests"]]
        return {"embeddings": [{"values": vector(text)} for text in texts]}
    data = [{"index": n, "embedding": vector(text)} for n, text in enumerate(asked.body["input"])]
    return {"object": "list", "data": data}


def render(asked, reply, number, signed):
    """The whole body, the events that carry content, and the events that end the stream."""
    parts = []
    for index, part in enumerate(reply.message.parts):
        mark = f"{number}x{index}"
        signed[f"sig{mark}"] = asked.protocol
        parts.append((part, mark))
    return globals()[f"_{asked.protocol}"](parts, reply.stop_reason, reply.usage)


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _halves(call):
    """A call's arguments may be a string, which is sent as it is."""
    text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _chat(parts, reason, usage):
    message, deltas = {"role": "assistant", "content": None}, [{"role": "assistant", "content": ""}]
    for part, mark in parts:
        if type(part) is Text:
            message["content"] = (message["content"] or "") + part.text
            deltas += [{"content": word} for word in _words(part.text)]
        elif type(part) is Thinking:
            detail = {"type": "reasoning.text", "index": 0}
            whole = {**detail, "text": part.text, "signature": f"sig{mark}"}
            message.update(reasoning=part.text, reasoning_details=[whole])
            for word in _words(part.text):
                deltas.append({"reasoning": word, "reasoning_details": [{**detail, "text": word}]})
            deltas.append({"reasoning_details": [{**detail, "signature": f"sig{mark}"}]})
        else:
            calls, halves = message.setdefault("tool_calls", []), _halves(part)
            head = {"index": len(calls), "id": part.id or f"call_{mark}", "type": "function"}
            deltas.append(
                {"tool_calls": [{**head, "function": {"name": part.name, "arguments": ""}}]}
            )
            for half in halves:
                deltas.append(
                    {"tool_calls": [{"index": len(calls), "function": {"arguments": half}}]}
                )
            calls.append({**head, "function": {"name": part.name, "arguments": "".join(halves)}})
    finish = {"end": "stop", "refusal": "content_filter"}.get(reason, reason)
    counts = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
    whole = {
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": counts,
    }
    content = [{"choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas]
    last = {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
    return whole, content, [last, {"choices": [], "usage": counts}, "[DONE]"]


def _anthropic(parts, reason, usage):
    counts = {
        "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": 1,
    }
    message = {"type": "message", "role": "assistant", "content": [], "usage": counts}
    blocks, events = [], [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (part, mark) in enumerate(parts):
        if type(part) is Text:
            start, rest = {"type": "text", "text": ""}, {"text": part.text}
            deltas = [{"type": "text_delta", "text": word} for word in _words(part.text)]
        elif type(part) is Thinking:
            start = {"type": "thinking", "thinking": "", "signature": ""}
            rest = {"thinking": part.text, "signature": f"sig{mark}"}
            deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(part.text)]
            deltas.append({"type": "signature_delta", "signature": f"sig{mark}"})
        else:
            id = part.id or f"toolu_{mark}"
            start = {"type": "tool_use", "id": id, "name": part.name, "input": {}}
            rest = {"input": part.arguments}
            deltas = [{"type": "input_json_delta", "partial_json": h} for h in ["", *_halves(part)]]
        blocks.append({**start, **rest})
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"end": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}.get(reason, reason)
    output = {"output_tokens": usage.output_tokens}
    whole = {**message, "content": blocks, "stop_reason": stop, "usage": {**counts, **output}}
    last = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": output}
    return whole, events, [last, {"type": "message_stop"}]


def _responses(parts, reason, usage):
    items, events = [], [{"type": "response.created", "response": {"status": "in_progress"}}]
    for index, (part, mark) in enumerate(parts):
        if type(part) is Text:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            item = {"type": "message", "id": f"msg_{mark}", "role": "assistant", "content": content}
            kind, pieces = "output_text", _words(part.text)
        elif type(part) is Thinking:
            item = {"type": "reasoning", "id": f"rs_{mark}", "encrypted_content": f"sig{mark}"}
            item["summary"] = [{"type": "summary_text", "text": part.text}]
            kind, pieces = "reasoning_summary_text", _words(part.text)
        else:
            kind, pieces = "function_call_arguments", _halves(part)
            item = {"type": "function_call", "id": f"fc_{mark}", "name": part.name}
            item.update(call_id=part.id or f"call_{mark}", arguments="".join(pieces))
        items.append(item)
        at = {"output_index": index}
        events += [{"type": f"response.{kind}.delta", **at, "delta": piece} for piece in pieces]
        events.append({"type": "response.output_item.done", **at, "item": item})
    cause = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reason)
    whole = {
        "status": "incomplete" if cause else "completed",
        "incomplete_details": {"reason": cause} if cause else None,
        "error": None,
        "output": items,
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens},
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        },
    }
    return whole, events, [{"type": f"response.{whole['status']}", "response": whole}]


def _gemini(parts, reason, usage):
    whole, pieces, signature = [], [], {}
    signs = next((part for part, _ in parts if type(part) is ToolCall), None)
    for part, mark in parts:
        if type(part) is ToolCall:
            call = {
                "name": part.name,
                "args": part.arguments,
                **({"id": part.id} if part.id else {}),
            }
            signed = {"thoughtSignature": f"sig{mark}"} if part is signs else {}
            whole.append({"functionCall": call, **signed})
            pieces.append(whole[-1])
            continue
        flag = {"thought": True} if type(part) is Thinking else {}
        whole.append({"text": part.text, **flag})
        pieces += [{"text": word, **flag} for word in _words(part.text)]
        if flag and not signs:  # without a call, the signature comes on the last part
            signature = {"thoughtSignature": f"sig{mark}"}
    if signature:
        whole[-1] = {**whole[-1], **signature}
    finish = {"length": "MAX_TOKENS", "refusal": "SAFETY", "other": "OTHER"}.get(reason, "STOP")
    counts = {
        "promptTokenCount": usage.input_tokens,
        "cachedContentTokenCount": usage.cached_tokens,
        "candidatesTokenCount": usage.output_tokens - usage.reasoning_tokens,
        "thoughtsTokenCount": usage.reasoning_tokens,
    }

    def chunk(parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return {"candidates": [candidate], "usageMetadata": counts}

    last = chunk([{"text": "", **signature}], finishReason=finish)
    return chunk(whole, finishReason=finish), [chunk([piece]) for piece in pieces], [last]
