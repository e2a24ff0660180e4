import json
from pathlib import Path

import pytest

from guardbus_guards.aiceberg.standin import StandIn

from . import application

command = application.command

APP = """
from guardbus import Bus, Deny, ToolCall, guard
from guardbus.observers import AuditFile
from guardbus_guards import PII, SpendCap, ToolAmount

@guard
def no_deletes(call: ToolCall, run):
    print("checking")
    if call.name.startswith("delete"):
        return Deny("no_" + call.name)

cap = SpendCap("500", meter=ToolAmount("issue_refund", "amount"), per="customer")
bus = Bus([PII(), no_deletes, cap], store="real.db", observers=[AuditFile("audit.jsonl")])
"""


@pytest.fixture
def bench(command):
    def run(*options, app=APP, **files):
        return command("bench", "app:bus", "--rounds=1", *options, files={"app.py": app, **files})

    return run


@pytest.mark.parametrize("options", [[], ["--trio"]])
def test_it_lists_each_guard_on_each_hook(bench, options):
    done = bench(*options)
    assert done.status == 0
    rows = {tuple(line.split()[:2]) for line in done.out.splitlines()}
    assert {("PII", "on_input"), ("no_deletes", "before_tool"), ("SpendCap", "settle")} <= rows
    assert "checking" not in done.out
    assert Path("audit.jsonl").read_text() == ""


@pytest.mark.parametrize(
    ("budget", "status"), [("60s", 0), ("1ns", 1), ("PII=60000ms", 0), ("PII=0.001us", 1)]
)
def test_past_a_budget_it_exits_with_1(bench, budget, status):
    done = bench("--budget", budget)
    assert done.status == status
    assert ("over the budget" in done.err) == bool(status)


def test_a_regression_fails_and_does_not_replace_the_baseline(bench):
    assert bench("--save=base.json").status == 0
    assert bench("--baseline=base.json", "--tolerance=1000000%").status == 0

    saved = json.loads(Path("base.json").read_text())
    saved["turn"]["per_turn"] = 1e-9
    Path("base.json").write_text(json.dumps(saved))
    done = bench("--baseline=base.json", "--save=base.json")
    assert done.status == 1
    assert "more than the baseline's 1 ns" in done.err
    assert json.loads(Path("base.json").read_text()) == saved


def test_denials_are_shown_as_text_and_do_not_fail_the_bench(bench):
    turn = {"input": "Hi", "tools": [{"name": "delete\x1b[2J\n"}]}
    done = bench("--traffic=turns", turns=json.dumps(turn))
    assert done.status == 0
    assert "no_delete\\x1b[2J\\n" in done.out
    assert all(line.isprintable() for line in done.out.split("\n"))


def test_aiceberg_hears_of_the_bench_only_with_remote(bench):
    with StandIn() as service:
        app = APP + (
            "from guardbus_guards import Aiceberg\n"
            f"remote = Aiceberg(url={service.url!r}, api_key={service.api_key!r}, profile_id='p')\n"
            "bus = Bus([PII(), remote])"
        )
        done = bench("--traffic=turns", app=app, turns='{"input": "Hi"}')
        assert "left out  Aiceberg" in done.out
        assert not service.requests
        assert bench("--traffic=turns", "--remote", app=app).status == 0
        assert service.requests


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--budget=5", "with its unit"),
        ("--budget=Pii=5ms", "Timed: PII"),
        ("--tolerance=20", "with its sign"),
        ("--tolerance=20%", "Add --baseline"),
        ("--tag=customer", "NAME=VALUE, such as"),
        ("--rounds=0", "1 or more"),
        ("--traffic=absent", "Cannot read absent"),
        ("--traffic=empty", "empty has no turns"),
        ("--traffic=bad", "bad, line 2: it is not JSON (column 11"),
        ("--baseline=bad", "bad, line 2: it is not JSON"),
        ("--baseline=newer", "Upgrade guardbus"),
        ("--save=absent/base.json", "Cannot write absent/base.json"),
    ],
)
def test_a_wrong_option_or_file_gets_the_place_and_the_fix(bench, option, message):
    done = bench(option, empty="\n", bad='{"input": "Hi"}\n{"input": }', newer='{"version": 9}')
    assert done.status == 2
    assert message in done.err


@pytest.mark.parametrize("name", ["app.py", "turns.json", "missing/base.json", "."])
def test_a_place_where_saving_would_fail_or_destroy_is_refused_before_the_run(bench, name):
    turns = '{"input": "Hi"}'
    done = bench("--traffic=turns.json", f"--save={name}", **{"turns.json": turns})
    assert (done.status, done.out) == (2, "")
    assert (Path("app.py").read_text(), Path("turns.json").read_text()) == (APP, turns)


def test_a_result_replaces_an_earlier_one_whatever_its_name(bench):
    assert bench("--save=baseline").status == 0
    assert bench("--save=baseline", "--rounds=2").status == 0
    assert json.loads(Path("baseline").read_text())["rounds"] == 2


def test_a_budget_for_a_guard_that_was_left_out_says_how_to_include_it(bench):
    app = f"{APP}\nno_deletes.remote = True"
    done = bench("--budget=no_deletes=1s", app=app)
    assert done.status == 2
    assert "Add --remote" in done.err
