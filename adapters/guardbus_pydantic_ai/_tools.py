"""One tool call."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from inspect import isawaitable
from typing import Any, NoReturn

import pydantic_ai as ai
from pydantic_ai.exceptions import SkipToolExecution, ToolFailedError, ToolRetryError
from pydantic_core import to_json, to_jsonable_python

from guardbus import Approval, Fail, Ok, ToolCall
from guardbus.adapter import Arguments, NotStarted, Paused, as_text, identical

from ._codec import read_call
from ._context import KEY, RunContext
from ._pause import pause
from ._results import read_result, write_result

Handler = Callable[[dict[str, Any]], Awaitable[Any]]


async def call_tool(
    run: RunContext,
    ctx: ai.RunContext[Any],
    part: ai.ToolCallPart,
    validated: dict[str, Any],
    handler: Handler,
) -> Any:
    """What the framework should take for the tool's value."""
    assert ctx.tool_manager is not None
    assert ctx.tool_manager.tools is not None
    tool = ctx.tool_manager.tools[part.tool_name]
    schema, blocking = tool.tool_def.parameters_json_schema, _blocks(tool)
    if not run.knows_tools and run.turn.stop is None:  # a resumed run begins here
        run.require_tools(ctx.tool_manager.tool_defs)

    def parse(args: Mapping[str, Any]) -> dict[str, Any]:
        context = ctx.validation_context
        parsed: dict[str, Any] = tool.args_validator.validate_json(to_json(args), context=context)
        return parsed

    def read(args: Mapping[str, Any]) -> Arguments:
        return Arguments(
            _as_declared(args, schema), schema, lambda a: _as_declared(parse(a), schema)
        )

    arguments = read(part.args_as_dict())
    sent = arguments.restore(arguments.args)
    if not (arguments.fits(sent) and identical(plain(parse(sent)), plain(validated))):
        # Another capability has changed them.
        arguments = read(validated)
    delegates = bool((tool.tool_def.metadata or {}).get("delegates"))
    call = start = ToolCall(part.tool_name, arguments.args, part.tool_call_id, delegates=delegates)
    resumed = None
    if ctx.tool_call_approved and (call.id in run.requests or call.id in run.answers):
        # A handler that answers within the run leaves its answer in the call's metadata.
        inline = (ctx.tool_call_metadata or {}).get(KEY, {}).get("answer", {"approved": True})
        if (approval := run.answers.pop(call.id, Approval(**inline))) is None:
            raise pause(run, call)
        request = run.requests.pop(call.id, {})
        start = replace(call, args=request.get("start", call.args))
        resumed = request.get("id"), approval
    value: Any = None
    failure: Exception | None = None

    async def invoke(checked: ToolCall) -> Any:
        nonlocal value, failure
        args = validated
        if not identical(checked.args, call.args):
            args = parse(arguments.restore(checked.args))
            await _validate(tool, ctx, args)
        try:
            limited = blocking and run.turn.guards_on("around_tool")
            value = await (_abandonable(handler(args)) if limited else handler(args))
        except SkipToolExecution as skip:
            value = skip.result
        except (ToolRetryError, ToolFailedError) as error:
            failure = error
            raise
        value = value.value if isinstance(value, Ok) else value
        return value if isinstance(value, Fail) else read_result(run, checked, value)

    try:
        result = await run.turn.tool(
            start, invoke, blocking=blocking, accepts=arguments.accepts, resumed=resumed
        )
    except Paused as paused:
        raise pause(run, call, paused) from None
    run.seen_results.add(call.id)
    if result.error is not None and result.value is None:
        _raise_again(failure, result.error)
    return write_result(run, value, result)


async def refuse_deferred(run: RunContext, part: ai.ToolCallPart) -> None:
    """Fail a deferred call now if the guards will refuse it, so that nobody is asked about it."""

    async def never(call: ToolCall) -> NoReturn:
        raise LookupError("The call was refused.")

    if run.turn.refuses(call := read_call(part)):
        run.seen_results.add(call.id)
        raise ai.ToolFailed(as_text(await run.turn.tool(call, never)))


def plain(args: Any) -> Any:
    return to_jsonable_python(args, by_alias=True, bytes_mode="base64", fallback=str)


def _as_declared(args: Mapping[str, Any], schema: Mapping[str, Any]) -> Any:
    """If a tool's only parameter is a model, its schema is the model's. Both forms are taken."""
    data, declared = plain(args), schema.get("properties", {}).keys()
    if len(data) != 1 or not declared or schema.get("additionalProperties"):
        return data
    [(name, inner)] = data.items()
    if isinstance(inner, dict) and (name not in declared or inner.keys() == declared != {name}):
        return inner
    return data


async def _abandonable(work: Awaitable[Any]) -> Any:
    """Let a time limit stop waiting for `work`. The framework itself waits for a tool's thread."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()


async def _validate(tool: Any, ctx: ai.RunContext[Any], args: dict[str, Any]) -> None:
    """Run the tool's `args_validator` on rewritten arguments, which it has not seen."""
    try:
        if tool.args_validator_func and isawaitable(work := tool.args_validator_func(ctx, **args)):
            await work
    except (ai.ModelRetry, ai.ToolFailed) as refusal:
        raise NotStarted(refusal) from None


def _raise_again(reported: Exception | None, error: Exception) -> NoReturn:
    """Raise `error`. A rewritten `ModelRetry` or `ToolFailed` must still go to the model."""
    if reported is not error and type(error) is RuntimeError:
        if isinstance(reported, ToolRetryError):
            raise ToolRetryError(replace(reported.tool_retry, content=str(error)))
        if isinstance(reported, ToolFailedError):
            raise ToolFailedError(replace(reported.tool_failed, content=str(error)))
    raise error


def _blocks(tool: Any) -> bool:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return not getattr(tool, "is_async", True)
