"""Start-up of `gofer run` against a hand-written client: one cold request each, on loopback.

Run from the repository's root: python benchmarks/command.py
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.vendors import Vendors

RUNS = 7
FLOOR = """
import asyncio, os, aiohttp, msgspec
async def main():
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    async with aiohttp.ClientSession(headers=headers) as client:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        async with client.post(url, json=body) as response:
            print(msgspec.json.decode(await response.read())["choices"][0])
asyncio.run(main())
"""
SUBJECTS = {
    "hand-written": ["-c", FLOOR],
    "gofer run": ["-m", "gofer", "run", "Hi", "--model", "openai-chat:gpt-4o"],
}


def measure(args: list[str], vendors: Vendors, env: dict[str, str]) -> tuple[float, ...]:
    """Seconds until the first request, until the exit, and of CPU."""
    asked = []
    vendors.script(lambda _: asked.append(time.perf_counter()) or "OK")
    cpu, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    subprocess.run([sys.executable, *args], env=env, input=b"", capture_output=True, check=True)
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    return asked[0] - began, time.perf_counter() - began, spent


def main() -> None:
    with Vendors() as vendors, tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/work")
        os.chdir(f"{folder}/work")
        # An installed package has its bytecode, so the first round writes it and is not counted.
        env = {**vendors.env, "GOFER_HOME": f"{folder}/home", "PYTHONPYCACHEPREFIX": folder}
        env["PATH"] = os.environ["PATH"]
        rounds = [[measure(a, vendors, env) for a in SUBJECTS.values()] for _ in range(RUNS + 1)]
    medians = [
        [statistics.median(column) for column in zip(*samples, strict=True)]
        for samples in zip(*rounds[1:], strict=True)
    ]
    print(f"{'':14}{'first request':>18}{'whole run':>18}{'CPU':>18}")
    for name, row in zip(SUBJECTS, medians, strict=True):
        pairs = zip(row, medians[0], strict=True)
        print(f"{name:14}" + "".join(f"{a * 1e3:7.0f} ms ({a / b:.2f}×)" for a, b in pairs))


if __name__ == "__main__":
    main()
