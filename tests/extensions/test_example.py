import json
import subprocess
import sys
from pathlib import Path

from tests.support.needs import ROOT


def test_the_support_agent_pays_once_within_its_cap_and_is_audited():
    example = ROOT / "examples" / "support_agent.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True)
    assert (done.stdout.count("Paid 10000 cents"), done.stderr) == (1, "")
    events = [json.loads(line)["event"] for line in Path("audit.jsonl").read_text().splitlines()]
    assert [e["outcome"] for e in events if e["type"] == "tool_ended"] == ["denied", "completed"]
    assert [e["by"] for e in events if e["type"] == "call_answered"] == ["shift-lead"]
    assert [e["cents"] for e in events if e["type"] == "refund_paid"] == [10_000]
