import anyio
import pytest

from guardbus import Bus, ConfigError, Fail, Failure, GuardFailed, Ok, ToolCall, ToolResult, guard
from guardbus.testing import check, converse
from guardbus_guards import Retry, SafeErrors

from .calls import HANG, Flaky, call_once

pytestmark = pytest.mark.anyio

QUERY = ToolCall("query")
LEAK = RuntimeError("cannot log in with password hunter2")
GENERIC = {"code": "tool_error", "message": "The tool failed with RuntimeError.", "transient": None}


@pytest.mark.parametrize("stream", [False, True])
async def test_only_the_application_gets_the_exception(stream):
    @guard
    def application(failure: Failure, run):
        run.emit(failure.error)

    @guard
    def earlier(result: ToolResult, run):
        run.emit(result.texts())

    guards, tools = [earlier, SafeErrors(), application], {"query": Flaky(LEAK)}
    seen = await converse(guards, "Go", [QUERY, "Sorry."], tools=tools, stream=stream)
    assert seen.results[0].value == {"error": GENERIC}
    texts_checked, reported = seen.notices
    assert seen.results[0].error is reported is LEAK
    assert "hunter2" not in str([texts_checked, [each.texts() for each in seen.history]])


@pytest.mark.parametrize("value", [None, "", 0, "text", {"error": "mine"}, [1], object()])
async def test_a_value_passes_unchanged_with_or_without_ok(value):
    for returned in (value, Ok(value)):
        result = await call_once(Bus([SafeErrors()]), QUERY, Flaky(returned))
        assert (result.value is value, result.error) == (True, None)


@pytest.mark.parametrize("transient", [True, False, None])
async def test_a_returned_fail_is_structured_and_hides_its_exception(transient):
    async def query(call):
        return Fail("No row.", code="none", suggestion="Ask.", exception=LEAK, transient=transient)

    result = await call_once(Bus([SafeErrors()]), QUERY, query)
    error = {"code": "none", "message": "No row.", "transient": transient, "suggestion": "Ask."}
    assert (result.value, result.error.exception) == ({"error": error}, LEAK)


@pytest.mark.parametrize(
    ("told", "code"), [("Down.", "tool_error"), (Fail("Down.", code="db"), "db")]
)
async def test_a_formatter_chooses_what_the_model_reads(told, code):
    bus = Bus([SafeErrors(formatter={LEAK: told}.get)])
    result = await call_once(bus, QUERY, Flaky(LEAK))
    assert result.value == {"error": {"code": code, "message": "Down.", "transient": None}}


@pytest.mark.parametrize("formatter", [lambda error: None, lambda error: {}[str(error)]])
async def test_a_broken_formatter_stops_the_run_without_the_message(formatter):
    with pytest.raises(GuardFailed, match="SafeErrors") as failed:
        await call_once(Bus([SafeErrors(formatter=formatter)]), QUERY, Flaky(LEAK))
    assert "hunter2" not in f"{failed.value} {failed.value.__cause__}"


@pytest.mark.parametrize("formatter", ["text", anyio.sleep])
def test_a_formatter_must_be_a_plain_function(formatter):
    with pytest.raises(ConfigError, match="formatter"):
        SafeErrors(formatter=formatter)


async def test_a_result_that_is_only_checked_is_made_safe_too():
    checked = await check(SafeErrors(), ToolResult(QUERY, error=LEAK))
    assert checked.event.value == {"error": GENERIC}


@pytest.mark.parametrize("order", [1, -1])
async def test_retry_still_sees_the_original_exception(order):
    bus = Bus([SafeErrors(), Retry(tools=["query"], backoff=0)][::order])
    assert (await call_once(bus, QUERY, Flaky(ConnectionError(), "rows"))).value == "rows"


async def test_cancellation_propagates():
    with anyio.move_on_after(0.01) as scope:
        await call_once(Bus([SafeErrors()]), QUERY, Flaky(HANG))
    assert scope.cancelled_caught
