"""Streams that are not one plain text: retried, in several messages, or of several kinds."""

import asyncio
import gc
import weakref

import anyio
import pytest
from agent_framework import (
    AgentResponse,
    ChatResponseUpdate,
    Content,
    InMemoryHistoryProvider,
    agent_middleware,
)

from guardbus import Ask, Bus, Deny, GuardFailed, HoldBack, ToolCall
from guardbus_contract.support import NO, SECRET, Tools, allows, blocks_secret, hooked
from guardbus_guards import PII

from .support import Verbatim, guarded, history, run

pytestmark = pytest.mark.anyio

OPENING = "Here is a long and harmless opening. "
GATED = hooked(on_output=blocks_secret, gate=lambda run: HoldBack(SECRET))
UNJUDGED = hooked(before_tool=allows)


def update(*contents, **fields):
    contents = [Content.from_text(c) if isinstance(c, str) else c for c in contents]
    return ChatResponseUpdate(role="assistant", contents=contents, **fields)


async def retries(call, proceed, run):
    result = await proceed(call)
    return await proceed(call) if result.error and proceed.repeatable else result


@pytest.mark.parametrize("guard", [GATED, UNJUDGED], ids=["gated", "unjudged"])
@pytest.mark.parametrize(
    "first",
    [
        [update(""), update(Content.from_usage({"input_token_count": 99}))],
        [update("PLAN", Content.from_function_call("c1", "refund", arguments="{"))],
    ],
    ids=["nothing visible", "half a call"],
)
async def test_a_second_attempt_flows_and_has_nothing_of_the_first(guard, first):
    second = [update(OPENING), update(OPENING), update(OPENING * 2, merge_mode="append")]
    client = Verbatim([*first, ConnectionError()], second)
    _, updates = await run(guarded([hooked(around_model=retries), guard], client), "hi", True)
    assert {content.type for each in updates for content in each.contents} == {"text"}
    assert "".join(each.text for each in updates) == OPENING * 4
    assert len([each for each in updates if each.text]) >= 3


async def test_a_second_attempt_may_end_by_repeating_its_text():
    whole = Content.from_text(OPENING, merge_mode="replace")
    client = Verbatim([update("PLAN"), ConnectionError()], [update(OPENING), update(whole)])
    _, updates = await run(guarded([hooked(around_model=retries), GATED], client), "hi", True)
    assert "".join(each.text for each in updates) == OPENING


def refusal(text):
    return Content.from_text(text, additional_properties={"model_output_kind": "refusal"})


REPLIES = {
    "two messages": [update(OPENING, message_id="m1"), update(OPENING, message_id="m2")],
    "a refusal": [update(refusal(OPENING)), update(refusal(OPENING))],
    "text, then a refusal": [update(OPENING), update(refusal(OPENING))],
    "text behind an image": [update(OPENING, Content.from_data(b"pixels", "image/png"), OPENING)],
    "a replaced message": [update(OPENING), update("No.", merge_mode="replace")],
}


@pytest.mark.parametrize("reply", REPLIES)
async def test_the_updates_of_a_gated_reply_add_up_to_the_unguarded_one(reply):
    async def shapes(guards):
        response, updates = await run(guarded(guards, Verbatim(REPLIES[reply])), "hi", True)
        return [
            [[(c.type, c.text) for c in message.contents] for message in each.messages]
            for each in (response, AgentResponse.from_updates(updates))
        ]

    assert await shapes([GATED]) == await shapes(None)


async def test_a_late_deny_takes_back_the_text_of_a_message_that_has_an_id(per_call):
    reply = [update(OPENING, message_id="m1"), update(OPENING + SECRET, message_id="m2")]
    agent = guarded([GATED], Verbatim(reply), per_call=per_call)
    session = agent.create_session()
    response, updates = await run(agent, "hi", True, session=session)
    assert {each.message_id for each in updates if each.text} == {"m1"}
    assert [message.text for message in history(session)] == ["hi", NO.message]
    assert response.text == NO.message


async def test_the_reader_gets_text_early_from_a_provider_that_never_waits():
    def pieces():
        for piece in range(20):
            written.append(piece)
            yield update(OPENING)

    written = []
    async with guarded([PII()], Verbatim(pieces())).run("hi", stream=True) as stream:
        await anext(stream)
        assert len(written) < 20


async def test_a_run_that_a_sibling_has_stopped_streams_no_request_for_approval():
    def before_tool(call, run):
        return Ask("large") if call.name == "refund" else Deny("stop", halt=True)

    bus = Bus([hooked(before_tool=before_tool)], store=":memory:", approver="pause")
    script = [[ToolCall("refund", {"amount": 5}), ToolCall("dossier")]]
    agent = guarded(bus, script, tools=Tools().all)
    _, updates = await run(agent, "hi", True, session=agent.create_session())
    assert not any(each.user_input_requests for each in updates)


async def test_a_reader_that_leaves_keeps_the_tools_that_ran_in_the_history(per_call):
    script = [ToolCall("refund", {"amount": 5}), OPENING * 3]
    agent = guarded([GATED], script, tools=Tools().all, per_call=per_call)
    session = agent.create_session()
    async with agent.run("hi", stream=True, session=session) as stream:
        while not (await anext(stream)).text:
            pass
    assert [message.role for message in history(session)][:3] == ["user", "assistant", "tool"]


async def test_a_reader_that_is_cancelled_between_updates_still_has_its_turn_stored():
    class Remote(InMemoryHistoryProvider):
        async def save_messages(self, *arguments, **options):
            await anyio.lowlevel.checkpoint()
            await super().save_messages(*arguments, **options)

    agent = guarded([GATED], [OPENING * 3], context_providers=[Remote()])
    session = agent.create_session()
    with anyio.CancelScope() as scope:
        stream = agent.run("hi", stream=True, session=session)
        await anext(stream)
        scope.cancel()
        await stream.close()
    assert [message.role for message in history(session)] == ["user", "assistant"]


async def test_a_stream_that_has_ended_keeps_nothing_alive():
    agent = guarded([GATED], ["Hi."])
    await run(agent, "hi", True)
    client = weakref.ref(agent.client)
    del agent
    await asyncio.sleep(0)
    gc.collect()
    assert client() is None


async def test_the_providers_stream_is_closed_when_a_gate_fails():
    class Broken(HoldBack):
        def feed(self, text):
            raise KeyError

    class Open(Verbatim):
        def _play(self, messages, options):
            self.playing = super()._play(messages, options)
            return self.playing

    client = Open([update(OPENING), update(OPENING)])
    guard = hooked(on_output=allows, gate=lambda run: Broken(SECRET))
    with pytest.raises(GuardFailed):
        await run(guarded([guard], client), "hi", True)
    assert await anext(client.playing, None) is None


async def test_a_failure_that_the_reader_does_not_stay_for_is_not_logged(caplog):
    async def breaks_when_it_is_closed():
        try:
            await anyio.sleep_forever()
        finally:
            raise ConnectionError

    agent = guarded([GATED], [[OPENING, breaks_when_it_is_closed]])
    async with agent.run("hi", stream=True) as stream:
        await anext(stream)
        await anyio.wait_all_tasks_blocked()
    del stream
    await asyncio.sleep(0)
    gc.collect()
    assert [record for record in caplog.records if record.name == "asyncio"] == []


async def test_a_call_that_the_provider_adds_as_it_finishes_is_streamed_too():
    class Late(Verbatim):
        def _inner_get_response(self, **request):
            def add(response):
                response.messages[0].contents.append(call)
                return response

            stream = super()._inner_get_response(**request)
            return stream.with_result_hook(add) if len(self.replies) == 2 else stream

    call = Content.from_function_call("c1", "dossier", arguments="{}")
    agent = guarded([UNJUDGED], Late([update("Reading.")], [update("Done.")]), tools=Tools().all)
    _, updates = await run(agent, "hi", True)
    kinds = [content.type for each in updates for content in each.contents]
    assert kinds == ["text", "function_call", "function_result", "text"]


async def test_a_run_ends_at_once_when_a_stream_hook_of_earlier_middleware_fails():
    def fails(update):
        raise KeyError

    @agent_middleware
    async def earlier(context, call_next):
        context.stream_update_transforms.append(fails)
        await call_next()

    log = []
    agent = guarded([hooked(on_end=lambda outcome, run: log.append(outcome))], [OPENING])
    agent.middleware.insert(0, earlier)
    stream = agent.run("hi", stream=True)
    with pytest.raises(KeyError):
        await anext(stream)
    assert log == ["cancelled"]


async def test_a_run_ends_at_once_when_earlier_middleware_closes_its_stream_unread():
    @agent_middleware
    async def earlier(context, call_next):
        await call_next()
        await context.result.close()
        log.append("closed")

    log = []
    agent = guarded([hooked(on_end=lambda outcome, run: log.append(outcome))], [])
    agent.middleware.insert(0, earlier)
    await agent.run("hi", stream=True)
    assert log == ["cancelled", "closed"]
