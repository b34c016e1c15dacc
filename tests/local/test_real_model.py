"""A real model on the real llama.cpp server. The first run downloads it."""

import subprocess
import sys
from enum import StrEnum
from pathlib import Path

import pytest
from msgspec import Struct

import gofer
from gofer import Agent, Request, tool
from gofer._util import http
from gofer.events import TextDelta, ToolStarted
from gofer.messages import Message
from tests.support import command, needs
from tests.support.waiting import until

for package in ("xllamacpp", "huggingface_hub", "gguf"):
    needs.module(package)

pytestmark = [pytest.mark.local_model, pytest.mark.timeout(1800)]
# SmolLM2's own template drops tools. With this one, llama.cpp shows them and parses the calls.
TEMPLATE = """\
{{- '<|im_start|>system\n' }}
{%- if tools %}
{{- 'You have access to the following tools:\n<tools>' }}
{%- for tool in tools %}{{ tool.function | tojson }}{% endfor %}
{{- '</tools>\nCall one as: <tool_call>[{"name": "...", "arguments": {...}}]</tool_call>' }}
{%- endif %}
{{- '<|im_end|>\n' }}
{%- for message in messages if message.role != 'system' %}
{%- if message.role == 'tool' %}
{{- '<|im_start|>user\nResult: ' + message.content + '\nNow answer in one plain sentence.' }}
{%- else %}
{{- '<|im_start|>' + message.role + '\n' + (message.content or '') }}
{%- endif %}
{%- if message.tool_calls %}
{{- '<tool_call>[' }}
{%- for call in message.tool_calls %}
{{- '{"name": "' + call.function.name + '", "arguments": ' + call.function.arguments | tojson }}
{{- '}' if loop.last else '}, ' }}
{%- endfor %}
{{- ']</tool_call>' }}
{%- endif %}
{{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""


@tool(effect="read")
def weather(city: str) -> str:
    """Current weather in a city."""
    return f"It is 31 degrees in {city}."


@pytest.fixture(scope="module")
def smol():
    from gofer._local import hub

    return hub.files_of(hub.FALLBACK)[0]


@pytest.fixture(scope="module")
def templated(smol, tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "templated.gguf"
    script = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", "--chat-template", TEMPLATE]
    subprocess.run([*script, smol, file], check=True, capture_output=True)
    model = gofer.model(f"local:{file}")
    engine = gofer.run_sync(model._serving())[0]
    yield model, engine
    engine.stop()
    file.unlink()


def test_the_command_reads_a_file_and_answers_from_it_with_no_key():
    Path("notes.txt").write_text("Buy milk.\nThe code word is tangerine.\n")
    done = command.gofer("run", "Read notes.txt and tell me the code word.", timeout=1800)
    assert done.returncode == 0 and "tangerine" in done.stdout.lower(), done.stderr
    assert done.stdout[0].isupper()
    assert "Using the embedded model" in done.stderr and "[act] read(" in done.stderr
    assert done.stderr.splitlines()[-1].startswith("[done] 2 turns")


@pytest.mark.parametrize("provider", ["local", "openai-chat", "anthropic", "openai"])
async def test_a_streamed_tool_round_trip_on_each_protocol(provider, templated, monkeypatch):
    model, engine = templated
    for vendor, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
        monkeypatch.setenv(f"{vendor}_API_KEY", engine.key)
        monkeypatch.setenv(f"{vendor}_BASE_URL", engine.url + path)
    options = {"temperature": 0, "max_tokens": 60}
    agent = Agent(
        model if provider == "local" else f"{provider}:smol", tools=[weather], options=options
    )
    events = []
    result = await agent.run("What is the weather in Lima?", on_event=events.append)
    calls = [(event.name, event.arguments) for event in events if isinstance(event, ToolStarted)]
    assert calls == [("weather", {"city": "Lima"})] and "31" in result.text
    deltas = [event.text for event in events if isinstance(event, TextDelta)]
    assert len(deltas) > 2 and "".join(deltas) == result.text
    assert 0 < result.usage.cached_tokens < result.usage.input_tokens


async def test_the_port_answers_only_to_its_key(templated):
    client = await http.client()
    async with client.post(f"{templated[1].url}/v1/chat/completions", json={}) as response:
        assert response.status == 401


class Colour(StrEnum):
    RED = "red"
    YELLOW = "yellow"


class Fruit(Struct):
    colour: Colour


async def test_a_typed_answer_is_enforced_and_a_dead_engine_starts_again(smol):
    model = gofer.model(f"local:{smol}")
    assert await model.context_window() == 8192
    (await model._serving())[0].stop()
    result = await Agent(model).run("What colour is a banana?", output=Fruit)
    assert result.output == Fruit(Colour.YELLOW) and result.cost == 0
    with pytest.raises(gofer.errors.ContextTooLong):
        await model.complete(Request([Message.user("word " * 9000)]))
    (await model._serving())[0].stop()


def test_the_engine_ends_when_its_parent_is_killed(smol):
    code = (
        "import sys, time; from gofer._local.engine import Engine\n"
        "print(Engine(sys.argv[1], False)._process.pid, flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", code, smol], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()

    def ended():
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        return state.strip()[:1] in (b"", b"Z")

    until(ended)


async def test_embeddings_put_like_texts_near_each_other():
    needs.module("onnxruntime")
    texts = ["My dog is ill.", "The puppy needs a vet.", "Taxes are due.", "", "\ud800 a" * 9999]
    vectors = await gofer.model("local:Xenova/all-MiniLM-L6-v2").embed(texts)
    near = [sum(a * b for a, b in zip(vectors[0], other, strict=True)) for other in vectors]
    assert near[0] == pytest.approx(1, abs=1e-4) and near[1] > 0.4 > 0.2 > near[2]
    assert {len(vector) for vector in vectors} == {384}
