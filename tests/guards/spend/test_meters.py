import math
from decimal import Decimal

import pytest
from pydantic import BaseModel

from guardbus import Bus, ConfigError, GuardFailed, Tool, ToolCall
from guardbus_guards import SpendCap, ToolAmount
from guardbus_guards.spend import Meter

from .desk import Desk, Flaky, refund_cap

pytestmark = pytest.mark.anyio


async def test_what_is_no_amount_is_denied_and_changes_nothing():
    numbers = [-1, -0.01, -1e-300, math.nan, math.inf, 1e24, 10**5000, Decimal("sNaN")]
    texts = ["", "NaN", "inf", "-5", "1e999999999", "9" * 9999, "$5", "1,000", "1_0", "٤٢", "5\n"]
    desk = Desk(refund_cap("1e23"))
    for amount in [*numbers, *texts, None, True, False, [5], (1, 5), {"value": 5}]:
        assert await desk.refund(amount) == "invalid_amount"
    assert "'amount' must be a plain number" in desk.denied.message
    assert await desk.call(ToolCall("refund", {"amt": 5})) == "invalid_amount"
    assert "'amount' is missing" in desk.denied.message
    assert (desk.ran, await desk.bus.store.keys("")) == ([], [])


@pytest.mark.parametrize("amount", [420, 420.0, "420", "420.00", "+4.2e2", Decimal("420")])
async def test_every_spelling_of_an_amount_counts_the_same(amount):
    desk = Desk(refund_cap())
    await desk.refund(amount)
    assert str(await desk.spent()) == "420"


@pytest.mark.parametrize("path", ["order.lines.0.total", "order.lines[0].total"])
async def test_a_nested_amount_is_found_by_its_path_alone(path):
    desk = Desk(SpendCap(500, ToolAmount("pay", path)))
    assert desk.account().ledger == "pay.order.lines.0.total"
    good = {"order": {"lines": [{"total": 7}]}, "order.lines.0.total": 1}
    assert await desk.call(ToolCall("pay", good)) == "ran"
    for order in [None, "7", {}, {"lines": []}, {"lines": "77"}, [1]]:
        assert await desk.call(ToolCall("pay", {"order": order})) == "invalid_amount"
    assert await desk.spent() == 7


async def test_an_amount_may_be_a_function_of_the_call():
    def total(call):
        return Decimal(call.args["price"]) * call.args["count"]

    desk = Desk(SpendCap(500, ToolAmount("buy", total)))
    assert await desk.call(ToolCall("buy", {"price": "19.99", "count": 3})) == "ran"
    for args in [{}, {"price": "x", "count": 1}, {"price": "1", "count": -1}, {"price": None}]:
        assert await desk.call(ToolCall("buy", args)) == "invalid_amount"
    renamed = SpendCap(500, ToolAmount("buy", lambda call: total(call)))
    assert await Desk(renamed, store=desk.bus.store).spent() == Decimal("59.97")


class Rows(Meter):
    name = "rows"
    tools = ("query",)

    def estimate(self, call):
        return call.args["limit"]

    def cost(self, result):
        return len(result.value)


async def test_a_users_meter_holds_its_estimate_and_is_charged_its_cost():
    desk = Desk(SpendCap(10, Rows()))
    assert await desk.call(ToolCall("query", {"limit": 10})) == "ran"
    assert await desk.call(ToolCall("query", {"limit": 9})) == "spend_cap"
    assert await desk.call(ToolCall("other")) == "ran"
    assert await desk.spent() == len("ok")


@pytest.mark.parametrize("estimate", [None, -1, "many"])
async def test_a_meter_that_gives_no_amount_fails_closed(estimate):
    desk = Desk(SpendCap(10, Rows()))
    with pytest.raises(GuardFailed, match="'rows' must give a number"):
        await desk.call(ToolCall("query", {"limit": estimate}))
    assert desk.ran == []


class Range(Meter):
    name = "range"

    def estimate(self, call):
        return tuple(call.args["between"])


@pytest.mark.parametrize("between", [(2, 6), (6, 2)])
async def test_a_range_holds_its_most_or_else_what_is_left_down_to_its_least(between):
    desk, call = Desk(SpendCap(15, Range())), ToolCall("query", {"between": between})
    seen = [(await desk.call(call), await desk.spent()) for _ in range(4)]
    assert seen == [("ran", 6), ("ran", 12), ("ran", 15), ("spend_cap", 15)]


@pytest.mark.parametrize("slow", [False, True])
async def test_a_range_is_asked_about_by_its_most(slow):
    desk = Desk(SpendCap(15, Range(), ask_above=5), store=Flaky() if slow else ":memory:")
    assert await desk.call(ToolCall("query", {"between": (2, 6)})) == "spend_approval"
    assert desk.denied.message == "This brings the total to 6, which needs approval."


async def test_an_account_past_its_limit_refuses_even_an_estimate_of_nothing():
    desk, call = Desk(SpendCap(1, Rows())), ToolCall("query", {"limit": 0})
    assert [await desk.call(call), await desk.call(call)] == ["ran", "spend_cap"]
    assert desk.denied.message == "This would exceed the limit of 1, of which 0 is left."
    assert desk.denied.details == {"ledger": "rows"}


@pytest.mark.parametrize("kind", [int, str, Decimal])
async def test_the_largest_amount_is_just_under_1e24_either_way(kind):
    largest = 10**24 - 1
    desk = Desk(refund_cap(kind(largest)))
    assert await desk.refunds(kind(largest + 1), kind(largest)) == ["invalid_amount", "ran"]
    with pytest.raises(ConfigError, match="under 1e24 in size"):
        await desk.account().adjust(kind(-largest - 1))
    await desk.account().adjust(kind(-largest))
    assert await desk.spent() == 0


@pytest.mark.parametrize(
    ("amount", "charged"),
    [
        ("1e-30", "1E-18"),
        ("1.0000000000000000001", "1.000000000000000001"),
        (0.00012345678901234567, "0.000123456789012346"),
    ],
)
async def test_what_is_finer_than_18_places_is_rounded_up(amount, charged):
    desk = Desk(refund_cap())
    await desk.refund(amount)
    assert str(await desk.spent()) == charged


async def test_minus_zero_is_zero():
    assert repr(refund_cap("-0")) == "<SpendCap of 0 on refund.amount>"
    desk = Desk(refund_cap())
    assert (await desk.refunds(-0.0, 1), await desk.spent()) == (["ran", "ran"], 1)


class Line(BaseModel):
    total: Decimal
    parts: list["Line"] = []


class Refund(BaseModel):
    amount: float | None
    urgent: bool
    line: Line | None
    lines: list[Line]
    pair: tuple[str, int]
    by_name: dict[str, Line]
    extra: dict


def check_schema(argument, schema):
    tools = [Tool("other", "", {"properties": {}}), Tool("refund", "", schema)]
    SpendCap(5, ToolAmount("refund", argument)).on_tools(tools)


@pytest.mark.parametrize(
    ("argument", "problem"),
    [
        ("amonut", "the tool has only amount, urgent, line, "),
        ("line.totl", "'line' has only total, parts"),
        ("lines[0].parts[1].sum", "'lines.0.parts.1' has only total, parts"),
        ("lines.total", "'lines' is a list"),
        ("by_name.anything.totl", "has only total"),
        ("amount.value", "'amount' has no such part"),
        ("line", "type is not number"),
        ("urgent", "type is not number"),
    ],
)
def test_an_argument_that_the_schema_rules_out_is_a_config_error(argument, problem):
    with pytest.raises(ConfigError, match=problem):
        check_schema(argument, Refund.model_json_schema())


@pytest.mark.parametrize(
    "argument",
    ["amount", "line.total", "lines[-1].parts.0.total", "pair.1", "by_name.a.total", "extra.a.0"],
)
def test_an_argument_that_the_schema_has_is_accepted(argument):
    assert check_schema(argument, Refund.model_json_schema()) is None


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        {"properties": {"sum": True}},
        {"properties": {"a": {}}, "additionalProperties": True},
        {"properties": {"a": {}}, "allOf": [{"properties": {"sum": {}}}]},
        {"anyOf": [{"properties": {"a": {}}}, {"properties": {"sum": {"type": ["number"]}}}]},
        {"properties": {"sum": {"$ref": "elsewhere.json#/sum"}}},
    ],
)
def test_what_a_schema_leaves_open_is_accepted(schema):
    assert check_schema("sum", schema) is None
    assert check_schema(lambda call: 1, schema) is None


def test_a_function_behind_the_bus_is_refused_if_it_lacks_the_metered_argument():
    bus = Bus([SpendCap(500, meter=ToolAmount("refund", "amuont"), per="run")])

    async def refund(amount): ...

    with pytest.raises(ConfigError, match="amuont"):
        bus.tool(refund)
