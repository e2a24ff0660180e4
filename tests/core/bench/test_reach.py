"""A budget must not pass for work that was never timed."""

import json

import pytest

from guardbus import Bus, Deny, Input, ModelCall, ToolCall, guard
from guardbus.bench import Result, measure
from guardbus_guards import PII, ModelCalls, SpendCap, ToolAmount

pytestmark = pytest.mark.anyio


@guard(tools=["rent"])
def region(call: ToolCall, run):
    return None if call.args["region"] == "eu" else Deny("region")


@guard
def no_input(event: Input, run):
    return Deny("closed")


@guard
def no_model(call: ModelCall, run):
    return Deny("closed")


def cap():
    return SpendCap(100, ToolAmount("rent", "hours"))


def unreached(result):
    return [(each.guard, each.hooks, each.reason) for each in result.unreached]


async def test_a_cap_behind_a_guard_that_denies_its_calls_fails_its_budget(tmp_path):
    result = await measure(Bus([region, cap()], store=":memory:"), rounds=1)
    reason = "region denied every call of rent"
    assert unreached(result) == [("SpendCap", ("reserve", "settle"), reason)]
    [breach] = result.breaches(guard_budgets={"SpendCap": 60, "region": 60})
    for text in (breach, str(result)):
        assert f"never timed, because {reason}. To time that work, pass --traffic" in text
    result.save(tmp_path / "baseline.json")
    assert Result.load(tmp_path / "baseline.json") == result


@pytest.mark.parametrize(
    ("tool", "reasons"), [("rent", []), ("other", ["the traffic has no call of rent"])]
)
async def test_traffic_mends_it_only_with_a_call_that_the_cap_counts(tmp_path, tool, reasons):
    path, call = tmp_path / "traffic.jsonl", {"name": tool, "args": {"region": "eu", "hours": 1}}
    path.write_text(json.dumps({"input": "Hi", "tools": [call]}))
    result = await measure(Bus([region, cap()], store=":memory:"), traffic=path, rounds=1)
    assert [each.reason for each in result.unreached] == reasons
    assert len(result.breaches(guard_budgets={"SpendCap": 60})) == len(reasons)


async def test_a_shadow_hides_nothing():
    bus = Bus([region.using(shadow=True), cap()], store=":memory:")
    assert (await measure(bus, rounds=1)).unreached == ()


async def test_inputs_and_model_calls_can_be_hidden_too():
    result = await measure(Bus([no_input, PII()]), rounds=1)
    assert unreached(result) == [("PII", ("on_input",), "no_input denied every event")]
    assert len(result.breaches(guard_budgets={"PII": 60})) == 1
    result = await measure(Bus([no_model, SpendCap(9, ModelCalls())], store=":memory:"), rounds=1)
    assert unreached(result) == [("SpendCap", ("reserve", "settle"), "no_model denied every call")]
