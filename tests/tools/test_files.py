import os
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gofer import Agent, Context, GoferError, Session
from gofer.testing import ScriptedModel, call
from gofer.tools._read import Read
from gofer.tools._write import Write
from tests.support.tools import ends, put, use

CALLS = {
    "read": {},
    "write": {"content": "x"},
    "edit": {"old_text": "hunter2", "new_text": "x"},
    "grep": {"pattern": "."},
    "glob": {"pattern": "*"},
}


@pytest.mark.parametrize("name", CALLS)
async def test_paths_outside_the_workspace_and_secrets_are_refused(name, tmp_path, monkeypatch):
    (tmp_path / "w").mkdir()
    monkeypatch.chdir("w")
    monkeypatch.setenv("GOFER_HOME", os.path.abspath("state"))
    files = ["../w2/f", ".env", "a/.ENV.local", "a/.ssh/known_hosts", "state/credentials"]
    put(dict.fromkeys(files, "hunter2"))
    os.symlink("../w2", "out")
    os.symlink(".env", "alias")
    for path in [*files, "out/f", "alias", str(tmp_path / "w2/f"), "a/../../w2/f"]:
        end = await use(name, path=path, **CALLS[name])
        assert end.outcome == "denied" and "hunter2" not in end.text, path
    assert {Path(file).read_text() for file in files} == {"hunter2"}


@pytest.mark.parametrize("name", ["read", "write", "edit", "grep"])
@pytest.mark.parametrize(
    "path", ["pipe", "loop", "loop/../up/f", "a\0b", "x" * 5000, "f/g", "\ud800"]
)
async def test_a_path_that_is_no_file_is_a_plain_error(name, path):
    os.mkfifo("pipe")
    os.symlink("loop", "loop2")
    os.symlink("loop2", "loop")
    os.symlink(".", "up")
    put({"f": "hunter2"})
    end = await use(name, path=path, **CALLS[name])
    assert end.outcome == "failed" and "Error" not in end.text


async def test_read_gives_text_folders_images_and_pdfs():
    png, pdf = b"\x89PNG\r\n\x1a\n\0", b"%PDF-1.4"
    put(
        {
            "d/bom": "\ufeffa\r\nb",
            "d/wide": "é\n".encode("utf-16"),
            "d/e/f": "",
        }
    )
    put({"image": png, "doc.pdf": pdf, "blob": b"\0\1"})
    texts = [(await use("read", path=path)).text for path in ("d/bom", "d/wide", "d")]
    assert texts == ["a\nb", "é\n", "bom\ne/\nwide"]
    for path, kind, data in (("image", "image/png", png), ("doc.pdf", "application/pdf", pdf)):
        [media] = (await use("read", path=path)).media
        assert (media.media_type, media.data) == (kind, data)
    assert "binary" in (await use("read", path="blob")).text
    assert (await use("read", path="nope")).text == "nope does not exist."


def test_read_pages_a_big_file_in_bounded_memory():
    put({"big": "x" * 20_000_000 + "".join(f"\n{n}" for n in range(2, 500_000))})
    tracemalloc.start()
    try:
        first = Read().execute({"path": "big"}, Context())
        late = Read().execute({"path": "big", "offset": 400_000, "limit": 2}, Context())
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert "line cut" in first and first.endswith("offset=2.]") and len(first) < 31_000
    assert late == "400000\n400001\n[Lines 400000 to 400001. For more, use offset=400002.]"


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(st.text("aé \x0c", max_size=3), min_size=1),
    st.sampled_from(["utf-8", "utf-16"]),
    st.integers(1, 4),
)
def test_pages_add_up_to_the_file(lines, encoding, limit):
    put({"f": (text := "".join(f"{line}\n" for line in lines)).encode(encoding)})
    starts = range(1, len(lines) + 1, limit)
    pages = [Read().execute({"path": "f", "offset": n, "limit": limit}, Context()) for n in starts]
    assert "".join(page.partition("[Lines")[0] for page in pages) == text


async def test_write_makes_folders_and_keeps_the_mode_and_links():
    await use("write", path="a/b/run", content="one")
    os.chmod("a/b/run", 0o751)
    os.symlink("a/b/run", "link")
    await use("write", path="link", content="two")
    assert Path("a/b/run").read_text() == "two" and os.path.islink("link")
    assert os.stat("a/b/run").st_mode & 0o777 == 0o751 and os.listdir("a/b") == ["run"]


async def test_a_failed_write_leaves_the_old_file(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    put({"f": "old"})
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in (await use("write", path="f", content="new")).text
    assert os.listdir() == ["f"] and Path("f").read_text() == "old"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
async def test_an_edit_keeps_every_other_byte(encoding, end):
    put({"f": f"née\rx\ncafé{end}b{end}last".encode(encoding)})
    os.chmod("f", 0o640)
    accent = "\\xe9" if encoding == "latin-1" else "é"
    await use("edit", path="f", old_text=f"caf{accent}\nb", new_text=f"th{accent}\n\\1\nc")
    assert Path("f").read_bytes() == f"née\rx\nthé{end}\\1{end}c{end}last".encode(encoding)
    assert os.stat("f").st_mode & 0o777 == 0o640


async def test_an_edit_that_starts_with_a_line_break_keeps_it_whole():
    put({"f": "a\r\nb\r\n"})
    await use("edit", path="f", old_text="\nb", new_text="\nc")
    assert Path("f").read_bytes() == b"a\r\nc\r\n"


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("z", "y", "not in f"),
        ("a", "y", "2 times"),
        ("", "y", "empty"),
        ("a a", "→", "cannot hold"),
    ],
)
async def test_an_edit_that_is_unclear_changes_nothing(old, new, told):
    put({"f": b"a a \xe9"})
    assert told in (await use("edit", path="f", old_text=old, new_text=new)).text
    assert Path("f").read_bytes() == b"a a \xe9"


async def test_two_edits_of_one_file_in_one_reply_both_land():
    put({"f": "a b b"})
    edits = [call("edit", path="f", old_text=x, new_text=x.upper(), replace_all=True) for x in "ab"]
    await Agent(ScriptedModel(edits, "."), tools=["edit"]).run("Go.")
    assert Path("f").read_text() == "A B B"


@pytest.mark.parametrize(
    "path",
    [".git/hooks/x", "a/../Gofer.toml", ".mcp.json", "agents/a/tools/t.py", "hooks/x", "kept/t.py"],
)
async def test_settings_and_hooks_are_written_only_with_approval(path):
    os.symlink(".git/hooks", "hooks")
    os.symlink("kept", ".gofer")
    model = ScriptedModel(call("write", path=path, content="new"), ".")
    session = Session(Agent(model, tools=["write"]))
    [pending] = (await session.run("Go.")).pending
    assert "+new" in pending.preview and sorted(os.listdir()) == [".gofer", "hooks"]
    await session.approve(pending.id)
    assert [end.outcome for end in ends(await session.resume())] == ["completed"]
    assert Path(os.path.realpath(path)).read_text() == "new"


async def system_prompt(small=False):
    model = ScriptedModel(".")
    model.small = small
    await Agent(model, tools=["read", "grep"]).run("Go.")
    return model.requests[0].system


async def test_agents_md_is_in_the_prompt_once_and_bounded():
    put({"AGENTS.md": "\ufeffUse tabs.\r\n" + "More.\n" * 100_000})
    prompt = await system_prompt()
    assert prompt.count("\nUse tabs.\n") == 1 and len(prompt) < 17_000
    assert "Use tabs" not in await system_prompt(small=True)


@pytest.mark.parametrize("target", ["../outside", ".env"])
async def test_agents_md_is_no_way_to_other_files(target, tmp_path, monkeypatch):
    (tmp_path / "w").mkdir()
    monkeypatch.chdir("w")
    put({target: "hunter2"})
    os.symlink(target, "AGENTS.md")
    assert "hunter2" not in await system_prompt()


async def test_todo_shows_the_list_even_in_read_only_mode():
    items = [{"text": "Plan", "status": "done"}, {"text": "Build", "status": "pending"}]
    assert (await use("todo", None, "read_only", items=items)).text == "[x] Plan\n[ ] Build"


@pytest.mark.parametrize(
    ("path", "asks"),
    [
        (".claude/skills/a/run.sh", True),
        (".claude/skills/a/SKILL.md", False),
        ("lib/linked/agent.py", True),
        ("lib/linked/notes.txt", False),
        ("sub/HEAD", True),
    ],
)
async def test_what_would_later_run_with_more_rights_is_written_only_with_approval(path, asks):
    put({"lib/linked/instructions.md": "Help.", "agents/README": ""})
    os.symlink("../lib/linked", "agents/linked")
    model = ScriptedModel(call("write", path=path, content="x"), "Done.")
    result = await Agent(model, tools=["write"]).run("Go.")
    assert (result.status == "waiting", os.path.exists(path)) == (asks, not asks)


async def test_writing_back_what_was_read_does_not_erase_a_masked_key(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-0123456789abcdefghij")
    put({"app.ini": f"key = {key}\n"})
    seen = (await use("read", path="app.ini")).text
    back = {"path": "app.ini", "content": f"{seen}a = 1\n"}
    assert (await use("write", **back)).outcome == "denied"
    with pytest.raises(GoferError, match="Use edit"):  # also where no run guards the call
        Write().execute(back, Context())
    assert key in Path("app.ini").read_text()
