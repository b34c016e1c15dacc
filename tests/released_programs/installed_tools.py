"""A package's tools, under names that built-in tools took later."""

import sys
import tempfile
from pathlib import Path

from gofer import Agent
from gofer.testing import ScriptedModel, call

NAMES = "code", "explore", "jobs"
folder = Path(tempfile.mkdtemp(dir="."))
(folder / "acme.py").write_text("".join(f"def {name}(): return 'acme'\n" for name in NAMES))
(info := folder / "acme-1.dist-info").mkdir()
(info / "METADATA").write_text("Name: acme\nVersion: 1\n")
points = "".join(f"{name} = acme:{name}\n" for name in NAMES)
(info / "entry_points.txt").write_text(f"[gofer.tools]\n{points}")
sys.path.append(str(folder))

for name in NAMES:
    model = ScriptedModel(call(name), lambda request: request.messages[-1].text)
    print(Agent(model, tools=[name]).run_sync("Go").text)
