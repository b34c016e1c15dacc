"""`gofer schedule`."""

import asyncio
import os
import sys
import textwrap
import time
from datetime import datetime, tzinfo
from typing import Any

import click
from msgspec.structs import replace

from gofer import GoferError, Runner, Session, Store
from gofer._cli import serve
from gofer._cli._daemon import hosted_agents
from gofer._cli._terminal_runner import driving
from gofer._cli.common import (
    command_store,
    json_option,
    print_rows,
    prints_aside,
    store_option,
    trust_option,
)
from gofer._config.settings import project_folder, section
from gofer._config.zones import spelled, zone
from gofer._project import trust as folder_trust
from gofer._schedule import reminders
from gofer._schedule.chat_jobs import ChatJobs
from gofer._schedule.jobs import Ledger, ScheduledJob, configured_jobs
from gofer._util.hints import did_you_mean
from gofer.errors import UsageError


@click.group()
def schedule() -> None:
    """List, run or cancel jobs. `gofer serve` runs them at their times."""


def _runner(store: Store) -> Runner:
    """The one that `gofer serve` would have. It is not entered, so it resumes nothing."""
    config = section("serve", serve.Serve)
    return serve._runner(config, hosted_agents(config.mode), store)


@schedule.command("list")
@json_option
@store_option
@trust_option
def list_command(as_json: bool, store: str | None, trust: bool) -> None:
    """List jobs and reminders with their next times."""
    folder_trust.enter(trust)
    with prints_aside():
        rows = asyncio.run(_rows(_runner(command_store(store)), as_json))
    print_rows(rows, ["name", "agent", "when", "next", "deliver", "last", "text"], as_json)
    if not rows and not as_json:
        click.echo("Nothing is scheduled. Add [schedules.NAME] to gofer.toml.", err=True)


async def _rows(runner: Runner, as_json: bool) -> list[dict[str, Any]]:
    def shown(at: float, place: tzinfo) -> str:
        exact = datetime.fromtimestamp(at, place).isoformat(timespec="seconds")
        return exact if as_json else spelled(at, place)

    def text(whole: str) -> str:
        return whole if as_json else textwrap.shorten(whole, 40, placeholder="...")

    rows, ledger, now = list[dict[str, Any]](), Ledger(runner), time.time()
    try:
        for job in configured_jobs(runner.agents):
            slot = await ledger.read(job)
            at = slot.next if slot and slot.timing == job.timing else job.rule.after(now)
            rows.append(
                {"name": job.name, "kind": "job", "agent": job.agent, "user": job.user}
                | {"when": job.schedule.when, "next": shown(at, job.rule.zone)}
                | {"deliver": job.schedule.deliver, "text": text(job.schedule.prompt)}
                | {"last": (slot and (await ledger.look(slot)).status) or None}
                | {"session": (slot and slot.session) or None}
            )
        for id, own in (await ChatJobs(runner.store, runner.name).all()).items():
            job = own.as_job(id)
            if slot := await ledger.read(job):
                at = slot.began if slot.status and not own.repeats else slot.next
                rows.append(
                    {"name": id, "kind": "job", "agent": own.agent, "user": own.user}
                    | {"when": own.when, "next": shown(at, job.rule.zone)}
                    | {"deliver": own.chat, "text": text(own.task)}
                    | {"last": (await ledger.look(slot)).status or None}
                    | {"session": slot.session or None}
                )
        for id, reminder in (await reminders.stored(runner.store)).items():
            if reminder.runner in (None, runner.name):
                rows.append(
                    {"name": id, "kind": "reminder", "agent": None, "user": reminder.user}
                    | {"when": reminder.repeats or "once", "text": text(reminder.text)}
                    | {"next": shown(reminder.next, zone(reminder.timezone))}
                    | {"deliver": reminder.deliver, "last": None, "session": None}
                )
    finally:
        await runner.store.close()
    return rows


@schedule.command()
@click.argument("name")
@click.option("--deliver", is_flag=True, help="Have `gofer serve` run it and deliver the answer.")
@json_option
@store_option
@trust_option
def run(name: str, deliver: bool, as_json: bool, store: str | None, trust: bool) -> None:
    """Run a job now and print its answer, with the exit status of `gofer run`.

    The job's next time stays as it is.
    """
    with driving(trust, store) as driver:
        runner = _runner(driver.store)
        with prints_aside():
            jobs = {job.name: job for job in configured_jobs(runner.agents)}
        if name not in jobs:
            raise UsageError(f'Unknown schedule "{name}". {did_you_mean(name, jobs)}')
        os.chdir(project_folder())
        session = driver.wait(_claim(Ledger(runner), jobs[name], here=not deliver))
        if not deliver:
            sys.exit(driver.finish(session, None, as_json))
        click.echo(f"Session {session.id} is stored. `gofer serve` runs and delivers it.", err=True)


async def _claim(ledger: Ledger, job: ScheduledJob, here: bool) -> Session[Any]:
    while True:
        now = time.time()
        slot = await ledger.enrol(job, now)
        if (await ledger.look(slot)).busy:
            raise GoferError(
                f'The last run of "{job.name}" has not ended. See: gofer resume {slot.session}'
            )
        claimed = replace(ledger.claimed(job, slot, now), next=slot.next)
        if here:  # a host delivers only what it finds claimed, and forgets a run with no session
            claimed = replace(claimed, status="running")
        if await ledger.swap(job, slot, claimed):
            return await ledger.open(job, claimed)


@schedule.command()
@click.argument("id")
@store_option
@trust_option
def cancel(id: str, store: str | None, trust: bool) -> None:
    """Cancel a reminder, or a job that was set in a chat, by the name that `list` shows."""
    folder_trust.enter(trust)
    with prints_aside():
        asyncio.run(_cancel(_runner(command_store(store)), id))
    click.echo(f"Cancelled {id}.", err=True)


async def _cancel(runner: Runner, id: str) -> None:
    jobs, kept = ChatJobs(runner.store, runner.name), reminders.records(runner.store)
    try:
        if id in await jobs.all():
            await jobs.remove(id)
        elif (reminder := await kept.get(id)) and reminder.runner in (None, runner.name):
            await kept.put(id, None)
        else:
            raise UsageError(
                f'No chat has set a job or reminder "{id}". `gofer schedule list` shows them. '
                "A job of the settings ends when you remove it there."
            )
    finally:
        await runner.store.close()
