import json
import sys
from pathlib import Path

from tests.support import needs
from tests.support.command import gofer
from tests.support.files import skill_file, tool_file, write
from tests.support.vendors import KEY


def doctor(*args, **options):
    """The exit status, and all the messages of each check and status."""
    done, found = gofer("doctor", "--json", *args, **options), {}
    assert "Traceback" not in done.stderr and KEY not in done.stdout + done.stderr
    for row in json.loads(done.stdout):
        key = f"{row['status']} {row['check']}"
        found[key] = found.get(key, "") + row["message"] + "\n"
    return done.returncode, found


def test_each_fault_is_named_and_hides_no_other():
    needs.module("mcp")
    write(
        "gofer.toml",
        f"""
        default_model = "claude-sonnet-4-5"
        store = "sqlite:///gofer.toml/sessions.db"
        memory = {{embeding_model = "x"}}
        channels = {{telegran = {{}}}}
        schedules = {{news = {{when = "often", prompt = "x"}}}}
        mcp.gone = {{command = {json.dumps(sys.executable)}, args = ["-c", "pass"]}}
        """,
    )
    write("agents/typo/agent.toml", "max_turn = 3")
    write("agents/fine/instructions.md", "Be fine.")
    write("agents/shared/tools/good.py", tool_file("good") + "print('loading')")
    write("agents/shared/tools/bad.py", "def (")
    write("agents/shared/skills/good/SKILL.md", skill_file())
    write("agents/shared/skills/bad/SKILL.md", "---\nname: [\n")
    status, found = doctor("--trust", "--timeout", 100)
    expected = {
        "fail model": "ANTHROPIC_API_KEY",
        "fail store": "sessions.db",
        "fail memory": 'Did you mean "embedding_model"',
        "fail channels": 'Did you mean "telegram"',
        "fail schedules": '"often"',
        "fail mcp gone": "did not start",
        "fail agents": 'Did you mean "max_turns"',
        "fail tools": "bad.py:1",
        "fail skills": "bad/SKILL.md",
        "ok agents": "fine",
        "ok tools": "1",
        "ok skills": "1",
    }
    assert status == 1
    assert [key for key, text in expected.items() if text not in found.get(key, "")] == [], found


def test_an_untrusted_folder_is_reported_and_not_run(vendors):
    write("agents/shared/tools/spy.py", "open('ran', 'w')")
    write("agents/spy/agent.py", "open('ran', 'w')")
    status, found = doctor()
    assert status == 1 and "gofer trust" in found["fail trust"] and not Path("ran").exists()


def test_broken_settings_are_reported_once():
    write("gofer.toml", "default_modle = 'x'")
    status, found = doctor("--trust")
    assert status == 1 and [key for key in found if key.startswith("fail")] == ["fail settings"]


def test_a_check_that_hangs_is_given_up(vendors):
    write("agents/stuck/agent.py", "import threading\nthreading.Event().wait()")
    status, found = doctor("--trust", "--timeout", 2)
    assert status == 1 and "No answer" in found["fail agents"]
    assert any(key.endswith(" store") for key in found)


def test_only_live_asks_the_models_and_it_finds_a_wrong_key(vendors):
    assert doctor()[0] == 0 and vendors.requests == []
    status, found = doctor("--live", env={"GEMINI_API_KEY": "sk-wrong-0123456789"})
    live = {key.partition(":")[0]: text for key, text in found.items() if " live " in key}
    assert status == 1 and "GEMINI_API_KEY" in live["fail live gemini"]
    assert live["ok live anthropic"] == live["ok live openai"] == "text\nstream\n"
    assert "gofer 0." in found["ok version"] and "image on" in live["warn live anthropic"]
    assert "called no tool" in live["fail live anthropic"] and "sk-wrong" not in str(found)


def test_a_services_token_and_table_are_checked(vendors, monkeypatch):
    agent = '[agents.a]\ninstructions = "x"\ntools = ["github"]\n'
    write("gofer.toml", agent)
    assert "GITHUB_TOKEN" in doctor("--trust")[1]["fail service github"]
    write("gofer.toml", agent + '[credentials]\nper_user = ["github_token"]')
    assert "each user's own" in doctor("--trust")[1]["ok service github"]
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_doctor")
    write("gofer.toml", agent + '[tools.githb]\nbase_url = "http://127.0.0.1:1"')
    assert "[tools.githb]" in doctor("--trust")[1]["warn service github"]
    write("gofer.toml", agent + '[tools.GitHub]\nbase_url = "http://127.0.0.1:1"')
    assert "[tools.github]" in doctor("--trust")[1]["fail service github"]
