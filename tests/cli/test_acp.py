"""`gofer acp`, driven by the official client."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.mcp.helpers import FLAKY
from tests.support import needs
from tests.support.command import GOFER

needs.module("acp")
import acp  # noqa: E402
from acp import schema  # noqa: E402

# The model calls the tool that a message names, as in: write {"path": ...}. Else it echoes.
AGENT = """
import asyncio, json
from gofer import Agent, Context, tool
from gofer.events import TextDelta, ThinkingDelta
from gofer.testing import ScriptedModel, call

@tool(effect="read")
async def forever():
    print("noise", flush=True)
    await asyncio.Event().wait()

@tool(effect="read")
async def seats(context: Context):
    return 2 * await context.ask("How many?", output=int)

def reply(request):
    last = request.messages[-1]
    name, brace, rest = last.text.partition(" {")
    if last.role == "user" and brace:
        return call(name, **json.loads("{" + rest))
    return f"Heard {last.text} in {len(last.parts)} parts."

class Streaming(ScriptedModel):
    async def stream(self, request):
        answer = await self.complete(request)
        yield ThinkingDelta("Hm.")
        for letter in answer.text:
            yield TextDelta(letter)
        yield answer

agent = Agent(Streaming(*[reply] * 50), tools=["write", "edit", "todo", forever, seats])
"""


def text(words):
    return {"type": "text", "text": words}


def image(data):
    return {"type": "image", "data": data, "mimeType": "image/png"}


class Editor:
    def __init__(self):
        self.updates, self.asked, self.choices = [], [], []
        self.news = asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        self.news.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        if (kind := self.choices.pop(0)) is None:
            await self.agent.cancel(session_id=session_id)
            return schema.RequestPermissionResponse(outcome={"outcome": "cancelled"})
        [id] = [option.option_id for option in options if option.kind == kind]
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": id})

    async def create_elicitation(self, message, mode, **_):
        self.asked.append(message)
        return schema.AcceptElicitationResponse(action="accept", content={"answer": 21})

    def all(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    async def until(self, test):
        while not any(map(test, self.updates)):
            self.news.clear()
            await asyncio.wait_for(self.news.wait(), 60)

    async def open(self, **options):
        opened = await self.agent.new_session(cwd=os.getcwd(), **{"mcp_servers": []} | options)
        self.id = opened.session_id
        return opened

    async def say(self, *blocks):
        self.updates.clear()
        prompt = [text(block) if isinstance(block, str) else block for block in blocks]
        self.stop = (await self.agent.prompt(session_id=self.id, prompt=prompt)).stop_reason
        return "".join(chunk.content.text for chunk in self.all("agent_message_chunk"))


@contextlib.asynccontextmanager
async def editing(more="", **capabilities):
    Path("agents/helper").mkdir(parents=True, exist_ok=True)
    Path("agents/helper/agent.py").write_text(AGENT + more)
    editor, command = Editor(), [*GOFER, "acp", "helper", "--trust"]
    # It starts elsewhere: the session's folder is the project.
    options = {"env": os.environ, "cwd": "agents", "use_unstable_protocol": bool(capabilities)}
    async with acp.spawn_agent_process(editor, *command, **options) as (agent, _):
        able = schema.ClientCapabilities(**capabilities)
        hello = await agent.initialize(protocol_version=1, client_capabilities=able)
        assert hello.agent_capabilities.load_session
        editor.agent = agent
        yield editor


async def test_changes_are_shown_as_diffs_and_asked_for_as_the_mode_says():
    Path("a.txt").write_text("old\n")
    async with editing() as editor:
        assert (await editor.open()).modes.current_mode_id == "ask_before_changes"
        editor.choices = ["reject_once", None, "allow_once"]
        write = 'write {"path": "a.txt", "content": "new\\n"}'
        assert "rejected" in await editor.say(write)
        [diff] = [item for item in editor.asked[0].content if item.type == "diff"]
        assert (diff.path, diff.old_text, diff.new_text) == (
            os.path.abspath("a.txt"),
            "old\n",
            "new\n",
        )
        await editor.say(write)
        assert (editor.stop, editor.all("tool_call_update")[-1].status) == ("cancelled", "failed")
        assert Path("a.txt").read_text() == "old\n"
        await editor.say(write)
        assert [u.status for u in editor.all("tool_call_update")] == ["in_progress", "completed"]
        await editor.agent.set_session_mode(session_id=editor.id, mode_id="full_access")
        await editor.say('edit {"path": "a.txt", "old_text": "new", "new_text": "newer"}')
        [started] = editor.all("tool_call")
        assert (started.kind, started.content[0].new_text, len(editor.asked)) == (
            "edit",
            "newer",
            3,
        )
        await editor.agent.set_session_mode(session_id=editor.id, mode_id="read_only")
        await editor.say(write)
        assert Path("a.txt").read_text() == "newer\n"


async def test_a_session_streams_is_cancelled_and_is_loaded_by_another_process():
    async with editing() as editor:
        await editor.open()
        file = {"type": "resource", "resource": {"uri": "file:///a%20b.py", "text": "x = 1"}}
        said = await editor.say("this", file, image("AAAA"))
        assert said == 'Heard this\n<file path="/a b.py">\nx = 1\n</file>\n in 2 parts.'
        assert len(editor.all("agent_message_chunk")) == len(said)
        assert editor.all("agent_thought_chunk")[0].content.text == "Hm."
        await editor.say('todo {"items": [{"text": "Test", "status": "done"}]}')
        assert editor.all("plan")[0].entries[0].status == "completed"
        editor.updates.clear()
        turn = asyncio.create_task(editor.say("forever {}"))
        await editor.until(lambda update: getattr(update, "status", "") == "in_progress")
        await editor.agent.set_session_mode(session_id=editor.id, mode_id="read_only")
        await editor.agent.cancel(session_id=editor.id)
        await turn
        assert editor.stop == "cancelled"
        assert "How many?" in await editor.say("seats {}")
    async with editing() as again:
        [row] = (await again.agent.list_sessions(cwd=os.getcwd())).sessions
        again.id = row.session_id
        loaded = await again.agent.load_session(
            cwd=os.getcwd(), session_id=editor.id, mcp_servers=[]
        )
        assert loaded.modes.current_mode_id == "read_only"
        kinds = [chunk.content.type for chunk in again.all("user_message_chunk")]
        assert kinds == ["text", "image", "text", "text", "text"]
        assert again.all("agent_message_chunk")[0].content.text == said
        assert len(again.all("tool_call")) == 3
        assert "How many?" in await again.say("lots")
        assert "Heard 8 " in await again.say("4")


async def test_the_editors_forms_and_mcp_servers_are_used():
    async with editing(elicitation={"form": {}}) as editor:
        server = schema.McpServerStdio(name="flaky", command=sys.executable, args=[FLAKY], env=[])
        await editor.open(mcp_servers=[server])
        await editor.until(lambda update: update.session_update == "available_commands_update")
        assert editor.updates[-1].available_commands[0].name == "flaky:greet"
        assert "Heard Greet Ada Lovelace." in await editor.say("/flaky:greet Ada Lovelace")
        assert "Heard 42 " in await editor.say("seats {}")
        editor.choices = ["allow_always"]
        assert await editor.say("flaky_pid {}") == await editor.say("flaky_pid {}")


async def test_a_skill_is_a_slash_command():
    Path("agents/helper/greet").mkdir(parents=True)
    skill = "---\nname: greet\ndescription: Greets.\n---\nSay hello to $ARGUMENTS.\n"
    Path("agents/helper/greet/SKILL.md").write_text(skill)
    async with editing(more="agent = agent.replace(skills=['./agents/helper/greet'])") as editor:
        await editor.open()
        await editor.until(lambda update: update.session_update == "available_commands_update")
        assert "greet" in [command.name for command in editor.updates[-1].available_commands]
        assert "Say hello to Ada." in await editor.say("/greet Ada")


async def test_malformed_requests_get_the_protocols_errors_and_harm_no_session():
    async with editing() as editor:
        await editor.open()
        agent, here = editor.agent, os.getcwd()
        for request, code, words in [
            (agent.new_session(cwd="relative", mcp_servers=[]), -32602, "absolute"),
            (agent.load_session(cwd=here, session_id="no", mcp_servers=[]), -32002, "no session"),
            (agent.prompt(session_id="no", prompt=[text("Hi")]), -32002, "not open"),
            (agent.set_session_mode(session_id=editor.id, mode_id="pln"), -32602, '"plan"'),
            (editor.say(image("!")), -32602, "base64"),
            (editor.say(image("AAAA") | {"mimeType": "image/bmp"}), -32602, "Attach a PNG"),
            (editor.say(), -32602, "empty"),
        ]:
            with pytest.raises(acp.RequestError, match=words) as caught:
                await request
            assert caught.value.code == code
        assert await editor.say("Hi") == "Heard Hi in 1 parts."


def test_without_pipes_it_says_so():
    done = subprocess.run([*GOFER, "acp"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Let an editor start it" in done.stderr
