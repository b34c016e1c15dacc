"""What each table compares, and how it is printed."""

from statistics import median
from typing import NamedTuple

from benchmarks.peers.processes import Figures

UNITS = {"ms": 1e3, "µs": 1e6, "kB": 1e-3, "MB": 1e-6}
Rounds = dict[tuple[str, str], list[Figures]]  # by runner and workload


class Runner(NamedTuple):
    title: str
    environment: str


class Row(NamedTuple):
    title: str
    workload: str
    field: str
    unit: str


class Table(NamedTuple):
    runners: list[str]
    rows: list[Row]


RUNNERS = {
    "floor": Runner("floor", "floor"),
    "gofer": Runner("gofer", "gofer"),
    "sdk": Runner("OpenAI's SDK", "sdk"),
    "pydantic_ai": Runner("pydantic-ai", "pydantic_ai"),
    "openai_agents": Runner("openai-agents", "openai_agents"),
    "agno": Runner("Agno", "agno"),
    "langchain": Runner("LangChain", "langchain"),
    "strands": Runner("Strands", "strands"),
    "floor_stored": Runner("by hand", "floor"),
    "gofer_stored": Runner("gofer", "gofer"),
    "langgraph_stored": Runner("LangGraph", "langgraph"),
    "dbos_stored": Runner("pydantic-ai on DBOS", "dbos"),
}
TURN = Row("one model turn", "turn", "unit_cpu_s", "µs")
LONG = Row("a run of 200 turns", "long", "cpu_s", "ms")
FANOUT = [
    Row("500 sessions at once", "fanout", "cpu_s", "ms"),
    Row("their peak memory", "fanout", "peak_bytes", "MB"),
]
TABLES = {
    "memory": Table(
        ["floor", "gofer", "sdk", "pydantic_ai", "openai_agents", "agno", "langchain", "strands"],
        [
            Row("start, import and one tool call", "cold", "process_cpu_s", "ms"),
            TURN,
            LONG,
            Row("one streamed delta, in a burst", "stream", "unit_cpu_s", "µs"),
            *FANOUT,
        ],
    ),
    "stored": Table(
        ["floor", "floor_stored", "gofer_stored", "langgraph_stored", "dbos_stored"],
        [TURN, LONG, Row("its database", "long", "stored_bytes", "kB"), *FANOUT],
    ),
    "large": Table(
        ["floor", "gofer"],
        [
            Row("a run of 2,000 turns", "longer", "cpu_s", "ms"),
            Row("its peak memory", "longer", "peak_bytes", "MB"),
            Row("5,000 sessions at once", "wider", "cpu_s", "ms"),
            Row("their peak memory", "wider", "peak_bytes", "MB"),
            Row("200 turns to a history of 1 MB, with 50 tools", "heavy", "cpu_s", "ms"),
            Row("its peak memory", "heavy", "peak_bytes", "MB"),
        ],
    ),
}


def cell(rounds: Rounds, runner: str, row: Row) -> str:
    """The floor's median, or the median of a runner's ratios to the floor of the same round."""
    own, floor = rounds[runner, row.workload], rounds["floor", row.workload]
    if not all(own) or not all(floor):
        return "failed"
    if runner == "floor" or not floor[0][row.field]:
        value = median(figures[row.field] for figures in own) * UNITS[row.unit]
        return f"{value:,.{int(value < 10)}f} {row.unit}" if value else ""
    ratio = median(a[row.field] / b[row.field] for a, b in zip(own, floor, strict=True))
    return f"{ratio:.{2 if ratio < 4 else 1 if ratio < 10 else 0}f}×"


def markdown(runners: list[str], rows: list[list[str]]) -> str:
    heading = ["", *(RUNNERS[name].title for name in runners)]
    lines = [heading, ["---", *["--:"] * len(runners)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
