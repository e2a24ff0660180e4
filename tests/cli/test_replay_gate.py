"""`guardbus replay --max-changes 0` passes only where the replay can know the answer."""

import json
import runpy
from pathlib import Path

import anyio
import pytest

from guardbus import ToolCall
from tests.core.replay.support import refund, turn

from . import application

command = application.command

APP = """
from guardbus import ToolCall, guard
from guardbus_guards import PII, Recorder, SpendCap, ToolAmount
from tests.core.replay.support import asks, chain

def bus(*guards, approver=lambda request: True):
    return chain(*guards, approver=approver)

@guard
def broken(call: ToolCall, run):
    return call.args["order"]

pii = PII(action="pseudonymize")
reveal = pii.reveal(tools=["mail"])
live = bus(pii, Recorder("traffic.jsonl"), asks, reveal)

no_pii = bus(asks)
no_reveal = bus(pii, asks)
blocking = bus(PII(action="block"), asks)
no_approver = bus(pii, asks, reveal, approver=None)
misspelt = bus(pii, asks, SpendCap(1, ToolAmount("refnd", "amount")), reveal)
crashing = bus(pii, broken, asks, reveal)
"""


@pytest.fixture
def replay(command):
    Path("app.py").write_text(APP)
    calls = refund(), ToolCall("mail", {"to": "[EMAIL_1]"})
    live = runpy.run_path("app.py")["live"]
    anyio.run(lambda: turn(live, *calls, say="I am jane.roe@example.org", session="s"))
    return lambda bus, *options: command("replay", f"app:{bus}", "traffic.jsonl", *options)


def test_the_recorded_chain_passes(replay):
    status, out, err = replay("live", "--max-changes", "0")
    assert (status, err) == (0, "")
    assert "No change." in out


@pytest.mark.parametrize("against", [[], ["--against", "app:live"]])
@pytest.mark.parametrize(
    ("bus", "message"),
    [
        ("no_pii", "PII was removed"),
        ("no_reveal", "Reveal was removed"),
        ("blocking", "PII has other settings"),
        ("no_approver", "has no approver"),
        ("misspelt", "names the tool 'refnd'"),
    ],
)
def test_a_difference_that_cannot_be_tested_fails_the_gate(replay, bus, message, against):
    status, out, err = replay(bus, "--max-changes", "100", "--html", "page.html", *against)
    assert (status, message in err, "No change." in out) == (1, True, False)
    assert out.index("Could not be tested") < out.index(message) < out.index("Spending")
    assert message.split("'")[0] in Path("page.html").read_text(encoding="utf-8")


def test_without_a_gate_it_is_only_reported(replay):
    status, out, _ = replay("no_pii", "--json")
    assert (status, "PII was removed" in json.loads(out)["untested"][0]) == (0, True)


def test_an_approved_chain_passes(replay):
    assert replay("no_reveal", "--against", "app:no_reveal", "--max-changes", "0").status == 0


def test_a_crash_is_an_outcome_of_its_own_and_names_the_users_line(replay):
    status, out, err = replay("crashing")
    assert (status, "Newly failing: 1 conversation" in out, "blocked" in out) == (1, True, False)
    assert "KeyError in broken, line 11" in err


@pytest.mark.parametrize("bus", ["crashing", "live"])
def test_a_crash_in_the_other_chain_is_loud_too(replay, bus):
    status, out, err = replay(bus, "--against", "app:crashing")
    assert (status, "No change." in out) == (1, False)
    assert "In the chain to compare with, broken failed" in err
