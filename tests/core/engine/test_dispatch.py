import logging
import pickle
import re
import time
import traceback
from collections import UserDict
from dataclasses import replace

import anyio
import pytest

from guardbus import (
    Ask,
    Bus,
    ConfigError,
    Denied,
    Deny,
    Failure,
    Flag,
    GuardFailed,
    Input,
    ModelCall,
    ModelResult,
    Output,
    Rewrite,
    ToolBatch,
    ToolCall,
    ToolResult,
    Usage,
)
from guardbus_contract.leaks import holds
from guardbus_contract.support import NO, SECRET, allows, crashes, hooked
from tests.core.support import CALL, Tool, call, check

pytestmark = pytest.mark.anyio


def says(verdict, name="hooked", hook="on_output"):
    return hooked(name, **{hook: lambda event, run: verdict})


def appends(mark):
    async def on_output(event, run):
        await anyio.lowlevel.checkpoint()
        return Rewrite(replace(event, text=event.text + mark))

    return hooked(on_output=on_output)


async def test_plain_and_async_guards_rewrite_in_list_order():
    upper = hooked(on_output=lambda event, run: Rewrite(event.map_text(str.upper)))
    assert (await check([appends("a"), upper, appends("b")])).text == "TEXTAb"


async def test_a_plain_hook_may_return_an_awaitable():
    async def later():
        return NO

    with pytest.raises(Denied):
        await check([hooked(on_output=lambda event, run: later())])


async def test_a_deny_names_its_guard_and_hook_and_leaves_the_run_usable():
    guard = hooked("Picky", on_output=lambda event, run: NO if event.text == "bad" else None)
    async with Bus([guard]).run() as run:
        with pytest.raises(Denied, match=r"^Denied by Picky at on_output: not_allowed$") as raised:
            await run.check(Output("bad"))
        assert (await run.check(Output("good"))).text == "good"
    copied = pickle.loads(pickle.dumps(raised.value))
    assert (copied.verdict, copied.guard, copied.hook) == (NO, "Picky", "on_output")


@pytest.mark.parametrize("stop", [lambda *_: replace(NO, halt=True), crashes])
async def test_after_a_halt_or_a_failure_nothing_more_starts(stop):
    tool = Tool()
    async with Bus([hooked(on_output=stop)]).run() as run:
        with pytest.raises((Denied, GuardFailed)) as first:
            await run.check(Output("text"))
        for attempt in (lambda: run.call(CALL, tool), lambda: run.check(Input("hi"))):
            with pytest.raises(first.type):
                await attempt()
    assert tool.calls == []


async def test_a_run_cannot_be_used_after_its_end():
    async with Bus([says(None)]).run() as run:
        pass
    for attempt in (lambda: run.call(CALL, Tool()), lambda: run.check(Output("text"))):
        with pytest.raises(ConfigError, match="has ended"):
            await attempt()


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (False, r"returned False\. Return None or Flag\(...\) or Deny\(...\) or Rewrite"),
        (SECRET, "returned str"),
        (Deny, "returned the class Deny"),
        (Output("text"), "returned Output"),
        (Ask("why"), "returned Ask"),
        (Deny(404), "must be strings"),
        (Deny("code", None), "must be strings"),
        (Flag("code", details=[1]), "must be a mapping"),
        (Rewrite("text"), "str cannot replace Output"),
        (Rewrite(Output("text", final=False)), r"Output\.final cannot change"),
    ],
)
async def test_nonsense_is_a_failure_that_says_what_to_return(answer, reason):
    with pytest.raises(GuardFailed, match=reason) as raised:
        await check([says(answer)])
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("hook", "event", "change"),
    [
        ("before_tool", CALL, {"id": "other"}),
        ("before_model", ModelCall(), {"iteration": 3}),
        ("after_model", ModelResult(ModelCall()), {"usage": Usage()}),
        ("after_tool", ToolResult(CALL), {"call": ToolCall("other")}),
        ("before_batch", ToolBatch([CALL]), {"calls": []}),
        ("on_error", Failure(OSError(), CALL), {}),
    ],
)
async def test_a_rewrite_of_what_is_fixed_is_a_failure(hook, event, change):
    with pytest.raises(GuardFailed):
        await check([says(Rewrite(replace(event, **change)), hook=hook)], event)


async def test_a_failure_keeps_the_type_and_the_place_of_the_error_but_not_its_message():
    with pytest.raises(GuardFailed, match=r"KeyError in crashes, line \d+") as raised:
        await check([hooked(on_output=crashes)])
    report = "".join(traceback.format_exception(raised.value))
    assert isinstance(raised.value.__cause__, KeyError)
    assert "raise KeyError(SECRET)" in report
    assert not holds([raised.value, report], SECRET)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


async def test_an_error_whose_type_needs_fields_is_reported_too():
    with pytest.raises(GuardFailed, match="UnicodeDecodeError"):
        await check([hooked(on_output=lambda event, run: b"\xff".decode())])


async def test_a_guard_can_explain_its_own_failure():
    def explains(event, run):
        raise GuardFailed("the key was refused.")

    with pytest.raises(GuardFailed, match=r"^Guard 'Remote' failed in on_output: the key was"):
        await check([hooked("Remote", on_output=explains)])


async def hangs(event, run):
    await anyio.sleep_forever()


async def hangs_in_its_own_scope(event, run):
    with anyio.move_on_after(60):
        await anyio.sleep_forever()


async def hangs_in_a_task_group(event, run):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(anyio.sleep_forever)


async def is_shielded(event, run):
    with anyio.CancelScope(shield=True):
        await anyio.sleep(0.08)


async def blocks_the_loop(event, run):
    time.sleep(0.08)


def blocks(event, run):
    time.sleep(0.08)


SLOW = [hangs, hangs_in_its_own_scope, hangs_in_a_task_group, is_shielded, blocks_the_loop, blocks]


@pytest.mark.parametrize("slow", SLOW)
async def test_an_overrun_fails_closed_or_is_skipped(slow):
    guard, records = hooked(on_output=slow).using(timeout=0.04), []
    with pytest.raises(GuardFailed, match=r"over 0\.04 s"):
        await check([appends("a"), guard])
    open_chain = [
        guard.using(fail_open=True),
        appends("a"),
        guard.using(fail_open=True),
        appends("b"),
    ]
    assert (await check(open_chain, observers=[records.append])).text == "textab"
    assert [(hop.verdict, hop.code) for hop in records[0].hops[::2]] == [("skipped", "timeout")] * 2


async def test_a_guards_own_timeout_and_scopes_work_as_usual():
    async def patient(event, run):
        with anyio.move_on_after(0.001) as waiting:
            await anyio.sleep_forever()
        return Flag("gave_up") if waiting.cancelled_caught else NO

    async def instant(event, run):
        return None

    assert await check([hooked(on_output=hook) for hook in (instant, patient, instant, patient)])


async def test_each_guard_has_its_own_time():
    async def slow(event, run):
        await anyio.sleep(0.1)

    chain = [
        hooked(on_output=slow),
        says(Flag("seen")),
        hooked(on_output=allows).using(timeout=0.09),
    ]
    assert await check([chain[0], chain[2], *chain])


async def test_a_late_deny_stands_under_fail_open_and_fails_a_closed_guard():
    late = hooked(on_output=lambda event, run: time.sleep(0.02) or NO).using(timeout=0.01)
    with pytest.raises(Denied):
        await check([late.using(fail_open=True)])
    with pytest.raises(GuardFailed):
        await check([late])


async def test_the_callers_cancellation_is_not_a_guards_failure():
    records = []
    with anyio.move_on_after(0.01) as caller:
        await check([hooked(on_output=hangs).using(fail_open=True)], observers=[records.append])
    assert caller.cancelled_caught
    assert records == []


async def test_a_shadow_is_recorded_and_never_obeyed():
    def misconfigured(event, run):
        raise ConfigError("no tag")

    records = []
    shadows = [says(NO), appends("a"), hooked(on_output=crashes), hooked(on_output=misconfigured)]
    shadows.append(hooked(on_output=lambda event, run: run.halt("stop", "Stop.")))
    async with Bus(
        [s.using(shadow=True) for s in shadows], observers=[records.append]
    ).run() as run:
        assert (await run.check(Output("text"))).text == "text"
        assert run.denial is None
    [record] = records
    assert (record.verdict, record.code) == ("allow", None)
    assert [hop.verdict for hop in record.hops] == ["deny", "rewrite", "failed", "failed", "allow"]
    assert all(hop.shadow for hop in record.hops)


async def test_a_guard_limited_to_some_tools_sees_only_those():
    seen = []

    def note(event, run):
        seen.append(event)

    guard = hooked(before_tool=note, before_batch=note, on_output=note).using(tools=["refund"])
    other = ToolCall("lookup")
    for event in (other, ToolBatch([other]), CALL, ToolBatch([other, CALL]), Output("text")):
        await check([guard], event)
    assert seen == [CALL, ToolBatch([CALL]), Output("text")]


async def test_an_ask_in_a_bare_check_needs_approval_too():
    async def approver(request):
        return request.call == CALL

    asks = says(Ask("large"), hook="before_tool")
    with pytest.raises(Denied, match="large"):
        await check([asks], CALL)
    assert await check([asks], CALL, approver=approver) == CALL


async def test_a_record_has_the_weightiest_verdict_the_ids_and_every_hop():
    records = []
    guards = [
        says(None, "a", "before_tool"),
        says(Flag("odd", details={"n": 2}), "b", "before_tool"),
    ]
    guards += [
        says(Rewrite(CALL, code="same"), "c", "before_tool"),
        says(Flag("odd"), "d", "before_tool"),
    ]
    before = time.time()
    async with Bus(guards, observers=[records.append]).run(session="s-1") as run:
        await run.call(CALL, Tool())
    checked, unhandled = records
    assert checked[:4] == ("before_tool", "rewrite", "same", "c")
    assert (checked.tool, checked.call_id, checked.run_id) == ("refund", "c1", run.id)
    assert (checked.session_id, checked.parent_id) == ("s-1", None)
    assert before <= checked.time <= time.time()
    assert [(hop.name, hop.verdict, hop.details) for hop in checked.hops[:2]] == [
        ("a", "allow", None),
        ("b", "flag", {"n": 2}),
    ]
    assert all(hop.nanoseconds > 0 for hop in checked.hops)
    assert (unhandled.hook, unhandled.verdict, unhandled.hops) == ("after_tool", "allow", ())
    assert str(checked) == "before_tool refund: rewrite [b: flag odd; c: rewrite same; d: flag odd]"


async def test_a_printed_record_cannot_steer_a_terminal():
    records = []
    await check([says(None)], ToolCall("\x1b[2Jx\n"), observers=[records.append])
    assert re.fullmatch(r"[ -~]+", str(records[0]))


async def test_a_broken_observer_is_logged_and_changes_nothing(caplog):
    records = []
    with caplog.at_level(logging.ERROR):
        result = await call([says(None)], Tool(), observers=[lambda record: 1 / 0, records.append])
    assert (result.value, len(records)) == ("paid", 2)
    assert "lost a record" in caplog.text


async def test_an_attribute_that_came_from_content_is_not_named():
    with pytest.raises(GuardFailed, match=r"AttributeError in \S+, line \d+\. Fix it\.$"):
        await check([hooked(on_output=lambda event, run: getattr(run, event.text))], Output(SECRET))


async def test_a_guard_limited_to_other_tools_does_not_hide_those_after_it():
    elsewhere = says(None, hook="before_tool").using(tools=["lookup"])
    with pytest.raises(Denied):
        await check([elsewhere, says(NO, hook="before_tool")], CALL)


async def test_an_awaitable_that_is_no_coroutine_is_awaited_too():
    class Later:
        def __await__(self):
            yield from anyio.lowlevel.checkpoint().__await__()
            return NO

    with pytest.raises(Denied):
        await check([says(Later())])


@pytest.mark.parametrize(
    ("hook", "verdict", "code"), [(lambda *_: NO, "deny", NO.code), (crashes, "failed", "KeyError")]
)
async def test_a_pass_that_ends_early_is_on_the_record(hook, verdict, code):
    records, guard = [], hooked("Last", before_tool=hook)
    with pytest.raises((Denied, GuardFailed)):
        await check([says(None, "First", "before_tool"), guard], CALL, observers=[records.append])
    [record] = records
    assert (*record[:4], record.tool) == ("before_tool", verdict, code, "Last", "refund")
    assert [hop.name for hop in record.hops if hop.nanoseconds > 0] == ["First", "Last"]


async def test_the_hop_of_a_skipped_guard_says_why():
    def explains(event, run):
        raise GuardFailed("the key was refused.")

    records = []
    await check([hooked(on_output=explains).using(fail_open=True)], observers=[records.append])
    assert records[0].hops[0].details == {"reason": "the key was refused."}


async def test_a_wrong_set_up_stops_the_run_as_it_is_even_under_fail_open():
    def misconfigured(event, run):
        raise ConfigError("no tag")

    records, guard = [], hooked(on_output=misconfigured).using(fail_open=True)
    with pytest.raises(ConfigError, match=r"^no tag$"):
        await check([guard], observers=[records.append])
    assert (records[0].verdict, records[0].hops[0].details) == ("failed", {"reason": "no tag"})


async def test_a_failure_names_the_guards_line_and_never_one_of_the_bus():
    def builds(event, run):
        return event.map_text(None)

    with pytest.raises(GuardFailed, match=r"raised TypeError in \S+builds, line"):
        await check([hooked(on_output=builds)])
    with pytest.raises(GuardFailed, match=r"raised TypeError\. Fix"):
        await check([hooked(on_output=divmod)])


async def test_a_new_text_takes_the_reasoning_that_might_quote_the_old_one_with_it():
    guard = hooked(on_output=lambda event, run: Rewrite(replace(event, text="[X]")))
    assert not holds(await check([guard], Output(SECRET, reasoning=[SECRET])), SECRET)


async def test_a_fixed_field_may_be_an_equal_copy():
    rewrite = Rewrite(ToolResult(replace(CALL), "checked"))
    assert (await check([says(rewrite, hook="after_tool")], ToolResult(CALL))).value == "checked"


async def test_only_a_rewrite_may_go_without_a_code():
    with pytest.raises(GuardFailed, match="must be strings"):
        await check([says(Flag(None))])


@pytest.mark.parametrize("hook", ["on_output", "reserve"])
async def test_an_async_hook_that_never_waits_leaves_the_callers_scopes_as_they_were(hook):
    async def instant(event, run):
        return None

    with anyio.move_on_after(0.01) as caller:
        async with Bus([hooked(**{hook: instant})]).run() as run:
            await run.check(Output("text"))
            await run.call(CALL, Tool())
        await anyio.sleep_forever()
    assert caller.cancelled_caught


async def test_async_hooks_that_never_wait_share_one_scope_and_close_it():
    async def instant(event, run):
        return None

    with anyio.move_on_after(0.01) as caller:
        await check([hooked(on_output=instant) for _ in range(3)])
        await anyio.sleep_forever()
    assert caller.cancelled_caught


@pytest.fixture
def an_hour_passes(monkeypatch):
    hours = []
    monkeypatch.setattr(
        "guardbus._engine.dispatch.perf_counter_ns", lambda: len(hours) * 3600 * 10**9
    )
    return lambda: hours.append(1)


async def test_a_guard_does_not_pay_for_the_verdict_of_the_one_before(an_hour_passes):
    class Bulky(UserDict):
        def keys(self):
            an_hour_passes()
            return super().keys()

    assert await check([says(Flag("seen", details=Bulky(count=1))), says(None)])


async def test_an_error_that_comes_late_is_not_called_a_timeout(an_hour_passes):
    def late(event, run):
        an_hour_passes()
        raise ConfigError("Pass a key.")

    with pytest.raises(ConfigError, match="Pass a key"):
        await check([hooked(on_output=late)])


async def test_a_broken_shadow_is_recorded_as_failed_even_if_it_fails_open():
    records = []
    guard = hooked(on_output=crashes).using(shadow=True, fail_open=True)
    await check([guard], observers=[records.append])
    assert [(hop.verdict, hop.shadow) for hop in records[0].hops] == [("failed", True)]


async def test_the_code_of_a_rewrite_is_a_string():
    with pytest.raises(GuardFailed, match="must be strings"):
        await check([says(Rewrite(Output("other"), code=5))])


@pytest.mark.parametrize("option", ["fail_open", "shadow"])
async def test_a_guard_that_stops_no_run_is_not_advised_to_fail_open(option):
    def unreachable(event, run):
        raise ConnectionError

    records = []
    await check([hooked(on_output=unreachable).using(**{option: True})], observers=[records.append])
    assert records[0].hops[0].details["reason"].endswith(". Remove the cause.")


async def test_only_a_type_errors_message_can_be_taken_for_pythons_own():
    def quotes(event, run):
        raise ValueError(event.text)

    with pytest.raises(GuardFailed) as raised:
        await check([hooked(on_output=quotes)], Output("'orchid' object is not callable"))
    assert "orchid" not in str(raised.value)
