"""Downloads, with the hub's own client against a stand-in hub."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import gofer
from gofer.errors import GoferError, UsageError
from tests.support import needs
from tests.support.waiting import until

for package in ("huggingface_hub", "xllamacpp", "gguf"):
    needs.module(package)

WEIGHTS = b"GGUF" + bytes(3_000_000)
FIND = """
import sys
from gofer._local.hub import files_of
try:
    print(*files_of(sys.argv[1]), sep="\\n")
except ValueError as error:
    sys.exit(str(error))
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, self.path.partition("?")[0].split("/")
        hub.asked.append(self.path)
        listing = parts[1] == "api"
        names = hub.repositories.get("/".join(parts[3:5] if listing else parts[1:3]))
        body = WEIGHTS
        if listing and names:
            rows = [{"type": "file", "path": n, "size": len(WEIGHTS), "oid": "0"} for n in names]
            body = json.dumps(rows).encode()
        elif not names or "/".join(parts[5:]) not in names:
            return self.send_error(403)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(self.path.encode()).hexdigest()}"')
        self.end_headers()
        if self.command == "GET" and hub.stalls and not listing:
            self.wfile.write(body[: len(body) // 2])
            hub.stalls, hub.stalled = False, True
            return self.rfile.read()
        return self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repositories, server.asked, server.stalls, server.stalled = {}, [], False, False
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        for name in ("HF_HOME", "HF_HUB_CACHE"):
            monkeypatch.setenv(name, str(tmp_path / "hub"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def find(name):
    done = subprocess.run([sys.executable, "-c", FIND, name], capture_output=True, text=True)
    return [Path(line) for line in done.stdout.splitlines()], done.stderr


def test_a_killed_download_leaves_nothing_broken_and_a_whole_one_works_offline(hub):
    hub.repositories["Qwen/Qwen3-1.7B-GGUF"] = ["README.md", "Qwen3-1.7B-Q8_0.gguf"]
    hub.stalls = True
    with subprocess.Popen([sys.executable, "-c", FIND, ""], stderr=subprocess.DEVNULL) as first:
        until(lambda: hub.stalled)
        first.kill()
    [file], said = find("")
    assert file.read_bytes() == WEIGHTS and "Qwen/Qwen3-1.7B-GGUF (3 MB)" in said
    hub.asked.clear()
    assert find("") == ([file], "") and not hub.asked


def test_a_refused_default_falls_back_and_says_so(hub):
    files, said = find("")
    assert "refused Qwen/Qwen3-1.7B-GGUF, so the embedded model is HuggingFaceTB/SmolLM2" in said
    assert not files and "SmolLM2-1.7B-Instruct (HTTP 403)" in said


def test_a_repository_gives_one_quantization_with_all_its_shards(hub):
    shards = [f"f16/m-F16-0000{n}-of-00002.gguf" for n in (1, 2)]
    hub.repositories["a/b"] = ["mmproj-Q4_K_M.gguf", "m-Q2_K.gguf", "m-Q4_K_M.gguf", *shards]
    assert [file.name for file in find("a/b")[0]] == ["m-Q4_K_M.gguf"]
    assert [file.name for file in find("a/b:f16")[0]] == [os.path.basename(s) for s in shards]
    assert "no such GGUF file" in find("a/b:Q9")[1]


@pytest.mark.parametrize(
    ("name", "content", "error", "said"),
    [
        ("models/gone.gguf", None, UsageError, "There is no file"),
        ("page.gguf", b"<html>", UsageError, "not a GGUF file"),
        ("cut.gguf", b"GGUF\3\0\0\0", GoferError, "llama.cpp cannot load .*cut.gguf: .+damaged"),
    ],
)
async def test_a_wrong_file_gets_a_clear_error(name, content, error, said, capfd):
    if content:
        Path(name).write_bytes(content)
    with pytest.raises(error, match=said):
        await gofer.model(f"local:{name}").complete("Hi")
    assert capfd.readouterr() == ("", "")
