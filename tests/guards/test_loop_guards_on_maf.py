"""Retry, Timeout and the loop guards on a real agent, streamed and not."""

import json
from functools import partial

import openai
import pytest
from agent_framework import Content, Message
from agent_framework.exceptions import ChatClientException
from agent_framework.openai import OpenAIChatCompletionClient

from guardbus import Fail, Failure, Ok, Output, ToolCall, guard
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


DROPPED = [["Your balance ", ConnectionError()], "Your balance is 40."]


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
