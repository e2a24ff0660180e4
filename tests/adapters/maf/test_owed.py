"""A conversation that the provider keeps gets each result once, however a run ends."""

import pytest
from agent_framework import ChatResponseUpdate, chat_middleware

from guardbus import Ask, Bus, ToolCall
from guardbus_contract.support import SECRET, Tools, allows, blocks_secret, hooked, texts
from guardbus_maf import answer
from guardbus_maf.testing import ScriptedClient
from tests.contract.drivers.maf import entries

from .support import guarded, run

pytestmark = pytest.mark.anyio

REFUNDS = [ToolCall("refund", {"amount": amount}) for amount in (5, 6)]


class Thread(ScriptedClient):
    """One conversation that only grows, so it is sent new messages alone."""

    STORES_BY_DEFAULT = True

    def __init__(self, script):
        super().__init__(script)
        self.results = []

    async def _play(self, messages, options):
        for piece in await self._pieces(messages):
            if isinstance(piece, Exception):
                raise piece
            contents = [self._content_of(piece)]
            yield ChatResponseUpdate(role="assistant", contents=contents, conversation_id="thread")
        self.results += texts(entries(messages), "result")


def threaded(guards, script):
    agent = guarded(guards, Thread(script), tools=Tools().all, adapter={"service_history": True})
    return agent, agent.create_session()


async def test_the_conversations_id_is_streamed_once_the_reply_stands():
    def note(update):
        seen.append(update.conversation_id)
        return update

    @chat_middleware
    async def listens(context, call_next):
        context.stream_update_transforms.append(note)
        await call_next()

    seen = []
    agent, session = threaded([hooked(on_input=allows)], ["Hi."])
    await run(agent, "hi", True, session=session, middleware=[listens])
    assert (seen, session.service_session_id) == ([None, "thread"], "thread")


async def test_a_result_is_sent_again_after_the_provider_has_failed(streamed):
    agent, session = threaded([hooked(on_input=allows)], [REFUNDS[0], TimeoutError(), "Fine."])
    with pytest.raises(TimeoutError):
        await run(agent, "hi", streamed, session=session)
    await run(agent, "and now?", streamed, session=session)
    assert agent.client.results == ["refunded 5"]


async def test_a_result_is_not_sent_again_after_the_reply_to_it_was_denied(streamed):
    agent, session = threaded([hooked(on_output=blocks_secret)], [REFUNDS[0], SECRET, "Fine."])
    for text in ("hi", "and now?"):
        await run(agent, text, streamed, session=session)
    assert agent.client.results == ["refunded 5"]


async def test_the_result_of_the_first_answer_waits_for_the_last(streamed):
    bus = Bus([hooked(before_tool=lambda c, run: Ask("large"))], store=":memory:", approver="pause")
    agent, session = threaded(bus, [REFUNDS, "Done."])
    for request in (await run(agent, "hi", streamed, session=session))[0].user_input_requests:
        await run(agent, answer(request, True), streamed, session=session)
    assert agent.client.results == ["refunded 5", "refunded 6"]
