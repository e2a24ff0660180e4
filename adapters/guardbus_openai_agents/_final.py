"""Runs `on_output` on a final output that comes from a tool or an error handler."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agents import (
    Agent,
    FunctionToolResult,
    RunContextWrapper,
    RunErrorHandlerResult,
    ToolCallOutputItem,
    ToolsToFinalOutputResult,
)
from pydantic import TypeAdapter

from guardbus import ConfigError, Denied, GuardFailed, Output
from guardbus.adapter import WITHHELD, as_text, map_strings

from ._context import Stopped, current_run
from ._function_tool import resolved
from ._results import set_output, strings_in

_GO_ON = ToolsToFinalOutputResult(is_final_output=False)


def guarded_tool_use(agent: Agent[Any]) -> Any:
    """The agent's `tool_use_behavior`, with a check of the final output that it chooses."""
    behavior = agent.tool_use_behavior
    if behavior == "run_llm_again":
        return behavior

    async def decide(
        context: RunContextWrapper[Any], results: list[FunctionToolResult]
    ) -> ToolsToFinalOutputResult:
        run = current_run()
        if run.turn.stop or run.postponed:
            return _GO_ON  # the next model call handles both
        decision = await _decision(behavior, context, results)
        if not getattr(decision, "is_final_output", False):
            return decision
        output = decision.final_output
        given = str(output) if agent.output_type in (None, str) else output  # as the SDK does
        try:
            checked = await _checked(given)
        except Stopped:
            ran = [r for r in results if _call_id(r) in run.ran]
            _store(ran, as_text(WITHHELD))
            return _GO_ON
        if checked is not given:
            _store([result for result in results if result.output is output], as_text(checked))
        return replace(decision, final_output=checked)

    return decide


def guarded_handler(handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One of `error_handlers`, with a check of the output that it gives."""

    async def handle(data: Any) -> Any:
        if current_run().turn.stop:
            return None
        handled = await resolved(handler(data))
        if isinstance(handled, RunErrorHandlerResult):
            return replace(handled, final_output=await _checked(handled.final_output))
        if isinstance(handled, dict) and "final_output" in handled:
            return {**handled, "final_output": await _checked(handled["final_output"])}
        return None if handled is None else await _checked(handled)

    return handle


async def _decision(
    behavior: Any, context: RunContextWrapper[Any], results: list[FunctionToolResult]
) -> ToolsToFinalOutputResult:
    if callable(behavior):
        decision: ToolsToFinalOutputResult = await resolved(behavior(context, results))
        return decision
    if isinstance(behavior, dict):
        names = set(behavior.get("stop_at_tool_names", ()))
        results = [r for r in results if names & {r.tool.name, r.tool.qualified_name}]
    return ToolsToFinalOutputResult(True, results[0].output) if results else _GO_ON


async def _checked(output: Any) -> Any:
    """An object's text is its JSON. Its strings are extras, since the JSON may leave some out."""
    turn, text = current_run().turn, as_text(output)
    strings = () if isinstance(output, str) else strings_in(output)
    try:
        event = await turn.check(Output(text, extras=strings))
    except (Denied, GuardFailed, ConfigError):
        raise Stopped from None
    if (event.text, event.extras) == (text, strings):
        return output
    if isinstance(output, str):
        return event.text
    with suppress(RuntimeError, ValueError):  # the new strings do not fit, or were removed
        changed = dict(zip(strings, event.extras, strict=True))
        rewritten = map_strings(output, lambda string: changed.get(string, string))
        if as_text(rewritten) == event.text:
            return rewritten
    try:
        return TypeAdapter(type(output)).validate_json(event.text)
    except (TypeError, ValueError):
        turn.unapplied(f"the output is no longer a {type(output).__name__}", "on_output")
    raise Stopped


def _call_id(result: FunctionToolResult) -> str | None:
    return getattr(result.run_item, "call_id", None)


def _store(results: list[FunctionToolResult], text: str) -> None:
    for result in results:
        if isinstance(result.run_item, ToolCallOutputItem):
            set_output(result.run_item, text)
