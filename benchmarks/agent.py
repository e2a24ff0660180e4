"""A whole Agent Framework run with one tool call, beside empty middleware and agent-hooks."""

import tempfile
import warnings
from functools import partial

import anyio
from agent_framework import (
    AgentMiddleware,
    ChatMiddleware,
    FunctionMiddleware,
    create_agent_hooks_middleware,
)

from guardbus import Bus
from guardbus_maf import middleware

from ._idle import IdleInterceptor, idle
from ._refund import Desk, built_in_bus
from ._table import show, skipped
from ._timing import compare, race, repeated

EMPTY = "3 empty middlewares"
IDLE = "5 idle guards"
BUILT_IN = "PII, SpendCap, Retry, Timeout"
BUNDLE = "agent-hooks bundle"

IDLE_TARGETS = {2: 1.2, 200: 1.05}  # by the number of messages
BUILT_IN_TARGET = 0.5


def empty_middlewares() -> list:
    async def process(self, context, call_next):
        await call_next()

    kinds = (AgentMiddleware, ChatMiddleware, FunctionMiddleware)
    return [type("Empty", (kind,), {"process": process})() for kind in kinds]


def agent_hooks_bundle() -> list:
    with warnings.catch_warnings(action="ignore"):  # it is marked as experimental
        return [create_agent_hooks_middleware([IdleInterceptor()])]


async def _compare(bus: Bus, history: int, stream: bool, rounds: int) -> list[dict]:
    chains = {
        "no middleware": [],
        EMPTY: empty_middlewares(),
        IDLE: [middleware(Bus(idle(5)))],
        BUILT_IN: [middleware(bus)],
    }
    if not skipped("agent_hooks"):
        chains[BUNDLE] = agent_hooks_bundle()
    sides = {
        name: repeated(partial(Desk(chain, history).run, stream=stream))
        for name, chain in chains.items()
    }
    costs = await race(sides, rounds)
    has_target = history in IDLE_TARGETS and not stream
    pairs = [(name, EMPTY) for name in chains if name != EMPTY] + [(BUILT_IN, BUNDLE)]
    targets = {(IDLE, EMPTY): IDLE_TARGETS.get(history), (BUILT_IN, BUNDLE): BUILT_IN_TARGET}
    return [
        {"messages": history, "streamed": stream, "chain": name}
        | compare(
            costs[name], other, costs[other], targets.get((name, other)) if has_target else None
        )
        for name, other in pairs
        if other in costs
    ]


async def _measure(quick: bool) -> list[dict]:
    cases = [(2, False, 200), (200, False, 200), (2000, False, 15), (2, True, 80), (200, True, 60)]
    if quick:
        cases = [(2, False, 5), (200, False, 3), (2, True, 3)]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        async with built_in_bus(folder) as bus:
            for history, stream, rounds in cases:
                rows += await _compare(bus, history, stream, rounds)
    return rows


def measure(quick: bool) -> list[dict]:
    return anyio.run(_measure, quick) + skipped("agent_hooks")


if __name__ == "__main__":
    show(measure)
