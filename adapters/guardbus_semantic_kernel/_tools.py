"""One call of a kernel function, whether the model, a template or the application makes it."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from inspect import isasyncgen, isawaitable, isgenerator
from typing import Any, NoReturn, TypeAlias
from uuid import uuid4

from pydantic_core import to_jsonable_python
from semantic_kernel import contents as sk
from semantic_kernel.exceptions import FunctionExecutionException
from semantic_kernel.filters import FunctionInvocationContext
from semantic_kernel.functions import FunctionResult, KernelFunction, KernelFunctionFromMethod

from guardbus import ConfigError, Denied, GuardFailed, ToolCall, ToolResult
from guardbus.adapter import (
    WITHHELD,
    Arguments,
    NotStarted,
    Turn,
    as_text,
    identical,
    in_thread,
    with_fields,
)

from ._codec import COPIES, read_call
from ._results import read_result, write_result
from ._setup import agent_of, read_tool

Handler: TypeAlias = Callable[[FunctionInvocationContext], Awaitable[None]]

_INJECTED = {"kernel", "service", "execution_settings", "arguments"}


@dataclass
class Request:
    """A call that the model has asked for."""

    item: sk.FunctionCallContent
    #: The checked result as the model will read it. None if the call never reached the guards.
    answer: str | None = None

    def is_for(self, function: KernelFunction) -> bool:
        return self.item.name in (function.name, function.fully_qualified_name)


async def call_function(
    turn: Turn, context: FunctionInvocationContext, handler: Handler, request: Request | None
) -> None:
    """Set `context.result`. A denial is the result if the model asked, and is raised otherwise."""
    function = context.function
    name = function.fully_qualified_name
    try:
        context.result = await _checked(turn, context, handler, request)
    except (Denied, GuardFailed, ConfigError) as stop:
        if request is None:
            raise
        refusal = stop.verdict if isinstance(stop, Denied) else request.answer or WITHHELD
        context.result = FunctionResult(function=function.metadata, value=as_text(refusal))
    except Exception as error:
        if request:
            request.answer = f"An error occurred while invoking the function {name}: {error}"
        raise
    if request:
        request.answer = _as_sent(request.item, context.result)
    elif context.is_streaming:
        value = context.result.value
        context.result.value = (each for each in (value if type(value) is list else [value]))


async def check_answer(turn: Turn, request: Request, message: sk.ChatMessageContent) -> None:
    """Check a result that no guarded call made: the framework's refusal, or a filter's own."""
    [item] = message.items
    assert isinstance(item, sk.FunctionResultContent)
    if request.answer == (text := str(item.result)):
        return

    async def refused(call: ToolCall) -> NoReturn:
        raise NotStarted(ValueError(text))

    call = read_call(request.item)
    if isinstance(item.inner_content, FunctionResult):  # so it went through the filters
        result = await turn.check_result(call, lambda call: ToolResult(call, text))
    else:
        result = await turn.tool(call, refused)
    checked = str(result.error) if result.value is None and result.error else as_text(result)
    if checked != text:
        message.items = [with_fields(item, result=checked, inner_content=None, metadata={})]


async def _checked(
    turn: Turn, context: FunctionInvocationContext, handler: Handler, request: Request | None
) -> FunctionResult:
    function = context.function
    sent = _sent(context, request)

    def given(args: Mapping[str, Any]) -> FunctionInvocationContext:
        arguments = copy(context.arguments)
        for name in sent.keys() - args.keys():
            del arguments[name]
        arguments.update(args)
        return with_fields(context, arguments=arguments)

    def parse(args: Mapping[str, Any]) -> dict[str, Any]:
        try:
            parsed = _parameters(given(args))
        except FunctionExecutionException as error:
            raise ValueError from error
        return {name: _plain(parsed.get(name, args[name])) for name in args}

    with suppress(ValueError):  # then the function will not start
        sent = _converted(sent, parse(sent))
    arguments = Arguments(sent, read_tool(function.metadata).parameters, parse)
    delegates = function.is_prompt or agent_of(function) is not None
    call_id = (request.item.id or "") if request else f"direct_{uuid4().hex}"
    call = ToolCall(function.fully_qualified_name, arguments.args, call_id, delegates=delegates)
    # The framework runs a blocking function on the event loop, where no time limit can end it.
    threaded = not function.metadata.is_asynchronous and bool(turn.guards_on("around_tool"))
    raw = FunctionResult(function=function.metadata, value=None)

    async def invoke(checked: ToolCall) -> Any:
        nonlocal raw
        rewritten = not identical(checked.args, call.args)
        # A copy either way, so that filters never get a result before its checks.
        attempt = given(arguments.restore(checked.args)) if rewritten else copy(context)
        try:
            parameters = _parameters(attempt)
        except FunctionExecutionException as error:
            raise NotStarted(error) from None
        result = await _run(attempt, handler, parameters if threaded else None)
        if rewritten:  # a guard may have revealed a value
            result.metadata = {k: v for k, v in result.metadata.items() if k not in COPIES}
        raw = result
        return read_result(turn, checked, raw)

    result = await turn.tool(call, invoke, blocking=threaded, accepts=arguments.accepts)
    if result.error is None:
        return write_result(turn, raw, result)
    if request:
        request.answer = as_text(result)
    if result.value is None or isinstance(result.error, Denied | GuardFailed | ConfigError):
        raise result.error
    return FunctionResult(function=function.metadata, value=as_text(result))


async def _run(
    context: FunctionInvocationContext, handler: Handler, threaded: dict[str, Any] | None
) -> FunctionResult:
    """The whole result, also of a function that streams it."""
    function, result = context.function, None
    if threaded is None or not isinstance(function, KernelFunctionFromMethod):
        await handler(context)
        value, result = context.result and context.result.value, context.result
    else:
        method = function.stream_method if context.is_streaming else None
        value = await in_thread(method or function.method)(**threaded)
        value = await value if isawaitable(value) else value
    if isasyncgen(value):
        value = [each async for each in value]
    elif isgenerator(value):
        value = list(value) if threaded is None else await in_thread(list)(value)
    if isinstance(value, FunctionResult):
        return value
    return with_fields(
        result or FunctionResult(function=function.metadata, value=None), value=value
    )


def _sent(context: FunctionInvocationContext, request: Request | None) -> dict[str, Any]:
    """The function's arguments, less those that the application keeps from the model."""
    declared = {each.name: each.include_in_function_choices for each in context.function.parameters}
    if request:
        names = {name for name, shown in declared.items() if shown} - _INJECTED
        names |= read_call(request.item).args.keys()
    else:
        names = {*context.arguments} if "arguments" in declared else {*declared}
    return {name: value for name, value in context.arguments.items() if name in names}


def _parameters(context: FunctionInvocationContext) -> dict[str, Any]:
    if isinstance(context.function, KernelFunctionFromMethod):
        return context.function.gather_function_parameters(context)
    return dict(context.arguments)


def _converted(sent: Any, parsed: Any) -> Any:
    """The framework calls `int` or `bool` on a value, which makes 840.9 840, and "nope" true."""
    if isinstance(sent, dict) and isinstance(parsed, dict):
        return {name: _converted(value, parsed.get(name)) for name, value in sent.items()}
    if isinstance(sent, list) and isinstance(parsed, list) and len(sent) == len(parsed):
        return list(map(_converted, sent, parsed))
    plain = type(parsed) in (bool, int) or (type(parsed) is float and math.isfinite(parsed))
    return parsed if plain and type(sent) in (bool, int, float, str, list, dict) else sent


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda _: None)


def _as_sent(item: sk.FunctionCallContent, result: FunctionResult) -> str:
    return str(sk.FunctionResultContent.from_function_call_content_and_result(item, result).result)
