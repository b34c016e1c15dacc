"""A whole task, as an unprivileged user: explore, install, edit, test, serve, commit and undo."""

import functools
import io
import json
import os
import socket
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.tools import put

# Root gives up its rights in a user namespace, where it can still read this interpreter.
AS_USER = ["unshare", "--map-user=1000", "--map-group=1000"] if os.getuid() == 0 else []
PYTHON = {
    "file": "app.py",
    "files": {"app.py": "WORD = 'old'\n", ".gitignore": "deps\n__pycache__\n"},
    "install": "python -m pip install -q --target deps greeting",
    "test": "PYTHONPATH=deps python -c 'import app, greeting; print(greeting.HI, app.WORD)'",
    "serve": "python -m http.server {port}",
}
NODE = {
    "file": "app.js",
    "files": {
        "app.js": "exports.word = 'old'\n",
        "test.js": "console.log(require('greeting'), require('./app').word)\n",
        "serve.js": "require('http').createServer((_, r) => r.end(require('./app').word))"
        ".listen(process.argv[2])",
        "package.json": '{"scripts": {"test": "node test.js"}}',
        ".gitignore": "node_modules\n",
    },
    "install": "npm install --no-audit greeting",
    "test": "npm test --silent",
    "serve": "node serve.js {port}",
}


@pytest.fixture
def registry(tmp_path, home):
    """A package for pip and one for npm on loopback, named only in the user's own settings."""
    folder = tmp_path / "registry"
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        version = {"name": "greeting", "version": "1.0.0", "dist": {"tarball": f"{url}/g.tgz"}}
        listing = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        put({folder / "greeting": json.dumps(listing), folder / "simple/greeting/keep": ""})
        with tarfile.open(folder / "g.tgz", "w:gz") as archive:
            for name, text in {
                "package.json": json.dumps(version),
                "index.js": "module.exports='hi'",
            }.items():
                (entry := tarfile.TarInfo(f"package/{name}")).size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        with zipfile.ZipFile(folder / "simple/greeting/greeting-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("greeting.py", "HI = 'hi'")
            wheel.writestr(
                "greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1"
            )
            wheel.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
            wheel.writestr("greeting-1.dist-info/RECORD", "")
        pip = f"[global]\nindex-url = {url}/simple\ndisable-pip-version-check = true\n"
        npm = f"registry={url}/\nupdate-notifier=false\n"
        put({home / ".config/pip/pip.conf": pip, home / ".npmrc": npm})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def sh(script, cwd):
    return subprocess.check_output(script, shell=True, cwd=cwd, text=True).strip()


def build(layout, project, tmp_path):
    root = tmp_path / "repository"
    workspace = root / "packages/api" if layout == "subfolder" else root
    put({workspace / name: text for name, text in project["files"].items()} | {root / "README": ""})
    sh("git init -qb main && git add -A && git commit -qm first", root)
    put({root / "notes.txt": "untracked"} if layout == "subfolder" else {})
    if layout == "worktree":
        sh(f"git worktree add -q {(workspace := tmp_path / 'feature')}", root)
    return workspace


def steps(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port, file = server.getsockname()[1], project["file"]
    fetch = f"until curl -s localhost:{port}/{file}; do sleep 0.1; done"
    return {
        "list": ("bash", {"command": "ls -a && git status --short && git log --oneline"}),
        "search": ("bash", {"command": f"grep -n old {file}"}),
        "read": ("read", {"path": file}),
        "install": ("bash", {"command": project["install"], "needs": ["network"]}),
        "edit": ("edit", {"path": file, "old_text": "old", "new_text": "new"}),
        "test": ("bash", {"command": project["test"]}),
        "serve": ("bash", {"command": project["serve"].format(port=port), "background": True}),
        "fetch": ("bash", {"command": fetch}),
        "stop": ("bash", {"command": "kill %1"}),
        "review": ("bash", {"command": "git diff"}),
        "commit": ("bash", {"command": "git add -A && git commit -qm change"}),
    }


@pytest.mark.parametrize("layout", ["python", "npm", "worktree", "subfolder"])
def test_the_task_is_done_with_few_questions(run, layout, registry, home, tmp_path):
    for program in ("git", "curl", "npm" if layout == "npm" else "git", *AS_USER[:1]):
        needs.program(program)
    sandbox, project = run.keywords["sandbox"], NODE if layout == "npm" else PYTHON
    # Each layout meets both modes, and so does each sandbox.
    mode = (
        "auto"
        if (sandbox == "landlock") == (layout in ("npm", "worktree"))
        else "ask_before_changes"
    )
    put({home / ".gitconfig": "[user]\nname = Dev\nemail = dev@example.com\n"})
    workspace, calls = build(layout, project, tmp_path), steps(project)
    env = {name: os.environ[name] for name in ("HOME", "GOFER_HOME")}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def as_user(*words, **options):
        command = [*AS_USER, sys.executable, *words]
        return subprocess.check_output(command, cwd=workspace, env=env, text=True, **options)

    script = Path(__file__).with_name("scripted_task.py")
    report = json.loads(as_user(script, sandbox, mode, input=json.dumps([*calls.values()])))
    results = dict(zip(calls, report["results"], strict=True))
    asked = [name for name, (_, arguments) in calls.items() if arguments in report["asked"]]

    assert report["user"] != 0 and "exit status" not in str(results), results
    assert asked == (
        ["install"] if mode == "auto" else ["install", "edit", "test", "serve", "fetch", "commit"]
    )
    assert results["test"] == "hi new" and "new" in results["fetch"] and "+" in results["review"]
    assert sh("git log -1 --format='%an: %s'; git status --short .", workspace) == "Dev: change"
    as_user(
        "-m",
        "gofer",
        "undo",
        "--store",
        f"sqlite:///{env['GOFER_HOME']}/task.db",
        stderr=subprocess.STDOUT,
    )
    assert (workspace / project["file"]).read_text() == project["files"][project["file"]]
