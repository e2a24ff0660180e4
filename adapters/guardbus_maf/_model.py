"""Guards one model call, streamed or not."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from agent_framework import ChatContext, ChatResponse, Message

from guardbus import ConfigError, Denied, GuardFailed, ModelCall, ModelResult
from guardbus.adapter import Release

from ._answers import explain_rejections
from ._codec import REPLIES, without_payloads
from ._contents import edited
from ._context import RunContext
from ._history import keep_unsent, note_sent, replace_results, to_send
from ._pause import keep_snapshot, still_waiting
from ._requests import read_call, write_options
from ._setup import SERVICE_HISTORY
from ._usage import usage_of


class ModelExchange:
    def __init__(
        self, run: RunContext, context: ChatContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        self.run = run
        self._context = context
        self._call_next = call_next
        self._options = context.options or {}
        explain_rejections(run, context.messages)
        self._messages = to_send(run, context.messages)
        self._shown = run.codec.view(self._messages)
        self._call = read_call(self._shown, self._options, context.client, run.replies)
        self._raw: ModelResult | None = None
        #: True if the response is the provider's last response, and no guard changed it.
        self.untouched = False

    async def guard(
        self, receive: Callable[[Any], Awaitable[Any]] | None = None, release: Release | None = None
    ) -> ChatResponse[Any]:
        """Return the checked response. `receive` collects a stream into a whole response."""

        async def invoke(call: ModelCall) -> ModelResult:
            response = await self._send(call)
            self._raw = self._read(call, await receive(response) if receive else response)
            return self._raw

        run = self.run
        if run.answered_batches and (requests := still_waiting(run)):
            keep_unsent(run.session, self._messages)
            return ChatResponse(messages=[Message("assistant", requests)])
        try:
            run.require_tools(self._options.get("tools") or ())
            result = await run.turn.model(self._call, invoke, release)
            response = self._write(result) if result.error is None else None
        except (Denied, GuardFailed, ConfigError):
            # Reply instead of raising if the run must be stored. After an exception MAF stores
            # nothing, not even the tools that ran.
            if run.turn.stop is None or not run.turn.closing().stored:
                raise
            return self._last_words()
        except BaseException:
            keep_unsent(run.session, self._messages)
            raise
        if response is None:
            keep_unsent(run.session, self._messages)
            assert result.error is not None
            raise result.error
        note_sent(run.session)
        run.replies += 1
        if result.tool_calls:
            keep_snapshot(run, response.messages)
        return response

    async def _send(self, call: ModelCall) -> Any:
        context = self._context
        messages, options = context.messages, context.options
        if call is not self._call:
            context.options = write_options(self._options, self._call, call)
        if call.messages is not self._shown or self._messages is not messages:
            context.messages = self.run.codec.restore(self._shown, call.messages)
        try:
            await self._call_next()
        finally:
            # Restore the originals, because MAF's per-call history writer stores these fields.
            context.messages, context.options = messages, options
        return context.result

    def _read(self, call: ModelCall, response: ChatResponse[Any]) -> ModelResult:
        if response.conversation_id and not self.run.settings.service_history:
            raise ConfigError(SERVICE_HISTORY)
        about: dict[str, Any] = {"model": response.model, "finish_reason": response.finish_reason}
        return REPLIES.read_reply(call, [response], usage_of(response), source=response, **about)

    def _write(self, result: ModelResult) -> ChatResponse[Any]:
        source = reply = result.source
        if not isinstance(source, ChatResponse):  # an around hook supplied its own reply
            reply = ChatResponse(model=result.model)
        try:
            [reply] = [reply] if result is self._raw else REPLIES.write_reply([reply], result)
        except GuardFailed as failure:
            raise self.run.turn.fail(failure) from None
        self.untouched = (
            self._raw is not None
            and reply is self._raw.source
            and reply.finish_reason == result.finish_reason
        )
        if self.untouched:
            response: ChatResponse[Any] = reply
            judged = self.run.turn.judges_replies
            return (
                edited(response, messages=without_payloads(reply.messages)) if judged else response
            )
        finish_reason: Any = result.finish_reason
        if finish_reason == "tool_calls" and not result.tool_calls:
            finish_reason = "stop"
        # Build a new response. The old one caches its structured value, and a guard may reuse it.
        messages = [edited(m, contents=list(m.contents)) for m in without_payloads(reply.messages)]
        return ChatResponse(
            messages=messages or [Message("assistant", [""])],
            response_id=reply.response_id,
            conversation_id=reply.conversation_id,
            model=reply.model,
            created_at=reply.created_at,
            finish_reason=finish_reason,
            usage_details=reply.usage_details,
            response_format=self._options.get("response_format"),
            continuation_token=reply.continuation_token,
            additional_properties=reply.additional_properties,
        )

    def _last_words(self) -> ChatResponse[Any]:
        run, closing = self.run, self.run.turn.closing()
        replace_results(self._context.messages, closing.results)
        # If the provider stored these results, do not send them again.
        reached = self._raw and self._raw.source.conversation_id
        if run.session and reached != run.session.service_session_id:
            keep_unsent(run.session, self._messages)
        run.last_words_said = True
        return ChatResponse(
            messages=[Message("assistant", [closing.reply])],
            finish_reason="stop",
            usage_details=self._raw.source.usage_details if self._raw else None,
        )
