"""A scripted chat model, for testing agents offline."""

from __future__ import annotations

import asyncio
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from inspect import isawaitable
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from guardbus import ToolCall, Usage
from guardbus.adapter import run_blocking

__all__ = ["ScriptedModel"]


class ScriptedModel(BaseChatModel):
    """A chat model that answers from a script, streamed or not.

    Each step of the script answers one request. A step is text, a `ToolCall`, an exception to
    raise, a list of pieces, or a function that makes a step from the request's messages. The pieces
    of a list are the chunks of a stream. A piece can also be a content block, an `AIMessageChunk`,
    a `Usage`, or a function to call at that point.

    Like a real provider, the model raises an error if a tool call in the conversation does not have
    exactly one result.

    :param script: The steps, or one function that answers every request.
    :param fields: `model`, `usage`, or any field of `BaseChatModel`, such as `callbacks`.
    :ivar script: The remaining steps, or the function.
    :ivar model: The model name that replies report.
    :ivar usage: Whether replies report usage. Without a `Usage` piece, a reply reports one token
        for every four characters.
    :ivar requests: The messages of each request so far.
    :ivar options: The keyword arguments of each request so far, such as `tools`.
    :ivar model_config: The pydantic settings, as in `BaseChatModel`.
    """

    script: Any
    model: str = "scripted"
    usage: bool = True
    requests: list[list[BaseMessage]] = Field(default_factory=list)
    options: list[dict[str, Any]] = Field(default_factory=list)

    def __init__(self, script: Iterable[Any] | Callable[..., Any], **fields: Any) -> None:
        super().__init__(**{"script": script if callable(script) else iter(script), **fields})

    def __repr_args__(self) -> list[tuple[str, str]]:
        return [("model", self.model)]  # callbacks are sent the repr

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, AIMessage]:
        """Offer tools to the model. Each request's entry in `options` lists their schemas.

        :param tools: The tools, in any form that LangChain accepts.
        :param options: Further keyword arguments for each request.
        :return: The model with the tools bound.
        """
        schemas = [t if isinstance(t, dict) else convert_to_openai_tool(t) for t in tools]
        return self.bind(tools=schemas, **options)

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, **options))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages, **options))

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply = self._step(messages, options)
        for piece in self._play(
            run_blocking(_awaited(reply)) if isawaitable(reply) else reply, messages
        ):
            if isinstance(piece, AIMessageChunk):
                yield ChatGenerationChunk(message=piece)
            elif isawaitable(waiting := piece()):
                run_blocking(_awaited(waiting))

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        for piece in self._play(await _awaited(self._step(messages, options)), messages):
            await asyncio.sleep(0)
            if isinstance(piece, AIMessageChunk):
                yield ChatGenerationChunk(message=piece)
            else:
                await _awaited(piece())

    def _step(self, messages: list[BaseMessage], options: dict[str, Any]) -> Any:
        self.requests.append([*map(_copy_of, messages)])
        self.options.append(options)
        _require_one_result_each(messages)
        step = self.script if callable(self.script) else next(self.script, None)
        if step is None:
            raise AssertionError(f"The script has no step for request {len(self.requests)}.")
        return step(messages) if callable(step) else step

    def _play(self, reply: Any, messages: list[BaseMessage]) -> Iterator[Any]:
        """The chunks of `reply`, and the functions between them."""
        if isinstance(reply, str):
            reply = re.findall(r"\S+\s*|\s+", reply)
        pieces = list(reply) if isinstance(reply, (list, tuple)) else [reply]
        in_blocks = any(isinstance(piece, dict) for piece in pieces)
        calls = any(isinstance(piece, ToolCall) for piece in pieces)
        block, finish_reason = 0, "tool_calls" if calls else "stop"
        for index, piece in enumerate(pieces):
            if isinstance(piece, Exception):
                raise piece
            if isinstance(piece, ToolCall):
                yield from _call_chunks(piece, f"call_{len(self.requests)}_{index}", index)
            elif isinstance(piece, dict):
                block += 2
                yield AIMessageChunk(content=[{**piece, "index": block - 1}])
            elif isinstance(piece, str):
                text = {"type": "text", "text": piece, "index": block}
                yield AIMessageChunk(content=[text] if in_blocks else piece)
            elif not isinstance(piece, Usage):
                yield piece
        yield AIMessageChunk(
            content=[] if in_blocks else "",
            usage_metadata=_usage(pieces, messages) if self.usage else None,
            response_metadata={"model_name": self.model, "finish_reason": finish_reason},
            chunk_position="last",
        )


def _copy_of(message: BaseMessage) -> BaseMessage:
    """An artifact may be anything, such as a generator, and no provider is sent it."""
    return message.model_copy(update={k: deepcopy(v) for k, v in message if k != "artifact"})


async def _awaited(value: Any) -> Any:
    return await value if isawaitable(value) else value


def _call_chunks(call: ToolCall, spare_id: str, index: int) -> Iterator[AIMessageChunk]:
    args = json.dumps(call.args)
    half = len(args) // 2
    first = tool_call_chunk(name=call.name, args=args[:half], id=call.id or spare_id, index=index)
    for piece in (first, tool_call_chunk(args=args[half:], index=index)):
        yield AIMessageChunk(content="", tool_call_chunks=[piece])


def _usage(pieces: list[Any], messages: list[BaseMessage]) -> Any:
    sent = sum(len(message.text) for message in messages)
    said = sum(len(piece) for piece in pieces if isinstance(piece, str))
    estimate = Usage(sent // 4 + 1, said // 4 + 1)
    usage = next((piece for piece in pieces if isinstance(piece, Usage)), estimate)
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens or usage.input_tokens + usage.output_tokens,
        "input_token_details": {
            "cache_read": usage.cache_read_tokens,
            "cache_creation": usage.cache_write_tokens,
        },
        "output_token_details": {"reasoning": usage.reasoning_tokens},
    }


def _require_one_result_each(messages: list[BaseMessage]) -> None:
    replies = [message for message in messages if isinstance(message, AIMessage)]
    calls = Counter(c["id"] for m in replies for c in (*m.tool_calls, *m.invalid_tool_calls))
    results = Counter(m.tool_call_id for m in messages if isinstance(m, ToolMessage))
    if calls != results:
        raise ValueError("The provider rejects this: each tool call needs exactly one result.")
