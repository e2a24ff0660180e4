import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardbus import Bus, ConfigError, Denied, ToolCall
from guardbus.testing import converse
from guardbus_guards import CircuitBreaker

from .calls import Flaky

pytestmark = pytest.mark.anyio


def play(breaker, replies):
    """Each word of `replies` is one reply, and each of its letters a call of that tool."""
    script = [[ToolCall(letter) for letter in reply] for reply in replies.split()]
    tools = dict.fromkeys(replies.replace(" ", ""), Flaky("fine"))
    return converse(breaker, "Go", [*script, "Done."], tools=tools)


@pytest.mark.parametrize(
    ("replies", "ran"),
    [
        ("a a a a", "aaa"),
        ("aaaaa", "aaa"),
        ("a aa a", "aaa"),
        ("b a b a b a b a", "bababa"),
        ("x a b c d a b c d a b c d a", "xabcdabcdabcd"),
        ("a a b a a b a a b a", "aabaabaab"),
        ("ab ba ba ab", "abbaba"),
        ("abcdef abcdef abcdef abcdef", "abcdef" * 3),
    ],
)
async def test_the_run_ends_rather_than_go_round_a_fourth_time(replies, ran):
    seen = await play(CircuitBreaker(), replies)
    assert "".join(call.name for call in seen.ran) == ran
    assert seen.denial.code == "repeated_call"
    asked = [call.id for message in seen.history for call in message.tool_calls]
    assert asked == [reply.call_id for message in seen.history for reply in message.tool_replies]


@pytest.mark.parametrize(
    "replies", ["a a a", "a a a b a a a c", "a b a b a b c", "a b a c a d a e"]
)
async def test_a_run_that_moves_on_is_left_alone(replies):
    assert (await play(CircuitBreaker(), replies)).text == "Done."


async def test_arguments_count_but_not_their_order_or_the_calls_id():
    tool = Flaky("fine")
    async with Bus([CircuitBreaker()]).run() as run:
        for page in range(9):
            await run.call(ToolCall("find", {"filter": {"page": page}}), tool)
        for number in range(3):
            await run.call(ToolCall("find", {"a": [1], "b": {"c": 2, "d": 3}}, str(number)), tool)
        with pytest.raises(Denied, match="repeated_call"):
            await run.call(ToolCall("find", {"b": {"d": 3, "c": 2}, "a": [1]}), tool)
    assert tool.calls == 12


@pytest.mark.parametrize(
    "breaker", [CircuitBreaker(exempt=["p"]), CircuitBreaker().using(tools=["a"])]
)
async def test_a_tool_that_polls_is_not_seen_and_hides_no_loop(breaker):
    assert (await play(breaker, "p p p p p pp a")).text == "Done."
    assert (await play(breaker, "a p ap p p a p a")).denial.code == "repeated_call"


async def test_each_run_starts_afresh():
    bus = Bus([CircuitBreaker()])
    assert [(await play(bus, "a a a")).text for _ in range(2)] == ["Done."] * 2


@given(st.text("abc", max_size=20), st.integers(1, 3), st.integers(1, 4))
def test_it_stops_exactly_where_a_search_for_cycles_would(calls, repeats, longest):
    def closes_a_loop(made):
        tails = [(made[-n * repeats - 1 :], n) for n in range(1, longest + 1)]
        return any(len(tail) > n * repeats and tail[n:] == tail[:-n] for tail, n in tails)

    allowed = next((i for i in range(len(calls)) if closes_a_loop(calls[: i + 1])), len(calls))
    seen = play(CircuitBreaker(repeats, longest_cycle=longest), " ".join(calls))
    assert len(seen.ran) == allowed


@pytest.mark.parametrize("options", [{"repeats": 0}, {"longest_cycle": 0}, {"exempt": "poll"}])
def test_a_wrong_option_is_refused_by_name(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        CircuitBreaker(**options)
