import json
import re
from pathlib import Path

import anyio
import pytest

from guardbus.cli import _replay
from guardbus_guards import Recorder
from tests.core.replay.support import Clock, chain, refund, turn

from . import application

command = application.command

APP = """
from guardbus import Input, Deny, guard
from tests.core.replay.support import allows, cap, chain

@guard
def closed(event: Input, run):
    print("a guard's own output")
    return Deny("<b>closed\\x1b</b>")

same, strict, loose, shut = chain(allows), chain(cap()), chain(cap(1200)), chain(closed)
"""


@pytest.fixture
def replay(command):
    async def record():
        bus = chain(Recorder("traffic.jsonl"), clock=Clock())
        for number in range(5):
            await turn(bus, refund(), say="<script>ORCHID", session=f"<i>s-{number}")

    anyio.run(record)
    return lambda bus, *options, file="traffic.jsonl*": command(
        "replay", f"app:{bus}", file, *options, files={"app.py": APP}
    )


def test_the_summary_answers_a_reviewer(replay):
    status, out, err = replay("strict")
    assert (status, err) == (0, "")
    assert "Replayed 5 turns in 5 conversations, from 2027-01-15 08:00" in out
    assert re.search(r"Newly blocked: 4 conversations\n.*\n +SpendCap +spend_cap +4 +4 +0", out)
    assert re.search(r"ledger refund.amount,per=customer +2,000 +400 +-1,600", out)
    assert "The ledgers started empty" in out
    assert "Newly let through: 2 conversations" in replay("loose", "--against", "app:strict").out


@pytest.mark.parametrize(
    ("bus", "most", "status"), [("same", "0", 0), ("strict", "4", 0), ("strict", "3", 1)]
)
def test_it_is_a_gate(replay, bus, most, status):
    done = replay(bus, "--max-changes", most)
    assert (done.status, "4 changes, and the limit is 3" in done.err) == (status, status)


def test_json_is_all_that_is_printed(replay):
    found = json.loads(replay("shut", "--json", "--html", "page.html").out)
    assert (found["version"], found["summary"]["blocked"]["conversations"]) == (1, 5)
    assert found["changes"][0].items() >= {"session_id": "<i>s-0", "after": "deny"}.items()


@pytest.mark.parametrize("asked", [[], ["--content"]])
def test_content_shows_only_on_request_and_only_as_text(replay, asked):
    outputs = [replay("shut", *asked, *form).out for form in (["--json"], ["--html", "page.html"])]
    page = Path("page.html").read_text(encoding="utf-8")
    assert ["ORCHID" in each for each in (*outputs, page)] == [bool(asked)] * 3
    assert not re.search("<script|<i>|<b>closed|\x1b", page)
    assert "&lt;i&gt;s-4" in page
    assert "\x1b" not in outputs[1]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ('{"version":1,"run":"ab', 0, "line 6: skipped a turn that was cut short"),
        ('{"version":1,"run":"ORCHID"}', 1, 'line 6: "at" is missing'),
        ("ORCHID", 1, "line 6: it is not JSON"),
        ('{"version":2,"run":"ab"}', 2, "has version 2 of the format"),
    ],
)
def test_a_bad_line_is_named(replay, line, status, message):
    with Path("traffic.jsonl").open("a") as file:
        file.write(line)
    done = replay("strict")
    assert (done.status, "4 changes" in done.out) == (status, status < 2)
    assert message in done.err
    assert "ORCHID" not in done.err


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("absent.jsonl", [], "Cannot read absent.jsonl"),
        ("app.py", [], "There is no recorded turn in app.py"),
        ("traffic.jsonl", ["--html", "traffic.jsonl"], "would overwrite traffic.jsonl"),
        ("traffic.jsonl", ["--html", "older.jsonl"], "looks like a recording"),
        ("traffic.jsonl", ["--seed", "absent.db"], "no such store"),
    ],
)
def test_what_cannot_work_is_refused(replay, file, options, message):
    done = replay("strict", *options, file=file)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_long_replay_shows_progress(replay, monkeypatch):
    monkeypatch.setattr(_replay, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(_replay, "_SECONDS_BETWEEN_LINES", 0)
    assert "Replayed 5 of 5 turns (100%)" in replay("strict").err
