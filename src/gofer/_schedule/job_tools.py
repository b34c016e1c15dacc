"""The tools behind the name "jobs": an agent sets itself work for later, or for the background."""

from typing import Any

from gofer import Context, Run, Tool, ToolResult, tool
from gofer._config.time_phrases import first_time, read_time
from gofer._config.zones import spelled, zone
from gofer._schedule.caller import run_of, timezone_of
from gofer._schedule.chat_jobs import ChatJob, ChatJobs
from gofer._secrets import mask
from gofer._util import clock
from gofer.channels._preferences import chat_meta
from gofer.errors import InvalidValue, UsageError
from gofer.events import SessionStarted, UserMessage

_MOST, _LONGEST = 25, 4000
_WIDEST_OFFSET = 26 * 3600  # between two time zones
_NO_CHAT = "Jobs need a chat to answer in. Elsewhere, add [schedules.NAME] to gofer.toml."


class _ScheduleJob(Tool):
    name = "schedule_job"
    description = (
        "Have a task done in a session of its own, with your tools: again and again, once later, "
        "or now in the background if it is long. The result comes to this chat. "
        "For a plain text at some time, a reminder is cheaper."
    )
    input_schema = {
        "type": "object",
        "properties": {
            "task": {
                "type": "string",
                "minLength": 1,
                "maxLength": _LONGEST,
                "description": "All that the job must know, since it does not see this "
                "conversation. Say so if the user wants to hear from it only in some case.",
            },
            "when": {
                "type": "string",
                "description": 'Such as "every morning", "every tuesday 8am", "every 2 hours", '
                '"every other friday at 17:00", "every hour from 9am to 5pm on weekdays", '
                '"tomorrow at 9:00", "in 20 minutes", "now", or five fields of cron.',
            },
            "timezone": {
                "type": "string",
                "description": "Such as Europe/Berlin. Leave it out unless the user has named one.",
            },
        },
        "required": ["task", "when"],
    }
    effect = "idempotent"

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Nobody is asked to approve a time that cannot be read."""
        input = super().parse(arguments)
        try:
            _check_time(input["when"], input.get("timezone"))
        except UsageError as error:
            raise InvalidValue(str(error)) from None
        return input

    def must_ask(self, input: dict[str, Any], context: Context) -> str | None:
        in_chat = context.run and chat_meta(context.run).get("chat")
        return "A job works on its own, with this chat's tools." if in_chat else None

    def preview(self, input: dict[str, Any], context: Context) -> str:
        when = " ".join(filter(None, [input["when"], input.get("timezone")]))
        return f"When: {when}\nTask: {input['task']}"

    async def execute(self, input: dict[str, Any], context: Context) -> str | ToolResult:
        try:
            return await _schedule(input["task"], input["when"], input.get("timezone"), context)
        except UsageError as error:
            return ToolResult.failure(str(error))


def _check_time(when: str, timezone: str | None) -> None:
    zone(timezone)
    if not _is_now(when):
        at, rule = read_time(when, timezone, clock.now())
        if at < clock.now() - _WIDEST_OFFSET:  # the chat's own zone is not known here
            raise UsageError(f'"{when}" is past.')
        if rule and 0 < rule.seconds < 60:
            raise UsageError("A job repeats at most once a minute.")


def _is_now(when: str) -> bool:
    return when.strip().lower() == "now"


async def _schedule(task: str, when: str, timezone: str | None, context: Context) -> str:
    jobs, id = _jobs(context), context.call_key[:12]
    if id not in (own := await _own(context)):
        if len(own) >= _MOST:
            raise UsageError(f"The user has {_MOST} jobs. Cancel one first.")
        timezone, now = timezone or await timezone_of(context), clock.now()
        first, rule = (now, None) if _is_now(when) else first_time(when, timezone, now)
        run, meta = _root(run_of(context)), chat_meta(run_of(context))
        own[id] = ChatJob(
            task=mask(task.strip()).encode(errors="replace").decode(),
            when=when,
            repeats=rule is not None,
            timezone=timezone,
            runner=meta["runner"],
            chat=meta["chat"],
            agent=run.state.all(SessionStarted)[0].agent,
            user=context.user,
            by=await _asker(run, jobs),
        )
        await jobs.add(id, own[id], first)
    return f"Set {await _described(jobs, id, own[id])}"


async def _asker(run: Run, jobs: ChatJobs) -> str | None:
    """Who wrote last. A job that another job sets is owed to whoever asked for that one."""
    if not (name := chat_meta(run).get("schedule")):
        return next((m.by for m in reversed(run.state.all(UserMessage)) if m.by), None)
    if parent := (await jobs.all()).get(name):
        return parent.by
    raise UsageError("A schedule of the settings cannot set jobs. The user can, in the chat.")


@tool(effect="read")
async def list_jobs(context: Context) -> str | ToolResult:
    """The user's jobs, with their ids and next times."""
    try:
        jobs, own = _jobs(context), await _own(context)
    except UsageError as error:
        return ToolResult.failure(str(error))
    lines = [await _described(jobs, id, job) for id, job in own.items()]
    return "\n".join(lines) or "There are no jobs."


@tool(effect="idempotent")
async def cancel_job(id: str, context: Context) -> str | ToolResult:
    """Cancel one of the user's jobs, by its id. A run of it that is under way stops."""
    try:
        if (id := id.strip("[] ")) not in await _own(context):
            return "The user has no such job. list_jobs shows those that there are."
    except UsageError as error:
        return ToolResult.failure(str(error))
    await _jobs(context).remove(id, sparing=_root(run_of(context)).session_id)
    return "Cancelled."


def _jobs(context: Context) -> ChatJobs:
    meta = chat_meta(run := run_of(context))
    if not (meta.get("chat") and meta.get("runner")):
        raise UsageError(_NO_CHAT)
    return ChatJobs(run.store, meta["runner"])


async def _own(context: Context) -> dict[str, ChatJob]:
    found = await _jobs(context).all()
    return {id: job for id, job in found.items() if job.user == context.user}


async def _described(jobs: ChatJobs, id: str, job: ChatJob) -> str:
    slot = await jobs.slot(id)
    if slot is None or (slot.status and not job.repeats):
        return f"[{id}] under way: {job.task}"
    again = f" ({job.when})" if job.repeats else ""
    return f"[{id}] for {spelled(slot.next, zone(job.timezone))}{again}: {job.task}"


def _root(run: Run) -> Run:
    return _root(run.parent) if run.parent else run


JOBS = [_ScheduleJob(), list_jobs, cancel_job]
