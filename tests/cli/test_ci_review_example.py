import os
import subprocess
import sys
from pathlib import Path

import pytest

from gofer import Message, Reply, Usage
from gofer.testing import call
from tests.support import needs
from tests.support.vendors import KEY, HttpError, Stall


def git(*words):
    who = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    return subprocess.check_output([needs.program("git"), *who, *words], text=True)


@pytest.fixture(autouse=True)
def branch():
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Begin")
    Path("a.py").write_text("x = 1\n")
    git("add", ".")
    git("commit", "-qm", "Change")


def review(base="HEAD~", **env):
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = [needs.program("bash"), needs.ROOT / "examples" / "ci_review.sh", base]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=90)
    assert KEY not in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert git("status", "--porcelain", "--ignored") == ""
    return done


def test_an_approval_passes_and_the_checkout_stays_as_it_is(vendors):
    vendors.script(call("bash", command="echo 2 > a.py; touch b"), f"**Approve**\n::error::{KEY}")
    done = review()
    assert (done.returncode, done.stdout) == (0, "| **Approve**\n| ::error::[secret]\n")
    assert "+x = 1" in vendors.requests[0].prompt


@pytest.mark.parametrize("step", ["request changes", "", HttpError(401, f"Bad key {KEY}")])
def test_anything_but_an_approval_fails(vendors, step):
    vendors.script(step, repeat=True)
    assert review().returncode == 1


def test_the_spending_cap_ends_it(vendors):
    dear = Reply(Message.assistant(call("read", path="a.py")), "tool_calls", Usage(10**6, 1))
    vendors.script(dear, "approve")
    assert (review().returncode, len(vendors.requests)) == (4, 1)


def test_a_model_that_stalls_does_not_hang_it(vendors):
    vendors.script(Stall("approve"))
    assert review(MAX_SECONDS="0.5").returncode == 4


@pytest.mark.parametrize("base", ["HEAD", "no-such-branch"])
def test_no_diff_is_no_approval(vendors, base):
    assert review(base).returncode != 0 and vendors.requests == []
