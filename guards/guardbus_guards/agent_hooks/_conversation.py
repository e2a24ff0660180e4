"""Converts messages to agent-hooks entries, and transformed entries back to messages.

An entry has `role` and `content`, which is always a string. A message that calls tools also has
`tool_calls`, and each tool result is an entry of its own, with `tool_call_id`. A message's first
entry also has its `reasoning`, `extras` and `references`, where there are any.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, TypeAlias

from guardbus import Message, ToolCall, ToolReply

from ._json import fingerprint, member, merged, shaped, to_json

Entry: TypeAlias = dict[str, Any]


def side_texts(content: object) -> dict[str, list[str]]:
    """The reasoning, extras and references of a message or an event."""
    names = ("reasoning", "extras", "references")
    return {name: list(texts) for name in names if (texts := getattr(content, name, ()))}


def entries_of(message: Message) -> list[Entry]:
    entries: list[Entry] = []
    if message.parts or message.tool_calls or not message.tool_replies:
        entries.append({"role": message.role, "content": "\n".join(message.parts)})
        if message.tool_calls:
            entries[0]["tool_calls"] = show_calls(message.tool_calls)
    entries += [
        {"role": "tool", "content": reply.text, "tool_call_id": reply.call_id}
        for reply in message.tool_replies
    ]
    entries[0] |= side_texts(message)
    return entries


def show_calls(calls: Sequence[ToolCall]) -> list[dict[str, Any]]:
    return [{"id": call.id, "name": call.name, "args": to_json(call.args)} for call in calls]


def read_calls(originals: Sequence[ToolCall], holder: Any) -> list[ToolCall]:
    """The `tool_calls` of a transformed reply or entry."""
    calls = []
    known = {(call.id, call.name): call for call in originals}
    for wanted in member(holder, "tool_calls", list, default=[]):
        call_id, name = member(wanted, "id", str, default=""), member(wanted, "name", str)
        call = known.get((call_id, name)) or ToolCall(name, id=call_id)
        calls.append(replace(call, args=merged(call.args, member(wanted, "args", dict))))
    return calls


def rewritten(message: Message, entries: Sequence[Entry]) -> Message:
    """`message` with the content of `entries`. Content that entries omit, such as images, stays."""
    shown = entries_of(message)
    if fingerprint(entries) == fingerprint(shown):
        return message
    own = [entry for entry in entries if "tool_call_id" not in entry]
    text = "\n".join(member(entry, "content", str, default="") for entry in own)
    # Unchanged reasoning and extras are dropped with the old text, because they may quote it.
    beside: dict[str, Any] = {
        name: [shaped(each, str, name) for each in member(entry, name, list, default=[])]
        for name, texts in side_texts(message).items()
        for entry in entries
        if entry.get(name, texts) != texts
    }
    return replace(
        message,
        **beside,
        role=member(own[0], "role", str) if own else message.role,
        parts=message.parts if text == "\n".join(message.parts) else [text],
        tool_calls=[call for entry in own for call in read_calls(message.tool_calls, entry)],
        tool_replies=[
            ToolReply(member(entry, "tool_call_id", str), member(entry, "content", str, default=""))
            for entry in entries
            if "tool_call_id" in entry
        ],
    )


def read_messages(originals: Sequence[Message], wanted: Any) -> list[Message]:
    """The messages for the transformed list `wanted`, whose entries may differ in any way."""
    for entry in shaped(wanted, list, "messages"):
        member(entry, "role", str)
    owned = [(index, entry) for index, m in enumerate(originals) for entry in entries_of(m)]
    origins = dict(_aligned([entry for _, entry in owned], wanted))
    owners = [
        owned[origins[place]][0] if place in origins else None for place in range(len(wanted))
    ]
    messages: list[Message] = []
    for owner, group in groupby(zip(owners, wanted, strict=True), key=lambda pair: pair[0]):
        entries = [entry for _, entry in group]
        if owner is None:
            messages += (rewritten(Message(entry["role"]), [entry]) for entry in entries)
        else:
            messages.append(rewritten(originals[owner], entries))
    return messages


def _aligned(shown: list[Entry], wanted: list[Entry]) -> Iterator[tuple[int, int]]:
    """Pairs each index in `wanted` with its original index in `shown`, if that is unambiguous.

    A wrong guess would hand the images of a dropped message to its neighbour.
    """
    before, after = (list(map(fingerprint, entries)) for entries in (shown, wanted))
    for _, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        for role in {entry["role"] for entry in shown[start:end]}:
            old = [place for place in range(start, end) if shown[place]["role"] == role]
            new = [place for place in range(new_start, new_end) if wanted[place]["role"] == role]
            if len(old) == len(new):
                yield from zip(new, old, strict=True)
