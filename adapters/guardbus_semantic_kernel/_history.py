"""What a run leaves in its thread, and what a stopped one tells the caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from semantic_kernel import contents as sk
from semantic_kernel.agents import AgentResponseItem

from guardbus import ConfigError, Deny, Output
from guardbus.adapter import Turn, deny_fields, with_fields

from ._codec import KEY


def denial(response: AgentResponseItem[Any] | sk.ChatMessageContent) -> Deny | None:
    """Find out whether a guard's denial ended a run.

    :param response: The agent's response, or its message. For a stream, pass the last item.
    :return: The `Deny` that ended the run, or `None` if there was none.
    :raises ConfigError: If `response` is neither a response nor a message.
    """
    if not isinstance(response, AgentResponseItem | sk.ChatMessageContent):
        raise ConfigError("denial() takes an agent's response, or its message.")
    fields = response.metadata.get(KEY, {}).get("denial")
    return Deny(**fields) if fields else None


def last_words(turn: Turn, name: str | None = None) -> sk.ChatMessageContent:
    """The reply of a stopped run."""
    fields = deny_fields(deny) if (deny := turn.run.denial) else None
    return sk.ChatMessageContent(
        role=sk.AuthorRole.ASSISTANT,
        items=[sk.TextContent(text=turn.last_words)],
        name=name,
        metadata={KEY: {"version": 1, "denial": fields}},
    )


def closed(
    turn: Turn,
    said: Sequence[sk.ChatMessageContent],
    made: Sequence[sk.ChatMessageContent],
    name: str,
) -> list[sk.ChatMessageContent]:
    """The messages to store for a stopped run, from its input `said` and the replies `made`."""
    items = [item for message in made for item in message.items]
    answered = {item.id for item in items if isinstance(item, sk.FunctionResultContent)}
    calls = [item for item in items if isinstance(item, sk.FunctionCallContent)]
    unanswered = [call for call in calls if call.id not in answered]
    closing = turn.closing(call.id or "" for call in unanswered)
    if not closing.stored:
        return []
    # A reply without tool calls is the denied reply, so it is not kept.
    kept = [message for message in made if any(map(_is_of_a_call, message.items))]
    kept += [
        sk.FunctionResultContent(id=call.id, name=call.name).to_chat_message_content()
        for call in unanswered
    ]
    for at in reversed(range(len(kept))):  # only the last batch, since some providers reuse ids
        if not isinstance(item := kept[at].items[0], sk.FunctionResultContent):
            break
        if (text := closing.results.get(item.id or "")) is not None:
            item = with_fields(item, result=text, inner_content=None, metadata={})
            kept[at] = with_fields(kept[at], items=[item])
    return [*said, *kept, last_words(turn, name)]


async def checked_answer(turn: Turn, reply: sk.ChatMessageContent) -> sk.ChatMessageContent:
    """After a filter's `terminate`, the tools' results are the answer, so they are output."""
    if reply.role != sk.AuthorRole.TOOL or turn.stop or not turn.guards_on("on_output"):
        return reply
    items = []
    for item in reply.items:
        text = str(item)
        if (checked := (await turn.check(Output(text))).text) != text:
            item = with_fields(item, result=checked, inner_content=None, metadata={})
        items.append(item)
    return with_fields(reply, items=items)


def _is_of_a_call(item: object) -> bool:
    return isinstance(item, sk.FunctionCallContent | sk.FunctionResultContent)
