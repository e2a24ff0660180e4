import gc
import re
import subprocess
import sys
from dataclasses import dataclass, replace

import anyio
import pytest

from guardbus import (
    Ask,
    Bus,
    ConfigError,
    Deny,
    Flag,
    Guard,
    GuardFailed,
    HoldBack,
    Input,
    ModelCall,
    ModelResult,
    Output,
    PassThrough,
    Rewrite,
    ToolCall,
    Usage,
    guard,
)
from guardbus.testing import assert_fired, check, converse, every_chunking

on_both_backends = pytest.mark.anyio
both_ways = pytest.mark.parametrize("stream", [False, True])


@guard
def no_deletes(call: ToolCall, run):
    if call.name == "delete":
        return Deny("forbidden", "Staff only.")


def hiding(gate):
    @guard(gate=lambda run: gate())
    def hide(output: Output, run):
        return Rewrite(output.map_text(lambda text: text.replace("ORCHID", "***")))

    return hide


def blocking(gate):
    @guard(gate=lambda run: gate())
    def block(output: Output, run):
        if "ORCHID" in output.text:
            return Deny("secret", "Withheld.")

    return block


class ChunkByChunk:
    """The usual mistake: it misses a word that is cut in two."""

    def feed(self, text):
        return text.replace("ORCHID", "***")


hide = hiding(lambda: HoldBack("ORCHID", replace="***"))
block = blocking(lambda: HoldBack("ORCHID"))


def delete():
    return "deleted"


async def add(a, b):
    return {"sum": a + b}


class TestCheck:
    def test_a_plain_test_gets_the_result_at_once(self):
        checked = check(no_deletes, ToolCall("delete"))
        assert (checked.verdict, checked.code) == ("deny", "forbidden")
        assert checked.denial == Deny("forbidden", "Staff only.")

    @on_both_backends
    async def test_an_async_test_awaits_it_on_its_own_loop(self):
        ready = anyio.Event()

        @guard
        async def waits(event: Input, run):
            ready.set()
            await anyio.sleep(0)
            return Flag("seen")

        checked = await check(waits, Input("Hi"))
        assert (checked.verdict, checked.code, checked.denial) == ("flag", "seen", None)
        assert ready.is_set()

    @on_both_backends
    async def test_a_forgotten_await_cannot_pass(self):
        with pytest.raises(ConfigError, match="await"):
            _ = check(no_deletes, ToolCall("delete")).verdict
        with pytest.raises(ConfigError, match="await"):
            bool(check(no_deletes, ToolCall("delete")))
        with pytest.warns(RuntimeWarning, match="never awaited"):  # noqa: PT031
            every_chunking(hide, "ORCHID")
            gc.collect(0)

    def test_a_bare_result_cannot_be_asserted(self):
        with pytest.raises(TypeError, match="fields"):
            bool(check(no_deletes, ToolCall("delete")))

    def test_an_allowed_event_comes_back_and_a_rewritten_one_changed(self):
        assert check(no_deletes, ToolCall("read")).verdict == "allow"
        checked = check([hide], Output("Plan ORCHID"))
        assert (checked.verdict, checked.event.text) == ("rewrite", "Plan ***")

    @pytest.mark.parametrize("approved", [False, True])
    def test_an_ask_is_reported_with_the_approvers_answer(self, approved):
        @guard
        def asks(call: ToolCall, run):
            return Ask("large")

        async def approver(request):
            return approved

        assert check(asks, ToolCall("pay")).verdict == "ask"
        checked = check(Bus([asks], approver=approver), ToolCall("pay"))
        assert (checked.verdict, checked.code) == ("ask", "large")
        assert (checked.denial is None) is approved

    def test_a_halt_or_a_deny_at_the_start_is_a_deny(self):
        @guard
        def halts(event: Input, run):
            run.halt("enough", "Enough.")

        class Closed(Guard):
            def on_start(self, run):
                return Deny("closed")

        assert check(halts, Input("Hi")).code == "enough"
        assert check([Closed(), no_deletes], ToolCall("read")).code == "closed"

    def test_a_guard_that_breaks_raises(self):
        @guard
        def broken(event: Input, run):
            raise KeyError("x")

        with pytest.raises(GuardFailed, match="broken"):
            check(broken, Input("Hi"))

    @pytest.mark.parametrize(
        ("guards", "event", "fix"),
        [
            (no_deletes, Output("Hi"), "has on_output"),
            (no_deletes, "Hi", "takes an event"),
            (Guard, Output("Hi"), "Pass an instance"),
            (delete, Output("Hi"), "@guard"),
        ],
    )
    def test_a_check_that_could_prove_nothing_is_refused(self, guards, event, fix):
        with pytest.raises(ConfigError, match=fix):
            check(guards, event)

    def test_questions_get_the_scripted_answers_and_then_their_default(self):
        @guard
        async def curious(event: Input, run):
            run.emit(run.tags["user"])
            first, second = await run.ask("One?"), await run.ask("Two?", default="none")
            return Flag(f"{first}-{second}")

        checked = check(curious, Input("Hi"), tags={"user": "u-1"}, answers=["yes"])
        assert (checked.code, checked.notices) == ("yes-none", ["u-1", "One?", "Two?"])

    def test_session_state_lasts_on_a_given_bus_whose_observers_still_hear(self):
        @dataclass(frozen=True)
        class Visits:
            count: int = 0

        @guard
        async def counts(event: Input, run):
            visits = await run.session.update(Visits, lambda v: replace(v, count=v.count + 1))
            return Flag(str(visits.count))

        heard = []
        bus = Bus([counts], store=":memory:", observers=[heard.append])
        assert [check(counts, Input("Hi")).code for _ in range(2)] == ["1", "1"]
        assert [check(bus, Input("Hi"), session=name).code for name in "aab"] == ["1", "2", "1"]
        assert_fired(heard, "on_input", times=3)


class TestConverse:
    @on_both_backends
    @both_ways
    async def test_a_denied_tool_does_not_run_and_its_sibling_does(self, stream):
        calls = [ToolCall("delete"), ToolCall("add", {"a": 1, "b": 2})]
        seen = await converse(
            no_deletes, "Go", [calls, "It is 3."], tools=[delete, add], stream=stream
        )
        assert [call.name for call in seen.ran] == ["add"]
        refused, added = seen.requests[1].messages[-1].tool_replies
        assert ("Staff only." in refused.text, added.text) == (True, '{"sum": 3}')
        assert (seen.text, seen.outcome, seen.denial) == ("It is 3.", "completed", None)
        assert seen.chunks == (["It ", "is ", "3."] if stream else ["It is 3."])
        assert [each.role for each in seen.history] == ["user", "assistant", "tool", "assistant"]

    def test_every_hook_fires_in_the_order_of_a_real_agent(self):
        order = []
        hooks = "on_start on_input on_memory before_model after_model before_batch before_tool"
        hooks += " after_tool on_error after_batch on_output on_end"
        members = {hook: lambda *_, hook=hook: order.append(hook) for hook in hooks.split()}
        everything = type("Everything", (Guard,), members)()
        converse(everything, "Go", [ToolCall("add"), "No."], tools=[add])
        *opening, output, end = hooks.split()
        assert order == [*opening, "before_model", "after_model", output, end]

    @both_ways
    def test_a_rewritten_reply_is_what_is_shown_and_stored(self, stream):
        seen = converse(hide, "Go", [["Plan OR", "CHID is on, at last."]], stream=stream)
        assert "".join(seen.chunks) == seen.history[-1].text == "Plan *** is on, at last."

    def test_a_late_deny_ends_the_stream_and_stores_none_of_the_reply(self):
        seen = converse(block, "Go", ["The name of it is ORCHID, you see."], stream=True)
        assert seen.chunks[0].startswith("Th")
        assert seen.chunks[-1] == seen.text == "Withheld."
        assert [message.text for message in seen.history] == ["Go", "Withheld."]
        assert seen.outcome == "denied"

    def test_a_denied_input_reaches_neither_model_nor_history(self):
        @guard
        def closed(event: Input, run):
            return Deny("closed", "Closed.")

        seen = converse(closed, "Go", [])
        assert (seen.text, seen.requests, seen.history) == ("Closed.", [], [])

    def test_a_later_deny_of_a_model_call_withholds_the_last_results(self):
        @guard
        def once(call: ModelCall, run):
            return Deny("once") if call.iteration else None

        seen = converse(once, "Go", [ToolCall("delete")], tools=[delete])
        assert "result withheld" in seen.history[2].text

    def test_a_second_turn_continues_the_first_with_fresh_call_ids(self):
        script = [ToolCall("delete"), "No."]
        first = converse(no_deletes, "One", script, tools=[delete])
        second = converse(no_deletes, "Two", script, tools=[delete], history=first.history)
        assert list(second.requests[0].messages)[:-1] == first.history
        assert len({call.id for each in second.history for call in each.tool_calls}) == 2

    def test_guards_see_the_model_its_tools_and_its_usage(self):
        @guard
        def tells(result: ModelResult, run):
            call = result.call
            run.emit((call.model, call.instructions, call.tools, result.usage))

        script = [["Hi", Usage(3, 4)]]
        seen = converse(tells, "Go", script, tools={"rm": delete}, model="m", instructions="Be")
        assert seen.notices == [("m", "Be", ("rm",), Usage(3, 4))]

    def test_a_failed_or_unknown_tool_is_reported_to_the_model(self):
        def fails():
            raise ValueError("hunter2")

        seen = converse(
            no_deletes, "Go", [[ToolCall("fails"), ToolCall("no")], "Oh."], tools=[fails]
        )
        assert seen.history[2].text == "Error: hunter2\nError: there is no such tool."

    def test_a_failure_is_raised_unless_it_is_demanded(self):
        @guard
        def broken(call: ToolCall, run):
            raise KeyError("x")

        with pytest.raises(ConnectionError):
            converse(no_deletes, "Go", [ConnectionError()])
        seen = converse(broken, "Go", [ToolCall("delete")], tools=[delete], raises=GuardFailed)
        assert (seen.ran, seen.outcome, seen.error.guard) == ([], "failed", "broken")
        with pytest.raises(AssertionError, match="did not raise"):
            converse(no_deletes, "Go", ["Fine."], raises=GuardFailed)

    @on_both_backends
    async def test_a_script_that_runs_out_fails_the_test(self):
        with pytest.raises(AssertionError, match="no reply for model call 2"):
            await converse(no_deletes, "Go", [ToolCall("delete")], raises=Exception)

    @pytest.mark.parametrize(
        ("replies", "tools"), [("Hi", []), ([7], []), (["Hi"], [lambda: 1]), (["Hi"], delete)]
    )
    def test_a_wrong_script_is_refused(self, replies, tools):
        with pytest.raises(ConfigError):
            converse(no_deletes, "Go", replies, tools=tools)


class TestEveryChunking:
    @on_both_backends
    async def test_a_sound_gate_passes_and_its_finest_stream_is_returned(self):
        seen = await every_chunking(hide, "Plan ORCHID starts on Monday.", never_shows="ORCHID")
        assert seen.text == "Plan *** starts on Monday."
        assert len(seen.chunks) > 5

    def test_a_short_text_is_cut_in_every_possible_way(self):
        streams = []

        class Noting:
            def __init__(self):
                streams.append([])

            def feed(self, text):
                streams[-1].append(text)
                return text

        every_chunking(hiding(Noting), "abcdef")
        assert len({tuple(chunks) for chunks in streams}) == 2**5

    def test_a_gate_that_misses_a_cut_word_fails_with_the_cut(self):
        with pytest.raises(AssertionError, match=re.escape("['Plan O', 'RCHID is on']")):
            every_chunking(hiding(ChunkByChunk), "Plan ORCHID is on")

    @pytest.mark.parametrize("before", [[], [hiding(lambda: HoldBack("ORCHID", replace="***"))]])
    def test_a_gate_that_shows_the_start_of_a_denied_text_fails(self, before):
        def denying(gate):
            @guard(gate=lambda run: gate())
            def no_tulips(output: Output, run):
                return Deny("secret") if "TULIP" in output.text else None

            return [*before, no_tulips]

        text = "ORCHID and TULIP are on"
        seen = every_chunking(denying(lambda: HoldBack("TULIP")), text, never_shows="TULIP")
        assert seen.denial.code == "secret"
        for gate in (PassThrough, lambda: HoldBack("LIP")):
            with pytest.raises(AssertionError, match="before the deny"):
                every_chunking(denying(gate), text, never_shows="TULIP")

    def test_a_secret_that_is_let_through_fails(self):
        with pytest.raises(AssertionError, match="Even unstreamed"):
            every_chunking(hide, "Plan TULIP", never_shows="TULIP")

    @pytest.mark.parametrize(
        ("guards", "text", "secret"),
        [(block, "ORCHID", None), (no_deletes, "Hi", None), (hide, "", None), (hide, "Hi", "x")],
    )
    def test_a_trial_that_could_prove_nothing_is_refused(self, guards, text, secret):
        with pytest.raises(ConfigError):
            every_chunking(guards, text, never_shows=secret)


class TestAssertFired:
    @pytest.fixture
    def seen(self):
        return converse(no_deletes, "Go", [ToolCall("delete"), "No."], tools=[delete])

    def test_it_passes_for_what_happened(self, seen):
        assert_fired(seen, "before_tool", guard="no_deletes", verdict="deny", code="forbidden")
        assert_fired(seen, "after_tool", times=0)

    @pytest.mark.parametrize(
        "wrong", [{"guard": "approver"}, {"verdict": "allow"}, {"code": "other"}, {"times": 2}]
    )
    def test_it_fails_for_what_did_not_and_lists_what_did(self, seen, wrong):
        with pytest.raises(AssertionError, match="before_tool no_deletes deny forbidden"):
            assert_fired(seen, "before_tool", **wrong)

    def test_an_event_that_no_guard_handled_has_not_fired(self, seen):
        with pytest.raises(AssertionError):
            assert_fired(seen, "on_input")

    def test_a_misspelt_hook_is_refused(self, seen):
        with pytest.raises(ConfigError, match="not a hook"):
            assert_fired(seen, "on_tool", times=0)


def test_the_kit_imports_no_guard_framework_or_test_runner():
    code = "import sys, guardbus.testing; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"guardbus_guards", "agent_framework", "pytest"} & set(loaded.stdout.split())
