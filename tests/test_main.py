import subprocess
from pathlib import Path

import pytest

from gofer import Message, Reply
from tests.support import needs
from tests.support.command import GOFER, gofer


def test_python_dash_m_imports_nothing_from_the_working_directory():
    Path("click.py").write_text("open('ran', 'w')")
    assert gofer("--help").returncode == 0
    assert not Path("ran").exists()


def test_a_full_disk_under_standard_output_is_an_error_of_one_line():
    if not Path("/dev/full").exists():
        needs.lacking("there is no /dev/full")
    with open("/dev/full", "w") as full:
        done = subprocess.run([*GOFER, "list"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "gofer: [Errno 28] No space left on device\n")


@pytest.mark.parametrize(
    ("step", "why"), [(Reply(Message.assistant("No."), "refusal"), "refused"), (" ", "empty")]
)
def test_a_refusal_or_an_empty_answer_is_no_success(vendors, step, why):
    vendors.script(step)
    done = gofer("run", "Review this", "--model", "claude-sonnet-4-5")
    assert done.returncode == 1
    assert why in done.stderr
