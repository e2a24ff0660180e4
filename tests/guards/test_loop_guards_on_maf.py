"""Retry, Timeout and the loop guards on a real agent, streamed and not."""

import asyncio
import json
import threading
from functools import partial

import anyio
import httpx2
import openai
import pytest
from agent_framework import Content, Message
from agent_framework.exceptions import ChatClientException
from agent_framework.openai import OpenAIChatCompletionClient

from guardbus import ConfigError, Fail, Failure, Ok, Output, ToolCall, guard
from guardbus_guards import CircuitBreaker, ErrorLimit, Retry, SafeErrors, Timeout, TrimHistory
from guardbus_maf import denial

from .flaky_provider import serving
from .maf_agent import Chat

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def chat_with(stream):
    return partial(Chat, stream=stream)


@pytest.fixture
async def provider():
    with serving() as server:
        async with openai.AsyncOpenAI(base_url=server.url, api_key="none") as sdk:
            server.client = OpenAIChatCompletionClient(
                model="m", base_url=server.url, async_client=sdk
            )
            yield server


@guard
def buffers(output: Output, run):
    return None


def error_in(result):
    return json.loads(result)["error"]


async def test_a_safe_tool_is_repeated_and_an_unsafe_one_has_an_unknown_outcome(chat_with):
    ran = []

    def get_rate() -> str:
        ran.append("rate")
        if len(ran) < 3:
            raise ConnectionError
        return "1.1"

    async def charge_card() -> str:
        ran.append("charge")
        raise httpx2.ReadTimeout("slow")

    script = [ToolCall("get_rate"), ToolCall("charge_card"), "Let me check."]
    chat = chat_with([Retry(tools=["get_rate"], backoff=0)], script, tools=[get_rate, charge_card])
    await chat.say("Pay")
    rate, charge = chat.results()
    assert (ran, rate) == (["rate", "rate", "rate", "charge"], "1.1")
    assert error_in(charge)["code"] == "outcome_unknown"


DROPPED = [["Your balance ", ConnectionError()], "Your balance is 40."]


async def test_text_that_was_delivered_is_never_followed_by_another_attempt():
    chat = Chat([Retry(backoff=0)], DROPPED, stream=True)
    with pytest.raises(ConnectionError):
        await chat.say("Balance?")
    assert (chat.chunks, len(chat.client.requests)) == (["Your balance "], 1)


async def test_text_that_was_held_back_is_seen_once(chat_with, stream):
    chat = chat_with([buffers, Retry(backoff=0)], DROPPED)
    assert (await chat.say("Balance?")).text == "Your balance is 40."
    assert "".join(chat.chunks) == "Your balance is 40." * stream
    assert chat.stored.count("Your balance") == 1


async def test_the_tool_arguments_of_two_attempts_are_never_joined(chat_with):
    paid = []

    def pay(amount: int) -> None:
        paid.append(amount)

    half = Content.from_function_call("c1", "pay", arguments='{"amount": 9')
    script = [[half, ConnectionError()], ToolCall("pay", {"amount": 40}, "c1"), "Paid."]
    await chat_with([Retry(backoff=0)], script, tools=[pay]).say("Pay")
    assert paid == [40]


async def test_the_sdks_own_retries_are_not_multiplied(chat_with, provider):
    provider.statuses = [500]
    with pytest.raises(ChatClientException):
        await chat_with([Retry(backoff=0)], provider.client).say("Hi")
    assert provider.requests == 3


@pytest.mark.parametrize("statuses", [[503, 503, 503, 200], ["cut", 200], ["stall", 200]])
async def test_a_real_provider_that_fails_cuts_or_stalls_is_asked_again(
    chat_with, provider, statuses
):
    provider.statuses = statuses
    timeout = Timeout(1 if "stall" in statuses else 60)
    chat = chat_with([buffers, Retry(attempts=4, backoff=0), timeout], provider.client)
    assert (await chat.say("Hi")).text == "Hello."
    assert len(statuses) <= provider.requests <= 4


async def test_a_reply_that_stalls_halfway_times_out(chat_with, stream):
    chat = chat_with([Timeout(0.2)], [["Hel", anyio.sleep_forever]])
    with pytest.raises(TimeoutError):
        await chat.say("Hi")
    assert chat.chunks == ["Hel"] * stream


async def test_a_blocking_tool_that_timed_out_is_not_started_again(chat_with):
    started, let_go = threading.Semaphore(0), threading.Event()

    def export() -> None:
        started.release()
        let_go.wait()

    guards = [Retry(tools=["export"], backoff=0), Timeout(tool=0.1)]
    chat = chat_with(guards, [ToolCall("export"), ToolCall("export"), "Sorry."], tools=[export])
    try:
        await chat.say("Export")
    finally:
        let_go.set()
    assert [error_in(result)["code"] for result in chat.results()] == ["outcome_unknown"] * 2
    assert [started.acquire(timeout=wait) for wait in (5, 0.05)] == [True, False]


@pytest.mark.parametrize("detailed", [False, True])
async def test_a_password_in_an_exception_reaches_only_the_application(chat_with, detailed):
    error, reported = RuntimeError("password hunter2 was refused"), []

    def query() -> str:
        raise error

    @guard
    def application(failure: Failure, run):
        reported.append(failure.error)

    chat = chat_with([SafeErrors(), application], [ToolCall("query"), "Sorry."], tools=[query])
    chat.client.function_invocation_configuration["include_detailed_errors"] = detailed
    response = await chat.say("Look")
    assert error_in(chat.results()[0])["code"] == "tool_error"
    holders = [*response.messages, *chat.updates, *chat.client.requests[-1]]
    contents = [vars(content) for holder in holders for content in holder.contents]
    assert "hunter2" not in f"{contents} {chat.stored}"
    assert reported == [error]


async def test_ok_and_fail_reach_the_model_as_a_value_and_a_structured_error(chat_with):
    returns = [Fail("Busy.", transient=True), Ok({"id": 7}), Fail("Gone.", code="gone")]

    def find():
        return returns.pop(0)

    guards = [SafeErrors(), Retry(tools=["find"], backoff=0)]
    chat = chat_with(guards, [ToolCall("find"), ToolCall("find"), "Done."], tools=[find])
    await chat.say("Find")
    assert list(map(json.loads, chat.results())) == [
        {"id": 7},
        {"error": {"code": "gone", "message": "Gone.", "transient": None}},
    ]


async def test_an_error_inside_a_sub_agent_does_not_fail_its_delegation(chat_with):
    def query() -> str:
        raise RuntimeError

    guards = [SafeErrors(), ErrorLimit(2)]
    inner = chat_with(guards, [ToolCall("query"), "No rows."], tools=[query], name="inner")
    script = [ToolCall("inner", {"task": "Look"}), "Done."]
    chat = chat_with(inner.bus, script, tools=[inner.agent.as_tool()])
    assert (await chat.say("Go")).text == "Done."
    assert chat.results() == ["No rows."]


@pytest.mark.parametrize(
    ("limit", "code", "call"),
    [
        (ErrorLimit(), "error_limit", ToolCall("get_order", {"number": 0})),
        (ErrorLimit(), "error_limit", ToolCall("get_order", {"number": "many"})),
        (ErrorLimit(), "error_limit", ToolCall("no_such_tool")),
        (CircuitBreaker(), "repeated_call", ToolCall("get_order", {"number": 1})),
    ],
)
async def test_a_stuck_run_ends_after_three_calls_and_the_next_turn_works(
    chat_with, limit, code, call
):
    def get_order(number: int) -> float:
        return 1 / number

    def model(messages):
        return "Hello." if messages[-1].text == "Hi" else call

    chat = chat_with([limit], [model] * 9, tools=[get_order])
    assert denial(await chat.say("Go")).code == code
    assert (await chat.say("Hi")).text == "Hello."
    assert len(chat.results()) == 3


async def test_parallel_twins_beyond_the_third_do_not_run(chat_with):
    ran = []

    async def ping() -> None:
        ran.append(1)

    chat = chat_with([CircuitBreaker()], [[ToolCall("ping")] * 5, "Hello."], tools=[ping])
    assert denial(await chat.say("Go")).code == "repeated_call"
    await chat.say("Hi")
    assert (len(ran), len(chat.results())) == (3, 5)


@pytest.mark.parametrize("named", [Retry(tools=["tpyo"]), CircuitBreaker(exempt=["tpyo"])])
async def test_a_misspelt_tool_is_refused(chat_with, named):
    with pytest.raises(ConfigError, match="tpyo"):
        await chat_with([named], ["Hello."]).say("Hi")


@pytest.mark.parametrize(("keep", "kept"), [(1, [0, 6]), (2, range(7))])
async def test_a_trimmed_transcript_keeps_calls_with_their_results(chat_with, keep, kept):
    messages = [
        Message("system", ["Be brief."]),
        Message("user", ["Compare them."]),
        Message("assistant", [Content.from_function_call(id, "look", arguments={}) for id in "ab"]),
        *(Message("tool", [Content.from_function_result(id, result=id)]) for id in "ab"),
        Message("assistant", ["They differ."]),
        Message("user", ["Thanks."]),
    ]
    chat = chat_with([TrimHistory(keep=keep)], ["Welcome."])
    await chat.say(messages)
    sent = [message.to_dict() for message in chat.client.requests[0]]
    assert sent == [messages[index].to_dict() for index in kept]


@pytest.mark.parametrize("per_call", [False, True])
async def test_a_summary_is_made_once_and_the_stored_history_stays_whole(chat_with, per_call):
    given = []

    def look() -> str:
        return "seen"

    async def summarize(messages):
        given.append(len(messages))
        return "gist"

    chat = chat_with(
        [TrimHistory(keep=1, summarize=summarize)],
        [ToolCall("look"), "a1", ToolCall("look"), "a2", "a3"],
        tools=[look],
        require_per_service_call_history_persistence=per_call,
    )
    for prompt in ("q1", "q2", "q3"):
        await chat.say(prompt)
    assert chat.sent() == ["Summary of the earlier conversation:\ngist", "q3"]
    assert given == [4, 5]
    assert ('"q1"' in chat.stored, "gist" in chat.stored) == (True, False)


async def test_none_of_these_guards_holds_a_stream_back():
    heard = asyncio.Event()
    guards = [TrimHistory(), CircuitBreaker(), ErrorLimit(), SafeErrors(), Retry(), Timeout(5)]
    chat = Chat(guards, [["One ", heard.wait, "two."]], stream=True)
    chunks = []
    async for update in chat.agent.run("Count", stream=True):
        if update.text:
            chunks.append(update.text)
            heard.set()
    assert chunks == ["One ", "two."]
