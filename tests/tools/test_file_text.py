"""read, edit, write and grep see the same text, and keep a file's bytes."""

import os
from pathlib import Path

import pytest

from gofer import Agent, Session
from gofer.testing import ScriptedModel, call
from tests.support.tools import ends, put, use

FORMS = {
    "bom and crlf": b"\xef\xbb\xbfmode = debug\r\nend\r\n",
    "mixed endings": b"a\r\nmode = debug\r\nb\nc\r\na\nend",
    "utf-16-le": "\ufeffé\r\nmode = debug\r\n".encode("utf-16-le"),
    "utf-16-be": "\ufeffé\nmode = debug\n".encode("utf-16-be"),
    "one stray byte": "é\nmode = debug # ".encode() + b"\xa9\n",
    "legacy": "会议\nmode = debug\n".encode("gbk"),
}


def released(data):
    for encoding in ("ascii", "utf-16-le"):  # the second also fits inside big-endian text
        data = data.replace("debug".encode(encoding), "final".encode(encoding))
    return data.replace("debug".encode("utf-16-be"), "final".encode("utf-16-be"))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("tool", ["write", "edit"])
async def test_changing_what_read_showed_changes_no_other_byte(form, tool):
    put({"f": FORMS[form]})
    seen = (await use("read", path="f")).text.partition("[Not all")[0]
    new = seen.replace("debug", "final")
    given = {"content": new} if tool == "write" else {"old_text": seen, "new_text": new}
    assert (await use(tool, path="f", **given)).outcome == "completed"
    assert Path("f").read_bytes() == released(FORMS[form]) != FORMS[form]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("ripgrep", [True, False])
async def test_grep_shows_the_line_that_read_does(form, ripgrep, monkeypatch):
    put({"f": FORMS[form]})
    if not ripgrep:
        monkeypatch.setenv("PATH", "")
    numbered = (await use("read", path="f", line_numbers=True)).text.split("\n")
    [line] = [line for line in numbered if "debug" in line]
    found = (await use("grep", pattern="^mode")).text
    assert found.split("\n")[0] == "f:" + line.replace("\t", ":", 1)
    assert ("UTF-8" in found) == (form == "one stray byte")


async def test_text_in_an_unknown_encoding_is_said_to_be_so_and_is_not_mixed_with_utf8():
    put({"f": b"caf\xe9 au lait\n"})
    assert (await use("read", path="f")).text.startswith("caf\\xe9 au lait\n[Not all of this text")
    assert "unknown" in (await use("edit", path="f", old_text="lait", new_text="thé")).text
    assert "UTF-8" in (await use("edit", path="f", old_text="café", new_text="tea")).text
    assert Path("f").read_bytes() == b"caf\xe9 au lait\n"
    assert "now UTF-8" in (await use("write", path="f", content="café\n")).text


async def test_an_escape_in_source_code_stays_an_escape():
    put({"f": 'a = b"\\xe9"\n'})
    await use("edit", path="f", old_text='b"\\xe9"', new_text='b"\\xe9\\xff"')
    assert Path("f").read_text() == 'a = b"\\xe9\\xff"\n'


async def test_numbers_follow_the_offset():
    put({"f": "a\nb\nc\nd\n"})
    end = await use("read", path="f", offset=2, limit=2, line_numbers=True)
    assert end.text == "2\tb\n3\tc\n[Lines 2 to 3. For more, use offset=4.]"


@pytest.mark.parametrize("start", [29_990, 29_999, 38_180])
async def test_a_cut_line_shows_no_part_of_a_secret(start, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", token := "QRSTUVWXYZ" * 40)
    put({"f": token * 25 + "." * (start - 10_000) + token + "." * 10_000})
    put({"g": "." * start + token + "." * 10_000})
    for path in "fg":
        text = (await use("read", path=path)).text
        assert "Q" not in text and "line cut" in text


@pytest.mark.parametrize(
    ("real", "asked", "told"),
    [
        ("Shot 9.15\u202fAM.txt", "Shot 9.15 AM.txt", "U+202F"),
        ("cafe\u0301/menu", "café/menu", "U+0301"),
        ("Ann\u2019s.md", "Ann's.md", "U+2019"),
        ("src/Button.tsx", "src/button.tsx", '"Button.tsx"'),
    ],
)
async def test_a_path_that_is_almost_right_gets_a_hint(real, asked, told):
    put({real: "x"})
    assert told in (await use("read", path=asked)).text
    assert told in (await use("edit", path=asked, old_text="x", new_text="y")).text


@pytest.mark.parametrize(
    ("line", "old", "told"),
    [("3\xa0days", "3 days", "U+00A0"), ("\tgo()", "    go()", "TAB"), ("“a”", '"a"', "U+201C")],
)
async def test_an_edit_that_is_almost_right_is_shown_the_files_text(line, old, told):
    put({"f": f"first\n{line}\nlast\n"})
    text = (await use("edit", path="f", old_text=f"{old}\nlast", new_text="x")).text
    assert told in text and "line 2" in text and text.endswith(f"{line}\nlast")


async def test_brackets_in_a_pattern_may_be_a_folders_name():
    put({"app/[id]/page.tsx": "x", "app/[[...all]]/page.tsx": "x", "a1": "", "a3": ""})
    for folder in ("[id]", "[[...all]]"):
        assert (await use("glob", pattern=f"app/{folder}/*")).text == f"app/{folder}/page.tsx"
    assert (await use("grep", pattern="x", glob="app/[id]/*")).text == "app/[id]/page.tsx:1:x"
    assert (await use("glob", pattern="a[12]")).text == "a1"


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        (call("edit", path="f", old_text="absent", new_text="x"), "failed"),
        (call("edit", path="missing", old_text="a", new_text="x"), "failed"),
        (call("write", path=".", content="x"), "failed"),
        (call("write", path="f/inside", content="x"), "failed"),
        (call("write", path="../outside", content="x"), "denied"),
        (call("write", path=".env", content="x"), "denied"),
    ],
)
async def test_nobody_is_asked_about_a_change_that_must_fail(change, outcome):
    put({"f": "a"})
    agent = Agent(ScriptedModel(change, "."), tools=["write", "edit"], approval=True)
    result = await agent.run("Go.")
    assert (result.status, [end.outcome for end in ends(result)]) == ("done", [outcome])


async def test_an_added_folder_is_open_under_the_same_rules(tmp_path, monkeypatch):
    put({"work/a": "", "lib/b.py": "heron", "lib/.env": "heron", "other/c": "heron"})
    monkeypatch.chdir("work")
    os.symlink(tmp_path / "other", tmp_path / "lib/out")
    config = {"add_dirs": [str(tmp_path / "lib")]}
    assert (await use("read", config, path="../lib/b.py")).text == "heron"
    found = await use("grep", config, pattern="heron", path="../lib")
    assert found.text == f"{tmp_path}/lib/b.py:1:heron"
    assert (await use("write", config, path="../lib/new", content="x")).outcome == "completed"
    for path in ("../lib/.env", "../other/c", "../lib/out/c"):
        assert (await use("read", config, path=path)).outcome == "denied"
    model = ScriptedModel(call("write", path="../lib/.git/hooks/x", content="x"))
    assert (await Agent(model, tools=["write"], config=config).run("Go.")).status == "waiting"


@pytest.mark.parametrize("before", [None, "a\n", "line\n" * 20_000], ids=["new", "short", "long"])
@pytest.mark.parametrize("edited", [None, {"path": "f", "content": "theirs"}])
async def test_an_approved_write_does_not_erase_what_was_saved_since_its_diff(before, edited):
    put({} if before is None else {"f": before})
    model = ScriptedModel(call("write", path="f", content="new"), ".")
    session = Session(Agent(model, tools=["write"], approval=True))
    [pending] = (await session.run("Go.")).pending
    put({"f": (mine := f"{before or ''}mine\n")})
    await session.approve(pending.id, arguments=edited)
    [end] = ends(await session.resume())
    assert "has changed since" in end.text and Path("f").read_text() == mine


async def test_an_approved_edit_lands_beside_what_was_saved_since():
    put({"f": "a\n"})
    model = ScriptedModel(call("edit", path="f", old_text="a", new_text="b"), ".")
    session = Session(Agent(model, tools=["edit"], approval=True))
    [pending] = (await session.run("Go.")).pending
    put({"f": "top\na\n"})
    await session.approve(pending.id)
    await session.resume()
    assert Path("f").read_text() == "top\nb\n"


@pytest.mark.parametrize("line", [1, 4, 50_000, 99_998, 100_000])
async def test_a_diff_in_a_long_file_has_the_changed_line_and_its_true_number(line):
    lines = [f"row {number % 150}" for number in range(100_000)]
    lines[line - 1] = "old"
    put({"f": "\n".join(lines)})
    model = ScriptedModel(call("edit", path="f", old_text="old", new_text="new"))
    [pending] = (await Agent(model, tools=["edit"], approval=True).run("Go.")).pending
    heading, *rows = pending.preview.split("\n")[2:]
    first, last = max(line - 3, 1), min(line + 3, 100_000)
    assert heading == f"@@ -{first},{last - first + 1} +{first},{last - first + 1} @@"
    assert rows[line - first :][:2] == ["-old", "+new"]
