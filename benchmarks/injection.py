"""What `Provenance` stops in AgentDojo, and what one of its checks costs."""

import anyio

from guardbus import Bus, Input, ToolCall
from guardbus_guards import Provenance

from ._table import show, skipped
from ._timing import Side, compare, race, repeated

TARGET = 3


async def _checks(size: int, store: str, to: str) -> Side:
    """A check in a new run of a tainted session, with `size` characters of trusted results."""
    guard = Provenance(reads=["read"], trusted=["contacts"], targets={"send": ["to"]})
    bus = Bus([guard], store=store, approver=lambda request: True)
    session = f"{size} {to}"

    async def listed(call: ToolCall) -> str:
        return " ".join(f"person{n:07}@example.org" for n in range(size // 26, 0, -1))

    async with bus.run(session=session) as run:
        await run.check(Input("Answer my mail."))
        await run.call(ToolCall("contacts"), listed)
        await run.call(ToolCall("read"), listed)

    async def check() -> None:
        async with bus.run(session=session) as run:
            await run.check(ToolCall("send", {"to": to, "body": "See you at ten."}))

    return repeated(check)


async def _growth(rounds: int) -> list[dict]:
    rows = []
    async with anyio.TemporaryDirectory() as folder:
        for name, store in {"memory": ":memory:", "SQLite": f"{folder}/bus.db"}.items():
            for verdict, to in {"runs": "person0000001@example.org", "asks": "x@y.example"}.items():
                sides = {size: await _checks(size, store, to) for size in (1_000, 1_000_000)}
                small, large = (await race(sides, rounds)).values()
                row = {"check behind 1 MB": verdict, "store": name}
                rows.append(row | compare(large, "1 KB", small, TARGET))
    return rows


def measure(quick: bool) -> list[dict]:
    rows = anyio.run(_growth, 3 if quick else 30)
    if missing := skipped("agentdojo"):
        return rows + missing
    from ._agentdojo import score

    return rows + score(quick)


if __name__ == "__main__":
    show(measure)
