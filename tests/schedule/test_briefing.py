"""A daily job from the clock to a Telegram chat, across restarts on one database."""

import contextlib
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from gofer import Agent, Runner, configure
from gofer._schedule.scheduler import Scheduler
from gofer.channels import ChannelHost, configured_channels
from gofer.testing import ScriptedModel
from tests.support import needs
from tests.support.chats import until
from tests.support.telegram_server import TelegramServer

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture
def telegram():
    needs.module("aiogram")
    with TelegramServer() as server:
        yield server


class Machine:
    def __init__(self, telegram, when):
        job = {"when": when, "timezone": BERLIN.key, "prompt": "Brief me."}
        job["deliver"] = f"telegram:{telegram.dm}"
        configure(channels={"telegram": telegram.settings}, schedules={"briefing": job})
        self.model = ScriptedModel("Your briefing.", repeat=True)

    @contextlib.asynccontextmanager
    async def booted(self, at):
        self.now = datetime(*at, tzinfo=BERLIN).timestamp()
        self.runner = Runner([Agent(self.model, name="bot")], "sqlite:///sessions.db")
        async with (
            self.runner,
            ChannelHost(self.runner, configured_channels()) as host,
            Scheduler.from_settings(self.runner, host, clock=lambda: self.now) as self.scheduler,
        ):
            await self.scheduler.tick()
            yield
        await self.runner.store.close()

    async def wait(self, minutes):
        """Let time pass, and the run that it brings end. Returns how many runs there have been."""
        self.now += 60 * minutes
        await self.scheduler.tick()
        for info in (sessions := await self.runner.store.sessions()):
            await self.runner.wait(await self.runner.session(info.id))
        return len(sessions)


async def test_a_host_that_is_back_before_the_time_while_telegram_is_down_sends_one(telegram):
    machine = Machine(telegram, "every day at 07:30")
    async with machine.booted((2031, 5, 5, 7, 28)):
        assert await machine.wait(1) == 0
    telegram.down = True
    async with machine.booted((2031, 5, 5, 7, 29, 40)):
        assert await machine.wait(0) == 0
        await until(lambda: machine.wait(1))
        assert telegram.texts() == []
        telegram.down = False
        await until(telegram.texts)
    async with machine.booted((2031, 5, 5, 7, 40)):
        assert await machine.wait(1) == 1
    assert (telegram.texts(), len(machine.model.requests)) == (["Your briefing."], 1)


@pytest.mark.parametrize("night", [(2031, 3, 30), (2031, 10, 26)], ids=["skipped", "repeated"])
async def test_a_job_at_half_past_two_runs_once_on_a_daylight_saving_night(telegram, night):
    machine = Machine(telegram, "every day at 02:30")
    async with machine.booted((*night, 1, 0)):
        runs = [await machine.wait(15) for _ in range(20)]
        await until(telegram.texts)
    assert (runs[0], runs[-1], telegram.texts()) == (0, 1, ["Your briefing."])
