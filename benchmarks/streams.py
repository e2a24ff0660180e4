"""What guards add to a streamed reply: to the wait for its first text, and to each chunk.

Unless it is paced, the model gives its chunks as fast as they are taken. With a real one, the wait
also includes the time that it needs for `chunks_before_first_text`.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from time import perf_counter_ns

import anyio
from agent_framework import Content

from guardbus import Bus, Guard, ModelCall
from guardbus.adapter import Turn
from guardbus_guards import PII
from guardbus_maf import middleware

from ._idle import idle, prose
from ._refund import TEXT, Desk, InstantClient, like
from ._table import show, skipped
from ._timing import compare, figure, percentile, percentiles, race, repeated
from .agent import BUNDLE, EMPTY, IDLE, agent_hooks_bundle, empty_middlewares

CHUNK = 4  # characters, about one token
PACE = 0.001  # seconds between chunks, so that the reader takes each one by itself
UNGUARDED = "no middleware"
BURST_TARGET = 1.8
GROWTH_TARGET = 12

_numbers = itertools.count()


class Ungated(Guard):
    def on_output(self, event, run):
        return None


def chunks_of(count: int) -> list[str]:
    """A new reply, with an address to redact in every 500 characters."""
    number = next(_numbers)
    lines = (
        prose(475, f"Part {number}. ") + f" Ask ada{line}@example.com. "
        for line in range(count * CHUNK // 500 + 1)
    )
    text = "".join(lines)
    return [text[start : start + CHUNK] for start in range(0, count * CHUNK, CHUNK)]


class Speaker:
    """An agent whose model streams `chunks` chunks, and calls no tool."""

    def __init__(self, chain: list, chunks: int, pace: float = 0) -> None:
        self._desk = Desk(chain, client=InstantClient(self._script, pace))
        self._chunks = chunks
        self._reply: list[str] = []
        self._given = 0

    def _script(self, messages) -> Iterator[Content]:
        for text in self._reply:
            self._given += 1
            yield like(TEXT, text=text)

    async def speak(self) -> tuple[float, int]:
        """Read a whole reply. Gives the microseconds and the chunks that its first text took."""
        self._reply, self._given, first = chunks_of(self._chunks), 0, None
        session, started = self._desk.session(), perf_counter_ns()
        async for update in self._desk.agent.run("Any news?", session=session, stream=True):
            if first is None and update.text:
                first = (perf_counter_ns() - started) / 1000, self._given
        assert first is not None
        assert self._given == self._chunks
        return first


def _chains() -> dict[str, list]:
    chains = {
        EMPTY: empty_middlewares(),
        IDLE: [middleware(Bus(idle(5)))],
        "PII": [middleware(Bus([PII()]))],
        "a guard with no gate": [middleware(Bus([Ungated()]))],
    }
    return chains if skipped("agent_hooks") else chains | {BUNDLE: agent_hooks_bundle()}


async def _first_text(chunks: int, replies: int) -> list[dict]:
    speakers = {name: Speaker(chain, chunks) for name, chain in _chains().items()}
    firsts = {name: [] for name in speakers}
    for _ in range(replies + 1):
        for name, speaker in speakers.items():
            firsts[name].append(await speaker.speak())
    waits = {name: [wait for wait, _ in each[1:]] for name, each in firsts.items()}
    return [
        {
            "first_text_behind": name,
            "chunks": chunks,
            **percentiles(waits[name]),
            "added_us": figure(percentile(waits[name], 50) - percentile(waits[EMPTY], 50)),
            "chunks_before_first_text": firsts[name][-1][1],
        }
        for name in speakers
    ]


async def _each_chunk(chunks: int, rounds: int, pace: float = 0) -> list[dict]:
    chains = {UNGUARDED: [], **_chains()}
    sides = {name: repeated(Speaker(chain, chunks, pace).speak) for name, chain in chains.items()}
    replies = await race(sides, rounds)
    costs = {name: [cost / chunks for cost in each] for name, each in replies.items()}
    targets = {} if pace else {"PII": BURST_TARGET}
    return [
        {"each_chunk_behind": name, "chunks": chunks, "arriving": "paced" if pace else "at once"}
        | compare(costs[name], UNGUARDED, costs[UNGUARDED], targets.get(name))
        for name in costs
        if name != UNGUARDED
    ]


async def _through_the_bus(bus: Bus, count: int) -> None:
    turn = Turn(bus)
    release, chunks = turn.release(), chunks_of(count)

    async def invoke(call: ModelCall) -> str:
        for chunk in chunks:
            await release.feed(chunk)
        return "".join(chunks)

    await turn.start()
    result = await turn.model(ModelCall(), invoke, release)
    await turn.end()
    assert "[EMAIL]" in release.text
    assert "@example.com" not in result.text


async def _growth(chunks: int, rounds: int) -> dict:
    bus, few = Bus([PII()]), chunks // 10
    sides = {count: repeated(partial(_through_the_bus, bus, count)) for count in (few, chunks)}
    costs = await race(sides, rounds)
    row = {"case": f"{chunks:,} chunks through PII"}
    return row | compare(costs[chunks], f"{few:,} chunks", costs[few], GROWTH_TARGET)


def measure(quick: bool) -> list[dict]:
    return [
        *anyio.run(_first_text, *((30, 3) if quick else (100, 200))),
        *anyio.run(_each_chunk, 700, 1 if quick else 30),
        *anyio.run(_each_chunk, *((20, 1) if quick else (200, 15)), PACE),
        anyio.run(_growth, *((5_000, 2) if quick else (100_000, 7))),
        *skipped("agent_hooks"),
    ]


if __name__ == "__main__":
    show(measure)
