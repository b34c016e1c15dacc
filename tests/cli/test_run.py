import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from gofer.messages import Message, Reply
from gofer.testing import call
from tests.support.command import GOFER, gofer
from tests.support.vendors import KEY, Cut, HttpError, Stall
from tests.support.waiting import until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(24)


def files(**texts):
    for name, text in texts.items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def started(*args, stdin=subprocess.DEVNULL):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*GOFER, *args], stdin=stdin, text=True, **pipes)


def test_a_pipe_gets_only_the_answer_and_the_trace_goes_to_standard_error(vendors):
    files(**{"notes.txt": "The code word is \x1b[31mheron."})
    vendors.script(["Let me look.", call("read", path="notes.txt")], Cut("It is a gu"), "Heron.")
    done = gofer("run", "What is the code word?")
    assert (done.returncode, done.stdout) == (0, "Heron.\n")
    tags = [line.split()[0] for line in done.stderr.splitlines() if line.startswith("[")]
    assert tags == ["[think]", "[think]", "[act]", "[see]", "[think]", "[wait]", "[done]"]
    for expected in ("on anthropic:", "Let me look.", 'read(path="notes.txt")', "dropped", "$0."):
        assert expected in done.stderr
    assert "\x1b" not in done.stderr


def test_the_trace_says_once_that_a_call_was_denied(vendors):
    vendors.script(call("read", path=".env"), "I cannot.")
    assert "denied: .env may hold secrets" in gofer("run", "Read it.").stderr


def test_a_review_in_ci_changes_nothing_and_reports_in_json(vendors):
    files(**{"a.py": "x = 1\n"})
    vendors.script(call("bash", command="echo 2 > a.py; env"), f"Fine. {KEY}")
    flags = "--json", "--mode", "full_access", "--max-cost", "1", "--max-seconds", "100"
    done = gofer("run", "the-reviewer", "Review this", *flags, input="\ufeff+x = 1\r\n")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and "read-only" in done.stderr
    assert vendors.requests[0].prompt == "Review this\n\n+x = 1\n"
    assert Path("a.py").read_text() == "x = 1\n" and os.listdir() == ["a.py"]
    assert {"session_started", "text_delta", "tool_ended"} <= {event["type"] for event in events}
    last = events[-1]
    assert (last["type"], last["status"]) == ("run_ended", "done")
    assert 0 < last["cost"] < 1 and last["session_id"]
    assert KEY not in done.stdout + done.stderr


def test_a_failure_exits_1_with_one_line(vendors):
    vendors.script(HttpError(401, f"invalid x-api-key {KEY}"))
    done = gofer("run", "Hi", "--json", "--model", "claude-sonnet-4-5")
    assert done.returncode == 1 and json.loads(done.stdout.splitlines()[-1])["status"] == "failed"
    assert len(done.stderr.splitlines()) == 1 and "invalid x-api-key" in done.stderr
    assert KEY not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("args", "piped", "said"),
    [
        ((), "", "no prompt"),
        (("the-reviewer",), " \n", "no prompt"),
        (("read", "my", "notes"), "", "in quotes"),
        (("the-reviwer", "Hi"), "", 'Did you mean "the-reviewer"'),
        (("Hi", "--mode", "readonly"), "", 'Did you mean "read_only"'),
        (("Hi", "--continue"), "", "No session"),
        (("Hi", "--schema", "{oops"), "", "not JSON"),
        (("Hi", "--attach", "gone.png"), "", "Cannot read gone.png"),
        (("Hi",), "\0\1\2", "not text"),
        pytest.param(("Hi",), "x" * 10_000_001, "over 10,000,000 bytes", id="huge"),
    ],
)
def test_bad_usage_exits_2_before_any_request(vendors, args, piped, said):
    done = gofer("run", *args, input=piped)
    assert (done.returncode, done.stdout, vendors.requests) == (2, "", [])
    assert said in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("step", "said"), [(Reply(Message.assistant("No."), "refusal"), "refused"), (" ", "empty")]
)
def test_a_refusal_or_an_empty_answer_is_a_failure(vendors, step, said):
    vendors.script(step, repeat=True)
    done = gofer("run", "Review this")
    assert done.returncode == 1 and said in done.stderr.splitlines()[-1]


def test_an_open_but_silent_standard_input_does_not_hang(vendors):
    with started("run", "Hi", "--wait-input", "0.1", stdin=subprocess.PIPE) as process:
        assert process.wait(100) == 0
        assert "No piped input" in process.stderr.read()


def test_an_agent_alone_runs_its_scheduled_prompt_and_sub_agents_are_nested(vendors):
    schedule = '[schedule]\nwhen = "every 5 minutes"\nprompt = "Check the site."'
    files(
        **{
            "agents/watch/instructions.md": "You watch.",
            "agents/watch/agent.toml": f'tools = ["probe"]\n{schedule}',
            "agents/probe/instructions.md": "You probe.",
        }
    )
    vendors.script(call("probe", task="Ping it."), "Pong.", "It is up.")
    done = gofer("run", "watch", "--trust")
    assert (done.stdout, vendors.requests[0].prompt) == ("It is up.\n", "Check the site.")
    assert "\n  [think] probe on anthropic:" in done.stderr


def test_a_schema_gives_json_and_an_image_is_sent(vendors):
    Path("cat.png").write_bytes(PNG)
    files(**{"s.json": '\ufeff{"type": "object",\r\n"required": ["legs"]}'})
    vendors.script('Here: ```json\n{"legs": 4}\n```')
    done = gofer("run", "Count", "--schema", "s.json", "--attach", "cat.png")
    assert json.loads(done.stdout) == {"legs": 4} and len(vendors.requests[0].media) == 1


def test_continue_takes_the_latest_session_of_this_folder_but_not_its_full_access(vendors):
    os.mkdir("other")
    gofer("run", "I am Ada.", "--model", "gpt-5", "--mode", "full_access")
    gofer("run", "I am Bob.", cwd="other")
    vendors.script(call("write", path="a.txt", content="Ada"))
    done = gofer("run", "--continue", "Write my name down.")
    asked = vendors.requests[-1]
    assert asked.model == "gpt-5" and asked.texts[0] == ("user", "I am Ada.")
    assert done.returncode == 3


def test_a_cap_exits_4_and_the_session_goes_on(vendors):
    vendors.script(call("glob", pattern="*"), call("glob", pattern="*.py"), "Nothing here.")
    first = gofer("run", "Look", "--session", "s", "--max-turns", "1")
    assert first.returncode == 4 and "gofer resume s" in first.stderr
    assert gofer("resume", "s").returncode == 4
    assert gofer("resume", "s").stdout == "Nothing here.\n"


def test_a_stalled_model_ends_at_max_seconds(vendors):
    vendors.script(Stall())
    done = gofer("run", "Hi", "--max-seconds", "0.5")
    assert (done.returncode, done.stdout) == (4, "") and "[limit]" in done.stderr


def test_ctrl_c_exits_130_and_the_session_goes_on(vendors):
    vendors.script(Stall(), "Whole.")
    with started("run", "Hi", "--session", "s") as process:
        until(lambda: vendors.requests)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=100)
    assert (process.returncode, out) == (130, "") and "gofer resume s" in err
    assert "Traceback" not in err
    assert gofer("resume", "s").stdout == "Whole.\n"


def test_a_closed_pipe_stops_the_run_quietly(vendors):
    vendors.script(Stall())
    with started("run", "Hi", "--json", "--model", "gpt-5") as process:
        process.stdout.close()
        assert (process.wait(100), process.stderr.read()) == (141, "")


def test_run_does_not_load_the_chat_libraries(vendors):
    imported = gofer("run", "Hi", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " gofer._cli._trace\n" in imported
    assert " rich\n" not in imported and " prompt_toolkit\n" not in imported


def test_a_review_that_reads_a_file_and_says_nothing_fails(vendors):
    files(**{"a.py": "x"})
    vendors.script(call("read", path="a.py"), "", "", "")
    done = gofer("run", "the-reviewer", "Review", "--json", input="+x")
    assert done.returncode == 1 and "empty" in done.stderr


@pytest.mark.parametrize("words", ["run Go", "tool call noisy", "tool list"])
def test_what_a_tool_prints_stays_out_of_the_json(vendors, words):
    code = "import gofer\nprint('junk')\n@gofer.tool(effect='read')\ndef noisy(): print('junk')"
    files(**{"agents/shared/tools/noisy.py": code})
    vendors.script(call("noisy"), "Done")
    done = gofer(*words.split(), "--json", "--trust")
    assert done.returncode == 0 and "junk" in done.stderr and "junk" not in done.stdout


CITING = """
from msgspec.structs import replace
from gofer import Agent, Message, Reply
from gofer.messages import Citation
from gofer.testing import ScriptedModel

cited = (Citation("https://example.com/" + "a" * 300, "Herons \\x1b[2J"),)
answer = Reply(replace(Message.assistant("Grey."), citations=cited), "end")
agent = Agent(ScriptedModel(answer))
"""


def test_cited_pages_follow_the_answer_with_their_whole_address():
    files(**{"agents/birds/agent.py": CITING})
    done = gofer("run", "birds", "Which colour?", "--trust")
    assert done.stdout == "Grey.\n"
    assert f"[source] Herons \\x1b[2J https://example.com/{'a' * 300}\n" in done.stderr
    session = gofer("sessions", "list").stdout.splitlines()[-1].split()[0]
    assert "[source] Herons \\x1b[2J https://example" in gofer("sessions", "show", session).stdout


def test_web_search_turns_on_the_vendors_own_tool(vendors):
    vendors.script("Grey.")
    assert gofer("run", "Which colour?", "--web-search").returncode == 0
    assert "web_search" in json.dumps(vendors.requests[0].body["tools"])
