"""git behaves in the sandbox as it does outside."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.tools import put

needs.program("git")
SECRET = "hunter2-in-a-file"


def sh(script, cwd=None):
    done = subprocess.run(script, shell=True, cwd=cwd, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def asked_for(done):
    return [n.partition(":")[2] for n in json.loads(re.search(r"needs=(\[.*?\])", done.text)[1])]


@pytest.fixture(autouse=True)
def repository(run, home):
    put({home / ".gitconfig": "[user]\nname = Dev\nemail = dev@example.com\n"})
    put({"a.txt": "a\n", "api/b.txt": "b\n"})
    sh("git init -qb main && git add -A && git commit -qm first")


async def test_global_ignores_aliases_and_includes_hold_and_tokens_stay_out(run, home):
    put(
        {
            home / "ignored": "*.local\n",
            home / "work": '[alias]\nhi = "!echo \\"a b\\""',
            "x.local": "",
        }
    )
    sh("git config --global core.excludesFile '~/ignored'")
    sh(f"git config --global 'includeIf.gitdir:{Path.cwd()}/.path' '~/work'")
    for key in ("github.token", "http.extraHeader", "credential.helper", "alias.token"):
        sh(f"git config --global {key} {SECRET}")
    sh(f"git config --global url.https://me:{SECRET}@example.com/.insteadOf ex:")
    assert (await run("git status --short; git hi")).text == "a b"
    assert SECRET not in (await run("git config --list; cat ~/.gitconfig")).text


@pytest.mark.parametrize("scope", ["--global", "--local"])
async def test_a_hook_outside_the_repository_still_refuses_a_commit(run, home, scope):
    put({home / "hooks/pre-commit": "#!/bin/sh\necho refused; exit 1", "a.txt": "new"})
    (home / "hooks/pre-commit").chmod(0o755)
    sh(f"git config {scope} core.hooksPath {home}/hooks")
    assert "refused" in (await run("git commit -am second")).output
    assert sh("git rev-list --count HEAD") == "1"


async def test_a_hooks_folder_that_cannot_exist_stops_no_command(run, home):
    sh(f"git config core.hooksPath /{'a' * 300}")
    assert (await run("echo ran")).text == "ran"


async def test_from_a_subfolder_git_commits_and_the_rest_stays_guarded(run):
    put({"api/b.txt": "new\n", ".env": SECRET, "web/.env.local": SECRET})
    done = await run("git commit -qam second && git show --stat --format=", workspace=Path("api"))
    assert "api/b.txt" in done.output and "a.txt" not in done.output
    script = "cat ../.env ../web/.env.local; echo x > ../a.txt; echo x > ../.git/hooks/pre-push"
    done = await run(f"{script}; git config core.pager x", workspace=Path("api"))
    assert SECRET not in done.output and Path("a.txt").read_text() == "a\n"
    assert not Path(".git/hooks/pre-push").exists() and "pager" not in sh("cat .git/config")


async def test_in_a_worktree_git_commits_and_prunes_no_other(run, tmp_path):
    sh("git worktree add -q ../one && git worktree add -q ../two")
    script = "echo new > a.txt && git commit -qam second && git worktree prune"
    assert (await run(script, workspace=tmp_path / "one")).text == "[no output]"
    assert sh("git rev-list --count one") == "2" and sh("git status -s", tmp_path / "two") == ""
    await run(f"echo x > '{Path.cwd()}/.git/hooks/pre-push'", workspace=tmp_path / "one")
    assert not Path(".git/hooks/pre-push").exists()


async def test_a_git_file_that_names_a_strangers_repository_opens_nothing(run, tmp_path):
    put({tmp_path / "other/.git": f"gitdir: {Path.cwd()}/.git\n"})
    assert (await run("git log", workspace=tmp_path / "other")).status


async def test_a_repository_of_dotfiles_does_not_open_the_home_folder(run, home):
    put({home / "diary": SECRET, home / "project/f": ""})
    sh("git init -q", home)
    assert SECRET not in (await run(f"cat {home}/diary", workspace=home / "project")).output


async def test_a_new_worktree_works_and_can_be_removed(run):
    assert not (await run("git worktree add -q .worktrees/fix -b fix")).undone
    assert sh("git branch --show-current", ".worktrees/fix") == "fix"
    refused = await run("git worktree remove .worktrees/fix")
    assert sh("git status --short", ".worktrees/fix") == ""
    done = await run("git worktree remove .worktrees/fix", may_write=asked_for(refused))
    assert done.text == "[no output]" and not os.path.exists(".worktrees/fix")


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("git checkout -q feat", ".claude/skills/x/SKILL.md"),
        ("git switch -q -", "gofer.toml"),
        ("git -C . merge -q feat", "gofer.toml"),
        ("sh -c 'git reset -q --hard feat'", "sub/.mcp.json"),
        ("git cherry-pick feat", "gofer.toml"),
        ("git pull -q --ff-only . feat", "gofer.toml"),
    ],
)
@pytest.mark.parametrize("exists", [True, False])
async def test_a_checkout_is_done_whole_or_not_at_all(run, command, path, exists):
    if exists:
        put({path: "old"})
        sh("git add -A && git commit -qm old")
    put({path: "new", "a.txt": "new"})
    sh("git checkout -qb feat && git add -A && git commit -qm new && git checkout -q main")
    refused = await run(command)
    assert refused.status and sh("git status -s") == "" and Path("a.txt").read_text() == "a\n"
    assert (await run(command, may_write=asked_for(refused))).status == 0
    assert sh("git status -s") == "" and Path(path).read_text() == "new"


async def test_a_checkout_from_a_subfolder_asks_for_the_whole_repository(run):
    sh("git checkout -qb feat && echo new | tee a.txt api/b.txt && git commit -qam new")
    refused = await run("git checkout -q main", workspace=Path("api"))
    assert asked_for(refused) == [str(Path.cwd())] and sh("git status -s") == ""
    await run("git checkout -q main", workspace=Path("api"), may_write=asked_for(refused))
    assert sh("git status -sb") == "## main"


async def test_what_leaves_protected_files_alone_is_not_refused(run):
    put({"gofer.toml": "old"})
    sh("git add -A && git commit -qm settings")
    put({"gofer.toml": "the user's edit", "a.txt": "new"})
    done = await run("git checkout -qb feat && git restore a.txt && git reset -q && git stash list")
    assert done.text == "[no output]"
    assert asked_for(await run("git stash")) == [os.path.abspath("gofer.toml")]


@pytest.mark.parametrize("command", ["git switch -q feat", "git checkout -q -b feat origin/feat"])
async def test_a_checkout_that_would_fail_to_track_its_branch_is_not_begun(run, command):
    sh("git checkout -qb feat && echo new > a.txt && git commit -qam new && git checkout -q main")
    sh("git remote add origin . && git fetch -q && git branch -qD feat")
    refused = await run(command)
    assert sh("git status -sb") == "## main"
    await run(command, may_write=asked_for(refused))
    assert sh("git status -sb") == "## feat...origin/feat"


async def test_an_untracked_folder_of_a_checkout_does_not_open_the_rest(run):
    put({"users/ann/note": "mine", "users/bob/note": SECRET})
    done = await run("cat note ../bob/note; touch ../../.git/x", workspace=Path("users/ann"))
    assert "mine" in done.output and SECRET not in done.output and not Path(".git/x").exists()


async def test_a_branch_is_not_half_renamed(run):
    done = await run("git branch -m trunk")
    assert sh("git branch --show-current") == "main"
    assert (await run("git branch -m trunk", may_write=asked_for(done))).status == 0
    done = await run("git branch old; git branch -d old")
    assert "Deleted" in done.text and "needs=" not in done.text


async def test_adding_a_secret_file_that_is_not_ignored_says_how_to_leave_it_out(run):
    put({".env": SECRET})
    assert "':!.env'" in (await run("git add -A")).text
