"""Blocking tool calls that were cancelled, and so may still be running in their threads.

No host says when such a thread ends. But asyncio, trio and anyio all give it a copy of the
context, so a marker that is kept only in the context lives as long as the thread's work does.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING
from weakref import WeakSet

from ._messages import ToolCall

if TYPE_CHECKING:
    from ._flow import Flow


class _Marker:
    def __init__(self, session_id: str | None, call: ToolCall) -> None:
        self.session_id = session_id
        self.call = call


_marker: ContextVar[_Marker] = ContextVar("marker")


class Stragglers:
    def __init__(self) -> None:
        self._markers: WeakSet[_Marker] = WeakSet()

    @contextmanager
    def watch(self, flow: Flow, call: ToolCall) -> Iterator[None]:
        token = _marker.set(_Marker(flow.session_id, call))
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):
                flow.left_running.append(call)
                self._markers.add(_marker.get())
            raise
        finally:
            _marker.reset(token)

    def includes(self, flow: Flow, call: ToolCall) -> bool:
        """Whether this run gave up on the same call, or this session did and it is still going."""
        if not (flow.left_running or self._markers):
            return False
        going = [marker.call for marker in self._markers if marker.session_id == flow.session_id]
        return any(
            (other.name, other.args) == (call.name, call.args)
            for other in (*flow.left_running, *going)
        )
