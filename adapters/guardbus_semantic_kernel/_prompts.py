"""The model calls of prompt functions. Each is a run of its own, as a sub-agent's is."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import Any

from semantic_kernel import Kernel
from semantic_kernel import contents as sk
from semantic_kernel.connectors.ai import PromptExecutionSettings

from ._context import RunContext
from ._history import checked_answer, last_words
from ._model import GuardedService, StandIn
from ._stream import Chunk, chunk


class PromptService(StandIn):
    #: Makes a run from the call's kernel and arguments, and gives the kernel that belongs to it.
    new_run: Callable[[Any, Any], tuple[RunContext, Kernel]]

    async def get_chat_message_contents(
        self, chat_history: sk.ChatHistory, settings: PromptExecutionSettings, **kwargs: Any
    ) -> list[sk.ChatMessageContent]:
        run, kwargs["kernel"] = self.new_run(kwargs.get("kernel"), kwargs.get("arguments"))
        async with run.running():
            service, history = await self._begin(run, kwargs["kernel"], chat_history)
            replies = await service.get_chat_message_contents(history, settings, **kwargs)
            replies = [await checked_answer(run.turn, reply) for reply in replies]
        if run.turn.stop:
            return [last_words(run.turn)]
        chat_history.messages += history.messages[len(run.given) :]
        return replies

    async def get_streaming_chat_message_contents(
        self, chat_history: sk.ChatHistory, settings: PromptExecutionSettings, **kwargs: Any
    ) -> AsyncGenerator[list[Chunk]]:
        run, kwargs["kernel"] = self.new_run(kwargs.get("kernel"), kwargs.get("arguments"))
        async with run.running():
            service, history = await self._begin(run, kwargs["kernel"], chat_history)
            stream = service.get_streaming_chat_message_contents(history, settings, **kwargs)
            async with run.reading(stream) as chunks:
                async for each in chunks:
                    yield each
        if run.turn.stop:
            reply = last_words(run.turn)
            yield [chunk(reply.content, ai_model_id=self.ai_model_id, metadata=reply.metadata)]
        else:
            chat_history.messages += history.messages[len(run.given) :]

    async def _begin(
        self, run: RunContext, kernel: Kernel, history: sk.ChatHistory
    ) -> tuple[GuardedService, sk.ChatHistory]:
        await run.begin(kernel, history.messages)
        fields = {name: getattr(self, name) for name in StandIn.model_fields}
        return GuardedService(**fields, run=run, kernel=kernel), sk.ChatHistory(messages=run.given)
