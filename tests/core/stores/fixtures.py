"""Fixtures for any test that needs a real store. Import them into a conftest."""

import os

import pytest

from benchmarks._postgres import Postgres, why_unavailable
from guardbus.stores import open_store


@pytest.fixture(scope="session")
def postgres():
    if reason := why_unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with Postgres(fsync=False) as server:
        yield server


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
