"""How the cost of reading and redacting an attached file grows with its size."""

import base64

import anyio
from agent_framework import Agent, Content, Message

from guardbus import Bus
from guardbus_guards import PII
from guardbus_maf import middleware

from ._refund import InstantClient
from ._table import show
from ._timing import Side, compare, race, repeated

TARGET = 12  # for ten times the size
_WIDTHS = {"utf-8": 1, "utf-16": 2}  # bytes to a character


def _orders(size: int) -> str:
    """A CSV file of `size` characters, in which every hundredth row has an address."""
    rows = (
        f"A-{row},19.99,{'came broken' if row % 100 else f'reply to buyer{row}@example.org'}\n"
        for row in range(size // 20)
    )
    return ("order,amount,note\n" + "".join(rows))[:size].rpartition("\n")[0]


def _run_with(size: int, encoding: str) -> Side:
    file = Content.from_data(_orders(size // _WIDTHS[encoding]).encode(encoding), "text/csv")

    def script(messages) -> list[Content]:
        start = messages[-1].contents[-1].uri[:400].partition(",")[2][:200]
        assert "[EMAIL]" in base64.b64decode(start)[:148].decode(encoding), "It was not redacted."
        return [Content.from_text("Done.")]

    async def run() -> None:
        # A new guard each time, or it would answer from its memo.
        agent = Agent(client=InstantClient(script), middleware=[middleware(Bus([PII()]))])
        response = await agent.run(Message("user", ["Sum these up.", file]))
        assert response.text == "Done."

    return repeated(run)


async def _growth(kilobytes: int, encoding: str, rounds: int) -> dict:
    sides = {size: _run_with(size * 1000, encoding) for size in (kilobytes, 10 * kilobytes)}
    small, large = (await race(sides, rounds)).values()
    row = {"attachment_kb": 10 * kilobytes, "encoding": encoding}
    return row | compare(large, f"{kilobytes} KB", small, TARGET)


def measure(quick: bool) -> list[dict]:
    kilobytes, rounds = (20, 1) if quick else (1000, 9)
    return [anyio.run(_growth, kilobytes, encoding, rounds) for encoding in _WIDTHS]


if __name__ == "__main__":
    show(measure)
