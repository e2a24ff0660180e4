import json

import pytest

from guardbus import Bus, Denied, Input, Memory, Message, ModelCall, ToolCall, ToolReply

pytestmark = pytest.mark.anyio


def turn(*calls_and_results):
    calls = [call for call, _ in calls_and_results]
    replies = [ToolReply(call.id, result) for call, result in calls_and_results]
    return [Message("assistant", tool_calls=calls), Message("tool", tool_replies=replies)]


def find(text, call_id="c-1"):
    return ToolCall("find", {"text": text}, call_id)


def arguments(event):
    return [call.args for message in event.messages for call in message.tool_calls]


@pytest.fixture
def check(aiceberg):
    async def check(event, observers=(), **options):
        async with Bus([aiceberg(**options)], observers=observers).run() as run:
            return await run.check(event)

    return check


@pytest.fixture
async def refusal(check):
    with pytest.raises(Denied) as denied:
        await check(find("forbidden"))
    return json.dumps(denied.value.verdict.to_dict())


@pytest.mark.parametrize("kind", [Input, Memory, ModelCall])
async def test_blocked_arguments_go_to_neither_the_service_nor_the_model(check, refusal, kind):
    history = turn((find("forbidden"), refusal), (find("fine", "c-2"), "found"))
    assert arguments(await check(kind(history))) == [{}, {"text": "fine"}]


@pytest.mark.parametrize("call_id", ["", "same"])
async def test_calls_that_share_an_id_keep_their_own_arguments(check, refusal, call_id):
    ran, blocked = (find("fine", call_id), "found"), (find("forbidden", call_id), refusal)
    history = [*turn(ran), *turn(ran, blocked, ran), *turn(blocked)]
    fine = {"text": "fine"}
    assert arguments(await check(Memory(history))) == [fine, fine, {}, fine, {}]


async def test_the_rest_of_the_conversation_is_still_judged(check, refusal):
    with pytest.raises(Denied):
        await check(Memory([*turn((find("a"), refusal)), Message("user", "forbidden")]))


async def test_a_result_that_only_quotes_a_refusal_hides_nothing(check, refusal):
    with pytest.raises(Denied):
        await check(Memory(turn((find("forbidden"), f"{'From the log. ' * 10}{refusal}"))))


async def test_a_flag_is_still_recorded_beside_the_withholding(check, refusal):
    history, records = [*turn((find("forbidden"), refusal)), Message("user", "dubious")], []
    assert arguments(await check(Memory(history), [records.append], flagged="flag")) == [{}]
    assert records[0].code == "aiceberg_flagged"
