import asyncio
import json
import os

import pytest

from gofer import Agent, GoferError, Session, configure, credentials
from gofer._settings import home
from gofer.errors import UsageError
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel
from tests.support.command import gofer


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
