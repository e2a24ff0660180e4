import re
import threading
from dataclasses import dataclass

import pytest

from guardbus import (
    Bus,
    Denied,
    GuardFailed,
    Input,
    Memory,
    Message,
    ModelCall,
    ModelResult,
    Output,
    ToolCall,
    ToolReply,
    ToolResult,
)
from guardbus_guards import PII

from .support import CARD, EMAIL, bus_of, checked, found, redacted

pytestmark = pytest.mark.anyio

KEY = "a key of sixteen bytes or more"
CALL = ToolCall("save", {"note": {"cc": [EMAIL]}})
EVENTS = [
    ("input", Input(EMAIL)),
    ("history", Memory([Message("assistant", tool_calls=[CALL])])),
    ("history", ModelCall([Message("tool", tool_replies=[ToolReply("1", EMAIL)])])),
    ("instructions", ModelCall(instructions=EMAIL)),
    ("replies", ModelResult(ModelCall(), "Hi", reasoning=[EMAIL])),
    ("replies", Output(EMAIL)),
    ("tool_calls", ModelResult(ModelCall(), tool_calls=[CALL])),
    ("tool_calls", CALL),
    ("tool_results", ToolResult(ToolCall("get"), {"rows": [{"to": EMAIL}]})),
    ("tool_results", ToolResult(ToolCall("get"), error=ValueError(f"no user {EMAIL}"))),
    ("tool_results", ToolResult(ToolCall("get"), "ok", extras=[EMAIL])),
]


@pytest.mark.parametrize(("place", "event"), EVENTS)
async def test_an_event_is_scanned_exactly_when_its_place_is_chosen(place, event):
    others = {name for name, _ in EVENTS} - {place}
    assert "[EMAIL]" in "".join((await checked(bus_of(PII(scan=[place])), event)).texts())
    assert await checked(bus_of(PII(scan=others)), event) is event
    assert (await checked(bus_of(PII()), event) is event) == (place == "instructions")


async def test_numbers_and_keys_in_arguments_are_judged_with_their_field_names():
    args = {
        "phone": [4155550132],
        "id": 4155550132,
        "n": 2,
        "c": 4111111111111111.0,
        EMAIL: 1,
        "a@b.org": 2,
    }
    assert (await checked(bus_of(PII()), ToolCall("save", args))).args == {
        "phone": ["[PHONE]"],
        "id": 4155550132,
        "n": 2,
        "c": "[CREDIT_CARD]",
        "[EMAIL]": 1,
        "[EMAIL] (6)": 2,
    }


async def test_the_fields_of_a_tool_s_own_object_are_judged_and_the_object_is_not_changed():
    @dataclass
    class Customer:
        phone: int
        email: str

    customer = Customer(4155550132, EMAIL)
    result = await checked(bus_of(PII()), ToolResult(ToolCall("get"), customer))
    assert result.value == Customer("[PHONE]", "[EMAIL]")
    assert customer.email == EMAIL


async def test_each_kind_gets_its_own_action():
    guard = PII(actions={"CREDIT_CARD": "mask", "IP_ADDRESS": "flag"})
    clean = await redacted(guard, f"{CARD}, {EMAIL}, 203.0.113.7")
    assert clean == "**** **** **** 4444, [EMAIL], 203.0.113.7"


async def test_a_hash_depends_on_the_value_and_the_key_but_not_on_the_spelling():
    text = f"{CARD}|{CARD.replace(' ', '-')}|4111111111111111"
    first, same, other = (await redacted(PII(action="hash", key=KEY), text)).split("|")
    assert re.fullmatch(r"\[CREDIT_CARD:[a-z2-7]{16}\]", first)
    assert first == same != other
    assert first != await redacted(PII(action="hash", key=KEY + "2"), CARD)


@pytest.mark.parametrize(("action", "verdict"), [("flag", "flag"), ("redact", "rewrite")])
async def test_the_record_has_kinds_and_counts_only(action, verdict):
    records = []
    await checked(bus_of(PII(action=action), observers=[records.append]), Input(f"{CARD}, {CARD}"))
    [hop] = next(record for record in records if record.hook == "on_input").hops
    assert (hop.verdict, hop.details) == (verdict, {"kinds": {"CREDIT_CARD": 2}})


async def test_a_blocked_value_is_not_hidden_by_a_milder_match_around_it():
    guard = PII(action="flag", actions={"CREDIT_CARD": "block"})
    with pytest.raises(Denied) as denied:
        await redacted(guard, "4111111111111111@example.org")
    assert denied.value.verdict.message.endswith("CREDIT_CARD.")


async def test_a_blocked_argument_is_not_stored_and_denies_that_call_alone():
    calls = [ToolCall("pay", {"card": CARD}, "1"), ToolCall("pay", {"card": "on file"}, "2")]
    ran = []

    async def model(call):
        return ModelResult(call, tool_calls=calls)

    async def tool(call):
        ran.append(call.id)

    async with bus_of(PII(action="block")).run() as run:
        blocked, harmless = (await run.call(ModelCall(), model)).tool_calls
        with pytest.raises(Denied):
            await run.call(blocked, tool)
        await run.call(harmless, tool)
    assert (blocked.args, ran) == ({"card": "[CREDIT_CARD:blocked]"}, ["2"])


async def test_a_guard_for_some_tools_leaves_the_stored_calls_of_others_alone():
    reply = ModelResult(ModelCall(), tool_calls=[CALL, ToolCall("send", {"to": EMAIL})])
    left = await checked(bus_of(PII().using(tools=["save"])), reply)
    assert [call.texts() for call in left.tool_calls] == [["[EMAIL]"], [EMAIL]]


def test_kinds_allow_lists_and_validators_narrow_what_is_found():
    guard = PII(
        kinds=["EMAIL", "PHONE"],
        patterns={"ACCOUNT": r"ACC-\d+"},
        allow=["HELP.desk@example.org", "415 555 0132", re.compile(r".*@example\.com")],
        validators={"ACCOUNT": lambda value: value.endswith("7")},
    )
    text = f"{EMAIL} a@example.com a@example.com.evil.org (415) 555-0132 {CARD}, ACC-17 ACC-18"
    assert found(guard, text) == [("EMAIL", "a@example.com.evil.org"), ("ACCOUNT", "ACC-17")]


def names(text):
    return [(*match.span(), "NAME") for match in re.finditer("Zoë", text)]


async def remote_names(text):
    return names(text)


@pytest.mark.parametrize("detector", [names, remote_names])
async def test_a_detector_adds_its_kinds_and_reads_json_decoded(detector):
    guard = PII(detectors=[detector])
    assert await redacted(guard, f"Zoë, {EMAIL}") == "[NAME], [EMAIL]"
    assert await redacted(guard, r'["Hi\nZo\u00eb!"]') == r'["Hi\n[NAME]!"]'


@pytest.mark.parametrize("answer", [None, [(0, 99, "NAME")], [(0, 1, "a b")], ["Zoë"]])
async def test_a_detector_that_answers_nonsense_stops_the_run(answer):
    with pytest.raises(GuardFailed, match="detector"):
        await redacted(PII(detectors=[lambda text: answer]), "Hello")


async def test_slow_work_leaves_the_event_loop_free():
    threads = []

    def note(_):
        threads.append(threading.get_ident())
        return []

    await redacted(PII(detectors=[note], validators={"EMAIL": note}), "word " * 50_000 + EMAIL)
    assert len(threads) == 2
    assert threading.get_ident() not in threads


async def test_history_is_scanned_once_and_redacted_text_not_again():
    seen = []
    bus = bus_of(PII(detectors=[lambda text: seen.append(text) or []]))
    history = []
    for turn in range(5):
        history += (await checked(bus, Input(f"{turn}: {EMAIL}"))).messages
        await checked(bus, ModelCall([Message("system", "Be brief."), *history]))
    assert sorted(seen) == [*(f"{turn}: {EMAIL}" for turn in range(5)), "Be brief."]


async def test_every_request_of_a_run_is_judged_whatever_the_one_before_held():
    plain, telling = Message("user", ["Hello", "again"]), Message("user", ["Hello", EMAIL])
    async with bus_of(PII()).run() as run:
        for messages in ([plain], [plain, telling], [plain, telling], [telling], [plain]):
            call = await run.check(ModelCall(messages))
            assert call.text == ModelCall(messages).text.replace(EMAIL, "[EMAIL]")


@pytest.mark.parametrize("field", ["parts", "reasoning", "extras"])
@pytest.mark.parametrize("calls", [[], [ToolCall("get")]])
async def test_every_text_of_a_stored_message_is_scanned(field, calls):
    memory = Memory([Message("assistant", tool_calls=calls, **{field: [EMAIL]})])
    assert (await checked(bus_of(PII()), memory)).texts() == ["[EMAIL]"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_memo_forgets_what_goes_unused(anyio_backend):
    seen = []
    bus = bus_of(PII(patterns={"X": "x"}, validators={"EMAIL": seen.append}))
    for text in (EMAIL, EMAIL, *(f"{round} " + "x" * 9_000 for round in range(7)), EMAIL):
        await checked(bus, Output(text))
    assert seen == [EMAIL, EMAIL]


async def test_an_event_over_the_size_limit_is_denied_even_when_failing_open():
    guard = PII(max_size=100)
    with pytest.raises(Denied, match="too_large"):
        await checked(Bus([guard.using(fail_open=True)]), Input([Message("user", "a" * 60)] * 2))
    with pytest.raises(ValueError, match="max_size"):
        guard.find("a" * 101)


async def test_a_value_nested_too_deep_is_denied():
    value = EMAIL
    for _ in range(150):
        value = [value]
    with pytest.raises(Denied, match="too_deep"):
        await checked(bus_of(PII()), ToolCall("save", {"value": value}))


@pytest.mark.parametrize("event", [Input, Memory, ModelCall])
async def test_a_subclass_is_not_told_that_a_text_is_clean_by_another_guards_rules(event):
    class Tickets(PII):
        pass

    bus = bus_of(PII(), Tickets(patterns={"TICKET": r"TKT-\d{4}"}))
    result = await checked(bus, event([Message("user", "See TKT-1234.")]))
    assert result.text == "See [TICKET]."
