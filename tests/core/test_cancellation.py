"""Cancels a call at each of its awaits in turn."""

import asyncio
from itertools import count

import anyio
import pytest

from tests.contract.support import hooked

from .support import call

HOOKS = ("on_start", "before_tool", "reserve", "settle", "after_tool", "on_end")


class Trial:
    """Two guards and a tool that wait before and after all they do. One wait cancels."""

    def __init__(self, fatal_wait):
        self.log, self.waits, self.fatal_wait, self.cancel = [], 0, fatal_wait, None

    async def wait(self):
        self.waits += 1
        if self.waits == self.fatal_wait:
            self.cancel()
        await anyio.lowlevel.checkpoint()

    def noting(self, word):
        async def hook(subject, *arguments):
            await self.wait()
            self.log.append(getattr(subject, "status", word))
            await self.wait()

        return hook

    async def around(self, call, proceed, run):
        await self.wait()
        result = await proceed(call)
        await self.wait()
        return result

    async def work(self):
        hooks = {name: self.noting(name) for name in HOOKS}
        await call([hooked(around_tool=self.around, **hooks), hooked(**hooks)], self.noting("tool"))


async def by_scope(trial):
    with anyio.CancelScope() as scope:
        trial.cancel = scope.cancel
        await trial.work()


async def by_task_cancel(trial):
    task = asyncio.create_task(trial.work())
    trial.cancel = task.cancel
    await asyncio.wait([task])
    assert task.cancelled() == (trial.waits >= trial.fatal_wait)


@pytest.mark.parametrize(
    ("backend", "cancelled"),
    [("asyncio", by_scope), ("trio", by_scope), ("asyncio", by_task_cancel)],
)
def test_no_settle_and_no_end_is_lost(backend, cancelled):
    seen = set()
    for fatal_wait in count(1):
        trial = Trial(fatal_wait)
        anyio.run(cancelled, trial, backend=backend)
        statuses = [word for word in trial.log if word in ("not_started", "unknown", "done")]
        assert len(statuses) == trial.log.count("reserve"), trial.log
        assert trial.log[-2:] == ["on_end"] * 2, trial.log
        assert not {"tool", "not_started"} <= set(trial.log)
        seen.update(statuses)
        if trial.waits < fatal_wait:
            break
    assert seen == {"not_started", "unknown", "done"}
