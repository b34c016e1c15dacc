import asyncio
import os

import pytest

from gofer import Agent, Session, Tool, tool
from gofer import events as ev
from gofer.errors import UsageError
from gofer.events import GrantRevoked
from gofer.extensions._approvals import with_mode
from gofer.extensions._grants import grants_in
from gofer.testing import ScriptedModel, call
from tests.extensions.helpers import Desk, echo, ends, only

READ, WRITE, REFUND = call("read", path="a"), call("write", path="a"), call("refund", order="A-7")


async def fate(approval, wish, tools=()):
    desk = Desk()
    agent = Agent(ScriptedModel(wish, echo), tools=[*desk.tools, *tools], approval=approval)
    result = await agent.run("Go")
    if result.status == "waiting":
        assert not desk.done
        return "asks"
    return {"completed": "runs", "denied": "denied"}[ends(result)[0][1]]


def session_of(approval, *steps, **options):
    desk = Desk()
    agent = Agent(ScriptedModel(*steps), tools=desk.tools, approval=approval)
    return Session(agent, **options), desk


@pytest.mark.parametrize(
    ("approval", "fates"),
    [
        ("full_access", "runs runs asks"),
        (False, "runs runs asks"),
        ("ask_before_changes", "runs asks asks"),
        (True, "runs asks asks"),
        ({}, "runs asks asks"),
        ("auto", "runs asks asks"),  # a tool is not confined just because it is named write
        ("read_only", "runs denied denied"),
        (" Read-Only", "runs denied denied"),
        ("plan", "runs denied denied"),
        ({"allow": "*"}, "runs runs runs"),
        ({"allow": ["*"], "deny": ["re*"]}, "denied runs denied"),
        ({"mode": "read_only", "allow": ["*"], "always_ask": ["*"]}, "asks denied denied"),
        ({"allow": ["*"], "always_ask": ["Write"]}, "runs asks runs"),
        ({"mode": "full_access", "ask": ["*"], "allow": ["write"]}, "asks runs asks"),
    ],
)
async def test_the_policy_goes_by_its_order(approval, fates):
    assert [await fate(approval, wish) for wish in (READ, WRITE, REFUND)] == fates.split()


@pytest.mark.parametrize(
    ("approval", "told"),
    [
        ("readonly", 'Did you mean "read_only"'),
        ({"alow": []}, 'Did you mean "allow"'),
        ({"deny": ["bash(rm *"]}, "not a rule"),
        ({"deny": ["bash()"]}, "not a rule"),
        ({"deny": [3]}, "approval.deny"),
        ({"mode": 3}, "not 3"),
        (None, "not None"),
    ],
)
def test_a_bad_policy_is_refused_when_the_agent_is_made(approval, told):
    with pytest.raises(UsageError, match=told):
        Agent(ScriptedModel(), approval=approval)


async def test_a_rule_with_a_misspelt_argument_is_refused():
    with pytest.raises(UsageError, match='Did you mean "order"'):
        await fate({"deny": ["refund(ordr=A-*)"]}, REFUND)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("refund(A-*)", "runs"),
        ("refund(order=B-*)", "asks"),
        ("refund(cents=100)", "runs"),  # the default counts
        ("refund(cents = 10)", "asks"),
    ],
)
async def test_a_rule_can_look_at_any_argument(rule, expected):
    assert await fate({"allow": [rule]}, REFUND) == expected


async def test_a_tool_can_insist_on_asking():
    class Launch(Tool):
        name = "launch"

        def must_ask(self, input, context):
            return "It is a rocket."

    assert await fate({"allow": ["*"]}, call("launch"), [Launch]) == "asks"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("docs/a.md", "runs"),
        ("./docs//deep/a.md", "runs"),
        ("{cwd}/docs/a.md", "runs"),
        ("src/../docs/a.md", "runs"),
        ("docs/../src/a.py", "asks"),
        ("../docs/a.md", "asks"),
        ("docs/link/a.py", "asks"),
        ("docs2/a.md", "asks"),
    ],
)
async def test_an_allow_rule_goes_by_where_a_path_really_leads(path, expected, tmp_path):
    os.makedirs("docs")
    os.symlink("../src", "docs/link")
    wish = call("write", path=path.format(cwd=tmp_path))
    assert await fate({"allow": ["write(docs/*)"]}, wish) == expected


@pytest.mark.parametrize(
    "path",
    [
        "keys/a",
        "./keys/a",
        "x/../keys/a",
        "{cwd}/keys/a",
        "/{cwd}/keys/a",
        "KEYS/a",
        "keys",
        "door/a",
    ],
)
async def test_no_spelling_of_a_path_gets_past_a_deny_rule(path, tmp_path):
    os.symlink("keys", "door")
    wish = call("read", path=path.format(cwd=tmp_path))
    assert await fate({"deny": ["read(keys/*)"]}, wish) == "denied"
    assert await fate({"deny": ["read(other/*)"]}, wish) == "runs"


async def test_a_deny_rule_without_a_folder_holds_outside_the_workspace_too():
    assert await fate({"deny": ["read(*.pem)"]}, call("read", path="../a.pem")) == "denied"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *[
            (command, "runs")
            for command in (
                "git status",
                " git  'status' -s 2>&1",
                "git status && ls | ls -l >/dev/null",
                "git status 'a; rm $(x)' # rm x",
                "make && make test",
            )
        ],
        *[
            (f"git status{rest}", "asks")
            for rest in (
                "; rm x",
                " $(rm x)",
                ' "`rm x`"',
                "\nrm x",
                " & rm x",
                " | sh",
                " > x",
                " >/dev/null2",
                " <(rm x)",
                " $FLAGS",
                " 'open",
                " a#; rm x",
                " \\\\; rm x",
            )
        ],
        ("GIT_PAGER=x git status", "asks"),
        ("./git status", "asks"),
        ("lsof", "asks"),
        ("make", "asks"),
    ],
)
async def test_nothing_rides_on_an_allow_rule(command, expected):
    allow = ["bash(git status*)", "bash(ls *)", "bash(make && make test)"]
    assert await fate({"allow": allow}, call("bash", command=command)) == expected


DENY = {"mode": "full_access", "deny": ["bash(rm *)", "bash(git push*)"]}


@pytest.mark.parametrize(
    "command",
    [
        "ls; rm x",
        "ls $(rm x)",
        'echo "a `rm x`"',
        "(cd a && rm x)",
        "if true; then rm x; fi",
        "A=1 /bin/rm x",
        ">log rm x",
        "r''m x",
        "\\rm x",
        "sudo -u me rm x",
        "ls | xargs rm",
        "find . -exec rm {} +",
        "bash -c 'ls; rm x'",
        "env A=1 timeout 5 sh -c 'rm x'",
        "eval 'rm x'",
        "env -S 'rm x'",
        "echo 'rm x' | sh",
        "x=rm; $x y",
        "{rm,x}",
        "/bin/r? x",
        "$'\\x72m' x",
        "cat <<EOF\n$(rm x)\nEOF",
        "cat <<EOF\nit's\nEOF\nrm x",
        "((1<<2))\nrm x\n2",
        "git -C a push",
        "echo push | xargs git",
        "sudo -u me $x",
        "env A=$x y",
        "x=(ls <<E\nrm x\nE\n)",
        "ls $(case a in a) rm x;; esac)",
        "git $verb",
        "ls " + "$(" * 5000,
    ],
)
async def test_nothing_hides_from_a_deny_rule(command):
    assert await fate(DENY, call("bash", command=command)) == "denied"


@pytest.mark.parametrize(
    "command",
    [
        "echo rm x",
        "rmdir a",
        'a=(b "c d"); ls "${a[@]}"',
        "git commit -m \"$(cat <<'EOF'\nDon't rm x\nEOF\n)\"",
        "git commit -m 'rm a; git push'",
        "git log $(git merge-base a b)..HEAD > out",
        'for f in *.py; do wc -l "$f"; done',
        "cat > a.sh <<'EOF'\nrm x\nEOF",
        "[ -f a ] && echo $((1 + 2)) ${HOME}",
        "find . -name '*.py' | xargs grep -n x",
        "timeout 5 pytest tests/*.py",
        "bash scripts/check.sh",
        "source .venv/bin/activate && pytest",
        'PATH="$PATH:bin" make',
    ],
)
async def test_a_deny_rule_leaves_ordinary_commands_alone(command):
    assert await fate(DENY, call("bash", command=command)) == "runs"


async def test_of_two_calls_the_one_that_needs_no_approval_runs_once():
    session, desk = session_of(True, [REFUND, READ], "Done")
    waiting = await session.run("Go")
    assert desk.done == ["a"]
    await session.approve(waiting.pending[0].id)
    await session.resume()
    assert desk.done == ["a", ("A-7", 100)]


async def test_two_approvers_cause_one_execution_and_the_log_names_the_first():
    session, desk = session_of(True, REFUND, "Done", id="s", store="sqlite:///s.db")
    id = (await session.run("Go")).pending[0].id
    others = {name: Session(session.agent, "s", "sqlite:///s.db") for name in ("ann", "bob")}
    won = await asyncio.gather(*(other.approve(id, by=name) for name, other in others.items()))
    await asyncio.gather(*(other.resume() for other in others.values()))
    assert desk.done == [("A-7", 100)]
    assert sorted(won) == [False, True]
    assert [e.by for e in only(ev.CallAnswered, await session.events())] == [[*others][won[1]]]


async def test_the_model_reads_why_a_call_was_rejected():
    session, desk = session_of(True, REFUND, echo)
    await session.reject((await session.run("Go")).pending[0].id, "Too late for that.")
    assert "Too late for that." in (await session.resume()).text
    assert not desk.done


@pytest.mark.parametrize(("order", "done"), [("A-8", [("A-8", 5)]), ("VIP", [])])
async def test_edited_arguments_run_unless_a_rule_denies_them(order, done):
    session, desk = session_of({"deny": ["refund(VIP)"]}, REFUND, echo)
    waiting = await session.run("Go")
    await session.approve(waiting.pending[0].id, arguments={"order": order, "cents": 5})
    await session.resume()
    assert desk.done == done


async def test_a_grant_survives_a_reload_and_stays_in_its_session():
    steps = [
        step if step == "Done" else call("write", path=step)
        for step in ["a", "Done", "b", "Done", "c", "d"]
    ]
    session, desk = session_of(True, *steps, id="s", store="sqlite:///s.db")
    await session.approve((await session.run("Go")).pending[0].id, always="write")
    await session.resume()
    reloaded = Session(session.agent, "s", "sqlite:///s.db")
    await reloaded.run("Again")
    fork = await reloaded.fork()
    assert (await fork.run("Again")).status == "waiting"
    assert grants_in(await fork.events()) == []
    assert (await Session(session.agent, "t", "sqlite:///s.db").run("Go")).status == "waiting"
    assert desk.done == ["a", "b"]


async def test_a_grant_for_the_shell_covers_that_command_alone():
    make = call("bash", command="make")
    session, desk = session_of(True, make, make, call("bash", command="make; rm x"))
    await session.approve((await session.run("Go")).pending[0].id, always=True)
    assert (await session.resume()).status == "waiting"
    assert desk.done == ["make", "make"]


async def test_a_grant_does_not_silence_an_always_ask_rule():
    session, _ = session_of({"always_ask": ["write"]}, WRITE, WRITE)
    await session.approve((await session.run("Go")).pending[0].id, always=True)
    assert (await session.resume()).status == "waiting"


@pytest.mark.parametrize(("always", "status"), [(False, "waiting"), (True, "done")])
async def test_plan_mode_is_read_only_until_a_plan_is_accepted(always, status):
    plan = call("propose_plan", plan="1. Write a.")
    session, desk = session_of("plan", WRITE, plan, WRITE, plan, WRITE, "Done")
    first = await session.run("Go")
    assert first.pending[0].preview == "1. Write a."
    await session.reject(first.pending[0].id, "Think again.")
    second = await session.resume()
    assert [outcome for _, outcome in ends(second)] == ["denied"] * 3
    await session.approve(second.pending[0].id, always=always)
    assert (await session.resume()).status == status
    assert desk.done == ["a"] * always


def family(parent, child, *steps):
    desk = Desk()
    helper = Agent(ScriptedModel(*steps), name="helper", tools=desk.tools, approval=child)
    model = ScriptedModel(call("helper", task="Do it"), echo)
    return Session(Agent(model, tools=[helper], approval=parent)), desk


@pytest.mark.parametrize(
    ("parent", "child"),
    [
        ("read_only", {"allow": ["*"]}),
        ("plan", "full_access"),
        ({"deny": ["write(a)"]}, "full_access"),
        ({"allow": ["*"]}, "read_only"),
    ],
)
async def test_a_sub_agent_is_bound_by_the_tighter_policy(parent, child):
    session, desk = family(parent, child, WRITE, echo)
    assert "Denied" in (await session.run("Go")).text
    assert not desk.done


async def test_a_sub_agent_cannot_plan_its_way_out_of_a_read_only_parent():
    session, desk = family("read_only", "plan", call("propose_plan", plan="Write"), WRITE, echo)
    await session.approve((await session.run("Go")).pending[0].id, always=True)
    assert "Denied" in (await session.resume()).text
    assert not desk.done


async def test_a_sub_agents_question_is_answered_in_the_parent():
    session, desk = family(True, "full_access", WRITE, call("write", path="b"), "Done")
    (question,) = (await session.run("Go")).pending
    assert question.name == "write"
    await session.approve(question.id, always=True)
    assert (await session.resume()).text == "Done"
    assert desk.done == ["a", "b"]


async def test_a_mode_flag_keeps_the_rules_and_never_loosens_a_read_only_agent():
    assert await fate(with_mode({"deny": ["read"]}, "full_access"), READ) == "denied"
    assert await fate(with_mode({"deny": ["read"]}, "full_access"), WRITE) == "runs"
    assert await fate(with_mode("read_only", "full_access"), WRITE) == "denied"
    assert await fate(with_mode(True, None), WRITE) == "asks"


async def test_a_list_is_allowed_only_if_every_item_is():
    @tool
    def remove(path: list[str]) -> str:
        return "gone"

    rules = {"allow": ["remove(tmp/*)"]}
    assert await fate(rules, call("remove", path=["tmp/a", "tmp/b"]), [remove]) == "runs"
    assert await fate(rules, call("remove", path=["tmp/a", "b"]), [remove]) == "asks"


@pytest.mark.parametrize(
    ("approval", "command", "outcome"),
    [
        ({"mode": "full_access", "deny": ["sh(git push)"]}, "git push origin main", "denied"),
        ({"mode": "full_access", "deny": ["sh(git push)"]}, "git push", "denied"),
        ({"mode": "full_access", "deny": ["sh(rm)"]}, "rmdir x", "runs"),
        ({"mode": "full_access", "deny": ["sh(rm:*)"]}, "rm x", "denied"),
        ({"mode": "full_access", "deny": ["sh(rake db:*)"]}, "rake db:drop", "denied"),
        ({"allow": ["sh(npm run test:*)"]}, "npm run test:unit", "runs"),
        ({"allow": ["sh(npm test:*)"]}, "npm test --watch", "runs"),
        ({"allow": ["sh(git push)"]}, "git push --force", "asks"),
    ],
)
async def test_a_command_without_a_star_is_forbidden_with_any_arguments(approval, command, outcome):
    def sh(command: str) -> str:
        return "ran"

    assert await fate(approval, call("sh", command=command), [sh]) == outcome


async def test_a_rule_for_nearly_a_tool_is_pointed_out(caplog):
    assert await fate({"mode": "full_access", "deny": ["wirte", "deploy"]}, WRITE) == "runs"
    assert 'Did you mean "write"?' in caplog.text and "deploy" not in caplog.text


async def test_an_edit_is_not_held_to_the_schema_of_a_tool_that_the_session_replaced():
    def refund(cents: int) -> str:
        return f"paid {cents}"

    model = ScriptedModel(call("refund", cents=9), "Done")
    session = Session(Agent(model, tools=Desk().tools, approval=True))
    session.register_tools(refund)
    await session.approve((await session.run("Go")).pending[0].id, arguments={"cents": 5})
    await session.resume()
    assert model.requests[-1].messages[-1].text.endswith("paid 5")


@pytest.mark.parametrize(
    ("approval", "wish", "offered"),
    [
        (True, call("write", path="./d/a"), ["write(d/a)", "write(d/*)", "write"]),
        (True, call("bash", command="pytest -q"), ["bash(pytest -q)", "bash(pytest *)"]),
        (True, call("bash", command="npm run a b"), ["bash(npm run a b)", "bash(npm run a *)"]),
        (True, call("bash", command="python -c x"), ["bash(python -c x)"]),
        (True, call("bash", command="a && b"), ["bash(a && b)"]),
        (True, call("bash", command="rm *.pyc"), ["bash(command==rm *.pyc)"]),
        ({"always_ask": ["write"]}, WRITE, []),
        ("plan", call("propose_plan", plan="x"), ["mode=auto", "mode=full_access"]),
    ],
)
async def test_narrow_grants_are_offered_first_and_none_that_would_do_nothing(
    approval, wish, offered
):
    session, _ = session_of(approval, wish)
    assert list((await session.run("Go")).pending[0].grants) == offered


@pytest.mark.parametrize(
    ("first", "choice", "covered", "other"),
    [
        ({"path": "d/a"}, 0, {"path": "d/./a"}, {"path": "d/b"}),
        ({"path": "d/a"}, 1, {"path": "d/e/b"}, {"path": "d/../b"}),
        ({"command": "rm *.pyc"}, 0, {"command": "rm *.pyc"}, {"command": "rm -r src a.pyc"}),
        ({"command": "git add a"}, 1, {"command": "git add b"}, {"command": "git add b; rm c"}),
    ],
)
async def test_a_grant_covers_what_it_says(first, choice, covered, other):
    name = "write" if "path" in first else "bash"
    session, desk = session_of(True, *(call(name, **each) for each in (first, covered, other)))
    [question] = (await session.run("Go")).pending
    await session.approve(question.id, always=question.grants[choice])
    assert (await session.resume()).pending[0].arguments == other and len(desk.done) == 2


async def test_a_grant_is_listed_until_it_is_revoked_and_a_rewind_does_not_bring_it_back():
    session, _ = session_of(True, call("write", path="d/a"), "Done", call("write", path="d/b"))
    await session.approve((await session.run("Go")).pending[0].id, always="write(d/*)", by="ann")
    await session.resume()
    [grant] = grants_in(events := await session.events())
    assert (grant.rule, grant.by) == ("write(d/*)", "ann") and "under d/" in grant.description
    await session.emit(GrantRevoked(grant.rule))
    await session.rewind(len(events))
    assert grants_in(await session.events()) == []
    assert (await session.run("Again")).status == "waiting"


async def test_auto_can_be_granted_at_a_question():
    steps = call("write", path="a", content=""), call("write", path="d/b", content=""), "Done"
    session = Session(Agent(ScriptedModel(*steps), tools=["write"], approval=True))
    [question] = (await session.run("Go")).pending
    assert question.grants[-1] == "mode=auto"
    await session.approve(question.id, always="mode=auto")
    assert (await session.resume()).status == "done"


async def test_a_call_that_nobody_answers_in_time_is_rejected():
    session, desk = session_of({"expires": 0.05}, WRITE, "Done")
    await session.run("Go")
    while (result := await session.resume()).status == "waiting":
        await asyncio.sleep(0.02)
    assert ends(result)[0][1] == "denied" and not desk.done
    with pytest.raises(UsageError, match="expires must be a number"):
        session_of({"expires": "soon"})


async def test_always_on_a_command_too_long_to_offer_still_grants_only_that_command():
    long = call("bash", command=f"pytest {'a' * 600}")
    session, desk = session_of(True, long, long, call("bash", command="pytest b"))
    await session.approve((await session.run("Go")).pending[0].id, always=True)
    assert (await session.resume()).status == "waiting" and len(desk.done) == 2
