import anyio
import pytest

from guardbus import Bus, ConfigError, Denied, Deny, Fail, ModelCall, ToolCall, guard
from guardbus.testing import assert_fired, converse
from guardbus_guards import ErrorLimit, Retry, SafeErrors

from .calls import Flaky

pytestmark = pytest.mark.anyio

CALLS = {"+": "works", "x": "raises", "f": "fails", "d": "denied", "?": "absent"}


@guard
def denies(call: ToolCall, run):
    return Deny("no") if call.name == "denied" else None


def play(guards, replies):
    """Each word of `replies` is one reply, and each of its letters a call."""
    tools = {
        "works": Flaky("fine"),
        "raises": Flaky(ConnectionError()),
        "fails": Flaky(Fail("No.")),
        "denied": Flaky("fine"),
    }
    script = [[ToolCall(CALLS[letter]) for letter in reply] for reply in replies.split()]
    return converse([*guards, denies], "Go", [*script, "Done."], tools=tools)


@pytest.mark.parametrize(
    ("replies", "model_calls"),
    [
        ("x x x + +", 3),
        ("x f ? +", 3),
        ("xxx +", 1),
        ("x+ +x x+ +", 3),
        ("x x d x +", 4),
        ("x x d+ x +", 4),
    ],
)
async def test_three_failures_in_a_row_end_the_run(replies, model_calls):
    seen = await play([SafeErrors(), ErrorLimit()], replies)
    assert (seen.denial.code, len(seen.requests)) == ("error_limit", model_calls)
    assert "3 in a row" in seen.text


@pytest.mark.parametrize("replies", ["x x", "x x + x x ++ xx", "d+ d+ d+ d+"])
async def test_a_batch_that_succeeds_starts_the_count_again(replies):
    assert (await play([ErrorLimit()], replies)).text == "Done."


async def test_the_total_is_never_reset():
    seen = await play([ErrorLimit(total=4)], "x + xx + x + +")
    assert len(seen.requests) == 5
    assert "4 in all" in seen.text


async def test_the_last_batch_finishes_and_keeps_its_own_results():
    seen = await play([Retry(), ErrorLimit(1)], "x+")
    assert seen.denial.code == "error_limit"
    assert seen.results[0].value["error"]["code"] == "outcome_unknown"
    assert seen.results[1].value == "fine"


async def test_the_attempts_of_a_retry_are_one_failure():
    seen = await play([Retry(tools=["raises"], backoff=0), ErrorLimit()], "x x")
    assert (len(seen.ran), seen.text) == (6, "Done.")


async def test_it_can_watch_some_tools_only():
    limit = ErrorLimit().using(tools=["raises"])
    assert (await play([limit], "xf xf f f")).text == "Done."
    assert (await play([limit], "x + x + x")).denial.code == "error_limit"


async def test_a_shadow_only_records():
    seen = await play([ErrorLimit().using(shadow=True)], "x x x")
    assert seen.text == "Done."
    assert_fired(seen, "after_batch", verdict="deny", times=1)


async def test_calls_that_follow_no_reply_count_one_by_one():
    error = ValueError()
    tool = Flaky(error, error, "fine", error)
    async with Bus([ErrorLimit()]).run() as run:
        for _ in range(4):
            await run.call(ToolCall("tool"), tool)
        await run.call(ModelCall(), tool)
        for _ in range(2):
            with pytest.raises(Denied, match="error_limit"):
                await run.call(ToolCall("tool"), tool)
    assert tool.calls == 6


async def test_concurrent_runs_count_apart():
    limit, texts = ErrorLimit(), []

    async def one():
        texts.append((await play([Retry(tools=["raises"], backoff=0), limit], "x x")).text)

    async with anyio.create_task_group() as runs:
        for _ in range(10):
            runs.start_soon(one)
    assert texts == ["Done."] * 10


@pytest.mark.parametrize("options", [{"limit": 0}, {"limit": "3"}, {"total": 0}])
def test_a_wrong_option_is_refused_by_name(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        ErrorLimit(**options)
