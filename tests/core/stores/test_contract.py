"""What every store promises."""

import gc
import math
import multiprocessing
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from guardbus.stores import Store, open_store

from .changes import increment, put, read
from .processes import processes

pytestmark = pytest.mark.anyio


async def count(store, times):
    return [await store.update("n", increment) for _ in range(times)]


async def test_a_value_is_created_changed_and_deleted(store):
    assert isinstance(store, Store)
    assert await store.update("k", read) is None
    assert await store.keys("") == []
    assert await store.update("k", put({"a": [1]})) == {"a": [1]}
    assert await store.update("k", lambda v: v | {"b": 2}) == {"a": [1], "b": 2}
    assert await store.update("k", put(None)) is None
    assert await store.update("k", read) is None
    assert await store.keys("") == []


async def test_any_json_value_comes_back_exactly(store):
    for value in [0, False, "", [], {}, 0.1, 10**30, "\0 \ud800 é 🙂", {"z": None, "a": [1.0]}]:
        await store.update("k", put(value))
        assert repr(await store.update("k", read)) == repr(value)


async def test_a_change_that_fails_or_is_not_json_writes_nothing(store):
    def spoil(value):
        value.append(2)
        raise KeyError("mine")

    (await store.update("k", put([1]))).append("not stored")
    with pytest.raises(KeyError, match="mine"):
        await store.update("k", spoil, ttl=0)
    with pytest.raises(KeyError, match="mine"):
        await store.update("k", spoil)
    with pytest.raises(TypeError):
        await store.update("k", put(object()))
    with pytest.raises(ValueError, match="JSON"):
        await store.update("k", put(math.nan))
    assert await store.update("k", read) == [1]


async def test_keys_are_listed_by_their_literal_prefix(store):
    keys = ["", "a", "A", "a%", "a_", "ab", "a\\", "a\\x00", "a\0", "a\x7f", "aé", "a\ud800", "a🙂"]
    for key in keys:
        await store.update(key, put(key))
    for prefix in keys:
        assert await store.update(prefix, read) == prefix
        assert sorted(await store.keys(prefix)) == sorted(k for k in keys if k.startswith(prefix))


async def test_keys_are_paged_in_order_with_none_missed_repeated_or_expired(store):
    plain = ["p/", "p/ ", "p/a", "p/a ", "p/a/1", "p/b", "p/~"]
    odd = ["q/\\", "q/\0", "q/z", "q/é", "q/\ud800", "q/🙂"]
    for key in ["p", *plain, "p0", *odd]:
        await store.update(key, put(1))
    await store.update("p/aa", put(1), ttl=0)
    for after in ["", "a", "p/", "p/a", "p/aa", "p/~", "z"]:
        assert await store.keys_after("p/", after, 3) == [k for k in plain if k > after][:3]
    seen = [""]
    while page := await store.keys_after("q/", seen[-1], 2):
        seen += page
    assert sorted(seen[1:]) == sorted(odd)


async def test_expiry_is_restarted_by_a_ttl_and_by_nothing_else(store):
    await store.update("forever", put(1))
    await store.update("extended", put(1), ttl=0.5)
    await store.update("extended", read, ttl=60)
    await store.update("shortened", put(1), ttl=60)
    await store.update("shortened", read, ttl=0.5)
    await store.update("changed", put(1), ttl=0.5)
    await store.update("changed", put(2))
    await anyio.sleep(0.51)
    assert await store.keys("") == ["extended", "forever"]
    assert await store.update("extended", read) == 1
    assert await store.update("changed", read) is None


async def test_an_expired_key_starts_afresh_with_no_expiry(store):
    await store.update("other", put(1))
    await store.update("k", put(1), ttl=0)
    assert await store.update("k", increment) == 1
    assert await store.update("k", read) == 1


async def test_concurrent_tasks_lose_no_update(store):
    async with anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(count, store, 5)
    assert await store.update("n", read) == 100


def test_threads_with_their_own_event_loops_each_see_a_distinct_value(store):
    with ThreadPoolExecutor(4) as threads:
        backends = ["asyncio", "trio"] * 2
        seen = threads.map(lambda backend: anyio.run(count, store, 50, backend=backend), backends)
    assert sorted(n for some in seen for n in some) == list(range(1, 201))


def test_a_closed_store_keeps_its_values_and_can_be_used_again(store):
    anyio.run(count, store, 1)
    store.close()
    store.close()
    assert anyio.run(count, store, 1) == [2]


def open_and_count(durable, ready):
    warnings.simplefilter("error")
    ready.wait()
    anyio.run(count, open_store(durable), 25)


def test_processes_may_all_create_the_store_at_once(durable):
    ready = processes.Barrier(6)
    workers = [processes.Process(target=open_and_count, args=(durable, ready)) for _ in range(6)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 6
    assert anyio.run(open_store(durable).update, "n", read) == 150


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_store_in_use_before_a_fork_serves_the_parent_and_its_children(durable):
    def work():
        for _ in range(4):
            anyio.run(count, store, 10)
            store.close()

    store = open_store(durable)
    anyio.run(count, store, 1)
    children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for child in children:
        child.start()
    work()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert anyio.run(store.update, "n", read) == 161


def test_a_dropped_store_is_cleaned_up_without_a_warning(durable):
    store = open_store(durable)
    anyio.run(count, store, 1)
    store.cycle = store
    with warnings.catch_warnings(record=True, action="always") as caught:
        del store
        gc.collect()
    assert not caught
