"""The accuracy, CPU time and memory of `Names`, beside Presidio with spaCy's large model.

Each detector has a process of its own. Nothing is downloaded, so one whose model is missing is
skipped. `python -m benchmarks.names MODEL...` measures other models than the default.
"""

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import pii_texts
from benchmarks._table import skipped, tables
from benchmarks.pii import DATA, overlapping, row
from benchmarks.pii_peers import Detect
from guardbus import ConfigError
from guardbus_guards.pii import Names

OURS, PRESIDIO = "guardbus", "presidio"
MESSAGE = (
    "Hello, I ordered a desk lamp two weeks ago and it still has not arrived. Could you check what "
    "happened to it? The order is under Helena Marsh, and it should go to 27 Quarry Road, Bristol "
    "BS8 2UP. Thanks!"
)
_LABEL = re.compile(r"\{([PA]):([^}]*)\}")

Example = tuple[str, set[tuple[int, int, str]]]


def labelled() -> list[Example]:
    lines = Path(__file__).with_name("names_texts.txt").read_text("utf-8").splitlines()
    return [_example(line.replace("¶", "\n")) for line in lines if not line.startswith("# ")]


def _example(marked: str) -> Example:
    spans = set()
    for earlier, label in enumerate(_LABEL.finditer(marked)):
        start = label.start() - earlier * len("{P:}")
        spans.add((start, start + len(label[2]), "PERSON" if label[1] == "P" else "ADDRESS"))
    return _LABEL.sub(r"\2", marked), spans


def scores(detect: Detect, examples: list[Example]) -> dict[str, float]:
    """A person counts on any overlap, and an address only if no letter or digit of it is left."""
    count = Counter()
    for text, labels in examples:
        spans = set(map(tuple, detect(text)))
        people, found = ({s for s in each if s[2] == "PERSON"} for each in (labels, spans))
        hidden = {offset for start, end, _ in spans for offset in range(start, end)}
        count.update(people=len(people), recalled=overlapping(people, found))
        count.update(found=len(found), right=overlapping(found, people))
        if people and len(text.lower()) == len(text):
            in_lower_case = set(map(tuple, detect(text.lower())))
            count.update(lower=len(people), lower_recalled=overlapping(people, in_lower_case))
        for start, end, _ in labels - people:
            whole = all(at in hidden for at in range(start, end) if text[at].isalnum())
            count.update(addresses=1, whole=whole)
        if not labels:
            count.update(clean=1, alarms=any(kind != "LOCATION" for *_, kind in spans))

    def share(part: str, whole: str) -> float:
        return count[part] / max(count[whole], 1)

    precision, recall = share("right", "found"), share("recalled", "people")
    return {
        "people, F1": 2 * precision * recall / (precision + recall or 1),
        "people in lower case, recall": share("lower_recalled", "lower"),
        "addresses hidden whole": share("whole", "addresses"),
        "clean texts with an alarm": share("alarms", "clean"),
    }


def _presidio() -> Detect:
    """Only its recogniser of names runs. It has no addresses, but its places hide parts of one."""
    from presidio_analyzer import AnalyzerEngine

    engine = AnalyzerEngine()
    return lambda text: [
        (found.start, found.end, found.entity_type)
        for found in engine.analyze(text, "en", entities=["PERSON", "LOCATION"])
    ]


def _texts(quick: bool) -> dict[str, list[str]]:
    def pieces(text: str) -> list[str]:
        return [text[at : at + 200] for at in range(0, len(text) - 200, 200)][: 3 if quick else 60]

    texts = {
        "a message with a name and an address": [MESSAGE] * (3 if quick else 30),
        "prose": pieces(pii_texts.prose()),
        "short sentences": pieces(" ".join(text for text, _ in labelled())),
    }
    if not quick and (path := DATA / "names_dev.jsonl").is_file():
        texts["forms and notes"] = [json.loads(n)["text"] for n in path.read_bytes().splitlines()]
    return texts


def _rows(name: str, quick: bool) -> Iterator[dict]:
    import resource

    detect = _presidio() if name == PRESIDIO else Names() if name == OURS else Names(model=name)

    def judged(case: str, unit: str, value: float, **target: float) -> dict:
        return row(name, case, unit, value, **(target if name == OURS else {}))

    targets = ({"least": 0.88}, {"least": 0.7}, {"least": 0.55}, {"most": 0.08})
    measured = scores(detect, labelled()[:: 4 if quick else 1])
    for (case, value), target in zip(measured.items(), targets, strict=True):
        yield judged(case, "share", value, **target)
    for case, texts in _texts(quick).items():
        started = time.process_time()
        for text in texts:
            detect(text)
        per_character = (time.process_time() - started) / sum(map(len, texts))
        yield judged(case, "ms per 200 characters", per_character * 200_000, most=30)
    detect(MESSAGE.replace(".", ",") * (5 if quick else 50))  # one sentence, of many windows
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, else KB
    yield judged("peak memory", "MB", peak / (1e6 if sys.platform == "darwin" else 1e3), most=500)


def _in_process(name: str, quick: bool) -> list[dict]:
    try:
        return list(_rows(name, quick))
    except ConfigError as error:
        return [{"skipped": str(error)}]


def measure(quick: bool, models: tuple[str, ...] = ()) -> list[dict]:
    if missing := skipped("resource"):
        return missing
    no_presidio = skipped("presidio_analyzer") or skipped("en_core_web_lg")
    rows = []
    for name in models or ([OURS] if no_presidio else [OURS, PRESIDIO]):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            rows += process.submit(_in_process, name, quick).result()
    return rows + no_presidio


if __name__ == "__main__":
    print(tables(measure(False, tuple(sys.argv[1:]))))
