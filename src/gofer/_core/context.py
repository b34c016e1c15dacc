"""What a tool knows of the call that it serves."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from gofer._config.settings import settings
from gofer._core import step_values
from gofer._core.tool import Tool
from gofer._secrets import StreamMasker, remember_setting
from gofer._util.subclasses import replaceable_property
from gofer._util.validate import expect
from gofer.credentials import find_local
from gofer.errors import UsageError
from gofer.events import Event, ToolEnded, ToolOutputDelta

if TYPE_CHECKING:
    import typing_extensions
    from typing_extensions import TypeForm

    from gofer._agent import Agent
    from gofer._core.run import Run
    from gofer._core.steps import Steps

    Deps = typing_extensions.TypeVar("Deps", default=Any, covariant=True)
else:
    Deps = TypeVar("Deps", covariant=True)
T = TypeVar("T")


class Context(Generic[Deps]):
    """What a tool, a workflow, a hook or an instruction knows of the run that it serves.

    Give the function a parameter of this type. The model does not see it.

        async def orders(context: Context[Shop]) -> list[Order]:
            return await context.deps.orders_of(context.user)

    In a test, `Context(deps=shop)` serves to call such a function without an agent.
    """

    _asked_at = 0.0  # when the model made this call, or the call that it is a step of
    _masker: StreamMasker | None = None
    _resumable = False
    _body: asyncio.Timeout | None = None  # set while the tool's own code runs
    _steps: "Steps | None" = None
    _key = ""

    def __init__(
        self,
        *,
        workspace: str | Path | None = None,
        config: Mapping[str, Any] | None = None,
        tool: str = "",
        deps: Deps | None = None,
    ) -> None:
        self.run: Run | None = None
        self.tool = tool
        self.call_id = ""
        self.approved = False  # a person has approved this very call
        self.approved_preview = ""  # the command or the diff that they were shown
        self._deps = deps
        self._workspace = workspace
        self._config = config

    @classmethod
    def of(cls, run: "Run") -> "Context[Any]":
        """A context for code that serves a run but no call, such as an extension's."""
        context: Context[Any] = Context()
        context.run = run
        return context

    @replaceable_property
    def deps(self) -> Deps:
        """The application's dependencies, as given to `Agent.run`, `Session` or `Runner`."""
        deps: Deps | None = self.run.deps if self.run else self._deps
        if deps is None:
            raise UsageError("This run has no deps. Give deps=... to Agent.run, Session or Runner.")
        return deps

    @property
    def workspace(self) -> Path:
        """The folder that the file tools and the shell work in."""
        if self.run:
            return self.run.workspace
        return Path(self._workspace or ".").expanduser().resolve()

    @property
    def read_only(self) -> bool:
        """Whether the session may change nothing."""
        return self.run is not None and self.run.read_only

    @property
    def session_id(self) -> str | None:
        """The id of the session, if there is one."""
        return self.run.session_id if self.run else None

    @property
    def user(self) -> str | None:
        """The user whom the session belongs to, if it names one."""
        return self.run.user if self.run else None

    @property
    def call_key(self) -> str:
        """The same on every attempt at this call and on no other: an idempotency key."""
        if not self._key:
            import hashlib

            place = repr((self.session_id, self.call_id, self._asked_at)).encode()
            seed = place if self.call_id else os.urandom(16)
            self._key = hashlib.sha256(seed).hexdigest()[:32]
        return self._key

    @property
    def config(self) -> Mapping[str, Any]:
        """The agent's `config`, then `[tools.NAME]` in the settings, then local credentials."""
        given = self.run.agent.config if self.run else self._config or {}
        own = given.get(self.tool)
        tables = settings().tools.get(self.tool, {}), given, own if isinstance(own, dict) else {}
        return _Config({key: value for table in tables for key, value in table.items()})

    def emit(self, event: Event) -> Awaitable[None]:
        """Add an event of your own to the log, from any thread. Await it to know it is stored."""
        return self.run.emit(event) if self.run else _Nothing()

    def progress(self, text: str) -> None:
        """Show output while the tool runs. It is not stored."""
        if self.run:
            self._masker = self._masker or StreamMasker()
            self._show_progress(self._masker.feed(text))

    def _show_progress(self, text: str) -> None:
        if text and self.run:
            self.run.emit(ToolOutputDelta(self.call_id, text))

    # Steps and waits

    @overload
    async def call(self, target: "Agent[Any]", prompt: Any, /, *, output: "TypeForm[T]") -> T: ...
    @overload
    async def call(
        self, target: "Agent[T]", prompt: Any, /, *, output: dict[str, Any] | None = None
    ) -> T: ...
    @overload
    async def call(
        self, target: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> T: ...
    @overload
    async def call(self, target: Callable[..., T], /, *args: Any, **kwargs: Any) -> T: ...
    @overload
    async def call(self, target: str | Tool, /, **kwargs: Any) -> Any: ...
    async def call(self, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run a function, a tool, a workflow or an agent as a step, and keep its result in the log.

        The step meets the hooks, the approval policy and the budget, as a model's call does. It
        returns a function's value in its annotated type, and an agent's output or else its text.
        A name stands for one of the agent's tools, and gives plain JSON data.

        Raises `StepFailed`, `Denied`, or `OutcomeUnknown` if a crash cut a step that runs once.
        """
        run = self._running("call")
        try:
            tool, arguments = run._work.make_step(run, target, args, kwargs)
            data = step_values.as_data(arguments, f"An argument of {tool.name}")
        except UsageError:
            if any(value is self for value in (*args, *kwargs.values())):
                raise UsageError(
                    "Leave the context out of the arguments of context.call. "
                    "A step with a Context parameter is given one of its own."
                ) from None
            raise
        typed = not isinstance(target, str)
        if typed and data != arguments:
            step_values.warn_of_lost_types(tool, arguments)
        known_by = step_values.with_sorted_sets(arguments) or data
        end = await self._own_steps().take(tool.name, data, known_by, tool, typed)
        return step_values.value_of(end, tool.returned_type if typed else None)

    async def now(self) -> datetime:
        """The time in UTC. It is stored, so it is the same whenever the body runs again."""
        return datetime.fromtimestamp(float((await self._wait("now", {})).text), UTC)

    async def sleep(self, time: float | timedelta | datetime) -> None:
        """Wait for seconds, a duration, or until a time. The session holds no task meanwhile."""
        if isinstance(time, datetime):
            if time.utcoffset() is None:
                raise UsageError("sleep needs a datetime with a time zone. Give it tzinfo=UTC.")
            await self._wait("sleep", {"until": time.isoformat()}, until=time.timestamp())
        else:
            seconds = _seconds(time, "The time to sleep")
            await self._wait("sleep", {"seconds": seconds}, seconds=seconds)

    @overload
    async def wait(
        self, signal: str, *, output: "TypeForm[T]", timeout: float | timedelta | None = None
    ) -> T: ...
    @overload
    async def wait(
        self,
        signal: str,
        *,
        output: dict[str, Any] | None = None,
        timeout: float | timedelta | None = None,
    ) -> Any: ...
    async def wait(
        self, signal: str, *, output: Any = None, timeout: float | timedelta | None = None
    ) -> Any:
        """The value of the next `session.signal(name, value)`, which may have come already.

        With `output`, only a value of that type is taken. Raises `TimeoutError` after `timeout`.
        """
        return await self._receive("wait", "signal", signal, output, timeout)

    @overload
    async def ask(
        self, question: str, *, output: "TypeForm[T]", timeout: float | timedelta | None = None
    ) -> T: ...
    @overload
    async def ask(self, question: str, *, timeout: float | timedelta | None = None) -> str: ...
    @overload
    async def ask(
        self, question: str, *, output: dict[str, Any], timeout: float | timedelta | None = None
    ) -> Any: ...
    async def ask(
        self, question: str, *, output: Any = None, timeout: float | timedelta | None = None
    ) -> Any:
        """A person's answer: text, or with `output` a value of that type or schema.

        Raises `Denied` if they reject the question, and `TimeoutError` after `timeout`.
        """
        return await self._receive("ask", "question", question, output, timeout)

    async def _receive(
        self, kind: Literal["wait", "ask"], key: str, subject: str, output: Any, timeout: Any
    ) -> Any:
        expect(subject, str, f"The {key}", "a string")
        end = await self._wait(
            kind,
            {key: subject},
            subject=subject,
            seconds=None if timeout is None else _seconds(timeout, "timeout"),
            schema=None if output is None else step_values.shape_of(output).schema,
        )
        if end.outcome == "timed_out":
            raise TimeoutError(f'Nothing came in time for the {key} "{subject}".')
        return step_values.value_of(end, output)

    async def _wait(
        self, kind: Literal["now", "sleep", "wait", "ask"], arguments: dict[str, Any], **how: Any
    ) -> ToolEnded:
        from gofer._core.waits import Wait

        run = self._running(kind)
        started = run.state.open.by_id[self.call_id].started
        if kind != "now" and started and started.effect == "once" and not self._resumable:
            raise UsageError(
                f"{self.tool} cannot {kind}: after a wait its code runs again from the top. "
                'Make it a @workflow, or mark it @tool(effect="idempotent").'
            )
        steps = self._own_steps()
        steps.note_task()
        return await steps.take(kind, arguments, arguments, Wait(kind, **how))

    def _own_steps(self) -> "Steps":
        if self._steps is None:
            assert self.run and self._body
            self._steps = self.run._work.tool_step.steps_of(self.call_id, self._body)
        return self._steps

    def _running(self, method: str) -> "Run":
        if self.run is None or not self.call_id:
            raise UsageError(
                f"context.{method} works in a workflow or a tool that a session runs. "
                "Use Session(workflow).run(...), or context.call(workflow) in another one."
            )
        if self._body is None:
            raise UsageError(f"context.{method} works only while the code of {self.tool} runs.")
        if asyncio.get_running_loop() is not self.run._work.journal.loop:
            raise UsageError(f"context.{method} must be awaited. Make {self.tool} an async def.")
        return self.run


def _seconds(time: object, name: str) -> float:
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    if not isinstance(seconds, int | float) or not math.isfinite(seconds):
        raise UsageError(f"{name} must be seconds or a timedelta, not {time!r:.80}.")
    return max(float(seconds), 0.0)


class _Nothing:
    def __await__(self) -> Any:
        return iter(())


class _Config(Mapping[str, Any]):
    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __getitem__(self, key: str) -> Any:
        if key in self._values:
            value = self._values[key]
            if isinstance(value, str):
                remember_setting(key, value)
            return value
        if (secret := find_local(key)) is None:
            raise KeyError(
                f"{key} (set it in the settings under [tools], or as {key.upper()}; "
                "for a user's own, await credentials.require)"
            )
        return secret

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
