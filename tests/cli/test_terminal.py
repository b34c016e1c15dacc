"""The command on a real pseudo-terminal, read through a terminal emulator."""

import subprocess
import sys
from pathlib import Path

from gofer.testing import call
from tests.support.command import GOFER
from tests.support.vendors import HttpError, Stall
from tests.support.waiting import until


def test_run_streams_the_answer_before_it_is_whole(vendors, terminal):
    vendors.script(Stall("Half \x1b[2J an answer"))
    screen = terminal("run", "Hi")
    screen.see("Half \\x1b[2J an answer")
    screen.child.sendintr()
    assert screen.status() == 130


def test_run_asks_with_a_diff_and_takes_no_edit_and_always(vendors, terminal):
    Path("a.txt").write_text("old\n")
    Path("editor.py").write_text(
        "import pathlib, sys\nfile = pathlib.Path(sys.argv[1])\n"
        "file.write_text(file.read_text().replace('second', 'edited'))"
    )
    changes = [("a.txt", "first"), ("a.txt", "second"), ("b.txt", "b"), ("c.txt", "c")]
    vendors.script(*(call("write", path=path, content=text) for path, text in changes), "Done.")
    screen = terminal("run", "Write", VISUAL=f"{sys.executable} editor.py")
    for shown, keys in (("+first", "n not that\r"), ("+second", "e\r"), ("+b", "a\r")):
        screen.see(shown)
        screen.type(keys, after="[e]dit:")
    assert screen.status() == 0 and "-old" in screen.text and screen.text.count("Done.") == 1
    assert "not that" in vendors.requests[1].results[0]
    assert [Path(f"{name}.txt").read_text() for name in "abc"] == ["edited", "b", "c"]


def test_chat_renders_markdown_asks_undoes_and_keeps_history(vendors, terminal):
    answer = "It is **bold**.\n\n```python\nx = 1\n\ny = 2\n```\n\n- last"
    vendors.script(answer, call("write", path="a.txt", content="new"), "Written.", "Again.")
    screen = terminal("chat")
    screen.type("one\\\rtwo\x1b\rthree\r")
    screen.see("[done] 1 turn")
    assert vendors.requests[0].prompt == "one\ntwo\nthree"
    assert screen.text.count("It is bold.") == screen.text.count("y = 2") == 1
    assert "```" not in screen.text
    screen.type("Write it\r")
    screen.type("y\r", after="[e]dit:")
    screen.see("Written.")
    assert Path("a.txt").exists() and "+new" in screen.text
    screen.type("/undo\r")
    until(lambda: not Path("a.txt").exists())
    screen.type("/status\r")
    screen.see("tokens in")
    screen.type("/new\r")
    screen.type("\x1b[A" * 4)
    screen.type("\r", after="> Write it")
    screen.see("Again.")
    assert vendors.requests[-1].texts == [("user", "Write it")]
    screen.type("\x04")
    assert screen.status() == 0


def test_chat_outlives_ctrl_c_a_failure_and_a_wrong_command(vendors, terminal):
    vendors.script(Stall("Half an answer"), HttpError(401, "Bad key."), "Whole.")
    screen = terminal("chat")
    screen.type("Hi\r")
    screen.see("Half an answer")
    screen.child.sendintr()
    screen.type("/resume\r")
    screen.see("Bad key.")
    assert screen.text.count("Half an answer") == screen.text.count("No model was named") == 1
    screen.type("/stats\r")
    screen.see('Did you mean "/status"?')
    screen.type("/model gpt-5\r")
    screen.type("Go on\r")
    screen.see("Whole.")
    assert vendors.requests[-1].model == "gpt-5" and "Traceback" not in screen.text


def test_chat_shows_what_looks_like_html(terminal, vendors):
    vendors.script("Use List<String>.\n\n<details>\nfolded words\n</details>")
    chat = terminal("chat")
    chat.type("Hi\r")
    chat.see("folded words")
    assert "List<String>" in chat.text


def test_run_asks_again_after_an_edit_that_does_not_fit(vendors, terminal):
    Path("editor.py").write_text("import pathlib, sys\npathlib.Path(sys.argv[1]).write_text('{}')")
    vendors.script(call("write", path="a.txt", content="a"), "Done")
    editor = f"{sys.executable} editor.py"
    screen = terminal("run", "Go", EDITOR=editor, VISUAL=editor)
    screen.type("e\r", after="[e]dit:")
    screen.see("Bad arguments for write")
    screen.type("y\r", after="[e]dit:")
    assert screen.status() == 0 and Path("a.txt").read_text() == "a"


def test_a_command_that_loads_code_works_with_its_output_closed():
    done = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *GOFER, "tool", "list"], check=False)
    assert done.returncode == 0
