"""However a reader treats a stream, the run ends cleanly."""

import asyncio
import gc
import warnings
from itertools import pairwise

import anyio
import pytest
from agent_framework import Agent, ChatResponse, ChatResponseUpdate, Content, ResponseStream
from hypothesis import given, settings
from hypothesis import strategies as st

from guardbus import Bus, HoldBack, ToolCall
from guardbus_contract.support import SECRET, Tools, allows, hooked
from guardbus_guards import PII
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient

from .support import guarded, history, run

pytestmark = pytest.mark.anyio

OPENING = "Here is a long and harmless opening. "


@pytest.fixture
async def stalled(per_call, caplog):
    """An agent whose model stalls after some text, and the log of its guard's endings."""
    log = []

    async def settle(settlement, run):
        await asyncio.sleep(0)
        log.append(settlement.status)

    async def on_end(outcome, run):
        await asyncio.sleep(0)
        log.append(outcome)

    guard = hooked(
        settle=settle, on_end=on_end, on_output=allows, gate=lambda run: HoldBack(SECRET)
    )
    tasks = asyncio.all_tasks()
    yield guarded([guard], [[OPENING, asyncio.Event().wait]], per_call=per_call), log
    gc.collect()
    await asyncio.sleep(0.01)
    assert len(asyncio.all_tasks()) <= len(tasks) + 1  # the test runner's own
    assert [record for record in caplog.records if record.name == "asyncio"] == []


async def collected(log):
    gc.collect()
    with anyio.fail_after(5):
        while "cancelled" not in log:
            await asyncio.sleep(0.001)


@pytest.mark.parametrize("in_a_cycle", [False, True])
async def test_a_dropped_stream_ends_when_it_is_collected(stalled, in_a_cycle):
    agent, log = stalled
    stream = agent.run("hi", stream=True, session=agent.create_session())
    if in_a_cycle:
        stream.itself = stream
    await anext(stream)
    del stream
    await collected(log)
    assert log == ["unknown", "cancelled"]


async def test_a_stream_that_is_awaited_but_not_read_calls_no_model(stalled):
    agent, log = stalled
    await (await agent.run("hi", stream=True)).close()
    await collected(log)
    assert (log, agent.client.requests) == (["cancelled"], [])


async def test_a_stream_that_is_never_read_starts_no_run(stalled):
    agent, log = stalled
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coroutine.*_execute_stream")  # as without guards
        agent.run("hi", stream=True)
        gc.collect()
    await asyncio.sleep(0.01)
    assert (log, agent.client.requests) == ([], [])


@pytest.mark.parametrize("canceller", ["asyncio", "anyio"])
async def test_a_cancelled_reader_ends_the_run_before_it_returns(stalled, canceller):
    agent, log = stalled
    stream = agent.run("hi", stream=True, session=agent.create_session())
    await anext(stream)
    with pytest.raises(TimeoutError), anyio.fail_after(0.01 if canceller == "anyio" else None):
        await asyncio.wait_for(anext(stream), 0.01 if canceller == "asyncio" else None)
    assert log == ["unknown", "cancelled"]


async def test_a_reader_that_leaves_at_a_tool_call_runs_no_tool_and_stores_no_orphan():
    tools = Tools()
    script = [["Paying. ", ToolCall("refund", {"amount": 5})], "Fine."]
    agent = guarded([hooked(before_tool=allows)], script, tools=tools.all)
    session = agent.create_session()
    async with agent.run("hi", stream=True, session=session) as stream:
        async for update in stream:
            if any(content.type == "function_call" for content in update.contents):
                break
    assert tools.ran == []
    assert (await agent.run("and now?", session=session)).text == "Fine."


async def test_each_pull_may_come_from_another_task(per_call):
    tools = Tools()
    script = [ToolCall("lookup", {"query": "a@example.org"}), "Mail b@example.org now."]
    agent = guarded([PII()], script, tools=tools.all, per_call=per_call)
    stream = agent.run("hi", stream=True, session=agent.create_session())

    async def pull():
        return await anext(stream, None)

    said = ""
    while update := await asyncio.create_task(pull()):
        said += update.text
    assert (said, tools.ran) == ("Mail [EMAIL] now.", [("lookup", "[EMAIL]")])


class Fragmenting(ScriptedClient):
    async def _play(self, messages, options):
        async for update in super()._play(messages, options):
            call = next((c for c in update.contents if c.type == "function_call"), None)
            if call is None:
                yield update
                continue
            for name, piece in [(call.name, call.arguments[:4]), ("", call.arguments[4:])]:
                fragment = Content.from_function_call(
                    call.call_id * bool(name), name, arguments=piece
                )
                yield ChatResponseUpdate(role="assistant", contents=[fragment])


@pytest.mark.parametrize("hook", ["before_tool", "after_model"])
async def test_tool_calls_are_released_whole(hook):
    tools = Tools()
    script = [[ToolCall("refund", {"amount": 5}), ToolCall("refund", {"amount": 6})], "Done."]
    agent = guarded([hooked(**{hook: allows})], Fragmenting(script), tools=tools.all)
    _, updates = await run(agent, "hi", True)
    calls = [c for update in updates for c in update.contents if c.type == "function_call"]
    assert [call.parse_arguments() for call in calls] == [{"amount": 5}, {"amount": 6}]
    assert tools.ran == [("refund", 5), ("refund", 6)]


@pytest.mark.parametrize("guard", [PII(), hooked(before_tool=allows)], ids=["gated", "unjudged"])
async def test_a_provider_may_replace_the_text_it_has_streamed(per_call, guard):
    script = [[OPENING * 3, Content.from_text("On second thoughts.", merge_mode="replace")]]
    agent = guarded([guard], script, per_call=per_call)
    session = agent.create_session()
    response, _ = await run(agent, "hi", True, session=session)
    assert response.text == history(session)[-1].text == "On second thoughts."


VALUES = ["help.desk@example.org", "5555 5555 5555 4444", "+44 20 7946 0958", "192.0.2.17"]
PIECES = st.sampled_from([*VALUES, " ", "\n", "word", ". ", "7", "@", '{"a": "', '"}', "é", ","])


@settings(max_examples=60)
@given(st.lists(PIECES, max_size=12).map("".join), st.sets(st.integers(1, 120), max_size=30))
def test_for_any_text_and_chunking_the_stream_equals_the_unstreamed_result(text, cuts):
    edges = [0, *sorted(cut for cut in cuts if cut < len(text)), len(text)]
    chunks = [text[start:end] for start, end in pairwise(edges)]
    agent = guarded([PII()], [[text], chunks])

    async def both():
        return await run(agent, "hi", False), await run(agent, "hi", True)

    (whole, _), (response, updates) = asyncio.run(both())
    assert "".join(update.text for update in updates) == response.text == whole.text


async def texts_read(words, *, pause=0):
    async def updates():
        for word in words:
            if pause:
                await asyncio.sleep(pause)
            yield ChatResponseUpdate(contents=[Content.from_text(word)], role="assistant")

    class Client(ScriptedClient):
        def _inner_get_response(self, **_):
            return ResponseStream(updates(), finalizer=ChatResponse.from_updates)

    agent = Agent(client=Client([]), middleware=[middleware(Bus([PII()]))])
    stream = agent.run("Hello.", stream=True)
    texts = [update.text async for update in stream if update.text]
    assert (await stream.get_final_response()).text == "".join(texts)
    return texts


async def test_chunks_that_arrive_at_once_are_joined_and_the_first_is_not_kept_waiting(monkeypatch):
    monkeypatch.setattr("guardbus_maf._stream._TURN_SECONDS", 60)
    texts = await texts_read(["word "] * 50 + ["ada@", "example.com ", "word "])
    assert "".join(texts) == "word " * 50 + "[EMAIL] word "
    assert texts[0] == "word "
    assert len(texts) <= 3


async def test_chunks_that_arrive_one_by_one_reach_the_reader_one_by_one():
    texts = await texts_read(["word "] * 10, pause=0.002)
    assert texts == ["word "] * 10


async def test_a_provider_that_never_waits_does_not_starve_the_reader(monkeypatch):
    monkeypatch.setattr("guardbus_maf._stream._TURN_SECONDS", 0)
    assert len(await texts_read(["word "] * 50)) >= 25
