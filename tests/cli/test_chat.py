"""What `gofer chat` offers beyond a message and its answer."""

import json
import subprocess
from pathlib import Path

import pytest

from gofer.testing import call
from tests.support import needs
from tests.support.command import gofer
from tests.support.tools import put
from tests.support.vendors import Stall

WAITS = '''
import os, time
from gofer import tool

@tool(effect="read")
def slow() -> str:
    """Wait for the file go."""
    while not os.path.exists("go"):
        time.sleep(0.02)
    return "went"
'''


def test_a_first_message_files_and_the_persons_own_command(vendors, terminal):
    put({"notes.txt": "heron", ".env": "A=hunter2", "my plan.md": "egret"})
    vendors.script("One.", "Two.")
    chat = terminal("chat", 'See @notes.txt, @"my plan.md", @.env and @property or a@b.c')
    chat.see("One.")
    sent = str(vendors.requests[0].texts)
    assert "heron" in sent and "egret" in sent and "hunter2" not in sent
    assert "Not attached: .env may hold secrets" in chat.text
    chat.type("!echo out$((6*7)); exit 3\r")
    chat.see("[exit status 3]")
    chat.type("Why? @not\t")
    chat.type("\r", after="@notes.txt")
    chat.see("Two.")
    sent = str(vendors.requests[1].texts[-3:])
    assert all(part in sent for part in ("out42", "exit status 3", "heron"))


@pytest.mark.parametrize("name", ["the-reviwer", "envoy", "bug-fixer"])
def test_a_misspelt_agent_is_no_message(vendors, terminal, name):
    chat = terminal("chat", name)
    assert chat.status() == 2 and f'Unknown agent "{name}"' in chat.text


def test_a_line_queued_during_a_stopped_command_waits_at_the_prompt(vendors, terminal):
    vendors.script(call("bash", command="touch began; sleep 600"), "Done.")
    chat = terminal("chat", "--mode", "full_access", "Go")
    chat.see("sleep 600")
    chat.child.send("be quick\r")
    chat.see("(queued) be quick")
    chat.child.send("\x1b")
    chat.see("Interrupted")
    chat.type(" please\r", after="> be quick")
    chat.see("Done.")
    assert vendors.requests[-1].prompt.endswith("be quick please")


def test_esc_stops_a_turn_and_what_was_typed_waits_at_the_prompt(vendors, terminal):
    vendors.script(Stall("Half an answer"), "Whole.")
    chat = terminal("chat", "Hi")
    chat.see("Half an answer")
    chat.child.send("\x1b[Dshorterr\x7f")
    chat.see("> shorter")
    assert "Interrupted" not in chat.text
    chat.child.send("\x1b")
    chat.see("Interrupted")
    chat.type(" please\r", after="> shorter")
    chat.see("Whole.")
    assert vendors.requests[-1].prompt.endswith("shorter please")


def test_a_line_typed_during_a_call_answers_no_question_and_reaches_the_model(vendors, terminal):
    put({".gofer/tools/slow.py": WAITS})
    vendors.script([call("slow"), call("write", path="a", content="a")], "Done.")
    chat = terminal("chat", "--trust", "Go")
    chat.see("slow()")
    chat.child.send("y\rand keep the")
    chat.see("> and keep the")
    Path("go").touch()
    chat.type("API as it is\r", after="[e]dit:")
    chat.see("kept as your next message")
    assert not Path("a").exists()
    chat.type("y\r", after="[e]dit:")
    chat.see("Done.")
    said = "\n".join(text for role, text in vendors.requests[1].texts if role == "user")
    assert Path("a").exists() and "and keep the" in said and "API as it is" in said


def test_diffs_show_where_nobody_is_asked_and_a_failed_command_looks_failed(vendors, terminal):
    put({"a.txt": "old\n"})
    subprocess.run(["git", "init", "-q"], check=True)
    failing = "seq 100; echo broken$((6*7)); exit 7"
    edit = call("edit", path="a.txt", old_text="old", new_text="new")
    vendors.script(edit, call("bash", command=failing), "Done.")
    chat = terminal("chat", "--mode", "full_access", "Go")
    chat.see("Done.")
    assert all(text in chat.text for text in ("-old", "+new", "[fail] exit status 7", "broken42"))
    chat.type("/diff\r")
    chat.see("+++ b/a.txt")


def test_a_skill_is_a_command_with_arguments(vendors, terminal):
    front = "---\ndescription: Fixes.\ndisable-model-invocation: true\n---\n"
    put({".claude/skills/fix-it/SKILL.md": f"{front}Fix $1 for $1.50: $ARGUMENTS"})
    put({".claude/skills/fix-it/more.md": "The details."})
    vendors.script(call("skill", name="fix-it", file="more.md"), "Done.")
    chat = terminal("chat")
    chat.type("/fix-it 12 quickly\r")
    chat.see("Done.")
    assert "Fix 12 for $1.50: 12 quickly" in vendors.requests[0].prompt
    assert vendors.requests[1].results == ["The details."]


def test_continue_shows_the_history_and_the_turn_limit_offers_to_go_on(vendors, terminal):
    vendors.script("Hello, Ada.", call("glob", pattern="*"), "Finished.")
    assert gofer("run", "I am Ada.").returncode == 0
    chat = terminal("chat", "--continue", "--max-turns", "1")
    chat.type("Look\r")
    assert "> I am Ada.\nHello, Ada." in chat.text
    chat.type("\r", after="Go on? [Y/n]:")
    chat.see("Finished.")


def test_added_folders_last_for_the_session(vendors, tmp_path):
    put({"work/a": "", "lib/b": "heron"})
    vendors.script("One.", call("read", path="../lib/b"), "Two.")
    gofer("run", "Hi", "--add-dir", "../lib", cwd="work")
    gofer("run", "Read", "--continue", cwd="work")
    assert vendors.requests[2].results == ["heron"]
    assert gofer("run", "Hi", "--add-dir", "nowhere").returncode == 2


def test_a_commands_prefix_is_remembered_for_this_project_until_it_is_forgotten(vendors, terminal):
    def status_of(command, cwd="."):
        vendors.script(call("bash", command=command), "Done.")
        return gofer("run", "Go", cwd=cwd).returncode

    Path("other").mkdir()
    vendors.script(call("bash", command="touch a"), call("bash", command="touch b"), "Done.")
    chat = terminal("chat", "Go")
    chat.type("2\r", after="[e]dit:")
    chat.type("y\r", after="[y/N]:")
    chat.see("[done]")
    assert Path("b").exists()
    assert (status_of("touch c"), status_of("mkdir d"), status_of("touch e", "other")) == (0, 3, 3)
    chat.type("/forget\r")
    chat.type("/status\r")
    chat.see("tokens in")
    assert status_of("touch f") == 3 and "Allowed in" not in chat.text


def test_auto_is_offered_at_a_question_and_mode_takes_it_back(vendors, terminal):
    writes = [call("write", path=name, content="x") for name in "abc"]
    vendors.script(*writes[:2], "Done.", writes[2], "Again.")
    chat = terminal("chat", "Go")
    chat.type("auto\r", after="[e]dit:")
    chat.type("\r", after="[y/N]:")
    chat.type("/status\r")
    chat.see(", auto, session")
    chat.type("/mode ask_before_changes\r")
    chat.type("More\r")
    chat.type("auto\r", after="[e]dit:")
    assert Path("b").exists() and not Path("c").exists()
    chat.type("y\r", after="[y/N]:")
    chat.see("Again.")
    for flags, status in (((), 0), (("--mode", "ask_before_changes"), 3)):
        vendors.script(writes[0], "Done.")
        assert gofer("run", "Go", "-s", f"s{status}", *flags).returncode == status
    vendors.script(writes[1], "Done.")
    assert gofer("approve", "s3", "--grant", "mode=auto").returncode == 0


def test_an_mcp_servers_prompt_is_a_command(vendors, terminal):
    server = {"command": needs.program("mcp-server-everything")}
    put({".mcp.json": json.dumps({"mcpServers": {"all": server}})})
    vendors.script("Sunny.")
    chat = terminal("chat", "--trust")
    chat.type("/all:args-prompt\r")
    chat.see("CITY is missing")
    chat.type("/all:args-prompt Lyon\r")
    chat.see("Sunny.")
    assert "Lyon" in vendors.requests[0].prompt


def test_a_warning_during_a_turn_has_a_line_of_its_own(vendors, terminal):
    warns = "import logging" + WAITS.replace('"went"', 'logging.getLogger("gofer").warning("Mind")')
    put({"agents/bot/instructions.md": "Help.", "agents/bot/tools/slow.py": warns})
    vendors.script(call("slow"), "Done.")
    chat = terminal("chat", "bot", "Go", "--trust")
    chat.see("[act] slow")
    chat.see("Esc stops")
    Path("go").touch()
    chat.see("Done.")
    assert "gofer: Mind" in chat.text.splitlines()
