import asyncio
from types import SimpleNamespace

from starlette.applications import Starlette
from starlette.routing import Mount

from gofer import Runner
from gofer.server import create_app
from gofer.stores import MemoryStore
from tests.support import needs

urlpatterns = []


async def test_mounted_in_fastapi_it_resumes_sessions_without_a_lifespan(listen, stack, echo):
    needs.module("fastapi")
    from fastapi import FastAPI

    store = MemoryStore()
    left = await Runner([echo], store).session(agent="echo")
    await left.send("Left by a crash")
    inner, outer = create_app([echo], store, token="a-token-for-tests"), FastAPI()
    outer.mount("/tools/agents", inner)
    api = await listen(outer, inner, "/tools/agents")
    async with api.follow(f"/api/sessions/{left.id}") as read_until:
        assert (await read_until("run_ended"))[-1]["text"] == "You said: Left by a crash"
    assert (await api.get(await api.begin("echo", "Hi")))["text"] == "You said: Hi"
    assert (await api.get("/openapi.json"))["servers"] == [{"url": "/tools/agents"}]
    async with api.request("GET", "") as response:
        assert (response.status, response.url.path) == (200, "/tools/agents/")
    await stack.enter_async_context(inner.router.lifespan_context(inner))  # closes its runner


async def test_served_alone_it_suspends_its_runs_at_the_end(listen, typist, monkeypatch):
    monkeypatch.setitem(Runner.__init__.__kwdefaults__, "grace", 0)
    store = MemoryStore()
    app = create_app([typist.agent], store, token="a-token-for-tests")
    api = await listen(app)
    async with app.router.lifespan_context(app):
        path, body = await api.begin("typist"), {"text": "Go", "wait": True}
        waiting = asyncio.create_task(api.ask("POST", f"{path}/messages", body))
        await typist.type("Half")
    status, data = await waiting
    assert (status, "is stored" in data["error"]["message"]) == (503, True)
    [info] = await store.sessions()
    assert (info.status, await store.acquire(info.id, "next")) == ("running", "next")


async def test_beside_django_it_knows_djangos_users(listen, stack, cashier, paid, tmp_path):
    needs.module("django")
    from django.conf import settings
    from django.core.asgi import get_asgi_application

    settings.configure(
        SECRET_KEY="for a test",
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        LOGGING_CONFIG=None,
        TIME_ZONE=None,  # or Django sets the whole process's
        USE_TZ=False,
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "d.db"}},
        INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
    )
    django_app = get_asgi_application()
    from django.contrib import auth
    from django.contrib.sessions.backends.db import SessionStore
    from django.core.management import call_command
    from django.http import JsonResponse
    from django.urls import path

    def log_in(request, name):
        auth.login(request, auth.get_user_model().objects.create(username=name))
        return JsonResponse({})

    async def user(request):
        session = SessionStore(request.cookies.get("sessionid"))
        return (await auth.aget_user(SimpleNamespace(session=session))).pk

    urlpatterns.append(path("login/<name>", log_in))
    await asyncio.to_thread(call_command, "migrate", verbosity=0)
    inner = create_app(await stack.enter_async_context(Runner([cashier])), user=user)
    outer = Starlette(routes=[Mount("/agents", inner), Mount("", django_app)])
    api = await listen(outer, inner, "/agents")

    async def signed_in(name):
        async with api.http.get(api.url.replace("/agents", f"/login/{name}")) as response:
            return api.with_headers(Cookie=f"sessionid={response.cookies['sessionid'].value}")

    ann, bob = await signed_in("ann"), await signed_in("bob")
    where = await ann.begin("cashier", "Refund")
    answer = {"id": (await ann.get(where))["pending"][0]["id"], "action": "approve", "wait": True}
    assert (await api.ask("POST", f"{where}/answers", answer))[0] == 401
    assert (await bob.ask("POST", f"{where}/answers", answer))[0] == 404
    assert (await ann.post(f"{where}/answers", **answer))["session"]["user"] == "1"
    assert paid == [7]
