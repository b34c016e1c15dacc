"""The steps of one call: replays those in the log, runs the new ones, and parks the call.

A step is known by its name, its arguments, and how many equal ones came before it. When the body
runs again, it gets the stored results in the order of the log, and no new step starts until it has
asked for every stored one. So a body that has changed cannot repeat a change.
"""

import asyncio
import contextlib
import hashlib
import json
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakSet

from gofer import events as ev
from gofer._core import call_ends
from gofer._core.calls import CallState
from gofer._core.function_tool import FunctionTool
from gofer._core.lost_timeouts import warn_of_lost_timeouts
from gofer._core.tool import Tool
from gofer._core.waits import Wait, wait_events
from gofer._core.work import RunFailure, Work
from gofer._secrets import mask_all
from gofer._util import clock
from gofer._util.tasks import wait_out
from gofer._util.threads import SpareThreads
from gofer.errors import ReplayMismatch, UsageError
from gofer.messages import ToolCall

MAX_STEPS = 100_000
MAX_DEPTH = 16
_PATIENCE = 2.0  # seconds for which a body may do other things before it asks for a stored step
_TICKS_TO_REST = 60  # turns of the event loop in which nested gathers and task groups settle
_TIME_TO_REST = 0.001  # seconds that those turns take at most
_sorted_json = json.JSONEncoder(sort_keys=True).encode  # stored ids depend on its exact form


class _Claim(NamedTuple):
    """A step that the body has asked for."""

    request: ToolCall
    action: Tool | Wait
    typed: bool
    result: "asyncio.Future[ev.ToolEnded]"


class Steps:
    def __init__(self, work: Work, call: CallState, body: asyncio.Timeout) -> None:
        """`body` is the scope in which the call's own code runs. Expiring it stops that code."""
        self.parked = False
        self.failure: BaseException | None = None
        self._tasks: WeakSet[asyncio.Task[Any]] = WeakSet()  # see `note_task`
        self._work, self._call, self._body = work, call, body
        self._counts: Counter[str] = Counter()
        self._claims: dict[str, _Claim] = {}  # those without a result yet
        self._asked: set[str] = set()
        self._new: deque[str] = deque()
        self._dropped: deque[str] = deque()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._waiting: set[str] = set()
        self._changed = asyncio.Event()
        self._threads = SpareThreads()
        self._busy = 0
        self._news = self._closed = False
        self._wake_time: float | None = None
        self._subscription = work.journal.subscribers.add(
            self._hear, ev.CallAnswered, ev.SignalReceived, deltas=False
        )
        self._supervisor = asyncio.create_task(self._supervise())

    def note_task(self) -> None:
        """Have the current task checked for a timeout of asyncio's, if the call is parked."""
        if task := asyncio.current_task():
            self._tasks.add(task)

    async def take(
        self,
        name: str,
        arguments: dict[str, Any],
        known_by: Any,
        action: Tool | Wait,
        typed: bool = True,
    ) -> ev.ToolEnded:
        """Wait for a step's end, whether the log has it already or not.

        `known_by` is the arguments in a form that is the same in every process.
        """
        if self._closed or self._work.is_stopping():
            await asyncio.sleep(0)  # a retry loop with a bare `except` must not block the host
            raise asyncio.CancelledError  # as in a `finally` that runs because the call is parked
        self._check_limits()
        identity = _sorted_json([name, mask_all(known_by)])
        key = hashlib.sha256(identity.encode()).hexdigest()[:12]
        self._counts[key] += 1
        id = f"{self._call.request.id}.{key}-{self._counts[key]}"
        result: asyncio.Future[ev.ToolEnded] = asyncio.get_running_loop().create_future()
        self._claims[id] = _Claim(ToolCall(id, name, arguments), action, typed, result)
        self._asked.add(id)
        self._new.append(id)
        self._changed.set()
        try:
            return await result
        except asyncio.CancelledError:
            self._dropped.append(id)
            self._changed.set()
            raise

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """The body awaits something that is no step, and may ask for more steps after it."""
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._changed.set()

    def _check_limits(self) -> None:
        name, depth, call = self._call.request.name, 0, self._call
        if len(self._asked) >= MAX_STEPS:
            raise UsageError(
                f"{name} has made {MAX_STEPS:,} steps, which is the limit. Do more in each step, "
                "or split the work over several sessions."
            )
        while call.parent:
            depth, call = depth + 1, self._work.state.open.by_id[call.parent]
        if depth >= MAX_DEPTH:
            raise UsageError(f"{name} is nested {MAX_DEPTH} calls deep, which is the limit.")

    async def close(self, *, cancel: bool) -> None:
        """The body has stopped. Running steps finish, or with `cancel` are cancelled."""
        self._closed = True
        self._work.journal.subscribers.remove(self._subscription)
        self._supervisor.cancel()
        for id, claim in self._claims.items():
            if claim.result.cancelled() and id in self._running:  # dropped as the body ended
                self._running[id].cancel()
            claim.result.cancel()
        await wait_out([*self._running.values()], cancel=cancel)

    def _hear(self, event: ev.Event) -> None:
        self._news = True
        self._changed.set()

    async def _supervise(self) -> None:
        try:
            await self._replay()
            await self._run_new_steps()
        except Exception as error:
            self.failure = error
        self._closed = True
        self._body.reschedule(0)

    async def _replay(self) -> None:
        last_end = None  # unless the body has asked for a step since
        for entry in self._call.step_log.copy():
            if isinstance(entry, str):
                await self._until_asked(entry)
                last_end = None
                continue
            # The body had time to act on the result before this one, such as to end a race.
            had_time = last_end is not None and entry.at - last_end.at > _TIME_TO_REST
            if had_time or entry.outcome == "cancelled":
                await _ticks(_TICKS_TO_REST)
            self._deliver(last_end := entry)
            await _ticks(3)

    async def _until_asked(self, id: str) -> None:
        while id not in self._asked:
            self._changed.clear()
            if not await self._next_change(_PATIENCE if self._claims else None):
                if await self._is_at_rest():
                    new = (c.request for i, c in self._claims.items() if i not in self._call.steps)
                    instead = next((f"asks for {_shown(request)}" for request in new), "does not")
                    raise mismatch(self._call, self._call.steps[id], f"now it {instead}")

    async def _run_new_steps(self) -> None:
        """Returns when the call is to be parked or has failed, and no step is running."""
        while True:
            self._changed.clear()
            if self._work.is_stopping():
                await asyncio.Event().wait()  # the body is being cancelled, and will close this
            while self._dropped:
                await self._drop(self._dropped.popleft())
            if self.failure is None:
                self._start_what_is_due()
            if not self._running:
                if self.failure:
                    return
                if self._waiting and await self._is_at_rest():
                    self.parked = True
                    warn_of_lost_timeouts(self._call.request.name, self._body, self._tasks)
                    return
            wake = None if self.failure else self._wake_time
            await self._next_change(None if wake is None else min(wake - clock.now(), 1.0))

    def _start_what_is_due(self) -> None:
        if self._news or (self._wake_time is not None and self._wake_time <= clock.now()):
            self._new.extend(sorted(self._waiting, key=lambda id: self._call.steps[id].asked_at))
            self._news, self._wake_time, self._waiting = False, None, set()
        while self._new:
            claim = self._claims.get(id := self._new.popleft())
            if claim is None:
                continue
            if (step := self._call.steps.get(id)) and self._work.state.is_blocked(step):
                self._waiting.add(id)
                times = [each.wait.until for each in step.with_open_steps() if each.wait]
                self._wake_time = min(filter(None, [self._wake_time, *times]), default=None)
            else:
                self._running[id] = asyncio.create_task(self._advance(claim))

    async def _advance(self, claim: _Claim) -> None:
        work, call, (request, action, typed, _) = self._work, self._call, claim
        try:
            if isinstance(action, Wait):
                await work.journal.append(lambda: wait_events(work.state, call, request, action))
            else:
                if isinstance(action, FunctionTool) and not action._is_async:
                    self._threads.use_in_this_task()
                await work.tool_step.advance_step(call, request, action, typed)
            if (step := call.steps.get(request.id)) and step.ended:
                self._deliver(step.ended)
            else:
                self._new.append(request.id)
        except Exception as error:
            self.failure = self.failure or error
        except (SystemExit, KeyboardInterrupt) as error:
            self.failure = self.failure or error
            # Nobody awaits this task, so asyncio would log its exception as never retrieved.
            self._running[request.id].add_done_callback(asyncio.Task.exception)
            raise
        finally:
            del self._running[request.id]
            self._changed.set()

    def _deliver(self, end: ev.ToolEnded) -> None:
        claim = self._claims.pop(end.call_id, None)
        if claim and not claim.result.done():
            claim.result.set_result(end)

    async def _drop(self, id: str) -> None:
        """The body no longer wants a step, such as the loser of a race."""
        self._claims.pop(id, None)
        self._waiting.discard(id)
        if task := self._running.get(id):
            task.cancel()
            await asyncio.wait([task])
            self._running.pop(id, None)
        if step := self._call.steps.get(id):
            await self._work.journal.append(lambda: call_ends.close(step))

    async def _next_change(self, seconds: float | None) -> bool:
        if seconds is None:
            return await self._changed.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        return self._changed.is_set()

    async def _is_at_rest(self) -> bool:
        for _ in range(_TICKS_TO_REST):
            await asyncio.sleep(0)
            if self._changed.is_set() or self._busy:
                return False
        return True

    def was_asked(self, id: str) -> bool:
        return id in self._asked


async def _ticks(count: int) -> None:
    for _ in range(count):
        await asyncio.sleep(0)


def mismatch(call: CallState, step: CallState, now: str) -> RunFailure:
    return RunFailure(
        ReplayMismatch(
            f"{call.request.name} no longer matches its log. It made the step "
            f"{_shown(step.request)}, but {now}. Nothing was repeated. If its code has changed, "
            "put the old code back and resume, or cancel the session. A time or a random number "
            "must come from context.now() or from a step."
        )
    )


def _shown(request: ToolCall) -> str:
    arguments = ", ".join(f"{key}={value!r:.80}" for key, value in request.arguments.items())
    return f"{request.name}({arguments:.300})"
