"""A streamed run at the agent seam. It ends cleanly however its reader leaves."""

from __future__ import annotations

import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from contextvars import Context, copy_context
from typing import Any, TypeVar

import anyio
from agent_framework import AgentResponse, AgentResponseUpdate, ResponseStream

from guardbus import Denied

from ._ending import abort, conclude
from ._visit import Visit, current

T = TypeVar("T")
Stream = ResponseStream[AgentResponseUpdate, AgentResponse[Any]]

# Were an inner stream collected together with its wrapper, both would close it at once.
_unclosed: set[Stream] = set()


async def guarded_stream(visit: Visit, run: Callable[[], Awaitable[Stream | None]]) -> Stream:
    """`run` starts here, not at the first pull: MAF reads other middleware's hooks before that."""
    variables = copy_context()
    variables.run(current.set, visit)
    inner = None
    try:
        inner = await _within(variables, run())
    except BaseException as error:
        if not (isinstance(error, Denied) and visit.turn.stop):
            await visit.turn.end(error)
            raise
    relay = _Relay(visit, inner, variables)
    updates = relay.updates()
    await anext(updates)  # a generator that has started is closed when it is collected
    return ResponseStream(updates, finalizer=relay.final_response, cleanup_hooks=[updates.aclose])


class _Relay:
    def __init__(self, visit: Visit, inner: Stream | None, variables: Context) -> None:
        self._visit = visit
        self._inner = inner
        self._variables = variables
        self._response: AgentResponse[Any] | None = None

    def final_response(self, updates: Sequence[AgentResponseUpdate]) -> AgentResponse[Any]:
        return self._response or AgentResponse.from_updates(updates)

    async def updates(self) -> AsyncGenerator[AgentResponseUpdate]:
        visit, inner, variables = self._visit, self._inner, self._variables
        response = None
        try:
            if inner is not None:
                _unclosed.add(inner)
            yield AgentResponseUpdate()
            try:
                while inner and (update := await _within(variables, anext(inner, None))):
                    if _is_for_reader(visit, update):
                        yield update
                response = await _within(variables, inner.get_final_response()) if inner else None
            except Denied:
                if visit.turn.stop is None:
                    raise
            self._response, last = await _within(variables, conclude(visit, response))
        except BaseException as error:
            await _within(variables, self._abandon(error))
            raise
        finally:
            _unclosed.discard(inner)
        if last is not None:
            yield last

    async def _abandon(self, error: BaseException) -> None:
        # Closed without an error, MAF stores the turn so far, and would run one that has not begun.
        keep_turn = isinstance(error, GeneratorExit) and self._visit.arrivals > 0
        self._visit.abandoned = True
        try:
            if self._inner is not None:
                with anyio.CancelScope(shield=True):
                    await self._inner.close(None if keep_turn else error)
        finally:
            await abort(self._visit, error)


def _is_for_reader(visit: Visit, update: AgentResponseUpdate) -> bool:
    """A stopped run asks for no approval, and one that will raise says nothing more."""
    stop = visit.turn.stop
    return stop is None or not (visit.settings.raises(stop) or update.user_input_requests)


@types.coroutine
def _within(variables: Context, work: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await `work` under `variables`.

    MAF sets context variables in one pull and resets them in another, which fails when two tasks
    take turns at a stream. Ours must not reach the reader's code between pulls, either.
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
