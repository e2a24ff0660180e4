"""LangChain's messages as the bus's, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from guardbus import GuardFailed, Message, ToolCall, ToolReply
from guardbus.adapter import Messages, thaw

from ._blocks import Change, Changes, map_fields, without_calls

M = TypeVar("M", bound=BaseMessage)

_KINDS = {"user": HumanMessage, "assistant": AIMessage, "system": SystemMessage}
# These repeat the text in a form that no guard has seen.
_COPIES = ("parsed", "audio")
_USAGE = ("token_usage", "usage", "guardbus")


def strings_of(message: BaseMessage) -> tuple[list[str], list[str], list[str]]:
    """Its text parts, its reasoning, and its other strings."""
    found: tuple[list[str], list[str], list[str]] = [], [], []
    map_fields(message, Changes(*map(collecting, found)))
    return found


def filled_strings_of(message: BaseMessage) -> tuple[list[str], list[str], list[str]]:
    """As `strings_of`, without the empty text parts, which a rewrite passes over."""
    parts, reasoning, extras = strings_of(message)
    return [part for part in parts if part], reasoning, extras


def calls_of(message: BaseMessage) -> tuple[ToolCall, ...]:
    calls = getattr(message, "tool_calls", ())
    return tuple(ToolCall(call["name"], call["args"], call["id"] or "") for call in calls)


def read_message(message: BaseMessage) -> Message:
    parts, reasoning, extras = strings_of(message)
    replies = []
    if isinstance(message, ToolMessage):
        replies, parts = [ToolReply(message.tool_call_id, "\n".join(parts))], []
    return Message(
        _role_of(message),
        [part for part in parts if part],
        tool_calls=calls_of(message),
        tool_replies=tuple(replies),
        reasoning=tuple(reasoning),
        extras=tuple(extras),
        source=message,
    )


def write_messages(view: Messages[Any], messages: Sequence[Message]) -> list[Any]:
    return view.restore(messages, _write_message)


def rewritten(
    message: M,
    parts: Sequence[str],
    reasoning: Sequence[str] = (),
    extras: Sequence[str] = (),
    calls: Sequence[ToolCall] = (),
) -> M:
    """`message` with these strings and calls, and no copy of its old ones. Images stay."""
    old_parts, old_reasoning, old_extras = filled_strings_of(message)
    same_calls = tuple(calls) == calls_of(message)
    if same_calls and (old_parts, old_reasoning, old_extras) == ([*parts], [*reasoning], [*extras]):
        return message
    if len(parts) != len(old_parts):
        parts = ["\n".join(parts)]
    changes = Changes(
        _supplying(parts),
        _supplying(reasoning if len(reasoning) == len(old_reasoning) else ()),
        _supplying(extras if len(extras) == len(old_extras) else ()),
    )
    fields = map_fields(message, changes)
    if not old_parts and any(parts):
        blocks = fields["content"]
        fields["content"] = [{"type": "text", "text": parts[0]}, *blocks] if blocks else parts[0]
    if not same_calls or fields.get("invalid_tool_calls"):
        fields = {**without_calls(fields), "tool_calls": [_host_call(call) for call in calls]}
    for key in _COPIES:
        fields.get("additional_kwargs", {}).pop(key, None)
    fields["response_metadata"] = {
        key: value
        for key, value in message.response_metadata.items()
        if key in _USAGE or isinstance(value, (str, int, float))  # not logprobs, nor raw replies
    }
    return message.model_copy(update=fields)


def _write_message(message: Message) -> BaseMessage:
    replies, source = message.tool_replies, message.source
    if len(replies) > 1:
        reason = "a rewrite cannot be applied: in LangChain a message holds one tool reply."
        raise GuardFailed(reason)
    if not isinstance(source, BaseMessage) or _role_of(source) != message.role:
        source = _empty(message)
    parts = [*message.parts, *(reply.text for reply in replies)]
    written: BaseMessage = rewritten(
        source, parts, message.reasoning, message.extras, message.tool_calls
    )
    return written


def _empty(message: Message) -> BaseMessage:
    if message.tool_replies:
        return ToolMessage("", tool_call_id=message.tool_replies[0].call_id)
    kind = _KINDS.get(message.role)
    return kind("") if kind else ChatMessage(content="", role=message.role)


def _role_of(message: BaseMessage) -> str:
    for role, kind in _KINDS.items():
        if isinstance(message, kind):
            return role
    return "tool" if isinstance(message, ToolMessage) else getattr(message, "role", message.type)


def _host_call(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "args": thaw(call.args), "id": call.id, "type": "tool_call"}


def collecting(found: list[str]) -> Callable[[str], str]:
    def collect(text: str) -> str:
        found.append(text)
        return text

    return collect


def _supplying(strings: Sequence[str]) -> Change:
    remaining = iter(strings)
    return lambda old: next(remaining, None) if old else old
