"""The context provider that checks memory, and adds the inner chat and function middleware.

We need a provider for two reasons. Only middleware that a provider adds runs inside MAF's per-call
history writer, and only the last provider sees everything that was loaded. The provider stays on
the agent, and does nothing in an unguarded run.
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

from guardbus.adapter import same_or

from ._answers import explain_rejections, has_answers, take_answers
from ._chat import CHAT_SEAM
from ._context import CheckedMemory, RunContext, current
from ._history import (
    drop_unanswered_calls,
    keep_unsent,
    last_results,
    put_in_order,
    save_last_results,
    source_of,
)
from ._pause import withdraw_requests
from ._tools import FUNCTION_SEAM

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
        if run := _run_of(agent, session):
            if same_or(run.checked_input, context.input_messages) is not run.checked_input:
                await _check_later_input(run, context.input_messages)
            await _check_memory(run, context)
            context.extend_middleware(_SOURCE, [FUNCTION_SEAM, CHAT_SEAM])
            run.wired = True

    async def after_run(
        self,
        *,
        agent: SupportsAgentRun,
        session: AgentSession,
        context: SessionContext,
        state: dict[str, Any],
    ) -> None:
        run = _run_of(agent, session)
        if run is None or context.response is None:
            return
        run.wired = False
        explain_rejections(run, context.response.messages)
        for streamed, proper in run.reordered:
            put_in_order(context.response.messages, streamed, proper)
        if run.paused and run.turn.stop:
            withdraw_requests(run, context.response.messages)
        if run.abandoned:
            drop_unanswered_calls(context.response.messages)
        if run.paused:
            keep_unsent(session, last_results(context.response.messages))
        if (run.paused or run.abandoned) and run.stores_each_call:
            await save_last_results(run, session, context.response.messages)


_PROVIDER = _Provider(_SOURCE)


def install_provider(agent: Any) -> None:
    providers = agent.context_providers
    if not providers or providers[-1] is not _PROVIDER:
        # Build a new list, because another run may be iterating over the old one.
        agent.context_providers = [*(p for p in providers if p is not _PROVIDER), _PROVIDER]


def _run_of(agent: object, session: AgentSession) -> RunContext | None:
    session.state.pop(_SOURCE, None)  # MAF makes an entry for every provider
    run = current.get()
    return run if run and run.agent is agent else None


async def check_input(run: RunContext, messages: list[Message], answered: bool) -> list[Message]:
    if answered:  # first, so that a rejection counts even if the input is denied
        messages = await take_answers(run, messages)
    run.checked_input = await run.turn.check_input(messages, run.codec)
    return list(run.checked_input)


async def _check_later_input(run: RunContext, messages: list[Message]) -> None:
    """Check, in place, what agent middleware after ours has added to `messages`."""
    known = set(map(id, run.checked_input))
    places = [index for index, message in enumerate(messages) if id(message) not in known]
    if not places:
        return
    added = [messages[index] for index in places]
    added = await check_input(run, added, has_answers(added))
    if len(added) == len(places):
        for index, message in zip(places, added, strict=True):
            messages[index] = message
    else:
        messages[:] = [*(message for message in messages if id(message) in known), *added]
    run.checked_input = list(messages)


async def _check_memory(run: RunContext, context: SessionContext) -> None:
    run.memory = None
    messages = context.get_messages()
    run.codec.retrieved = _retrieved(run, context) if messages else set()
    checked = await run.turn.check_memory(messages, run.codec)
    if same_or(messages, checked) is messages:
        return
    loaded = {source: len(messages) for source, messages in context.context_messages.items()}
    context.context_messages.clear()
    # MAF stores a message with no source as input, so a new message takes the previous source.
    source = "guardbus"
    for message in checked:
        source = source_of(message) or source
        context.extend_messages(source, [message])
    run.memory = CheckedMemory(context.get_messages(), loaded, run.replies)


def _retrieved(run: RunContext, context: SessionContext) -> set[int]:
    stored = {p.source_id for p in run.agent.context_providers if isinstance(p, HistoryProvider)}
    return {
        id(message)
        for source, loaded in context.context_messages.items()
        if source not in stored
        for message in loaded
    }
