"""The memory that the framework's steps see during a guarded run."""

from __future__ import annotations

from collections.abc import Sequence

from llama_index.core.llms import ChatMessage
from llama_index.core.memory import BaseMemory

from guardbus.adapter import Turn

from ._codec import MESSAGES, MessageCodec


class RunMemory:
    """The history as `on_memory` left it, followed by the run's own messages.

    The run's messages reach the `real` memory only at `save`. Until the next model call has passed
    its checks, a denial may still withhold them.
    """

    def __init__(self, real: BaseMemory) -> None:
        self.real = real
        self.codec = MESSAGES
        self.unsaved: list[ChatMessage] = []
        self._earlier: list[ChatMessage] = []

    async def load(self, turn: Turn, query: str | None) -> None:
        loaded = await self.real.aget(input=query)
        if any(
            getattr(self.real, name, None) for name in ("memory_blocks", "secondary_memory_sources")
        ):
            said = [message.blocks for message in await self.real.aget_all()]
            self.codec = MessageCodec([each for each in loaded if each.blocks not in said])
        self._earlier = await turn.check_memory(loaded, self.codec)

    async def save(self) -> None:
        if messages := self.unsaved:
            self._earlier, self.unsaved = [*self._earlier, *messages], []
            await self.real.aput_messages(messages)

    async def aget(self, input: object = None, **_: object) -> list[ChatMessage]:
        return [*self._earlier, *self.unsaved]

    async def aput(self, message: ChatMessage) -> None:
        self.unsaved.append(message)

    async def aput_messages(self, messages: Sequence[ChatMessage]) -> None:
        self.unsaved += messages

    async def aset(self, messages: object) -> None:
        """Do nothing. The framework passes `chat_history`, which the real memory already has."""

    aget_all = aget
