"""The workspace tools in a tree of 50,000 files, beside ripgrep. Run: python benchmarks/files.py"""

import asyncio
import os
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from gofer import Context
from gofer._util.threads import call
from gofer.tools import _search
from gofer.tools._snapshots import Snapshot
from gofer.tools._workspace_tools import BASH, GLOB, GREP, READ

FILES, LINES = 50_000, 2_000_000


def build(root: Path) -> None:
    body = "".join(f"def function_{n}(value):\n    return value + {n}\n" for n in range(20))
    for n in range(FILES):
        folder = root / f"package{n // 1000}" / f"module{n // 25}"
        if n % 25 == 0:
            folder.mkdir(parents=True)
        (folder / f"file{n}.py").write_text(body + "# needle\n" * (n % 1000 == 0))
    (root / ".gitignore").write_text("*.log\n*.pyc\nbuild/\n/dist\n")
    (root / "big.log").write_text("".join(f"line {n}\n" for n in range(1, LINES + 1)))


async def measure(name: str, work, expected: str, floor: float | None = None) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        result = await work()
        times.append(time.perf_counter() - began)
        assert expected in str(result), result
    ratio = f"{min(times) / floor:8.2f}×" if floor else ""
    print(f"{name:38}{min(times) * 1000:9.1f} ms{ratio}")
    return min(times)


async def main(root: Path) -> None:
    def tool(entry, **input):
        return partial(call, entry[0].execute, input, Context(workspace=root))

    def program(*argv):
        options = {"cwd": root, "stdin": subprocess.DEVNULL}
        return partial(call, subprocess.check_output, argv, **options)

    floor = await measure("rg needle", program("rg", "-n", "needle", "."), "file49000")
    await measure("  grep", tool(GREP, pattern="needle"), "file49000", floor)
    with patch.object(_search, "program", return_value=None):
        await measure("  grep, without ripgrep", tool(GREP, pattern="needle"), "file49000", floor)
    floor = await measure("rg --files", program("rg", "--files", "-g", "file4900?.py"), "49000")
    await measure("  glob", tool(GLOB, pattern="file4900?.py"), "49000", floor)
    last, small = f"line {LINES}", "package49/module1960/file49000.py"
    floor = await measure(
        "rg, the last of 2,000,000 lines", program("rg", "-n", last, "big.log"), last
    )
    await measure("  read, at that offset", tool(READ, path="big.log", offset=LINES), last, floor)
    floor = await measure("rg, one small file", program("rg", "", small), "needle")
    await measure("  read", tool(READ, path=small), "needle", floor)
    await measure("bash: echo, in the sandbox", tool(BASH, command="echo hi"), "hi")

    def checkpoint() -> None:
        snapshot = Snapshot("benchmark", (0, 0), "bash", root / "package0")
        snapshot.before()
        snapshot.after()

    await measure("undo's record of a call, 1,000 files", partial(call, checkpoint), "")


if __name__ == "__main__":
    if not shutil.which("rg"):
        raise SystemExit("This benchmark needs ripgrep.")
    # In memory where possible: on a slow disk, making the files takes minutes.
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if os.path.isdir("/dev/shm") else None
    ) as folder:
        os.environ["GOFER_HOME"] = f"{folder}/home"
        build(tree := Path(folder).resolve() / "tree")
        asyncio.run(main(tree))
