import anyio
import pytest

from guardbus import Approval, Ask, Bus, ConfigError, Denied, Deny, Input, ToolCall, guard
from guardbus.adapter import Paused, Turn
from guardbus.testing import check
from guardbus_contract.support import NO, allows, crashes, hooked
from tests.core.support import CALL, Tool, call

BUSY = Deny("busy", "Try again soon.")


def test_the_decorator_takes_every_option_of_using():
    options = {"name": "n", "timeout": 1, "shadow": True, "tools": ["a"], "needs_tags": ["t"]}

    def judge(call: ToolCall, run):
        return None

    assert guard(**options)(judge).guard_options == guard(judge).using(**options).guard_options
    with pytest.raises(ConfigError, match=r"no option tool=.*tools"):
        guard(tool=["a"])


async def hangs(*arguments):
    await anyio.sleep_forever()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("hooks", "cause"),
    [
        ({"before_tool": hangs}, "timeout"),
        ({"reserve": crashes}, "KeyError"),
        ({"around_tool": crashes}, "KeyError"),
    ],
)
async def test_a_guard_that_fails_can_deny_politely(hooks, cause):
    tool, judge = Tool(), hooked(**hooks).using(timeout=0.01, on_failure=BUSY)
    with pytest.raises(Denied) as denied:
        await call([judge], tool)
    verdict = denied.value.verdict
    assert (verdict.message, verdict.details, tool.calls) == (BUSY.message, {"failure": cause}, [])


def test_on_failure_hides_no_wrong_set_up():
    with pytest.raises(ConfigError, match="Choose one"):
        hooked(on_input=allows).using(on_failure=BUSY, fail_open=True)
    needs_a_store = hooked(on_input=lambda event, run: run.store).using(on_failure=BUSY)
    with pytest.raises(ConfigError, match="needs a store"):
        check(Bus([needs_a_store]), Input("hi"))


def test_a_run_without_a_needed_tag_is_refused_as_it_starts():
    limit = hooked("Limit", on_start=lambda run: NO).using(needs_tags=["customer"])
    with pytest.raises(ConfigError, match=r"Limit needs the tag 'customer'.*Sessions and tags"):
        check(limit, Input("hi"))
    assert check(limit, Input("hi"), tags={"customer": "c"}).code == NO.code
    assert check(limit.using(shadow=True), Input("hi")).verdict == "allow"


@pytest.mark.anyio
async def test_the_clock_drives_runs_records_and_the_expiry_of_a_grant():
    now, records, tool = [1000.0], [], Tool()
    asks = hooked(before_tool=lambda call, run: Ask("large"))
    options = {"approver": "pause", "approval_ttl": 60, "observers": [records.append]}
    bus = Bus([asks], store=":memory:", clock=lambda: now[0], **options)
    turn = Turn(bus, can_pause=True)
    with pytest.raises(Paused) as paused:
        await turn.tool(CALL, tool)
    assert (turn.run.now(), bus.now(), records[0].time) == (1000, 1000, 1000)
    now[0] += 61
    result = await Turn(bus).tool(CALL, tool, resumed=(paused.value.request.id, Approval(True)))
    assert (result.value["error"]["code"], tool.calls) == ("approval_expired", [])
    with pytest.raises(ConfigError, match="clock="):
        Bus([asks], clock=1000)
