"""The result of a tool that Claude Code ran, as an event and back.

Claude Code ignores a new result of a built-in tool unless it has the tool's own shape.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from guardbus import Denied, ToolCall, ToolResult
from guardbus.adapter import Turn, as_text, thaw

from ._codec import CONTENT, Json, blocks_of, text_block

_LABELS = ("type", "status", "mode")  # these choose among a tool's shapes
_SHORTEST_LINE = 6  # a shorter line could appear in any result by chance


@dataclass(frozen=True, repr=False)
class Rewritten:
    """A result as the guards left it, and the lines that they took out, if it can be changed."""

    text: str
    removed: frozenset[str] | None = None

    @classmethod
    def of(cls, result: ToolResult, before: Any, after: Any) -> Rewritten:
        kept = "\n".join(_strings(after))
        lines = {line.strip() for text in _strings(before) for line in text.splitlines()}
        gone = lines - {line.strip() for line in kept.splitlines()}
        return cls(as_text(result), frozenset(x for x in gone if len(x) >= _SHORTEST_LINE))

    def is_ignored(self, shown: Any) -> bool:
        """Whether Claude Code still has the old result in `shown`."""
        if self.removed is None:
            return True
        lines = {line for text in _strings(shown) for line in text.splitlines()}
        unnumbered = {line.partition("\t")[2] for line in lines}
        return not self.removed.isdisjoint(map(str.strip, lines | unnumbered))


def read_result(call: ToolCall, response: Any) -> ToolResult:
    if (blocks := _blocks(call, response)) is not None:
        return CONTENT.read_result(call, [{"role": "tool", "content": blocks}])
    if file := _binary_file(response):
        described = {**response, "file": {**file, "base64": ""}}
        return ToolResult(call, described, media=[file.get("type") or "application/pdf"])
    if isinstance(response, dict) and response.get("isImage"):
        return ToolResult(call, {**response, "stdout": ""}, media=["image"])
    return ToolResult(call, response)


def write_result(turn: Turn, response: Any, result: ToolResult) -> Any:
    """`response` as the guards left it in `result`: `response` itself if they changed nothing."""
    call, value = result.call, thaw(result.value)
    if result.error is not None:
        return saying(call.name, response, as_text(result))
    if (blocks := _blocks(call, response)) is not None:
        written = write_blocks(turn, blocks, result)
        if written is blocks:
            return response
        return {**response, "content": written} if call.delegates else written
    if as_text(value) == as_text(read_result(call, response).value):
        return response
    if isinstance(value, dict) and isinstance(response, dict) and value.keys() == response.keys():
        if file := _binary_file(response):
            return {**value, "file": {**value["file"], "base64": file["base64"]}}
        return {**value, "stdout": response["stdout"]} if response.get("isImage") else value
    return saying(call.name, response, as_text(result))


def write_blocks(turn: Turn, blocks: list[Json], result: ToolResult) -> list[Json]:
    output = [{"role": "tool", "content": blocks}]
    try:
        written = turn.write_result(output, result, CONTENT)
    except Denied as denied:
        return [text_block(as_text(denied.verdict))]
    return blocks if written is output else [b for each in written for b in each["content"]]


def saying(tool: str, response: Any, text: str) -> Any:
    """A result in the shape of `response`, with `text` in place of all that it said."""
    if tool.startswith("mcp__"):
        return [text_block(text)]
    if tool == "Read":  # which has other shapes for images and notebooks
        lines = {"numLines": 1, "startLine": 1, "totalLines": 1}
        return {"type": "text", "file": {"filePath": "", "content": text, **lines}}
    if tool == "Bash":
        return {"stdout": text, "stderr": "", "interrupted": False}
    return _overwritten(response, text)


def _overwritten(value: Any, text: str) -> Any:
    if isinstance(value, dict):
        return {k: v if k in _LABELS else _overwritten(v, text) for k, v in value.items()}
    if isinstance(value, list):
        return [_overwritten(item, text) for item in value[:1]]
    return text if isinstance(value, str) and value else value


def _blocks(call: ToolCall, response: Any) -> list[Json] | None:
    if call.delegates and isinstance(response, dict) and "content" in response:
        return blocks_of(response["content"])
    if call.name.startswith("mcp__"):
        listed = isinstance(response, list) and all(isinstance(b, dict) for b in response)
        return response if listed else [text_block(as_text(response))]
    return None


def _binary_file(response: Any) -> Json | None:
    file = response.get("file") if isinstance(response, dict) else None
    return file if isinstance(file, dict) and "base64" in file else None


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
