import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal

import anyio
import pydantic
import pytest

from guardbus import (
    Bus,
    ConfigError,
    Denied,
    Deny,
    GuardFailed,
    Input,
    Memory,
    Message,
    ModelCall,
    ModelResult,
    Output,
    Rewrite,
    Tool,
    ToolCall,
    ToolReply,
    ToolResult,
    guard,
)
from guardbus_contract.shapes import ADDRESS, Sample
from guardbus_guards.aiceberg import _sessions

from .support import all_closed_once, ask, pairs, returning

pytestmark = pytest.mark.anyio

WEATHER = ToolCall("weather", {"city": "Zürich"}, "c-1")
WEATHER_JSON = {"tool_name": "weather", "tool_args": {"city": "Zürich"}, "tool_call_id": "c-1"}
HISTORY = [
    Message("user", "hi"),
    Message("assistant", "Looking.", tool_calls=[WEATHER]),
    Message("tool", tool_replies=[ToolReply("c-1", "rain")]),
]
REQUEST = ModelCall(HISTORY, instructions="Be brief.", tools=[Tool("weather", "Gives the sky.")])


async def whole_turn(guard, **run_options):
    async with Bus([guard]).run(**run_options) as run:
        await run.check(Input("Weather?"))
        await run.check(Memory(HISTORY))
        delegation = ToolCall("expert", {"task": "check"}, "c-2", delegates=True)
        await run.call(REQUEST, returning(ModelResult(REQUEST, "", [WEATHER, delegation])))
        await run.call(WEATHER, returning({"sky": "clear"}))
        await run.call(delegation, returning("checked"))
        await run.call(REQUEST, returning("Clear."))


async def test_each_event_of_a_turn_is_opened_and_then_closed_once(standin, aiceberg):
    await whole_turn(aiceberg(), session="s-1", tags={"user_id": "u-1"})

    user, memory, planning, tool, delegation, answering = standin.events
    assert all_closed_once(standin)
    assert len(standin.requests) == 12
    assert (user.type, user.input, user.outputs) == ("user_agt", "Weather?", ["Clear."])
    assert memory.type == "agt_mem"
    assert memory.input.startswith("user: hi\nassistant: Looking.\n{")
    assert memory.input.endswith('"c-1"}\ntool: rain')
    assert (planning.type, answering.type, answering.outputs) == ("agt_llm", "agt_llm", ["Clear."])
    assert json.loads(planning.input) == {
        "instructions": "Be brief.",
        "messages": [
            {"role": "user", "content": "hi"},
            {"role": "assistant", "content": "Looking.", "tool_calls": [WEATHER_JSON]},
            {
                "role": "tool",
                "content": "",
                "tool_results": [{"tool_call_id": "c-1", "content": "rain"}],
            },
        ],
        "tools": [{"name": "weather", "description": "Gives the sky."}],
    }
    assert json.loads(planning.outputs[0])["tool_calls"][0] == WEATHER_JSON
    assert (tool.type, json.loads(tool.input)) == ("agt_tool", WEATHER_JSON)
    assert "Zürich" in tool.input
    assert json.loads(tool.outputs[0]) == {"sky": "clear"}
    assert (delegation.type, delegation.outputs) == ("agt_agt", ["checked"])
    for request in standin.requests:
        assert request["forward_to_llm"] is False
        assert (request["session_id"], request["metadata"]) == ("s-1", {"user_id": "u-1"})


@pytest.mark.parametrize(
    ("events", "sent"),
    [
        (["user_agt"], ["user_agt"]),
        (["agt_mem", "agt_llm"], ["agt_mem", "agt_llm", "agt_llm"]),
        (["agt_tool"], ["agt_tool", "agt_tool"]),
        (["agt_agt"], ["agt_agt"]),
    ],
)
async def test_only_the_chosen_event_types_are_sent(standin, aiceberg, events, sent):
    await whole_turn(aiceberg(events=events, profile_id=None, use_case_id="u-1"))
    assert [event.type for event in standin.events] == sent
    assert all_closed_once(standin)


async def test_every_new_message_is_screened_and_not_only_the_last(standin, aiceberg):
    messages = [Message("user", "a"), Message("assistant", "forbidden"), Message("user", "b")]
    with pytest.raises(Denied):
        await ask(aiceberg(), messages)
    assert standin.events[0].input == "a\nassistant: forbidden\nb"


async def test_text_beside_tool_calls_is_screened_while_the_question_stays_open(standin, aiceberg):
    async with Bus([aiceberg()]).run() as run:
        await run.check(Input("Weather?"))
        await run.check(Output("Let me look.", final=False))
        with pytest.raises(Denied):
            await run.check(Output("", final=False, reasoning=["forbidden"]))
        await run.check(Output("Clear."))
    assert [outputs for _, outputs in pairs(standin)] == [
        ["Clear."],
        ["Let me look."],
        ["forbidden"],
    ]


async def test_empty_content_opens_nothing_and_closes_with_a_placeholder(standin, aiceberg):
    async with Bus([aiceberg()]).run() as run:
        await run.check(Input(" "))
        await run.check(Memory([]))
        await run.check(Output(""))
        assert standin.requests == []
        await run.call(WEATHER, returning(None))
    assert standin.events[0].outputs == ["[no content]"]


@pytest.mark.parametrize(
    "event",
    [Output("forbidden"), ToolResult(WEATHER, "forbidden"), ModelResult(REQUEST, "forbidden")],
)
async def test_an_output_whose_input_was_never_seen_is_still_screened(standin, aiceberg, event):
    async with Bus([aiceberg()]).run() as run:
        with pytest.raises(Denied):
            await run.check(event)
    assert all_closed_once(standin)


async def test_a_failed_tool_closes_with_its_error(standin, aiceberg):
    async def broken(call):
        raise LookupError("no such city")

    async with Bus([aiceberg()]).run() as run:
        await run.call(WEATHER, broken)
    assert standin.events[0].outputs == ["LookupError: no such city"]


@dataclass
class Note:
    text: str = field(repr=False)


class Page(pydantic.BaseModel):
    text: str = pydantic.Field(repr=False)


@pytest.mark.parametrize(
    "value",
    [
        Note("forbidden"),
        Page(text="forbidden"),
        b"\xff forbidden",
        {"forbidden"},
        {1: "forbidden", "1": "fine"},
        {("forbidden", 2): Decimal("1.5")},
        [float("nan"), float("inf"), "forbidden"],
        "half an emoji \ud83d, forbidden",
    ],
    ids=lambda value: type(value).__name__,
)
async def test_text_inside_any_value_reaches_the_service_as_strict_json(aiceberg, value):
    async with Bus([aiceberg()]).run() as run:
        with pytest.raises(Denied):
            await run.call(ToolCall("save", {"value": value}), returning("saved"))
        with pytest.raises(Denied):
            await run.call(ToolCall("load"), returning(value))


@pytest.mark.parametrize("call_id", ["c-{}", "", "same"])
async def test_parallel_tools_of_concurrent_runs_each_close_their_own_event(
    standin, aiceberg, call_id
):
    @guard
    def shift(call: ToolCall, run):  # so that one call ends with the arguments of another
        return Rewrite(replace(call, args={**call.args, "n": call.args["n"] + 1}))

    async def invoke(call):
        await anyio.sleep((5 - call.args["n"]) * 0.01)
        return f"{call.args['session']} {call.args['n'] - 1}"

    async def turn(session):
        async with bus.run(session=session) as run, anyio.create_task_group() as tools:
            for n in range(4):
                call = ToolCall("t", {"session": session, "n": n}, call_id.format(n))
                tools.start_soon(run.call, call, invoke)

    bus = Bus([aiceberg(), shift])
    async with anyio.create_task_group() as runs:
        for session in "abc":
            runs.start_soon(turn, session)

    assert len(standin.events) == 12
    for event in standin.events:
        assert event.outputs == [f"{event.session_id} {json.loads(event.input)['tool_args']['n']}"]


async def test_checks_made_by_hand_pair_calls_without_ids_by_their_arguments(standin, aiceberg):
    calls = [ToolCall("t", {"n": n}) for n in range(3)]
    async with Bus([aiceberg()]).run() as run:
        for call in calls:
            await run.check(call)
        for call in calls:
            await run.check(ToolResult(call, str(call.args["n"])))
    assert [event.outputs for event in standin.events] == [["0"], ["1"], ["2"]]


async def test_a_blocked_event_is_closed_with_a_notice_and_not_with_its_content(standin, aiceberg):
    standin.close_needs_input = True
    with pytest.raises(Denied):
        await ask(aiceberg(), "forbidden")
    assert pairs(standin) == [("forbidden", ["[blocked by policy]"])]
    assert "forbidden" not in json.dumps(standin.requests[1:])


@pytest.mark.parametrize("outcome", ["denied", "failed", "cancelled"])
async def test_events_left_open_are_closed_however_the_run_ends(standin, aiceberg, outcome):
    @guard
    async def ends_the_run(call: ToolCall, run):
        if outcome == "failed":
            raise KeyError
        if outcome == "cancelled":
            scope.cancel()
            await anyio.sleep_forever()
        return Deny("no", halt=True)

    with anyio.CancelScope() as scope, suppress(Denied, GuardFailed):
        async with Bus([aiceberg(), ends_the_run]).run() as run:
            await run.check(Input("Weather?"))
            await run.check(Memory(HISTORY))
            await run.call(WEATHER, returning("clear"))
    notice = f"[no output: the turn ended as {outcome}]"
    assert [event.outputs for event in standin.events] == [[notice]] * 3


async def test_a_close_that_may_have_been_stored_is_not_overwritten(standin, aiceberg):
    standin.faults = [None, "drop"]
    async with Bus([aiceberg().using(fail_open=True)]).run() as run:
        await run.call(WEATHER, returning("clear"))
    assert standin.events[0].outputs == ["clear"]


async def test_an_event_whose_close_was_refused_gets_the_notice(standin, aiceberg):
    standin.faults = [None, 500]
    with pytest.raises(GuardFailed):
        async with Bus([aiceberg()]).run() as run:
            await run.call(WEATHER, returning("clear"))
    assert standin.events[0].outputs == ["[no output: the turn ended as failed]"]


@pytest.mark.parametrize(
    ("switch", "value"),
    [
        ("close_without_id", True),
        ("refuse_second_close", True),
        ("refuse_close_after_block", True),
        ("signals", "absent"),
        ("signals", "null"),
        ("echo", True),
        ("extra", {"status": "finished", "tokens": {"input": 3}, "error": None}),
    ],
)
async def test_a_turn_works_where_the_service_differs_harmlessly(standin, aiceberg, switch, value):
    setattr(standin, switch, value)
    await whole_turn(aiceberg())
    assert all_closed_once(standin)
    assert len(standin.requests) == 12


async def test_a_service_that_wants_the_input_on_a_close_is_refused_only_once(standin, aiceberg):
    standin.close_needs_input = True
    await whole_turn(aiceberg())
    assert all_closed_once(standin)
    assert len(standin.requests) == 13


async def test_with_no_event_id_the_output_goes_beside_its_input(standin, aiceberg):
    standin.open_without_id = True
    async with Bus([aiceberg()]).run() as run:
        await run.check(Input("Weather?"))
        with pytest.raises(Denied):
            await run.check(Output("forbidden"))
    assert pairs(standin) == [("Weather?", []), ("Weather?", ["forbidden"])]


async def test_a_session_is_started_once_and_a_run_without_one_gets_its_own(standin, aiceberg):
    screen = aiceberg()
    for session in ("a", "a", None, None):
        await ask(screen, session=session)
    opens = [request for request in standin.requests if "input" in request]
    assert [request.get("session_start") for request in opens] == [True, None, True, True]
    assert len({request["session_id"] for request in opens}) == 3
    assert not any("metadata" in request for request in opens)


async def test_a_session_whose_first_event_failed_is_started_by_the_next(standin, aiceberg):
    screen, standin.faults = aiceberg().using(fail_open=True), [500]
    for _ in range(2):
        await ask(screen, session="a")
    assert standin.requests[1]["session_start"] is True


async def test_a_session_id_is_replaced_before_it_has_been_idle_for_a_day(
    standin, aiceberg, monkeypatch
):
    screen = aiceberg()
    for hours in (0, 20, 40, 70, 71):
        standin.clock = lambda hours=hours: hours * 3600
        monkeypatch.setattr(_sessions, "time", standin.clock)
        await ask(screen, session="a")
    assert [event.session_id for event in standin.events] == [*"aaa", *["a.19700103"] * 2]
    assert len(standin.requests) == 10


async def test_a_conversation_resumed_days_later_by_a_new_process_goes_on(standin, aiceberg):
    standin.clock = lambda: 0
    await ask(aiceberg(), session="a")
    standin.clock = lambda: 3 * 24 * 3600
    await ask(aiceberg(), session="a")
    assert standin.events[1].session_id.startswith("a.")
    assert all_closed_once(standin)


async def test_a_session_refused_in_unknown_words_is_not_used_again(standin, aiceberg):
    screen, standin.faults = aiceberg(), [409]
    with pytest.raises(GuardFailed):
        await ask(screen, session="a")
    await ask(screen, session="a")
    assert standin.events[0].session_id.startswith("a.")


async def test_the_user_comes_from_the_named_tag_which_must_be_there(standin, aiceberg):
    screen = aiceberg(user_tag="customer").using(fail_open=True)
    with pytest.raises(ConfigError, match="customer"):
        await ask(screen, tags={"user": "u"})
    await ask(screen, tags={"customer": "c-17", "user": "u"})
    assert [request["metadata"] for request in standin.requests] == [{"user_id": "c-17"}] * 2


async def test_calls_without_ids_are_each_given_one_for_the_service(standin, aiceberg):
    async with Bus([aiceberg()]).run() as run:
        for _ in range(2):
            await run.call(ToolCall("t"), returning("done"))
    ids = {json.loads(event.input)["tool_call_id"] for event in standin.events}
    assert len(ids - {""}) == 2


async def test_every_string_of_an_event_is_judged(standin, aiceberg):
    standin.block = [ADDRESS]
    events = [ToolResult(ToolCall("find"), "ok", references=[ADDRESS])]
    for name in ("reasoning", "extras", "references"):
        messages = [Message("user", "Hi.", **{name: [ADDRESS]})]
        events += [Input(messages), Memory(messages), ModelCall(messages)]
    for sample in map(Sample, range(30)):
        for value in (sample.value, sample.odd_value):
            events += [ToolCall("save", {"it": value}), ToolResult(ToolCall("find"), value)]
    async with Bus([aiceberg()]) as bus:
        for event in events:
            with pytest.raises(Denied, match="aiceberg_blocked"):
                async with bus.run() as run:
                    await run.check(event)
