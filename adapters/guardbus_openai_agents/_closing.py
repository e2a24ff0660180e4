"""Leaves a usable conversation behind a run that the guards stopped."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from agents import (
    ItemHelpers,
    MessageOutputItem,
    RunContextWrapper,
    RunErrorDetails,
    RunItem,
    RunResult,
    ToolApprovalItem,
    ToolCallOutputItem,
)
from openai.types.responses import ResponseFunctionToolCall

from guardbus import Deny
from guardbus.adapter import WITHHELD

from ._reply import assistant_message
from ._result import set_output
from ._values import as_text

if TYPE_CHECKING:
    from ._run import GuardedRun

_NOT_RUN = as_text(Deny("not_run", "The run ended before this tool ran.").to_dict())


async def close(run: GuardedRun, so_far: Any) -> RunResult:
    """The result of a stopped run. `so_far` is the SDK's result or error details, if it has any."""
    if so_far is None or not run.begun:
        so_far = _nothing(run, so_far)
    items = [item for item in so_far.new_items if not isinstance(item, ToolApprovalItem)]
    if run.turn.withholds_results:
        for item in items:
            if isinstance(item, ToolCallOutputItem) and item.call_id in run.calls.unreported:
                set_output(item, as_text(WITHHELD.to_dict()))
    agent, words = so_far.last_agent, run.turn.last_words
    closing = [*_missing_outputs(items), MessageOutputItem(agent, assistant_message(words))]
    await run.history.add_items([item.to_input_item() for item in closing])
    so_far.context_wrapper.usage.add(run.unreported_usage)
    return RunResult(
        so_far.input,
        [*items, *closing],
        so_far.raw_responses,
        words,
        so_far.input_guardrail_results,
        so_far.output_guardrail_results,
        so_far.tool_input_guardrail_results,
        so_far.tool_output_guardrail_results,
        so_far.context_wrapper,
        agent,
    )


def _nothing(run: GuardedRun, so_far: Any) -> RunErrorDetails:
    context = so_far.context_wrapper.context if so_far is not None else run.context
    if isinstance(context, RunContextWrapper):
        context = context.context
    return RunErrorDetails([], [], [], run.twins.root, RunContextWrapper(context), [], [])


def _missing_outputs(items: list[RunItem]) -> list[RunItem]:
    """A halt can end a run while another call of the batch waits for approval."""
    raw_items: list[Any] = [item.raw_item for item in items]
    answered = {
        raw.get("call_id") for raw in raw_items if isinstance(raw, dict) and "output" in raw
    }
    return [
        ToolCallOutputItem(item.agent, ItemHelpers.tool_call_output_item(raw, _NOT_RUN), _NOT_RUN)
        for item, raw in zip(items, raw_items, strict=True)
        if isinstance(raw, ResponseFunctionToolCall) and raw.call_id not in answered
    ]
