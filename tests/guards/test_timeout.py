import threading

import anyio
import pytest

from guardbus import Bus, ConfigError, Guard, ModelCall, ToolCall
from guardbus.adapter import Turn
from guardbus.testing import converse
from guardbus_guards import Retry, Timeout

from .calls import HANG, Flaky, call_once

pytestmark = pytest.mark.anyio

SOON = 0.03
RATE = ToolCall("get_rate")


class Ledger(Guard):
    def __init__(self):
        self.statuses = []

    def settle(self, settlement, run):
        self.statuses.append(settlement.status)


async def test_a_call_within_its_limit_is_left_alone():
    assert (await call_once(Bus([Timeout(60)]), RATE, Flaky(1.1))).value == 1.1
    assert (await call_once(Bus([Timeout(60)]), ModelCall(), Flaky("Hi"))).text == "Hi"


async def test_a_slow_tool_is_cancelled_keeps_its_charge_and_has_an_unknown_outcome():
    ledger = Ledger()
    result = await call_once(Bus([Retry(), Timeout(0.2), ledger]), RATE, Flaky(HANG))
    assert isinstance(result.error, TimeoutError)
    assert result.value["error"]["code"] == "outcome_unknown"
    assert "timed out after 0.2 s: outcome unknown" in result.value["error"]["message"]
    assert ledger.statuses == ["unknown"]


async def test_a_slow_model_fails_with_a_timeout():
    result = await call_once(Bus([Timeout(SOON)]), ModelCall(), Flaky(HANG))
    assert isinstance(result.error, TimeoutError)


async def test_the_limit_covers_a_whole_stream_that_keeps_trickling():
    turn = Turn(Bus([Timeout(SOON)]))
    release, shown = turn.release(), []

    async def trickle(call):
        while True:
            shown.append(await release.feed("and "))
            await anyio.sleep(0.001)

    result = await turn.model(ModelCall(), trickle, release)
    assert isinstance(result.error, TimeoutError)
    assert shown[0] == "and "


@pytest.mark.parametrize(
    ("timeout", "cut"),
    [
        (Timeout(model=SOON), [True, False]),
        (Timeout(tool=SOON), [False, True]),
        (Timeout(SOON, tool=60), [True, False]),
        (Timeout(tool=SOON).using(tools=["other"]), [False, False]),
    ],
)
async def test_models_and_tools_have_limits_of_their_own(timeout, cut):
    async def slow(call):
        await anyio.sleep(2 * SOON)
        await anyio.sleep(0.001)
        return "done"

    results = [await call_once(Bus([timeout]), call, slow) for call in (ModelCall(), RATE)]
    assert [result.error is not None for result in results] == cut


async def test_the_callers_own_cancellation_is_not_taken_for_a_timeout():
    with anyio.move_on_after(SOON) as scope:
        await call_once(Bus([Timeout(60)]), RATE, Flaky(HANG))
    assert scope.cancelled_caught


async def test_after_retry_it_limits_each_attempt():
    tool = Flaky(HANG, HANG, 1.1)
    bus = Bus([Retry(tools=["get_rate"], backoff=0), Timeout(SOON)])
    assert ((await call_once(bus, RATE, tool)).value, tool.calls) == (1.1, 3)


@pytest.mark.parametrize(("outcome", "backoff"), [(HANG, 0), (ConnectionError(), 60)])
async def test_before_retry_it_limits_all_attempts_and_the_waits_between(outcome, backoff):
    tool = Flaky(outcome, 1.1)
    bus = Bus([Timeout(SOON), Retry(tools=["get_rate"], backoff=backoff)])
    result = await call_once(bus, RATE, tool)
    assert isinstance(result.error, TimeoutError)
    assert tool.calls == 1


async def test_a_blocking_tool_is_never_started_beside_itself():
    let_go, ledger = threading.Event(), Ledger()
    ledger.reserves_for = (ToolCall,)
    guards = [Retry(tools=["get_rate"], backoff=0), Timeout(tool=0.2), ledger]
    try:
        script = [RATE, RATE, "Sorry."]
        seen = await converse(guards, "Go", script, tools={"get_rate": let_go.wait})
    finally:
        let_go.set()
    assert (len(seen.ran), ledger.statuses) == (1, ["unknown"])
    assert [result.value["error"]["code"] for result in seen.results] == ["outcome_unknown"] * 2


@pytest.mark.parametrize(
    "options", [{}, {"seconds": 0}, {"seconds": "30"}, {"model": -1}, {"tool": float("nan")}]
)
def test_a_missing_or_wrong_limit_is_refused(options):
    with pytest.raises(ConfigError):
        Timeout(**options)


def test_it_describes_its_settings():
    assert Timeout(30, tool=5).describe_settings() == {"model": 30, "tool": 5}
    assert Timeout(model=60).describe_settings() == {"model": 60, "tool": None}
