"""Processes that all decide and resume the same requests, on each durable store."""

import os
import random
import time
from collections import Counter
from contextlib import suppress

import anyio
import pytest

from guardbus import ApprovalQueue, Ask, Bus, ConfigError, ToolCall
from guardbus.adapter import Paused, Turn, checked_answer
from guardbus_contract.support import hooked

from .processes import processes

REQUESTS = 40


def open_bus(store):
    asks = hooked(before_tool=lambda call, run: Ask("large"))
    return Bus([asks], store=store, approver=ApprovalQueue())


def refund(order):
    return ToolCall("refund", {"order": order}, "c1")


async def ask(store):
    async with open_bus(store) as bus:
        for order in range(REQUESTS):
            with pytest.raises(Paused):
                await Turn(bus, session=f"s{order}", can_pause=True).tool(refund(order), None)
        return [request.id for request in await bus.approvals.pending()]


def operate(store, ids, journal, ready):
    """Notes each decision that was taken, and each time that the tool's body was entered."""
    notes = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    async def pay(call):
        os.write(notes, f"paid:{call.args['order']} ".encode())

    async def main():
        async with open_bus(store) as bus:
            await bus.approvals.pending(limit=1)
            if ready:
                ready.wait()
            for order, id in enumerate(ids):
                with suppress(ConfigError):  # another process was first
                    await bus.approvals.decide(id, True)
                    os.write(notes, f"decided:{order} ".encode())
                resumed = id, checked_answer(await bus.approvals.get(id))
                turn = Turn(bus, session=f"s{order}", resumed=True)
                await turn.tool(refund(order), pay, resumed=resumed)
                assert turn.stop is None

    anyio.run(main)


def started(count, *arguments):
    ready = processes.Barrier(count) if count > 1 else None
    workers = [processes.Process(target=operate, args=(*arguments, ready)) for _ in range(count)]
    for worker in workers:
        worker.start()
    return workers, ready  # the barrier must outlive this call


def finish(workers):
    for worker in workers:
        worker.join(120)
    assert [worker.exitcode for worker in workers] == [0] * len(workers)


def test_eight_processes_decide_each_request_once_and_run_it_once(durable, tmp_path):
    journal = tmp_path / "journal"
    workers, _ready = started(8, durable, anyio.run(ask, durable), journal)
    finish(workers)
    notes = Counter(journal.read_text().split())
    assert notes == {f"{what}:{n}": 1 for what in ("decided", "paid") for n in range(REQUESTS)}


def test_no_request_runs_twice_when_processes_are_killed(durable, tmp_path):
    journal, chance = tmp_path / "journal", random.Random(7)
    journal.touch()
    arguments = durable, anyio.run(ask, durable), journal
    workers, _ready = started(8, *arguments)
    for worker in workers:
        seen = journal.stat().st_size
        while journal.stat().st_size == seen and worker.is_alive():
            time.sleep(0.001)
        time.sleep(chance.random() / 200)
        worker.kill()
        worker.join()
    assert any(worker.exitcode == -9 for worker in workers)
    finish(started(1, *arguments)[0])
    notes = Counter(journal.read_text().split())
    assert set(notes.values()) == {1}
    # A process that dies between spending a grant and entering the tool loses that one call.
    assert sum(note.startswith("paid") for note in notes) >= REQUESTS - 8
