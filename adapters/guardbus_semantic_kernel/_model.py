"""One model call: the request as an event, and the checked reply as the framework's."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, ClassVar

from semantic_kernel import Kernel
from semantic_kernel import contents as sk
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.connectors.ai.function_call_choice_configuration import (
    FunctionCallChoiceConfiguration,
)
from semantic_kernel.exceptions import KernelFunctionNotFoundError
from semantic_kernel.functions import KernelFunctionMetadata, KernelParameterMetadata

from guardbus import ConfigError, Denied, GuardFailed, ModelCall, ModelResult
from guardbus.adapter import request_changes, with_fields

from ._codec import MESSAGES
from ._context import Abandoned, RunContext
from ._history import last_words
from ._setup import read_tool, unreachable_tools
from ._stream import Chunk, Relay
from ._usage import destination, usage_of

_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_CHOICES = ("number_of_responses", "candidate_count")


class StandIn(ChatCompletionClientBase):
    """Takes the place of `service`, and has its settings."""

    SUPPORTS_FUNCTION_CALLING: ClassVar[bool] = True
    service: ChatCompletionClientBase

    def get_prompt_execution_settings_class(self) -> type[PromptExecutionSettings]:
        return self.service.get_prompt_execution_settings_class()

    def service_url(self) -> str | None:
        return self.service.service_url()


class GuardedService(StandIn):
    """The framework's own tool loop runs on this, and `service` gets one request at a time."""

    run: RunContext
    kernel: Kernel

    async def _inner_get_chat_message_contents(
        self, chat_history: sk.ChatHistory, settings: PromptExecutionSettings
    ) -> list[sk.ChatMessageContent]:
        reply = await self._reply(chat_history, settings, None)
        return [reply or last_words(self.run.turn)]

    async def _inner_get_streaming_chat_message_contents(
        self,
        chat_history: sk.ChatHistory,
        settings: PromptExecutionSettings,
        function_invoke_attempt: int = 0,
    ) -> AsyncGenerator[list[Chunk]]:
        async def produce(send: Callable[[Chunk], None]) -> None:
            relay = Relay(self.run.turn, self.ai_model_id, function_invoke_attempt, send)
            if reply := await self._reply(chat_history, settings, relay):
                relay.finish(reply)

        async with aclosing(self.run.turn.stream(produce)) as chunks:
            async for chunk in chunks:
                yield [chunk]
                if self.run.abandoned:
                    raise Abandoned

    def _reset_function_choice_settings(self, settings: PromptExecutionSettings) -> None:
        settings.function_choice_behavior = None

    async def _reply(
        self, history: sk.ChatHistory, settings: PromptExecutionSettings, relay: Relay | None
    ) -> sk.ChatMessageContent | None:
        """Return None for a stopped run. An exception would make the agent forget its calls."""
        turn = self.run.turn
        try:
            return await self._checked(history, settings, relay)
        except (GuardFailed, ConfigError) as failure:
            turn.fail(failure)
        except Denied:
            if turn.stop is None:
                raise
        return None

    async def _checked(
        self, history: sk.ChatHistory, settings: PromptExecutionSettings, relay: Relay | None
    ) -> sk.ChatMessageContent:
        turn, service, messages = self.run.turn, self.service, list(history.messages)
        given = self.run.given
        has_head = messages and messages[0].role == sk.AuthorRole.SYSTEM
        head = messages.pop(0) if has_head and not (given and messages[0] is given[0]) else None
        functions, view = self._offered(settings), MESSAGES.view(messages)
        tools = [read_tool(each) for each in functions]
        turn.require_tools(None, hosted=unreachable_tools(settings, tools))
        if many := [name for name in _CHOICES if (getattr(settings, name, None) or 1) > 1]:
            raise ConfigError(
                f"Guards can check only one reply for each request. Remove {many[0]}."
            )
        call = ModelCall(
            view,
            instructions=getattr(settings, "system", None) or (head.content if head else ""),
            tools=tools,
            model=getattr(settings, "ai_model_id", None) or service.ai_model_id,
            max_tokens=next(filter(None, (getattr(settings, n, None) for n in _LIMITS)), None),
            **destination(service, settings),
        )
        raw = sk.ChatMessageContent(role=sk.AuthorRole.ASSISTANT, items=[])

        async def invoke(checked: ModelCall) -> ModelResult:
            nonlocal raw
            changes = request_changes(call, checked, functions, _described)
            first = head
            if "instructions" in changes:
                text, role = checked.instructions, sk.AuthorRole.SYSTEM
                first = sk.ChatMessageContent(role=role, content=text) if text else None
            sent = [*([first] if first else []), *MESSAGES.restore(view, checked.messages)]
            request = sk.ChatHistory(messages=sent), self._changed(settings, functions, changes)
            pieces: Sequence[sk.ChatMessageContent]
            if relay is None:
                pieces = await service.get_chat_message_contents(*request, kernel=self.kernel)
                reply = pieces[0]
            else:
                stream = service.get_streaming_chat_message_contents(*request, kernel=self.kernel)
                reply = relay.joined(pieces := await relay.read(stream))
            raw = with_fields(reply, items=[self._qualified(item) for item in reply.items])
            model = getattr(pieces[-1].inner_content, "model", None) if pieces else None
            about = {"model": model, "finish_reason": _finish_reason(raw), "source": raw}
            return MESSAGES.read_reply(checked, [raw], usage_of(pieces), **about)

        result = await turn.model(call, invoke, relay.release if relay else None)
        if result.error is not None:
            raise result.error
        [reply] = MESSAGES.write_reply([raw], result)
        if not turn.judges_replies:
            return reply
        # The provider's response may hold text that no guard has read.
        items = [with_fields(item, inner_content=None) for item in reply.items]
        return with_fields(reply, items=items, inner_content=None)

    def _offered(self, settings: PromptExecutionSettings) -> list[KernelFunctionMetadata]:
        choice = settings.function_choice_behavior
        if not (
            choice and choice.enable_kernel_functions and self.service.SUPPORTS_FUNCTION_CALLING
        ):
            return []
        return choice.get_config(self.kernel).available_functions or []

    def _changed(
        self,
        settings: PromptExecutionSettings,
        functions: list[KernelFunctionMetadata],
        changes: Mapping[str, Any],
    ) -> PromptExecutionSettings:
        fields: dict[str, Any] = {}
        if choice := settings.function_choice_behavior:
            offered = changes.get("tools", functions)
            fields["function_choice_behavior"] = _Offer(type_=choice.type_, functions=offered)
        if "instructions" in changes and getattr(settings, "system", None):
            fields["system"] = changes["instructions"] or None
        for change, names in (("model", ["ai_model_id"]), ("max_tokens", _LIMITS)):
            if change in changes:
                if not (known := [name for name in names if hasattr(settings, name)]):
                    why = f"{type(settings).__name__} has no setting for {change}"
                    raise self.run.turn.unapplied(why, "before_model", "around_model")
                in_use = [name for name in known if getattr(settings, name)]
                fields |= dict.fromkeys(in_use or known[:1], changes[change])
        return settings.model_copy(update=fields)

    def _qualified(self, item: Any) -> Any:
        """The kernel runs `shop-refund` for a call of `refund`, so guards must see that name."""
        if isinstance(item, sk.FunctionCallContent) and item.plugin_name is None:
            with suppress(KernelFunctionNotFoundError):
                function = self.kernel.get_function(None, item.function_name)
                plugin = function.metadata.plugin_name
                return with_fields(item, name=function.fully_qualified_name, plugin_name=plugin)
        return item


class _Offer(FunctionChoiceBehavior):
    """Shows the model `functions`, and has the service run none of them."""

    maximum_auto_invoke_attempts: int = 0
    functions: list[KernelFunctionMetadata]

    def get_config(self, kernel: Kernel) -> FunctionCallChoiceConfiguration:
        return FunctionCallChoiceConfiguration(available_functions=self.functions)

    def __deepcopy__(self, memo: object = None) -> _Offer:
        return self  # the service copies its settings for each request


def _described(
    function: KernelFunctionMetadata, description: str, schema: dict[str, Any]
) -> KernelFunctionMetadata:
    parameters = [
        KernelParameterMetadata(
            name=name, schema_data=each, is_required=name in schema.get("required", ())
        )
        for name, each in schema.get("properties", {}).items()
    ]
    return with_fields(function, description=description, parameters=parameters)


def _finish_reason(reply: sk.ChatMessageContent) -> str:
    calls = any(isinstance(item, sk.FunctionCallContent) for item in reply.items)
    reason = reply.finish_reason.value if reply.finish_reason else "stop"
    return "tool_calls" if calls and reason in ("stop", "function_call") else reason
