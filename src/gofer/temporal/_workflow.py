"""The one workflow. It knows a session's id and nothing else, so no message enters its history."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY, SIGNAL = "gofer-session", "gofer-resume", "wake"
HEARTBEAT_SECONDS = 3.0


@workflow.defn(name=WORKFLOW, sandboxed=False)
class SessionWorkflow:
    """It ends when nothing is due, so a session that waits for a person holds nothing."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=SIGNAL)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, session: str) -> None:
        self._woken = False
        await workflow.execute_activity(
            ACTIVITY,
            session,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=HEARTBEAT_SECONDS),
            retry_policy=RetryPolicy(timedelta(seconds=0.2), 1.5, timedelta(seconds=10)),
        )
        if self._woken:  # input may have come just after the activity's last look at the log
            workflow.continue_as_new(session)
