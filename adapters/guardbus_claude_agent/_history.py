"""The conversation as the guards see it, and as the model gets it.

Claude Code stores a prompt or a result before the model call that a guard may refuse, and lets
nobody edit its transcript. So a note in the transcript says what is not to be sent again.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from guardbus.adapter import WITHHELD, Closing, as_text

from ._codec import CONTENT, Json, MessageCodec, blocks_of, is_reminder, text_block
from ._context import RunContext

_REFUSED = "[guardbus: the last prompt was refused]"
_WITHHELD = re.compile(r"\[guardbus: guards have replaced the result of ([\w-]+)\]")


def withheld_note(call_id: str) -> str:
    return f"[guardbus: guards have replaced the result of {call_id}]"


def last_reply(closing: Closing) -> list[Json]:
    """The content with which a stopped run ends."""
    notes = "".join(map(withheld_note, closing.results)) if closing.stored else _REFUSED
    return [text_block(text) for text in (closing.reply, notes) if text]


async def check_prompt(run: RunContext, blocks: list[Json]) -> list[Json]:
    """Start `run`, and give the content of its prompt as `on_input` leaves it."""
    run.input_checked = True
    await run.turn.start()
    given = [{"role": "user", "content": blocks}] if blocks else []
    checked = await run.turn.check_input(given, CONTENT)
    if blocks and {message["role"] for message in checked} != {"user"}:
        raise run.turn.unapplied("a prompt must be one or more messages of the user's", "on_input")
    return [block for message in checked for block in message["content"]]


def split(messages: Iterable[Json], replaced: Mapping[str, str]) -> list[Json]:
    """`messages` with their notes applied, and with each result in a message of its own."""
    messages = [{**message, "content": blocks_of(message["content"])} for message in messages]
    withheld: set[str] = set()
    items: list[Json] = []
    for message in messages:
        blocks = _without_notes(message["content"], withheld)
        if message["role"] == "assistant" and any(b.get("text") == _REFUSED for b in blocks):
            if items and items[-1]["role"] == "user":
                items[-1]["content"] = [*filter(is_reminder, items[-1]["content"])]
            continue
        items += [{"role": "tool", "content": [b]} for b in blocks if b["type"] == "tool_result"]
        items.append({**message, "content": [b for b in blocks if b["type"] != "tool_result"]})
    for item in items:
        if item["role"] == "tool" and (call_id := item["content"][0]["tool_use_id"]) in withheld:
            text = replaced.get(call_id, as_text(WITHHELD))
            item["content"] = [{**item["content"][0], "content": text}]
    return [item for item in items if item["content"]]


def _without_notes(blocks: list[Json], withheld: set[str]) -> list[Json]:
    """Adds to `withheld`. Claude Code may have merged a note into a result's text."""
    kept = []
    for block in blocks:
        inner = blocks_of(block.get("content")) if block["type"] == "tool_result" else [block]
        texts = (each["text"] for each in inner if each["type"] == "text")
        withheld.update(call_id for text in texts for call_id in _WITHHELD.findall(text))
        if block["type"] != "text" or _WITHHELD.sub("", block["text"]):
            kept.append(block)
    return kept


def joined(items: Iterable[Json]) -> list[Json]:
    """The reverse of `split`."""
    messages: list[Json] = []
    for item in items:
        role = "user" if item["role"] == "tool" else item["role"]
        if messages and messages[-1]["role"] == role != "system":
            messages[-1]["content"] += item["content"]
        else:
            messages.append({**item, "role": role, "content": [*item["content"]]})
    return messages


async def with_memory(run: RunContext, items: list[Json], codec: MessageCodec) -> list[Json]:
    """`items`, beginning with what `on_memory` left. It runs again if they were compacted."""
    if run.start is not None:
        before, after = run.start
        if _plain(items[: len(before)]) == before:
            return [*after, *items[len(before) :]]
    ends = (at + 1 for at, item in enumerate(items) if item["role"] in ("assistant", "tool"))
    cut = max(ends, default=0)
    memory, prompt = items[:cut], items[cut:]
    checked_prompt = prompt
    if not run.input_checked:
        content = await check_prompt(run, [b for item in prompt for b in item["content"]])
        checked_prompt = [{"role": "user", "content": content}] if content else []
    checked = await run.turn.check_memory(memory, codec)
    if checked_prompt != prompt:
        run.start = _plain(items), _plain([*checked, *checked_prompt])
    else:
        run.start = (_plain(memory), _plain(checked)) if checked != memory else ([], [])
    return [*checked, *checked_prompt]


def _plain(items: list[Json]) -> list[Json]:
    """Without the marks for the provider's cache, which move from one request to the next."""
    return [
        {
            **item,
            "content": [
                {key: value for key, value in block.items() if key != "cache_control"}
                for block in item["content"]
            ],
        }
        for item in items
    ]
