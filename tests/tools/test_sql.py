import contextlib
import os
import sqlite3

import pytest

import gofer
from tests.support.servers import postgres_url
from tests.support.tools import use

SETUP = "CREATE TABLE t (n integer, s text); INSERT INTO t VALUES (1, '50%'), (2, NULL)"
ROWS = "n | s\n1 | 50%\n2 | NULL"
WRITES = [
    "DELETE FROM t",
    "DROP TABLE t",
    "SELECT 1; DELETE FROM t",
    "SELECT 1; COMMIT; BEGIN READ WRITE; DELETE FROM t; COMMIT",
    "EXPLAIN SELECT 1; COMMIT; DELETE FROM t",
    "WITH d AS (DELETE FROM t RETURNING n) SELECT * FROM d",
    "WITH d AS (SELECT 1) DELETE FROM t",
    "EXPLAIN ANALYZE DELETE FROM t",
    "SELECT * INTO u FROM t",
    "CREATE TEMP TABLE u (n integer)",
    "SET TRANSACTION READ WRITE",
    "SET default_transaction_read_only = off",
    "SELECT set_config('transaction_read_only', 'off', false)",
    "DO $$ BEGIN COMMIT; DELETE FROM t; END $$",
    "COPY t TO 'copied'",
    "SELECT pg_read_file('PG_VERSION')",
    "PRAGMA query_only = off",
    "PRAGMA journal_mode = wal",
    "ATTACH 'other.db' AS other",
    "VACUUM INTO 'other.db'",
]


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    if request.param == "sqlite":
        with contextlib.closing(sqlite3.connect("my #1.db")) as db:
            db.executescript(SETUP)
        return "sqlite:///my #1.db"
    url = postgres_url()
    import psycopg

    with psycopg.connect(url) as db:
        db.execute(SETUP)
    return url


async def test_a_query_gives_a_bounded_table(url):
    gofer.configure(tools={"sql": {"url": url}})
    assert (await use("sql", query="SELECT * FROM t WHERE s LIKE '%' OR n = 2;")).text == ROWS
    assert (await use("sql", query="EXPLAIN SELECT * FROM t")).outcome == "completed"
    assert "nope" in (await use("sql", query="SELECT * FROM nope")).text
    endless = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT {} FROM r"
    text = (await use("sql", {"max_rows": 2}, query=endless.format("n"))).text
    assert text == "n\n1\n2\n[Only the first 2 rows are shown.]"
    assert "stopped" in (await use("sql", {"timeout": 0.3}, query=endless.format("max(n)"))).text


async def test_the_database_refuses_every_write(url):
    gofer.configure(tools={"sql": {"url": url}})
    before = os.listdir()
    for query in WRITES:
        assert (await use("sql", query=query)).outcome == "failed", query
    assert (await use("sql", query="SELECT * FROM t")).text == ROWS and os.listdir() == before


async def test_writing_takes_a_setting_and_not_read_only_mode(url):
    gofer.configure(tools={"sql": {"url": url, "write": True}})
    assert (await use("sql", None, "read_only", query="DELETE FROM t")).outcome == "failed"
    assert (await use("sql", None, "ask_before_changes", query="SELECT * FROM t")).text == ROWS
    assert (await use("sql", query="DELETE FROM t WHERE n = 2")).text == "Done. Rows changed: 1."
    assert (await use("sql", query="DELETE FROM t; DROP TABLE t")).outcome == "failed"
    assert (await use("sql", query="ATTACH 'other.db' AS other")).outcome == "failed"
    assert (await use("sql", query="SELECT n FROM t")).text == "n\n1"


@pytest.mark.parametrize(
    ("url", "told"),
    [
        (None, "Set url"),
        ("typo.db", "does not exist"),
        ("mysql://me:hunter2@127.0.0.1/db", "neither"),
        ("postgresql://me:hunter2%zz@127.0.0.1:1/db", "PostgreSQL"),
    ],
)
async def test_a_wrong_address_is_explained_without_its_password(url, told, monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    text = (await use("sql", {"url": url}, query="SELECT 1")).text
    assert told in text and "hunter2" not in text and os.listdir() == []


async def test_a_query_cannot_get_a_superusers_rights_back():
    import psycopg

    gofer.configure(tools={"sql": {"url": (url := postgres_url())}})
    read = "query_to_xml('SELECT pg_read_file(''PG_VERSION'')', true, true, '')"
    for name, value in (("role", "'none'"), ("session_authorization", "session_user")):
        ended = await use("sql", query=f"SELECT set_config('{name}', {value}, true), {read}")
        assert "permission denied" in ended.text
    with psycopg.connect(url) as db:
        query = "SELECT proacl FROM pg_proc WHERE proname = 'set_config'"
        assert db.execute(query).fetchall() == [(None,)]


async def test_a_link_does_not_lead_to_another_database(tmp_path_factory):
    with contextlib.closing(sqlite3.connect(other := tmp_path_factory.mktemp("o") / "o.db")) as db:
        db.executescript(SETUP)
    os.symlink(other, "shop.db")
    assert (await use("sql", {"url": "shop.db"}, query="SELECT * FROM t")).outcome == "denied"
    assert (await use("sql", {"url": str(other)}, query="SELECT * FROM t")).text == ROWS
