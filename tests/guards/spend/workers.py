"""Processes that pay refunds against one cap. Each notes on a shared file what it really paid."""

import os
import random
import time
from collections import Counter

import anyio

from guardbus import GuardFailed
from tests.core.stores.processes import processes

from .desk import Desk, refund_cap


def desk_at(store, limit):
    return Desk(refund_cap(limit, window="30d").using(timeout=30), store=store)


def pay_until_refused(store, limit, journal, ready, callers):
    """Each caller pays 1 at a time. The journal gets "p" for a payment, "s" once it is settled."""
    notes = os.open(journal, os.O_WRONLY | os.O_APPEND)

    async def pay():
        os.write(notes, b"p")
        if callers > 2:  # so that their holds pile up
            await anyio.sleep(random.uniform(0, 0.05))

    async def work():
        while True:
            try:
                if await desk.refund(1, body=pay) != "ran":
                    return
                os.write(notes, b"s")
            except GuardFailed:
                os.write(notes, b"f")
                await anyio.sleep(0.05)

    async def main():
        await desk.account().balance()
        os.write(notes, b"r")
        if ready:
            ready.wait()
        async with anyio.create_task_group() as tasks:
            for _ in range(callers):
                tasks.start_soon(work)

    desk = desk_at(store, limit)
    anyio.run(main)


class Crowd:
    def __init__(self, store, limit, folder, callers=2):
        self._store, self._limit, self._callers = store, limit, callers
        self._journal = folder / "journal"
        self._journal.touch()
        self.workers = []

    def start(self, count):
        self._ready = processes.Barrier(count) if count > 1 else None
        arguments = (self._store, self._limit, self._journal, self._ready, self._callers)
        for _ in range(count):
            self.workers.append(processes.Process(target=pay_until_refused, args=arguments))
            self.workers[-1].start()

    def notes(self):
        return Counter(self._journal.read_text())

    def wait_for(self, note, count):
        deadline = time.monotonic() + 60
        while self.notes()[note] < count:
            assert time.monotonic() < deadline, f"the workers stalled at {self.notes()}"
            time.sleep(0.002)

    def kill_oldest(self):
        worker = self.workers.pop(0)
        assert worker.is_alive()
        worker.kill()
        worker.join()

    def finish(self):
        for worker in self.workers:
            worker.join(60)
        assert {worker.exitcode for worker in self.workers} == {0}

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for worker in self.workers:
            worker.kill()
            worker.join()
