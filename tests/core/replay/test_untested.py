"""A difference between two chains that the recording cannot test is reported as untested."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from guardbus import Deny, Flag, Guard, Input, Rewrite, ToolCall, guard
from guardbus.replay import replay
from guardbus_guards import PII, Recorder, Retry, Timeout, ToolPolicy

from .support import allows, asks, cap, chain, no_refunds, refund, turn

pytestmark = pytest.mark.anyio

SAID = "I am jane.roe@example.org"


@guard
def no_addresses(event: Input, run):
    return Deny("address") if "@" in event.text else None


@guard
def takes_fee(call: ToolCall, run):
    return Rewrite(replace(call, args={"amount": call.args["amount"] - 1}))


class Remote(Guard):
    remote = True

    def on_input(self, event, run):
        return Flag("seen")


def approve(request):
    return True


RECORDER = object()
CASES = {
    "a removed guard that had denied": ([no_addresses, RECORDER], [allows], "events that this"),
    "a guard made a shadow": ([PII(), RECORDER], [PII().using(shadow=True)], "PII was removed"),
    "a guard that now fails open": (
        [PII(), RECORDER],
        [PII().using(fail_open=True)],
        "PII has other settings",
    ),
    "a guard added before PII": ([PII(), RECORDER], [no_addresses, PII()], "comes before PII"),
    "a guard moved before PII": (
        [PII(), RECORDER, no_addresses],
        [no_addresses, PII()],
        "no_addresses was moved past PII",
    ),
    "other rewritten text": ([RECORDER, PII()], [PII(action="mask")], "compares only verdicts"),
    "a rewrite beside an ask": (
        [RECORDER, takes_fee, asks],
        [asks],
        "takes_fee was removed",
    ),
    "a removed Retry": ([RECORDER, Retry()], [allows], "Retry was removed"),
    "a shorter Timeout": ([RECORDER, Timeout(30)], [Timeout(1)], "recorded attempts"),
    "a new remote guard": ([RECORDER], [Remote()], "only with --remote"),
    "a misspelt tool": ([RECORDER], [no_refunds.using(tools=["refnd"])], "tool 'refnd'"),
    "tools that the model never saw": (
        [RECORDER, ToolPolicy(allow=["find"])],
        [ToolPolicy(allow=["find", "r*d2"])],
        "requests to the model",
    ),
}


async def record(path, guards, *calls):
    bus = chain(*(Recorder(path) if g is RECORDER else g for g in guards), approver=approve)
    await turn(bus, *calls, say=SAID, session="s")
    return bus


@pytest.mark.parametrize("case", CASES)
async def test_what_the_recording_cannot_show_is_a_breach(path, case):
    recorded, candidate, message = CASES[case]
    live, new = await record(path, recorded, refund()), chain(*candidate, approver=approve)
    for against in (None, live):
        result = await replay(new, path, against=against)
        assert message in result.untested[0]
        assert message in result.breaches(max_changes=100)[0]
        assert result.breaches(max_changes=None) == []
    assert (await replay(live, path)).breaches() == []
    assert (await replay(new, path, against=new)).breaches() == []


@pytest.mark.parametrize(
    ("recorded", "candidate"),
    [
        ([PII(), RECORDER], [cap(), PII(), no_addresses]),
        ([PII(), RECORDER, cap()], [PII(), cap(900)]),
        ([PII(), RECORDER, cap()], [PII()]),
        ([PII(), RECORDER], [Retry().using(shadow=True), PII()]),
        ([PII(kinds=["IBAN"]), RECORDER], [allows]),
    ],
)
async def test_a_difference_that_the_recording_can_show_is_no_breach(path, recorded, candidate):
    await record(path, recorded, refund())
    assert (await replay(chain(*candidate), path)).breaches() == []


async def test_the_summary_names_a_guard_that_differs_even_if_no_verdict_does(path):
    await record(path, [RECORDER, cap()], refund())
    assert "SpendCap has other settings" in str(await replay(chain(cap(900)), path))


async def test_a_guard_added_after_reveal_would_see_other_values(path):
    pii = PII(action="pseudonymize")
    reveal = pii.reveal(tools=["mail"])
    await record(path, [pii, RECORDER, reveal], ToolCall("mail", {"to": "[EMAIL_1]"}))
    assert (await replay(chain(pii, no_refunds, reveal), path)).untested == []
    [found] = (await replay(chain(pii, reveal, no_refunds), path)).untested
    assert "no_refunds was added, and it comes after Reveal" in found
    [found] = (await replay(chain(pii, pii.reveal(caller=True)), path)).untested
    assert "Reveal has other settings" in found


async def test_a_bus_to_compare_with_needs_its_approver_too(path):
    live = await record(path, [RECORDER, asks], refund())
    [found] = (await replay(live, path, against=chain(asks))).untested
    assert "to compare with has no approver" in found


async def test_a_tool_that_the_recorded_chain_named_too_is_only_noted(path):
    live = await record(path, [RECORDER, cap()])
    result = await replay(live, path)
    assert (result.untested, "names the tool 'refund'" in result.notes[-1]) == ([], True)


async def test_a_recorder_on_two_buses_vouches_only_for_what_they_share(path):
    recorder = Recorder(path)
    live, other = chain(PII(), recorder, Retry()), chain(PII(action="block"), recorder, Retry())
    await turn(live, say=SAID)
    [found] = (await replay(other, path)).untested
    assert "PII has other settings" in found


def test_a_hash_is_the_same_in_every_process():
    source = """if True:
        from guardbus import Bus, Guard
        from guardbus.replay import fingerprints
        class Odd(Guard):
            def on_start(self, run): pass
            def describe_settings(self): return {"words": set("abcdef"), "test": lambda: 0}
        print(fingerprints(Bus([Odd()])))"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", source], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
