"""No second copy of what a guard removed survives, and what is not text is left alone."""

from dataclasses import replace

import pytest
from agents import Agent
from agents.testing import ModelStep
from openai.types import responses as api

from guardbus import Rewrite

from .support import SECRET, Script, Session, Shop, go, holds, on, redacts, runner, say, shown

pytestmark = pytest.mark.anyio


def thought(text):
    return api.ResponseReasoningItem(
        id="rs_1",
        type="reasoning",
        summary=[{"type": "summary_text", "text": text}],
        encrypted_content=f"sealed {text}",
    )


def cited(text):
    source = {"type": "url_citation", "title": text, "url": "u", "start_index": 0, "end_index": 1}
    tokens = [{"token": text, "bytes": [], "logprob": 0, "top_logprobs": []}]
    part = api.ResponseOutputText(
        type="output_text", text=text, annotations=[source], logprobs=tokens
    )
    return say("").model_copy(update={"content": [part]})


def searched(text):
    return api.ResponseFunctionWebSearch(
        id="ws_1",
        type="web_search_call",
        status="completed",
        action={"type": "search", "query": text},
    )


def events_of(items):
    done, completed = api.ResponseOutputItemDoneEvent, api.ResponseCompletedEvent
    response = api.Response.model_construct(id="resp_1", output=items)
    return [
        *(
            done(type="response.output_item.done", item=item, output_index=n, sequence_number=n)
            for n, item in enumerate(items)
        ),
        completed(type="response.completed", response=response, sequence_number=len(items)),
    ]


REWRITES = {
    "mapped": redacts("after_model"),
    "replaced": on("after_model", lambda reply: Rewrite(replace(reply, text="[X]"))),
}


@pytest.mark.parametrize("how", REWRITES)
async def test_reasoning_citations_logprobs_and_hosted_calls_keep_no_copy(how, streamed):
    items = [thought(SECRET), searched(SECRET), cited(SECRET)]
    model = Script(ModelStep.stream(events_of(items)) if streamed else items)
    session, events = Session(), []

    result = await go(
        runner(REWRITES[how]),
        Agent("A", model=model),
        streamed=streamed,
        session=session,
        events=events,
    )

    assert result.final_output == "[X]"
    assert not holds(SECRET, result, shown(result), session.written, events)
    assert not holds("rs_1", session.written)
    assert len(session.items[-1]["content"][0]["annotations"]) == (how == "mapped")


async def test_a_reply_that_is_not_changed_keeps_its_reasoning(streamed):
    items, session = [thought("Hm."), cited("Fine.")], Session()

    await go(runner(redacts("after_model")), Shop(items).agent, streamed=streamed, session=session)

    assert session.items[1:] == [item.model_dump(exclude_unset=True) for item in items]


async def test_reasoning_and_hosted_calls_flow_once_when_no_guard_judges_replies():
    items, events = [thought("Hm."), searched("tea"), say("Fine.")], []
    agent = Agent("A", model=Script(ModelStep.stream(events_of(items))))

    await go(runner(), agent, streamed=True, events=events)

    raw = [event.data for event in events if event.type == "raw_response_event"]
    assert [event.item for event in raw if event.type == "response.output_item.done"] == items


async def test_a_refusal_is_checked_as_text():
    refusal = api.ResponseOutputRefusal(type="refusal", refusal=SECRET)
    shop = Shop(say("").model_copy(update={"content": [refusal]}))

    with pytest.raises(Exception, match=r"\[X\]"):
        await go(runner(redacts("on_output")), shop.agent)


async def test_the_last_of_several_messages_stays_the_final_output(streamed):
    shop = Shop([f"Found {SECRET}.", "All done."])

    result = await go(runner(redacts("on_output")), shop.agent, streamed=streamed)

    assert [item.raw_item.content[0].text for item in result.new_items] == [
        "Found [X].",
        "All done.",
    ]


async def test_every_kind_of_item_in_the_input_is_reached_and_images_are_kept():
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{SECRET}", "detail": "low"}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": SECRET}, image]},
        *(i.model_dump(exclude_unset=True) for i in (thought(SECRET), searched(SECRET))),
        {
            "type": "function_call",
            "call_id": "c",
            "name": "f",
            "arguments": f'{{"a": ["{SECRET}"]}}',
        },
        {
            "type": "function_call_output",
            "call_id": "c",
            "output": [{"type": "input_text", "text": SECRET}],
        },
        {"type": "function_call", "call_id": "d", "name": "f", "arguments": SECRET},
        {"type": "function_call_output", "call_id": "d", "output": SECRET},
    ]
    shop = Shop("Hi.")

    await go(runner(redacts("on_input")), shop.agent, items)

    first, *rest = shop.model.last_call.input
    assert first["content"] == [{"type": "input_text", "text": "[X]"}, image]
    assert len(rest) == len(items) - 1
    assert not holds(SECRET, rest)


async def test_what_followed_rewritten_reasoning_no_longer_refers_to_it():
    kept = say("Fine.")
    history = [item.model_dump(exclude_unset=True) for item in (thought(SECRET), kept)]
    shop = Shop("Hi.")

    await go(runner(redacts("on_memory")), shop.agent, session=Session(history))

    assert holds("Fine.", shop.model.last_call.input)
    assert not any(holds(id, shop.model.last_call.input) for id in ("rs_1", kept.id))
