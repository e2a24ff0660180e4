"""A recording of each format version still replays, whole. The files are never rewritten."""

import json
from pathlib import Path

import pytest

from guardbus import Bus
from guardbus.bench import measure
from guardbus.replay import fingerprints, replay
from guardbus_guards import PII, SpendCap, ToolAmount
from tests.core.replay.support import asks

pytestmark = pytest.mark.anyio

V1 = Path(__file__).parent / "recordings" / "v1.jsonl"


async def test_version_1_replays():
    cap = SpendCap(100, ToolAmount("refund", "amount"), per="customer")
    result = await replay(Bus([cap], store=":memory:"), V1, content=True)
    assert (result.turns, result.conversations, result.damage) == (14, 4, [])
    assert {(each.kind, each.name): each.before for each in result.spending} == {
        ("ledger", "refund.amount,per=customer"): 440,
        ("model_calls", ""): 16,
        ("tokens", ""): 679,
        ("tool_calls", "helper"): 1,
        ("tool_calls", "lookup"): 4,
        ("tool_calls", "mail"): 2,
        ("tool_calls", "refund"): 4,
    }
    denied = [each for each in result.changes if each.after == "deny"]
    assert [each.before for each in denied] == ["ask", "ask", "rewrite", "ask"]
    assert (denied[-1].session_id, json.loads(denied[-1].content)) == ("s-1", {"amount": "400.50"})


def test_a_guard_keeps_the_hash_that_version_1_stored():
    stored = json.loads(V1.read_text().splitlines()[-1])["chain"]
    assert fingerprints(Bus([asks])) == list(map(tuple, stored))


async def test_version_1_can_be_benched():
    assert (await measure(Bus([PII()]), traffic=V1, rounds=1)).traffic.startswith("file ")
