"""Keeps a result that is too big for the model aside, where it can page through it."""

from typing import Any

from gofer import Context, Extension, Request, Run, Tool, ToolResult, ToolUse
from gofer._core.extension import ComingReply, NextModel, NextTool
from gofer.events import Compacted, ResultKept, ToolEnded
from gofer.extensions._token_estimates import characters, size_of_text, window_of

_LEAST_TOKENS, _MOST_TOKENS = 200, 20_000


class BigResults(Extension):
    order = -50  # outside the hooks, so that what is kept is what they let through

    async def start(self, run: Run) -> None:
        was_cut, was_compacted = run.state.all(ResultKept), run.state.all(Compacted)
        results = run.state.all(ToolEnded)
        if was_cut or (was_compacted and results):
            run.add_tools(READ_RESULT)  # a resumed run may begin with a call of it

    def around_model(self, run: Run, request: Request, proceed: NextModel) -> ComingReply:
        """List `read_result` from the first request on, and always last.

        A list that changed later would void the prompt cache, and Claude's earlier thinking.
        A model with no cache gets the tool only when it is needed.
        """
        tools = request.tools
        if tools and tools[-1] is not READ_RESULT and (request.model or run.model).caches_prompts:
            if run.tools.setdefault(READ_RESULT.name, READ_RESULT) is READ_RESULT:
                others = [spec for spec in tools if spec is not READ_RESULT]
                request = request.replace(tools=[*others, READ_RESULT])
        return proceed(request)

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        result = await proceed(use)
        text = result.text
        if len(text) <= _LEAST_TOKENS or use.tool is READ_RESULT or result.outcome == "waiting":
            return result
        if use.parent:  # a step's result goes to code, not to a model
            return result
        if size_of_text(text) <= (page := await _page_size(run)):
            return result
        await run.emit(ResultKept(use.id, text))
        run.add_tools(READ_RESULT)
        return result.replace(text=excerpt(text, use.id, page))


def excerpt(text: str, call_id: str, tokens: int) -> str:
    """The start and the end of a result, and how to get the rest."""
    quarter = max(characters(text, tokens) // 4, 1)
    head = 3 * quarter
    marker = f'[Cut here. For the rest, call read_result(id="{call_id}", offset={head}).]'
    return f"{text[:head]}\n{marker}\n{text[-quarter:]}"


async def _page_size(run: Run) -> int:
    window = await window_of(run)
    return max(min(window // 5, _MOST_TOKENS), _LEAST_TOKENS) if window else _MOST_TOKENS


class _ReadResult(Tool):
    name = "read_result"
    description = "Read more of an earlier tool result that was cut or removed."
    effect = "read"
    input_schema = {
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "offset": {"type": "integer", "minimum": 0, "description": "In characters."},
            "find": {"type": "string", "description": "Skip ahead to this text."},
        },
        "required": ["id"],
        "additionalProperties": False,
    }

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        run, id, start = context.run, input["id"], int(input.get("offset", 0))
        assert run is not None
        results: tuple[ToolEnded | ResultKept, ...] = (
            *run.state.all(ToolEnded),
            *run.state.all(ResultKept),
        )
        text = next((kept.text for kept in reversed(results) if kept.call_id == id), None)
        if text is None:
            return ToolResult.failure(f'No result has the id "{id}". Use the one in its marker.')
        if wanted := input.get("find"):
            if (found := text.find(wanted, start)) < 0:
                return ToolResult.failure(f"That text is not in the result after offset {start}.")
            start = max(text.rfind("\n", 0, found) + 1, found - 200)
        tokens = await _page_size(run)
        end = start + characters(text[start : start + 4 * tokens].ljust(tokens), tokens)
        if end >= len(text):
            return ToolResult.success(f"{text[start:]}\n[End of the result.]")
        more = f'[{end} of {len(text)} characters. Next: read_result(id="{id}", offset={end}).]'
        return ToolResult.success(f"{text[start:end]}\n{more}")


READ_RESULT = _ReadResult()
