"""Runs the programs in examples/app, with a scripted model as the default one."""

import json
import runpy

import pytest

import gofer
from gofer import providers
from gofer.events import TextDelta
from gofer.testing import ScriptedModel, call
from tests.support.needs import ROOT


class Typing(ScriptedModel):
    async def stream(self, prompt):
        reply = await self.complete(prompt)
        for letter in reply.text:
            yield TextDelta(letter)
        yield reply


def advise(request):
    name = request.system.split("name is ")[1].split(".")[0]
    return json.dumps({"text": f"{name} has {request.messages[-1].text}", "block_card": False})


EXAMPLES = {
    "support": ([call("balance"), advise], ["Advice(text='Ann has 123.45', block_card=False)"]),
    "triage": (
        [call("transfer_to_billing"), "Sorry.", lambda request: request.system],
        ["billing: Sorry.", "billing: You settle invoices."],
    ),
    "guardrails": (
        ["true", "false", "Ring 555-0100."],
        ["Blocked: I do not do homework.", "Ring [number]."],
    ),
    "sql": (
        ['{"sql": "SELECT sum(price) FROM orders"}', '{"sql": "SELECT sum(cents) FROM orders"}'],
        ["Query(sql='SELECT sum(cents) FROM orders')"],
    ),
    "streaming": (
        ['[{"name": "Blue", "metres": 30}]'],
        ["[{'name': 'Bl'}]", "[Whale(name='Blue', metres=30.0)]"],
    ),
    "history": ([lambda request: request.messages[0].text], ["My order is A-7."]),
}


@pytest.mark.parametrize("path", sorted((ROOT / "examples/app").glob("*.py")), ids=lambda p: p.stem)
def test_an_example_prints_what_it_should(path, capsys):
    steps, lines = EXAMPLES[path.stem]
    model = Typing(*steps)
    providers.register("example", lambda name: model)
    gofer.configure(default_model="example:any")
    runpy.run_path(str(path))
    printed = capsys.readouterr().out.splitlines()
    assert [line for line in printed if line in lines] == lines, printed
