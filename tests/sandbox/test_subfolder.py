"""From a subfolder, a command sees no more of its repository than git and the user's tools need."""

import asyncio
import os
import subprocess
from functools import partial
from pathlib import Path

import pytest

from gofer._sandbox import plan
from tests.sandbox.conftest import start
from tests.support import needs
from tests.support.tools import put, until

needs.program("git")
PRIVATE = "not-for-the-agent"
CLOSED = ["notes.txt", "web/draft.js", "web/dump.local", "web/dist/app.js", "data/deep/users.csv"]
READ_ALL = f"cd ..; cat {' '.join(CLOSED)}; grep -rs not-for . --exclude-dir=.git"


def sh(script):
    return subprocess.check_output(script, shell=True, text=True).strip()


@pytest.fixture(params=["few", "too many to cover"])
def in_api(request, run, home, monkeypatch):
    """Runs a command in api/, which is also the current folder."""
    if request.param != "few":
        monkeypatch.setattr(plan, "_MAX_COVERED", 1)
    put({home / ".gitconfig": "[user]\nname = Dev\nemail = dev@example.com\n"})
    ignored = "*.local\ndist\nnode_modules\n.venv\n"
    put({".gitignore": ignored, "api/a.py": "old\n", "web/index.js": "tracked\n"})
    sh("git init -qb main && git add -A && git commit -qm first")
    put(dict.fromkeys(CLOSED, PRIVATE))
    monkeypatch.chdir("api")
    return partial(run, workspace=Path.cwd())


async def test_untracked_and_ignored_files_are_closed(in_api):
    os.symlink("web/dump.local", "../link")
    put({"own.local": "mine\n"})
    output = (await in_api(f"cat own.local ../web/index.js ../link; {READ_ALL}")).output
    assert output.startswith("mine\ntracked\n") and PRIVATE not in output


async def test_git_sees_the_tracked_files_as_they_are(in_api):
    put({"a.py": "new\n", "b.py": "", "../web/index.js": "changed\n"})
    done = await in_api("git status -s -uno && git diff ../web && git add . && git commit -qm 2nd")
    assert done.text.startswith(" M a.py\n M ../web/index.js\ndiff") and done.status == 0
    assert sh("git show --name-only --format=") == "api/a.py\napi/b.py"


@pytest.mark.parametrize("ignores", [".config/git/ignore", "named"])
async def test_git_adds_everything_but_what_is_closed_or_ignored(in_api, home, ignores):
    put({"b.py": "", "b.tmp": "", "../[a] *b ": PRIVATE, home / ignores: "*.tmp"})
    sh("git config --global core.excludesFile '~/named'" if ignores == "named" else ":")
    assert (await in_api("git add -A; git status -s")).text == "A  b.py"
    other = "cd $TMPDIR; git init -q; touch notes.txt; git status -s notes.txt"
    assert (await in_api(other)).text == "?? notes.txt"


async def test_git_works_on_a_tracked_file_with_a_secrets_name(in_api):
    put({"conf/.env.test": "PORT=1\n", "../web/.env.test": "PORT=2\n"})
    sh("git add conf ../web/.env.test && git commit -qm second; touch conf/.env.test ../web/.env.*")
    put({"a.py": "new\n"})
    assert (await in_api("git add -A && git status -s")).text == "M  a.py"


async def test_a_tracked_secrets_name_opens_no_other_secret(in_api):
    put({"a/.env": "PORT=1\n"})
    sh("git add a && git commit -qm second")
    put({"b/.env": PRIVATE})
    output = (await in_api("git status -s; mv a old; mv -T b a; cat a/.env")).output
    assert PRIVATE not in output


async def test_a_command_makes_a_secret_file_or_hears_what_to_ask_for(in_api):
    done = await in_api("cp a.py .env.local")
    if done.status:
        top = os.path.abspath("..")
        assert f'needs=["read:{top}"]' in done.text
        await in_api("cp a.py .env.local", may_read=[top])
    assert Path(".env.local").exists()


async def test_a_secret_beside_the_workspace_is_called_one(in_api):
    put({"../.env": PRIVATE})
    assert "may hold secrets" in (await in_api("cat ../.env")).text


async def test_what_tools_look_for_above_their_folder_is_open(in_api):
    names = ["node_modules/x/index.js", ".venv/pyvenv.cfg", ".python-version", "tsconfig.json"]
    put({f"../{name}": "found " for name in names})
    put({"../.husky/_/pre-commit": "#!/bin/sh\necho refused; exit 1", "a.py": "new"})
    sh("chmod +x ../.husky/_/pre-commit; git config core.hooksPath .husky/_")
    done = await in_api(f"cd ..; cat {' '.join(names)}; git commit -qam second")
    assert done.output == "found " * 4 + "refused\n"


async def test_a_link_in_the_place_of_the_hooks_opens_nothing(in_api):
    sh("git config core.hooksPath api/hooks; ln -s ../web hooks")
    assert PRIVATE not in (await in_api(READ_ALL)).output


@pytest.mark.parametrize(("name", "place"), [("web/dist/app.js", "web/dist"), ("notes.txt",) * 2])
async def test_a_closed_file_is_opened_on_request(in_api, name, place):
    place = os.path.abspath(f"../{place}")
    assert f'needs=["read:{place}"]' in (await in_api(f"cat ../{name}")).text
    output = (await in_api(f"cat ../{name} ../web/draft.js", may_read=[place])).output
    assert output.count(PRIVATE) == 1


async def test_a_closed_folder_does_not_pass_for_an_empty_one(in_api):
    assert (await in_api("ls ../web/dist")).text in ("app.js", "closed-by-the-sandbox")
    assert "read:PATH" in (await in_api("echo \"Cannot find module 'web'\"; false")).text


async def test_an_added_folder_is_open(in_api):
    done = await in_api("cat ../web/draft.js ../notes.txt", may_write=[os.path.abspath("../web")])
    assert done.output.count(PRIVATE) == 1
    assert (await in_api("cat ../notes.txt", may_write=[os.path.abspath("..")])).text == PRIVATE


LIST_IT = "git -C .. update-index --add --cacheinfo 100644,$(git rev-parse HEAD:./a.py),notes.txt"


async def test_listing_a_file_in_the_index_does_not_open_it(in_api):
    assert (await in_api(f"{LIST_IT} && git commit -qm listed")).status == 0
    for _ in range(2):
        assert PRIVATE not in (await in_api("cat ../notes.txt")).output
    assert "notes.txt is closed" in (await in_api("git commit -qam all")).text
    sh("git add ../web/draft.js; echo edited > ../web/draft.js")
    assert (await in_api("cat ../web/draft.js")).text == "edited"
    sh("git add ../notes.txt")  # now the user means it
    assert (await in_api("cat ../notes.txt")).text == PRIVATE


async def test_nor_does_it_for_a_command_that_runs_at_the_same_time(in_api):
    line = f"{LIST_IT}; touch listed; until [ -e go ]; do sleep 0.02; done"
    first = asyncio.create_task(in_api(line))
    await until(Path("listed").exists)
    for _ in range(2):
        assert PRIVATE not in (await in_api("cat ../notes.txt")).output
    put({"go": ""})
    await first


async def test_a_file_that_the_user_adds_between_commands_is_open(in_api):
    await in_api("true")
    sh("git add ../web/draft.js; echo edited > ../web/draft.js")
    assert (await in_api("cat ../web/draft.js")).text == "edited"


async def test_a_job_cannot_read_what_the_user_puts_there_later(in_api, sandbox, space):
    line = "touch began; until [ -e go ]; do sleep 0.02; done; cat ../web/later ../notes.txt"
    job = await start(f"{line} ../web/index.js", sandbox, space, "began")
    sh(f"cd ..; echo {PRIVATE} | tee web/later x; mv x notes.txt")
    sh("cd ..; echo saved > x; mv x web/index.js; touch api/go")
    await until(lambda: "saved" in job.output())
    assert PRIVATE not in job.output()


async def test_submodules_and_work_trees_in_the_repository_stay_whole(in_api, tmp_path):
    put({tmp_path / "lib/f": "in lib\n"})
    sh(f"cd {tmp_path}/lib && git init -q && git add -A && git commit -qm first")
    sh(f"cd .. && git -c protocol.file.allow=always submodule -q add {tmp_path}/lib")
    sh("git commit -qm lib && git worktree add -q ../.worktrees/fix")
    put({"../lib/draft": PRIVATE, "../.worktrees/fix/draft": PRIVATE})
    done = await in_api("git worktree prune; git status -s -uno; cat ../lib/* ../.worktrees/*/d*")
    assert "in lib" in done.output and PRIVATE not in done.output and " M " not in done.output
    assert sh("git -C ../.worktrees/fix branch --show-current") == "fix"
