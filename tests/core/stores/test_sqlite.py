import os
import sqlite3
from contextlib import closing

import anyio
import pytest

from guardbus import ConfigError
from guardbus.stores import _sqlite, open_store

from .changes import increment, put, read

pytestmark = pytest.mark.anyio


@pytest.fixture
def path(tmp_path):
    return tmp_path / "guardbus.db"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def assert_refused_untouched(path, message):
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=message) as caught:
        open_store(path)
    assert str(path) in str(caught.value)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="permission bits are POSIX")
async def test_a_new_file_is_in_wal_mode_and_for_its_owner_only(path):
    store = open_store(path)
    await store.update("k", put(1))
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 3
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


@pytest.mark.skipif(os.name != "posix", reason="permission bits are POSIX")
def test_a_file_that_is_made_through_a_link_is_for_its_owner_only(path):
    (link := path.with_name("link.db")).symlink_to(path)
    open_store(link).close()
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_file_that_cannot_be_written_is_refused_at_once(path, monkeypatch):
    open_store(path).close()
    path.chmod(0o400)
    if os.access(path, os.W_OK):  # Root may write to anything.
        monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert_refused_untouched(path, "read-only")


def test_the_home_of_an_unknown_user_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="Cannot open the store file"):
        open_store("~no-such-user/guardbus.db")


def test_a_sqlite_that_is_too_old_is_named_and_no_file_is_made(path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 15, 2))
    with pytest.raises(ConfigError, match=r"needs SQLite 3\.16 or later"):
        open_store(path)
    assert not path.exists()


async def test_an_empty_file_is_taken_as_new(path):
    path.touch()
    assert await open_store(path).update("k", increment) == 1


@pytest.mark.parametrize("name", ["missing/guardbus.db", ".", "nul\0"])
def test_a_path_that_cannot_be_opened_is_refused_at_once(tmp_path, name):
    with pytest.raises(ConfigError, match="Cannot open the store file"):
        open_store(tmp_path / name)


@pytest.mark.parametrize("content", [b"\n", b"notes", b"a,b\n" * 999, b"SQLite format 3\0" * 999])
def test_a_file_that_is_no_database_is_left_as_it_is(path, content):
    path.write_bytes(content)
    assert_refused_untouched(path, "not a guardbus store")


def test_another_programs_database_is_left_as_it_is(path):
    sql(path, "CREATE TABLE entries (key, value, expires)")
    assert_refused_untouched(path, "another program's database")


def test_a_newer_schema_is_left_as_it_is(path):
    open_store(path).close()
    sql(path, "PRAGMA user_version = 2")
    assert_refused_untouched(path, "newer guardbus")


@pytest.mark.parametrize("damage", [lambda b: b[:5000], lambda b: b[:4096].ljust(len(b), b"\xff")])
def test_a_damaged_store_is_left_as_it_is(path, damage):
    open_store(path).close()
    path.write_bytes(damage(path.read_bytes()))
    assert_refused_untouched(path, "corrupt")


async def test_a_relative_path_survives_a_change_of_directory(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    store = open_store(path.name)
    await store.update("k", increment)
    store.close()
    (path.parent / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert await store.update("k", increment) == 2


async def test_other_tasks_and_reads_go_on_while_a_write_waits_for_a_locked_file(path):
    store = open_store(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(store.update, "k", increment)
            await anyio.sleep(0.05)
            assert await store.update("k", read) is None
            other.execute("COMMIT")
    assert await store.update("k", read) == 1


async def test_a_file_that_stays_locked_fails_the_write_and_then_recovers(path, monkeypatch):
    store = open_store(path)
    monkeypatch.setattr(_sqlite, "_PATIENCE", 0.05)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(TimeoutError, match="locked"):
            await store.update("k", increment)
    assert await store.update("k", increment) == 1


@pytest.mark.parametrize("before", [None, 5])
async def test_a_write_that_slips_in_during_a_change_is_not_lost(path, before):
    store = open_store(path)
    await store.update("k", put(before))

    def interrupted(current):
        if current == before:
            sql(path, "REPLACE INTO entries VALUES ('k', '100', NULL)")
        return increment(current)

    assert await store.update("k", interrupted, ttl=60) == 101


async def test_no_other_writer_gets_in_during_a_change_that_is_made_in_place(path):
    def intruding(current):
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            other.execute("UPDATE entries SET value = '100'")
        return increment(current)

    store = open_store(path)
    await store.update("k", put(5))
    with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as other:
        assert await store.update("k", intruding) == 6
    assert sql(path, "SELECT value FROM entries") == [("6",)]


def test_an_update_that_may_not_wait_writes_nothing_to_a_locked_file(path):
    store = open_store(path)
    store.update_nowait("k", put(1))
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(anyio.WouldBlock):
            store.update_nowait("k", increment)
    assert store.update_nowait("k", increment) == 2


@pytest.mark.parametrize("value", [{"a": 1}, "long " * 999], ids=["short", "long"])
def test_a_read_writes_nothing_to_the_log(path, value):
    store = open_store(path)
    for each in (0, value):
        store.update_nowait("k", put(each))
    log = path.with_name(f"{path.name}-wal")
    before = log.read_bytes()
    assert store.update_nowait("k", read) == value
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert store.update_nowait("k", read) == value
    assert log.read_bytes() == before


def test_a_full_disk_is_an_outage_that_loses_nothing(path):
    store = open_store(path)
    store.update_nowait("k", put(1))
    store._cursor.execute("PRAGMA max_page_count = 1")
    with pytest.raises(OSError, match="full"):
        store.update_nowait("k", put("x" * 99_999))
    assert store.update_nowait("k", increment) == 2


async def test_expired_rows_are_swept(path):
    store = open_store(path)
    await store.update("kept", put(1), ttl=60)
    for n in range(500):
        await store.update(str(n), put(1), ttl=0)
    assert sql(path, "SELECT count(*) FROM entries")[0][0] < 70
    assert await store.keys("") == ["kept"]


async def test_an_expired_value_leaves_the_file_even_if_every_write_is_in_place(path):
    store = open_store(path)
    await store.update("ledger", put(0))
    await store.update("vault", put("ana@example.org " * 999), ttl=0)
    for _ in range(64):
        await store.update("ledger", increment)
    assert sql(path, "SELECT key, value FROM entries") == [("ledger", "64")]
    store.close()
    assert b"ana@example.org" not in path.read_bytes()


async def test_a_long_listing_misses_no_key(path):
    store = open_store(path)
    keys = sorted(str(n) + suffix for n in range(700) for suffix in ["", " ", "  "])
    for key in keys:
        await store.update(key, put(1))
    assert await store.keys("") == keys
