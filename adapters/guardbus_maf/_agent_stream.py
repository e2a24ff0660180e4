"""The stream of a guarded run. The run ends cleanly however the reader leaves the stream."""

from __future__ import annotations

import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from contextvars import Context
from typing import Any, TypeVar

import anyio
from agent_framework import AgentResponse, AgentResponseUpdate, ResponseStream

from guardbus import Denied

from ._context import RunContext, current
from ._ending import abort, conclude

T = TypeVar("T")
Stream = ResponseStream[AgentResponseUpdate, AgentResponse[Any]]

# Keeps inner streams alive. If one were collected with its wrapper, it would be closed twice at
# once.
_unclosed: set[Stream] = set()


async def guarded_stream(run: RunContext, start: Callable[[], Awaitable[Any]]) -> Stream:
    """Start a streamed run, and return its stream.

    The run cannot wait for the first read, because MAF has collected the hooks of other middleware
    by then.
    """
    variables = current.context(run)
    inner = None
    try:
        inner = await _within(variables, start())
    except BaseException as error:
        if not (isinstance(error, Denied) and run.turn.stop):
            await run.turn.end(error)
            raise
    relay = _Relay(run, inner, variables)
    updates = relay.updates()
    await anext(updates)  # only a started generator runs its cleanup when collected
    return ResponseStream(updates, finalizer=relay.final_response, cleanup_hooks=[updates.aclose])


class _Relay:
    def __init__(self, run: RunContext, inner: Stream | None, variables: Context) -> None:
        self._run = run
        self._inner = inner
        self._variables = variables
        self._response: AgentResponse[Any] | None = None

    def final_response(self, updates: Sequence[AgentResponseUpdate]) -> AgentResponse[Any]:
        return self._response or AgentResponse.from_updates(updates)

    async def updates(self) -> AsyncGenerator[AgentResponseUpdate]:
        run, inner, variables = self._run, self._inner, self._variables
        response = None
        try:
            if inner is not None:
                _unclosed.add(inner)
            yield AgentResponseUpdate()
            try:
                while inner and (update := await _within(variables, anext(inner, None))):
                    if _is_for_reader(run, update):
                        yield update
                response = await _within(variables, inner.get_final_response()) if inner else None
            except Denied:
                if run.turn.stop is None:
                    raise
            self._response, last = await _within(variables, conclude(run, response))
        except BaseException as error:
            await _within(variables, self._abandon(error))
            raise
        finally:
            _unclosed.discard(inner)
        if last is not None:
            yield last

    async def _abandon(self, error: BaseException) -> None:
        # If a stream is closed without an error, MAF stores the turn so far, and would even start a
        # turn that has not begun.
        keep_turn = isinstance(error, GeneratorExit) and self._run.arrivals > 0
        self._run.abandoned = True
        try:
            if self._inner is not None:
                with anyio.CancelScope(shield=True):
                    await self._inner.close(None if keep_turn else error)
                    await anyio.sleep(0)  # let MAF's task close its last generator
        finally:
            await abort(self._run, error)


def _is_for_reader(run: RunContext, update: AgentResponseUpdate) -> bool:
    """Hide a stopped run's requests for approval, and all its updates if it will raise."""
    return run.turn.stop is None or not (run.turn.error or update.user_input_requests)


@types.coroutine
def _within(variables: Context, work: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await `work` with the context variables in `variables`.

    MAF sets context variables in one read of a stream and resets them in another, which fails if
    two tasks take turns to read. Our own variables must also stay out of the reader's code.
    """
    steps = work.__await__()
    step: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            waiting_for = variables.run(step, value)
        except StopIteration as finished:
            result: T = finished.value
            return result
        try:
            step, value = steps.send, (yield waiting_for)
        except BaseException as error:
            step, value = steps.throw, error
