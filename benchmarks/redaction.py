"""Redacting a user's message, beside LangChain's `PIIMiddleware`, each in its own message type.

LangChain needs one middleware for each kind, and the two have three kinds in common. Its hooks are
called directly, which leaves out the graph node that each of them costs in a real agent.
"""

import itertools
from collections.abc import Awaitable, Callable

import anyio

from guardbus import Bus, Input
from guardbus_guards import PII

from ._idle import prose
from ._table import show, skipped
from ._timing import Side, compare, race, repeated

KINDS = {"EMAIL": "email", "CREDIT_CARD": "credit_card", "IP_ADDRESS": "ip"}
VALUES = ("ada@example.com", "4111 1111 1111 1111", "203.0.113.7")
PEER = "LangChain's PIIMiddleware"

Redact = Callable[[str], Awaitable[str]]

_numbers = itertools.count()


def ours() -> Redact:
    bus = Bus([PII(kinds=list(KINDS))])

    async def redact(text: str) -> str:
        async with bus.run() as run:
            return (await run.check(Input(text))).text

    return redact


def langchain() -> Redact:
    from langchain.agents.middleware import PIIMiddleware
    from langchain_core.messages import HumanMessage

    middlewares = [PIIMiddleware(kind) for kind in KINDS.values()]

    async def redact(text: str) -> str:
        state = {"messages": [HumanMessage(text, id="m-1")]}
        for middleware in middlewares:
            state |= await middleware.abefore_model(state, None) or {}
        return state["messages"][0].content

    return redact


def _text(characters: int, with_values: bool) -> str:
    sentence = "Write to {}, card {}, from {} today. ".format(*VALUES) if with_values else ""
    return prose(min(characters, 1000), sentence) * max(1, characters // 1000)


async def _side(redact: Redact, text: str) -> Side:
    redacted = await redact(text)
    assert not any(value in redacted for value in VALUES), "The sides must do the same work."
    return repeated(lambda: redact(f"Message {next(_numbers)}. {text}"))  # so no memo can help


async def _measure(sizes: list[int], rounds: int) -> list[dict]:
    rows = []
    for with_values, characters in itertools.product((False, True), sizes):
        text = _text(characters, with_values)
        sides = {"PII": await _side(ours(), text), PEER: await _side(langchain(), text)}
        costs = await race(sides, rounds)
        case = {"text": "3 values per KB" if with_values else "clean", "characters": characters}
        rows.append(case | compare(costs["PII"], PEER, costs[PEER]))
    return rows


def measure(quick: bool) -> list[dict]:
    sizes, rounds = ([1000], 2) if quick else ([100, 1000, 100_000, 1_000_000], 15)
    return skipped("langchain") or anyio.run(_measure, sizes, rounds)


if __name__ == "__main__":
    show(measure)
