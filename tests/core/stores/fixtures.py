"""Fixtures for any test that needs a real store. Import them into a conftest."""

import os

import pytest

from benchmarks._postgres import Postgres, pgbouncer_program, why_unavailable
from guardbus.stores import open_store

_SERVER = pytest.StashKey[Postgres]()


@pytest.fixture(scope="session")
def postgres(pytestconfig):
    """One server for the session, although each import of a fixture makes a new fixture."""
    if reason := why_unavailable():
        _missing(reason)
    if _SERVER not in pytestconfig.stash:
        server = pytestconfig.stash[_SERVER] = Postgres(fsync=False).__enter__()
        pytestconfig.add_cleanup(server.__exit__)
    return pytestconfig.stash[_SERVER]


@pytest.fixture
def pooled(postgres):
    """The URL of a new, empty store behind PgBouncer, which has two sessions to hand out."""
    if pgbouncer_program() is None:
        _missing("PgBouncer is not installed (run .ci/postgres)")
    with postgres.behind_pgbouncer(sessions=2) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def durable(request, tmp_path):
    """The name of a new, empty store that several processes can share."""
    return _new_store(request, tmp_path)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    store = open_store(_new_store(request, tmp_path))
    yield store
    store.close()


def _new_store(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_store()
    return ":memory:" if request.param == "memory" else str(tmp_path / "guardbus.db")


def _missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
