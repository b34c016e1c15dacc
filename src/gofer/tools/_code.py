"""`code`: the model writes one program that calls its other tools. Each call is a step."""

import asyncio
import atexit
import contextlib
import re
import sys
import textwrap
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

from msgspec import Meta, Struct

from gofer import Context, Denied, Extension, GoferError, Run, Tool, ToolResult
from gofer._util.hints import missing_extra
from gofer.errors import InvalidValue, UsageError
from gofer.tools._code_signatures import callable_tools, signature
from gofer.tools._common import options

_MOST_PRINTED = 1_000_000
_HOW = """\
In the `code` tool, these async functions are your tools. Call them with `await` and keyword \
arguments. Prefer one program to many separate calls when you loop, filter or combine results. \
A program cannot wait: sleep returns at once, and the clock stands still."""
_NOT_SLEPT = "[No time has passed: sleep returns at once in a program.]\n"


class Limits(Struct, frozen=True):
    """The table `[tools.code]`."""

    seconds: Annotated[float, Meta(gt=0)] = 10.0  # of computing; waiting for tools does not count
    memory_mb: Annotated[int, Meta(ge=8)] = 256
    calls: Annotated[int, Meta(ge=1)] = 1000


class Code(Tool):
    name = "code"
    description = (
        "Run a Python program that calls your other tools as async functions. You get what it "
        "prints and the value of its last expression. Top-level await and asyncio.gather (without "
        "return_exceptions) work. It has no files, network or packages, but may import a subset of "
        "the standard library (json, re, math, datetime, asyncio). It keeps nothing between "
        "programs. A failed call raises RuntimeError and a refused one PermissionError."
    )
    input_schema = {
        "type": "object",
        "properties": {"source": {"type": "string", "maxLength": 100_000}},
        "required": ["source"],
        "additionalProperties": False,
    }
    effect = "idempotent"  # it runs again from the top, and its finished calls come from the log
    delegates = reruns_after_wait = True

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        if context.run is None:
            raise UsageError("The tool code calls an agent's other tools, so it needs an agent.")
        import pydantic_monty

        _pause_at_exit()
        program = _Program(context, context.run)
        try:
            value = await program.run(_without_markdown(input["source"]))
            if isinstance(value, str) and value.startswith("<coroutine object "):
                raise InvalidValue(f"The last expression, {value}, never ran. Await it.")
            text = "".join(program.printed) + ToolResult.success(_as_data(value)).text
        except (pydantic_monty.MontySyntaxError, pydantic_monty.MontyRuntimeError) as error:
            return program.failure(error.display())
        except (pydantic_monty.MontyError, InvalidValue) as error:
            return program.failure(str(error))
        return ToolResult.success(text or "The program ended, with no output and no last value.")


@cache
def _pause_at_exit() -> None:
    atexit.register(_let_threads_finish)


def _let_threads_finish() -> None:
    """Monty's threads abort the process if Python ends while they still hand over a result.

    Its bindings cannot be shut down: https://github.com/PyO3/pyo3-async-runtimes/issues/40
    """
    for _ in range(40):
        time.sleep(0.05)  # at least once, since under uvloop such a thread shows no frame
        doing = {frame.f_code.co_name for frame in sys._current_frames().values()}
        if not doing & {"call_soon_threadsafe", "_write_to_self"}:
            return


def _without_markdown(source: str) -> str:
    fenced = re.fullmatch(r"```\w*\n(.*)```", source.strip(), re.DOTALL)
    source = fenced[1] if fenced else source
    return textwrap.dedent(source) if source.lstrip("\n").startswith((" ", "\t")) else source


def _as_data(value: Any) -> Any:
    """A program's value, with the objects of its own classes as their attributes."""
    from pydantic_monty import MontyClassProxy

    if isinstance(value, MontyClassProxy):
        value = value.attributes
    if isinstance(value, dict):
        return {key: _as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_data, value)]
    return repr(value) if isinstance(value, type) else value


class _Program:
    """One run of a program, in a worker process that can reach nothing but this object."""

    def __init__(self, context: Context, run: Run) -> None:
        self.printed: list[str] = []
        self._context, self._tools = context, callable_tools(run)
        self._limits = options("code", context, Limits)
        self._call = run.state.open.by_id[context.call_id]
        self._tasks: dict[int, asyncio.Task[Any]] = {}
        self._finished: asyncio.Queue[int] = asyncio.Queue()
        self._calls = self._length = 0
        self._has_slept = False

    async def run(self, source: str) -> Any:
        import pydantic_monty as monty

        steps = self._context._own_steps()
        async with self._worker() as worker:
            with steps.busy():
                state = await worker.feed_start(source, print_callback=self._print)
            while not isinstance(state, monty.MontyComplete):
                if isinstance(state, monty.AsyncFutureSnapshot):
                    answer = state.resume(await self._next_result())
                elif isinstance(state, monty.AsyncNameLookupSnapshot):
                    name = state.variable_name
                    answer = (
                        state.resume(value=_named(name)) if name in self._tools else state.resume()
                    )
                elif state.is_os_function:
                    answer = state.resume(self._answer_for_system(state))
                else:
                    answer = state.resume(self._begin_call(state))
                with steps.busy():
                    state = await answer
            if self._tasks:
                raise InvalidValue(
                    "The program ended before all of its calls had. Await each call."
                )
        return state.output

    @contextlib.asynccontextmanager
    async def _worker(self) -> AsyncIterator[Any]:
        import pydantic_monty as monty

        limits = monty.ResourceLimits(
            max_feed_duration_secs=self._limits.seconds,
            max_memory=self._limits.memory_mb * 2**20,
            max_suspensions=4 * self._limits.calls + 1000,
        )
        # The clock and the random numbers come from the log, so that a replay makes the same calls.
        policy = monty.OSPolicy(
            datetime=datetime.fromtimestamp(self._call.asked_at, UTC),
            random_start={"seed": repr((self._call.request.id, self._call.asked_at))},
            sleep="call_host",
        )
        try:
            async with (
                monty.AsyncMonty(max_processes=1) as pool,
                pool.checkout(limits=limits, os_policy=policy) as worker,
            ):
                yield worker
        finally:
            for task in self._tasks.values():
                task.cancel()

    def _answer_for_system(self, state: Any) -> Any:
        if state.function_name not in ("time.sleep", "asyncio.sleep"):
            return {"exception": _refusal(state)}
        if state.args[0] and not self._has_slept:
            self._has_slept = True
            self._print("stdout", _NOT_SLEPT)
        return {"return_value": None}

    def _begin_call(self, state: Any) -> Any:
        name = state.function_name
        if name not in self._tools:
            known = ", ".join(self._tools) or "none"
            return {"exception": NameError(f"There is no {name}. The tools are: {known}.")}
        if state.args:
            wanted = signature(name, self._tools[name])
            return {"exception": TypeError(f"Give arguments by keyword: {wanted}")}
        self._calls += 1
        if self._calls > self._limits.calls:
            raise InvalidValue(f"A program may make at most {self._limits.calls:,} calls.")
        id, task = state.call_id, asyncio.create_task(self._step(name, state.kwargs))
        self._tasks[id] = task
        task.add_done_callback(lambda _: self._finished.put_nowait(id))
        return {"future": ...}

    async def _step(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"return_value": await self._context.call(self._tools[name].name, **arguments)}
        except Denied as error:
            return {"exception": PermissionError(str(error))}
        except GoferError as error:
            return {"exception": RuntimeError(str(error))}

    async def _next_result(self) -> dict[int, Any]:
        """Results go in one at a time and in the order of the log, as they will in a replay."""
        id = await self._finished.get()
        return {id: self._tasks.pop(id).result()}

    def _print(self, stream: str, text: str) -> None:
        if self._length < _MOST_PRINTED:
            self._length += len(text)
            cut = "\n[The rest of the output is left out. Print less.]\n"
            self.printed.append(
                text if self._length < _MOST_PRINTED else text[:_MOST_PRINTED] + cut
            )

    def failure(self, problem: str) -> ToolResult:
        """What went wrong, and what the next program must not do again."""
        steps = self._call.steps.values()
        changes = [step.request for step in steps if step.started and step.started.effect != "read"]
        lines = ["".join(self.printed).rstrip(), problem]
        if changes:
            lines.append("These calls had begun, and their effects stay:")
            lines += [f"{call.name} {call.arguments!r:.200}" for call in changes]
        return ToolResult.failure("\n".join(filter(None, lines)))


def _refusal(state: Any) -> Exception:
    if state.function_name == "import":
        return ModuleNotFoundError(
            f"No module named {state.args[0]!r}. There are no packages, and tools need no import."
        )
    return PermissionError("Use a tool for that.")


def _named(name: str) -> Any:
    """Stands for a tool that the program uses as a value. Calls to it come back by this name."""

    def function() -> None: ...

    function.__name__ = name
    return function


class _Signatures(Extension):
    order = 2000  # after the extensions that add tools

    async def start(self, run: Run) -> None:
        from importlib.util import find_spec

        if find_spec("pydantic_monty") is None:
            raise UsageError(missing_extra("code", "The tool code"))
        lines = [f"async def {signature(name, tool)}" for name, tool in callable_tools(run).items()]
        run.add_system_context("\n".join([_HOW, *lines]))


CODE = [Code(), _Signatures()]
