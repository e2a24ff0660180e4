import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardbus import Bus, ConfigError, GuardFailed, Message, ModelCall, ToolCall, ToolReply
from guardbus.testing import check, converse
from guardbus_guards import TrimHistory

pytestmark = pytest.mark.anyio

SUMMARY = "Summary of the earlier conversation:\n"


def calls(*ids):
    return Message("assistant", tool_calls=[ToolCall("look", id=id) for id in ids])


def result(id, role="tool"):
    return Message(role, tool_replies=[ToolReply(id, "found")])


def chat(questions):
    """Ends with the last question."""
    pairs = [(f"q{n}", f"a{n}") for n in range(1, questions + 1)]
    return [each for q, a in pairs for each in (Message("user", q), Message("assistant", a))][:-1]


async def sent(guards, messages, **options):
    return list((await check(guards, ModelCall(messages), **options)).event.messages)


def texts(messages):
    return [message.text for message in messages]


class Summarizer:
    def __init__(self):
        self.given = []

    async def __call__(self, messages):
        await anyio.sleep(0)
        self.given.append(texts(messages))
        return f"s{len(self.given)}"


async def test_calls_and_results_are_kept_together_or_dropped_together():
    system, answer, last = Message("system", "Be"), Message("assistant", "a"), Message("user", "z")
    messages = [
        system,
        Message("user", "q"),
        calls("1", "2"),
        result("1"),
        result("2"),
        answer,
        last,
    ]
    assert await sent(TrimHistory(keep=1), messages) == [system, last]
    assert await sent(TrimHistory(keep=2), messages) == messages


async def test_the_model_gets_the_last_exchanges_and_the_history_stays_whole():
    history = chat(4)[:-1]
    script, tools = [ToolCall("look"), "a4"], {"look": lambda: "found"}
    seen = await converse(TrimHistory(keep=2), "q4", script, history=history, tools=tools)
    assert texts(seen.requests[1].messages) == ["q3", "a3", "q4", "", "found"]
    assert seen.history[:6] == history


async def test_several_messages_from_the_user_open_one_exchange():
    last = [Message("user", "context"), Message("developer", "Be"), Message("user", "question")]
    assert await sent(TrimHistory(keep=1), [*chat(3)[:-1], *last]) == last


@pytest.mark.parametrize(
    "middle", [[Message("user", "Approved."), result("1")], [result("1", role="user")]]
)
async def test_no_cut_falls_between_a_call_and_its_result(middle):
    current = [Message("user", "q"), calls("1"), *middle]
    earlier = [Message("user", "old"), calls("1"), result("1")]
    assert await sent(TrimHistory(keep=1), [*earlier, *current]) == current


async def test_a_step_keeps_the_start_of_the_request_steady():
    firsts = [(await sent(TrimHistory(2, step=3), chat(n)))[0].text for n in range(2, 9)]
    assert firsts == ["q1", "q1", "q1", "q4", "q4", "q4", "q7"]


@given(st.text("suacr", max_size=25), st.integers(1, 3))
def test_any_conversation_keeps_its_system_messages_its_end_and_its_pairs(letters, keep):
    messages, waiting = [], []
    for place, letter in enumerate(letters):
        if letter == "c":
            waiting.append(str(place))
            messages.append(calls(str(place)))
        elif letter != "r":
            role = {"s": "system", "u": "user", "a": "assistant"}[letter]
            messages.append(Message(role, str(place)))
        elif waiting:
            messages.append(result(waiting.pop(0)))
    kept = list(check(TrimHistory(keep), ModelCall(messages)).event.messages)
    assert kept == [message for message in messages if message in kept]
    systems = [message for message in messages if message.role == "system"]
    users = [message for message in messages if message.role == "user"]
    assert all(message in kept for message in [*systems, *users[-1:], *messages[-1:]])
    for message in messages:
        for reply in message.tool_replies:
            assert (message in kept) == (calls(reply.call_id) in kept)


@pytest.mark.parametrize("store", [None, ":memory:"])
async def test_each_older_message_is_summarised_once(store):
    summarize, system = Summarizer(), Message("system", "Be")
    bus = Bus([TrimHistory(keep=1, summarize=summarize)], store=store)
    for questions in (1, 2, 2, 3, 3):
        messages = await sent(bus, [system, *chat(questions)])
    assert summarize.given == [["q1", "a1"], [f"{SUMMARY}s1", "q2", "a2"]]
    assert messages == [system, Message("user", f"{SUMMARY}s2"), Message("user", "q3")]


async def test_a_summary_outlives_the_bus_in_a_durable_store(tmp_path):
    summarize = Summarizer()
    for _ in range(2):
        async with Bus([TrimHistory(1, summarize=summarize)], store=tmp_path / "bus.db") as bus:
            assert texts(await sent(bus, chat(3))) == [f"{SUMMARY}s1", "q3"]


async def test_a_summary_serves_only_its_own_session_and_messages():
    bus = Bus([TrimHistory(keep=1, summarize=Summarizer())])
    edited = chat(3)
    edited[2] = Message("user", "edited")
    trials = [(chat(3), "a"), (chat(3), "b"), (edited, "a"), (chat(2), "a")]
    summaries = [(await sent(bus, messages, session=name))[0].text for messages, name in trials]
    assert summaries == [f"{SUMMARY}s{number}" for number in (1, 2, 3, 4)]


async def test_a_plain_function_can_summarise():
    trim = TrimHistory(keep=1, summarize=lambda messages: f"{len(messages)} messages")
    assert texts(await sent(trim, chat(3))) == [f"{SUMMARY}4 messages", "q3"]


@pytest.mark.parametrize("summarize", [lambda messages: None, lambda messages: 1 / 0])
async def test_a_failed_summary_stops_the_run_or_if_open_sends_everything(summarize):
    trim = TrimHistory(keep=1, summarize=summarize)
    with pytest.raises(GuardFailed, match="TrimHistory"):
        await sent(trim, chat(3))
    assert await sent(trim.using(fail_open=True), chat(3)) == chat(3)


@pytest.mark.parametrize("options", [{"keep": 0}, {"keep": None}, {"step": 0}, {"summarize": "x"}])
def test_a_wrong_option_is_refused_by_name(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        TrimHistory(**options)
