"""One model call between MAF and the bus, streamed or not."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from agent_framework import ChatContext, ChatResponse, Content, Message

from guardbus import ConfigError, Denied, GuardFailed, ModelCall, ModelResult
from guardbus.adapter import WITHHELD, Release

from ._gaps import without_gaps
from ._memory import as_remembered
from ._messages import restore, view
from ._owed import note_delivered, owe, with_owed
from ._pause import still_waiting
from ._replies import read_reply, without_raw_payloads, write_reply
from ._requests import read_call, write_options
from ._session import put
from ._visit import Visit
from ._wiring import SERVICE_HISTORY


class Exchange:
    def __init__(
        self, visit: Visit, context: ChatContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        self.visit = visit
        self._context = context
        self._call_next = call_next
        self._options = context.options or {}
        self._messages = without_gaps(visit.session, as_remembered(visit, context.messages))
        if visit.replies == 0:
            self._messages = with_owed(visit.session, self._messages)
        self._shown = view(self._messages, visit.known)
        self._call = read_call(self._shown, self._options, context.client, visit.replies)
        self._sent = False
        self._raw: ModelResult | None = None
        #: Whether the response is the provider's last one, with nothing changed.
        self.untouched = False

    async def guard(
        self, receive: Callable[[Any], Awaitable[Any]], release: Release | None = None
    ) -> ChatResponse[Any]:
        """The response to give MAF. `receive` turns what `call_next` gave into a whole response."""

        async def invoke(call: ModelCall) -> ModelResult:
            self._raw = self._read(call, await receive(await self._send(call)))
            return self._raw

        visit = self.visit
        if requests := still_waiting(visit):
            owe(visit.session, self._messages)
            return ChatResponse(messages=[Message("assistant", requests)])
        try:
            visit.require_tools(self._options.get("tools") or ())
            result = await visit.turn.model(self._call, invoke, release)
        except (Denied, GuardFailed, ConfigError):
            if not self._worth_storing():
                raise
            return self._last_words()
        except BaseException:
            owe(visit.session, self._messages)
            raise
        if result.error is not None:
            owe(visit.session, self._messages)
            raise result.error
        note_delivered(visit.session)
        visit.replies += 1
        visit.ran.clear()
        self._keep_refusal(result)
        self.untouched = result is self._raw or (bool(result.source) and result == self._raw)
        if not self.untouched:
            return write_reply(result, self._options)
        response: ChatResponse[Any] = result.source
        return without_raw_payloads(response) if visit.turn.judges_replies else response

    async def _send(self, call: ModelCall) -> Any:
        context = self._context
        messages, options = context.messages, context.options
        if call is not self._call:
            context.options = write_options(self._options, self._call, call)
        if call.messages is not self._shown or self._messages is not messages:
            context.messages = restore(self._shown, call.messages)
        self._sent = True
        try:
            await self._call_next()
        finally:
            # The per-call history writer stores what it finds here afterwards.
            context.messages, context.options = messages, options
        return context.result

    def _read(self, call: ModelCall, response: ChatResponse[Any]) -> ModelResult:
        if response.conversation_id and not self.visit.settings.service_history:
            raise ConfigError(SERVICE_HISTORY)
        return read_reply(call, response)

    def _worth_storing(self) -> bool:
        """An exception makes MAF store nothing of a run, not even the tools that ran."""
        visit = self.visit
        stop = visit.turn.stop
        if stop is None:
            return False
        return bool(visit.replies or visit.resumed or (self._sent and isinstance(stop, Denied)))

    def _last_words(self) -> ChatResponse[Any]:
        visit = self.visit
        if visit.turn.withholds_results:
            self._withhold_results()
        # A thread that only grows has the results already, if the model has replied to them.
        reached = self._raw and self._raw.source.conversation_id
        if visit.session and reached != visit.session.service_session_id:
            owe(visit.session, self._messages)
        visit.last_words_said = True
        return ChatResponse(
            messages=[Message("assistant", [visit.turn.last_words])],
            finish_reason="stop",
            usage_details=self._raw.source.usage_details if self._raw else None,
        )

    def _withhold_results(self) -> None:
        """In place, because MAF has already put these same objects in the response."""
        for message in reversed(self._context.messages):
            for content in message.contents:
                if content.type == "function_result" and content.call_id in self.visit.ran:
                    withheld = Content.from_function_result(
                        content.call_id, id=content.id, result=WITHHELD.to_dict()
                    )
                    vars(content).update(vars(withheld))
            if any(content.type == "function_call" for content in message.contents):
                return

    def _keep_refusal(self, result: ModelResult) -> None:
        """MAF may pause on the batch before any middleware sees its calls."""
        refusal, session = self.visit.turn.refusal, self.visit.session
        if refusal and session:
            for call in result.tool_calls:
                put(session, "refused", call.id, {"code": refusal.code, "message": refusal.message})
