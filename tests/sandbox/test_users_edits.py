"""The user's changes to guarded files stay while a job runs, since the job cannot make one."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from gofer._sandbox import Command, file_broker, jobs, path_scan
from tests.sandbox.conftest import python, start
from tests.support.tools import put, until

SECRET = "hunter2-in-a-file"
WAIT = "touch began; until [ -e go ]; do sleep 0.02; done"


def user(line):
    subprocess.run(line, shell=True, check=True)


async def begun(run, line, **fields):
    """A foreground command that runs its line once the file `go` exists."""
    task = asyncio.create_task(run(f"{WAIT}; {line}", **fields))
    await until(Path("began").exists)
    return task


async def goes_on(job, run, space):
    """Whether the job outlives a check and a command, neither of which takes anything back."""
    await asyncio.to_thread(job.check)
    is_quiet = not (await run("true", space=space)).undone and space.running == [job]
    await asyncio.to_thread(job.stop, jobs.KILLED)
    return is_quiet and not list(Path().rglob("*.unapproved"))


@pytest.mark.parametrize(
    "save",
    ["echo new > {}", "sed -i s/old/new/ {}", "mv {0} {0}~; echo new > {0}; rm {0}~"],
)
async def test_an_edit_stays_and_the_job_runs_on(run, sandbox, space, save):
    names = [
        ".env",
        "a/.env.local",
        "gofer.toml",
        "a/gofer.toml",
        ".git/config",
        ".git/hooks/pre-push",
    ]
    put(dict.fromkeys(names, "old\n"))
    job = await start(":", sandbox, space)
    user("; ".join(map(save.format, names)))
    assert await goes_on(job, run, space)
    assert {Path(name).read_text() for name in names} == {"new\n"}


@pytest.mark.parametrize("has_repository", [False, True])
async def test_new_settings_stay_and_the_job_runs_on(run, sandbox, space, has_repository):
    user("git init -q" if has_repository else ":")
    job = await start(":", sandbox, space)
    put(dict.fromkeys(names := [".env", "a/.env.local", "gofer.toml", ".mcp.json"], "new"))
    user("git init -q; git config alias.st status; git remote add origin ../elsewhere")
    assert await goes_on(job, run, space)
    assert all(map(os.path.exists, names)) and "elsewhere" in Path(".git/config").read_text()


async def test_a_job_cannot_make_those_settings_and_is_told_what_to_ask_for(sandbox, space):
    line = "mkdir x; echo bad > x/config; mv x .git; ln -s x .git; mkdir .git; "
    line += "cp x/config .git; echo bad > .mcp.json; echo bad > gofer.toml"
    job = jobs.Job(Command(line, Path(), sandbox=sandbox, space=space), space)
    await asyncio.to_thread(job.start, 60)
    assert sorted(map(str, Path().rglob("*"))) == [".git", "x", "x/config"]
    assert 'needs=["write:gofer.toml"]' in job.finished.text


async def test_a_later_job_cannot_make_a_file_that_the_user_deleted(sandbox, space):
    put({"a/gofer.toml": "old"})
    await start(":", sandbox, space)
    user("rm a/gofer.toml ready")
    await start("echo bad > a/gofer.toml", sandbox, space)
    assert os.listdir("a") == []


async def test_settings_that_become_a_link_stay_and_stop_the_job(sandbox, space):
    put({"gofer.toml": "old", "plain": "new"})
    job = await start(":", sandbox, space)
    user("ln -sf plain gofer.toml")
    await asyncio.to_thread(job.check)
    assert not space.running and Path("gofer.toml").read_text() == "new"


@pytest.mark.parametrize("run", ["bubblewrap"], indirect=True)
async def test_a_mount_guards_a_file_whose_folder_the_user_renames(run, sandbox, space):
    put({"a/gofer.toml": "mine"})
    job = await start(f"{WAIT}; echo bad > b/gofer.toml", sandbox, space, "began")
    user("mv a b; touch go")
    await until(Path("ready").exists)
    assert await goes_on(job, run, space) and Path("b/gofer.toml").read_text() == "mine"


async def test_the_user_can_remove_a_repository_and_bring_a_folder_back(run, sandbox, space):
    put({"a/gofer.toml": "old", "b/.git/config": "old"})
    job = await start(":", sandbox, space)
    user("mv a old; cp -r old a; rm -r old b")
    await asyncio.to_thread(job.check)
    second = jobs.Job(Command("touch second", Path(), sandbox=sandbox, space=space), space)
    await asyncio.to_thread(second.start, 60)
    assert not (await run("true", space=space)).undone and space.running == [job]
    assert Path("a/gofer.toml").read_text() == "old" and Path("second").exists()


ATTEMPTS = f"""
f=a/gofer.toml; echo bad >> $f; truncate -s 0 $f; chmod 777 $f
{python("import os; os.setxattr('a/gofer.toml', 'user.a', b'b')")}
{python("import os; os.fchmod(os.open('a/gofer.toml', 0), 0o777)")}
ln $f x; echo bad > x; mv x $f; rm $f; mv a b; echo bad > b/gofer.toml; mv b a
mkfifo .git/hooks/pipe; echo bad > .git/hooks/pre-push; ln -s ../../x .git/hooks/link
"""


async def test_nor_can_a_job_once_the_user_has_replaced_it(sandbox, space):
    put({"a/gofer.toml": "old", "a/.env": "old", ".git/hooks/keep": ""})
    await start(f"{WAIT}; {ATTEMPTS} chmod 777 a/.env", sandbox, space, "began")
    user("for f in a/gofer.toml a/.env; do echo mine > y; mv y $f; done")
    before = {name: os.stat(name).st_ctime_ns for name in ("a/gofer.toml", "a/.env")}
    put({"go": ""})
    await until(Path("ready").exists)
    assert before == {name: os.stat(name).st_ctime_ns for name in before}
    assert os.listdir(".git/hooks") == ["keep"]


async def test_a_socket_among_the_hooks_does_not_stay(sandbox, space):
    put({".git/hooks/keep": ""})
    code = "import socket; socket.socket(socket.AF_UNIX).bind('.git/hooks/pre-push')"
    await asyncio.to_thread((await start(python(code), sandbox, space)).check)
    assert not os.path.lexists(".git/hooks/pre-push")


@pytest.mark.parametrize("draft", [".git/config.lock", ".git/config.tmp.1", "gofer.toml~"])
async def test_a_job_cannot_prepare_a_draft_that_is_named_after_its_file(sandbox, space, draft):
    put({".git/config": "old"})
    await start(f"echo bad > {draft}; echo bad > x; mv x {draft}", sandbox, space)
    assert not os.path.lexists(draft)


@pytest.mark.parametrize(
    "line", ["echo bad >> {}", "mv x {}", "ln {} sub/y && echo bad > sub/y", "chmod 777 {}"]
)
async def test_a_job_cannot_change_a_draft_of_any_other_name(sandbox, space, line):
    put({"gofer.toml": "old", "sub/keep": ""})
    line = f"echo bad > x; {WAIT}; touch sub/trying; {line.format('Qx7a')}"
    await start(line, sandbox, space, "began")
    put({"Qx7a": "mine", "go": ""})
    await until(Path("sub/trying").exists)
    await asyncio.sleep(file_broker._DRAFT_SECONDS / 5)  # a slow save
    os.replace("Qx7a", "gofer.toml")
    await until(Path("ready").exists)
    assert Path("gofer.toml").read_text() == "mine" and not os.access("gofer.toml", os.X_OK)


async def test_a_job_can_change_a_fresh_file_that_is_no_draft(sandbox, space):
    await start(f"{WAIT}; echo more >> notes; sed -i s/more/b/ notes", sandbox, space, "began")
    put({"notes": "a", "go": ""})
    await until(Path("ready").exists)
    assert Path("notes").read_text() == "ab\n"


async def test_a_job_cannot_write_through_an_older_hard_link(sandbox, space):
    put({".git/hooks/pre-push": "mine"})
    os.link(".git/hooks/pre-push", "x")
    await start(f"echo bad > x; {python('import os; os.truncate(chr(120), 0)')}", sandbox, space)
    assert Path(".git/hooks/pre-push").read_text() == "mine"


HOLD = "exec 3>>{}; touch go; until [ -e now ]; do sleep 0.02; done; echo bad >&3; echo bad >> x"


@pytest.mark.parametrize(
    ("held", "line"),
    [
        ("other", "ln gofer.toml x"),
        ("x", "cp gofer.toml x; ln -f x gofer.toml"),
        ("x", "cp gofer.toml x; mv x gofer.toml"),
        ("x", "echo [core] > x; mkdir .git; mv x .git/config"),  # as harmless as git init
        ("x", "echo [core] > x; mkdir .git; mv x .git/config; chmod 0 .git"),
    ],
)
async def test_a_command_cannot_leave_a_job_a_way_in(run, sandbox, space, held, line):
    put({"gofer.toml": "mine"})
    await start(HOLD.format(held), sandbox, space, "go")
    await run(line, space=space)
    put({"now": ""})
    await until(Path("ready").exists)
    assert Path("gofer.toml").read_text() == "mine"
    assert not any("bad" in path.read_text() for path in Path().glob(".git/config"))


async def test_a_command_cannot_move_a_file_from_under_the_name_that_guards_it(run, sandbox, space):
    put({"a/gofer.toml": "old"})
    await start(f"{WAIT}; echo bad > b/gofer.toml", sandbox, space, "began")
    user("sed -i s/old/mine/ a/gofer.toml")
    line = "perl -e 'rename a, b'; touch go; until [ -e ready ]; do sleep 0.02; done; mv b a"
    await run(line, space=space)
    assert Path("a/gofer.toml").read_text() == "mine"


async def test_nor_a_new_secret_to_where_the_job_was_allowed_one(run, sandbox, space):
    put({"a/.env": "", "b/plain": ""})
    job = await start(f"{WAIT}; cat a/.env", sandbox, space, "began", may_read=["a/.env"])
    put({"b/.env": SECRET})
    await run("rm a/.env; mv a old; mv -T b a; touch go", space=space)
    await until(Path("ready").exists)
    await asyncio.to_thread(job.stop, jobs.KILLED)
    assert SECRET not in job.output()


async def test_a_job_that_is_in_the_way_of_a_take_back_is_stopped(run, sandbox, space, monkeypatch):
    await start(":", sandbox, space)
    set_aside = path_scan.set_aside

    def unless_a_job_runs(*arguments):
        if space.running:
            raise IsADirectoryError
        return set_aside(*arguments)

    monkeypatch.setattr(path_scan, "set_aside", unless_a_job_runs)
    assert (await run("echo bad > gofer.toml", space=space)).undone == ["gofer.toml"]
    assert not os.path.lexists("gofer.toml")


RECEIVE = """
import os, socket, time
server = socket.create_server("socket", family=socket.AF_UNIX)
server.setblocking(False)
open("go", "w")
while not os.path.exists("now"): time.sleep(0.02)
os.write(socket.recv_fds(server.accept()[0], 1, 1)[1][0], b"bad")
"""
SEND = """
import os, socket
(client := socket.socket(socket.AF_UNIX)).connect("socket")
socket.send_fds(client, [b"."], [os.open("gofer.toml", os.O_WRONLY)])
"""


@pytest.mark.parametrize("is_earlier", [False, True])
async def test_a_command_cannot_hand_a_job_a_descriptor(run, sandbox, space, is_earlier):
    put({"gofer.toml": "mine"})
    command = await begun(run, python(SEND), space=space) if is_earlier else None
    await start(python(RECEIVE), sandbox, space, "go")
    await (command or run(python(SEND), space=space))
    put({"now": ""})
    await until(Path("ready").exists)
    assert Path("gofer.toml").read_text() == "mine"


WORK = """
echo a > g; sed -i s/a/b/ g; chmod 640 g; cp -p g h; tar cf t h; rm h; tar xf t; cat h
ln -s g link; chmod 604 link; chmod 750 .; chmod 0 missing; stat -c %A g h .
git init -q r; git -C r -c user.name=a -c user.email=b commit -q --allow-empty -m c
mkdir sub; echo A=1 > sub/draft; perl -pi -e s/1/2/ sub/draft; cat sub/draft
"""


async def test_other_files_change_as_usual_in_a_job_and_beside_one(run, sandbox, space):
    put({f"{name}/gofer.toml": "" for name in ("alone", "job", "beside")})
    expected = await run(WORK, workspace=Path("alone"))
    job = jobs.Job(Command(WORK, Path("job"), sandbox=sandbox, space=space), space)
    await asyncio.to_thread(job.start, 60)
    await start(":", sandbox, space)
    beside = await run(WORK, workspace=Path("beside"), space=space)
    assert job.finished.text == beside.text == expected.text
    assert expected.text.startswith("b\n") and expected.text.endswith("A=2")


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
@pytest.mark.parametrize("name", [".env", ".gofer/prod.env", "conf/values"])
async def test_a_secret_that_is_set_aside_is_kept_from_commands_and_git(run, name, caplog):
    """Its edit falls within a foreground command, which could have made it."""
    put({name: "old", ".gitignore": f"/{name}\n"})
    user("git init -q" + ("; ln -s conf/values .env" if name == "conf/values" else ""))
    command = await begun(run, ":")
    put({name: SECRET, "go": ""})
    assert (await command).undone == [name] and Path(name).read_text() == "old"
    [copy] = [p for p in Path().rglob("*") if p.is_file() and SECRET in p.read_text()]
    assert str(copy) in caplog.text
    assert SECRET not in (await run("grep -r hunter .")).text
    user("git add -A")
    assert b"unapproved" not in subprocess.check_output(["git", "ls-files"])


@pytest.mark.parametrize("protected", ["a/gofer.toml", "a/.git/config", "a/b/.mcp.json"])
async def test_beside_a_job_files_leave_a_folder_that_cannot_move(run, sandbox, space, protected):
    put({protected: "", "a/file": ""})
    await start(":", sandbox, space)
    renames = "print rename(q(a/file), file), rename(file, q(a/back)), rename(a, moved)"
    assert (await run(f"perl -e '{renames}'", space=space)).text == "110"


async def test_a_job_copies_a_file_that_has_extended_attributes(sandbox, space):
    put({"a/file": "text"})
    try:
        os.setxattr("a/file", "user.origin", b"web")
    except OSError:
        pytest.skip("this disk has no extended attributes")
    line = "cp -a a b && " + python("import shutil; shutil.copytree('a', 'c')")
    job = jobs.Job(Command(f"{line} && cat [bc]/file", Path(), sandbox=sandbox, space=space), space)
    await asyncio.to_thread(job.start, 60)
    assert job.finished.text == "texttext"
