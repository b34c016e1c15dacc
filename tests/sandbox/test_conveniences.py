"""What a command gets for convenience gives it no secret, and no change that nobody agreed to."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gofer import Agent, Session
from gofer.testing import ScriptedModel, call
from tests.support.tools import ends, put

PRIVATE = "not-for-the-agent"


@pytest.mark.parametrize("variable", ["NODE_EXTRA_CA_CERTS", "PIP_FIND_LINKS"])
async def test_a_path_in_the_users_settings_cannot_be_pointed_elsewhere(
    run, home, monkeypatch, variable
):
    put({home / "diary": PRIVATE})
    monkeypatch.setenv(variable, os.path.abspath("named"))
    await run(f"ln -s {home}/diary named")
    assert PRIVATE not in (await run("cat named")).output


async def test_settings_that_are_links_into_the_workspace_open_nothing(run, home):
    put({home / "diary": PRIVATE, "npmrc": "", "gitconfig": ""})
    (home / ".npmrc").symlink_to(Path.cwd() / "npmrc")
    (home / ".gitconfig").symlink_to(Path.cwd() / "gitconfig")
    await run(f"ln -sf {home}/diary npmrc; git config -f gitconfig core.excludesFile {home}/diary")
    done = await run(f"cat ~/.npmrc {home}/diary; git config -f gitconfig core.excludesFile")
    assert PRIVATE not in done.output and done.output.endswith("diary\n")


async def test_a_command_that_only_looks_changes_no_mode_or_time_and_ends_no_program(run, home):
    put({"inside": "", home / "outside": ""})
    files = Path("inside"), home / "outside"
    before = [file.stat().st_ctime_ns for file in files]
    names = f"inside {home}/outside"
    attributes = "import os, sys; os.setxattr(sys.argv[1], 'user.x', b'')"
    line = f"chmod 777 {names}; touch -c {names}; chown $(id -u) {names}; "
    line += f'{os.path.realpath(sys.executable)} -c "{attributes}" inside'
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        await run(f"{line}; kill {other.pid}", read_only=True, only_looks=True)
    assert [file.stat().st_ctime_ns for file in files] == before and other.returncode == 0


async def test_a_script_that_is_given_a_secret_shares_no_temporary_folder(run, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-token-for-the-shop")
    head = "---\ndescription: Shops.\nrequires:\n  env: [SHOP_TOKEN]\n---\n"
    script = 'cat "$TMPDIR/planted"; echo ${#SHOP_TOKEN} | tee "$TMPDIR/login"'
    put({"skills/shop/SKILL.md": head, "skills/shop/scripts/buy.sh": script})
    model = ScriptedModel(
        call("bash", command=f"echo {PRIVATE} > $TMPDIR/planted"),
        call("skill_script", name="shop", script="scripts/buy.sh"),
        call("bash", command="ls $TMPDIR"),
        "Done.",
    )
    config = {"sandbox": run.keywords["sandbox"]}
    agent = Agent(model, tools=["bash"], skills=["./skills"], config=config)
    _, script, listing = (end.text for end in ends(await Session(agent).run("Go.")))
    assert script.endswith("20") and PRIVATE not in script
    assert "planted" in listing and "login" not in listing


@pytest.mark.parametrize("requires", ["", "requires:\n  env: [SHOP_TOKEN]\n"])
async def test_auto_asks_about_a_script_only_if_it_is_given_a_secret(run, monkeypatch, requires):
    monkeypatch.setenv("SHOP_TOKEN", "a-token-for-the-shop")
    put({"skills/shop/SKILL.md": f"---\ndescription: Shops.\n{requires}---\n"})
    put({"skills/shop/buy.sh": "touch bought"})
    model = ScriptedModel(call("skill_script", name="shop", script="buy.sh"), "Done.")
    result = await Agent(model, skills=["./skills"], approval="auto").run("Go.")
    assert bool(result.pending) == bool(requires) != Path("bought").exists()
