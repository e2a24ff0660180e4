"""The benchmarks measure what they say they do. Their figures are not tested."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import anyio
import pytest

from benchmarks import __main__ as command
from benchmarks import _probes, _timing, imports, soak
from benchmarks._table import tables
from guardbus import Guard
from guardbus.adapter import Turn

ROOT = Path(__file__).parents[1]


def run(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "benchmarks", *map(str, arguments)],
        cwd=ROOT,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=300,
    )


@pytest.fixture(scope="module")
def hops(tmp_path_factory):
    pytest.importorskip("matplotlib")
    folder = tmp_path_factory.mktemp("hops")
    done = run("--quick", "--only", "hops", "--json", folder / "rows.json", "--charts", folder)
    assert done.returncode == 0, done.stderr
    return done, json.loads((folder / "rows.json").read_text()), folder


def test_the_command_gives_progress_a_table_json_and_a_chart(hops):
    done, report, folder = hops

    assert "[1/1] hops" in done.stderr
    assert "p99_us" in done.stdout
    assert (report["version"], report["quick"], list(report["topics"])) == (1, True, ["hops"])
    assert "PII.on_input" in "".join(ElementTree.parse(folder / "hops.svg").getroot().itertext())


def test_every_kind_of_hop_is_reached_by_a_probe(hops):
    rows = [row for row in hops[1]["topics"]["hops"] if "hop" in row]
    local = {row["hop"] for row in rows if row["chain"] == "local" and row["p50_us"] > 0}
    remote = {row["hop"] for row in rows if row["chain"] != "local"}

    assert local >= {"context to event", "dispatch", "store", "observers", "verdict to context"}
    assert local >= {"PII.after_tool", "SpendCap.reserve", "SpendCap.settle", "Retry.around_tool"}
    assert remote - local >= {"Aiceberg.before_tool", "remote: network and server"}
    assert all(row["p50_us"] <= row["p95_us"] <= row["p99_us"] for row in rows)


def test_a_hop_leaves_out_the_hops_that_it_calls(monkeypatch):
    now = [0]
    monkeypatch.setattr(_probes, "perf_counter_ns", lambda: now[0])
    watch = _probes.Stopwatch()

    def spend(nanoseconds):
        now[0] += nanoseconds

    def guard():
        spend(3)
        watch.timed("store", spend)(40)
        spend(4)

    spend(500)
    watch.timed("guard", guard)()

    assert watch.lap() == {_probes.FRAMEWORK: 500, "guard": 7, "store": 40}


def test_the_probes_leave_the_adapter_as_they_found_it():
    before = dict(vars(Turn))
    with _probes.probed_adapter(_probes.Stopwatch()):
        assert Turn.model is not before["model"]

    assert dict(vars(Turn)) == before


def test_a_race_gives_each_side_its_own_cost_per_repeat(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(_timing, "process_time", lambda: now[0])

    def costing(microseconds):
        async def side(times):
            now[0] += times * microseconds / 1e6

        return side

    costs = anyio.run(_timing.race, {"ours": costing(3), "theirs": costing(600)}, 4)

    assert costs == {"ours": pytest.approx([3] * 4), "theirs": pytest.approx([600] * 4)}


def test_a_machine_that_changes_speed_between_rounds_does_not_move_a_ratio():
    row = _timing.compare([1, 10, 3], "peer", [2, 20, 6], target=0.4)

    assert (row["ratio"], row["ratio_quartiles"], row["met"]) == (0.5, [0.5, 0.5], False)
    assert "MISSED" in tables([row])


def test_a_heavy_import_is_noticed(tmp_path):
    row = imports.import_cost("import guardbus, tenacity", 1, str(tmp_path))

    assert (row["heavy_modules"], row["met"]) == (["tenacity"], False)


def test_the_soak_notices_a_hold_that_is_never_settled(monkeypatch):
    pytest.importorskip("psutil")
    monkeypatch.setattr(soak.SpendCap, "settle", Guard.settle)

    rows = soak.soak(waves=2, at_once=30)

    assert [row["left"] for row in rows if row.get("met") is False] == ["holds"]
    assert {"completed", "cancelled", "failed"} <= rows[0].keys()


def test_the_soak_tells_a_leak_from_a_cache_that_fills_and_empties():
    cache = [100_000 + 5_000 * (wave % 10) for wave in range(100)]
    leak = [blocks + 1000 * wave for wave, blocks in enumerate(cache)]

    assert soak.memory(cache, [1.0] * 100, at_once=1000)["met"]
    assert not soak.memory(leak, [1.0] * 100, at_once=1000)["met"]


@pytest.mark.parametrize(
    ("topic", "row", "status"),
    [
        ("dispatch", {"ratio": 9, "met": False}, 0),
        ("dispatch", {"crashed": "KeyError"}, 1),
        ("soak", {"runs": 400, "failed": 14}, 0),
        ("soak", {"left": "holds", "met": False}, 1),
    ],
)
def test_a_crash_or_a_leftover_fails_the_command_and_a_slow_machine_does_not(
    monkeypatch, topic, row, status
):
    monkeypatch.setattr(command, "_run", lambda topic, quick: [row])

    assert command.main(["--only", topic]) == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--only", "hop"], "choose from"), (["--json", "no/such/folder.json"], "cannot write")],
)
def test_a_wrong_argument_is_refused_before_anything_runs(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        command.main(arguments)

    assert message in capsys.readouterr().err


def test_every_benchmark_is_part_of_the_command():
    modules = (ROOT / "benchmarks").glob("[a-z]*.py")

    measuring = {path.stem for path in modules if "\ndef measure(" in path.read_text("utf-8")}

    assert measuring == set(command.TOPICS)
