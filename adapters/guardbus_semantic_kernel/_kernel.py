"""A kernel on which every function and every chat service is guarded."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import Field
from semantic_kernel import Kernel
from semantic_kernel import contents as sk
from semantic_kernel.connectors.ai import PromptExecutionSettings
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.connectors.ai.text_completion_client_base import TextCompletionClientBase
from semantic_kernel.filters import AutoFunctionInvocationContext, FilterTypes
from semantic_kernel.filters import FunctionInvocationContext as Invocation
from semantic_kernel.functions import FunctionResult, KernelArguments, KernelFunction
from semantic_kernel.services.ai_service_client_base import AIServiceClientBase

from guardbus import ConfigError
from guardbus.adapter import Options, Turn, with_fields

from ._context import RunContext, own_errors
from ._model import GuardedService
from ._prompts import PromptService
from ._setup import Guarded, guarded_copy, require_tools
from ._tools import Handler, Request, call_function, check_answer

#: The tool call from the model that is passing through the application's filters.
_request: ContextVar[Request | None] = ContextVar("request", default=None)


class GuardedKernel(Guarded, Kernel):
    """Each run gets its own copy of this kernel, and passes it to functions and templates."""

    guardbus_run: RunContext | None = Field(default=None, exclude=True, repr=False)

    def construct_call_stack(
        self, filter_type: FilterTypes, inner_function: Callable[[Any], Coroutine[Any, Any, None]]
    ) -> Callable[[Any], Coroutine[Any, Any, None]]:
        # Guards run last, so that no filter can change checked arguments or repeat a call.
        if filter_type == FilterTypes.FUNCTION_INVOCATION:
            inner_function = partial(self._call, inner_function)
        return super().construct_call_stack(filter_type, inner_function)

    async def invoke(self, *positional: Any, **named: Any) -> FunctionResult | None:
        with own_errors():
            return await super().invoke(*positional, **named)

    async def invoke_function_call(
        self, function_call: sk.FunctionCallContent, chat_history: sk.ChatHistory, **named: Any
    ) -> AutoFunctionInvocationContext | None:
        if (run := self._run()) is None:
            run, kernel = self._run_of_one_call(named.get("arguments"))
            async with run.running():
                require_tools(run.turn, run.options, kernel)
                return await kernel.invoke_function_call(function_call, chat_history, **named)
            return None
        token = _request.set(request := Request(function_call))
        try:
            with run.calling():
                context = await super().invoke_function_call(function_call, chat_history, **named)
                await check_answer(run.turn, request, chat_history.messages[-1])
        finally:
            _request.reset(token)
        return context

    def select_ai_service(
        self,
        function: KernelFunction | None = None,
        arguments: KernelArguments | None = None,
        type: Any = None,
    ) -> tuple[AIServiceClientBase, PromptExecutionSettings]:
        service, settings = super().select_ai_service(function, arguments, type)
        if not isinstance(service, ChatCompletionClientBase):
            if isinstance(service, TextCompletionClientBase) and not self.guardbus.hosted_tools:
                raise ConfigError(
                    f"{service.service_id} is a text completion service, whose calls no guard "
                    "sees. Use a chat service, or accept that with hosted_tools=True."
                )
            return service, settings
        names: Any = {"ai_model_id": service.ai_model_id, "service_id": service.service_id}
        if (run := self._run()) and function is None and not run.calls:  # the agent is asking
            return GuardedService(**names, service=service, run=run, kernel=self), settings
        return PromptService(**names, service=service, new_run=self._prompt_run), settings

    def clone(self) -> GuardedKernel:
        return guarded_kernel(super().clone(), self.guardbus, self.guardbus_run)

    def _run(self) -> RunContext | None:
        return self.guardbus_run if self.guardbus_run and not self.guardbus_run.over else None

    def _new_run(self, options: Options, arguments: KernelArguments | None) -> RunContext:
        if parent := self._run():
            return RunContext(options, Turn(options, parent=parent.turn))
        tags = options.tags_for(arguments or KernelArguments())
        return RunContext(options, Turn(options, tags=tags))

    def _prompt_run(self, kernel: Kernel | None, arguments: Any) -> tuple[RunContext, Kernel]:
        run = self._new_run(self.guardbus, arguments)
        return run, guarded_kernel(kernel or self, self.guardbus, run)

    def _run_of_one_call(self, arguments: Any) -> tuple[RunContext, GuardedKernel]:
        """A run for a call outside the agent. It has no reply, so a denial is raised."""
        run = self._new_run(replace(self.guardbus, on_deny="raise", host=None), arguments)
        return run, with_fields(self, guardbus_run=run)

    async def _call(self, handler: Handler, context: Invocation) -> None:
        function, request, run = context.function, _request.get(), self._run()
        if function.is_prompt and function.plugin_name not in self.plugins and request is None:
            return await handler(context)  # as from `invoke_prompt`: a model call, and no tool
        if alone := run is None:
            run, context.kernel = self._run_of_one_call(context.arguments)
        assert run is not None
        token = _request.set(None)

        async def unwrapped(context: Invocation) -> None:
            with own_errors():
                await handler(context)

        try:
            async with run.running() if alone else nullcontext():
                if alone:
                    require_tools(run.turn, run.options, self)
                own = request if request and request.is_for(function) else None
                await call_function(run.turn, context, unwrapped, own)
        finally:
            _request.reset(token)


def guarded_kernel(kernel: Kernel, options: Options, run: RunContext | None) -> GuardedKernel:
    """A view of `kernel`, which shares its plugins, services and filters."""
    if not isinstance(kernel, GuardedKernel):
        return guarded_copy(GuardedKernel, kernel, guardbus=options, guardbus_run=run)
    if kernel.guardbus.bus is not options.bus:
        raise ConfigError("This kernel is guarded by another bus. Put all guards in one Bus.")
    return with_fields(kernel, guardbus=options, guardbus_run=run)
