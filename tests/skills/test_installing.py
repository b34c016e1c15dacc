"""`gofer skill install`, and the skills in the user's home."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.command import gofer
from tests.support.tools import put

SKILL = "---\ndescription: A method.\n---\nDo it.\n"


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))


def listed():
    return sorted(row["name"] for row in json.loads(gofer("skill", "list", "--json").stdout))


def repository(folder):
    who = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
    for words in (["init"], ["add", "-A"], [*who, "commit", "-m", "First"]):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    return Path(folder).resolve().as_uri()


def test_skills_of_other_products_in_the_users_home_are_found():
    put({"me/.agents/skills/one/SKILL.md": SKILL, "me/.claude/skills/two/SKILL.md": SKILL})
    assert listed() == ["one", "two"]


def test_a_repository_is_installed_without_its_links_out_or_its_history():
    put({"tidy/SKILL.md": SKILL, "tidy/scripts/run.sh": "true", "private": "hunter2"})
    os.chmod("tidy/scripts/run.sh", 0o755)
    os.symlink(os.path.abspath("private"), "tidy/notes.md")
    done = gofer("skill", "install", repository("tidy"))
    assert done.returncode == 0 and "Left out tidy/notes.md" in done.stderr
    place = Path(os.environ["GOFER_HOME"], "skills/tidy")
    assert sorted(os.listdir(place)) == ["SKILL.md", "scripts"] and listed() == ["tidy"]
    assert os.access(place / "scripts/run.sh", os.X_OK)


def test_one_skill_of_a_folder_is_chosen_and_is_replaced_only_when_asked():
    put({"all/skills/a/SKILL.md": SKILL, "all/.claude/skills/b/SKILL.md": SKILL, "all/X.md": "x"})
    assert gofer("skill", "install", "all", "b", "--project").returncode == 0
    put({"all/.claude/skills/b/SKILL.md": f"{SKILL}More."})
    again = gofer("skill", "install", "all", "--project")
    assert again.returncode == 2 and "--force" in again.stderr
    assert os.listdir(".agents/skills") == ["b"]
    assert gofer("skill", "install", "all", "--project", "--force").returncode == 0
    assert Path(".agents/skills/b/SKILL.md").read_text().endswith("More.")


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("nowhere", "neither a folder nor a git URL"),
        ("empty", "holds no skill"),
        ("file:///no/such/repository", "Cannot clone"),
        ("odd", "cannot name a folder"),
    ],
)
def test_a_bad_source_installs_nothing(source, told):
    put({"empty/README.md": "", "odd/SKILL.md": SKILL.replace("\n", "\nname: ../../x\n", 1)})
    done = gofer("skill", "install", source)
    assert done.returncode == 2 and told in done.stderr
    assert not os.path.exists(Path(os.environ["GOFER_HOME"], "skills"))


def test_a_twin_and_submodules_are_named_and_a_loop_of_links_is_passed_over():
    put({"all/a/SKILL.md": SKILL, "all/.claude/skills/a/SKILL.md": f"{SKILL}Otherwise."})
    put({"all/.gitmodules": ""})
    os.symlink("loop.md", "all/loop.md")
    done = gofer("skill", "install", repository("all"))
    assert done.returncode == 0 and "Installed a" in done.stdout
    assert 'is called "a"' in done.stderr and "submodules" in done.stderr


def test_a_folder_called_objects_is_no_repository_and_a_skill_never_replaces_itself():
    put({"all/cubes/SKILL.md": SKILL, "all/cubes/objects/a.obj": "", "all/cubes/.git/HEAD": ""})
    assert gofer("skill", "install", "all/cubes").returncode == 0
    done = gofer("skill", "install", "all", "--path", "all", "--force")
    assert "is the source itself" in done.stderr and Path("all/cubes/.git/HEAD").exists()
