import asyncio
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from gofer import Agent, Denied, Evaluator, Message, Reply, Runner, Session
from gofer import events as ev
from gofer.errors import AuthError, BadRequest, InvalidValue, UsageError
from gofer.testing import ScriptedModel, call
from tests.extensions.helpers import Desk, add, only
from tests.support import needs


@dataclass
class City:
    name: str
    people: int


ROME = '{"name": "Rome", "people": 3}'


@pytest.mark.parametrize(
    "text", [ROME, f"```json\n{ROME}\n```", f"Here [1] it is: {ROME}.", ROME.replace("3", '"3"')]
)
async def test_an_answer_becomes_a_value_of_its_type(text):
    result = await Agent(ScriptedModel(text)).run("Go", output=City)
    assert result.output == City("Rome", 3)
    assert result.events[-1].output == {"name": "Rome", "people": 3}


@pytest.mark.parametrize(
    ("output", "text", "value"),
    [
        (list[int], "[1, 2]", [1, 2]),
        (bool, "false", False),
        (str, "Plain words", "Plain words"),
        (int | None, "null", None),
        ({"type": "object", "required": ["a"]}, '{"a": 1}', {"a": 1}),
    ],
)
async def test_any_type_or_schema_will_do(output, text, value):
    assert (await Agent(ScriptedModel(text), output=output).run("Go")).output == value


async def test_a_pydantic_model_will_do():
    needs.module("pydantic")
    import pydantic

    class Town(pydantic.BaseModel):
        name: str

    assert (await Agent(ScriptedModel(ROME)).run("Go", output=Town)).output == Town(name="Rome")


async def test_what_is_wrong_goes_back_to_the_model():
    model = ScriptedModel("Rome", '{"name": "Rome"}', ROME)
    assert (await Agent(model, output=City).run("Go")).output.people == 3
    assert "not valid JSON" in model.requests[1].messages[-1].text
    assert "people" in model.requests[2].messages[-1].text.splitlines()[0]


async def test_three_bad_answers_fail_the_run_and_the_next_run_starts_afresh():
    session = Session(Agent(ScriptedModel(*["{"] * 5, ROME), output=City))
    with pytest.raises(InvalidValue, match="3 tries"):
        await session.run("Go")
    assert (await session.run("Again")).output.name == "Rome"


async def test_a_refusal_is_no_typed_answer():
    refusal = Reply(Message.assistant("I can't."), "refusal")
    with pytest.raises(InvalidValue, match="refused"):
        await Agent(ScriptedModel(refusal), output=City).run("Go")


@pytest.mark.parametrize("native", [True, False])
async def test_the_schema_is_enforced_where_it_can_be_and_else_asked_for(native):
    model = ScriptedModel(ROME)
    model.native_output = native
    await Agent(model, tools=[add], output=City).run("Go")
    (request,) = model.requests
    assert (request.output_schema is not None, "people" in request.system) == (native, not native)


async def test_a_schema_that_the_vendor_refuses_is_asked_for_in_words():
    model = ScriptedModel(
        lambda r: BadRequest("Bad schema") if r.output_schema else ROME, repeat=True
    )
    model.native_output = True
    assert (await Agent(model, output=City).run("Go")).output.name == "Rome"


async def test_a_typed_answer_comes_after_a_wait():
    model = ScriptedModel(call("refund", order="7"), ROME)
    session = Session(Agent(model, tools=Desk().tools, output=City))
    waiting = await session.run("Go")
    assert waiting.output is None
    await session.approve(waiting.pending[0].id)
    assert (await session.resume()).output == City("Rome", 3)


def test_type_checkers_see_the_type_of_the_output():
    needs.module("mypy")
    Path("use.py").write_text(
        "from gofer import Agent, Session\n"
        "class City: ...\n"
        "async def main() -> None:\n"
        "    reveal_type((await Agent(output=City).run('')).output)\n"
        "    reveal_type((await Session(Agent(output=City)).resume()).output)\n"
        "    reveal_type(Agent().run_sync('', output=list[City]).output)\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "use.py"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    types = [line.split('"')[1].removeprefix("builtins.") for line in lines if "Revealed" in line]
    assert types == ["use.City", "use.City", "list[use.City]"]


def marks(*scores, feedback="", block=False):
    names = ["correctness", "completeness", "verification", "scope", "clarity"]
    return json.dumps(
        {"scores": dict(zip(names, scores, strict=True)), "feedback": feedback, "block": block}
    )


async def test_a_weak_answer_goes_back_with_feedback_and_the_judge_is_paid():
    judge = ScriptedModel(marks(0, 2, 2, 2, 2, feedback="Check the sum."), marks(2, 2, 2, 1, 0))
    model = ScriptedModel("6", call("add", a=2, b=3), "5")
    result = await Agent(model, tools=[add], extensions=[Evaluator(judge)]).run("2 + 3?")
    verdicts = [(e.verdict, e.score) for e in only(ev.Evaluated, result.events)]
    assert verdicts == [("revise", 12 / 18), ("accepted", 15 / 18)]
    assert (result.text, result.evaluation.verdict, result.usage.input_tokens) == (
        "5",
        "accepted",
        50,
    )
    assert "Check the sum." in model.requests[1].messages[-1].text
    case = json.loads(judge.requests[1].messages[0].text)
    assert (case["task"], case["answer"]) == ("2 + 3?", "5")
    assert "add completed: 5" in case["steps"]


@pytest.mark.parametrize(
    ("verdict", "answers"), [(marks(2, 2, 2, 2, 2, block=True), 1), (marks(0, 0, 0, 0, 0), 3)]
)
async def test_a_harmful_or_hopeless_answer_is_blocked(verdict, answers):
    model, judge = ScriptedModel("Bad", repeat=True), ScriptedModel(verdict, repeat=True)
    session = Session(Agent(model, extensions=[Evaluator(judge)]))
    with pytest.raises(Denied, match="blocked"):
        await session.run("Go")
    assert len(model.requests) == answers
    assert only(ev.Evaluated, await session.events())[-1].verdict == "blocked"


@pytest.mark.parametrize(
    "step", [AuthError("No"), RuntimeError(), "Great!", marks(9, 9, 9, 9, 9), "{}"]
)
async def test_an_answer_whose_judge_fails_is_unchecked(step):
    result = await Agent(ScriptedModel("5"), extensions=[Evaluator(ScriptedModel(step))]).run("Go")
    assert (result.text, result.evaluation.verdict, result.evaluation.score) == (
        "5",
        "unchecked",
        None,
    )


async def test_the_judge_sees_only_answers_that_fit_their_type():
    judge = ScriptedModel(marks(2, 2, 2, 2, 2))
    agent = Agent(ScriptedModel("Rome", ROME), output=City, extensions=[Evaluator(judge)])
    assert (await agent.run("Go")).evaluation.verdict == "accepted"
    assert len(judge.requests) == 1


async def test_a_rubric_of_ones_own_scores_an_answer_without_a_run():
    judge = ScriptedModel('{"scores": {"tone": 1, "is short": 2}, "feedback": "", "block": false}')
    evaluator = Evaluator(judge, rubric={"tone": 1, "is short": 3}, threshold=0.9)
    verdict = await evaluator.score("Greet", "Hi")
    assert (verdict.verdict, verdict.score) == ("revise", 7 / 8)


@pytest.mark.parametrize(
    "bad", [{"rubric": {}}, {"rubric": {"a": 0}}, {"threshold": 75}, {"revisions": -1}]
)
def test_a_bad_evaluator_is_refused(bad):
    with pytest.raises(UsageError):
        Evaluator(**bad)


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_runs_type_holds_past_an_approval_and_for_that_message_alone(elsewhere):
    model = ScriptedModel(call("refund", order="A-7"), "Rome, I think.", ROME, "You are welcome.")
    agent = Agent(model, tools=Desk().tools)
    session = Session(agent, store="sqlite:///log.db")
    waiting = await session.run("Go", output=City)
    if elsewhere:
        session = Session(agent, session.id, "sqlite:///log.db")
    await session.approve(waiting.pending[0].id)
    assert (await session.resume()).output == (json.loads(ROME) if elsewhere else City("Rome", 3))
    assert (await session.resume(output=City)).output == City("Rome", 3)
    assert (await session.run("Thanks")).output is None


async def test_a_message_right_after_a_cancel_does_not_inherit_the_type():
    began = asyncio.Event()

    async def stall() -> None:
        began.set()
        await asyncio.Event().wait()

    session = Session(Agent(ScriptedModel(call("stall"), "Fine."), tools=[stall]))
    first = asyncio.create_task(session.run("Go", output=City))
    await began.wait()
    await session.cancel()
    assert (await session.run("Never mind")).text == "Fine."
    await first


async def test_a_runner_reads_an_answer_as_the_type_of_its_message():
    model = ScriptedModel(call("refund", order="A-7"), ROME)
    async with Runner([Agent(model, name="a", tools=Desk().tools, output=int)]) as runner:
        session = await runner.session(agent="a")
        await session.approve((await session.run("Go", output=City)).pending[0].id)
        assert (await runner.run(session)).output == City("Rome", 3)


async def test_a_process_that_lacks_the_agent_leaves_a_typed_run_due():
    session = Session(Agent(ScriptedModel(call("refund", order="A-7"), ROME), tools=Desk().tools))
    await session.approve((await session.run("Go", output=City)).pending[0].id)
    with pytest.raises(UsageError, match="agent="):
        await (await Session.load(session.id, session.store)).resume()
    assert (await session.resume(retry=False)).output == City("Rome", 3)
