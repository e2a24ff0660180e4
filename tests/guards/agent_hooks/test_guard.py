"""Without a framework, on asyncio and on trio."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import anyio
import pandas as pd
import pytest
from agent_hooks import ALLOW, HostRegistry, HostSurface, InterceptionEmitter, Verdict

from guardbus import (
    Bus,
    Denied,
    Deny,
    Guard,
    GuardFailed,
    Input,
    Message,
    ModelCall,
    ModelResult,
    Output,
    ToolCall,
    ToolReply,
    ToolResult,
)
from guardbus.testing import converse
from guardbus_contract.leaks import holds
from guardbus_guards import AgentHooks

from .support import SECRET, At, RefundLimit, points, redact, refund_desk, transform

pytestmark = pytest.mark.anyio

REFUND = [ToolCall("issue_refund", {"amount": 840}), "Done."]


async def checked(event, *interceptors):
    async with Bus([AgentHooks(interceptors)]).run() as run:
        return await run.check(event)


def crash(context):
    raise ValueError(SECRET)


async def echo(call):
    return dict(call.args)


async def test_a_hand_written_loop_gives_all_eight_points_in_order():
    async def model(call):
        return ModelResult(call, "Done.") if call.iteration else ModelResult(call, "", [refund])

    records, refund = [], ToolCall("issue_refund", {"amount": 100})
    async with Bus([AgentHooks([RefundLimit()], record_sink=records.append)]).run() as run:
        prompt = await run.check(Input("Refund me."))
        await run.call(ModelCall(prompt.messages), model)
        await run.call(refund, echo)
        await run.call(ModelCall(prompt.messages), model)

    model_call = ["pre_model_call", "post_model_call"]
    assert points(records) == [
        *["agent_startup", "input", *model_call, "pre_tool_call", "post_tool_call"],
        *[*model_call, "output", "agent_shutdown"],
    ]


async def test_an_async_interceptor_that_answers_with_a_dict_is_obeyed():
    class Remote:
        async def intercept(self, context):
            await anyio.sleep(0.001)
            denies = context["interception_point"] == "output"
            return {"decision": "deny", "reason": "remote"} if denies else {"decision": "allow"}

    with pytest.raises(Denied, match="remote"):
        await checked(Output("Hello."), Remote())


async def test_the_time_limit_of_the_guard_cuts_an_interceptor_off():
    tool, paid = refund_desk()
    guard = AgentHooks([At("pre_tool_call", lambda _: anyio.sleep_forever())]).using(timeout=0.2)

    await converse([guard], "Refund me.", REFUND, tools=[tool], raises=GuardFailed)

    assert paid == []


async def test_under_trio_an_emitter_with_its_own_clock_denies_async_interceptors(anyio_backend):
    class Soon:
        """Awaitable, but no coroutine, which the SDK would leave behind unawaited."""

        def __await__(self):
            return ALLOW
            yield

    def bus(**options):
        return Bus([AgentHooks(InterceptionEmitter(**options).register(At("input", soon)))])

    def soon(context):
        return Soon()

    assert (await converse(bus(timeout=None), "Hi.", ["Hello."])).text == "Hello."
    if anyio_backend == "trio":
        seen = await converse(bus(), "Hi.", ["Hello."])
        assert seen.denial.code == "host_error:interceptor_failed"


@pytest.mark.parametrize(
    ("answer", "code"), [(crash, "interceptor_failed"), ({"decision": SECRET}, "verdict_invalid")]
)
async def test_a_broken_interceptor_denies_without_quoting_anything(answer, code):
    records, (tool, paid) = [], refund_desk()
    bus = Bus([AgentHooks([At("pre_tool_call", answer)])], observers=[records.append])

    seen = await converse(bus, "Refund me.", REFUND, tools=[tool])

    assert (paid, seen.text) == ([], "Done.")
    assert seen.results[0].value["error"]["code"] == f"host_error:{code}"
    assert not holds((records, seen.results[0].value), SECRET)


@pytest.mark.parametrize(
    ("earlier", "expected"), [(ALLOW, [840]), (transform("$target.amount", 1), [])]
)
async def test_fail_open_skips_a_crash_unless_an_objection_would_be_lost(earlier, expected):
    tool, paid = refund_desk()
    guard = AgentHooks([At("pre_tool_call", earlier), At("pre_tool_call", crash)])

    await converse([guard.using(fail_open=True)], "Refund me.", REFUND, tools=[tool])

    assert paid == expected


async def test_a_declared_posture_of_terminate_ends_the_run_at_a_fault():
    surface = HostSurface.from_capabilities(
        ["model_calls", "tool_calls", "host_declaration"], "terminate"
    )
    registry = HostRegistry(surface).kind("test.crash", lambda *_: At("pre_tool_call", crash))
    document = {
        "declaration": "agent-hooks-declaration/1.0",
        "configuration": {"posture": {"tool_seam_host_error": "terminate"}},
        "bindings": [{"id": "crash", "kind": "test.crash"}],
    }
    guard = AgentHooks(InterceptionEmitter.from_declaration_value(document, registry))

    seen = await converse([guard], "Refund me.", REFUND, tools=[refund_desk()[0]])

    assert (seen.denial.code, len(seen.requests)) == ("host_error:interceptor_failed", 1)


@pytest.mark.parametrize(("shadow", "hop_verdict"), [(False, "flag"), (True, "deny")])
async def test_evaluating_only_records_verdicts_and_applies_none(shadow, hop_verdict):
    own, records, (tool, paid) = [], [], refund_desk()
    guard = AgentHooks(
        [RefundLimit(), At("input", redact)],
        record_sink=own.append,
        mode=None if shadow else "evaluate_only",
    )
    bus = Bus([guard.using(shadow=shadow)], observers=[records.append])

    seen = await converse(bus, SECRET, REFUND, tools=[tool])

    assert (paid, seen.requests[0].text) == ([840], SECRET)
    assert {record.mode.value for record in own} == {"evaluate_only"}
    hops = [(hop.verdict, hop.code) for record in records for hop in record.hops if hop.code]
    assert hops == [("flag", "changed"), (hop_verdict, "refund_over_limit")]


async def test_a_warning_is_a_flag_that_names_the_interceptor_s_reason():
    records = []
    guard = AgentHooks([At("output", Verdict.warn(reason="curt"))])

    seen = await converse(Bus([guard], observers=[records.append]), "Hi.", ["No."])

    assert seen.text == "No."
    assert [(r.hook, r.code) for r in records if r.verdict == "flag"] == [("on_output", "curt")]


async def test_a_deny_says_which_interceptor_and_record_it_came_from():
    guard = AgentHooks({"first": At(), "limit": At("input", Verdict.deny(reason="no"))})

    seen = await converse([guard], "Hi.", [])

    assert seen.denial.details == {"interceptor": "limit", "sequence": 1}


async def test_arguments_are_shown_as_json_and_keep_their_types_through_a_transform():
    @dataclass
    class Line:
        sku: str

    args = {"amount": Decimal("9.50"), "on": date(2026, 1, 2), "lines": [Line("a")], "rush": 1}
    interceptor = At("pre_tool_call", transform("$target.rush", True))

    call = await checked(ToolCall("order", args), interceptor)

    shown = {"amount": 9.5, "on": "2026-01-02", "lines": [{"sku": "a"}], "rush": 1}
    assert interceptor.saw("pre_tool_call")[0]["target"] == shown
    assert call.args["rush"] is True
    assert [(name, type(value)) for name, value in call.args.items()][:2] == [
        ("amount", Decimal),
        ("on", date),
    ]
    assert call.args["lines"] == [Line("a")]


@pytest.mark.parametrize("value", [float("nan"), 2**60, "\ud800"], ids=ascii)
async def test_a_value_that_the_contract_cannot_carry_is_denied(value):
    with pytest.raises(Denied, match="context_invalid"):
        await checked(ToolCall("pay", {"amount": value}), At())


@pytest.mark.parametrize(
    ("event", "point", "path", "value"),
    [
        (Input("Hi."), "input", "$target.content", ["Hi."]),
        (ModelCall([Message("user", "Hi.")]), "pre_model_call", "$target[0]", "Hi."),
        (ModelCall([Message("user", "Hi.")]), "pre_model_call", "$target[0].content", 7),
        (ModelResult(ModelCall(), "Hi."), "post_model_call", "$target.tool_calls", [{}]),
        (Output("Hi."), "output", "$target.content", {"text": "Hi."}),
    ],
)
async def test_a_transform_of_the_wrong_shape_stops_the_run(event, point, path, value):
    with pytest.raises(GuardFailed, match="transform cannot be applied"):
        await checked(event, At(point, transform(path, value)))


async def test_a_transform_can_add_a_message_and_change_one_result_of_several():
    def edit(context):
        *start, first, second = context["target"]
        note = {"role": "system", "content": "Be careful."}
        return transform("$target", [*start, first, {**second, "content": "B"}, note])

    calls = [ToolCall("get", id="1"), ToolCall("get", id="2")]
    messages = [
        Message("assistant", tool_calls=calls),
        Message("tool", tool_replies=[ToolReply("1", "a"), ToolReply("2", "b")]),
    ]

    call = await checked(ModelCall(messages, instructions="Help."), At("pre_model_call", edit))

    assert call.instructions == "Help."
    assert call.messages[0] is messages[0]
    assert call.messages[1:] == (
        Message("tool", tool_replies=[ToolReply("1", "a"), ToolReply("2", "B")]),
        Message("system", "Be careful."),
    )


async def test_the_error_of_a_tool_does_not_come_back_when_its_text_is_nulled():
    nulled = {"decision": "transform", "transform": {"path": "$target", "value": None}}
    result = ToolResult(ToolCall("get"), error=ValueError(SECRET))

    # The SDK refuses it. Were it applied, a value of None would stand for the error itself.
    with pytest.raises(Denied, match="verdict_invalid"):
        await checked(result, At("post_tool_call", nulled))


async def test_calls_without_an_id_get_one_that_pairs_them_with_their_results():
    async def slow(call):
        await anyio.sleep(0.001)
        return call.args["n"]

    watcher = At()
    async with Bus([AgentHooks([watcher])]).run() as run, anyio.create_task_group() as tasks:
        for n in range(3):
            tasks.start_soon(run.call, ToolCall("get", {"n": n}), slow)

    before = {c["tool_call"]["id"]: c["target"]["n"] for c in watcher.saw("pre_tool_call")}
    after = {c["tool_call"]["id"]: c["target"] for c in watcher.saw("post_tool_call")}
    assert len(before) == 3
    assert before == after


async def test_concurrent_runs_are_separate_sessions():
    records = []
    bus = Bus([AgentHooks([At()], record_sink=records.append)])

    async def one_run():
        async with bus.run(session="shared") as run:
            await anyio.sleep(0)
            await run.check(Input("Hi."))

    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(one_run)

    ids = {record.session_id for record in records}
    assert [[r.sequence for r in records if r.session_id == each] for each in ids] == [
        [0, 1, 2]
    ] * 3


async def test_a_cancelled_run_still_shuts_down():
    watcher = At()

    with anyio.CancelScope() as scope:
        async with Bus([AgentHooks([watcher])]).run():
            scope.cancel()
            await anyio.sleep_forever()

    assert watcher.contexts[-1]["summary"] == {"reason": "cancelled"}


async def test_there_is_no_shutdown_without_a_startup():
    class Closed(Guard):
        def on_start(self, run):
            return Deny("closed")

    watcher = At()

    seen = await converse([Closed(), AgentHooks([watcher])], "Hi.", [])

    assert (seen.denial.code, watcher.contexts) == ("closed", [])


async def test_an_incremental_stream_adds_up_to_the_reply():
    watcher = At()

    seen = await converse([AgentHooks([watcher], incremental=True)], "Hi.", ["a b c"], stream=True)

    assert seen.chunks == ["a ", "b ", "c"]
    assert [c["target"]["content"] for c in watcher.saw("post_model_call")] == [
        "a ",
        "a b ",
        "a b c",
    ]


@pytest.mark.parametrize("name", ["reasoning", "extras", "references"])
async def test_the_strings_beside_a_text_are_shown_and_can_be_transformed_for_the_model(name):
    messages = [Message("user", "Hi.", **{name: [SECRET, "other"]})]
    watcher = At("pre_model_call", redact)

    await checked(Input(messages), watcher)
    call = await checked(ModelCall(messages), watcher)

    assert watcher.saw("input")[0]["extensions"]["guardbus"][name] == [SECRET, "other"]
    assert call.texts() == ["Hi.", "[gone]", "other"]


async def test_an_object_is_shown_as_its_strings_and_keeps_its_type_through_a_transform():
    class Customer:
        def __init__(self):
            self.name, self.password, self.me = "Ann", SECRET, self

    table = pd.DataFrame({"note": ["none"] * 50 + [SECRET] + ["none"] * 49})
    watcher = At("post_tool_call", redact)

    result = await checked(ToolResult(ToolCall("find"), [Customer(), table]), watcher)

    assert watcher.saw("post_tool_call")[0]["target"] == [["Ann", SECRET], ["none", SECRET]]
    customer, table = result.value
    assert (customer.me.password, table.shape, table.note[50]) == ("[gone]", (100, 1), "[gone]")
