"""Intercepts a provider's chunks before they reach CrewAI's event bus."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import Token
from typing import Any
from uuid import uuid4

from crewai.events.event_bus import crewai_event_bus
from crewai.events.stream_context import add_stream_sink, reset_stream_sinks
from crewai.events.types import llm_events as events

from guardbus.adapter import Release

from ._codec import read_call, write_call
from ._context import Aborted, TaskContext


class Listener:
    """Removes unchecked content from the events of one attempt at a model call.

    With `gated`, text goes through `release`. Otherwise it is all held back.
    """

    def __init__(self, task: TaskContext, release: Release | None, *, gated: bool) -> None:
        self._task, self._release, self._gated = task, release, gated
        self.chunks: list[str] = []
        self.completions: list[events.LLMCallCompletedEvent] = []
        self.call_id = ""
        #: Set when nobody waits for this attempt any more.
        self.over = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        token = add_stream_sink(self._hear)
        if token.old_value is not Token.MISSING:  # a flow's own sink must come after ours
            token.var.set((self._hear, *token.old_value))
        try:
            yield
        finally:
            reset_stream_sinks(token)

    def _hear(self, source: object, event: Any) -> None:
        judged = self._task.turn.judges_replies
        if isinstance(event, events.LLMStreamChunkEvent):
            text = "" if event.tool_call else event.chunk
            event.chunk, event.tool_call, self.call_id = "", None, event.call_id
            self.chunks.append(text)
            if self.over:
                raise Aborted  # which closes the provider's stream
            if text and self._release:
                event.chunk = self._task.run.wait(self._released, self._release, text)
        elif isinstance(event, events.LLMThinkingChunkEvent) and judged:
            event.chunk = ""
        elif isinstance(event, events.LLMCallCompletedEvent):
            self.completions.append(event)
            if judged:
                event.response = ""

    async def _released(self, release: Release, text: str) -> str:
        if self.over:
            return ""
        if self._gated:
            return await release.feed(text)
        release.hear(text)
        return ""


def show(source: object, text: str, calls: Sequence[Any] = (), **about: Any) -> None:
    """Put checked text and calls on the stream. `about` are further fields of their events."""
    chunks: list[dict[str, Any]] = [{"chunk": text}] if text else []
    for index, item in enumerate(calls):
        call = {**write_call(None, read_call(item)), "index": index}
        kind = events.LLMCallType.TOOL_CALL
        chunks.append(
            {"chunk": call["function"]["arguments"], "tool_call": call, "call_type": kind}
        )
    about["call_id"] = about.get("call_id") or str(uuid4())
    for chunk in chunks:
        crewai_event_bus.emit(source, events.LLMStreamChunkEvent(**chunk, **about))
