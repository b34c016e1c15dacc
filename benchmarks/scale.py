"""The harness's workloads at ten times the size, and stored in SQLite, against its floor.

python benchmarks/scale.py HARNESS [WORKLOAD]...       HARNESS is the folder with mock_model.py
"""

import asyncio
import json
import os
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
# name: (what it is, tool calls a run, samples, sessions at once, the model's delay in ms)
WORKLOADS = {
    "stored": ("one turn, stored in SQLite, a read tool", 10, 31, 1, 0),
    "long": ("a run of 2,000 turns", 2000, 1, 1, 0),
    "fanout": ("5,000 sessions at once", 3, 1, 5000, 200),
    "heavy": ("200 turns to a history of 1 MB, with 50 tools", 200, 1, 1, 0),
}
ROUNDS = 3


def subject(harness, who, name, folder):
    import workloads

    workloads.MAX_TURNS = 10_000
    if name == "heavy":
        plain = workloads.add

        async def add(a: int, b: int) -> str:
            """Add two integers."""
            return " " * 5000 + str(await plain(a, b))  # the mock reads past the padding

        workloads.add = add
    spare = [f"spare_{number}" for number in range(49 if name == "heavy" else 0)]
    if who == "floor":
        floor = runpy.run_path(f"{harness}/runners/floor.py")

        class Floor(floor["Subject"]):
            def __init__(self, *args):
                super().__init__(*args)
                function = workloads.ADD_SCHEMA["function"]
                self.fixed["tools"] += [
                    {"type": "function", "function": {**function, "name": name}} for name in spare
                ]

        return Floor, lambda: floor["http"]().close()

    from gofer import Session, configure, tool

    configure(providers={"openai-chat": {"context_window": 1_000_000}})

    class Gofer(runpy.run_path(f"{HERE}/runner.py")["Subject"]):
        def __init__(self, *args):
            super().__init__(*args)
            tools = [tool(workloads.add, name=name, effect="read") for name in ["add", *spare]]
            self.agent = self.agent.replace(tools=tools)

        async def run(self):
            store = f"sqlite:///{folder}/sessions.db" if name == "stored" else None
            return (await Session(self.agent, store=store).run(workloads.PROMPT)).text

    return Gofer, None


async def measure(harness, url, who, name):
    sys.path[0] = harness
    import workloads

    with tempfile.TemporaryDirectory(dir=HERE) as folder:  # /tmp may be no real disk
        factory, close = subject(harness, who, name, folder)
        load = workloads.Workload("tools", *WORKLOADS[name][1:])
        cpu = (await workloads.measure(factory, url, load))["cpu_s"]
        if close:
            await close()
    print(json.dumps([cpu * 1000, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000]))


def main(harness, *names):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 20_000), most))
    options = {"env": {"PATH": os.defpath}, "text": True}
    command = [sys.executable, f"{harness}/mock_model.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as mock:
        try:
            child = [sys.executable, __file__, "--one", harness, mock.stdout.readline().strip()]
            for name in names or WORKLOADS:
                runs = {"floor": [], "gofer": []}
                for who in [*runs] * ROUNDS:
                    runs[who].append(
                        json.loads(subprocess.check_output([*child, who, name], **options))
                    )
                (floor_cpu, floor_mb), (cpu, mb) = (
                    map(statistics.median, zip(*figures, strict=True)) for figures in runs.values()
                )
                print(
                    f"{WORKLOADS[name][0]}: CPU {cpu / floor_cpu:.1f}× ({cpu:,.0f} ms against "
                    f"{floor_cpu:,.0f}), memory {mb / floor_mb:.1f}× ({mb:.0f} MB)"
                )
        finally:
            mock.terminate()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        asyncio.run(measure(*sys.argv[2:]))
    elif sys.argv[1:]:
        main(os.path.abspath(sys.argv[1]), *sys.argv[2:])
    else:
        sys.exit(__doc__)
