"""Start-up: 200 skills and 50 agents against none, and quick commands against bare Python.

Run from the repository's root: python benchmarks/startup.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.files import write
from tests.support.vendors import MODELS, Vendors

ROUNDS = 9
GOFER = [sys.executable, "-m", "gofer"]
RUN = [*GOFER, "run", "Hi", "--trust", "--model", MODELS["anthropic"]]
BODY = "Do this step with care, and then check what it did.\n" * 100


def fill(folder):
    for n in range(200):
        needs = "requires:\n  bins: [sh]\n" if n % 10 == 0 else ""
        front = f"name: skill-{n}\ndescription: Use when: task {n} comes up.\nlicense: MIT\n{needs}"
        write(folder / f"agents/shared/skills/skill-{n}/SKILL.md", f"---\n{front}---\n{BODY}")
    for n in range(50):
        write(folder / f"agents/agent-{n}/instructions.md", BODY)
        write(folder / f"agents/agent-{n}/agent.toml", 'tools = ["read"]\nmax_turns = 9\n')


def measure(command, folder, env):
    """Milliseconds on the clock and of CPU."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, input=b"", capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return 1000 * (time.perf_counter() - start), 1000 * cpu


def main():
    with tempfile.TemporaryDirectory() as root, Vendors() as vendors:
        empty, full = Path(root, "empty"), Path(root, "full")
        empty.mkdir()
        fill(full)
        env = {**os.environ, **vendors.env, "GOFER_HOME": str(Path(root, "home"))}
        # An installed package has its bytecode; the first round writes it here.
        env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(Path(root, "cache"))}
        cases = {
            "import asyncio": ([sys.executable, "-c", "import asyncio"], empty),
            "gofer --help": ([*GOFER, "--help"], empty),
            "gofer list": ([*GOFER, "list"], empty),
            "gofer list, full": ([*GOFER, "list", "--trust"], full),
            "gofer run": (RUN, empty),
            "gofer run, full": (RUN, full),
        }
        rounds = [{n: measure(*case, env) for n, case in cases.items()} for _ in range(ROUNDS)]
        assert "skill-199" in vendors.requests[-1].system
    best = {name: [min(r[name][kind] for r in rounds) for kind in (0, 1)] for name in cases}
    print(f"Best of {ROUNDS}; full is 200 skills and 50 agents.")
    print(f"{'':18}{'clock ms':>10}{'CPU ms':>10}{'x asyncio':>11}")
    for name, (clock, cpu) in best.items():
        print(f"{name:18}{clock:10.0f}{cpu:10.0f}{clock / best['import asyncio'][0]:11.1f}")
    for name in ("gofer list", "gofer run"):
        # Neighbouring runs meet the same load, which the two best runs need not.
        clock, cpu = (median(r[f"{name}, full"][k] - r[name][k] for r in rounds) for k in (0, 1))
        print(f"A full project adds {clock:.0f} ms ({cpu:.0f} ms of CPU) to {name}, as a median.")


if __name__ == "__main__":
    main()
