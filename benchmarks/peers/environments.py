"""The contestants, and a virtual environment for each."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gofer-benchmarks"

# The peers are pinned, so that a later run measures the same code.
OPENAI = "openai==3.76.1"
LANGCHAIN = [OPENAI, "langchain==1.7.1", "langgraph==1.3.6", "langchain-openai==1.8.11"]
PACKAGES = {
    "floor": ["aiohttp==3.14.5", "msgspec==0.23.0"],
    "gofer": [str(CHECKOUT)],
    "sdk": [OPENAI],
    "pydantic_ai": [OPENAI, "pydantic-ai-slim[openai]==2.82.0"],
    "openai_agents": [OPENAI, "openai-agents==0.28.0"],
    "agno": [OPENAI, "agno==3.1.10"],
    "langchain": LANGCHAIN,
    "strands": [OPENAI, "strands-agents[openai]==1.70.0"],
    "langgraph": [*LANGCHAIN, "langgraph-checkpoint-sqlite==3.1.2"],
    "dbos": [OPENAI, "pydantic-ai-slim[openai,dbos]==2.82.0", "dbos==3.9.0"],
}


class Size(NamedTuple):
    megabytes: float
    packages: int


def python(name: str) -> Path:
    return CACHE / name / "bin" / "python"


def install(name: str) -> None:
    """Make the environment, unless it is there. gofer's is made anew, from this checkout."""
    folder = CACHE / name
    receipt = folder / "installed.txt"
    wanted = "\n".join([sys.version, *PACKAGES[name]])
    if name != "gofer" and receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing {name} in {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    venv.create(folder, symlinks=True)  # without pip, which would count towards the size
    pip = [sys.executable, "-m", "pip", "--python", str(python(name))]
    if subprocess.run([*pip, "install", "--quiet", *PACKAGES[name]]).returncode:
        sys.exit(f"pip could not install {name}. Leave it out by naming the others with --only.")
    receipt.write_text(wanted)


def size(name: str) -> Size:
    """What the environment holds, without bytecode."""
    [site] = (CACHE / name).glob("lib/*/site-packages")
    files = [path for path in site.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    return Size(megabytes, len(list(site.glob("*.dist-info"))))
