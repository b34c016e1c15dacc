"""Runs the checks of `gofer doctor` so that none can stop, hold up or garble another."""

import asyncio
import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal

from msgspec import Struct

from gofer._secrets import mask, mask_url
from gofer._util.threads import call
from gofer.errors import GoferError

Status = Literal["ok", "warn", "fail"]
_current: ContextVar[str] = ContextVar("check", default="settings")


class Finding(Struct):
    check: str
    status: Status
    message: str


class Examination(logging.Handler):
    """As a log handler it turns gofer's warnings into findings of the check that caused them."""

    def __init__(self, seconds: float) -> None:
        super().__init__(logging.WARNING)
        self.seconds = seconds
        self._found: dict[str, list[Finding]] = {}

    def note(self, status: Status, message: str) -> None:
        message = mask_url(mask(message)).encode(errors="replace").decode()
        # Broken settings would otherwise be reported by every check that reads them.
        if status == "ok" or all(message != finding.message for finding in self.findings()):
            check = _current.get()
            self._found.setdefault(check, []).append(Finding(check, status, message))

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        self.note("fail" if message.startswith("Skipped ") else "warn", message)

    def findings(self) -> list[Finding]:
        return [finding for found in list(self._found.values()) for finding in found]

    async def check(self, name: str, work: Callable[..., Any], *args: Any, times: int = 1) -> Any:
        """Call `work`, sync or async. Text that it returns is a good finding."""
        self._found.setdefault(name, [])
        token = _current.set(name)
        try:
            async with asyncio.timeout(self.seconds * times):
                result = await call(work, *args)
            if isinstance(result, str):
                self.note("ok", result)
            return result
        except TimeoutError:
            waited = f"{self.seconds * times:g} s"
            self.note("fail", f"No answer from {name} in {waited}. Check it, or raise --timeout.")
        except GoferError as error:
            self.note("fail", str(error))
        except (Exception, SystemExit) as error:
            self.note("fail", f"{type(error).__name__}: {error}")
        finally:
            _current.reset(token)
        return None
