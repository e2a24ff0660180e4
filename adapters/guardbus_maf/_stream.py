"""Guards a streamed model call.

If no guard checks replies, the provider's updates pass through unchanged, up to the first tool
call. Otherwise only the text that the gates release is shown early, and the rest follows the
checks. MAF is slow to process each update, so released text is merged until the reader takes it.
"""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Sequence
from operator import attrgetter
from time import monotonic
from typing import Any

import anyio
from agent_framework import ChatResponse, ChatResponseUpdate, Content, ResponseStream

from guardbus import GuardFailed

from ._contents import edited, is_plain_text
from ._model import ModelExchange
from ._updates import (
    copy_of,
    first_text,
    interrupts_text,
    is_visible,
    leading_text,
    marks_of,
    replaces,
    unshown,
    with_whole_calls,
    without_conversation,
)

Stream = ResponseStream[ChatResponseUpdate, ChatResponse[Any]]

_MESSAGE_FIELDS = ("role", "author_name", "message_id")
_LABELS = (*_MESSAGE_FIELDS, "response_id", "model", "created_at")
_labels_of = attrgetter(*_LABELS)
_TURN_SECONDS = 0.001  # how long a burst of chunks is merged before the reader gets to run
_TEXT = Content.from_text("")  # copying a content is faster than building one


class StreamedExchange:
    _send: Callable[[ChatResponseUpdate], None]

    def __init__(self, exchange: ModelExchange) -> None:
        self._exchange = exchange
        self._turn = exchange.run.turn
        self._release = self._turn.release()
        self._shown: list[ChatResponseUpdate] = []
        self._held: list[ChatResponseUpdate] = []
        self._response: ChatResponse[Any] | None = None
        self._count = 0  # the number of updates that make up `_response`
        self._header = ChatResponseUpdate()  # holds the labels for released text
        self._labels: tuple[Any, ...] = ()  # the labels of the last update
        self._heard: list[str] = []  # the raw text that the gates have been fed
        self._marks: dict[str, Any] = {}  # which kind of text the gates are being fed
        self._flowing = True
        self._replaced = False
        self._released: ChatResponseUpdate | None = None  # the last update made of released text
        self._behind = True  # the reader may have an update waiting
        self._next_turn = 0.0  # when to let the reader run again

    def stream(self) -> Stream:
        updates = self._turn.stream(self._produce, join=self._join)
        return ResponseStream(updates, finalizer=self._final_response)

    def _join(self, waiting: ChatResponseUpdate, new: ChatResponseUpdate) -> bool:
        """Append newly released text to the unread update `waiting`, if their labels match."""
        self._behind = True
        if new is not self._released or _labels_of(waiting) != _labels_of(new):
            return False
        [old], [added] = waiting.contents, new.contents
        if old.additional_properties != added.additional_properties:
            return False
        old.text = f"{old.text}{added.text}"
        self._shown.pop()
        return True

    def _final_response(self, updates: Sequence[ChatResponseUpdate]) -> ChatResponse[Any]:
        if self._response is not None and len(updates) == self._count:
            return self._response
        return ChatResponse.from_updates(updates)  # the reader has left early

    async def _produce(self, send: Callable[[ChatResponseUpdate], None]) -> None:
        self._send = send
        response = await self._exchange.guard(self._receive, self._release)
        rest = self._rest(response)
        self._response, self._count = response, len(self._shown) + len(rest)
        for update in rest:
            send(update)

    async def _receive(self, stream: Stream) -> ChatResponse[Any]:
        """Read the stream of one attempt, and return the whole response."""
        self._held, self._heard, self._labels = [], [], ()
        judged = self._turn.judges_replies
        self._header = ChatResponseUpdate(role="assistant")
        self._flowing = True
        try:
            async for update in stream:
                if not self._flowing:
                    self._held.append(update)
                elif not judged:
                    self._show_unjudged(update)
                elif text := self._text_for_gates(update):
                    self._heard.append(text)
                    if text := await self._release.feed(text, part=self._marks or None):
                        self._show_released(text)
                if self._behind and self._shown and monotonic() >= self._next_turn:
                    await asyncio.sleep(0)  # let the reader run, even if the provider never waits
                    self._behind, self._next_turn = False, monotonic() + _TURN_SECONDS
            return await stream.get_final_response()
        except BaseException:
            unfed = self._held if judged else [*self._shown, *self._held]
            self._release.hear("".join(update.text for update in unfed))
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await stream.close()

    def _show_unjudged(self, update: ChatResponseUpdate) -> None:
        self._held.append(update)
        if any(content.type == "function_call" for content in update.contents):
            self._flowing = False
        elif any(map(is_visible, update.contents)):
            held, self._held = self._held, []
            self._release.begun = True
            for each in held:
                self._show(without_conversation(each))

    def _text_for_gates(self, update: ChatResponseUpdate) -> str | None:
        if (labels := _labels_of(update)) != self._labels and not self._relabel(labels):
            self._flowing = False
            return None
        contents = update.contents
        if (
            len(contents) == 1
            and is_plain_text(only := contents[0])
            and not (update.merge_mode or only.merge_mode)
        ):
            self._marks = {}
            return only.text  # nearly every chunk
        if text := self._text_of(update):
            self._marks = marks_of(update)
        return text

    def _show_released(self, text: str) -> None:
        content = edited(_TEXT, text=text, additional_properties=self._marks)
        self._released = edited(self._header, contents=[content])
        self._show(self._released)

    def _relabel(self, labels: tuple[Any, ...]) -> bool:
        """Take an update's labels. Return False if the update begins a second message.

        Only one message is shown early, because MAF can retract only the last message.
        """
        self._labels = labels
        for name, new in zip(_LABELS, labels, strict=True):
            old = getattr(self._header, name)
            if self._shown and old and new and old != new and name in _MESSAGE_FIELDS:
                return False
            setattr(self._header, name, new or old)
        return True

    def _text_of(self, update: ChatResponseUpdate) -> str:
        """Return the part of an update's text that may go to the gates now."""
        if any(map(interrupts_text, update.contents)) and (self._heard or update.text):
            self._flowing = False  # later text must wait behind this held content
        if not replaces(update):
            return leading_text(update)
        # OpenAI's Responses API ends each text by repeating all of it, which is not a retraction.
        if update.merge_mode == "replace" or update.text != "".join(self._heard):
            self._release.retract()
            self._flowing, self._replaced = False, True
        return ""

    def _show(self, update: ChatResponseUpdate) -> None:
        self._shown.append(update)
        self._send(update)

    def _rest(self, response: ChatResponse[Any]) -> list[ChatResponseUpdate]:
        """The updates that, after those already shown, add up to `response`."""
        if self._exchange.untouched and not self._turn.judges_replies:
            updates = with_whole_calls(self._held, response)
            if response.conversation_id and not any(each.conversation_id for each in updates):
                updates.append(ChatResponseUpdate(conversation_id=response.conversation_id))
            return updates
        if not self._shown:
            return response.to_updates()
        if self._turn.stop is not None or self._replaced:
            updates = response.to_updates()
            updates[0].merge_mode = "replace"
            updates[0].message_id = self._shown[-1].message_id
            updates[0].author_name = self._shown[-1].author_name
            return updates
        if not self._turn.judges_replies:
            reason = "it changed a reply that had been streamed. Change replies in after_model."
            names = ", ".join(self._turn.guards_on("around_model"))
            raise self._turn.fail(GuardFailed(reason, guard=names, hook="around_model"))
        rest = copy.copy(response)
        rest.messages = unshown(response.messages, self._release)
        updates = rest.to_updates()
        if first_text(response.messages) != (0, 0):
            streamed = ChatResponse.from_updates([*self._shown, *updates]).messages
            proper = [copy_of(message) for message in response.messages]
            self._exchange.run.reordered.append((streamed, proper))
        return updates
