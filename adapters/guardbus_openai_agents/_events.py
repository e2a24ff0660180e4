"""The stream events of one model call: the provider's go in, and only checked ones come out."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from agents import ModelBehaviorError, ModelResponse
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types import responses as api

from guardbus.adapter import Release

from ._replies import assistant_message
from ._usage import streamed_usage

_OPENING = ("response.created", "response.queued", "response.in_progress")
_FAILING = ("response.failed", "response.incomplete", "response.error", "error")
_DELTAS = {"response.output_text.delta": "output_text", "response.refusal.delta": "refusal"}
# These are sent again from the checked reply.
_REBUILT_ITEMS = ("message", "function_call", "custom_tool_call")
_REBUILT_EVENTS = (
    "response.output_text.",
    "response.refusal.",
    "response.content_part.",
    "response.function_call_arguments.",
    "response.custom_tool_call_input.",
)


@dataclass
class _Message:
    index: int
    item: Any
    parts: list[_Part] = field(default_factory=list)
    opened: bool = False


@dataclass(eq=False)
class _Part:
    message: _Message
    index: int
    kind: str
    opened: bool = False

    @property
    def place(self) -> dict[str, Any]:
        index, item = self.message.index, self.message.item
        return {"output_index": index, "item_id": item.id, "content_index": self.index}


class ReplyEvents:
    """`read` each attempt, then `finish` with the checked response. Events go to `send`."""

    def __init__(self, send: Callable[[Any], None]) -> None:
        self._send = send
        self._count = 0
        self._forget()

    def _forget(self) -> None:
        self._opening: list[Any] = []
        self._messages: dict[int, _Message] = {}
        self._forwarded: set[int] = set()
        self.completed: Any = None

    async def read(
        self, events: AsyncIterator[Any], release: Release, *, judged: bool
    ) -> ModelResponse:
        """Unless replies are `judged`, reasoning and the like are shown as they come."""
        self._forget()
        items, failure = [], "no response.completed event"
        try:
            async for event in events:
                if event.type == "response.completed":
                    self.completed = event
                elif event.type in _FAILING:
                    failure = _describe(event)  # the event itself carries unchecked text
                else:
                    await self._take(event, release, judged)
                if event.type == "response.output_item.done":
                    items.append(event.item)
        finally:
            if close := getattr(events, "aclose", None):
                await close()
        if self.completed is None:
            raise ModelBehaviorError(f"The model's stream ended with {failure}.")
        response = self.completed.response
        return ModelResponse(response.output or items, streamed_usage(response.usage), response.id)

    def finish(self, response: ModelResponse, release: Release | None = None) -> None:
        early = list(self._messages.values())
        messages = [item for item in response.output if isinstance(item, api.ResponseOutputMessage)]
        texts = [_text_of(content) for message in messages for content in message.content]
        unshown = iter(release.remainder(texts) if release else texts)
        for index, item in enumerate(response.output):
            if isinstance(item, api.ResponseOutputMessage):
                message = early.pop(0) if early else _Message(index, item)
                self._finish_message(message, item, unshown)
            elif index not in self._forwarded:
                self._finish_item(index, item)
        whole = self.completed.response if self.completed else _blank_response()
        whole = whole.model_copy(update={"output": response.output})
        self._emit(api.ResponseCompletedEvent, "completed", response=whole)

    async def _take(self, event: Any, release: Release, judged: bool) -> None:
        item = getattr(event, "item", None)
        kind = getattr(item, "type", None)
        if event.type in _OPENING:
            blank = event.response.model_copy(update={"output": []})
            self._opening.append(event.model_copy(update={"response": blank}))
        elif event.type in _DELTAS:
            if event.delta:
                await self._take_text(event, release, judged)
        elif item is not None and kind == "message":
            self._message_at(event.output_index, item.id, getattr(item, "phase", None))
        elif not (judged or kind in _REBUILT_ITEMS or event.type.startswith(_REBUILT_EVENTS)):
            release.begun = True
            if item is not None:
                self._forwarded.add(event.output_index)
            self._forward(event.model_copy())

    async def _take_text(self, event: Any, release: Release, judged: bool) -> None:
        part = self._part_of(event)
        if text := await release.feed(event.delta, part=part):
            self._delta(part, text, [] if judged else getattr(event, "logprobs", []))

    def _message_at(self, index: int, id: str, phase: str | None = None) -> _Message:
        """Find or start a message. It is announced before the checks, so only these fields pass."""
        if (message := self._messages.get(index)) is None:
            known = {"id": id, "phase": phase} if phase else {"id": id}
            item = assistant_message("").model_copy(update=known)
            message = self._messages[index] = _Message(index, item)
        return message

    def _part_of(self, delta: Any) -> _Part:
        message = self._message_at(delta.output_index, delta.item_id)
        if not message.parts or message.parts[-1].index != delta.content_index:
            message.parts.append(_Part(message, delta.content_index, _DELTAS[delta.type]))
        return message.parts[-1]

    def _delta(self, part: _Part, text: str, logprobs: list[Any]) -> None:
        self._open(part)
        if part.kind == "refusal":
            self._emit(api.ResponseRefusalDeltaEvent, "refusal.delta", delta=text, **part.place)
        else:
            fields = {"delta": text, "logprobs": logprobs or [], **part.place}
            self._emit(api.ResponseTextDeltaEvent, "output_text.delta", **fields)

    def _open(self, part: _Part) -> None:
        self._open_message(part.message)
        if not part.opened:
            part.opened = True
            blank: Any = api.ResponseOutputText(
                type="output_text", text="", annotations=[], logprobs=[]
            )
            if part.kind == "refusal":
                blank = api.ResponseOutputRefusal(type="refusal", refusal="")
            added = api.ResponseContentPartAddedEvent
            self._emit(added, "content_part.added", part=blank, **part.place)

    def _open_message(self, message: _Message) -> None:
        if not message.opened:
            message.opened = True
            self._add(message.index, message.item, content=[], status="in_progress")

    def _finish_message(
        self, message: _Message, item: api.ResponseOutputMessage, unshown: Iterator[str]
    ) -> None:
        self._open_message(message)
        for index, content in enumerate(item.content):
            early = message.parts[index : index + 1]
            part = early[0] if early else _Part(message, index, content.type)
            self._finish_part(part, content, next(unshown))
        self._done(message.index, item.model_copy(update={"id": message.item.id}))

    def _finish_part(self, part: _Part, content: Any, rest: str) -> None:
        text = _text_of(content)
        self._open(part)
        if rest:
            self._delta(part, rest, [])
        if content.type == "refusal":
            self._emit(api.ResponseRefusalDoneEvent, "refusal.done", refusal=text, **part.place)
        else:
            for number, annotation in enumerate(content.annotations or ()):
                fields = {"annotation": annotation, "annotation_index": number, **part.place}
                added = api.ResponseOutputTextAnnotationAddedEvent
                self._emit(added, "output_text.annotation.added", **fields)
            fields = {"text": text, "logprobs": [], **part.place}
            self._emit(api.ResponseTextDoneEvent, "output_text.done", **fields)
        self._emit(
            api.ResponseContentPartDoneEvent, "content_part.done", part=content, **part.place
        )

    def _finish_item(self, index: int, item: Any) -> None:
        place = {"output_index": index, "item_id": getattr(item, "id", None) or FAKE_RESPONSES_ID}
        if isinstance(item, api.ResponseFunctionToolCall):
            self._add(index, item, arguments="", status="in_progress")
            delta = api.ResponseFunctionCallArgumentsDeltaEvent
            self._emit(delta, "function_call_arguments.delta", delta=item.arguments, **place)
            done = api.ResponseFunctionCallArgumentsDoneEvent
            fields = {"name": item.name, "arguments": item.arguments, **place}
            self._emit(done, "function_call_arguments.done", **fields)
        elif isinstance(item, api.ResponseReasoningItem):
            self._add(index, item, summary=[], content=None, status="in_progress")
            self._finish_reasoning(item, place)
        else:
            self._add(index, item)
        self._done(index, item)

    def _finish_reasoning(self, item: api.ResponseReasoningItem, place: dict[str, Any]) -> None:
        for number, summary in enumerate(item.summary or ()):
            fields = {"delta": summary.text, "summary_index": number, **place}
            self._emit(
                api.ResponseReasoningSummaryTextDeltaEvent, "reasoning_summary_text.delta", **fields
            )
        for number, content in enumerate(item.content or ()):
            fields = {"delta": content.text, "content_index": number, **place}
            self._emit(api.ResponseReasoningTextDeltaEvent, "reasoning_text.delta", **fields)

    def _add(self, index: int, item: Any, **blanked: Any) -> None:
        item = item.model_copy(update=blanked) if blanked else item
        self._emit(
            api.ResponseOutputItemAddedEvent, "output_item.added", item=item, output_index=index
        )

    def _done(self, index: int, item: Any) -> None:
        self._emit(
            api.ResponseOutputItemDoneEvent, "output_item.done", item=item, output_index=index
        )

    def _emit(self, event: Any, name: str, /, **fields: Any) -> None:
        self._forward(event.model_construct(type=f"response.{name}", **fields))

    def _forward(self, event: Any) -> None:
        # The opening events wait until here, so that an attempt that fails early leaves no trace.
        events, self._opening = [*self._opening, event], []
        for each in events:
            each.sequence_number = self._count
            self._count += 1
            self._send(each)


def _text_of(content: Any) -> str:
    return getattr(content, "refusal" if content.type == "refusal" else "text", None) or ""


def _describe(event: Any) -> str:
    response = getattr(event, "response", None)
    error = getattr(response, "error", None) or event
    why = getattr(error, "code", None) or getattr(
        getattr(response, "incomplete_details", None), "reason", None
    )
    return f"{event.type} ({why})" if why else str(event.type)


def _blank_response() -> api.Response:
    """For a reply that no provider made. Without an id, the SDK does not chain from it."""
    return api.Response(
        id=FAKE_RESPONSES_ID,
        object="response",
        created_at=0,
        model="",
        output=[],
        parallel_tool_calls=False,
        tool_choice="none",
        tools=[],
    )
