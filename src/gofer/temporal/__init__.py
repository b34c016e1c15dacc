"""Runs sessions on many machines. Temporal queues and retries; the log stays the truth."""

from importlib.util import find_spec

from gofer._util.hints import missing_extra
from gofer.errors import UsageError

if find_spec("temporalio") is None:
    raise UsageError(missing_extra("temporal", "Running on Temporal"))

from gofer.temporal._runner import TemporalRunner
from gofer.temporal._worker import Worker

__all__ = ["TemporalRunner", "Worker"]
