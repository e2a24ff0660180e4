import math
import sys

import pytest

from guardbus import Bus, ConfigError, ModelCall
from guardbus_guards import ModelCalls, ModelCost, SpendCap, Tokens, ToolAmount, ToolCalls
from guardbus_guards.spend import Meter

from .desk import refund_cap


@pytest.mark.parametrize("bad", [-1, "-0.01", math.nan, "NaN", math.inf, True, "$5", "1,000", 1e30])
def test_a_limit_or_threshold_that_is_no_amount_is_refused(bad):
    with pytest.raises(ConfigError, match="limit must be a number from 0"):
        refund_cap(bad)
    with pytest.raises(ConfigError, match="ask_above must be a number"):
        refund_cap(ask_above=bad)


@pytest.mark.parametrize(
    "window", ["", "30", "0d", "-1h", "1mo", "1M", "daily", 0, -5, True, math.nan, math.inf, [1]]
)
def test_what_is_no_window_is_refused(window):
    with pytest.raises(ConfigError, match="not a window"):
        refund_cap(window=window)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: refund_cap(window="day Mars/Olympus"), "time zone"),
        (lambda: refund_cap(per=""), "per= takes"),
        (lambda: refund_cap(per=["customer"]), "per= takes"),
        (lambda: SpendCap(5, Tokens), "parentheses"),
        (lambda: SpendCap(5, Tokens(), ask_above=1), "Only a tool call can be approved"),
        (lambda: refund_cap(500, ask_above=900), "nobody would ever be asked"),
        (lambda: refund_cap(1, ask_above=1), "nobody would ever be asked"),
        (lambda: ToolAmount(print, "amount"), "name of a tool first"),
        (lambda: ToolAmount("refund", "order..total"), "dotted path"),
        (lambda: ToolAmount("refund", "lines.*.total"), "add up a list"),
        (lambda: ToolAmount("refund", "lines[].total"), "dotted path"),
        (lambda: ToolAmount("refund", "$.total"), "dotted path"),
        (lambda: ToolAmount("refund", "/order/total"), "dotted path"),
        (lambda: ToolCalls(tools=["refund"]), r"using\(tools="),
        (lambda: ModelCost(prices=[1]), "maps models"),
        (lambda: ModelCost(prices={"m": 2}), "price of 'm'"),
        (lambda: ModelCost(prices={"m": {"input": 2}}), "price of 'm'"),
        (lambda: ModelCost(prices={"m": {"input": 2, "output": 8, "cached": 1}}), "cached_input"),
        (lambda: ModelCost(prices={"m": {"input": -2, "output": 8}}), "input price of 'm'"),
    ],
)
def test_a_bad_option_is_refused_with_its_fix(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


async def _later(self, call):
    return 1


@pytest.mark.parametrize(
    "fault",
    [
        {"name": ""},
        {"measures": ModelCall},
        {"measures": ()},
        {"tools": "pay"},
        {"tools": [print]},
        {"tools": None},
        {"cost": _later},
        {"counts": _later},
    ],
)
def test_a_meter_that_could_not_count_is_refused(fault):
    meter = type("Mine", (Meter,), {"name": "mine", "estimate": lambda self, call: 1, **fault})
    with pytest.raises(ConfigError, match="Mine"):
        SpendCap(5, meter())


def test_with_no_prices_at_all_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    with pytest.raises(ConfigError, match="`prices` extra"):
        SpendCap(5)


@pytest.mark.parametrize("per", [None, "session", "customer"])
def test_a_cap_that_outlives_a_run_needs_a_store(per):
    with pytest.raises(ConfigError, match="needs a store"):
        Bus([refund_cap(per=per)])


def test_two_caps_may_not_share_a_ledger_by_accident():
    with pytest.raises(ConfigError, match=r"share the ledger 'refund\.amount,window=1d'"):
        Bus([refund_cap(5, window="1d"), refund_cap(9, window="24h")], store=":memory:")
    calls = SpendCap(5, ToolCalls(), per="run")
    with pytest.raises(ConfigError, match="share the ledger"):
        Bus([calls.using(tools=["a"]), calls.using(tools=["b"])])
    Bus([calls.using(tools=["a"]), calls.using(tools=["b"], name="b")])


@pytest.mark.parametrize("cap", [refund_cap(per="run"), SpendCap(5, ModelCalls(), per="run")])
def test_a_tool_filter_that_leaves_nothing_to_count_is_refused(cap):
    with pytest.raises(ConfigError, match="no tool to count"):
        Bus([cap.using(tools=["other"])])


def test_a_tool_filter_may_repeat_the_meters_tool():
    cap = refund_cap(per="run").using(tools=["refund", "other"])
    assert list(Bus([cap]).guards) == [cap]


def test_a_cap_names_the_tool_and_the_models_that_it_is_about():
    priced = SpendCap(5, ModelCost(prices={"acme": {"input": 1, "output": 1}}))
    assert (priced.named_models(), priced.named_tools()) == (("acme",), ())
    assert (refund_cap().named_models(), refund_cap().named_tools()) == ((), ("refund",))


@pytest.mark.parametrize("window", [0.0009, 36_600 * 86400 + 1])
def test_a_window_is_from_a_millisecond_to_a_century(window):
    with pytest.raises(ConfigError, match=f"^window={window} is not a window"):
        refund_cap(window=window)
