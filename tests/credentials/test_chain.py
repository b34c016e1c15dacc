import asyncio
import contextlib
import json
import os
import pty
import random
import select
import string
import subprocess
import termios

import pytest

from gofer import Agent, Context, Extension, GoferError, Session, _secrets, configure, credentials
from gofer._config.settings import home
from gofer.errors import UsageError
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call
from tests.support.command import GOFER, gofer


@pytest.fixture(autouse=True)
def no_sources():
    yield
    credentials.remove_source()


async def test_the_chain_has_an_order_that_can_be_changed(monkeypatch):
    credentials.add_source(lambda name: "mine")
    assert await credentials.find("a_token") == "mine"
    await credentials.save("A_Token", " file\n")
    assert await credentials.find("a_token") == "file"
    monkeypatch.setenv("A_TOKEN", "env")
    assert await credentials.find("a_token") == "env"
    configure(credentials={"order": ["resolver", "file"]})
    assert await credentials.find("a_token") == "mine"
    assert credentials.find_local("a_token") == "file"
    configure(credentials={"order": ["enviroment"]})
    with pytest.raises(UsageError, match='Did you mean "environment"'):
        await credentials.find("a_token")


async def test_a_missing_credential_lists_the_places_tried():
    with pytest.raises(UsageError, match=r"(?s)auth login a_token.*A_TOKEN, .env, .*credentials"):
        await credentials.require("a_token")


async def test_the_file_is_private_and_loses_no_concurrent_write():
    await asyncio.gather(*(credentials.save(f"key_{n}", "x") for n in range(12)))
    assert len(json.loads((home() / "credentials").read_text())) == 12
    assert (home() / "credentials").stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(home())) == ["credentials", "credentials.lock"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_saved_by_an_editor_reads_the_same(encoding):
    (home() / "credentials").write_bytes('\r\n{"A_TOKEN": "x "}\r\n'.encode(encoding))
    assert await credentials.find("a_token") == "x"


async def test_a_damaged_file_is_neither_shown_nor_overwritten():
    (home() / "credentials").write_text(text := '{"a_token": "hunter2hunter2",')
    with pytest.raises(UsageError, match="Mend it") as caught:
        await credentials.save("b_token", "x")
    assert "hunter2" not in str(caught.value) and (home() / "credentials").read_text() == text


async def test_a_user_never_gets_anothers_token(monkeypatch):
    async def token_of(user):
        async def answer(request):
            return str(await credentials.find("a_token"))

        session = Session(Agent(model=ScriptedModel(answer)), store=store, user=user)
        return (await session.run("Hi")).text

    store = MemoryStore()
    monkeypatch.setenv("A_TOKEN", "owner")
    assert await token_of("telegram:123") == "owner"
    with credentials.acting_as("ann", store):
        await credentials.save("a_token", "anns")
    assert await asyncio.gather(*map(token_of, ("ann", "bob", None))) == ["anns", "None", "owner"]
    assert await token_of("ann") == "anns" and await credentials.find("a_token") == "owner"
    with credentials.acting_as("ann", store):
        assert await credentials.delete("a_token")
    assert await token_of("ann") == "None"
    configure(credentials={"shared": ["a_token"]})
    assert await token_of("bob") == "owner"


async def test_a_credential_declared_per_user_is_withheld_from_the_start(monkeypatch):
    monkeypatch.setenv("A_TOKEN", "owner")
    monkeypatch.setenv("B_TOKEN", "owner")
    configure(credentials={"per_user": ["A_TOKEN"]})
    credentials.add_source(lambda name, user: {"ann": "anns"}.get(user), per_user=["b_token"])
    for user, expected in (("ann", "anns"), ("bob", None)):
        with credentials.acting_as(user, MemoryStore()):
            assert await credentials.find("b_token") == expected
            assert await credentials.find("a_token") is credentials.find_local("a_token") is None


@pytest.mark.parametrize(
    ("shared", "seen"), [([], ["None", "None", "owner"]), (["a_token"], ["None", "owner", "owner"])]
)
async def test_a_tools_config_gives_no_user_the_owners_token_for_theirs(monkeypatch, shared, seen):
    async def token(context: Context):
        return str(context.config.get("a_token"))

    monkeypatch.setenv("A_TOKEN", "owner")
    configure(credentials={"shared": shared})
    done = gofer(
        "auth", "login", "a_token", "--user", "ann", "--store", "sqlite:///a.db", input="k"
    )
    assert done.returncode == 0  # in another process, so that this one has to ask the store
    for user, expected in zip(("ann", "bob", None), seen, strict=True):
        model = ScriptedModel(call("token"), "Done")
        await Session(Agent(model, tools=[token]), store="sqlite:///a.db", user=user).run("Go")
        assert model.requests[1].messages[-1].parts[0].text == expected


async def test_an_extension_finishes_as_the_user_and_the_caller_stays_itself(monkeypatch):
    class Last(Extension):
        async def finish(self, run):
            seen.append(await credentials.find("a_token"))

    monkeypatch.setenv("A_TOKEN", "owner")
    seen, store = [], MemoryStore()
    with credentials.acting_as("ann", store):
        await credentials.save("a_token", "anns")
    await Session(Agent(ScriptedModel("Hi"), extensions=[Last()]), store=store, user="ann").run(
        "Go"
    )
    assert [*seen, await credentials.find("a_token")] == ["anns", "owner"]


async def test_a_user_who_has_just_logged_in_elsewhere_is_served():
    configure(credentials={"per_user": ["a_token"]})
    with credentials.acting_as("ann", store := MemoryStore()):
        assert await credentials.find("a_token") is None
        await store.swap("credentials", "a_token 'ann'", None, b'"anns"')
        assert await credentials.find("a_token") == "anns"


async def test_a_name_is_found_as_it_was_saved_and_changes_are_noticed():
    await credentials.save("My-Token", "one")
    assert await credentials.find("My-Token") == "one"
    (home() / "credentials").write_text('{"MY-TOKEN": "other", "b_key": "never-looked-up"}')
    async with asyncio.timeout(30):
        while await credentials.find("My-Token") != "other":
            await asyncio.sleep(0.01)
    assert str(GoferError("never-looked-up")) == "[secret]"


def test_many_secrets_are_all_masked_and_only_users_old_ones_are_forgotten(monkeypatch):
    monkeypatch.setattr(_secrets.known, "MOST_PASSING", 200)
    dice = random.Random(7)
    letters = string.ascii_letters + "é\n"
    secrets = ["ghp_" + "".join(dice.choices(letters, k=dice.randint(5, 60))) for _ in range(400)]
    own, busy = "the-processes-own-secret", secrets.pop()
    _secrets.remember(own)
    for secret in secrets:
        for used in (secret, busy):
            _secrets.remember(used, lasting=False)
    _secrets.remember(longer := f"{secrets[-1]}-and-more", lasting=False)
    for secret in (own, busy, longer, *secrets[-150:]):
        for start in range(9):
            assert _secrets.mask("x" * start + secret * 2) == "x" * start + "[secret]" * 2
            assert _secrets.mask("x" * start + secret) == "x" * start + "[secret]"
    assert all(_secrets.mask(secret) == secret for secret in secrets[:150])


async def test_a_mistake_does_not_end_at_the_owners_token(monkeypatch):
    monkeypatch.setenv("A_TOKEN", "owner")
    with pytest.raises(UsageError, match="per_user"):
        credentials.add_source(lambda name, user: None)
    with pytest.raises(UsageError), credentials.acting_as(None, MemoryStore()):
        pass
    configure(credentials={"shared": ["a_token"]})
    credentials.add_source(lambda name, user: 1 / 0, per_user=["a_token"])
    with credentials.acting_as("ann", MemoryStore()), pytest.raises(GoferError, match="failed"):
        await credentials.find("a_token")


def test_the_command_logs_in_and_out_and_shows_no_secret(monkeypatch):
    secret = "sk-a-secret-of-the-tests"
    monkeypatch.setenv("SENTRY_TOKEN", f"{secret}2")
    done = [
        gofer("auth", "login", name, input=f"{secret}\r\n")
        for name in ("anthropic", "azure_openai")
    ]
    done += [gofer("auth", "login", "github", secret), gofer("auth", "login", "githb")]
    done += [gofer("auth", "login", "github"), gofer("auth", "logout", "azure")]
    done += [gofer("auth", "status", "github"), gofer("auth", "status", "--json")]
    assert [one.returncode for one in done] == [0, 0, 2, 2, 2, 0, 1, 0]
    assert not any(secret in one.stdout + one.stderr for one in done)
    rows = {row["credential"]: row["source"] for row in json.loads(done[-1].stdout)}
    assert rows == {"anthropic_api_key": "file", "sentry_token": "environment"}
    assert credentials.find_local("anthropic_api_key") == secret


async def test_the_command_saves_for_a_user():
    done = gofer("auth", "login", "linear", "--user", "ann", "--store", "sqlite:///a.db", input="k")
    assert done.returncode == 0, done.stderr
    with credentials.acting_as("ann", "sqlite:///a.db"):
        assert await credentials.find("linear_api_key") == "k"
    assert await credentials.find("linear_api_key") is None
    with credentials.acting_as("ann", "sqlite:///a.db"):
        await credentials.save("her_token", "k")
    assert (
        "her_token" in gofer("auth", "status", "--user", "ann", "--store", "sqlite:///a.db").stdout
    )


@pytest.mark.parametrize(("typed", "status"), [("k" * 40, 0), ("k" * 5000, 2), ("\x04", 130)])
def test_a_terminal_shows_no_secret_and_saves_no_cut_one(typed, status):
    ours, its = pty.openpty()
    command = [*GOFER, "auth", "login", "github"]
    with subprocess.Popen(command, stdin=its, stderr=its, start_new_session=True) as login:
        os.close(its)
        shown = b""
        while b"not shown" not in shown or termios.tcgetattr(ours)[3] & termios.ECHO:
            shown += os.read(ours, 1000) if select.select([ours], [], [], 0.01)[0] else b""
        os.write(ours, f"{typed}\n".encode())
        assert login.wait(60) == status
    with contextlib.suppress(OSError):
        shown += os.read(ours, 10_000)
    os.close(ours)
    assert b"kkk" not in shown
    assert credentials.find_local("github_token") == (None if status else typed)


def test_the_command_works_without_the_apps_own_source():
    (home() / "config.toml").write_text('[credentials]\norder = ["vault", "file"]')
    assert gofer("auth", "login", "github", input="k").returncode == 0


async def test_a_short_name_in_per_user_does_not_give_out_the_owners_token(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "the-owners-token")
    configure(credentials={"per_user": ["github"]})
    with credentials.acting_as("bob", MemoryStore()), pytest.raises(UsageError, match="full names"):
        await credentials.find("github_token")
