"""Everyday mistakes, which must not leave a guard silently idle."""

import asyncio
import re
from dataclasses import dataclass, replace

import anyio
import pytest

from guardbus import (
    Bus,
    ConfigError,
    Deny,
    Guard,
    GuardFailed,
    HoldBack,
    Output,
    PassThrough,
    ToolCall,
    ToolResult,
    guard,
)
from guardbus.testing import assert_fired, check, converse, every_chunking
from guardbus_contract.support import NO, SECRET, allows, blocks_secret, crashes, hooked
from tests.core.support import CALL, Tool, call


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("on_tool_call", "before_tool"),
        ("on_tool_result", "after_tool"),
        ("before_llm", "before_model"),
        ("on_reply", "on_output"),
        ("on_user_message", "on_input"),
        ("after_run", "on_end"),
        ("befor_batch", "before_batch"),
        ("pre_tool", "before_tool"),
        ("post_model_call", "after_model"),
        ("around_call", "around_tool"),
    ],
)
def test_a_name_from_another_library_gets_a_hint(written, meant):
    with pytest.raises(ConfigError, match=f"Did you mean {meant}"):
        Bus([hooked(on_input=allows, **{written: allows})])


def test_a_decorated_function_inside_a_class_is_refused():
    class Mixed(Guard):
        def on_input(self, event, run):
            pass

        @guard
        def no_deletes(call: ToolCall, run):
            pass

    with pytest.raises(ConfigError, match=r"Mixed\.no_deletes would never be called"):
        Bus([Mixed()])


def test_a_method_that_serves_as_several_hooks_may_have_any_name():
    class Both(Guard):
        def on_any(self, event, run):
            pass

        on_input = on_output = on_any

    assert "on_output     Both" in Bus([Both()]).explain()


def test_calling_a_guard_or_a_bus_says_what_to_do_instead():
    for mistaken in (hooked(on_input=allows), Bus([hooked(on_input=allows)])):
        with pytest.raises(ConfigError, match="adapter"):
            mistaken(ToolCall("refund"), None)


def test_a_name_that_suggests_no_hook_gets_the_list():
    with pytest.raises(ConfigError, match="The hooks are: on_start, on_input"):
        Bus([hooked(on_input=allows, on_tuesday=allows)])


def test_parameters_in_the_wrong_order_are_refused():
    with pytest.raises(ConfigError, match=r"must take \(event, run\)"):
        Bus([hooked(before_tool=lambda run, call: None)])


@pytest.mark.parametrize("annotation", [ToolCall, "guardbus.ToolCall", ToolCall | Output])
def test_a_hook_that_is_annotated_for_another_is_refused(annotation):
    def late(call: annotation, run):
        return NO

    with pytest.raises(ConfigError, match="ToolResult, but is annotated for before_tool"):
        Bus([hooked(after_tool=late)])


def test_the_decorator_on_a_method_says_so():
    with pytest.raises(ConfigError, match="is a method"):
        guard(lambda self, call, run: None)


@pytest.mark.parametrize("options", [{"observers": [Tool]}, {"approver": lambda: True}])
def test_an_observer_or_approver_that_could_not_be_called_is_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options)).rstrip("s")):
        Bus([hooked(on_input=allows)], **options)


def test_a_bus_takes_no_later_settings():
    with pytest.raises(AttributeError):
        Bus([hooked(on_input=allows)]).approver = "pause"


@dataclass(frozen=True)
class Count:
    value: int = 0


def believes_the_question(call, run):
    return None if run.ask("Pay?", default=False) else NO


def compares_the_question(call, run):
    return NO if run.ask("Pay?", default="no") == "no" else None


def drops_the_update(call, run):
    run.session.update(Count, lambda count: Count(count.value + 1))


@pytest.mark.anyio
@pytest.mark.parametrize(
    "mistake", [believes_the_question, compares_the_question, drops_the_update]
)
async def test_a_forgotten_await_stops_the_run_unless_the_guard_is_a_shadow(mistake):
    tool, forgetful = Tool(), hooked(before_tool=mistake)
    with pytest.raises(ConfigError, match=r"run\..* was not awaited"):
        async with Bus([forgetful], store=":memory:").run(session="s") as run:
            await run.call(CALL, tool)
    assert tool.calls == []
    async with Bus([forgetful.using(shadow=True)], store=":memory:").run(session="s") as run:
        assert (await run.call(CALL, tool)).value == "paid"


@pytest.mark.anyio
async def test_state_can_be_awaited_in_a_task_of_its_own(anyio_backend):
    async with Bus([hooked(on_input=allows)], store=":memory:").run(session="s") as run:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run.session.update, Count, lambda count: Count(7))
        if anyio_backend == "asyncio":
            cancelled = asyncio.create_task(run.ask("Pay?"))
            cancelled.cancel()
            await asyncio.wait([cancelled])
            del cancelled
        assert await run.session.get(Count) == Count(7)
        assert (await run.call(CALL, Tool())).value == "paid"


def test_a_shadow_puts_no_question_to_the_user():
    async def asks(call, run):
        return None if await run.ask("Pay?", default=False) else NO

    checked = check(hooked(before_tool=asks).using(shadow=True), CALL, answers=[True])
    assert (checked.notices, checked.records[-1].hops[0].verdict) == ([], "deny")


def test_explain_says_when_nobody_hears_the_shadows():
    shadow = hooked(on_input=allows).using(shadow=True)
    assert "verdicts are lost" in Bus([shadow]).explain()
    assert "verdicts are lost" not in Bus([shadow], observers=[print]).explain()


def test_a_gate_that_is_used_twice_never_shows_the_first_reply():
    shared = HoldBack(SECRET)
    bus = Bus([hooked(on_output=blocks_secret, gate=lambda run: shared)])
    converse(bus, "hi", ["Your PIN is 4821"], stream=True)
    with pytest.warns(RuntimeWarning, match="has been used"):
        seen = converse(bus, "hi", ["Hello to you too, and more"], stream=True)
    assert seen.chunks == ["Hello to you too, and more"]


@pytest.mark.parametrize("pattern", [SECRET, re.compile(r"PLAN-[A-Z]{3,6}")])
def test_a_ready_gate_can_stand_for_the_hook(pattern):
    class Classy(Guard):
        gate = HoldBack(pattern)

        def on_output(self, event, run):
            return blocks_secret(event, run)

    @guard(gate=HoldBack(pattern))
    def plain(output: Output, run):
        return blocks_secret(output, run)

    idle = hooked(after_model=allows, gate=PassThrough())
    seen = every_chunking([Classy(), plain, idle], f"{'so ' * 12}{SECRET}.", never_shows=SECRET)
    assert seen.chunks[:2] == ["s", "o"]


@pytest.mark.anyio
async def test_a_check_alone_warns_that_it_passes_by_a_cap():
    cap = hooked("cap", reserve=lambda attempt, run: NO, named_tools=lambda: ["refund"])
    async with Bus([cap]).run() as run:
        await run.check(ToolCall("lookup"))
        with pytest.warns(RuntimeWarning, match=r"cap does not see .* run\.call"):
            await run.check(CALL)


def test_a_result_is_text_under_test_as_in_a_framework_and_data_parses_it():
    seen = []
    looks = hooked(after_tool=lambda result, run: seen.append((result.value, result.data)))
    converse(looks, "hi", [ToolCall("find"), "Done."], tools={"find": lambda: {"pin": 1}})
    assert seen == [('{"pin": 1}', {"pin": 1})]
    values = [{"pin": 1}, "[not json", "7", None]
    assert [ToolResult(CALL, value).data for value in values] == values


def raises_a_verdict(call, run):
    raise NO


def changes_in_place(call, run):
    call.args["amount"] = 1


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("bug", "told"),
    [
        (lambda call, run: Deny(), "missing 1 required positional argument: 'code'"),
        (lambda call, run: replace(call, text=""), r"TypeError in <lambda>, line \d+"),
        (raises_a_verdict, "must derive from BaseException"),
        (changes_in_place, "cannot be changed in place"),
        (lambda call, run: Deny(**{call.args["note"]: 1}), r"TypeError in .*, line \d+\. Fix"),
        (lambda call, run: {}[call.args["note"]], r"KeyError in .*, line \d+\. Fix"),
    ],
)
async def test_a_bug_is_described_as_far_as_no_content_is_quoted(bug, told):
    with pytest.raises(GuardFailed, match=told) as raised:
        await call([hooked(before_tool=bug)], Tool(), ToolCall("refund", {"note": "hunter2"}))
    assert not re.search("hunter2|fail_open", f"{raised.value} {raised.value.__cause__}")


def test_only_an_outage_suggests_failing_open():
    def unreachable(call, run):
        raise ConnectionError

    with pytest.raises(GuardFailed, match="fail_open"):
        check(hooked(before_tool=unreachable), CALL)


def test_under_test_an_exception_keeps_its_message():
    with pytest.raises(GuardFailed) as raised:
        check(hooked(before_tool=crashes), CALL)
    assert raised.value.__cause__.args == (SECRET,)


def test_a_misspelt_guard_cannot_be_asserted_not_to_have_fired():
    checked = check(hooked("large", before_tool=allows), CALL)
    with pytest.raises(ConfigError, match="These are: large"):
        assert_fired(checked, "before_tool", guard="lrage", times=0)
