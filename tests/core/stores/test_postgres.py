import asyncio
import importlib
import random
import threading

import anyio
import pytest

from guardbus import ConfigError
from guardbus.stores import open_store

from .changes import increment, put, read

pytestmark = pytest.mark.anyio


@pytest.fixture
def url(postgres):
    return postgres.new_store()


@pytest.fixture
def admin(url):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


def test_a_newer_schema_is_left_as_it_is(url, admin):
    admin.execute("CREATE TABLE guardbus_schema AS SELECT 2 AS version")
    with pytest.raises(ConfigError, match="newer guardbus"):
        open_store(url)
    assert admin.execute("SELECT to_regclass('guardbus_entries')").fetchone() == (None,)


def test_another_programs_table_is_left_as_it_is(url, admin):
    admin.execute("CREATE TABLE guardbus_entries AS SELECT 'theirs' AS note")
    with pytest.raises(ConfigError, match="already exists"):
        open_store(url)
    assert admin.execute("SELECT * FROM guardbus_entries").fetchall() == [("theirs",)]
    assert admin.execute("SELECT to_regclass('guardbus_schema')").fetchone() == (None,)


def test_a_database_that_does_not_exist_is_refused_at_once_with_no_password_shown(postgres):
    with pytest.raises(ConfigError, match='"nowhere" does not exist') as caught:
        open_store(f"postgresql://guardbus:hunter2@127.0.0.1:{postgres.port}/nowhere")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("sslmode=verfy-full", "invalid sslmode"),
        ("target_session_attrs=write", "invalid target_session_attrs"),
        ("connect_timeout=3s", "connect_timeout must be"),
        ("port=99999", "malformed"),
    ],
)
def test_a_mistyped_option_is_not_taken_for_an_outage(url, option, message):
    with pytest.raises(ConfigError, match=message):
        open_store(f"{url}&{option}")


def test_a_database_with_no_encoding_works(postgres, admin):
    admin.execute("CREATE DATABASE plain ENCODING 'SQL_ASCII' TEMPLATE template0")
    store = open_store(f"postgresql://guardbus@127.0.0.1:{postgres.port}/plain")
    assert [anyio.run(store.update, "é", increment) for _ in range(2)] == [1, 2]
    assert anyio.run(store.keys, "") == ["é"]


def test_a_role_needs_the_rights_that_the_error_names_and_no_others(url, admin):
    open_store(url).close()
    [(schema,)] = admin.execute("SELECT current_schema()")
    admin.execute(f"CREATE ROLE clerk LOGIN; GRANT USAGE ON SCHEMA {schema} TO clerk")
    admin.execute("GRANT SELECT ON guardbus_schema TO clerk")
    store = open_store(url.replace("guardbus@", "clerk@"))
    with pytest.raises(ConfigError, match="Grant its role SELECT, INSERT, UPDATE and DELETE"):
        anyio.run(store.update, "k", increment)
    admin.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON guardbus_entries TO clerk")
    changes = [increment, increment, put(None)]
    assert [anyio.run(store.update, "k", change) for change in changes] == [1, 2, None]


async def test_a_key_too_long_for_the_index_is_not_taken_for_an_outage(url):
    store, longest = open_store(url), random.Random(0).randbytes(1300).hex()
    assert await store.update(longest, increment) == 1
    with pytest.raises(ConfigError, match="shorter session id") as caught:
        await store.update(longest + "0", increment)
    assert longest[:20] not in str(caught.value)


def test_an_outage_fails_each_use_and_ends_by_itself(postgres, url):
    busy, idle = open_store(url), open_store(url.replace("guardbus@", "guardbus:hunter2@"))
    anyio.run(busy.update, "k", increment)
    anyio.run(idle.update, "k", increment)
    postgres.crash()
    try:
        late = open_store(url)
        for store in (busy, late):
            with pytest.raises(ConnectionError, match="cannot use the store"):
                anyio.run(store.update, "k", increment)
    finally:
        postgres.start()
    assert [anyio.run(store.update, "k", increment) for store in (busy, idle, late)] == [3, 4, 5]
    assert "hunter2" not in repr(idle)


async def test_a_connection_that_turned_out_read_only_is_not_kept(url, admin):
    store = open_store(url)
    admin.execute("ALTER ROLE guardbus SET default_transaction_read_only = on")
    try:
        with pytest.raises(ConnectionError, match="read-only"):
            await store.update("k", increment)
    finally:
        admin.execute("ALTER ROLE guardbus RESET default_transaction_read_only")
    assert await store.update("k", increment) == 1


async def test_a_locked_row_blocks_neither_the_event_loop_nor_cancellation(url, admin):
    store = open_store(url)
    await store.update("k", put(1))
    with admin.transaction():
        admin.execute("UPDATE guardbus_entries SET value = '7'")
        with anyio.move_on_after(0.1) as scope:
            await store.update("k", increment)
    assert scope.cancelled_caught
    assert await store.update("k", read) == 7


def test_an_update_cancelled_in_flight_cannot_land_after_the_next_one(url):
    store = open_store(url)
    entered, resume = threading.Event(), threading.Event()

    def slow(current):
        entered.set()
        resume.wait()
        return "held"

    async def main():
        task = asyncio.create_task(store.update("k", slow))
        await asyncio.to_thread(entered.wait)
        task.cancel()
        asyncio.get_running_loop().call_later(0.1, resume.set)
        seen = []
        await store.update("k", seen.append)
        return seen

    assert asyncio.run(main()) == ["held"]
    assert anyio.run(store.keys, "") == []


async def test_expired_rows_are_swept(url, admin):
    store = open_store(url)
    await store.update("kept", put(1), ttl=60)
    for n in range(200):
        await store.update(str(n), put(1), ttl=0)
        await store.update("kept", read)
    assert admin.execute("SELECT count(*) FROM guardbus_entries").fetchone()[0] < 70
    assert await store.keys("") == ["kept"]


@pytest.mark.parametrize("before", [None, 5])
async def test_a_write_gives_up_on_a_row_that_stays_locked(url, admin, monkeypatch, before):
    module = importlib.import_module("guardbus.stores._postgres")
    for name in ("_INSERT", "_SET_VALUE"):
        monkeypatch.setattr(module, name, getattr(module, name).replace("'10s'", "'50ms'"))
    store = open_store(url)
    await store.update("k", put(before))
    with admin.transaction():
        admin.execute(
            "INSERT INTO guardbus_entries VALUES ('k', '7') "
            "ON CONFLICT (key) DO UPDATE SET value = '7'"
        )
        with pytest.raises(ConnectionError, match="lock timeout"):
            await store.update("k", increment)
    assert await store.update("k", read) == 7


async def test_an_update_gives_up_on_a_locked_table_and_does_not_land_later(
    url, admin, monkeypatch
):
    store = open_store(url)
    await store.update("k", put(1))
    with admin.transaction(), monkeypatch.context() as patch:
        patch.setattr("guardbus.stores._postgres_pool._LONGEST_WAIT", 0.1)
        admin.execute("LOCK guardbus_entries")
        with pytest.raises(ConnectionError, match="not answering"):
            await store.update("k", increment)
    assert await store.update("k", read) == 1


async def test_a_server_whose_default_is_serializable_fails_no_update(url):
    async def count(store):
        for _ in range(40):
            await store.update("k", increment)

    strict = url + "%20-cdefault_transaction_isolation%3Dserializable"
    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(count, open_store(strict))
    assert await open_store(url).update("k", read) == 160


@pytest.mark.parametrize("within", ["", "namespace/acme/"])
async def test_a_crowd_of_one_kind_of_key_does_not_hold_up_another(url, monkeypatch, within):
    def note(key):
        return store.update(within + key, lambda _: order.append(key))

    monkeypatch.setattr("guardbus.stores._postgres_pool._SIZE", 1)
    store, order = open_store(url), []
    async with anyio.create_task_group() as tasks:
        for n in range(100):
            tasks.start_soon(note, f"session/{n}")
        await anyio.lowlevel.checkpoint()
        await anyio.lowlevel.checkpoint()
        await note("spend/all")
    assert order.index("spend/all") < 10
