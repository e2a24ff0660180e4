"""One model call of an agent, and the end of a run that a guard has stopped."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn
from uuid import uuid4

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage
from langgraph.types import Command

from guardbus import ModelCall, ModelResult, ToolCall

from ._callbacks import NodeCallbacks
from ._context import RunContext
from ._denial import last_words, recall_halt
from ._history import last_results
from ._replies import Reply, Unparsed, read_reply, write_reply
from ._requests import Request
from ._results import error_message
from ._setup import require_reach
from ._stream import TokenRelay
from ._usage import StreamedUsage, asking_for_usage, usage_of

Handler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]


class GuardedModelCall:
    def __init__(self, run: RunContext, callbacks: NodeCallbacks, handler: Handler) -> None:
        self._run = run
        self._handler = handler
        self._callbacks = callbacks
        self._relay = TokenRelay(run, callbacks) if callbacks.handlers else None
        self._release = self._relay.release if self._relay else None
        self._fresh: Reply | None = None
        self._raw: ModelResult | None = None

    async def run(self, request: ModelRequest[Any]) -> ExtendedModelResponse[Any]:
        run, stored = self._run, request.state["messages"]
        run.batch.next_reply()
        if run.resumed and not run.asked_model:
            recall_halt(run.turn, last_results(stored))
        try:
            response = None
            with run.stopping():
                response = await self._checked(request)
            response = response or await self._stopped(stored)
        except BaseException as error:
            if self._relay:
                await self._relay.fail(error)
            raise
        edits = run.history.take_edits(stored)
        return ExtendedModelResponse(
            response, Command(update={"messages": edits}) if edits else None
        )

    async def _checked(self, host_request: ModelRequest[Any]) -> ModelResponse[Any] | None:
        run = self._run
        if run.turn.stop:
            return None
        request = Request(run, host_request)
        require_reach(run, request)
        result = await run.turn.model(
            request.call, lambda call: self._attempt(request.to_host(call), call), self._release
        )
        if result.error is not None:
            raise result.error
        run.asked_model = True  # even if an around hook answered without the model
        reply = result.source if result is self._raw else write_reply(run.turn, result)
        if result.source is not self._fresh:
            reply = _as_new(reply)
        if self._relay:
            await self._relay.finish(reply.message)
        if reply.error is not None:
            raise reply.error
        refusals = await self._refusals(result)
        return ModelResponse(
            [*reply.response.result, *refusals], reply.response.structured_response
        )

    async def _attempt(self, request: ModelRequest[Any], call: ModelCall) -> ModelResult:
        self._run.asked_model = True
        streamed = StreamedUsage() if self._run.turn.meters_replies else None
        if streamed:
            request = request.override(model=asking_for_usage(request.model))
        heard_by = self._relay.attempt if self._relay else self._callbacks.only
        try:
            with heard_by(*filter(None, [streamed])):
                self._fresh = Reply(await self._handler(request))
        except Unparsed as error:
            self._fresh = Reply(ModelResponse([error.ai_message]), error)
        self._raw = read_reply(call, self._fresh, usage_of(self._fresh.message, request, streamed))
        return self._raw

    async def _refusals(self, result: ModelResult) -> list[BaseMessage]:
        """Give results now to the calls that the guards have already refused.

        Other middleware may interrupt before the tools run, and a resumed run would not know of the
        refusal.
        """
        turn = self._run.turn
        refused = [*filter(turn.refuses, result.tool_calls)]
        return [
            error_message(call.name, call.id, await turn.tool(call, _never)) for call in refused
        ]

    async def _stopped(self, stored: list[Any]) -> ModelResponse[Any]:
        run = self._run
        if not run.asked_model:
            run.history.forget_input()
        results = last_results(stored)
        closing = run.turn.closing(answered=[old.tool_call_id for old in results])
        for old in results if closing.stored else ():
            if text := closing.results.get(old.tool_call_id):
                new = error_message(old.name, old.tool_call_id, text)
                run.history.edits.append(new.model_copy(update={"id": old.id}))
        reply = last_words(run.turn, passing=not (closing.stored or run.history.shared))
        if self._relay:
            await self._relay.finish(reply)
        return ModelResponse([reply])


def _as_new(reply: Reply) -> Reply:
    """Copy a cached reply with new ids, since its old ids are already in the state."""
    response = reply.response
    messages = [message.model_copy(update={"id": str(uuid4())}) for message in response.result]
    return Reply(ModelResponse(messages, response.structured_response), reply.error)


async def _never(call: ToolCall) -> NoReturn:
    raise AssertionError("The bus let a refused call through.")
