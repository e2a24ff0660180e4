"""Keeps the stored history, and the requests built from it, in a form that providers accept."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import dropwhile, islice, takewhile

from agent_framework import AgentSession, Content, HistoryProvider, Message

from ._contents import edited, is_local_call
from ._context import RunContext
from ._session import keep, kept, put


def to_send(run: RunContext, messages: Sequence[Message]) -> Sequence[Message]:
    """Repair the messages that MAF has put together for a request."""
    if run.session is None and run.memory is None:
        return messages
    messages = _paired(run.session, _with_checked_memory(run, messages))
    if run.replies == 0 and (unsent := kept(run.session, "owed")):
        return [Message("tool", list(map(Content.from_dict, unsent.values()))), *messages]
    return messages


def keep_unsent(session: AgentSession | None, messages: Iterable[Message]) -> None:
    """Save tool results for the next turn, if the provider keeps the history and awaits them."""
    if session is None or not session.service_session_id:
        return
    for content in (content for message in messages for content in message.contents):
        if content.type == "function_result":
            put(session, "owed", content.call_id or "", content.to_dict())


def note_sent(session: AgentSession | None) -> None:
    if session and kept(session, "owed"):
        keep(session, "owed", {})


def note_incomplete(session: AgentSession) -> None:
    """Mark that some calls may lack results. Only marked sessions are searched and repaired."""
    put(session, "history", "gaps", True)


def _paired(session: AgentSession | None, messages: Sequence[Message]) -> Sequence[Message]:
    """Pair each tool call with exactly one result.

    A call with no result is dropped. A call whose result came late is moved next to that result. A
    second result for a call is dropped.

    These cases arise because a conversation can continue past a call that waits for approval, and
    MAF stores the late result where it arrives. With per-call persistence, a failed run also leaves
    calls with no result.
    """
    if session is None or session.service_session_id or not kept(session, "history"):
        return messages
    repaired: list[Message] = []
    open_calls: set[str | None] = set()
    late_calls: dict[str | None, Content] = {}
    for index, message in enumerate(messages):
        contents, due = [], []
        for content in message.contents:
            key = content.call_id
            if is_local_call(content):
                if key not in _answered_next(messages, index):
                    late_calls[key] = content
                    continue
                open_calls.add(key)
            elif content.type == "function_result" and message.role == "tool":
                if key in open_calls:
                    open_calls.remove(key)
                elif key in late_calls:
                    due.append(late_calls.pop(key))
                else:
                    continue
            contents.append(content)
        if due:
            repaired.append(Message("assistant", due))
        if len(contents) < len(message.contents):
            message = edited(message, contents=contents)
        if contents:
            repaired.append(message)
    return repaired


def _answered_next(messages: Sequence[Message], index: int) -> set[str | None]:
    """Return the call ids of the results that directly follow the reply at `index`."""
    after = dropwhile(lambda m: m.role == "assistant", islice(messages, index + 1, None))
    return {key for message in takewhile(_result_ids, after) for key in _result_ids(message)}


def _result_ids(message: Message) -> list[str | None]:
    return [content.call_id for content in message.contents if content.type == "function_result"]


def _with_checked_memory(run: RunContext, messages: Sequence[Message]) -> Sequence[Message]:
    """With per-call persistence MAF loads the raw history again for each later model call."""
    memory = run.memory
    if memory is None or run.replies == memory.replies or not run.stores_each_call:
        return messages
    to_skip = dict(memory.loaded)
    newer = []
    for message in messages:
        source = source_of(message)
        if source and to_skip.get(source):
            to_skip[source] -= 1
        else:
            newer.append(message)
    return [*memory.messages, *newer]


def source_of(message: Message) -> str | None:
    source: str | None = message.additional_properties.get("_attribution", {}).get("source_id")
    return source


def replace_results(messages: Sequence[Message], texts: Mapping[str, str]) -> None:
    """Replace the results of the last reply's tool calls with `texts`, by call id."""
    for message in reversed(messages):
        for content in message.contents:
            if content.type == "function_result" and (key := content.call_id or "") in texts:
                replace_result(content, texts[key])
        if any(content.type == "function_call" for content in message.contents):
            return


def replace_result(content: Content, text: str) -> None:
    """Replace a result in place, because MAF has put the same object in the response."""
    new = Content.from_function_result(content.call_id or "", id=content.id, result=text)
    vars(content).update(vars(new))


def put_in_order(messages: list[Message], streamed: list[Message], proper: list[Message]) -> None:
    """Restore the order of a reply whose text was streamed ahead of its reasoning."""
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


def drop_unanswered_calls(messages: list[Message]) -> None:
    """Drop calls left without results when a reader quits early. Providers reject them."""
    contents = [content for message in messages for content in message.contents]
    answered = {content.call_id for content in contents if content.type == "function_result"}
    if any(content.user_input_request for content in contents):
        return
    for message in messages:
        message.contents = [
            c for c in message.contents if not is_local_call(c) or c.call_id in answered
        ]
    messages[:] = [message for message in messages if message.contents]


def last_results(messages: list[Message]) -> list[Message]:
    results: list[Message] = []
    for message in reversed(messages):
        if any(content.type == "function_call" for content in message.contents):
            break
        if message.role == "tool":
            results.insert(0, message)
    return results


async def save_last_results(
    run: RunContext, session: AgentSession, messages: list[Message]
) -> None:
    """Store the last tool results. MAF would store them with the next reply, but none came."""
    results = last_results(messages)
    for provider in run.agent.context_providers if results else ():
        if isinstance(provider, HistoryProvider) and provider.store_inputs:
            state = session.state.setdefault(provider.source_id, {})
            await provider.save_messages(session.session_id, results, state=state)
