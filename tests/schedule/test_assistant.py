"""examples/assistant, as real `gofer serve` processes whose clocks are set."""

import contextlib
import json
import os
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from gofer.testing import call
from tests.support import needs
from tests.support.command import gofer
from tests.support.telegram_server import TelegramServer
from tests.support.waiting import until

SERVE = """
import os, time
real, offset = time.time, float(os.environ["OFFSET"])
time.time = lambda: real() + offset
from gofer._cli import main
main(["serve", "--trust", "--port", "0"])
"""


@pytest.fixture
def telegram(monkeypatch):
    needs.module("aiogram")
    with TelegramServer() as server:
        example = (needs.ROOT / "examples/assistant/gofer.toml").read_text()
        Path("gofer.toml").write_text(example.replace("123456789", server.owner))
        own = Path(os.environ["GOFER_HOME"], "config.toml")
        own.write_text(f'[channels.telegram]\nbase_url = "{server.url}"')
        monkeypatch.setenv("TELEGRAM_BOT_TOKEN", server.token)
        yield server


@contextlib.contextmanager
def hosts(count, hour, minute):
    at = datetime(2031, 5, 5, hour, minute, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
    env = {**os.environ, "OFFSET": str(at - time.time())}
    with open("log", "a") as log:
        command = [sys.executable, "-c", SERVE]
        started = [subprocess.Popen(command, env=env, stdout=log, stderr=log) for _ in range(count)]
    try:
        yield started
    finally:
        for process in started:
            process.kill()
            process.wait()


def log():
    return Path("log").read_text()


def test_a_reboot_just_before_the_briefing_gives_exactly_one(telegram, vendors):
    vendors.script(call("remember", text="Ann takes the 8:10 train."), "Noted.", "Your briefing.")
    with hosts(1, 7, 27):
        telegram.say("Tell me about your owner", user=telegram.stranger)
        telegram.say("I take the 8:10 train")
        until(lambda: telegram.texts() == ["Noted."], log)
        assert '"briefing" is due Mon 2031-05-05 07:30 CEST' in log()
    with hosts(2, 7, 31) as processes:
        until(lambda: log().count('"briefing" is due') == 3 and '"briefing" is done' in log(), log)
        until(lambda: "Your briefing." in telegram.texts(), log)
        for process in processes:
            process.terminate()
        assert [process.wait(60) for process in processes] == [0, 0], log()
    # The kill may have come between Telegram's taking of the first answer and the note of that.
    assert [text for text in telegram.texts() if text != "Noted."] == ["Your briefing."]
    assert {message.chat for message in telegram.posted} == {telegram.dm}
    assert len(vendors.requests) == 3 and "8:10 train" in vendors.requests[-1].system
    assert telegram.token not in log() and "Traceback" not in log()
    [note] = json.loads(gofer("memory", "list", "--json", "--trust").stdout)
    assert (note["user"], note["text"]) == ("telegram:111", "Ann takes the 8:10 train.")


def test_a_button_that_is_pressed_while_the_host_is_dead_works_once(telegram, vendors):
    settings = Path("gofer.toml")
    settings.write_text(settings.read_text().replace('"web_fetch"', '"write"'))
    vendors.script(call("write", path="list.txt", content="milk"), "Written.")
    with hosts(1, 12, 0):
        telegram.say("Note down milk")
        until(lambda: telegram.posted, log)
    question = telegram.posted[0]
    approve = question.buttons["Approve"]
    for user in (telegram.stranger, telegram.owner, telegram.owner):
        telegram.press(question, approve, user=user)
    assert not Path("list.txt").exists()
    with hosts(1, 12, 5):
        until(lambda: "Written." in telegram.texts(), log)
        until(lambda: "That is not waiting for an answer." in telegram.texts(), log)
    assert (Path("list.txt").read_text(), len(vendors.requests)) == ("milk", 2)
    assert "Ignored 'Person666'" in log() and "Traceback" not in log()


def test_doctor_names_a_wrong_token(telegram, vendors):
    well = gofer("doctor", "--trust", "--timeout", 100)
    assert well.returncode == 0 and "signed in as @gofer_bot" in well.stdout, well.stdout
    wrong = "4242:AAwrong_Token0123456789abcdefghijkl"
    ill = gofer("doctor", "--trust", "--json", "--timeout", 100, env={"TELEGRAM_BOT_TOKEN": wrong})
    [problem] = [row for row in json.loads(ill.stdout) if row["status"] == "fail"]
    assert ill.returncode == 1 and problem["check"] == "channel telegram"
    assert "refuses the token" in problem["message"] and "TELEGRAM_BOT_TOKEN" in problem["message"]
    assert wrong not in ill.stdout + ill.stderr


def test_the_only_agent_is_the_default_and_doctor_doubts_a_strange_chat(telegram, vendors):
    settings = Path("gofer.toml").read_text().replace('agent = "assistant"\n', "")
    Path("gofer.toml").write_text(settings.replace(f"telegram:{telegram.owner}", "telegram:42"))
    [job] = json.loads(gofer("schedule", "list", "--json", "--trust").stdout)
    assert job["agent"] == "assistant"
    assert '"telegram:42" is not among the users' in gofer("doctor", "--trust").stdout


def test_a_job_from_the_chat_runs_once_after_a_kill(telegram, vendors):
    vendors.script(
        call("schedule_job", task="Check CI.", when="every morning at 6"), "Set.", "Red."
    )
    with hosts(1, 5, 0):
        telegram.say("Check the build every morning")
        until(lambda: telegram.posted, log)
        question = telegram.posted[0]
        telegram.press(question, question.buttons["Approve"])
        until(lambda: "Set." in telegram.texts(), log)
    with hosts(1, 6, 1):
        until(lambda: "Red." in telegram.texts(), log)
    assert len(vendors.requests) == 3 and "Traceback" not in log()
