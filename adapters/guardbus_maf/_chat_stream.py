"""A streamed model call. It runs in a task of its own, so that around hooks can hold a deadline.

If no guard judges replies, the provider's updates pass as they are, up to the first tool call.
Otherwise only text that the gates release passes early. The rest follows the checks.
"""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import anyio
from agent_framework import ChatResponse, ChatResponseUpdate, Content, Message, ResponseStream

from ._exchange import Exchange
from ._extras import edited

Stream = ResponseStream[ChatResponseUpdate, ChatResponse[Any]]

_MESSAGE_FIELDS = ("role", "author_name", "message_id")


class StreamedExchange:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._turn = exchange.visit.turn
        self._release = self._turn.release()
        # Unbounded, so that a slow reader does not use up the model's time limit.
        self._ready: asyncio.Queue[ChatResponseUpdate | None] = asyncio.Queue()
        self._shown: list[ChatResponseUpdate] = []
        self._held: list[ChatResponseUpdate] = []
        self._response: ChatResponse[Any] | None = None
        self._header = ChatResponseUpdate()  # what released text is labelled with
        self._flowing = True
        self._replaced = False

    def stream(self) -> Stream:
        return ResponseStream(self._updates(), finalizer=self._final_response)

    def _final_response(self, updates: Sequence[ChatResponseUpdate]) -> ChatResponse[Any]:
        return self._response or ChatResponse.from_updates(updates)

    async def _updates(self) -> AsyncGenerator[ChatResponseUpdate]:
        task = asyncio.create_task(self._exchange.guard(self._receive, self._release))
        task.add_done_callback(lambda _: self._ready.put_nowait(None))
        try:
            while (update := await self._ready.get()) is not None:
                yield update
        finally:
            await _finish(task)
        response = task.result()
        for update in self._rest(response):
            yield update
        self._response = response

    async def _receive(self, stream: Stream) -> ChatResponse[Any]:
        """One attempt."""
        self._held = []
        show = self._show_released if self._turn.judges_replies else self._show_unjudged
        self._header = ChatResponseUpdate(role="assistant")
        self._flowing = True
        try:
            async for update in stream:
                if self._flowing:
                    await show(update)
                else:
                    self._held.append(update)
            return await stream.get_final_response()
        finally:
            with anyio.CancelScope(shield=True):
                await stream.close()

    async def _show_unjudged(self, update: ChatResponseUpdate) -> None:
        self._held.append(update)
        if any(content.type == "function_call" for content in update.contents):
            self._flowing = False
        elif any(map(_is_visible, update.contents)):
            held, self._held = self._held, []
            self._release.begun = True
            for each in held:
                if _replaces(each):
                    self._release.retract()
                await self._release.feed(each.text)
                await self._show(each)

    async def _show_released(self, update: ChatResponseUpdate) -> None:
        header = self._header
        if _replaces(update):
            self._release.retract()
            self._flowing, self._replaced = False, True
            return
        for name in (*_MESSAGE_FIELDS, "response_id", "model", "created_at"):
            old, new = getattr(header, name), getattr(update, name)
            # Only one message flows, since only the last can be taken back.
            if self._shown and old and new and old != new and name in _MESSAGE_FIELDS:
                self._flowing = False
                return
            setattr(header, name, new or old)
        if (text := update.text) and (text := await self._release.feed(text)):
            released = copy.copy(header)
            released.contents = [Content.from_text(text)]
            await self._show(released)

    async def _show(self, update: ChatResponseUpdate) -> None:
        self._shown.append(update)
        self._ready.put_nowait(update)
        await asyncio.sleep(0)  # the reader's turn, even if the provider never waits

    def _rest(self, response: ChatResponse[Any]) -> list[ChatResponseUpdate]:
        """The updates that, after those already shown, add up to `response`."""
        if self._exchange.untouched and not self._turn.judges_replies:
            return _with_whole_calls(self._held, response)
        if not self._shown:
            return response.to_updates()
        if self._turn.stop is not None or self._replaced:
            updates = response.to_updates()
            updates[0].merge_mode = "replace"
            updates[0].message_id = self._shown[-1].message_id
            updates[0].author_name = self._shown[-1].author_name
            return updates
        rest = copy.copy(response)
        rest.messages = _less_text(response.messages, len(self._release.text))
        updates = rest.to_updates()
        if _first_text(response.messages) != (0, 0):
            streamed = ChatResponse.from_updates([*self._shown, *updates]).messages
            proper = [_copy_of(message) for message in response.messages]
            self._exchange.visit.reordered.append((streamed, proper))
        return updates


async def _finish(task: asyncio.Task[Any]) -> None:
    """Stop the call if it is still going, and let it settle before anything else ends."""
    if task.cancel():
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task])
    if not task.cancelled():
        task.exception()  # retrieved, so that a reader who has left causes no warning


def _is_visible(content: Content) -> bool:
    return content.type != "usage" and (content.type != "text" or bool(content.text))


def _replaces(update: ChatResponseUpdate) -> bool:
    return update.merge_mode == "replace" or any(
        content.type == "text" and content.merge_mode == "replace" for content in update.contents
    )


def _with_whole_calls(
    held: list[ChatResponseUpdate], response: ChatResponse[Any]
) -> list[ChatResponseUpdate]:
    """`held`, with each tool call whole in place of its first fragment."""
    calls = [c for m in response.messages for c in m.contents if c.type == "function_call"]
    updates = [copy.copy(update) for update in held]
    for update in updates:
        contents, update.contents = update.contents, []
        for content in contents:
            if content.type != "function_call":
                update.contents.append(content)
            elif calls and content.call_id == calls[0].call_id:
                update.contents.append(calls.pop(0))
    if calls:
        updates.append(ChatResponseUpdate(role="assistant", contents=calls))
    return updates


def _first_text(messages: list[Message]) -> tuple[int, int]:
    places = (
        (index, position)
        for index, message in enumerate(messages)
        for position, content in enumerate(message.contents)
        if content.type == "text" and content.text
    )
    return next(places, (0, 0))


def _less_text(messages: list[Message], length: int) -> list[Message]:
    """`messages` without their first `length` characters, from where the stream has got to."""
    index, position = _first_text(messages)
    rest = [_copy_of(message) for message in messages]
    for message in rest:
        for place, content in enumerate(message.contents):
            if content.type == "text" and content.text and length:
                message.contents[place] = edited(content, text=content.text[length:])
                length = max(0, length - len(content.text))
    rest[index].contents.insert(0, rest[index].contents.pop(position))
    rest.insert(0, rest.pop(index))
    return rest


def _copy_of(message: Message) -> Message:
    duplicate = copy.copy(message)
    duplicate.contents = list(message.contents)
    return duplicate
