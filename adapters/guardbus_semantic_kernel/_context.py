"""What the parts of one run share, and how a run begins and ends."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

import anyio
from semantic_kernel import Kernel
from semantic_kernel.contents import ChatMessageContent
from semantic_kernel.exceptions import KernelException

from guardbus import ConfigError, Denied, GuardFailed
from guardbus.adapter import Host, Options, Turn

from ._codec import MESSAGES
from ._setup import require_tools
from ._variables import INPUTS, Variable

T = TypeVar("T")

HOST = Host("guardbus_semantic_kernel", can_pause=False, spawn=asyncio.create_task)


class Abandoned(BaseException):
    """Unwinds the framework's nested generators, which do not close each other."""


class RunContext:
    def __init__(self, options: Options, turn: Turn) -> None:
        self.options = options
        self.turn = turn
        #: The checked memory and input. A message before them holds the instructions.
        self.given: list[ChatMessageContent] = []
        #: The checked values of the variables in the instructions.
        self.variables: dict[str, Any] = {}
        #: A future for each tool call that the model asked for and that has not ended.
        self.calls: set[asyncio.Future[None]] = set()
        self.abandoned = False
        self.over = False

    @asynccontextmanager
    async def running(self) -> AsyncGenerator[None]:
        """Start and end the run. A denial that becomes the reply is not raised; other stops are."""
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
        except Denied:  # a function that a template called was denied
            if self.turn.error:
                raise

    async def begin(
        self,
        kernel: Kernel,
        new: Sequence[ChatMessageContent],
        stored: Sequence[ChatMessageContent] = (),
        variables: Sequence[Variable] = (),
    ) -> tuple[list[ChatMessageContent], list[ChatMessageContent]]:
        """Check the input and the memory, and return the checked `new` and `stored` messages."""
        require_tools(self.turn, self.options, kernel)
        checked = await self.turn.check_input([*variables, *new], INPUTS)
        # A variable that the guards removed is rendered empty.
        self.variables = dict.fromkeys((each.name for each in variables), "")
        self.variables |= {each.name: each.value for each in checked if isinstance(each, Variable)}
        said = [each for each in checked if not isinstance(each, Variable)]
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
