import sys

import pytest

from gofer import Agent, Session, ToolRegistry
from gofer._config.settings import home
from gofer.errors import UsageError
from gofer.testing import ScriptedModel, call
from tests.support.files import tool_file, write

CLASSES = """
    from gofer import Tool, ToolResult

    class Base(Tool):
        description = "Shared."

    class Deploy(Base):
        name = "deploy"
        input_schema = {"type": "object", "properties": {"n": {"type": "integer"}}}

        async def execute(self, input, context):
            if input["n"] > 1:
                return ToolResult.needs_input(f"Really, in {context.config['region']}?")
            return ToolResult.failure(f"Refused: {len(context.config['deploy_token'])}")

    class Greeter(Base):
        def __init__(self, name):
            self.name = name

    hello = Greeter("hello")
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


def discovered(path="tools"):
    return {tool.name: tool for tool in ToolRegistry().discover(path)}


@pytest.mark.parametrize(
    "folder", ["agents/a", "agents/shared", "app/agents/shared", ".gofer", "HOME"]
)
async def test_a_dropped_in_file_is_found_and_called(folder):
    write("agents/a/instructions.md", "Help.")
    write(f"{folder.replace('HOME', str(home()))}/tools/status.py", tool_file("status", "green"))
    model = ScriptedModel(call("status"), lambda request: request.messages[-1].parts[0].text)
    assert (await Agent.load("a", model=model).run("?")).text == "green"


async def test_a_tool_class_gets_settings_and_secrets_and_may_fail_or_ask():
    write(".gofer/tools/deploy.py", CLASSES)
    write("gofer.toml", "[tools.deploy]\nregion = 'north'")
    write(".env", "DEPLOY_TOKEN=deploy-5c1e7b9a3")
    model = ScriptedModel(call("deploy", n="1"), call("deploy", n=2), "Done.")
    session = Session(Agent(model, tools=["deploy"]))
    result = await session.run("go")
    assert model.requests[1].messages[-1].parts[0].text == "Refused: 16"
    assert result.pending[0].question == "Really, in north?"
    await session.answer(result.pending[0].id, "yes")
    assert (await session.resume()).text == "Done."


def test_classes_and_instances_are_found_once_and_bases_are_not():
    write("tools/many.py", CLASSES)
    assert sorted(discovered()) == ["deploy", "hello"]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("\ndef broken(:", "tools/bad.py:2: SyntaxError"),
        ("\n\nimport not_installed", "tools/bad.py:3: ModuleNotFoundError"),
        ("import sys\nsys.exit(1)", "tools/bad.py:2: SystemExit"),
        ("import gofer\n@gofer.tool\ndef f(x: type): ...", 'tools/bad.py:2: f, "x"'),
        ("def forgot(): ...", "tools/bad.py: it has no tool. Mark a function with @tool"),
        ("import gofer\nclass A(gofer.Tool): ...", "tools/bad.py: A has no name"),
        (
            "import gofer\nclass A(gofer.Tool):\n name = 'a'\n input_schema = {'type': 'dict'}",
            "tools/bad.py: The JSON Schema is not valid",
        ),
    ],
)
def test_a_broken_file_is_named_and_the_others_load(content, warning, caplog):
    write("tools/bad.py", content)
    write("tools/good.py", tool_file("good"))
    assert list(discovered()) == ["good"]
    assert warning in caplog.text


def test_each_folder_has_its_own_helpers_and_modules_keep_their_names():
    for folder in ("one", "two"):
        write(f"{folder}/_words.py", f"WORD = {folder!r}")
        code = "import json, gofer, _words\n@gofer.tool\ndef say(): return json.dumps(_words.WORD)"
        write(f"{folder}/json.py", code)
    assert [discovered(folder)["say"]() for folder in ("one", "two")] == ['"one"', '"two"']


def test_two_agents_in_code_each_import_their_own_tools_folder():
    for name in ("one", "two"):
        write(f"agents/{name}/tools/say.py", tool_file("say", name))
        code = "import gofer\nfrom tools.say import say\nagent = gofer.Agent(tools=[say])"
        write(f"agents/{name}/agent.py", code)
    assert [Agent.load(name).tools[0]() for name in ("one", "two")] == ["one", "two"]


def test_a_file_with_a_mark_odd_name_and_postponed_annotations_loads():
    code = (
        "from __future__ import annotations\r\nimport dataclasses, gofer\r\n"
        "@dataclasses.dataclass\r\nclass Size:\r\n width: int\r\n"
        "@gofer.tool\r\ndef fit(size: Size, context: gofer.Context): ...\r\n"
    )
    write("tools/my tool-v1.2.PY", code.encode("utf-8-sig"))
    assert discovered()["fit"].parse({"size": {"width": 2}})["size"].width == 2


def test_the_project_is_importable_only_once_a_tool_asks_for_it(tmp_path):
    write("tools/plain.py", tool_file("plain"))
    discovered()
    assert str(tmp_path) not in sys.path
    write("shop_of_this_test/prices.py", "TEA = 3")
    write(
        "tools/tea.py",
        """
        import gofer
        @gofer.tool
        def tea():
            from shop_of_this_test import prices
            return prices.TEA
        """,
    )
    assert discovered()["tea"]() == 3


def test_an_edited_file_is_read_again():
    write("tools/a.py", tool_file("a", "old"))
    assert discovered()["a"] is discovered()["a"]
    write("tools/a.py", tool_file("a", "newer"))
    assert discovered()["a"]() == "newer"


def test_the_nearest_tool_of_a_name_wins():
    write("agents/a/agent.toml", "tools = ['todo', '*']")
    for folder in ("agents/a", "agents/shared", home()):
        write(f"{folder}/tools/t.py", tool_file("todo", str(folder)))
    assert [tool() for tool in Agent.load("a").tools] == ["agents/a"]


def test_a_registry_registers_and_gets():
    registry = ToolRegistry()

    @registry.register
    def double(n: int):
        return 2 * n

    registry.register("todo")
    assert (double(2), registry.get("double").parse({"n": "2"})) == (4, {"n": 2})
    assert [tool.name for tool in registry] == ["double", "todo"]
    with pytest.raises(UsageError, match='Did you mean "double"'):
        registry.get("dubble")
    with pytest.raises(UsageError, match="Two tools"):
        registry.register(double)
    with pytest.raises(UsageError, match="does not exist"):
        registry.discover("nowhere")
