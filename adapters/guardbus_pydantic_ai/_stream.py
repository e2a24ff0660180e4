"""A streamed reply: what the gates release as it comes, and the rest once it has been checked."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import anyio
from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse

from guardbus.adapter import Release, Turn

Event = ai.PartStartEvent | ai.PartDeltaEvent


class GuardedStream(StreamedResponse):
    """A streamed reply that holds only released text until the checks are done."""

    def __init__(self, parameters: ModelRequestParameters, model: Model, turn: Turn) -> None:
        super().__init__(parameters)
        self._model, self._turn, self._release = model, turn, turn.release()
        self._started = datetime.now(UTC)
        self._scope = anyio.CancelScope()
        self._checked: ai.ModelResponse | None = None
        self._places: dict[int, int] = {}  # of the parts shown so far, by their raw index

    def open(self, reply: Callable[[Release], Awaitable[ai.ModelResponse]]) -> AsyncGenerator[Any]:
        """Start `reply`, which makes the guarded call through `relay`. Close the result after."""

        async def produce(send: Callable[[Event | ai.ModelResponse], None]) -> None:
            self._send = send
            with self._scope:
                send(await reply(self._release))

        self._items = self._turn.stream(produce)
        return self._items

    async def relay(self, raw: StreamedResponse) -> ai.ModelResponse:
        """Read one attempt to its end, and pass on what may be shown."""
        release, unjudged = self._release, not self._turn.judges_replies
        parts: dict[int, ai.ModelResponsePart] = {}
        waits = False
        async for event in raw:
            if isinstance(event, ai.PartStartEvent):
                # The checks read structured output as text, so no text can be shown ahead of it.
                tools = self.model_request_parameters.output_tools
                name = getattr(event.part, "tool_name", None)
                waits = waits or any(tool.name == name for tool in tools)
                parts[event.index] = event.part
            elif not isinstance(event, ai.PartDeltaEvent):
                continue
            part = parts[event.index]
            if isinstance(part, ai.TextPart):
                if not waits and (text := await release.feed(_text(event), part=event.index)):
                    self._send(ai.PartDeltaEvent(index=event.index, delta=ai.TextPartDelta(text)))
            elif unjudged and not isinstance(part, ai.ToolCallPart):
                release.begun = True
                self._send(event)
        return raw.get()

    async def _get_event_iterator(self) -> AsyncIterator[ai.ModelResponseStreamEvent]:
        async for item in self._items:
            if not isinstance(item, ai.ModelResponse):
                yield self._shown(item)
                continue
            for event in self._remainder(item):
                yield self._shown(event)
            self._checked, self._usage, self.state = item, item.usage, item.state

    def _remainder(self, reply: ai.ModelResponse) -> list[Event]:
        """The events for what has not been shown. A part that is new has a negative index."""
        if self._turn.stop:
            # `run_stream` must not take the denial's message for a final result.
            offer = self.model_request_parameters
            self.model_request_parameters = replace(offer, allow_text_output=False)
            return [ai.PartStartEvent(index=-1, part=reply.parts[0])]
        shown = self._parts_manager.get_parts()
        begun = [raw for raw, at in self._places.items() if isinstance(shown[at], ai.TextPart)]
        others_shown = len(begun) < len(shown)
        texts = [part.content for part in reply.parts if isinstance(part, ai.TextPart)]
        rests = iter(self._release.remainder(texts))
        events: list[Event] = []
        for number, part in enumerate(reply.parts, 1):
            if isinstance(part, ai.TextPart):
                rest = next(rests)
                if part.content and begun:
                    delta = ai.TextPartDelta(rest)
                    index = begun.pop(0)
                    events += [ai.PartDeltaEvent(index=index, delta=delta)] if rest else []
                    continue
            elif others_shown and not isinstance(part, ai.ToolCallPart):
                continue
            events.append(ai.PartStartEvent(index=-number, part=part))
        return events

    def _shown(self, event: Event) -> ai.ModelResponseStreamEvent:
        """`event`, numbered by the order in which parts are shown."""
        if isinstance(event, ai.PartDeltaEvent) and event.index not in self._places:
            event = ai.PartStartEvent(index=event.index, part=ai.TextPart(_text(event)))
        event = replace(event, index=self._places.setdefault(event.index, len(self._places)))
        self._parts_manager.apply_event(event)
        return event

    def get(self) -> ai.ModelResponse:
        return super().get() if self._checked is None else replace(self._checked)

    async def close_stream(self) -> None:
        self._scope.cancel()

    @property
    def model_name(self) -> str:
        return self._model.model_name

    @property
    def provider_name(self) -> str:
        return self._model.system

    @property
    def provider_url(self) -> str | None:
        return self._model.base_url

    @property
    def timestamp(self) -> datetime:
        return self._started


def _text(event: Any) -> str:
    text: str = event.part.content if hasattr(event, "part") else event.delta.content_delta
    return text
