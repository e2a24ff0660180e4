"""The PII guard's accuracy and speed beside its peers, its slowest inputs, and its stream gate.

Times are process CPU time, the best of several rounds. Accuracy needs labelled JSON Lines in
`../shared/pii`, and is skipped without them.
"""

import gc
import json
import re
import sys
import sysconfig
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from inspect import isawaitable
from itertools import accumulate, groupby, product
from pathlib import Path

import anyio

from benchmarks import pii_peers, pii_texts
from benchmarks.pii_peers import Detect
from guardbus import Bus, Input, Message, ModelCall
from guardbus.adapter import Turn
from guardbus_guards import PII
from guardbus_guards.pii._scanner import INLINE

DATA = Path(__file__).resolve().parents[2] / "shared" / "pii"
SCORED = {"EMAIL", "PHONE", "CREDIT_CARD", "US_SSN", "IBAN", "IP_ADDRESS"}
SPEED_TARGETS = {
    "presidio-analyzer": {"prose": 100, "json": 100, "dense": 100},
    "datafog-core": {"prose": 1.5, "json": 0.6, "dense": 0.2},
}
GROWTH_TARGET = 12  # for ten times the input
STALL_TARGET = 15  # milliseconds
STRING_OR_COMMENT = re.compile(r"""#[^\n]*|("{3}|'{3}|"|')(?:\\.|[^\\])*?\1""", re.DOTALL)


def row(topic: str, case: str, unit: str, value: float, *, least=None, most=None) -> dict:
    result = {"topic": topic, "case": case, "unit": unit, "value": round(value, 3)}
    if least is not None:
        return result | {"target": f">= {least}", "met": value >= least}
    return result if most is None else result | {"target": f"<= {most}", "met": value <= most}


def seconds(works: list[Callable[[], object]], rounds: int) -> list[float]:
    """Interleaved, so that a busy machine slows them alike."""

    def once(work: Callable[[], object]) -> float:
        started = time.process_time()
        work()
        return max(time.process_time() - started, 1e-6)

    return list(map(min, zip(*([*map(once, works)] for _ in range(rounds)), strict=True)))


def overlapping(spans: set, others: set) -> int:
    return sum(
        any(k == kind and s < end and start < e for s, e, k in others) for start, end, kind in spans
    )


def f1(detect: Detect, examples: list[dict]) -> float:
    """A span counts when it overlaps one of the same kind."""
    right = detected = found = labelled = 0
    for example in examples:
        labels = {
            (s["start"], s["end"], s["kind"]) for s in example["spans"] if s["kind"] in SCORED
        }
        spans = {tuple(span) for span in detect(example["text"]) if span[2] in SCORED}
        right, detected = right + overlapping(spans, labels), detected + len(spans)
        found, labelled = found + overlapping(labels, spans), labelled + len(labels)
    return 2 / (detected / right + labelled / found)


def accuracy(detectors: dict[str, Detect]) -> Iterator[dict]:
    if not DATA.is_dir():
        print("Skipped accuracy: there is no labelled data in ../shared/pii.", file=sys.stderr)
        return
    labelled, look_alikes = (
        [json.loads(line) for line in (DATA / name).read_bytes().splitlines()]
        for name in ("dev.jsonl", "negatives.jsonl")
    )
    for name, detect in detectors.items():
        ours = name == "guardbus"
        yield row("accuracy", name, "F1", f1(detect, labelled), least=0.985 if ours else None)
        alarms = sum(any(s[2] in SCORED for s in detect(each["text"])) for each in look_alikes)
        rate = 100 * alarms / len(look_alikes)
        yield row("accuracy", name, "false alarms per 100", rate, most=1 if ours else None)


def standard_library(find: Detect, quick: bool) -> Iterator[dict]:
    """Real code. A value that is found outside its strings and comments would damage it."""
    root = Path(sysconfig.get_path("stdlib"))
    lines = changed = damaged = 0
    for path in root.glob("smtp*.py" if quick else "**/*.py"):
        if "site-packages" in path.relative_to(root).parts:
            continue
        text = path.read_text(encoding="utf-8", errors="replace")
        lines += text.count("\n")
        spans = [(start, end) for start, end, _ in find(text)]
        changed += len({text.rfind("\n", 0, start) for start, _ in spans})
        quoted = [found.span() for found in STRING_OR_COMMENT.finditer(text)] if spans else []
        damaged += sum(not any(a < start and end <= b for a, b in quoted) for start, end in spans)
    yield row("library", "all", "lines", lines)
    yield row("library", "changed", "lines", changed)
    yield row("library", "outside strings and comments", "values", damaged, most=0)


def speed(ours: Detect, peers: dict[str, Detect], quick: bool) -> Iterator[dict]:
    texts = {"prose": pii_texts.prose(), "json": pii_texts.table(), "dense": pii_texts.dense()}
    for case, text in texts.items():
        [own] = seconds([partial(ours, text)], 10)
        yield row("speed", case, "MB/s", len(text) / own / 1e6)
        for name, peer in peers.items():
            sample = text[:10_000] if quick and name == "presidio-analyzer" else text
            rounds = 2 if name == "presidio-analyzer" else 30
            own, theirs = seconds([partial(ours, sample), partial(peer, sample)], rounds)
            yield row("speed", case, f"times {name}", theirs / own, least=SPEED_TARGETS[name][case])


def worst_cases(find: Detect, quick: bool) -> Iterator[dict]:
    size = 50_000 if quick else 1_000_000
    for case, build in pii_texts.HOSTILE.items():
        texts = [build(length) + " help.desk@example.org" for length in (size // 10, size)]
        small, large = seconds([partial(find, text) for text in texts], 1 if quick else 3)
        yield row("worst case", case, "s per MB", large * 1e6 / size, most=1)
        if not quick:
            yield row("worst case", case, "cost of 10x the size", large / small, most=15)


async def redact(text: str) -> None:
    async with Bus([PII()]).run() as run:
        await run.check(Input(text))


def crowded_events(quick: bool) -> Iterator[dict]:
    """A whole check, on the texts that need the most replacements."""
    size = 50_000 if quick else 1_000_000
    for case in ("varied short addresses", "'1.1.1.1 ' repeated"):
        work = partial(anyio.run, redact, pii_texts.HOSTILE[case](size))
        [spent] = seconds([work], 1 if quick else 3)
        yield row("worst check", case, "s per MB", spent * 1e6 / size, most=1)


async def longest_stall(work: Callable[[], Awaitable[object]]) -> float:
    """The most CPU time, in all threads, that went by while another task waited for its turn."""
    longest, done = 0.0, False

    async def wait_for_turns() -> None:
        nonlocal longest
        last = time.process_time()
        while not done:
            await anyio.lowlevel.checkpoint()
            last, longest = (now := time.process_time()), max(longest, now - last)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(wait_for_turns)
        await anyio.lowlevel.checkpoint()
        await work()
        done = True
    return longest


async def stall(text: str, how: str) -> float:
    guard = PII(action="redact" if how == "one chunk" else how, key=b"k" * 16)
    async with Bus([guard], store=":memory:").run(session="s") as run:

        async def work() -> None:
            result = guard.gate(run).feed(text) if how == "one chunk" else run.check(Input(text))
            if isawaitable(result):
                await result

        return await longest_stall(work)


def stalls(quick: bool) -> Iterator[dict]:
    """For each way in, the worst text, at the largest size that needs no thread and at 99 KB."""
    ordinary = {"prose": pii_texts.prose(), "json": pii_texts.table(), "dense": pii_texts.dense()}
    cases = ["varied short addresses"] if quick else pii_texts.HOSTILE
    texts = ordinary | {case: pii_texts.HOSTILE[case](99_000) for case in cases}
    gc.freeze()  # or a full collection takes as long as all that this process has imported
    for how in ("redact", "hash", "pseudonymize", "one chunk"):
        longest = 0.0
        for text, size in product(texts.values(), (INLINE - 100, 99_000)):
            tries = (anyio.run(stall, text[:size], how) for _ in range(4))
            best = next(tries)
            while best > longest and (again := next(tries, None)):  # the machine may have been busy
                best = min(best, again)
            longest = max(longest, best)
        yield row("stall", how, "ms", longest * 1e3, most=STALL_TARGET)
    gc.unfreeze()


async def pseudonymous_reply(count: int, revealed: bool) -> None:
    pii = PII(action="pseudonymize")
    guards = [pii, pii.reveal(caller=True)] if revealed else [pii]
    turn = Turn(Bus(guards, store=":memory:"), session="s")
    chunks = [f"Ask user{number}@example.org " for number in range(count)]
    await turn.start()
    release = turn.release()

    async def model(call: ModelCall) -> str:
        for chunk in chunks:
            await release.feed(chunk)
        return "".join(chunks)

    await turn.model(ModelCall(), model, release)
    await turn.end()
    assert release.text.count("@" if revealed else "[EMAIL_") >= count - 2


def pseudonyms(quick: bool) -> Iterator[dict]:
    for case, revealed in {"streamed": False, "streamed and revealed": True}.items():
        works = [partial(anyio.run, pseudonymous_reply, n, revealed) for n in (300, 3000)]
        few, many = seconds(works, 1 if quick else 5)
        yield row("pseudonyms", case, "us for each of 3,000", many / 3000 * 1e6)
        yield row("pseudonyms", case, "cost of 3,000 against 300", many / few, most=GROWTH_TARGET)


async def stream(chunks: list[str]) -> list[str]:
    guard = PII()
    async with Bus([guard]).run() as run:
        feeds = map(guard.gate(run).feed, chunks)
        return [text if isinstance(text, str) else await text for text in feeds]


def gate(quick: bool) -> Iterator[dict]:
    count = 10_000 if quick else 100_000
    prose = pii_texts.prose()
    for case, text in {"prose": prose * 4, "one endless number": "1 " * 200_000}.items():
        chunks = [text[at : at + 4] for at in range(0, 4 * count, 4)]
        works = [partial(anyio.run, stream, part) for part in (chunks[: count // 10], chunks)]
        few, many = seconds(works, 2)
        yield row("gate", case, "us per chunk", many / count * 1e6)
        yield row("gate", case, "cost of 10x the chunks", many / few, most=GROWTH_TARGET)
    released = accumulate(map(len, anyio.run(stream, list(prose[: count // 2]))))
    held = max(fed - shown for fed, shown in enumerate(released, 1))
    yield row("gate", "prose", "most characters held back", held, most=64)


async def history() -> list[dict]:
    text = pii_texts.dense()
    call = ModelCall([Message("user", text[at : at + 500]) for at in range(0, len(text), 500)])
    rows = []
    async with Bus([PII()]).run() as run:
        for case in ("first scan", "already scanned"):
            started = time.process_time()
            call = await run.check(call)
            each = (time.process_time() - started) / len(call.messages)
            rows.append(row("history", case, "us per dense 500 B message", each * 1e6))
    return rows


def measure(quick: bool) -> list[dict]:
    find, peers = PII().find, pii_peers.installed()
    return [
        *accuracy({"guardbus": find} | ({} if quick else peers)),
        *standard_library(find, quick),
        *speed(find, peers, quick),
        *worst_cases(find, quick),
        *crowded_events(quick),
        *stalls(quick),
        *gate(quick),
        *pseudonyms(quick),
        *anyio.run(history),
    ]


if __name__ == "__main__":
    for topic, rows in groupby(measure(quick="--quick" in sys.argv), key=lambda r: r["topic"]):
        print(topic)
        for each in rows:
            verdict = {True: "met", False: "MISSED", None: ""}[each.get("met")]
            print(
                f"  {each['case']:<28}{each['value']:>10} {each['unit']:<28}"
                f"{each.get('target', ''):<10}{verdict}".rstrip()
            )
