import os

import pytest

from guardbus_guards import Aiceberg
from guardbus_guards.aiceberg import _transport
from guardbus_guards.aiceberg.standin import StandIn


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(_transport, "FIRST_PAUSE", 0.001)


@pytest.fixture
def standin():
    with StandIn(block=["forbidden"], flag=["dubious"], modify=["private"]) as server:
        yield server


@pytest.fixture
def clean_env(monkeypatch, tmp_path):
    """An empty folder, and none of the developer's own Aiceberg settings."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("AICEBERG_") or name in ("PROFILE_ID", "USE_CASE_ID", "DEFAULT_HEADERS"):
            monkeypatch.delenv(name)


@pytest.fixture
def aiceberg(standin):
    """Makes a guard that talks to the stand-in."""

    def make(**options):
        settings = {"url": standin.url, "api_key": standin.api_key, "profile_id": "p-1"}
        return Aiceberg(**settings | options)

    return make
