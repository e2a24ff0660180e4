"""Cancellation, at each await of a call in turn and where it is easily swallowed."""

import asyncio
import sys
from itertools import count

import anyio
import pytest

from guardbus import GuardFailed
from guardbus_contract.support import hooked
from tests.core.support import Tool, call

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


@pytest.mark.anyio
async def test_a_cancellation_during_settle_does_not_lose_the_result_of_a_finished_call():
    async def settle(settlement, run):
        scope.cancel()
        await anyio.lowlevel.checkpoint()

    seen = []
    with anyio.CancelScope() as scope:
        await call([hooked(settle=settle, after_tool=lambda r, run: seen.append(r.value))], Tool())
    assert seen == ["paid"]


@pytest.mark.anyio
async def test_a_wrong_set_up_in_settle_does_not_hide_a_cancellation():
    async def invoke(call):
        scope.cancel()
        await anyio.lowlevel.checkpoint()

    with anyio.CancelScope() as scope:
        await call([hooked(settle=lambda settlement, run: run.store)], invoke)
    assert scope.cancelled_caught


@pytest.mark.anyio
async def test_a_shadow_does_not_swallow_a_cancellation():
    async def around(call, proceed, run):
        scope.cancel()
        await anyio.lowlevel.checkpoint()

    with anyio.CancelScope() as scope:
        await call([hooked(around_tool=around).using(shadow=True)], Tool())
    assert scope.cancelled_caught


@pytest.mark.anyio
async def test_a_guard_that_fails_open_does_not_swallow_an_exit():
    guard = hooked(reserve=lambda attempt, run: sys.exit()).using(fail_open=True)
    with pytest.raises(SystemExit):
        await call([guard], Tool())


async def awaits_what_another_has_cancelled(subject, run):
    shared = asyncio.get_running_loop().create_future()
    shared.cancel()
    await shared


@pytest.mark.parametrize(("hook", "calls"), [("reserve", 0), ("settle", 1), ("on_end", 1)])
def test_a_hook_that_ends_in_a_cancellation_of_its_own_has_failed(hook, calls):
    tool, heard = Tool(), []
    later = hooked(**{hook: lambda subject, run: heard.append(hook)})
    with pytest.raises(GuardFailed):
        asyncio.run(call([hooked(**{hook: awaits_what_another_has_cancelled}), later], tool))
    assert (len(tool.calls), len(heard)) == (calls, calls)


def test_a_plain_hook_that_raises_a_cancellation_after_an_async_one_lets_no_call_through():
    async def waits(attempt, run):
        await anyio.lowlevel.checkpoint()

    def reads_a_cancelled_future(attempt, run):
        raise asyncio.CancelledError

    tool = Tool()
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(call([hooked(reserve=waits), hooked(reserve=reads_a_cancelled_future)], tool))
    assert tool.calls == []
