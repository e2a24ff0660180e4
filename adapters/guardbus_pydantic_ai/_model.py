"""One model call: the request as an event, and the checked reply as the framework's."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias

from pydantic_ai import ModelSettings, RequestUsage, ToolDefinition
from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from guardbus import ConfigError, Denied, GuardFailed, ModelCall, ModelResult
from guardbus.adapter import Release, request_changes

from ._codec import MESSAGES, MessageCodec, joined, split
from ._context import RunContext, read_tool
from ._history import History, last_words
from ._pause import noted
from ._stream import GuardedStream
from ._usage import counting_once, destination, usage_of

Request: TypeAlias = tuple[History, ModelSettings | None, ModelRequestParameters]
Send: TypeAlias = Callable[[Model, Request], Awaitable[ai.ModelResponse]]

_SERVICE_HISTORY = ("_response_id", "_interaction_id", "conversation_id", "conversation")


class GuardedModel(WrapperModel):
    def __init__(self, wrapped: Model, run: RunContext) -> None:
        super().__init__(wrapped)
        self._run = run

    async def request(
        self,
        messages: History,
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ai.ModelResponse:
        request = messages, model_settings, model_request_parameters
        return await self._reply(request, lambda model, sent: model.request(*sent))

    @asynccontextmanager
    async def request_stream(
        self,
        messages: History,
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncGenerator[StreamedResponse]:
        request = messages, model_settings, model_request_parameters
        stream = GuardedStream(model_request_parameters, self.wrapped, self._run.turn)

        async def send(model: Model, sent: Request) -> ai.ModelResponse:
            if self._run.turn.meters_replies:
                model = counting_once(model)
            async with model.request_stream(*sent, run_context) as raw:
                return await stream.relay(raw)

        async with aclosing(stream.open(lambda release: self._reply(request, send, release))):
            yield stream

    async def count_tokens(
        self,
        messages: History,
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        if self._run.turn.stop:
            return RequestUsage()
        if guards := self._run.turn.guards_on("before_model", "around_model"):
            raise self._run.turn.fail(
                ConfigError(
                    "count_tokens_before_request sends the request to the provider before "
                    f"{', '.join(guards)} can check it. Remove that option."
                )
            )
        return await super().count_tokens(messages, model_settings, model_request_parameters)

    async def batch_encode(self, request: object) -> NoReturn:
        raise self._run.turn.fail(
            ConfigError("BatchModelRequests would bypass the guards. Remove that capability.")
        )

    async def _reply(
        self, request: Request, send: Send, release: Release | None = None
    ) -> ai.ModelResponse:
        run, turn = self._run, self._run.turn
        messages, settings, parameters = request
        merged: dict[str, Any] = {**(self.settings or {}), **(settings or {})}
        run.output_tools = frozenset(tool.name for tool in parameters.output_tools)
        run.awaits_request, codec = False, MessageCodec(run.output_tools)
        view = MESSAGES.view(split(messages))
        raw = ai.ModelResponse([], model_name=self.model_name)
        call = ModelCall(
            view,
            instructions=ai.InstructionPart.join(parameters.instruction_parts or []) or "",
            tools=[read_tool(tool) for tool in parameters.function_tools],
            model=self.model_name,
            max_tokens=merged.get("max_tokens"),
            **destination(self.wrapped, merged),
        )

        async def invoke(checked: ModelCall) -> ModelResult:
            nonlocal raw
            changes = request_changes(call, checked, parameters.function_tools, _described)
            if checked.messages is not view:
                changes["messages"] = joined(MESSAGES.restore(view, checked.messages))
            raw = await send(self._named(changes.get("model")), _changed(request, changes))
            return codec.read_reply(
                checked,
                [raw],
                usage_of(raw),
                model=raw.model_name,
                finish_reason=_finish_reason(raw),
                source=raw,
            )

        try:
            if turn.stop is None:
                self._require_reach(merged, parameters)
            with run.working():
                result = await turn.model(call, invoke, release)
            if result.error is None:
                [reply] = codec.write_reply([raw], result)
        except Denied:
            if turn.error:
                raise
            stop = last_words(run)
            return replace(stop, usage=raw.usage, model_name=raw.model_name)
        except GuardFailed as failure:
            raise turn.fail(failure) from None
        if result.error is not None:
            raise result.error
        assert isinstance(reply, ai.ModelResponse)
        run.requests.clear()
        run.seen_results.clear()
        return noted(run, reply)

    def _require_reach(self, settings: Mapping[str, Any], offer: ModelRequestParameters) -> None:
        run, body = self._run, settings.get("extra_body")
        settings = {**settings, **(body if isinstance(body, Mapping) else {})}
        kept = [name for name in settings if name.endswith(_SERVICE_HISTORY) and settings[name]]
        if kept and not run.options.service_history:
            raise run.turn.fail(
                ConfigError(
                    f"With {kept[0]}, the provider stores the conversation, where guards cannot "
                    "check or change it. Use message_history instead, or allow this with "
                    "service_history=True."
                )
            )
        hosted = [tool.kind for tool in offer.native_tools if tool.kind != "tool_search"]
        hosted += [name for name in settings if name.endswith("native_tools") and settings[name]]
        run.require_tools(offer.function_tools, hosted)

    def _named(self, name: str | None) -> Model:
        """The model that a guard asked for, from the same provider."""
        if name is None:
            return self.wrapped
        if isinstance(self.wrapped, WrapperModel) or self.provider is None:
            why = f"{type(self.wrapped).__name__} cannot be switched to another model"
            raise self._run.turn.unapplied(why, "before_model", "around_model")
        kind: Callable[..., Model] = type(self.wrapped)
        return kind(name, provider=self.provider, settings=self.settings)


def _changed(request: Request, changes: Mapping[str, Any]) -> Request:
    messages, settings, parameters = request
    if "max_tokens" in changes:
        settings = {**(settings or {}), "max_tokens": changes["max_tokens"]}
    if "tools" in changes:
        parameters = replace(parameters, function_tools=changes["tools"])
    if "instructions" in changes:
        text = changes["instructions"]
        parts = [ai.InstructionPart(text, dynamic=True)] if text else []
        parameters = replace(parameters, instruction_parts=parts)
    return changes.get("messages", messages), settings, parameters


def _described(tool: ToolDefinition, description: str, schema: dict[str, Any]) -> ToolDefinition:
    return replace(tool, description=description, parameters_json_schema=schema)


def _finish_reason(reply: ai.ModelResponse) -> str:
    reason = reply.finish_reason or ("tool_call" if reply.tool_calls else "stop")
    return "tool_calls" if reason == "tool_call" else reason
