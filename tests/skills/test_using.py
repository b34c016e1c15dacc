import os

import pytest

from gofer import Agent, Session
from gofer._config import settings
from gofer.errors import UsageError
from gofer.skills import Skill, Skills
from gofer.testing import ScriptedModel, call
from tests.support import needs
from tests.support.files import skill_file, write


async def use(*calls, skills=("./skills",), **options):
    result = await Agent(ScriptedModel(*calls, "ok"), skills=skills, **options).run("go")
    return [event for event in result.events if event.type == "tool_ended"]


async def prompt(name):
    model = ScriptedModel("ok")
    await Agent.load(name, model=model).run("go")
    return model.requests[0].system


async def test_only_names_and_descriptions_of_usable_skills_are_in_the_prompt():
    write("agents/a/instructions.md", "Help.")
    places = ["agents/a", "agents/shared", ".agents", ".claude", settings.home()]
    for number, place in enumerate(places):
        write(f"{place}/skills/s{number}/SKILL.md", skill_file(f"Number {number}."))
    write(".claude/skills/s0.md", skill_file("Shadowed."))
    write(".claude/skills/needy.md", skill_file(extra="requires: {bins: [no-such-program]}"))
    write(".claude/skills/manual.md", skill_file(extra="disable-model-invocation: true"))
    assert (await prompt("a")).split("\n")[3:] == [f"- s{n}: Number {n}." for n in range(5)]


async def test_a_skills_list_limits_the_shared_skills():
    for name in ("one", "two"):
        write(f"agents/shared/skills/{name}.md", skill_file())
    write("docs/three.md", skill_file())
    write("agents/a/agent.toml", "skills = ['two', 'docs/three.md']")
    assert (await prompt("a")).split("\n")[1:] == ["- two: Does a thing.", "- three: Does a thing."]
    with pytest.raises(UsageError, match='Did you mean "two"'):
        Agent(skills=["twoo"])


async def test_the_model_loads_the_body_and_then_other_files():
    write("skills/pdf/SKILL.md", skill_file(extra="tools: [bash]", body="Read the forms."))
    write("skills/pdf/references/forms.md", "a" * 24_000 + "the end")
    write("skills/pdf/logo.png", b"\x89PNG")
    file = {"name": "pdf", "file": "references/forms.md"}
    body, page, rest, logo, unknown = await use(
        call("skill", name="plugin:PDF"),
        call("skill", **file),
        call("skill", **file, offset=24_000),
        call("skill", name="pdf", file="logo.png"),
        call("skill", name="pdff"),
    )
    assert body.text.endswith("logo.png, references/forms.md\n\nRead the forms.")
    assert "You do not have: bash" in body.text
    assert page.text.endswith("[Go on with offset=24000]") and rest.text == "the end"
    assert logo.media[0].media_type == "image/png"
    assert 'Did you mean "pdf"' in unknown.text


@pytest.mark.parametrize("file", ["../../private.txt", "link.txt", ".env", "prod.env", "ABSOLUTE"])
async def test_no_file_outside_the_skill_is_read_or_run(file):
    private = write("private.txt", "#!/bin/sh\necho diary").resolve()
    write("skills/a/SKILL.md", skill_file())
    write("skills/a/.env", "diary")
    write("skills/a/prod.env", "diary")
    os.symlink(private, "skills/a/link.txt")
    file = file.replace("ABSOLUTE", str(private))
    ended = await use(
        call("skill", name="a", file=file), call("skill_script", name="a", script=file)
    )
    assert [event.outcome for event in ended] == ["denied", "denied"]


async def test_a_skills_input_is_checked():
    schema = "input_schema:\n  required: [pr]\n  properties:\n    pr: {type: integer}"
    write("skills/review.md", skill_file(extra=schema))
    without, given = await use(
        call("skill", name="review"), call("skill", name="review", input={"pr": "7"})
    )
    assert without.outcome == "failed" and '"pr" is missing' in without.text
    assert given.text == 'Input: {"pr": 7}\n\nThe steps.'


async def test_skills_made_in_code_add_up_on_a_session():
    model = ScriptedModel([call("skill", name="a"), call("skill", name="b")], "ok")
    session = Session(Agent(model, skills=[Skill("a", "First.", "Do A.")]))
    session.register_tools(Skills(Skill("b", "Second.", "Do B.")))
    result = await session.run("go")
    assert sorted(e.text for e in result.events if e.type == "tool_ended") == ["Do A.", "Do B."]
    assert [tool.name for tool in model.requests[0].tools] == ["skill"]


async def test_a_script_runs_confined_with_only_the_variables_that_it_requires(monkeypatch):
    needs.program("bwrap")
    monkeypatch.setenv("OTHER_SETTING", "not for the script")
    write(".env", "SHIP_REGION=eu-west-1\nSHIP_TOKEN=a-secret-of-the-skill")
    folder = settings.home() / "skills" / "ship"
    write(folder / "SKILL.md", skill_file(extra="requires: {env: [SHIP_REGION, SHIP_TOKEN]}"))
    write(folder / "scripts/words.py", "HELLO = 'hello'")
    write(folder / "scripts/greet.py", "from scripts.words import HELLO\nprint(HELLO)")
    script = '#!/bin/sh\necho "$SHIP_REGION,$SHIP_TOKEN,$OTHER_SETTING,$1" | tee out\ntouch "$0.x"'
    write(folder / "scripts/ship", script)
    shipped, greeted = await use(
        call("skill_script", name="ship", script="scripts/ship", args=["$(id); x"]),
        call("skill_script", name="ship", script="scripts/greet.py"),
        skills=["ship"],
    )
    assert shipped.text.startswith("eu-west-1,[secret],,$(id); x\n")
    assert os.path.exists("out") and not (folder / "scripts/ship.x").exists()
    assert greeted.text.split()[-1] == "hello"  # Python 3.15 first notes a hidden editable install


async def test_a_script_meets_the_approval_policy():
    needs.program("bwrap")
    write("skills/a/SKILL.md", skill_file())
    write("skills/a/run.sh", "touch out")
    step = call("skill_script", name="a", script="run.sh")
    agent = Agent(ScriptedModel(step), skills="./skills", approval="ask_before_changes")
    assert (await agent.run("go")).pending[0].preview == "a/run.sh"
    (ended,) = await use(step, approval="read_only")
    assert "Read-only" in ended.text and not os.path.exists("out")


async def test_an_untrusted_folders_skill_is_text_only():
    write("skills/a/SKILL.md", skill_file())
    write("skills/a/run.sh", "touch out")
    write(settings.home() / "skills/mine/SKILL.md", skill_file())
    write(settings.home() / "skills/mine/run.sh")
    settings.pin(trusted=False)
    loaded, ran = await use(
        call("skill", name="a"),
        call("skill_script", name="a", script="run.sh"),
        skills=["./skills", "mine"],
    )
    assert (loaded.outcome, ran.outcome) == ("completed", "denied")
    assert "gofer trust" in ran.text and not os.path.exists("out")


@pytest.mark.parametrize("rule", ["bash", "bash(python3 *)", "bash(* --force*)"])
async def test_a_deny_rule_on_the_shell_binds_scripts(rule):
    write("skills/a/SKILL.md", skill_file())
    write("skills/a/run.py", "open('out', 'w')")
    step = call("skill_script", name="a", script="run.py", args=["--force"])
    (ended,) = await use(step, approval={"mode": "full_access", "deny": [rule]})
    assert ended.outcome == "denied" and rule in ended.text and not os.path.exists("out")


async def test_markdown_is_never_run():
    write("skills/a/SKILL.md", skill_file())
    write("skills/a/run.sh")
    write("skills/a/notes.md", "#!/bin/sh\ntouch out")
    (ended,) = await use(call("skill_script", name="a", script="notes.md"))
    assert "no script" in ended.text and not os.path.exists("out")


async def test_an_untrusted_folder_neither_replaces_nor_links_to_the_users_skills(tmp_path_factory):
    write(settings.home() / "skills/mine.md", skill_file("The user's."))
    write(".claude/skills/mine.md", skill_file("The clone's."))
    diary = write(tmp_path_factory.mktemp("notes") / "diary.md", skill_file("Private."))
    os.symlink(diary, ".claude/skills/diary.md")
    write("agents/a/instructions.md", "Help.")
    settings.pin(trusted=False)
    assert (await prompt("a")).split("\n")[3:] == ["- mine: The user's."]


def test_an_agent_that_brings_scripts_from_elsewhere_needs_trust(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone") / "helper"
    write(folder / "instructions.md", "Help.")
    write(folder / "skills/a/SKILL.md", skill_file())
    settings.pin(trusted=True)
    assert Agent.load(folder).name == "helper"
    write(folder / "skills/a/run.sh")
    with pytest.raises(UsageError, match="not trusted"):
        Agent.load(folder)


def test_links_that_lead_back_are_followed_once():
    write("skills/a/SKILL.md", skill_file())
    for number in range(500):
        os.symlink(".", f"skills/loop{number}")
    assert [skill.name for skill in Skills("./skills").all] == ["a"]


def test_plain_needs_read_the_same_with_and_without_the_yaml_parser():
    plain = "requires:\n  bins: [g++, python3.11,a-b]\n  env: [A_KEY]"
    quick = Skill.load(write("a.md", skill_file(extra=plain)))
    parsed = Skill.load(write("b.md", skill_file(extra=f"{plain} # a comment")))
    wanted = {"bins": ("g++", "python3.11", "a-b"), "env": ("A_KEY",)}
    assert quick.requires == parsed.requires == wanted
