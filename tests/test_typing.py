"""What `mypy --strict` accepts and refuses in a user's program."""

import dataclasses
import inspect
import re
import subprocess
import sys

from gofer import Agent
from gofer._config.settings import Settings, SettingsTable
from gofer._core.options import AgentOptions
from gofer._util.subclasses import replaceable_property
from tests.support import needs
from tests.test_public_api import public_modules

RIGHT = """
from dataclasses import dataclass
from typing import Any, assert_type

from gofer import *
from gofer.testing import ScriptedModel

@dataclass
class Shop:
    name: str

@dataclass
class Refusal:
    why: str

class Stock(Tool):
    name = "stock"

    @property
    def description(self) -> str:
        return "How many are left."

class Watch(Extension):
    async def on_event(self, run: Run, event: Event) -> None: ...
    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        return await proceed(request)
    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        return await proceed(use)

class Checks:
    def check_input(self, message: Message) -> None: ...

def greet(context: Context[Shop]) -> str:
    return assert_type(context.deps.name, str)

@tool(effect="read")
def count(sku: str) -> int:
    return 1

async def fetch(sku: str) -> Shop:
    return Shop(sku)

@workflow
async def flow(sku: str, context: Context[Shop]) -> Shop:
    assert_type(await context.call(count, sku), int)
    assert_type(await context.call(flow, sku), Shop)
    assert_type(await context.call(fetch, sku=sku), Shop)
    assert_type(await context.call(typed, "Hi"), Shop | Refusal)
    assert_type(await context.wait("go", output=int), int)
    assert_type(await context.ask("Well?"), str)
    return await context.call(agent, "Hi", output=Shop)

agent = Agent(
    ScriptedModel(),
    instructions=["Help.", greet],
    tools=["bash", count, greet, Stock, Stock(), flow, [Watch()]],
    approval={"mode": "auto", "deny": ["bash(rm *)"], "expires": 60},
    hooks={"before_tool": [print], "check_output": print},
    budget={"usd": 1},
)
typed = Agent("sonnet", output=Shop | Refusal, hooks=Checks(), handoffs=[agent, "faq"])
session = Session(agent, store="sqlite:///a.db", deps=Shop("x"))
configure(default_model="sonnet")

async def main() -> None:
    assert_type((await typed.run("Hi", deps=Shop("x"))).output, Shop | Refusal)
    assert_type((await agent.run("Hi", output=list[Shop])).output, list[Shop])
    assert_type((await session.resume(output=int)).output, int)
    assert_type((await Session(flow).run("a")).output, Shop)
    assert_type((await session.run("Hi")).output, Any)
    Runner([agent, flow], deps=lambda session: Shop("x"))
"""
PROPERTIES = property, replaceable_property
SLIPS = [
    'Agent(approval="readonly")',
    'Agent(approval={"alow": ["ls"]})',
    "Agent(tools=[42])",
    'Agent(hooks={"befor_tool": print})',
    "Agent(hooks=Shop('x'))",
    'Agent(budget={"dollars": 1})',
    "Agent(instruction='Help.')",
    "Session(agent, store=42)",
    'session.add_hook("before_tools", print)',
    'session.stream("Hi", outptu=int)',
    'agent.stream("Hi", outptu=int)',
    'configure(default_modle="sonnet")',
    "Context[Shop]().deps.nmae",
]


def test_mypy_accepts_the_right_uses_and_the_examples_and_refuses_each_slip(tmp_path):
    needs.module("mypy")
    (tmp_path / "app.py").write_text(RIGHT + "\n".join(SLIPS) + "\n")
    cache = needs.ROOT / ".mypy_cache"
    examples = sorted((needs.ROOT / "examples" / "app").glob("*.py"))
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "app.py", *examples]
    done = subprocess.run(command, capture_output=True, text=True)
    first = RIGHT.count("\n") + 1
    refused = set(re.findall(r"^(\S+?:\d+): error", done.stdout, re.M))
    assert refused == {f"app.py:{first + index}" for index in range(len(SLIPS))}


def test_the_typed_keywords_are_the_real_ones():
    assert (*SettingsTable.__annotations__,) == Settings.__struct_fields__
    fields = {field.name for field in dataclasses.fields(Agent)}
    assert fields - AgentOptions.__annotations__.keys() == {"model", "output", "workflow"}
    assert AgentOptions.__annotations__.keys() <= fields


def test_every_public_class_function_and_method_has_a_docstring():
    needs.module("aiogram")
    missing = []
    for module in public_modules():
        for name in module.__all__:
            value = getattr(module, name)
            members = vars(value).items() if inspect.isclass(value) else ()
            for path, each in [(name, value), *((f"{name}.{key}", item) for key, item in members)]:
                code = inspect.isclass(each) or inspect.isfunction(each) or type(each) in PROPERTIES
                hidden = re.search(r"\.(_|test_)", path)
                documented = each.__doc__ if inspect.isclass(each) else None
                if code and not hidden and not inspect.isclass(each):
                    owner = value if "." in path else module
                    documented = inspect.getdoc(getattr(owner, path.rpartition(".")[2]))
                if code and not hidden and not documented:
                    missing.append(f"{module.__name__}.{path}")
    assert not missing, " ".join(missing)
