import time

import pytest

from tests.core.stores.fixtures import durable, pooled, postgres, store

__all__ = ["durable", "pooled", "postgres", "store"]


class Clock:
    now = 1_800_000_000.0

    def time(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "time", clock.time)
    return clock
