import json

import pytest

import gofer
from gofer import Agent, Session
from gofer._config.settings import home
from gofer._project.agents import agent_map, list_agents, load_agent
from gofer.errors import UsageError
from gofer.testing import ScriptedModel, call
from tests.support import command
from tests.support.files import SAVED_AS, skill_file, tool_file, write

READ_ONLY = [
    f"the-{name}"
    for name in [
        "reviewer",
        "auditor",
        "doorman",
        "oracle",
        "envoy",
        "sentinel",
        "warden",
        "steward",
    ]
]
OTHERS = ["research", "skill-writer"] + [
    f"the-{name}"
    for name in ["developer", "scribe", "architect", "tester", "debugger", "herald", "librarian"]
]
ASKING = {"approval": "ask_before_changes"}


async def first_request(name, small=False, **overrides):
    model = ScriptedModel("ok")
    model.small = small
    await Agent.load(name, model=model, **overrides).run("hi")
    return model.requests[0]


async def tool_names(name, **overrides):
    return [tool.name for tool in (await first_request(name, **overrides)).tools]


async def results(name, *calls, **overrides):
    result = await Agent.load(name, model=ScriptedModel(*calls, "ok"), **overrides).run("hi")
    return [event for event in result.events if event.type == "tool_ended"]


@pytest.mark.parametrize("parent", ["agents", "app/agents", "HOME/agents"])
async def test_instructions_alone_are_an_agent(parent):
    write(f"{parent.replace('HOME', str(home()))}/poet/instructions.md", "Rhyme. Always.\n")
    request = await first_request("poet")
    assert (request.system, request.tools) == ("Rhyme. Always.", [])
    assert Agent.load("poet").description == "Rhyme."


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_definition_reads_alike_however_it_was_saved(save):
    write(
        "agents/a/Agent.TOML", save("max_turns = 3\ntemperature = 0.5\n[options]\nlogprobs = 1\n")
    )
    write("agents/a/INSTRUCTIONS.md", save("Café.\n"))
    agent = Agent.load("a")
    assert (agent.instructions, agent.max_turns) == ("Café.", 3)
    assert agent.options == {"temperature": 0.5, "logprobs": 1}


async def test_a_definition_sets_output_config_workspace_and_budget(tmp_path):
    write("agents/a/verdict.json", json.dumps({"type": "object", "required": ["ok"]}))
    write(
        "agents/a/agent.toml",
        """
        output = "verdict.json"
        workspace = "site"
        tools = ["glob"]
        config = {region = "north"}
        budget = {turns = 1}
        """,
    )
    write("site/index.html")
    agent = Agent.load("a", model=ScriptedModel(call("glob", pattern="*"), repeat=True))
    assert (agent.output["required"], agent.config) == (["ok"], {"region": "north"})
    result = await agent.run("go")
    assert result.status == "limit"
    assert [e.text for e in result.events if e.type == "tool_ended"] == ["index.html"]


def test_argument_beats_settings_override_beats_definition_beats_default():
    write("agents/a/agent.toml", "model = 'm1'\nmax_turns = 1\ntool_timeout = 1\ntemperature = 1")
    write(home() / "config.toml", "[agents.a]\nmodel = 'm2'\nmax_turns = 2\nseed = 2")
    write("gofer.toml", "[agents.a]\nmodel = 'm3'")
    defaults = {"tool_timeout": 9, "parallel_tools": False}
    agent = load_agent("a", defaults=defaults, model=None)
    assert (agent.model, agent.max_turns, agent.tool_timeout) == ("m3", 2, 1)
    assert (agent.options, agent.parallel_tools) == ({"temperature": 1, "seed": 2}, False)
    agent = Agent.load("a", model="m4", temperature=0)
    assert (agent.model, agent.options) == ("m4", {"temperature": 0, "seed": 2})


def test_a_provider_stays_with_the_model_that_it_was_named_for():
    write("agents/a/agent.toml", "model = 'llama3'\nprovider = 'ollama'")
    assert Agent.load("a").provider == "ollama"
    assert Agent.load("a", model="gpt-5").provider is None


def test_settings_reach_a_built_in_agent_and_may_define_a_new_one():
    gofer.configure(agents={"the-scribe": {"max_turns": 4}, "butler": {"instructions": "Serve."}})
    assert (Agent.load("the-scribe").max_turns, Agent.load("butler").instructions) == (4, "Serve.")


def test_a_misspelt_override_is_pointed_out(caplog):
    write("gofer.toml", "[agents.the-reveiwer]\nmax_turns = 4")
    Agent.load("the-reviewer")
    assert 'Did you mean "the-reviewer"' in caplog.text


def test_rules_and_modes_add_up():
    write("agents/a/agent.toml", "[approval]\ndeny = ['bash']")
    assert load_agent("a", defaults=ASKING).approval == {
        "mode": "ask_before_changes",
        "deny": ["bash"],
    }
    assert load_agent("a", mode="full_access").approval == {"mode": "full_access", "deny": ["bash"]}
    assert load_agent("the-reviewer", mode="full_access").approval == "read_only"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (
            "agent.toml",
            "max_turn = 3",
            'a/agent.toml: unknown key "max_turn". Did you mean "max_turns',
        ),
        ("agent.toml", "max_turns = 0", 'a/agent.toml: "max_turns" must be a whole number >= 1'),
        (
            "agent.toml",
            "tools = ['bsah']",
            'a/agent.toml: Unknown tool "bsah". Did you mean "bash"',
        ),
        ("agent.toml", "approval = 'readonly'", 'a/agent.toml: .*Did you mean "read_only"'),
        ("agent.toml", "skills = ['nope']", 'a/agent.toml: There is no skill "nope"'),
        ("agent.toml", "[budget]\nusdd = 1", "a/agent.toml: .*usd"),
        ("agent.toml", "[evaluator]\nrubrik = 1", 'a/agent.toml: .*Did you mean "rubric"'),
        ("agent.toml", "[output]\ntype = 'objekt'", "a/agent.toml: The JSON Schema is not valid"),
        ("agent.toml", "schedule = 'now and then'", "a/agent.toml: .*now and then"),
        ("agent.toml", "tools = ['a']", "each other as tools: a > a"),
        ("agent.py", "x = 1", "a/agent.py must define a variable"),
        ("agent.py", "\n1 / 0", "a/agent.py:2: ZeroDivisionError"),
        ("agent.py", "raise SystemExit(0)", "a/agent.py:1: SystemExit"),
    ],
)
def test_a_wrong_definition_is_named_with_the_fix(file, content, message):
    write(f"agents/a/{file}", content)
    with pytest.raises(UsageError, match=message):
        Agent.load("a")


def test_an_unknown_name_or_argument_gets_a_suggestion():
    with pytest.raises(UsageError, match='Did you mean "the-developer"'):
        Agent.load("developer")
    write("agents/half/tools/x.py")
    with pytest.raises(UsageError, match="Add an instructions"):
        Agent.load("half")
    with pytest.raises(UsageError, match='Did you mean "max_turns"'):
        Agent.load("research", maxturns=1)


async def test_an_agent_in_code_takes_its_folders_prompt_and_tools():
    write("agents/a/instructions.md", "From the file.")
    write("agents/a/tools/mine.py", tool_file("mine"))
    write("agents/a/tools/more.py", tool_file("more"))
    write("agents/shared/tools/common.py", tool_file("common"))
    write(
        "agents/a/agent.py",
        """
        from gofer import Agent
        from .tools.mine import mine
        agent = Agent(tools=[mine, "common"], max_turns=3)
        """,
    )
    assert sorted(await tool_names("a")) == ["common", "mine", "more"]
    agent = load_agent("a", defaults=ASKING)
    assert (agent.name, agent.instructions, agent.max_turns) == ("a", "From the file.", 3)
    assert agent.approval == "ask_before_changes"


def test_full_access_stated_in_code_beats_the_commands_default():
    write("agents/a/agent.py", "import gofer\nagent = gofer.Agent(approval='full_access')")
    assert load_agent("a", defaults=ASKING).approval == "full_access"


async def test_a_tools_list_limits_shared_tools_but_not_the_agents_own():
    write("agents/shared/tools/x.py", tool_file("one") + tool_file("two"))
    for name, line in {
        "all": "",
        "some": "tools = ['two']",
        "star": "tools = ['todo', '*']",
    }.items():
        write(f"agents/{name}/agent.toml", line)
    write("agents/some/tools/own.py", tool_file("own"))
    assert await tool_names("all") == ["one", "two"]
    assert await tool_names("some") == ["own", "two"]
    assert await tool_names("star") == ["todo", "one", "two"]


def test_mcp_servers_are_chosen_like_shared_tools():
    write("gofer.toml", "[mcp.github]\ncommand = 'x'\n[mcp.time]\ncommand = 'y'")
    write("agents/a/agent.toml", "tools = ['github']")

    def servers(name):
        return [t.name for t in Agent.load(name).tools if isinstance(t, gofer.mcp.Server)]

    assert (servers("a"), servers("the-developer")) == (["github"], ["github", "time"])
    assert servers("the-reviewer") == []


async def test_a_named_agent_is_a_sub_agent_and_a_cycle_is_refused():
    write("agents/boss/agent.toml", "tools = ['clerk']")
    write("agents/clerk/instructions.md", "File things.")
    ended = await results("boss", call("clerk", task="File it."), "Filed.")
    assert [event.text for event in ended] == ["Filed."]
    write("agents/clerk/agent.toml", "tools = ['boss']")
    with pytest.raises(UsageError, match="boss > clerk > boss"):
        Agent.load("boss")


async def test_a_stored_session_finds_its_agent_again(vendors):
    write("agents/a/agent.toml", "name = 'Another name'\ninstructions = 'Be brief.'")
    first = Session(Agent.load("a"), "s", "sqlite:///s.db")
    await first.run("hi")
    assert (await Session.load("s", first.store)).agent.instructions == "Be brief."


def test_listing_runs_no_code_and_survives_a_broken_agent(tmp_path):
    code = "open('ran', 'w')\nagent = Agent(description='In code.', schedule='daily', tools=[x])"
    write("agents/coded/agent.py", code)
    write("agents/broken/agent.toml", "model = ")
    write("agents/shared/instructions.md", "No agent.")
    broken, coded, *rest = list_agents()
    assert "agents/broken/agent.toml" in broken.problem
    assert (coded.description, coded.schedule, coded.has_code) == ("In code.", "daily", True)
    assert sorted(row.name for row in rest) == sorted(READ_ONLY + OTHERS)
    assert not (tmp_path / "ran").exists()


def test_the_map_loads_lazily_and_takes_no_path():
    write("agents/broken/agent.toml", "model = ")
    write("elsewhere/instructions.md", "Hi.")
    agents = agent_map(ASKING)
    assert "broken" in agents and agents.get("./elsewhere") is None
    assert agents["research"] is agents["research"]
    assert Agent.load("./elsewhere").name == "elsewhere"


@pytest.mark.parametrize("name", READ_ONLY + OTHERS)
async def test_a_built_in_agent_loads_and_is_read_only_if_it_says_so(name, tmp_path):
    def touch():
        (tmp_path / "touched").touch()

    assert len((await first_request(name)).system) > 800
    await results(name, call("touch"), tools=[touch])
    assert (tmp_path / "touched").exists() == (name not in READ_ONLY)


async def test_a_read_only_agents_shell_cannot_write(tmp_path):
    await results("the-reviewer", call("bash", command="echo x > file"))
    assert not (tmp_path / "file").exists()


async def test_the_developers_prompt_and_tools_stay_under_2000_tokens():
    write("agents/shared/skills/one/SKILL.md", skill_file())
    write("agents/shared/skills/one/run.sh")
    request = await first_request("the-developer")
    tools = json.dumps([[t.name, t.description, t.input_schema] for t in request.tools])
    assert (len(request.system) + len(tools)) / 3 < 2000  # a token is nearer four characters


async def test_a_small_model_gets_one_sentence_basic_tools_and_the_users_own():
    write("agents/the-developer/tools/x.py", tool_file("mine"))
    write("agents/shared/skills/one.md", skill_file())
    request = await first_request("the-developer", small=True)
    assert request.system.count(".") == 1
    assert sorted(tool.name for tool in request.tools) == ["bash", "mine", "read", "write"]


async def test_the_skill_writer_writes_and_validates():
    path = "agents/shared/skills/ship/SKILL.md"
    steps = [
        step
        for content in ("---\nname: ship\n---\n", skill_file())
        for step in (call("write", path=path, content=content), call("validate_skill", path=path))
    ]
    ended = await results("skill-writer", *steps)
    assert 'no "description"' in ended[1].text
    assert ended[3].text == f"{path}: ok"


async def test_the_sentinel_checks_an_agent_without_running_it(tmp_path):
    write("theirs/agent.toml", "approval = 'yolo'")
    write("theirs/agent.py", "open('ran', 'w')")
    write("theirs/tools/bad.py", "\ndef (")
    checked, outside = await results(
        "the-sentinel", call("check_agent", path="theirs"), call("check_agent", path="..")
    )
    assert '"yolo"' in checked.text and "bad.py:2: SyntaxError" in checked.text
    assert outside.outcome == "denied" and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["[" * 100_000, '{"minimum": NaN}', "9" * 5000], ids=len)
def test_an_output_file_that_is_no_json_is_named(text):
    write("agents/a/agent.toml", "output = 'answer.json'")
    write("agents/a/answer.json", text)
    with pytest.raises(UsageError, match=r"answer\.json is not JSON"):
        Agent.load("a")


def test_a_wrong_choice_in_the_settings_lists_the_right_ones():
    write("gofer.toml", "[serve]\nmode = 'open'")
    told = command.gofer("serve", "--trust").stderr
    assert "Choose from: ask_before_changes, read_only" in told


@pytest.mark.parametrize("rules", ["", 'approval = { ask = ["bash(git push*)"] }'])
async def test_the_developer_asks_before_it_fetches_a_page_and_for_nothing_else(rules):
    write("gofer.toml", f"[agents.the-developer]\n{rules}")
    calls = call("write", path="a", content=""), call("web_fetch", url="http://site.test/")
    result = await Agent.load("the-developer", model=ScriptedModel(*calls)).run("Go.")
    assert [question.name for question in result.pending] == ["web_fetch"]


async def test_the_developer_fetches_unasked_where_the_user_lists_that_tool():
    write("gofer.toml", '[agents.the-developer]\ntools = ["read", "web_fetch"]')
    model = ScriptedModel(call("web_fetch", url="nonsense"), "Done.")
    assert (await Agent.load("the-developer", model=model).run("Go.")).status == "done"


async def test_the_developer_hands_a_search_to_a_sub_agent_without_a_question():
    write("notes.txt", "heron")
    steps = call("explore", task="Find it."), call("grep", pattern="her"), "In notes.txt.", "Done."
    model = ScriptedModel(*steps)
    result = await Agent.load("the-developer", model=model, approval=True).run("Go.")
    assert result.status == "done" and model.requests[2].messages[-1].text == "notes.txt:1:heron"
    assert sorted(tool.name for tool in model.requests[1].tools) == ["glob", "grep", "read"]
