"""What the model is told of the place where it works."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from gofer import Agent, Session, _sandbox
from gofer.testing import ScriptedModel, call
from gofer.tools import Checkpoints
from gofer.tools._undo import undo
from tests.support.tools import ends, put


def git(*words):
    who = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
    env = {**os.environ, "GIT_COMMITTER_DATE": "2020-01-01T00:00:00Z"}
    subprocess.run(["git", *who, *words], check=True, capture_output=True, env=env)


@pytest.fixture
def repository():
    put({"api/a.py": ""})
    git("init", "-b", "trunk")
    git("add", "-A")
    git("commit", "-m", "First")


async def prompt_in(folder, tools=("read",)):
    model = ScriptedModel(".")
    await Agent(model, tools=tools, workspace=folder).run("Go.")
    return model.requests[0].system


async def test_the_prompt_names_the_place_and_stays_the_same_when_git_moves_on(repository):
    put({"api/new.py": ""})
    model = ScriptedModel(".", repeat=True)
    session = Session(Agent(model, tools=["bash"]))
    await session.run("One.")
    git("checkout", "-b", "other")
    await Session(session.agent, session.id, session.store).run("Two.")
    first, second = (request.system for request in model.requests)
    assert first == second
    assert all(fact in first for fact in (os.getcwd(), time.strftime("%Y-%m-%d"), "branch trunk"))
    assert ("?? api/new.py" in first) == _sandbox.backend().confines


async def test_a_repositorys_settings_run_nothing_outside_the_sandbox(repository):
    git("config", "core.fsmonitor", f"touch {os.getcwd()}/ran")
    assert "branch trunk" in await prompt_in(".", ["bash"]) and not os.path.exists("ran")


async def test_a_new_day_is_told_once_with_the_next_message(monkeypatch):
    model = ScriptedModel(".", repeat=True)
    session = Session(Agent(model, tools=["read"]))
    await session.run("One.")
    later = time.time() + 2 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    await session.run("Two.")
    await session.run("Three.")
    told = "".join(message.text for message in model.requests[-1].messages)
    assert told.count(time.strftime("%Y-%m-%d", time.localtime(later))) == 1
    assert model.requests[0].system == model.requests[-1].system


async def test_notes_come_from_the_repositorys_root_down(tmp_path, monkeypatch):
    put({"AGENTS.md": "Above.", "r/AGENTS.md": "Root.", "r/CLAUDE.md": "Copy."})
    put({"r/p/claude.md": "Middle.", "r/p/api/AGENTS.md": "Own.", "r/p/web/AGENTS.md": "Beside."})
    assert "Middle." not in await prompt_in("r/p/api")
    git("init", "r")
    prompt = await prompt_in("r/p/api")
    assert prompt.index("Root.") < prompt.index("Middle.") < prompt.index("Own.")
    assert not any(word in prompt for word in ("Above.", "Copy.", "Beside."))
    put({"r/AGENTS.md": "Long. " * 10_000})
    prompt = await prompt_in("r/p/api")
    assert "Own." in prompt and "is cut" in prompt and len(prompt) < 17_000


async def test_the_first_read_in_a_folder_with_its_own_notes_points_to_them():
    put({"web/AGENTS.md": "Use tabs.", "web/src/a": "a", "web/b": "b"})
    model = ScriptedModel(call("read", path="web/src/a"), call("read", path="web/b"), ".")
    first, second = ends(await Agent(model, tools=["read"]).run("Go."))
    assert first.text.startswith("a\n[web/AGENTS.md has instructions") and second.text == "b"


async def test_a_worktree_has_its_own_branch(repository):
    git("worktree", "add", "tree", "-b", "feature")
    assert "branch feature, repository root" in await prompt_in("tree/api")


async def test_undo_says_that_a_commit_stays(repository):
    def commit():
        Path("api/a.py").write_text("new")
        who = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
        subprocess.run(["git", *who, "commit", "-qam", "Second"], check=True)

    model = ScriptedModel(call("commit"), "Done.")
    session = Session(Agent(model, tools=[commit], extensions=[Checkpoints()]))
    await session.run("Go.")
    text = (await undo(session)).text
    assert "commit: Second" in text and "First" not in text
