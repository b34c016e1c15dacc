import os
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gofer.errors import UsageError
from gofer.skills import Skill, Skills
from gofer.skills._validation import review
from tests.support.files import SAVED_AS, decomposed, skill_file, write


def load(content):
    return Skill.load(write("skills/fix/SKILL.md", content).parent)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: the build fails", "Use when: the build fails"),
        ("Fixes issue #12 in C#", "Fixes issue #12 in C#"),
        ('"Quoted: \\"twice\\""', 'Quoted: "twice"'),
        ("'It''s quoted' # why", "It's quoted"),
        ('"Lint" or "format" requests', '"Lint" or "format" requests'),
        ("[beta] Ships: fast", "[beta] Ships: fast"),
        (">-\n  Folded: one\n  two", "Folded: one two"),
        ("|\n  Block\n\n  # text", "Block # text"),
        ("\n  On the next\n  lines", "On the next lines"),
        ("See\nhttps://example.com", "See https://example.com"),
        ("> #why\n  Folded", "Folded"),
        ("# why\n  On the next line", "On the next line"),
        ("#1 in\n  sales", "#1 in sales"),
        ("yes", "yes"),
        ("*bold* \x1b[31mred\x1b[0m\x00", "*bold* red"),
    ],
)
def test_a_description_is_read_as_its_author_meant(written, meant):
    assert load(skill_file(written).encode()).description == meant


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_skill_reads_alike_however_it_was_saved(save):
    text = "---\nname: mend\ndescription: Café\nrequires:\n  bins: [git]\n---\nA\nB\n"
    write("fix/skill.MD", save(decomposed(text)))
    skill = Skill.load("fix")
    assert (skill.name, skill.description, skill.body) == ("mend", "Café", "A\nB")
    assert skill.requires == {"bins": ("git",)}


def test_what_other_products_write_loads():
    extra = (
        "version: 1.0: beta\nargument-hint: [a] [b]\n"
        "allowed-tools: Read, Bash(git add:*), mcp__x__y\n"
        'metadata: {"claw": {"os": ["darwin"], "requires": {"anyBins": ["a"], "config": ["c"]}}}'
    )
    skill = load(skill_file(extra=extra, body="One\n---\ndescription: no\n---\nTwo"))
    assert (skill.name, skill.description) == ("fix", "Does a thing.")
    assert skill.tools == ("Read", "Bash(git add:*)", "mcp__x__y")
    assert skill.requires == {"os": ("darwin",), "any_bins": ("a",)}
    assert skill.body == "One\n---\ndescription: no\n---\nTwo"


@pytest.mark.parametrize(
    "written", ["[read, 'bash']", "read bash", "\n  - read\n  - bash", "\n- read\n- bash"]
)
def test_tools_may_be_listed_in_any_way(written):
    assert load(skill_file(extra=f"tools: {written}").encode()).tools == ("read", "bash")


BROKEN = [
    ("# Only a title", "bad/SKILL.md:1: no front matter"),
    ("---\ndescription: x\n", "bad/SKILL.md:1: the front matter must end"),
    ("---\nname: bad\ndescription:\n---", 'bad/SKILL.md:3: no "description"'),
    ('---\ndescription: "open\n---', "bad/SKILL.md:2: .*not YAML"),
    (skill_file(extra="requires:\n  bins: [a\n  env: b"), "bad/SKILL.md:5: .*not YAML"),
    (skill_file(extra="requires: {bin: [a]}"), 'bad/SKILL.md:3: .*Did you mean "bins"'),
    (skill_file(extra="requires: {env: 5}"), "bad/SKILL.md:3: .*list of names"),
    (skill_file(extra="input_schema: {type: text}"), "bad/SKILL.md:3: .*not valid"),
    (skill_file(extra="input_schema: {a: &a [1], b: [*a, *a]}"), "bad/SKILL.md:3: .*alias"),
    (skill_file(extra="requires: " + "[" * 30_000), "bad/SKILL.md:3: .*(50 levels|nesting)"),
    (skill_file(body="x" * 1_000_000), "bad/SKILL.md is larger than"),
]


@pytest.mark.parametrize(("content", "warning"), BROKEN, ids=[warning for _, warning in BROKEN])
def test_a_broken_skill_is_named_and_the_others_load(content, warning, caplog):
    write("skills/bad/SKILL.md", content)
    write("skills/good.md", skill_file())
    assert [skill.name for skill in Skills("./skills").all] == ["good"]
    assert len(caplog.records) == 1
    with pytest.raises(UsageError, match=warning) as error:
        Skill.load("skills/bad")
    assert str(error.value) in caplog.text


def test_linked_nested_and_flat_skills_load_once(caplog):
    write("real/topic/one/SKILL.md", skill_file())
    write("real/topic/one/references/notes.md", "No skill.")
    write("real/two.md", skill_file())
    write("real/README.md", "No skill.")
    os.mkdir("links")
    os.symlink("../real/topic/one", "links/alias")
    os.symlink(".", "links/loop")
    assert [skill.name for skill in Skills("./real", "./links").all] == ["one", "two"]
    assert [skill.name for skill in Skills("./links").all] == ["alias"]
    assert not caplog.text


def test_unmet_needs_are_each_explained(monkeypatch):
    monkeypatch.setenv("IS_SET", "1")
    met = {"bins": ["sh"], "any_bins": ["nope", "sh"], "env": ["IS_SET"], "os": [sys.platform]}
    assert Skill("a", "b", requires=met).unmet() == []
    assert Skill(
        "a", "b", requires={"bins": ["nope"], "env": ["UNSET"], "os": ["plan9"]}
    ).unmet() == [
        "needs the program nope",
        "needs the variable UNSET",
        "runs only on plan9",
    ]


def test_a_review_notes_what_would_trouble_other_products():
    path = write("fix/SKILL.md", skill_file("When: x", "name: Fix It", "See [a](gone.md)."))
    (found,) = review(path)
    assert found.error is None
    assert all(text in str(found) for text in ("lower-case", "folder", "strict YAML", "gone.md"))


KEYS = ["description", "name", "requires", "tools", "metadata", "input_schema", "  bins", "  os"]
PIECES = st.sampled_from([*"[]{}\"'|>:#&*!, \n\t-", "a", "1", "requires", "!!int ", "2024-13-45"])
ENTRY = st.tuples(st.sampled_from(KEYS), st.lists(PIECES, max_size=6).map("".join))


@settings(
    max_examples=400,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(ENTRY, max_size=4))
def test_any_front_matter_loads_or_names_its_line(entries):
    try:
        skill = load(skill_file(extra="\n".join(map(": ".join, entries))).encode())
    except UsageError as error:
        assert str(error).split(":")[1].isdigit()
    else:
        assert skill.name and skill.description and skill.body.endswith("The steps.")


def test_comments_in_a_list_of_tools_add_none_and_hide_none():
    extra = "tools: # few\n  - read # to look\n  # and\n  - bash"
    assert load(skill_file(extra=extra).encode()).tools == ("read", "bash")


@pytest.mark.parametrize("tag", ["int", "float", "bool", "timestamp", "set"])
def test_a_yaml_tag_without_its_value_names_its_line(tag):
    with pytest.raises(UsageError, match=r'SKILL.md:3: "requires" is not YAML'):
        load(skill_file(extra=f"requires: !!{tag}"))
