"""The context provider: it checks the memory, and installs the chat and function seams.

Only middleware that a provider adds runs inside MAF's per-call history writer, and only the last
provider sees all that was loaded. It stays on the agent, and does nothing in an unguarded run.
"""

from __future__ import annotations

from typing import Any

from agent_framework import (
    AgentSession,
    ContextProvider,
    HistoryProvider,
    Message,
    SessionContext,
    SupportsAgentRun,
)

from ._chat import CHAT_SEAM
from ._extras import is_local_call
from ._function import FUNCTION_SEAM
from ._input import check_later_input
from ._memory import check_memory
from ._owed import owe
from ._pause import withdraw_requests
from ._visit import Visit, current

_SOURCE = "guardbus_seams"


class _Provider(ContextProvider):
    async def before_run(
        self,
        *,
        agent: SupportsAgentRun,
        session: AgentSession,
        context: SessionContext,
        state: dict[str, Any],
    ) -> None:
        if visit := _visit_of(agent, session):
            await check_later_input(visit, context.input_messages)
            await check_memory(visit, context)
            context.extend_middleware(_SOURCE, [FUNCTION_SEAM, CHAT_SEAM])
            visit.wired = True

    async def after_run(
        self,
        *,
        agent: SupportsAgentRun,
        session: AgentSession,
        context: SessionContext,
        state: dict[str, Any],
    ) -> None:
        visit = _visit_of(agent, session)
        if visit is None or context.response is None:
            return
        visit.wired = False
        for streamed, proper in visit.reordered:
            _put_in_order(context.response.messages, streamed, proper)
        if visit.paused and visit.turn.stop:
            withdraw_requests(visit, context.response.messages)
        if visit.abandoned:
            _drop_unanswered_calls(context.response.messages)
        if visit.paused:
            owe(session, _last_results(context.response.messages))
        if (visit.paused or visit.abandoned) and visit.stores_each_call:
            await _save_last_results(visit, session, context.response.messages)


_PROVIDER = _Provider(_SOURCE)


def install_provider(agent: Any) -> None:
    providers = agent.context_providers
    if not providers or providers[-1] is not _PROVIDER:
        # A new list, since another run may be walking the old one.
        agent.context_providers = [*(p for p in providers if p is not _PROVIDER), _PROVIDER]


def _visit_of(agent: object, session: AgentSession) -> Visit | None:
    session.state.pop(_SOURCE, None)  # MAF makes an entry for every provider
    visit = current.get()
    return visit if visit and visit.agent is agent else None


def _put_in_order(messages: list[Message], streamed: list[Message], proper: list[Message]) -> None:
    """Text may flow ahead of the reasoning before it, but providers want it back as it came."""
    contents = [content for message in streamed for content in message.contents]
    for start in range(len(messages) - len(streamed) + 1):
        found = messages[start : start + len(streamed)]
        given = [content for message in found for content in message.contents]
        own = [content for content in given if content.type != "function_approval_request"]
        if own == contents:
            proper[-1].contents += [c for c in given if c.type == "function_approval_request"]
            for message in proper:
                message.author_name = message.author_name or found[0].author_name
            messages[start : start + len(streamed)] = proper
            return


def _drop_unanswered_calls(messages: list[Message]) -> None:
    """A reader may leave between a call and its result, and providers reject such a history."""
    contents = [content for message in messages for content in message.contents]
    answered = {content.call_id for content in contents if content.type == "function_result"}
    if any(content.user_input_request for content in contents):
        return
    for message in messages:
        message.contents = [
            c for c in message.contents if not is_local_call(c) or c.call_id in answered
        ]
    messages[:] = [message for message in messages if message.contents]


def _last_results(messages: list[Message]) -> list[Message]:
    results: list[Message] = []
    for message in reversed(messages):
        if any(content.type == "function_call" for content in message.contents):
            break
        if message.role == "tool":
            results.insert(0, message)
    return results


async def _save_last_results(visit: Visit, session: AgentSession, messages: list[Message]) -> None:
    """The per-call writer stores results with the next reply, and this run has had none."""
    results = _last_results(messages)
    for provider in visit.agent.context_providers if results else ():
        if isinstance(provider, HistoryProvider) and provider.store_inputs:
            state = session.state.setdefault(provider.source_id, {})
            await provider.save_messages(session.session_id, results, state=state)
