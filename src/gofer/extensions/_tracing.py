"""OpenTelemetry spans in the GenAI conventions. They hold no prompts, arguments or results."""

from typing import Any

from gofer import Event, Extension, Reply, Request, Run, ToolResult, ToolUse
from gofer._core.extension import NextModel, NextTool
from gofer._util.hints import missing_extra
from gofer.errors import UsageError
from gofer.events import RunEnded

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


class Tracing(Extension):
    """Spans go to `provider`, or else to the application's global tracer provider."""

    order = 80  # outside the retries: the conventions want one span for all attempts

    def __init__(self, provider: trace.TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("gofer", tracer_provider=provider)

    async def start(self, run: Run) -> None:
        name = run.agent.name
        attributes = _about("invoke_agent", run) | _model(run.model.name)
        attributes |= {"gen_ai.agent.name": name} if name else {}
        run.data[self] = self._tracer.start_span(
            f"invoke_agent {name}".strip(), attributes=attributes
        )

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        attributes = _about("chat", run) | _model((request.model or run.model).name)
        options = request.options
        attributes |= {f"gen_ai.request.{key}": options[key] for key in _OPTIONS if key in options}
        name = f"chat {attributes['gen_ai.request.model']}"
        with self._span(run, name, attributes, trace.SpanKind.CLIENT) as span:
            try:
                reply = await proceed(request)
            except Exception as error:
                _fail(span, type(error).__name__)
                raise
            usage = reply.usage
            span.set_attributes(
                {
                    "gen_ai.response.finish_reasons": [reply.stop_reason],
                    "gen_ai.usage.input_tokens": usage.input_tokens,
                    "gen_ai.usage.output_tokens": usage.output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
                    "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
                }
            )
            return reply

    around_aside = around_model

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        attributes = _about("execute_tool", run) | {
            "gen_ai.tool.name": use.name,
            "gen_ai.tool.call.id": use.id,
            "gen_ai.tool.type": "function",
        }
        with self._span(
            run, f"execute_tool {use.name}", attributes, trace.SpanKind.INTERNAL
        ) as span:
            result = await proceed(use)
            if result.outcome not in ("completed", "waiting"):
                _fail(span, type(result.error).__name__ if result.error else result.outcome)
            return result

    def on_event(self, run: Run, event: Event) -> None:
        if isinstance(event, RunEnded) and (span := run.data.get(self)):
            span.set_attribute("gofer.status", event.status)
            if event.status == "failed":
                _fail(span, "failed")

    async def finish(self, run: Run) -> None:
        if span := run.data.pop(self, None):
            span.end()

    def for_subagent(self, run: Run) -> Extension:
        return self

    def _span(self, run: Run, name: str, attributes: dict[str, Any], kind: trace.SpanKind) -> Any:
        parent = trace.set_span_in_context(run.data[self])
        return self._tracer.start_as_current_span(
            name, parent, kind, attributes, record_exception=False, set_status_on_exception=False
        )


def _about(operation: str, run: Run) -> dict[str, Any]:
    return {"gen_ai.operation.name": operation, "gen_ai.conversation.id": run.session_id}


def _model(name: str) -> dict[str, Any]:
    provider, _, model = name.partition(":")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model or name,
    }


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)
