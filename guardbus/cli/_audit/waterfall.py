"""One run's hops, end to end.

A guard takes microseconds and a model seconds, so on a true time axis no hop could be seen. The
axis is the time in guards, and each long wait is a row of its own.
"""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from guardbus import Hop, Record
from guardbus._formats.text import counted

from .markup import Markup, badge, name, tag, time
from .summary import KINDS, clock, is_guard_time, kind_of

_LONG_WAIT = 0.005


def waterfall(records: Sequence[Record], shown: Collection[str], *, opened: bool) -> Markup:
    """`shown` are the ids of the runs on the page, for the link to a parent."""
    records = sorted(records, key=lambda record: record.time)
    first = records[0]
    whole = sum(map(_guard_time, records))
    found = Counter(kind_of(hop) for record in records for hop in record.hops)
    badges = [badge(kind, f"{found[kind]} {kind}") for kind in KINDS if found[kind]]
    summary = tag(
        "summary",
        tag("time", clock(first.time)),
        tag("code", first.run_id[:8], title=first.run_id),
        tag("span", first.session_id, class_="session"),
        tag("span", *badges, class_="badges"),
        tag("span", time(whole), class_="total", title="in guards"),
    )
    return tag(
        "details",
        summary,
        _lineage(first, shown),
        tag("div", *_rows(records, whole), class_="waterfall"),
        id=_anchor(first.run_id),
        class_="card" if badges else "card quiet",
        **({"open": ""} if opened else {}),
    )


def _lineage(record: Record, shown: Collection[str]) -> Markup:
    parts = ["Run ", tag("code", record.run_id)]
    if parent := record.parent_id:
        label = tag("code", parent)
        link = tag("a", label, href=f"#{_anchor(parent)}") if parent in shown else label
        parts += [", a sub-agent of ", link]
    return tag("p", *parts, class_="note")


def _anchor(run_id: str) -> str:
    return "run-" + hashlib.sha256(run_id.encode(errors="replace")).hexdigest()[:16]


def _rows(records: Sequence[Record], whole: int) -> Iterator[Markup]:
    elapsed, previous_end = 0, records[0].time
    for handled, group in groupby(records, key=lambda record: bool(record.hops)):
        if not handled:
            yield _unhandled(list(group))
            continue
        for record in group:
            start = record.time - sum(hop.nanoseconds for hop in record.hops) / 1e9
            if (wait := start - previous_end) >= _LONG_WAIT:
                yield tag("div", f"{time(wait * 1e9)} outside the guards", class_="wait")
            previous_end = record.time
            yield _event(record, elapsed, whole)
            elapsed += _guard_time(record)


def _unhandled(records: Sequence[Record]) -> Markup:
    hooks = ", ".join(dict.fromkeys(record.hook for record in records))
    return tag("div", f"{counted(len(records), 'event')} with no guard: {hooks}", class_="idle")


def _event(record: Record, elapsed: int, whole: int) -> Markup:
    hops = []
    for hop in record.hops:
        length = hop.nanoseconds if is_guard_time(record, hop) else 0
        hops.append(_hop(hop, elapsed / (whole or 1), length / (whole or 1)))
        elapsed += length
    about = record.code if record.hook == "on_end" else record.tool  # there, how the run ended
    subject = tag("div", name(record.hook, "b"), name(about, "code"), class_="subject")
    return tag("div", subject, tag("div", *hops), class_="event")


def _hop(hop: Hop, start: float, length: float) -> Markup:
    kind = kind_of(hop)
    bar = tag("i", class_=f"bar {kind or ''}", style=f"left:{start:.2%};width:{length:.2%}")
    remark = [
        badge(kind, f"shadow {hop.verdict}" if hop.shadow else hop.verdict) if kind else None,
        name(hop.code, "code"),
        name(_details(hop), "small") if hop.details else None,
    ]
    return tag(
        "div",
        tag("span", name(hop.name)),
        tag("span", bar if length else None, class_="track"),
        tag("span", time(hop.nanoseconds) if hop.nanoseconds else None, class_="total"),
        tag("span", *remark, class_="remark") if any(remark) else None,
        class_="hop",
    )


def _details(hop: Hop) -> str:
    return ", ".join(
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in (hop.details or {}).items()
    )


def _guard_time(record: Record) -> int:
    return sum(hop.nanoseconds for hop in record.hops if is_guard_time(record, hop))
