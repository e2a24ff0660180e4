"""A scripted chat client, for testing agents offline."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from inspect import isawaitable
from typing import Any, TypeAlias

import anyio.lowlevel
from agent_framework import (
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    Message,
    ResponseStream,
    UsageDetails,
)
from agent_framework.observability import ChatTelemetryLayer

from guardbus import ToolCall, Usage

__all__ = ["ScriptedClient"]

Piece: TypeAlias = str | ToolCall | Content | Usage | Exception | Callable[[], Awaitable[object]]
"""One piece of a reply.

It is text, a tool call, any MAF content, the usage, an error to raise, or a function to await.
"""
Reply: TypeAlias = str | ToolCall | Content | Exception | Sequence[Piece]
"""One reply: a single piece, or a list of pieces."""
Step: TypeAlias = Reply | Callable[[Sequence[Message]], Reply | Awaitable[Reply]]
"""One step of a script: a reply, or a function that takes the request's messages and returns one.
"""


class ScriptedClient(
    FunctionInvocationLayer[Any],
    ChatMiddlewareLayer[Any],
    ChatTelemetryLayer[Any],
    BaseChatClient[Any],
):
    """A chat client that replies from a script, so that tests need no model.

    It supports streamed and unstreamed calls. Like a real provider, it rejects a conversation in
    which a tool call does not have exactly one result. It raises `AssertionError` for such a
    conversation, and for a request that comes after the last step.

    :param script: The steps, one for each request. A step is text, a `ToolCall`, a MAF `Content`,
        an exception to raise, or a list of those, which are the chunks of a stream. A list may also
        hold the reply's `Usage`, and async functions to await between chunks. A step can also be a
        function that takes the request's messages and returns such a reply. A function in place of
        the whole script answers every request.
    :param model: The model name to report.
    :param usage: Whether a reply with no `Usage` in the script reports an estimate of one token for
        every four characters. If false, such a reply reports no usage.
    :param client_options: Options for MAF's base client, such as `middleware`.
    :ivar model: The model name that the client reports.
    :ivar requests: The messages of each request that the client received.
    :ivar options: The options of each request that the client received.
    """

    def __init__(
        self,
        script: Iterable[Step] | Callable[[Sequence[Message]], Reply | Awaitable[Reply]],
        *,
        model: str = "scripted",
        usage: bool = True,
        **client_options: Any,
    ) -> None:
        super().__init__(**client_options)
        self.model = model
        self.requests: list[list[Message]] = []
        self.options: list[dict[str, Any]] = []
        self._steps = script if callable(script) else iter(script)
        self._reports_usage = usage
        self._calls = 0

    def _inner_get_response(
        self, *, messages: Sequence[Message], stream: bool, options: Mapping[str, Any], **_: Any
    ) -> Awaitable[ChatResponse[Any]] | ResponseStream[ChatResponseUpdate, ChatResponse[Any]]:
        def whole(updates: Sequence[ChatResponseUpdate]) -> ChatResponse[Any]:
            structure = options.get("response_format")
            return ChatResponse.from_updates(updates, output_format_type=structure)

        async def unstreamed() -> ChatResponse[Any]:
            return whole([update async for update in self._play(messages, options)])

        if stream:
            return ResponseStream(self._play(messages, options), finalizer=whole)
        return unstreamed()

    async def _play(
        self, messages: Sequence[Message], options: Mapping[str, Any]
    ) -> AsyncIterator[ChatResponseUpdate]:
        self.requests.append(deepcopy(list(messages)))
        self.options.append(dict(options))
        _require_results(messages)
        usage, said, called = None, 0, False
        for piece in await self._pieces(messages):
            await anyio.lowlevel.checkpoint()
            if isinstance(piece, Exception):
                raise piece
            if isinstance(piece, Usage):
                usage = piece
            elif callable(piece):
                await piece()
            else:
                content = self._content_of(piece)
                said += _size(content)
                called = called or content.type == "function_call"
                yield ChatResponseUpdate(contents=[content], role="assistant", model=self.model)
        if usage is None and self._reports_usage:
            heard = sum(_size(content) for message in messages for content in message.contents)
            usage = Usage(-(-heard // 4), -(-said // 4))
        yield ChatResponseUpdate(
            contents=[Content.from_usage(_details_of(usage))] if usage else [],
            model=self.model,
            finish_reason="tool_calls" if called else "stop",
        )

    async def _pieces(self, messages: Sequence[Message]) -> Sequence[Piece]:
        step: Any = self._steps if callable(self._steps) else next(self._steps, None)
        if step is None:
            raise AssertionError(f"The script has no step for request {len(self.requests)}.")
        reply = step(messages) if callable(step) else step
        reply = await reply if isawaitable(reply) else reply
        if isinstance(reply, str):
            return re.findall(r"\S+\s*|\s+", reply) or [""]
        return reply if isinstance(reply, (list, tuple)) else [reply]

    def _content_of(self, piece: str | ToolCall | Content) -> Content:
        if isinstance(piece, str):
            return Content.from_text(piece)
        if isinstance(piece, ToolCall):
            self._calls += 1
            call_id = piece.id or f"call_{self._calls}"
            return Content.from_function_call(call_id, piece.name, arguments=json.dumps(piece.args))
        return piece


def _size(content: Content) -> int:
    return len(str(content.text or content.arguments or content.result or ""))


def _details_of(usage: Usage) -> UsageDetails:
    details = UsageDetails(
        input_token_count=usage.input_tokens,
        output_token_count=usage.output_tokens,
        total_token_count=usage.total_tokens or usage.input_tokens + usage.output_tokens,
    )
    if usage.cache_read_tokens:
        details["cache_read_input_token_count"] = usage.cache_read_tokens
    if usage.cache_write_tokens:
        details["cache_creation_input_token_count"] = usage.cache_write_tokens
    if usage.reasoning_tokens:
        details["reasoning_output_token_count"] = usage.reasoning_tokens
    return details


def _require_results(messages: Sequence[Message]) -> None:
    contents = [content for message in messages for content in message.contents]
    calls = Counter(c.call_id for c in contents if c.type == "function_call" and not c.hosted)
    results = Counter(c.call_id for c in contents if c.type == "function_result")
    if unpaired := (calls - results) + (results - calls):
        raise AssertionError(f"Each tool call needs exactly one result: {list(unpaired)}.")
