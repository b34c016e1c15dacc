import asyncio
import os
import random
import stat
import subprocess
from pathlib import Path

import pytest

from gofer import Agent, GoferError, Session, _sandbox
from gofer._config.settings import home
from gofer._core.store_cleanup import undo_file
from gofer.testing import ScriptedModel, call
from gofer.tools import Checkpoints, _snapshots
from gofer.tools._undo import undo
from tests.support import needs
from tests.support.command import gofer
from tests.support.tools import put, until

if not _sandbox.backend().confines:
    needs.lacking("there is no sandbox here")


def bash(command):
    return call("bash", command=command)


def session(*steps, tools=("bash", "read", "write", "edit"), **options):
    agent = Agent(ScriptedModel(*steps), tools=tools, extensions=[Checkpoints()])
    return Session(agent, **options)


async def after(*calls, **options):
    made = session(list(calls), "Done.", **options)
    await made.run("Go.")
    return made


def tree():
    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.is_dir() or (stat.S_IMODE(path.stat().st_mode), path.read_bytes())

    return {str(path): state(path) for path in Path().rglob("*")}


def stored():
    return b"".join(path.read_bytes() for path in (home() / "checkpoints").glob("*"))


async def test_turns_are_taken_back_one_by_one_with_their_conversation():
    put({"a": "one", "d/b": b"\0\xff", "run": "x", "caf\udce9": "odd name"})
    start = tree()
    edit, write = (
        call("edit", path="a", old_text="one", new_text="two"),
        call("write", path="n/e/w", content=""),
    )
    shell = bash("rm -r d caf*; ln -s n d; chmod +x run; mv a z; mkdir a; touch a/f")
    chat = session([edit, write], "First.", shell, "Second.", "Again.")
    await chat.run("One.")
    middle = tree()
    await chat.run("Two.")
    assert "restored d/b" in (await undo(chat)).text
    assert tree() == middle and (await chat.messages())[-1].text == "First."
    await undo(chat)
    assert tree() == start and await chat.messages() == []
    with pytest.raises(GoferError, match="no turn left"):
        await undo(chat)
    assert (await chat.run("Three.")).text == "Again."


@pytest.mark.parametrize("seed", range(8))
async def test_any_mix_of_commands_is_undone(seed):
    chance, names = random.Random(seed), ["a", "b", "d", "d/x", "d/e", "d/e/y"]
    forms = [
        "echo $RANDOM >> {}",
        "rm -rf {}",
        "mv {} {}",
        "mkdir -p {}",
        "ln -s {} {}",
        "cp -a {} {}",
    ]
    put({name: name for name in ("a", "b", "d/x", "d/e/y")})
    for name in names:
        os.utime(name, (1e9, 1e9))
    start = tree()
    scripts = [
        [chance.choice(forms).format(*chance.sample(names, 2)) for _ in "1234"] for _ in "123"
    ]
    await undo(await after(*(bash("; ".join(script)) for script in scripts)))
    assert tree() == start, scripts


async def test_what_the_user_changed_since_is_not_overwritten_unasked():
    for option, expected in (("keep", "mine"), ("force", "old")):
        put({"a": "old", "b": "old"})
        chat = await after(bash("echo new | tee a b"))
        put({"a": "mine", "own": "mine"})
        with pytest.raises(GoferError, match=r"changed since: a\."):
            await undo(chat)
        assert Path("b").read_text() == "new\n" and len(await chat.messages()) == 4
        await undo(chat, **{option: True})
        assert [Path(name).read_text() for name in ("a", "b", "own")] == [expected, "old", "mine"]


async def test_what_the_user_changes_during_a_turn_is_theirs():
    def meanwhile(request):
        put({"own": "mine", "shared": "mine"})
        return bash("echo more >> shared")

    chat = session(bash("touch made shared"), meanwhile, "Done.")
    await chat.run("Go.")
    await undo(chat, keep=True)
    assert sorted(os.listdir()) == ["own", "shared"]


async def test_the_users_git_is_untouched_and_ignored_files_are_spared():
    put({"a": "staged", ".gitignore": "*.db", "one.db": "data", "two.db": "more data"})
    os.utime("two.db", (1e9, 1e9))
    subprocess.run(f"{needs.program('git')} init -q && git add a", shell=True, check=True)
    start = tree()
    chat = await after(bash("rm .gitignore; echo x > a; mv two.db moved"))
    assert "not undone: moved" in (await undo(chat)).text
    os.rename("moved", "two.db")
    assert tree() == start


async def test_a_turn_that_only_reads_stores_nothing():
    put({"a": "text"})
    await undo(await after(call("read", path="a")))
    assert not (home() / "checkpoints").exists()


async def test_no_secret_is_stored_and_deleting_the_session_erases_the_rest():
    put({".env": "hunter2", "d/.env.local": "hunter2", "a": "ordinary"})
    chat = await after(bash("rm a"))
    assert b"ordinary" in stored() and b"hunter2" not in stored()
    await chat.delete()
    assert stored() == b""


async def test_past_the_limits_it_says_what_it_cannot_undo(monkeypatch):
    monkeypatch.setattr(_snapshots, "MAX_FILE_BYTES", 10)
    put({"big": "x" * 11, "a": "old"})
    assert "not undone: big" in (await undo(await after(bash("echo new > big")))).text
    monkeypatch.setattr(_snapshots, "MAX_ENTRIES", 1)
    chat = await after(bash("touch b"), call("write", path="a", content="new"))
    assert "over 1 entries" in (await undo(chat)).text and Path("a").read_text() == "old"


async def test_a_sub_agents_changes_belong_to_the_turn():
    helper = Agent(ScriptedModel(bash("touch made"), "Done."), name="helper", tools=["bash"])
    chat = await after(call("helper", task="Do it."), tools=[helper])
    assert (await undo(chat)).removed == ["made"] and os.listdir() == []


async def test_a_running_turn_is_refused_and_a_cancelled_one_is_undone():
    chat = session([call("write", path="first", content=""), bash("touch began; sleep 600")])
    task = asyncio.create_task(chat.run("Go."))
    await until(Path("began").exists)
    with pytest.raises(GoferError, match="is running"):
        await undo(chat)
    assert Path("first").exists()
    await chat.cancel()
    await task
    await undo(chat)
    assert os.listdir() == []


async def test_damaged_undo_data_does_not_fail_the_call(caplog):
    put({undo_file("s"): "junk" * 100})
    chat = await after(bash("touch made"), id="s")
    assert Path("made").exists() and "cannot be undone" in caplog.text
    with pytest.raises(GoferError, match="Delete it"):
        await undo(chat)


async def test_the_command_undoes_the_last_session_of_this_folder():
    assert gofer("undo").returncode == 2
    chat = await after(bash("echo x > made"), store=f"sqlite:///{home()}/sessions.db")
    await chat.store.close()
    put({"made": "mine"})
    refused = gofer("undo")
    assert refused.returncode == 1 and "--force" in refused.stderr
    assert gofer("undo", chat.id, "--force").stdout == 'Took back "Go.".\n  removed made\n'
    assert os.listdir() == []


async def test_an_archive_that_is_the_only_copy_of_a_large_file_is_spared(monkeypatch):
    monkeypatch.setattr(_snapshots, "MAX_FILE_BYTES", 1000)
    put({"data.csv": "a,b\n" * 1000, "small": "old"})
    report = await undo(await after(bash("tar czf d.tgz data.csv; rm data.csv; echo > small")))
    assert sorted(os.listdir()) == ["d.tgz", "small"] and Path("small").read_text() == "old"
    assert "d.tgz is new, but may hold" in report.text


async def test_added_folders_are_taken_back_and_other_folders_are_named(tmp_path_factory):
    added, other = tmp_path_factory.mktemp("added"), tmp_path_factory.mktemp("other")
    put({added / "a": "old", added / "b": "old", "own/c": "old"})
    steps = [
        call("write", path=f"{added}/a", content="new"),
        call(
            "bash", command=f"echo new | tee c ../b {added}/b {other}/d", needs=[f"write:{other}"]
        ),
    ]
    agent = Agent(
        ScriptedModel(*steps, "Done."),
        tools=["bash", "write"],
        extensions=[Checkpoints()],
        workspace="own",
        approval={"mode": "full_access", "allow": ["bash(needs=write:*)"]},
        config={"add_dirs": [added, ".."]},
    )
    await (made := Session(agent)).run("Go.")
    report = await undo(made)
    assert [path.read_text() for path in (added / "a", added / "b", Path("own/c"))] == ["old"] * 3
    assert not Path("b").exists() and f"{other} is outside" in report.text
