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
from ._refund import Desk, InstantClient, built_in_bus, tagging
from ._table import show, skipped
from ._timing import compare, race, repeated

EMPTY = "3 empty middlewares"
IDLE = "5 idle guards"
BUILT_IN = "PII, SpendCap, Retry, Timeout"
BUNDLE = "agent-hooks bundle"
WITH_SESSION = "instant, with a session"

# By the number of messages.
TARGETS = {
    2: {(IDLE, EMPTY): 1.4, (BUILT_IN, EMPTY): 2.1, (BUILT_IN, BUNDLE): 0.4},
    200: {(IDLE, EMPTY): 1.1, (BUILT_IN, EMPTY): 1.7, (BUILT_IN, BUNDLE): 0.25},
}

# The client, the messages of history, whether it is streamed, and the rounds.
CASES = [
    ("instant", 2, False, 200),
    ("instant", 200, False, 150),
    ("instant", 2000, False, 10),
    ("instant", 2, True, 60),
    ("instant", 200, True, 40),
    (WITH_SESSION, 2, False, 100),
    (WITH_SESSION, 200, False, 40),
    ("OpenAI", 2, False, 60),
    ("OpenAI", 200, False, 15),
]
QUICK_CASES = [("instant", 2, False, 5), ("instant", 200, False, 2), ("instant", 2, True, 2)]


def empty_middlewares() -> list:
    async def process(self, context, call_next):
        await call_next()

    kinds = (AgentMiddleware, ChatMiddleware, FunctionMiddleware)
    return [type("Empty", (kind,), {"process": process})() for kind in kinds]


def agent_hooks_bundle() -> list:
    with warnings.catch_warnings(action="ignore"):  # it is marked as experimental
        return [create_agent_hooks_middleware([IdleInterceptor()])]


def _client(name: str):
    if name != "OpenAI":
        return InstantClient()
    from ._openai import openai_client

    return openai_client()


async def _compare(bus: Bus, client: str, history: int, stream: bool, rounds: int) -> list[dict]:
    stored = client == WITH_SESSION
    chains = {
        "no middleware": [],
        EMPTY: empty_middlewares(),
        IDLE: [middleware(Bus(idle(5)))],
        BUILT_IN: [middleware(bus)] if stored else tagging(bus),
    }
    if not skipped("agent_hooks"):
        chains[BUNDLE] = agent_hooks_bundle()
    desks = {
        name: Desk(chain, history, _client(client), stored=stored) for name, chain in chains.items()
    }
    sides = {name: repeated(partial(desk.run, stream=stream)) for name, desk in desks.items()}
    costs = await race(sides, rounds)
    targets = TARGETS.get(history, {}) if client == "instant" and not stream else {}
    pairs = [(name, EMPTY) for name in chains if name != EMPTY] + [(BUILT_IN, BUNDLE)]
    return [
        {"client": client, "messages": history, "streamed": stream, "chain": name}
        | compare(costs[name], other, costs[other], targets.get((name, other)))
        for name, other in pairs
        if other in costs
    ]


async def _measure(quick: bool) -> list[dict]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        async with built_in_bus(folder) as bus:
            for client, *case in QUICK_CASES if quick else CASES:
                missing = skipped("agent_framework_openai") if client == "OpenAI" else []
                rows += missing or await _compare(bus, client, *case)
    return rows


def measure(quick: bool) -> list[dict]:
    return anyio.run(_measure, quick) + skipped("agent_hooks")


if __name__ == "__main__":
    show(measure)
