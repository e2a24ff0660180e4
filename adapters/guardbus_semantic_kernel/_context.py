"""What the parts of one run share, and how a run begins and ends."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import TypeVar

import anyio
from semantic_kernel import Kernel
from semantic_kernel.contents import ChatMessageContent
from semantic_kernel.exceptions import KernelException

from guardbus import ConfigError, Denied, GuardFailed
from guardbus.adapter import Host, Options, Turn

from ._codec import MESSAGES
from ._setup import require_tools

T = TypeVar("T")

HOST = Host("guardbus_semantic_kernel", can_pause=False, spawn=asyncio.create_task)


class Abandoned(BaseException):
    """Unwinds the framework's generators, none of which closes the one that it reads."""


class RunContext:
    def __init__(self, options: Options, turn: Turn) -> None:
        self.options = options
        self.turn = turn
        #: The checked memory and input. A message before them holds the instructions.
        self.given: list[ChatMessageContent] = []
        #: One for each call of the model's that is in progress.
        self.calls: set[asyncio.Future[None]] = set()
        self.abandoned = False
        self.over = False

    @asynccontextmanager
    async def running(self) -> AsyncGenerator[None]:
        """The run. A deny that is a reply ends the block quietly, and other stops are raised."""
        try:
            async with self.turn:
                try:
                    with own_errors():
                        yield
                finally:
                    # The framework gives up on a batch while some of its calls are still going.
                    if self.calls:
                        with anyio.CancelScope(shield=True):
                            await asyncio.wait(self.calls)
                    self.over = True
        except Denied:  # of a function that a template called
            if self.turn.error:
                raise

    async def begin(
        self,
        kernel: Kernel,
        new: Sequence[ChatMessageContent],
        stored: Sequence[ChatMessageContent] = (),
    ) -> tuple[list[ChatMessageContent], list[ChatMessageContent]]:
        """The `new` and the `stored` messages, as the guards leave them."""
        require_tools(self.turn, self.options, kernel)
        said = await self.turn.check_input(new, MESSAGES)
        memory = await self.turn.check_memory(stored, MESSAGES)
        self.given = [*memory, *said]
        return said, memory

    @contextmanager
    def calling(self) -> Iterator[None]:
        done = asyncio.get_running_loop().create_future()
        self.calls.add(done)
        try:
            yield
        finally:
            self.calls.remove(done)
            done.set_result(None)

    def reading(self, stream: AsyncIterable[T]) -> aclosing[AsyncGenerator[T]]:
        """The framework's `stream`, made so that closing it ends the model call beneath it."""

        async def items() -> AsyncGenerator[T]:
            try:
                async for item in stream:
                    yield item
            except GeneratorExit:
                self.abandoned = True
                with suppress(Abandoned):
                    async for _ in stream:
                        pass
                raise

        return aclosing(items())


@contextmanager
def own_errors() -> Iterator[None]:
    """Raise our error in place of the framework's wrapping of it."""
    try:
        yield
        return
    except KernelException as error:
        cause: BaseException | None = error
        while isinstance(cause, KernelException):
            cause = cause.__cause__
        if not isinstance(cause, Denied | GuardFailed | ConfigError):
            raise
    raise cause
