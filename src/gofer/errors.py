"""Everything that gofer raises is a `GoferError`, whose message names the cause and the fix."""

from gofer._secrets import mask

__all__ = [
    "AuthError",
    "BadRequest",
    "Conflict",
    "ContextTooLong",
    "Denied",
    "GoferError",
    "InvalidValue",
    "LeaseLost",
    "LimitReached",
    "NothingHappened",
    "OutcomeUnknown",
    "Overloaded",
    "ProviderError",
    "QuotaSpent",
    "RateLimited",
    "ReplayMismatch",
    "Retry",
    "SessionNotFound",
    "StepFailed",
    "StoreError",
    "Unreachable",
    "UsageError",
]


class GoferError(Exception):
    """The base of all of gofer's errors."""

    def __init__(self, message: str = "") -> None:
        super().__init__(mask(message))


class UsageError(GoferError, ValueError):
    """A wrong argument, setting or file."""


class InvalidValue(GoferError, ValueError):
    """A value does not fit its schema."""


class SessionNotFound(GoferError, LookupError):
    """The store has no such session."""


class ProviderError(GoferError):
    """A model call failed. `code` is the vendor's own name for the failure."""

    retryable = False

    def __init__(
        self,
        message: str = "",
        *,
        status: int | None = None,
        code: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after = retry_after


class AuthError(ProviderError):
    """The key is wrong, or may not do this."""


class BadRequest(ProviderError):
    """The provider refuses this request, and would refuse it again."""


class ContextTooLong(BadRequest):
    """The request does not fit in the model's window."""


class QuotaSpent(ProviderError):
    """The account has no credit or quota left."""


class RateLimited(ProviderError):
    """Too many requests for now."""

    retryable = True


class Overloaded(ProviderError):
    """The provider failed on its side."""

    retryable = True


class Unreachable(ProviderError):
    """No connection, or a reply that stalled or ended early."""

    retryable = True


class StoreError(GoferError):
    """The store cannot be read or written."""


class Conflict(StoreError):
    """An append expected another position: someone else appended first."""


class LeaseLost(StoreError):
    """Another process has taken over the session."""


class Denied(GoferError):
    """A guard refuses a tool call, a step, a message or an answer. The message says why."""


class Retry(GoferError):
    """Raised by `check_output` to send the model back. The model sees the message."""


class StepFailed(GoferError):
    """A step of `context.call` failed. It fails in the same way whenever the body runs again."""


class OutcomeUnknown(StepFailed):
    """A crash cut a step that must not run twice. It may or may not have taken effect."""


class ReplayMismatch(GoferError):
    """A workflow ran again and did not make the steps in its log. Nothing was repeated."""


class LimitReached(GoferError):
    """Raised by an extension to end the run with the status `limit`."""


class NothingHappened(GoferError):
    """Raised by a tool that failed before it changed anything, so it is safe to try again."""
