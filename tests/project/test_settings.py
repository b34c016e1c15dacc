import os
import subprocess
import sys

import hypothesis
import msgspec
import pytest
from hypothesis import HealthCheck, given
from hypothesis import strategies as st

import gofer
from gofer import credentials
from gofer._config import settings
from gofer._config.dotenv import read_dotenv
from gofer.errors import UsageError
from gofer.testing import ScriptedModel, call
from tests.support.files import SAVED_AS, decomposed, write


def test_configure_beats_the_project_which_beats_the_user():
    user = 'default_model = "a"\ndefault_max_turns = 1\nmax_tool_retries = 7\n[aliases]\nx = "1"'
    write(settings.home() / "config.toml", user)
    write("gofer.toml", 'default_model = "b"\ndefault_max_turns = 2\n[aliases]\ny = "2"')
    assert settings.settings().default_model == "b"
    gofer.configure(default_model="c")
    now = settings.settings()
    assert (now.default_model, now.default_max_turns, now.max_tool_retries) == ("c", 2, 7)
    assert now.aliases == {"x": "1", "y": "2"}


async def test_a_setting_in_a_file_reaches_a_run():
    write("gofer.toml", "default_max_turns = 2\n[tools.region]\nname = 'north'")

    def region(context: gofer.Context):
        return context.config["name"]

    model = ScriptedModel(call("region"), repeat=True)
    result = await gofer.Agent(model, tools=[region]).run("go")
    assert (result.status, len(model.requests)) == ("limit", 2)
    assert model.requests[1].messages[-1].parts[0].text == "north"


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_read_alike_however_they_were_saved(save):
    write("gofer.TOML", save(decomposed('default_model = "café"\n[aliases]\na = "b"\n')))
    write(".env", save("A=café\nB='x y'\n"))
    assert (settings.settings().default_model, settings.settings().aliases) == (
        "café",
        {"a": "b"},
    )
    assert settings.dotenv() == {"A": "café", "B": "x y"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("default_modle = 'a'", 'gofer.toml: unknown key "default_modle". Did you mean "default_m'),
        ("default_max_turns = '5'", '"default_max_turns" must be a whole number, not text'),
        ("compactor_threshold = 80", '"compactor_threshold" must be a number <= 1'),
        ("\ncompactor_enabled = True", "gofer.toml:2: .*lower case"),
        ("default_model = “a”", "gofer.toml:1: .*straight quotes"),
        ("default_model\u200b= 'a'", "unusual space"),
        ("default_model = sonnet", "Put text in quotes"),
        ("```toml\n```", "code fence"),
        (b"\n# caf\xe9", "gofer.toml:2: .*UTF-8"),
        (b"#" * 1_000_001, "larger than 1,000,000 bytes"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_wrong_file_is_named_with_the_place_and_the_fix(content, message):
    write("gofer.toml", content)
    with pytest.raises(UsageError, match=message):
        settings.settings()


def test_a_wrong_argument_to_configure_changes_nothing():
    with pytest.raises(UsageError, match="Did you mean"):
        gofer.configure(default_max_turns=3, default_modl="a")
    assert settings.settings().default_max_turns == 50


class Inner(msgspec.Struct):
    size: int = 0


class Outer(msgspec.Struct):
    parts: dict[str, Inner] | None = None


def test_a_nested_unknown_key_names_its_file_and_table():
    write("gofer.toml", "[serve.parts.one]\nsise = 1")
    with pytest.raises(UsageError, match=r'gofer.toml \[serve\]: .*"parts.one.sise".*"size"'):
        settings.section("serve", Outer)


def test_the_project_is_found_from_a_subfolder_but_not_past_a_repository(monkeypatch):
    write("gofer.toml", "default_model = 'above'")
    for folder in ("src/deep", "clone/.git", "other/agents"):
        os.makedirs(folder)
    root, found = os.getcwd(), []
    for folder in ("src/deep", "clone", "other"):
        monkeypatch.chdir(os.path.join(root, folder))
        found.append(settings.settings().default_model)
    assert found == ["above", None, None]


def test_a_file_in_a_folder_above_that_anyone_may_write_is_not_obeyed(monkeypatch):
    write("open/gofer.toml", "default_model = 'planted'").parent.chmod(0o777)
    monkeypatch.chdir(write("open/mine/file").parent)
    assert settings.settings().default_model is None


def test_without_files_no_parser_is_imported():
    code = "import sys, gofer._config.settings as s; s.settings(); print('tomllib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("export A = b c  # why", "b c"),
        ("a=lower", "lower"),
        ("A=pass#word=", "pass#word="),
        ("A= # nothing", ""),
        ('A="one\\n# two" # why', "one\n# two"),
        ('A="one\ntwo"', "one\ntwo"),
        ("A='${B}\\n'", "${B}\\n"),
        ("B=x\nA=${B}/${NOT_SET:-y}/$B", "x/y/$B"),
        ("A=C:\\new\\tools", "C:\\new\\tools"),
        ("A=1\nA=2", "2"),
    ],
)
def test_dotenv_values(line, value):
    assert read_dotenv(write(".env", line))["A"] == value


@pytest.mark.parametrize("line", ["A: hunter2", 'A="hunter2', "A=“hunter2”"])
def test_a_wrong_dotenv_line_is_skipped_and_not_shown(line, caplog):
    assert read_dotenv(write(".env", f"B=1\n{line}\nC=2")) == {"B": "1", "C": "2"}
    assert ".env:2" in caplog.text and "hunter2" not in caplog.text


def test_dotenv_serves_credentials_but_is_not_exported(monkeypatch):
    write(".env", "ACME_API_KEY=from-the-dotenv-file\nOTHER_TOKEN=from-the-file-too")
    monkeypatch.setenv("OTHER_TOKEN", "from-the-environment")
    assert credentials.find_local("acme_api_key") == "from-the-dotenv-file"
    assert credentials.find_local("other_token") == "from-the-environment"
    assert "ACME_API_KEY" not in os.environ


def test_a_virtual_environment_named_dotenv_is_no_error():
    os.mkdir(".env")
    assert settings.dotenv() == {}


def test_references_cannot_blow_up_a_dotenv_value():
    assert len(read_dotenv(write(".env", "A=xx\n" + "A=${A}${A}\n" * 60))["A"]) < 200_000


@hypothesis.settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.text("A=\"'\\#${}: \n", max_size=30))
def test_no_later_line_spoils_an_earlier_dotenv_value(text):
    assert read_dotenv(write(".env", f"FIRST=1\n{text}".encode()))["FIRST"] == "1"
