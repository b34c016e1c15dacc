"""A limit on how often tools run."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence

from gofer import Extension, Run, ToolResult, ToolUse
from gofer._core.extension import NextTool
from gofer.extensions._argument_checks import positive
from gofer.extensions._rules import Rule


class RateLimit(Extension):
    """At most `calls` calls in any `seconds`, over all sessions that share this object.

    `tools` takes rules, as approvals do. A call too many waits, or without `wait` is refused.
    """

    order = 95  # inside the retries, each of which counts

    def __init__(
        self,
        calls: int,
        seconds: float = 60,
        *,
        tools: str | Sequence[str] = "*",
        wait: bool = True,
    ) -> None:
        positive(calls, "RateLimit's calls")
        positive(seconds, "RateLimit's seconds")
        texts = [tools] if isinstance(tools, str) else tools
        self._rules = [Rule(text, "RateLimit's tools") for text in texts]
        self._calls, self._seconds, self._wait = max(int(calls), 1), seconds, wait
        self._starts: deque[float] = deque(maxlen=self._calls)

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        if use.tool.delegates or not any(rule.catches(use) for rule in self._rules):
            return await proceed(use)
        while (delay := self._delay()) > 0:
            if not self._wait:
                limit = f"the limit of {self._calls} calls in {self._seconds:g} s is reached"
                return ToolResult("denied", f"Denied: {limit}. Try again in {delay:.0f} s.")
            await asyncio.sleep(delay)
        self._starts.append(time.monotonic())
        return await proceed(use)

    def for_subagent(self, run: Run) -> Extension:
        return self

    def _delay(self) -> float:
        full = len(self._starts) == self._calls
        return self._starts[0] + self._seconds - time.monotonic() if full else 0
