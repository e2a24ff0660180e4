"""The PostgreSQL store behind a real PgBouncer in transaction mode."""

import anyio
import pytest

from guardbus.stores import open_store

from .changes import increment, put, read

pytestmark = pytest.mark.anyio

LEFT_BEHIND = """
    SELECT pg_backend_pid(), array(
        SELECT name FROM pg_settings
        WHERE source = 'session' AND setting <> reset_val
            AND name NOT IN ('application_name', 'client_encoding')
        UNION ALL SELECT name FROM pg_prepared_statements
    )
"""  # PgBouncer itself sets those two for each client.


async def use_heavily(url):
    async def work(store, own):
        for _ in range(10):
            await store.update("shared", increment, ttl=7200)
            await store.update(own, increment)
            await store.keys_after("own/", "", 2)
        await store.update(own, put(None))

    stores = [open_store(url) for _ in range(4)]
    async with anyio.create_task_group() as tasks:
        for n in range(12):
            tasks.start_soon(work, stores[n % 4], f"own/{n}")
    return stores[0]


async def test_more_clients_than_sessions_lose_no_update(pooled):
    store = await use_heavily(pooled)
    assert (await store.keys(""), await store.update("shared", read)) == (["shared"], 120)


def test_no_setting_or_prepared_statement_is_left_for_other_clients(pooled):
    import psycopg

    anyio.run(use_heavily, pooled)
    with psycopg.connect(pooled) as one, psycopg.connect(pooled) as other:  # a session each
        sessions = dict(client.execute(LEFT_BEHIND).fetchone() for client in (one, other))
    assert list(sessions.values()) == [[], []]


def test_a_server_that_is_down_is_an_outage_even_at_start_up(postgres, pooled, monkeypatch):
    early = open_store(pooled)
    anyio.run(early.update, "k", increment)
    postgres.crash()
    monkeypatch.setattr("guardbus.stores._postgres_server._CHECK_SECONDS", 0.2)
    monkeypatch.setattr("guardbus.stores._postgres_pool._LONGEST_WAIT", 0.2)
    try:
        late = open_store(pooled)
        for store in (early, late):
            with pytest.raises(ConnectionError):
                anyio.run(store.update, "k", increment)
    finally:
        monkeypatch.undo()
        postgres.start()

    async def once_it_is_back():
        with anyio.fail_after(30):
            while True:
                try:
                    return await late.update("k", read)
                except ConnectionError:
                    await anyio.sleep(0.1)

    assert anyio.run(once_it_is_back) == 1
