"""Stands between a model and the caller's callbacks, and passes on only what is checked."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.callbacks import (
    AsyncCallbackManager,
    AsyncCallbackManagerForLLMRun,
    BaseCallbackHandler,
)
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langgraph.constants import TAG_NOSTREAM

from guardbus.adapter import run_blocking

from ._blocks import is_text, is_thought, text_of
from ._callbacks import NodeCallbacks
from ._chunk_parts import ChunkParts
from ._context import RunContext
from ._denial import is_last_words


@dataclass(slots=True)
class _ModelRun:
    """One request to a provider, as the caller's callbacks know it."""

    manager: AsyncCallbackManagerForLLMRun
    internal: bool  # made by other middleware, for its own purposes
    streamed: bool = False
    usage: Any = None

    async def show(self, chunk: AIMessageChunk) -> None:
        await self.manager.on_llm_new_token(chunk.text, chunk=ChatGenerationChunk(message=chunk))

    async def end(self, message: AIMessage) -> None:
        message = message.model_copy(update={"usage_metadata": self.usage})
        await self.manager.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))


class TokenRelay:
    """The callbacks of one model call, over all of its attempts."""

    def __init__(self, run: RunContext, callbacks: NodeCallbacks) -> None:
        self._callbacks = callbacks
        self.release = run.turn.release()
        self._turn = run.turn
        self._judged = run.turn.judges_replies
        self._sync = run.sync
        self._open: dict[UUID, _ModelRun] = {}
        self._reply: _ModelRun | None = None
        self._parts = ChunkParts()
        self._thoughts_shown = False

    @contextmanager
    def attempt(self, *listeners: BaseCallbackHandler) -> Iterator[None]:
        streams = any(hasattr(handler, "tap_output_aiter") for handler in self._callbacks.handlers)
        raw = (_StreamingRawHandler if streams else _RawHandler)(self, sync=self._sync)
        self._reply, self._parts = None, ChunkParts()
        try:
            with self._callbacks.only(raw, *listeners):
                yield
        finally:
            raw.relay = None  # a thread that timed out may still be streaming

    async def finish(self, message: AIMessage) -> None:
        """Stream the rest of the checked `message`, or all of it if it is a denial."""
        for run in self._take_open():
            if run is not self._reply:
                await run.end(AIMessage("", response_metadata=message.response_metadata))
                continue
            if self._turn.error:  # LangGraph does not stream a message whose id it has seen
                await run.show(self._last_chunk(message, "", run))
            elif run.streamed:
                content = message.content if is_last_words(message) else self._unshown(message)
                await run.show(self._last_chunk(message, content, run))
            await run.end(message)

    async def fail(self, error: BaseException) -> None:
        for run in self._take_open():
            await run.manager.on_llm_error(error)

    def _take_open(self) -> list[_ModelRun]:
        runs, self._open = [*self._open.values()], {}
        return runs

    async def started(self, serialized: Any, messages: Any, *, run_id: UUID, **about: Any) -> None:
        place = {key: about.pop(key, None) for key in ("parent_run_id", "tags", "metadata")}
        outer = AsyncCallbackManager(self._callbacks.handlers, **place)
        (manager,) = await outer.on_chat_model_start(serialized, messages, run_id, **about)
        run = self._open[run_id] = _ModelRun(manager, TAG_NOSTREAM in (place["tags"] or ()))
        if self._reply is not None and not (run.internal or self._reply.internal):
            self.release.retract()  # later middleware has retried the model call
            self._parts = ChunkParts()
        if self._reply is None or self._reply.internal or not run.internal:
            self._reply = run

    async def token(self, *_: Any, chunk: Any = None, run_id: UUID, **__: Any) -> None:
        run = self._open.get(run_id)
        if run is None or run is not self._reply or run.internal:
            return
        run.streamed = True
        if isinstance(chunk, ChatGenerationChunk) and (early := await self._early(chunk.message)):
            await run.show(early)

    async def ended(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if (run := self._open.get(run_id)) and any(response.generations):
            message = getattr(response.generations[0][0], "message", None)
            run.usage = getattr(message, "usage_metadata", None)

    async def failed(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run := self._open.pop(run_id, None):
            await run.manager.on_llm_error(error)  # without the partial reply

    async def _early(self, chunk: BaseMessage) -> AIMessageChunk | None:
        content: Any = []
        for piece in self._parts.pieces(chunk.content):
            if text := await self.release.feed(piece.text, part=piece.part):
                place = piece.place
                content.append(text if place is None else {"type": "text", **place, "text": text})
        if isinstance(chunk.content, str):
            content = "".join(content)
        thoughts: dict[str, Any] = {}
        if not self._judged:
            if isinstance(chunk.content, list):
                content = [*filter(is_thought, chunk.content), *content]
            if thought := chunk.additional_kwargs.get("reasoning_content"):
                thoughts["reasoning_content"] = thought
            self._thoughts_shown = True
        if not (content or thoughts):
            return None
        self.release.begun = True
        provider = {k: v for k, v in chunk.response_metadata.items() if k == "model_provider"}
        return AIMessageChunk(
            content=content, id=chunk.id, additional_kwargs=thoughts, response_metadata=provider
        )

    def _unshown(self, message: AIMessage) -> Any:
        if isinstance(message.content, str):
            return self.release.remainder([message.content])[0]
        rests = self.release.remainder([*map(text_of, message.content)])
        blocks: list[Any] = []
        for block, rest in zip(message.content, rests, strict=True):
            if is_text(block):
                blocks.append(rest if isinstance(block, str) else {**block, "text": rest})
            elif not (self._thoughts_shown and is_thought(block)):
                blocks.append(block)
        return blocks

    def _last_chunk(self, message: AIMessage, content: Any, run: _ModelRun) -> AIMessageChunk:
        additional = dict(message.additional_kwargs)
        if self._thoughts_shown:
            additional.pop("reasoning_content", None)
        calls: list[tuple[Any, str | None]] = [
            *((call, json.dumps(call["args"], default=str)) for call in message.tool_calls),
            *((call, call["args"]) for call in message.invalid_tool_calls),
        ]
        return AIMessageChunk(
            content=content,
            id=message.id,
            additional_kwargs=additional,
            response_metadata=message.response_metadata,
            usage_metadata=run.usage,
            tool_call_chunks=[
                tool_call_chunk(name=call["name"], args=args, id=call["id"], index=index)
                for index, (call, args) in enumerate(calls)
            ],
            chunk_position="last",
        )


class _RawHandler(BaseCallbackHandler):
    """The only handler that receives the raw reply."""

    run_inline = True
    raise_error = True  # a gate that fails must stop the call

    def __init__(self, relay: TokenRelay, *, sync: bool) -> None:
        self.relay: TokenRelay | None = relay
        for event, method in (
            ("on_chat_model_start", TokenRelay.started),
            ("on_llm_new_token", TokenRelay.token),
            ("on_llm_end", TokenRelay.ended),
            ("on_llm_error", TokenRelay.failed),
        ):
            setattr(self, event, self._forwarding(method, sync))

    def _forwarding(self, method: Any, sync: bool) -> Any:
        async def forward(*args: Any, **kwargs: Any) -> None:
            if self.relay is not None:
                await method(self.relay, *args, **kwargs)

        return (lambda *args, **kwargs: run_blocking(forward(*args, **kwargs))) if sync else forward


class _StreamingRawHandler(_RawHandler):
    """A model streams when one of its handlers has these two methods."""

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        return output

    def tap_output_iter(self, run_id: UUID, output: Iterator[Any]) -> Iterator[Any]:
        return output
