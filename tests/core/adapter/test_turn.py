import json
from contextlib import aclosing
from dataclasses import replace

import anyio
import pytest

from guardbus import (
    Approval,
    Bus,
    ConfigError,
    Denied,
    Deny,
    GuardFailed,
    HoldBack,
    Input,
    Memory,
    ModelCall,
    ModelResult,
    Rewrite,
    Tool,
    ToolCall,
    ToolResult,
)
from guardbus.adapter import Current, Host, Options, Turn, as_text, require_framework
from guardbus_contract.support import NO, SECRET, allows, blocks_secret, crashes, hooked
from guardbus_guards import Retry, SpendCap, Timeout, Tokens, ToolAmount
from tests.core.support import CALL
from tests.core.support import Tool as Body

pytestmark = pytest.mark.anyio

TOOLS_ONLY = ["on_input", "on_memory", "before_model", "around_model", "after_model", "on_output"]


@pytest.fixture
async def host():
    async def finish(work):
        await work

    async with anyio.create_task_group() as tasks:
        yield Host("toy", lacks=TOOLS_ONLY, spawn=lambda work: tasks.start_soon(finish, work))


async def started(guards, host, **options):
    turn = Turn(Options(Bus(guards, store=":memory:"), host=host, **options))
    await turn.start()
    turn.require_tools(["refund"])
    return turn


async def replies(call):
    return ModelResult(call, tool_calls=[CALL])


def test_a_chain_that_needs_a_lacking_hook_is_refused_unless_it_is_listed():
    host = Host("toy", lacks=TOOLS_ONLY)
    shadow = hooked(on_input=allows).using(shadow=True)
    on_tools = SpendCap(5, meter=ToolAmount("refund", "amount"))
    Options(Bus([shadow, on_tools], store=":memory:"), host=host)
    bus = Bus([hooked("Tone", on_output=allows), SpendCap(5, meter=Tokens())], store=":memory:")
    with pytest.raises(ConfigError, match=r"toy cannot .* on_output of Tone; reserve of SpendCap"):
        Options(bus, host=host)
    with pytest.raises(ConfigError, match=r"hooks: reserve of SpendCap\."):
        Options(bus, host=host, unchecked=["on_output"])
    Options(bus, host=host, unchecked=["on_output", "reserve"])
    assert "on_output, reserve, which toy cannot enforce" in bus.explain()


def test_a_misspelt_hook_is_refused():
    bus = Bus([hooked(on_input=allows)])
    for mistake in (
        lambda: Host("toy", lacks=["on_memroy"]),
        lambda: Options(bus, unchecked=["on_memroy"]),
        lambda: Turn(bus).guards_on("on_memroy"),
    ):
        with pytest.raises(ConfigError, match=r"on_memroy.*The hooks are"):
            mistake()


@pytest.mark.parametrize("forgotten", ["start", "check_input", "check_memory", "require_tools"])
async def test_a_forgotten_step_stops_a_declared_turn_only(forgotten):
    async def drive(turn):
        if forgotten != "start":
            await turn.start()
        for step, event in (("check_input", Input("hi")), ("check_memory", Memory())):
            if forgotten != step:
                await turn.check(event)
        if forgotten != "require_tools":
            turn.require_tools(["refund"])
        return await turn.model(ModelCall(), replies)

    bus = Bus([hooked(before_tool=allows)])
    assert (await drive(Turn(bus))).tool_calls == (CALL,)
    turn, body = Turn(Options(bus, host=Host("toy"))), Body()
    with pytest.raises(ConfigError, match=rf"toy did not call turn\.{forgotten}"):
        await drive(turn)
    await turn.tool(CALL, body)
    assert body.calls == []


@pytest.mark.parametrize(
    ("hook", "on_deny", "raised", "outcome"),
    [
        (lambda run: NO, "reply", None, "denied"),
        (lambda run: NO, "raise", Denied, "denied"),
        (crashes, "reply", GuardFailed, "failed"),
        (allows, "reply", None, "completed"),
    ],
)
async def test_the_block_ends_the_run_however_it_stops(hook, on_deny, raised, outcome):
    outcomes, body, error = [], Body(), None
    bus = Bus([hooked(on_start=hook, on_end=lambda outcome, run: outcomes.append(outcome))])
    try:
        async with Turn(Options(bus, on_deny)) as turn:
            await turn.tool(CALL, body)
    except Exception as stop:
        error = type(stop)
    assert (error, outcomes, len(body.calls)) == (raised, [outcome], outcome == "completed")


async def test_a_snapshot_carries_withdrawn_tools_over_any_number_of_pauses():
    bus = Bus([hooked(before_model=lambda call, run: Rewrite(replace(call, tools=[])))])
    turn, body = Turn(bus), Body()
    assert turn.snapshot() is None
    await turn.model(ModelCall(tools=["refund"]), replies)
    for _ in range(2):
        snapshot, turn = json.loads(json.dumps(turn.snapshot())), Turn(bus)
        turn.restore(snapshot)
    assert turn.refuses(CALL)
    assert "tool_withdrawn" in as_text(await turn.tool(CALL, body))
    assert body.calls == []
    await turn.model(ModelCall(), replies)
    assert not turn.refuses(CALL)
    with pytest.raises(ConfigError, match="newer guardbus"):
        turn.restore({"version": 2})


async def test_closing_withholds_only_the_results_that_were_the_tools_own():
    refuses = hooked(
        before_tool=lambda c, run: NO if c.id == "no" else None, before_model=lambda *_: NO
    )
    turn = Turn(Bus([refuses]))
    assert not turn.closing().stored
    await turn.tool(CALL, Body())
    await turn.tool(replace(CALL, id="no"), Body())
    with pytest.raises(Denied):
        await turn.model(ModelCall(), replies)
    closing = turn.closing(["open"], answered=["earlier", "no"])
    codes = {id: json.loads(text)["error"]["code"] for id, text in closing.results.items()}
    assert codes == {"open": "not_run", "earlier": "result_withheld", "c1": "result_withheld"}
    assert (closing.stored, closing.reply, closing.error) == (True, NO.message, None)


def settling(statuses):
    guard = hooked(settle=lambda settlement, run: statuses.append(settlement.status))
    guard.reserves_for = (ToolCall,)
    return guard


async def test_a_call_in_two_steps_is_checked_before_and_after(host):
    halves = lambda call, run: Rewrite(replace(call, args={"amount": 2}))  # noqa: E731
    statuses = []
    turn = await started(
        [hooked(before_tool=halves, after_tool=blocks_secret), settling(statuses)], host
    )
    pending = await turn.begin_tool(CALL)
    assert (pending.result, pending.call.args, statuses) == (None, {"amount": 2}, [])
    assert (await pending.finish(SECRET)).value == NO.to_dict()
    await (await turn.begin_tool(CALL)).abandon()
    await turn.begin_tool(CALL)
    await turn.end()
    assert statuses == ["done", "not_started", "unknown"]


async def test_a_denied_call_has_its_result_at_once(host):
    turn = await started([hooked(before_tool=lambda call, run: NO)], host)
    assert (await turn.begin_tool(CALL)).result.value == NO.to_dict()


async def test_only_a_call_that_the_bus_runs_is_retried(host):
    attempts = []

    async def twice(call, proceed, run):
        result = await proceed(call)
        attempts.append(proceed.repeatable)
        return await proceed(call) if proceed.repeatable else result

    turn, body = await started([hooked(around_tool=twice)], host), Body()
    await (await turn.begin_tool(CALL)).finish(error=OSError())
    await (await turn.begin_tool(CALL)).run(body)
    assert (attempts, len(body.calls)) == ([False, True], 2)


async def test_a_host_that_is_too_slow_gets_the_timeout(host):
    turn = await started([Timeout(tool=0.01)], host)
    pending = await turn.begin_tool(CALL)
    while pending.result is None:
        await anyio.sleep(0.01)
    assert (await pending.finish("late")).error is not None


async def test_a_stream_gives_what_was_sent_and_then_the_error(host):
    async def produce(send):
        send(1)
        await anyio.sleep(0)
        send(2)
        raise OSError

    turn, seen = await started([Retry()], replace(host, lacks=["on_input", "on_memory"])), []
    with pytest.raises(OSError):  # noqa: PT011, PT012
        async for item in turn.stream(produce):
            seen.append(item)
    assert seen == [1, 2]


async def test_closing_a_stream_settles_its_call(host):
    statuses = []
    guard = hooked(settle=lambda settlement, run: statuses.append(settlement.status))
    turn = await started([guard], replace(host, lacks=["on_input", "on_memory"]))

    async def produce(send):
        async def endless(call):
            send("first")
            await anyio.sleep_forever()

        await turn.model(ModelCall(), endless)

    async with aclosing(turn.stream(produce)) as stream:
        assert await anext(stream) == "first"
    assert statuses == ["unknown"]


@pytest.mark.parametrize(
    ("guard", "shown", "rest"),
    [
        (hooked(on_input=allows), ["one", "two"], ["", "", ""]),
        (hooked(on_output=allows, gate=HoldBack("x")), ["on", ""], ["e", "", "two"]),
    ],
)
async def test_later_parts_wait_only_if_replies_are_judged(guard, shown, rest):
    turn, fed = Turn(Bus([guard])), []
    release = turn.release()

    async def invoke(call):
        fed.extend([await release.feed("one", part="a"), await release.feed("two", part="b")])
        return "one\ntwo"

    await turn.model(ModelCall(), invoke, release)
    assert (fed, release.remainder(["one", "", "two"])) == (shown, rest)


async def test_the_current_run_does_not_follow_into_a_tool():
    current, turn = Current(), Turn(Bus([hooked(on_input=allows)]))

    async def looks(call):
        return [current.get()]

    with current.use("mine"):
        assert (current.get(), (await turn.tool(CALL, looks)).value) == ("mine", [None])
    assert current.get() is None


def test_a_context_holds_the_current_run_and_leaves_the_callers_alone():
    current = Current()
    assert (current.context("mine").run(current.get), current.get()) == ("mine", None)


def test_a_guard_can_object_to_a_schema():
    def on_tools(tools):
        if "amount" not in tools[0].parameters["properties"]:
            raise ConfigError("refund has no amount.")

    turn = Turn(Bus([hooked(before_tool=allows, on_tools=on_tools)]))
    turn.require_tools([Tool("refund", "", {"properties": {"amount": {}}})])
    with pytest.raises(ConfigError, match="no amount"):
        turn.require_tools([Tool("refund", "", {"properties": {}})])
    assert turn.stop is not None


async def test_a_resumed_run_can_be_told_the_schema_that_an_edit_must_fit():
    turn, body = Turn(Bus([hooked(before_tool=allows)]), resumed=True), Body()
    turn.describe_tool(Tool(CALL.name, "", {"properties": {"amount": {}}, "required": ["amount"]}))
    result = await turn.tool(CALL, body, resumed=(None, Approval(True, args={})))
    assert (result.error, type(turn.stop)) == (turn.stop, ConfigError)
    assert "'amount' is a required property" in str(turn.stop)


def test_a_framework_that_is_old_or_absent_is_refused():
    require_framework("anyio", "4.9", extra="x")
    with pytest.raises(ConfigError, match=r"anyio 400\.1 or later, but 4\..* its x extra"):
        require_framework("anyio", "400.1", extra="x")
    with pytest.raises(ConfigError, match="not installed"):
        require_framework("guardbus-absent", "1", extra="x")
    with pytest.raises(ConfigError, match="not installed"):
        require_framework("anyio", "1", extra="x", module="guardbus_absent")


@pytest.mark.parametrize(
    ("check", "code"),
    [
        (lambda result, run: Deny("no", "No."), "no"),
        (lambda result, run: 1 / 0, "result_withheld"),
        (allows, None),
    ],
)
async def test_a_result_from_outside_is_checked_and_a_refusal_comes_back_as_a_result(check, code):
    turn = Turn(Bus([hooked(after_tool=check)]))
    result = await turn.check_result(CALL, lambda call: ToolResult(call, "paid"))
    assert (result.value["error"]["code"] == code) if code else (result.value == "paid")
    assert (turn.stop is not None) == (code == "result_withheld")
