"""An `async def` whose steps and waits are kept in the log."""

import inspect
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, overload

from gofer._core.context import Context
from gofer._core.function_tool import FunctionTool
from gofer._core.tool import ToolResult
from gofer._util.validate import names_its_keywords
from gofer.errors import GoferError, StepFailed, UsageError

P = ParamSpec("P")
R = TypeVar("R")
_PACKAGE = Path(__file__).parents[1]


class Workflow(FunctionTool[P, Awaitable[R]]):
    """What `@workflow` makes. It goes wherever an agent or a tool goes."""

    delegates = reruns_after_wait = True

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        try:
            return await super().execute(input, context)
        except GoferError:
            raise
        except Exception as error:  # the same steps would give the same error, so no retry
            raise StepFailed(f"{self.name} raised {_described(error)}") from error


def _described(error: BaseException) -> str:
    """An exception with the place that raised it, or the members of a TaskGroup's."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_described, error.exceptions))
    text = f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE)]
    return f"{text} ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else text


@overload
def workflow(function: Callable[P, Awaitable[R]], /) -> Workflow[P, R]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool = False,
    background: bool = False,
    final: bool = False,
) -> Callable[[Callable[P, Awaitable[R]]], Workflow[P, R]]: ...
@names_its_keywords("workflow")
def workflow(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool = False,
    background: bool = False,
    final: bool = False,
) -> Any:
    """Make an `async def` survive crashes and wait for days, holding no task meanwhile.

        @workflow
        async def onboard(customer: str, context: Context) -> str:
            plan = await context.call(planner, f"Plan for {customer}")
            await context.call(send_mail, to=customer, text=plan)
            return await context.wait("signed", timeout=timedelta(days=3))

        await Session(onboard, "acme", "sqlite:///sessions.db").run("acme")

    After a wait or a crash the body runs again from the top, and finished steps return what is
    stored. So do everything that changes the world, or may differ next time, in `context.call`.
    The options are those of `@tool`.
    """

    def make(function: Callable[..., Any]) -> Workflow[..., Any]:
        if not inspect.iscoroutinefunction(function):
            raise UsageError(f"A workflow is an async def, and {function!r:.80} is none.")
        return Workflow(
            function, name, description, "idempotent", approval, None, background, final
        )

    return make if function is None else make(function)
