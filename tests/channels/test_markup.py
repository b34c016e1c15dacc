import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gofer.channels._mrkdwn import render
from gofer.channels._split import split

PIECES = ["\n", "\n", "\n\n", "\r\n", " ", "  ", "`", "```", "\n```\n", "\n```py\n", "\n````\n"]
PIECES += [
    "\n~~~\n",
    "*",
    "**",
    "<!here>",
    "[",
    "](https://a.example)",
    "|",
    "#",
    "X",
    "Y" * 70,
    "🙂",
]
noise = st.lists(st.sampled_from(PIECES), max_size=80).map("".join)
quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def read(markdown):
    """The marked letters, each with whether it is code, and the fence that is left open."""
    letters, fence = [], ""
    for line in markdown.split("\n"):
        found = re.fullmatch(r" {0,3}(`{3,}|~{3,})([^`]*)", line)
        if found and not fence:
            fence = found[1]
        elif found and found[1].startswith(fence) and not found[2].strip():
            fence = ""
        else:
            letters += [(letter, bool(fence)) for letter in re.findall("[XY🙂]", line)]
    return letters, fence


@quick
@given(noise, st.integers(60, 300))
def test_any_text_is_split_within_the_limit_and_loses_nothing(text, limit):
    def fits(part):
        return len(part.encode("utf-16-le")) <= 2 * limit

    parts = list(split(text, limit, fits))
    assert all(part.strip() and len(part) <= limit and fits(part) for part in parts)
    assert "".join(parts).count("🙂") == text.count("🙂")


line = st.lists(st.sampled_from(["X", " ", "Y" * 45, "🙂", "a`b"]), max_size=6).map("".join)
prose = st.lists(line, max_size=6).map("\n".join)
fenced = st.builds("{0}py\n{1}\n{0}".format, st.sampled_from(["```", "````", "~~~"]), prose)


@quick
@given(st.lists(prose | fenced, max_size=8).map("\n".join), st.integers(40, 200))
def test_code_stays_code_and_every_part_closes_its_fence(text, limit):
    parts = [read(part) for part in split(text, limit)]
    assert [fence for _, fence in parts if fence] == []
    assert [letter for letters, _ in parts for letter in letters] == read(text)[0]


def test_a_block_is_opened_again_in_its_language():
    parts = list(split("```py\n" + "a = 1\n" * 8 + "```", 40))
    assert len(parts) > 1
    assert all(part.startswith("```py\na = 1") and part.endswith("1\n```") for part in parts)


@quick
@given(noise)
def test_only_links_keep_their_angle_brackets_in_slack(text):
    assert all(rest.startswith("https://") for rest in render(text).split("<")[1:])


@pytest.mark.parametrize(
    ("markdown", "mrkdwn"),
    [
        ("**a** *b* ~~c~~ `**d**` 2 * 3 * 4", "*a* _b_ ~c~ `**d**` 2 * 3 * 4"),
        ("## Title\n- one\n> quote", "*Title*\n• one\n> quote"),
        ("[a](https://b.example/c_(d)?e&f)", "<https://b.example/c_(d)?e&amp;f|a>"),
        ("[all](!channel) <@U1>", "[all](!channel) &lt;@U1&gt;"),
        ("```py\n# a **b**\n```", "```\n# a **b**\n```"),
        ("|a|b|\n|-|-|\n|1|2|", "```\n|a|b|\n|-|-|\n|1|2|\n```"),
    ],
)
def test_markdown_becomes_mrkdwn(markdown, mrkdwn):
    assert render(markdown) == mrkdwn


@pytest.mark.parametrize(
    "text",
    [
        "X " * 45 + "```py is the mark\nX",
        "```\n" + "X " * 43 + "```\nX\n```\nY",
        "```" + "X " * 70 + "``` is inline\nY",
    ],
    ids=["prose", "code", "inline"],
)
def test_a_cut_inside_a_line_makes_no_fence(text):
    for limit in range(80, 110):
        parts = [read(part) for part in split(text, limit)]
        assert [fence for _, fence in parts if fence] == []
        assert [letter for letters, _ in parts for letter in letters] == read(text)[0]


def test_a_block_whose_first_line_is_too_long_still_ends_where_it_did():
    *_, last = split("```json " + "a " * 70 + "\nX\n```\nY", 100)
    assert read(last) == ([("X", True), ("Y", False)], "")


def test_a_long_fence_leaves_little_room_but_costs_no_text():
    fence = "`" * 20
    parts = [read(part) for part in split(f"{fence}{'a' * 20}\n{'X' * 200}\n{fence}", 70)]
    assert {fence for _, fence in parts} == {""}
    assert sum(len(letters) for letters, _ in parts) == 200
