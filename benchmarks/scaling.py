"""How the cost of a run grows with the guards, the payload and the number of runs at once."""

import itertools
import tempfile
from functools import partial

import anyio
import anyio.lowlevel

from guardbus import Bus, Input, Message, ModelCall, ModelResult, ToolCall
from guardbus_maf import middleware

from ._idle import AsyncIdle, Idle, idle, prose
from ._refund import CUSTOMERS, Desk, built_in_bus
from ._table import backends, show
from ._timing import Side, compare, race, repeated
from .agent import BUILT_IN, EMPTY, IDLE, empty_middlewares

_numbers = itertools.count()


async def _guards(counts: list[int], rounds: int) -> list[dict]:
    kinds = {"def": Idle, "async": AsyncIdle}
    sides = {
        (kind, count): repeated(Desk([middleware(Bus(idle(count, kinds[kind])))]).run)
        for kind in kinds
        for count in counts
    }
    costs = await race({EMPTY: repeated(Desk(empty_middlewares()).run), **sides}, rounds)
    return [
        {"idle_guards": count, "kind": kind} | compare(costs[kind, count], EMPTY, costs[EMPTY])
        for kind, count in sides
    ]


async def _payloads(folder: str, kilobytes: list[int], rounds: int) -> list[dict]:
    """The payload is in the user's message."""
    rows = []
    async with built_in_bus(folder) as bus:
        desks = {
            EMPTY: Desk(empty_middlewares()),
            IDLE: Desk([middleware(Bus(idle(5)))]),
            BUILT_IN: Desk([middleware(bus)]),
        }
        for size in kilobytes:
            note = prose(size * 1000)
            sides = {name: repeated(partial(desk.run, note=note)) for name, desk in desks.items()}
            costs = await race(sides, rounds)
            rows += [
                {"payload_kb": size, "chain": name} | compare(costs[name], EMPTY, costs[EMPTY])
                for name in (IDLE, BUILT_IN)
            ]
    return rows


async def refund_without_framework(bus: Bus, model, tool) -> None:
    """The same run in a hand-written loop. `model` and `tool` are awaited inside their calls."""
    number = next(_numbers)
    refund = ToolCall("issue_refund", {"order": f"A-{number}", "amount": 19.99}, "call_1")

    async def reply(call: ModelCall) -> ModelResult:
        await model()
        if call.iteration == 0:
            return ModelResult(call, tool_calls=[refund])
        return ModelResult(call, f"Order A-{number} is refunded.")

    async def invoke(call: ToolCall) -> str:
        await tool()
        return f"Refunded 19.99 for order {call.args['order']}."

    async with bus.run(session=f"s-{number}", tags={"customer": number % CUSTOMERS}) as run:
        asked = await run.check(Input(f"Please refund order A-{number}, since it came broken."))
        first = await run.call(ModelCall(asked.messages), reply)
        if first.error is None:
            result = await run.call(first.tool_calls[0], invoke)
            await run.call(ModelCall([*asked.messages, Message("tool", str(result.value))]), reply)


def _at_once(bus: Bus, runs: int) -> Side:
    """Each call gives way to the other runs, so that all of them are in flight together."""
    give_way = anyio.lowlevel.checkpoint

    async def wave() -> None:
        async with anyio.create_task_group() as tasks:
            for _ in range(runs):
                tasks.start_soon(refund_without_framework, bus, give_way, give_way)

    return repeated(wave)


async def _concurrency(folder: str, backend: str, loads: list[int], rounds: int) -> list[dict]:
    async with built_in_bus(folder) as bus:
        buses = {"5 idle async guards": Bus(idle(5, AsyncIdle)), BUILT_IN: bus}
        sides = {(name, runs): _at_once(buses[name], runs) for name in buses for runs in loads}
        waves = await race(sides, rounds)
    costs = {(name, runs): [cost / runs for cost in waves[name, runs]] for name, runs in waves}
    return [
        {"runs_at_once": runs, "backend": backend, "chain": name}
        | compare(costs[name, runs], "one run at a time", costs[name, 1])
        for name, runs in costs
    ]


def measure(quick: bool) -> list[dict]:
    counts, kilobytes, loads = [1, 5, 20], [1, 10, 100, 1000], [1, 10, 100, 1000]
    if quick:
        counts, kilobytes, loads = [1, 20], [1, 100], [1, 20]
    with tempfile.TemporaryDirectory() as folder:
        rows = anyio.run(_guards, counts, 2 if quick else 60)
        rows += anyio.run(_payloads, folder, kilobytes, 2 if quick else 25)
        for backend in backends():
            rounds = 1 if quick else 5
            rows += anyio.run(_concurrency, folder, backend, loads, rounds, backend=backend)
    return rows


if __name__ == "__main__":
    show(measure)
