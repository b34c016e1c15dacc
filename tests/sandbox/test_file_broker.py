"""A background job's files are judged when it opens them, whatever the user has done meanwhile."""

import asyncio
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gofer import Agent, _sandbox
from gofer._sandbox import backends, jobs, process
from gofer.testing import ScriptedModel, call
from tests.sandbox.conftest import python, start
from tests.support.tools import ends, put, until

SECRET = "hunter2-in-a-file"


@pytest.fixture
def meanwhile(sandbox, space):
    """Start a job, let the user act, and only then let the job run its line. Gives the output."""

    async def act(change, line, **fields):
        line = f"touch began; until [ -e go ]; do sleep 0.02; done; {line}\necho the end"
        job = await start(line, sandbox, space, "began", **fields)
        subprocess.run(f"{change}; touch go", shell=True, check=True)
        await until(lambda: "the end" in job.output())
        return job.output()

    return act


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_job_cannot_read_a_secret_that_is_made_or_replaced(sandbox, space, read_only):
    put({"old/.env": "old", "new/plain": "", "conf/values": "old"})
    os.symlink("conf/values", "linked.env")
    names = "old/.env conf/values .env new/Prod.ENV new/.aws/credentials old/.env~ later/id_rsa"
    line = f"echo began; until [ -e go ]; do sleep 0.02; done; cat {names} plain; sleep 600"
    command = _sandbox.Command(line, Path.cwd(), read_only, sandbox=sandbox, space=space)
    await asyncio.to_thread((job := jobs.Job(command, space)).start, 0)
    await until(job.output)
    for name in names.split():
        put({f"{name}.draft": SECRET})
        os.replace(f"{name}.draft", name)
    put({"plain": "shown", "go": ""})
    await until(lambda: "shown" in job.output())
    assert SECRET not in job.output() and job.output().count("Permission denied") == 7


@pytest.mark.parametrize(
    "line",
    [
        "ln -s a/.env x; cat x",
        "cd a; cat /proc/self/cwd/.env",
        "mv a/.env x; cat x",
        "ln a/.env x; cat x",
        "mv a b; cat b/.env",
        "mv a $TMPDIR; cat $TMPDIR/a/.env",
        python("import os; print(open(f'/dev/fd/{os.open(\"a/.env\", os.O_PATH)}').read())"),
        python("import os; print(os.read(os.open('.env', 0, dir_fd=os.open('a', 0)), 99))"),
    ],
)
async def test_no_other_way_leads_to_a_new_secret(meanwhile, line):
    put({"a/plain": ""})
    output = await meanwhile(f"echo {SECRET} > a/.env", line)
    assert SECRET not in output and "Permission denied" in output


async def test_a_job_that_keeps_trying_never_gets_in_between(sandbox, space):
    code = """
import os
open("began", "w")
while not os.path.exists("done"):
    try:
        print(open("a/.env").read(), end="", flush=True)
    except OSError:
        pass
"""
    put({"a/.env": SECRET})
    job = await start(python(code), sandbox, space, "began")
    for _ in range(300):
        put({"a/.env.new": SECRET})
        os.replace("a/.env.new", "a/.env")
        await asyncio.sleep(0.001)
    put({"done": ""})
    await until(Path("ready").exists)
    assert job.output() == ""


@pytest.mark.parametrize("name", ["gofer.toml", ".git/config", "a/.env"])
@pytest.mark.parametrize("is_deleted", [False, True])
async def test_a_job_cannot_change_a_guarded_file_that_the_user_saved(meanwhile, name, is_deleted):
    put({name: "# old\n"})
    change = f"rm {name}" if is_deleted else f"echo '# saved' > draft; mv draft {name}"
    attempts = [
        f"echo bad >> {name}",
        python(f"import os; os.truncate({name!r}, 0)"),
        f"ln {name} other; echo bad > other; mv other {name}; ln other {name}",
        f"rm {name}; ln -s /dev/null {name}",
    ]
    await meanwhile(change, "; ".join(attempts))
    assert not os.path.lexists(name) if is_deleted else Path(name).read_text() == "# saved\n"


async def test_a_job_works_beside_a_secret_and_sees_what_the_user_saves(meanwhile):
    put({".env": SECRET, "app.py": "old"})
    line = "cat app.py; mkdir out; echo built > out/f; mv out dist; cat dist/f; rm -r dist"
    assert await meanwhile("echo new > x; mv x app.py", line) == "new\nbuilt\nthe end\n"


async def test_a_secret_that_was_asked_for_is_open_to_the_job(meanwhile):
    put({".env": "old", ".env.test": SECRET})
    output = await meanwhile("echo new > .env", "cat .env .env.test", may_read=[".env"])
    assert output.startswith("new\n") and SECRET not in output


async def test_a_tracked_secret_is_not_shown_to_a_job_that_runs_git(meanwhile):
    put({"a.env": "PORT=1"})
    subprocess.run("git init -q && git add -A", shell=True, check=True)
    assert SECRET not in await meanwhile(f"echo {SECRET} >> a.env", "git diff; cat a.env")


ORDINARY = r"""
umask 027; echo a > f; stat -c %a f; echo b >> f; cat f; : > f; wc -c < f
ln -s nowhere link; echo through > link; cat nowhere; ln f g; mv g h; rm h; cat h
mkdir d; cat d; echo > d; mv f missing/; rm -d d; (set -C; echo > f)
echo piped | cat /dev/stdin; cat <(echo substituted); echo error > /dev/stderr
ln -s /dev/stdin in; ln -s /dev/stdout out; echo linked | cat in > out | tr a-z A-Z; rm in out
ln -s /proc/self/fd/1 out; (echo linked > out) | tr a-z A-Z; ln -s loop loop; cat loop; echo > loop
mkfifo fifo; echo queued > fifo & cat fifo; wait
head -1 /proc/self/status; ln -s /proc/self/comm me; cat me; grep -c ' /proc ' /proc/mounts >&-
mkdir .env; echo venv > .env/f; cat .env/f; cp /bin/true new-program; ./new-program; echo $?
printf x > $'caf\xe9'; cat caf*; echo > $TMPDIR/t; mv $TMPDIR/t .; ls t
"""
IN_PYTHON = """
import multiprocessing, os, pty, tempfile
with multiprocessing.Pool(1) as pool: print(pool.apply(abs, [-1]))
ours, theirs = pty.openpty(); print(os.isatty(theirs))
with tempfile.TemporaryFile(dir=".") as file: print(open(f"/dev/fd/{file.fileno()}").read())
print(os.get_inheritable(os.open("f", os.O_RDONLY)))
try: os.open("link", os.O_NOFOLLOW)
except OSError as error: print(error)
"""


async def test_ordinary_work_goes_as_it_does_in_the_foreground(run, sandbox, space):
    line = ORDINARY + python(IN_PYTHON)
    put({"one/keep": "", "two/keep": ""})
    expected = await run(line, workspace=Path("one"))
    command = _sandbox.Command(line, Path("two"), sandbox=sandbox, space=space)
    await asyncio.to_thread((job := jobs.Job(command, space)).start, 60)
    assert job.finished.output == expected.output and expected.status == 0


async def test_a_job_can_run_a_program_that_it_has_just_written(meanwhile):
    """Linux refuses to while any process, the broker included, has the file open for writing."""
    code = """
import os
program = open("/bin/true", "rb").read()
for name in map(str, range(300)):
    os.write(file := os.open(name, os.O_CREAT | os.O_WRONLY), program)
    os.close(file)
    os.waitpid(os.posix_spawn(name, [name], {}), 0)
"""
    assert await meanwhile(":", python(code)) == "the end\n"


async def test_a_job_cannot_move_the_workspace_from_under_its_guard(sandbox, space, monkeypatch):
    put({"group/app/plain": ""})
    around = Path.cwd()
    monkeypatch.chdir("group/app")
    await start("mv ../../group ../../moved", sandbox, space, writable=[around])
    assert os.listdir(around) == ["group"]


@pytest.mark.parametrize("move", ["mv a old; mv -T b a", "rm a/.env; mv b a/.env", "mv b a/.aws"])
async def test_a_job_cannot_move_a_secret_to_where_one_was_asked_for(meanwhile, move):
    put({"a/.env": "", "a/.aws/config": "asked for", "b/plain": ""})
    line = f"cat a/.aws/config; {move}; cat a/.env a/.env/.env a/.aws/b/.env"
    output = await meanwhile(f"echo {SECRET} > b/.env", line, may_read=["a/.env", "a/.aws"])
    assert "asked for" in output and SECRET not in output


@pytest.mark.parametrize("line", ["cat a/.env", "mv a/.env plain", "ln a/.env plain"])
async def test_nor_can_another_command_do_it_for_the_job(meanwhile, line):
    put({"a/.env": "", "b/.env": SECRET})
    assert SECRET not in await meanwhile("mv a old; mv b a", line, may_read=["a/.env"])
    assert not Path("plain").exists()


@pytest.mark.parametrize("network", [False, True])
async def test_a_job_is_refused_a_listener_of_its_own(meanwhile, network):
    from gofer._sandbox import seccomp

    code = f"""
import ctypes, errno
ctypes.CDLL(None, use_errno=True).syscall({seccomp.numbers()["seccomp"]}, 1, 8, None)
print(errno.errorcode[ctypes.get_errno()])
"""
    assert await meanwhile(":", python(code), network=network) == "EACCES\nthe end\n"


@pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")
def test_a_call_fails_if_no_thread_can_start_and_the_next_is_answered(tmp_path):
    code = """
import os, socket, sys, threading
from gofer._sandbox import broker, launcher, seccomp

def no_thread(*_):
    raise RuntimeError("can't start new thread")

lists = "roots opened hidden broker_only tracked protected pinned around saved_in".split()
files = dict.fromkeys(lists, ()) | {"judges_all": True, "judges_opens": True}
settings = {"shared": ".", "rules": [], "writable": [], "files": files}
ours, theirs = socket.socketpair()
os.mkfifo("pipe")
if child := os.fork():
    listener = socket.recv_fds(ours, 1, 1)[1][0]
    calls = {number: name for name, number in seccomp.numbers().items()}
    serve = broker.Broker(listener, calls, settings).serve
    broker._thread.start_new_thread = no_thread
    threading.Thread(target=serve, daemon=True).start()
    os.waitpid(child, 0)
    os._exit(0)
launcher._call("prctl", launcher._SET_PDEATHSIG, 9, 0, 0, 0)
launcher._call("prctl", launcher._SET_NO_NEW_PRIVS, 1, 0, 0, 0)
socket.send_fds(theirs, [b"."], [seccomp.install(seccomp.on_opens())])
os.execvp("sh", ["sh", "-c", "cat pipe || echo answered > file; cat file"])
"""
    words = [sys.executable, "-c", code]
    assert subprocess.check_output(words, cwd=tmp_path, timeout=60) == b"answered\n"


async def test_a_job_cannot_reach_into_its_broker(meanwhile):
    code = "import os, sys; os.open(f'/proc/{sys.argv[1]}/fd/0', os.O_PATH)"
    line = f"{python(code)} $PPID; cat /proc/$PPID/comm; ls -l /proc/$PPID/fd/0"
    output = await meanwhile(":", line)
    assert "PermissionError" in output and "python" not in output and "->" not in output


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
@pytest.mark.parametrize("move", ["mv .env README", "ln -f .env README", "mv conf open"])
async def test_a_slow_start_gives_a_job_no_secret(run, sandbox, space, monkeypatch, move):
    """A command runs between the job's survey and its launch, and is still at work after it."""
    put({".env": SECRET, "README": "shown\n", "conf/values": SECRET})
    os.symlink("conf/values", "linked.env")
    launch, is_surveyed = process.Launch._start, []

    def late(self):
        if self.plan.lasts:
            self.words[:0] = ["sh", "-c", 'until [ -e moved ]; do sleep 0.02; done; exec "$@"', ""]
            is_surveyed.append(True)
        return launch(self)

    monkeypatch.setattr(process.Launch, "_start", late)
    job = asyncio.create_task(start("cat README open/values", sandbox, space))
    await until(lambda: is_surveyed)
    await run(f"{move}; touch moved; until [ -e ready ]; do sleep 0.02; done", space=space)
    await until((job := await job).output)
    assert "shown" in job.output() and SECRET not in job.output()


@pytest.mark.parametrize("run", ["landlock"], indirect=True)
async def test_a_command_may_still_give_its_own_file_a_secrets_name(run):
    put({"a/plain": ""})
    assert (await run("echo A=1 > a/draft && mv a/draft a/.env")).text == "[no output]"


async def test_where_no_broker_can_run_a_job_is_refused_and_a_command_is_not(sandbox):
    code = """
import pathlib, sys
from gofer import _sandbox
from gofer._sandbox import jobs, launcher, seccomp
launcher._call("prctl", launcher._SET_NO_NEW_PRIVS, 1, 0, 0, 0)
seccomp.install({"fsopen": [seccomp._ASK_BROKER]})  # as a container's runtime may
space = _sandbox.Space("taken", 0, lasting=False)
command = _sandbox.Command("touch a; mv a b; ls", pathlib.Path(), sandbox=sys.argv[1], space=space)
(job := jobs.Job(command, space)).start(60)
print(job.finished.text, __import__("asyncio").run(_sandbox.execute(command)).text)
"""
    output = subprocess.check_output([sys.executable, "-c", code, sandbox], text=True)
    assert "cannot guard a background job" in output and output.endswith("127] b\n")


async def test_a_sandbox_that_cannot_guard_a_job_asks_first(sandbox, monkeypatch):
    weaker = replace(backends._BACKENDS[sandbox], guards_jobs=False)
    monkeypatch.setitem(backends._BACKENDS, sandbox, weaker)
    model = ScriptedModel(call("bash", command="sleep 9", background=True))
    result = await Agent(model, tools=["bash"], config={"sandbox": sandbox}).run("Go.")
    assert "can read a secret file" in result.pending[0].question


async def test_a_job_under_a_misspelt_sandbox_fails_with_a_hint():
    model = ScriptedModel(call("bash", command="sleep 9", background=True), "Done.")
    agent = Agent(model, tools=["bash"], approval="auto", config={"sandbox": "landlok"})
    [end] = ends(await agent.run("Go."))
    assert end.outcome == "failed" and 'Did you mean "landlock"' in end.text


@pytest.mark.parametrize("run", ["landlock"], indirect=True)  # no mount covers the file
async def test_a_job_cannot_empty_a_secret_by_way_of_another_name(meanwhile):
    put({"a/.env": SECRET})
    await meanwhile("ln a/.env plain", python("import os; os.truncate('plain', 0)"))
    assert Path("a/.env").read_text() == SECRET


async def test_a_job_makes_a_pipe_only_under_a_plain_name(meanwhile):
    put({".git/hooks/keep": ""})
    line = "mkfifo .env.local .git/hooks/pre-push; umask 027; mkfifo plain; stat -c %A plain"
    assert "prw-r-----" in await meanwhile(":", line)
    assert not os.path.lexists(".env.local") and os.listdir(".git/hooks") == ["keep"]


async def test_an_open_that_creates_is_judged_even_if_it_asks_for_a_folder(meanwhile):
    """Before Linux 6.4, these flags made a regular file."""
    code = "import os; os.open('.env.local', os.O_CREAT | os.O_DIRECTORY)"
    assert "PermissionError" in await meanwhile(":", python(code))


async def test_a_protected_name_is_guarded_in_any_letter_case(meanwhile):
    """Some disks take these for the same files."""
    put({"api/gofer.toml": "# mine", "x/keep": ""})
    output = await meanwhile(":", "echo bad > api/GOFER.toml; mv x API")
    assert output.count("Permission denied") == 2
