"""Guards output functions as tools. The framework runs no tool hook for them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import ModelRetry
from pydantic_ai.output import OutputContext

from guardbus import Denied, Output, ToolCall
from guardbus.adapter import Arguments, as_text, identical

from ._context import RunContext, output_name
from ._history import note_denial
from ._tools import plain


async def call_output_function(
    run: RunContext, output: OutputContext, given: Any, handler: Callable[[Any], Awaitable[Any]]
) -> Any:
    """The run's output. `given` is the function's argument, or a dict of several."""
    turn, part = run.turn, output.tool_call
    name = output_name(part.tool_name if part else "", output)
    schema = output.object_def.json_schema if output.object_def else {}
    sent = plain(given)
    key = None if isinstance(sent, dict) else next(iter(schema.get("properties", ())), "text")
    sent = sent if key is None else {key: sent}

    def parse(args: Any) -> Any:
        if key is not None:
            return _like(given, args.get(key))
        if not isinstance(given, dict):
            return _like(given, args)
        if missing := set(schema.get("required", ())) - args.keys():
            raise ValueError(missing)
        return {name: _like(given.get(name), value) for name, value in args.items()}

    async def invoke(checked: ToolCall) -> Any:
        return await handler(given if identical(checked.args, call.args) else parse(checked.args))

    arguments = Arguments(sent, schema, lambda args: (parse(args), args)[1])
    call = ToolCall(name, sent, part.tool_call_id if part else "")
    turn.forbid_pause("in an output function", "Make it an ordinary tool, or use")
    result = await turn.tool(call, invoke, accepts=arguments.accepts)
    if isinstance(denied := result.error, Denied) and turn.stop is None:
        # No model reads an output function's result, so a denial must end the run.
        turn.run.halt(denied.verdict.code, denied.verdict.message)
    if turn.stop is None and result.error is not None:
        raise result.error if result.value is None else ModelRetry(as_text(result))
    with suppress(Denied):
        if turn.stop is None:
            return await _as_output(run, result.value)
    note_denial(run)
    return stopped_output(run)


def stopped_output(run: RunContext) -> str:
    """What a stopped run gives as its output, whatever its output type."""
    if run.turn.error:
        raise run.turn.error
    return run.turn.last_words


async def _as_output(run: RunContext, value: Any) -> Any:
    if not run.turn.guards_on("on_output"):
        return value
    text = as_text(value)
    checked = (await run.turn.check(Output(text))).text
    if checked == text or isinstance(value, str):
        return value if checked == text else checked
    with suppress(ValueError, TypeError):
        return TypeAdapter(type(value)).validate_json(checked)
    raise run.turn.unapplied(f"the output is no longer a {type(value).__name__}", "on_output")


def _like(old: Any, new: Any) -> Any:
    """`new`, which is JSON data, in the type of `old`. Raises `ValueError` if it does not fit."""
    if identical(plain(old), new):
        return old
    if isinstance(old, list) and isinstance(new, list) and old:
        return [_like(old[min(at, len(old) - 1)], item) for at, item in enumerate(new)]
    return new if old is None else TypeAdapter(type(old)).validate_python(new)
