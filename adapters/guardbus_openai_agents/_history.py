"""Wraps the session, and delays its writes until a model call passes its checks or the run ends."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from agents import Session
from agents.memory.session import await_session_mutation

from guardbus.adapter import signature_of

_METHODS = ("get_items", "add_items", "pop_item", "clear_session")


class History:
    """What the SDK gets in place of the application's session.

    The first read goes through `recall`, if there is one.
    """

    def __init__(self, session: Session | None) -> None:
        self._session: Any = session
        self._unwritten: list[Any] = []
        self._wrapper: dict[str, Any] = {}
        self._failure: Exception | None = None
        self.recall: Callable[[list[Any]], Awaitable[list[Any]]] | None = None
        self.session_id = session.session_id if session is not None else ""
        self.session_settings = getattr(session, "session_settings", None)

    async def get_items(self, limit: int | None = None, *, wrapper: Any = None) -> list[Any]:
        options = self._options(wrapper) | ({} if limit is None else {"limit": limit})
        items = [*await self._session.get_items(**options), *self._unwritten]
        if limit is not None and self._unwritten:
            items = items[max(len(items) - limit, 0) :]
        recall, self.recall = self.recall, None
        return await recall(items) if recall else items

    async def recall_nothing(self) -> None:
        """Show the guards an empty history, for a run that does not read its session."""
        recall, self.recall = self.recall, None
        if recall:
            await recall([])

    async def add_items(self, items: list[Any], *, wrapper: Any = None) -> None:
        self._options(wrapper)
        self._unwritten += items

    async def pop_item(self, *, wrapper: Any = None) -> Any:
        if self._unwritten:
            return self._unwritten.pop()
        return await self._session.pop_item(**self._options(wrapper))

    async def clear_session(self, *, wrapper: Any = None) -> None:
        self.discard()
        await self._session.clear_session(**self._options(wrapper))

    async def flush(self) -> None:
        """Write the delayed items. A failed write may be partial, so no write follows it."""
        if self._unwritten and self._session is not None and self._failure is None:
            items, self._unwritten = self._unwritten, []
            await await_session_mutation(self._write(items))
        if self._failure is not None:
            raise self._failure

    async def _write(self, items: list[Any]) -> None:
        try:
            await self._session.add_items(items, **self._wrapper)
        except Exception as error:
            self._failure = error

    def discard(self) -> None:
        self._unwritten = []

    def replace_outputs(self, texts: Mapping[str, str]) -> None:
        """Replace the delayed tool results with `texts`, which are keyed by call id."""
        self._unwritten = [
            {**item, "output": texts[item["call_id"]]}
            if item.get("type") == "function_call_output" and item.get("call_id") in texts
            else item
            for item in self._unwritten
        ]

    def _options(self, wrapper: Any) -> dict[str, Any]:
        """The SDK gives its context only to a session whose methods all take it."""
        if wrapper is not None and not self._wrapper:
            methods = (getattr(self._session, name, lambda: None) for name in _METHODS)
            if all("wrapper" in signature_of(method).parameters for method in methods):
                self._wrapper = {"wrapper": wrapper}
        return self._wrapper
