import pytest

from guardbus.stores import open_store

from .changes import put, read

pytestmark = pytest.mark.anyio


async def test_expired_keys_do_not_pile_up():
    store = open_store(":memory:")
    await store.update("kept", put(1), ttl=60)
    for n in range(5000):
        await store.update(str(n), put(1), ttl=0)
    assert len(store._entries) < 300
    assert await store.update("kept", read) == 1


async def test_an_expired_key_goes_even_if_no_key_is_added():
    store = open_store(":memory:")
    await store.update("vault", put("secret"), ttl=0)
    for n in range(300):
        await store.update("ledger", put(n))
    assert list(store._entries) == ["ledger"]


async def test_two_memory_stores_share_nothing():
    await open_store(":memory:").update("k", put(1))
    assert await open_store(":memory:").keys("") == []
