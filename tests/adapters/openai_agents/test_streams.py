import asyncio
import gc
from contextlib import aclosing

import pytest
from agents import Agent, ModelBehaviorError, Runner
from agents.testing import ModelStep
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types import responses as api

from guardbus import ConfigError, Guard, PassThrough
from guardbus_guards import PII, Retry
from guardbus_openai_agents import denial

from .support import (
    SECRET,
    Ends,
    Script,
    Session,
    Shop,
    call,
    deltas,
    denies,
    go,
    holds,
    on,
    redacts,
    runner,
    say,
)

pytestmark = pytest.mark.anyio


def delta(text):
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0, "sequence_number": 0}
    return api.ResponseTextDeltaEvent(
        type="response.output_text.delta", delta=text, logprobs=[], **place
    )


def endless(closed):
    async def events(request):
        try:
            yield delta("It starts. ")
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    return Agent("A", model=Script(ModelStep.stream(events)))


def raw(events):
    return [event.data for event in events if event.type == "raw_response_event"]


async def until_text(events):
    async for event in events:
        if deltas([event]):
            return


async def test_the_events_are_those_of_the_unguarded_stream():
    steps = [[say("One moment."), call("refund", amount=5)], [say("First."), say("Second.")]]
    seen = []
    for each in (Runner, runner()):
        events = []
        await go(each, Shop(*steps).agent, streamed=True, events=events)
        seen.append(
            [event.model_dump(exclude={"sequence_number"}) for event in raw(events)]
            + [getattr(event, "name", None) for event in events if not raw([event])]
        )

    assert sorted(map(repr, seen[1])) == sorted(map(repr, seen[0]))


async def test_events_are_numbered_and_each_part_opens_before_its_text():
    events = []

    await go(runner(PII()), Shop("Mail ana@example.com now.").agent, streamed=True, events=events)

    kinds = [event.type.removeprefix("response.") for event in raw(events)]
    assert [event.sequence_number for event in raw(events)] == list(range(len(kinds)))
    assert list(dict.fromkeys(kinds)) == [
        "created",
        "in_progress",
        "output_item.added",
        "content_part.added",
        "output_text.delta",
        "output_text.done",
        "content_part.done",
        "output_item.done",
        "completed",
    ]
    assert not holds("ana@example.com", events)


@settings(max_examples=15)
@given(st.lists(st.lists(st.sampled_from(["ana@example.com", " ", "Hello", ". "])), min_size=1))
def test_any_reply_streams_as_it_reads_whole(messages):
    async def both():
        texts, events, sessions = ["".join(words) for words in messages], [], [Session(), Session()]
        step = [say(text) for text in texts]
        whole = await go(runner(PII()), Shop(step).agent, session=sessions[0])
        stream = await go(
            runner(PII()), Shop(step).agent, streamed=True, events=events, session=sessions[1]
        )
        stored = "".join(item["content"][0]["text"] for item in sessions[0].items[1:])
        assert "".join(deltas(events)) == stored
        assert (stream.final_output, sessions[1].items) == (whole.final_output, sessions[0].items)

    asyncio.run(both())


async def test_text_that_a_gate_held_back_stays_with_its_own_message():
    first, second = say("Let me look at that for you"), say(" It is ready, and waits for you.")
    events = []

    await go(runner(PII()), Shop([first, second]).agent, streamed=True, events=events)

    texts = {first.id: "", second.id: ""}
    for event in raw(events):
        if event.type == "response.output_text.delta":
            texts[event.item_id] += event.delta
    assert list(texts.values()) == [first.content[0].text, second.content[0].text]


async def test_a_tool_call_is_shown_whole_and_as_it_was_checked():
    events = []
    shop = Shop(call("refund", amount=1, note=SECRET), "Done.")

    await go(runner(redacts("after_model")), shop.agent, streamed=True, events=events)

    pieces = [e.delta for e in raw(events) if e.type == "response.function_call_arguments.delta"]
    assert pieces == ['{"amount": 1, "note": "[X]"}']
    assert not holds(SECRET, events)


async def test_a_late_deny_ends_the_stream_with_its_message():
    class Late(type(denies("on_output"))):
        def gate(self, run):
            return PassThrough()

    events, session = [], Session()

    stream = await go(
        runner(Late()), Shop("Oops").agent, streamed=True, events=events, session=session
    )

    assert deltas(events)[-1] == stream.final_output == denial(stream).message
    assert (events[-1].name, stream.is_complete) == ("message_output_created", True)
    assert stream.run_loop_exception is None
    assert not holds("Oops", session.written)


@pytest.mark.parametrize("kind", ["response.incomplete", "response.failed"])
async def test_a_stream_that_fails_shows_none_of_its_text(kind):
    response = api.Response.model_construct(
        output=[say(SECRET)], incomplete_details={"reason": "max_output_tokens"}
    )
    failed = api.ResponseIncompleteEvent.model_construct(type=kind, response=response)
    agent = Agent("A", model=Script(ModelStep.stream([delta(SECRET), failed])))
    events, failures = [], []
    guarded = runner(redacts("on_output"), on("on_error", failures.append))

    with pytest.raises(ModelBehaviorError, match="max_output_tokens"):
        await go(guarded, agent, streamed=True, events=events)

    assert (raw(events), len(failures)) == ([], 1)


async def test_an_attempt_that_fails_before_its_text_leaves_no_event():
    async def breaks(request):
        opened = api.Response.model_construct(id="resp_lost", output=[])
        yield api.ResponseCreatedEvent.model_construct(type="response.created", response=opened)
        raise ConnectionError

    events, agent = [], Agent("A", model=Script(ModelStep.stream(breaks), "Second try."))

    await go(runner(Retry(backoff=0)), agent, streamed=True, events=events)

    assert "".join(deltas(events)) == "Second try."
    assert not holds("resp_lost", events)


async def test_a_stream_that_is_never_read_starts_no_run():
    shop, ends, tasks = Shop("Hi."), Ends(), asyncio.all_tasks()

    stream = runner(ends).run_streamed(shop.agent, "Hi")
    await asyncio.sleep(0)

    assert (shop.model.calls, ends.outcomes, asyncio.all_tasks()) == ((), [], tasks)
    assert (stream.final_output, stream.is_complete) == (None, False)
    assert stream.last_agent is shop.agent
    with pytest.raises(ConfigError, match="stream_events"):
        stream.to_input_list()


@pytest.mark.parametrize("how", ["closed", "dropped", "cancelled"])
async def test_a_stream_that_is_left_ends_the_run_and_the_providers_stream(how):
    closed, ended, tasks = [], asyncio.Queue(), asyncio.all_tasks()

    class Tells(Guard):
        def on_end(self, outcome, run):
            ended.put_nowait((outcome, list(closed)))

    stream = runner(Tells()).run_streamed(endless(closed), "Hi")
    events = stream.stream_events()
    await until_text(events)
    if how == "closed":
        await events.aclose()
    elif how == "cancelled":
        stream.cancel()
        await until_text(events)
    del events
    gc.collect()

    assert await asyncio.wait_for(ended.get(), 5) == ("cancelled", [True])
    await asyncio.gather(*asyncio.all_tasks() - tasks)
    assert stream.is_complete


async def test_a_stream_that_is_cancelled_after_its_turn_can_be_resumed():
    shop, session, guarded = (
        Shop(call("refund", amount=1), SECRET),
        Session(),
        runner(redacts("on_output")),
    )
    stream = guarded.run_streamed(shop.agent, "Hi", session=session)
    async for event in stream.stream_events():
        if getattr(event, "name", None) == "tool_output":
            stream.cancel("after_turn")
    assert len(session.items) == 3

    result = await guarded.run(shop.agent, stream.to_state(), session=session)

    assert (shop.refunds, result.final_output) == ([1], "[X]")


async def test_a_stream_has_one_reader():
    stream = runner().run_streamed(endless([]), "Hi")

    async with aclosing(stream.stream_events()) as events:
        await until_text(events)
        with pytest.raises(ConfigError, match="once"):
            await anext(stream.stream_events())
