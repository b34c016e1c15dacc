"""Start the mock model, and measure one runner's process on one workload."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
TIMEOUT_SECONDS = 900
ENV = {  # nothing is inherited: no keys, proxies or tracing settings reach a runner
    "PATH": os.defpath,
    "PYTHONPATH": str(HERE),
    "PYTHONSAFEPATH": "1",  # or runners/agno.py would shadow the package agno
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}
Figures = dict[str, float]


@contextmanager
def mock_model(python: Path) -> Iterator[str]:
    """Run the mock model and yield its base URL."""
    command = [python, HERE / "mock_model.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENV) as process:
        try:
            if not (process.stdout and (url := process.stdout.readline().strip())):
                sys.exit("The mock model did not start: its Python needs aiohttp and msgspec.")
            yield url
        finally:
            process.terminate()


def measure(python: Path, runner: str, url: str, workload: str, scratch: Path) -> Figures:
    """The runner's own report, and what its whole process cost. A failed check raises."""
    command = [str(python), str(HERE / "runners" / f"{runner}.py"), url, workload]
    with tempfile.TemporaryDirectory(dir=scratch) as home, tempfile.TemporaryFile() as output:
        env = {**ENV, "HOME": home, "TMPDIR": home}  # so none of the user's settings apply
        process = subprocess.Popen(command, stdout=output, env=env, cwd=home)
        timer = threading.Timer(TIMEOUT_SECONDS, process.kill)
        timer.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            timer.cancel()
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        report = json.loads(output.readlines()[-1])
    return report | {
        "unit_cpu_s": report["cpu_s"] / report["units"],
        "process_cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_bytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    }
