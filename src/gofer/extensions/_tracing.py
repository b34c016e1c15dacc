"""OpenTelemetry spans in the GenAI conventions."""

import contextlib
from contextvars import ContextVar
from typing import Any

from gofer import Event, Extension, Reply, Request, Run, ToolResult, ToolUse
from gofer._config import prices
from gofer._core.extension import NextModel, NextTool
from gofer._secrets import mask
from gofer._util.hints import missing_extra
from gofer.errors import UsageError
from gofer.events import HandedOff, ModelReplied, RunEnded, Spent
from gofer.extensions import _span_content

try:
    from opentelemetry import trace
except ImportError:
    raise UsageError(missing_extra("otel", "Tracing")) from None

_PROVIDERS = {
    "openai-chat": "openai",
    "gemini": "gcp.gemini",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_OPTIONS = ("temperature", "top_p", "max_tokens")

# The session that this task has just handed to another agent, and the span that did so.
_handed_off: ContextVar[tuple[str, trace.Span] | None] = ContextVar("gofer_handoff", default=None)


class _Spans:
    """What is open for one run."""

    def __init__(self, agent: trace.Span) -> None:
        self.agent = agent
        self.calls: dict[str, trace.Span] = {}
        self.charges: list[Event] = []
        self.hands_off = False


class Tracing(Extension):
    """OpenTelemetry spans for runs, model calls and tool calls, with the user, tokens and cost.

        agent = Agent("sonnet", extensions=[Tracing()])

    Spans go to `provider`, or else to the application's global tracer provider. They hold prompts,
    replies, arguments and results only with `content`, and then with known secrets masked.
    """

    order = 80  # outside the retries: the conventions want one span for all attempts

    def __init__(
        self, provider: trace.TracerProvider | None = None, *, content: bool = False
    ) -> None:
        self._content = content
        self._tracer = trace.get_tracer("gofer", tracer_provider=provider)

    async def start(self, run: Run) -> None:
        name, is_workflow = run.agent.name, run.agent._given_workflow is not None
        operation = "invoke_workflow" if is_workflow else "invoke_agent"
        attributes = _about(operation, run) | ({} if is_workflow else _model(run.model.name))
        attributes |= {"gen_ai.agent.name": name} if name else {}
        session, before = _handed_off.get() or (None, None)
        parent = trace.set_span_in_context(before) if before and session == run.session_id else None
        span = self._tracer.start_span(f"{operation} {name}".strip(), parent, attributes=attributes)
        run.data[self] = _Spans(span)

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        attributes = _about("chat", run) | _model((request.model or run.model).name)
        options = request.options
        attributes |= {f"gen_ai.request.{key}": options[key] for key in _OPTIONS if key in options}
        name = f"chat {attributes['gen_ai.request.model']}"
        with self._span(run.data[self].agent, name, attributes, trace.SpanKind.CLIENT) as span:
            if self._content and span.is_recording():
                span.set_attributes(_span_content.of_request(request))
            try:
                reply = await proceed(request)
            except Exception as error:
                _fail(span, type(error).__name__)
                raise
            if span.is_recording():
                span.set_attributes(_reply(reply, (request.model or run.model).name))
                span.set_attributes(_span_content.of_reply(reply) if self._content else {})
            return reply

    around_aside = around_model

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        attributes = _about("execute_tool", run) | {
            "gen_ai.tool.name": use.name,
            "gen_ai.tool.call.id": use.id,
            "gen_ai.tool.type": "function",
        }
        attributes |= {"gofer.step": True} if use.parent else {}
        spans: _Spans = run.data[self]
        parent, name = spans.calls.get(use.parent, spans.agent), f"execute_tool {use.name}"
        with self._span(parent, name, attributes, trace.SpanKind.INTERNAL) as span:
            if with_content := self._content and span.is_recording():
                arguments = _span_content.as_json(use.arguments, are_arguments=True)
                span.set_attribute("gen_ai.tool.call.arguments", arguments)
            spans.calls[use.id] = span
            try:
                result = await proceed(use)
            finally:
                del spans.calls[use.id]
            if with_content:
                text = _span_content.encodable(mask(result.text))
                span.set_attribute("gen_ai.tool.call.result", text)
            if result.outcome not in ("completed", "waiting"):
                _fail(span, type(result.error).__name__ if result.error else result.outcome)
            return result

    def on_event(self, run: Run, event: Event) -> None:
        if (spans := run.data.get(self)) is None:
            return
        if isinstance(event, ModelReplied | Spent):
            spans.charges.append(event)
        elif isinstance(event, HandedOff):
            spans.agent.set_attribute("gofer.handoff.to", event.agent)
            spans.hands_off = True
        elif isinstance(event, RunEnded):
            spans.hands_off = False
            spans.agent.set_attribute("gofer.status", event.status)
            if event.status == "failed":
                _fail(spans.agent, "failed")

    async def finish(self, run: Run) -> None:
        if (spans := run.data.pop(self, None)) is None:
            return
        with contextlib.suppress(UsageError):  # a slip in [prices] is reported where they count
            if spans.agent.is_recording() and (cost := prices.cost_of(spans.charges)) is not None:
                spans.agent.set_attribute("gofer.cost", cost)
        spans.agent.end()
        _handed_off.set((run.session_id, spans.agent) if spans.hands_off else None)

    def for_subagent(self, run: Run) -> Extension:
        return self

    def _span(
        self, above: trace.Span, name: str, attributes: dict[str, Any], kind: trace.SpanKind
    ) -> Any:
        parent = trace.set_span_in_context(above)
        return self._tracer.start_as_current_span(
            name, parent, kind, attributes, record_exception=False, set_status_on_exception=False
        )


def _about(operation: str, run: Run) -> dict[str, Any]:
    about = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": run.session_id}
    return about if run.user is None else about | {"user.id": _span_content.encodable(run.user)}


def _reply(reply: Reply, model: str) -> dict[str, Any]:
    usage, cost = reply.usage, reply.cost
    if cost is None:
        with contextlib.suppress(UsageError):
            cost = prices.cost(reply.message.origin or model, usage)
    return {
        "gen_ai.response.finish_reasons": [reply.stop_reason],
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    } | ({} if cost is None else {"gen_ai.usage.cost": cost})  # the name that backends read


def _model(name: str) -> dict[str, Any]:
    provider, _, model = name.partition(":")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model or name,
    }


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)
