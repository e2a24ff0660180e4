import math
from decimal import Decimal

import pytest

from guardbus import GuardFailed, ToolCall
from guardbus_guards import SpendCap, ToolAmount
from guardbus_guards.spend import Meter

from .desk import Desk, refund_cap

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
