import anyio
import pytest

from guardbus import Bus
from guardbus_contract.support import allows, hooked
from tests.core.support import CALL

pytestmark = pytest.mark.anyio


async def test_a_run_that_has_ended_is_nobodys_parent():
    async def job():
        await ended.wait()
        async with bus.run(tags={"customer": "own"}) as run:
            seen.append((run.parent, run.tags))

    async def starts_a_worker(call):
        tasks.start_soon(job)

    bus, ended, seen = Bus([hooked(on_input=allows)]), anyio.Event(), []
    async with anyio.create_task_group() as tasks:
        async with bus.run(tags={"customer": "first"}) as run:
            await run.call(CALL, starts_a_worker)
        ended.set()
    assert seen == [(None, {"customer": "own"})]
