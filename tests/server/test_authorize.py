"""Customers and staff in one app."""

import pytest

from gofer import Agent, Runner
from gofer.errors import StoreError, UsageError
from gofer.testing import ScriptedModel, call


def who(request):
    return request.headers.get("x-user")


def may(user, action, info):
    if action == "answer":
        return user == "ann"
    return user == info.user or (user == "ann" and action == "read")


async def may_async(user, action, info):
    return may(user, action, info)


def people(api, *names):
    return [api.with_headers(**{"x-user": name}) for name in names]


@pytest.mark.parametrize("authorize", [may, may_async, lambda *given: may_async(*given)])
async def test_staff_approve_a_refund_and_its_customer_cannot(serve, cashier, paid, authorize):
    api = await serve(cashier, user=who, authorize=authorize)
    cleo, ann, bob = people(api, "cleo", "ann", "bob")
    path = await cleo.begin("cashier", "Refund")
    state = await cleo.get(path)
    assert (state["may_write"], state["may_answer"]) == (True, False)
    answer = {"id": state["pending"][0]["id"], "action": "approve", "wait": True}
    assert (await cleo.ask("POST", f"{path}/answers", answer))[0] == 403
    assert (await bob.ask("POST", f"{path}/answers", answer))[0] == 404
    assert [len(await one.get("/api/pending")) for one in (cleo, ann, bob)] == [0, 1, 0]
    assert [len(await one.get("/api/sessions")) for one in (cleo, ann, bob)] == [1, 1, 0]
    assert await ann.get("/api/sessions?user=ann") == []
    for route, body in ("messages", {"text": "Hi"}), ("cancel", {}), ("fork", {}), ("resume", {}):
        assert (await ann.ask("POST", f"{path}/{route}", body))[0] == 403
    assert (await ann.ask("DELETE", path))[0] == 403
    assert paid == []
    await ann.post(f"{path}/answers", **answer)
    assert paid == [7]
    assert [e["by"] for e in await cleo.get(f"{path}/log") if "by" in e] == ["cleo", "ann"]
    assert await ann.get("/api/pending") == []


async def test_a_sub_agents_session_is_judged_as_its_parent(serve, echo):
    boss = Agent(ScriptedModel(call("echo", task="Hi"), "Done"), name="boss", tools=[echo])
    api = await serve(boss, user=who, authorize=lambda user, _, info: info.agent == user)
    owner, other = people(api, "boss", "echo")
    id = (await owner.get(await owner.begin("boss", "Go")))["id"]
    [child] = await owner.get(f"/api/sessions?parent={id}")
    assert (await owner.get(f"/api/sessions/{child['id']}"))["text"] == "You said: Hi"
    assert (await other.ask("GET", f"/api/sessions/{child['id']}"))[0] == 404
    assert await other.get(f"/api/sessions?parent={id}") == []
    assert (await other.ask("POST", "/api/sessions", {"agent": "boss"}))[0] == 403
    assert len(await api.runner.store.sessions()) == 1


async def test_without_authorize_the_user_filter_opens_nothing(serve, echo):
    cleo, bob = people(await serve(echo, user=who), "cleo", "bob")
    await cleo.begin("echo", "Hi")
    assert await bob.get("/api/sessions?user=cleo") == []
    assert (await bob.get("/api/me"))["user"] == "bob"


def test_authorize_without_a_user_function_is_refused(echo):
    from gofer.server import create_app

    with pytest.raises(UsageError, match="Pass user="):
        create_app(Runner([echo]), authorize=may)


async def test_meta_filters_listings_and_keeps_tenants_and_their_usage_apart(serve, echo):
    def same_tenant(user, action, info):
        return user == "root" or info.meta.get("tenant") == user.partition("@")[2]

    api = await serve(echo, user=who, authorize=same_tenant)
    ann, bob, cy, root = people(api, "ann@acme", "bob@acme", "cy@zeta", "root")
    for one, tenant in (ann, "acme"), (bob, "acme"), (cy, "zeta"):
        state = await one.post("/api/sessions", agent="echo", meta={"tenant": tenant})
        assert state["meta"]["tenant"] == tenant
        await one.post(f"/api/sessions/{state['id']}/messages", text="Hi", wait=True)
    for meta, status in ({"tenant": "acme"}, 403), ({"tenant": "zeta", "runner": "x"}, 400):
        assert (await cy.ask("POST", "/api/sessions", {"agent": "echo", "meta": meta}))[0] == status
    assert [one["user"] for one in await root.get("/api/sessions?meta.tenant=zeta")] == ["cy@zeta"]
    assert await cy.get("/api/sessions?meta.tenant=acme") == []
    for one, count in (ann, 2), (cy, 1), (root, 3):
        assert [row["calls"] for row in await one.get("/api/usage")] == [count]
        assert len(await one.get("/api/search?search=hi")) == count


@pytest.mark.parametrize("has_users", [True, False])
async def test_only_the_owner_learns_why_the_store_fails(serve, echo, caplog, has_users):
    async def sessions(**filters):
        raise StoreError("db.internal refused the connection.")

    api = await (serve(echo, user=lambda request: "cleo") if has_users else serve(echo))
    api.runner.store.sessions = sessions
    status, data = await api.ask("GET", "/api/sessions")
    assert (status, "db.internal" in data["error"]["message"]) == (503, not has_users)
    assert ("A request failed: db.internal" in caplog.text) == has_users
