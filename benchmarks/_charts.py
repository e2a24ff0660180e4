"""Draws the rows as SVG charts. A chart whose topic was not measured is left out."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

OURS, PEER, BASELINE, TAIL = "#1f6fb2", "#d9822b", "#9aa3ad", "#333333"
_LINES = (OURS, "#2a9d6f", PEER, BASELINE)
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "guardbus",  # the same rows give the same file
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10,
}
_plain = FuncFormatter(lambda value, _: f"{value:,g}")


def draw(topics: dict[str, list[dict]], folder: Path) -> None:
    charts = {"hops": _hops, "dispatch": _dispatch, "agent": _agent, "scaling": _scaling}
    with matplotlib.rc_context(_STYLE):
        for topic, chart in charts.items():
            if rows := [row for row in topics.get(topic, ()) if len(row) > 1]:
                chart(rows).savefig(
                    folder / f"{topic}.svg", metadata={"Date": None, "Creator": None}
                )


def _panels(count: int, height: float) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def _bars(axes: Axes, bars: Sequence[tuple[str, float, str]], unit: str) -> None:
    names, values, colours = zip(*bars, strict=True)
    drawn = axes.barh(range(len(bars)), values, color=colours, tick_label=names)
    axes.bar_label(drawn, [f"{value:,g}" for value in values], padding=3)
    axes.set(xlabel=unit, ylim=(len(bars) - 0.4, -0.6))
    axes.margins(x=0.18)


def _lines(axes: Axes, series: dict[str, dict[float, float]], title: str, x: str, y: str) -> None:
    for (name, points), colour in zip(series.items(), _LINES, strict=False):
        axes.plot(list(points), list(points.values()), "o-", color=colour, label=name, markersize=4)
    ticks = sorted({tick for points in series.values() for tick in points})
    axes.set(title=title, xlabel=x, ylabel=y, xscale="log", xticks=ticks)
    axes.set_ylim(0, 1.1 * max(max(points.values()) for points in series.values()))
    axes.xaxis.set(major_formatter=_plain, minor_locator=NullLocator())
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(0, -0.25), fontsize=8)


def _hops(rows: list[dict]) -> Figure:
    hops = [row for row in rows if "hop" in row and row["chain"] == "local"]
    framework, *ours, _, whole = hops
    figure, [axes] = _panels(1, 5.2)
    _bars(axes, [(row["hop"], row["p50_us"], OURS) for row in ours], "wall µs per run")
    for percentile, marker in (("p95", "|"), ("p99", "x")):
        tails = [row[f"{percentile}_us"] for row in ours]
        places = [place + 0.32 for place in range(len(ours))]
        axes.plot(tails, places, marker, color=TAIL, markersize=4, label=percentile)
    axes.containers[0].set_label("p50")
    axes.legend(frameon=False, loc="center right")
    axes.set_title(
        f"Hops of the refund run. The framework takes {framework['p50_us']:,} µs "
        f"of {whole['p50_us']:,}"
    )
    return figure


def _dispatch(rows: list[dict]) -> Figure:
    """Each panel is one peer, with five guards on asyncio."""
    peers = defaultdict(list)
    for row in rows:
        if (row["backend"], row["guards"]) == ("asyncio", 5) and "target" in row:
            peers[row["against"]].append(row)
    figure, panels = _panels(len(peers), 2.3)
    for axes, (peer, cases) in zip(panels, peers.items(), strict=True):
        bars = [(row["case"].replace(", ", ",\n"), row["cpu_us"], OURS) for row in cases]
        if peer.startswith("agent-hooks"):  # its cost differs from case to case
            bars = [
                (f"{side},\n{row['case'].partition(', ')[2]}", row[key], colour)
                for row in cases
                for side, key, colour in (
                    ("guardbus", "cpu_us", OURS),
                    ("emitter", "its_cpu_us", PEER),
                )
            ]
        else:
            bars.append((peer, cases[0]["its_cpu_us"], PEER))
        _bars(axes, bars, "CPU µs per event")
        axes.margins(x=0.35)
        axes.set_title(f"Against {peer.removesuffix(' emitter')}")
    return figure


def _agent(rows: list[dict]) -> Figure:
    baseline = rows[0]["against"]
    cases = defaultdict(list)
    for row in rows:
        if row["against"] == baseline and (row["client"], row["streamed"]) == ("instant", False):
            cases[row["messages"]].append(row)
    figure, panels = _panels(len(cases), 2.2)
    for axes, (messages, chains) in zip(panels, cases.items(), strict=True):
        colours = {"no middleware": BASELINE, "agent-hooks bundle": PEER}
        bars = [(row["chain"], row["ratio"], colours.get(row["chain"], OURS)) for row in chains]
        bars.insert(1, (baseline, 1, BASELINE))
        _bars(axes, bars, f"CPU, where 1 is {chains[0]['its_cpu_us'] / 1000:g} ms")
        axes.set_title(f"{messages:,} messages")
        axes.tick_params(labelleft=axes is panels[0])
    return figure


def _series(rows: list[dict], x: str, name: str) -> dict[str, dict[float, float]]:
    series: dict[str, dict[float, float]] = defaultdict(dict)
    for row in rows:
        if x in row:
            series[name.format(**row)][row[x]] = row["cpu_us"] / 1000
    return series


def _with_baseline(rows: list[dict], x: str, name: str) -> dict[str, dict[float, float]]:
    baseline = [row | {"cpu_us": row["its_cpu_us"]} for row in rows]
    return _series(rows, x, name) | _series(baseline, x, "{against}")


def _scaling(rows: list[dict]) -> Figure:
    figure, (guards, payload, load) = _panels(3, 3.4)
    unit = "CPU ms per run"
    _lines(
        guards, _with_baseline(rows, "idle_guards", "{kind} guards"), "Guards", "idle guards", unit
    )
    _lines(payload, _with_baseline(rows, "payload_kb", "{chain}"), "Payload", "KB", unit)
    at_once = _series(rows, "runs_at_once", "{chain} ({backend})")
    _lines(load, at_once, "Load, with no framework", "runs at once", unit)
    return figure
