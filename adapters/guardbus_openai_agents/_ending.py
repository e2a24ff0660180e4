"""The result of a guarded run, and how a stopped run closes its conversation."""

from __future__ import annotations

from typing import Any

from agents import (
    Agent,
    ItemHelpers,
    MessageOutputItem,
    RunContextWrapper,
    RunErrorDetails,
    RunItem,
    RunResult,
    RunState,
    ToolApprovalItem,
    ToolCallOutputItem,
)
from openai.types.responses import ResponseFunctionToolCall

from guardbus import ConfigError, Deny

from ._agent_copies import AgentCopies, original_of
from ._context import RunContext
from ._pause import GuardedState, Notes
from ._replies import assistant_message
from ._results import set_output


class Outcome:
    """The base of what a `GuardedRunner` returns."""

    @property
    def _denial(self) -> Deny | None:
        raise NotImplementedError


def denial(result: object) -> Deny | None:
    """Tell whether a guard's denial ended a run.

    A denied tool call does not end the run, unless the guard also halts it.

    :param result: What a `GuardedRunner` returned. Read a stream to its end first.
    :return: The `Deny` that ended the run, or None.
    :raises ConfigError: If `result` does not come from a `GuardedRunner`.
    """
    if not isinstance(result, Outcome):
        raise ConfigError(
            f"denial() takes what a GuardedRunner returned, not a {type(result).__name__}."
        )
    return result._denial


class GuardedResult(RunResult, Outcome):
    """The SDK's result, but it names the application's own agent, and its state is guarded."""

    _result: RunResult
    _notes: Notes
    _agents: AgentCopies
    _deny: Deny | None

    @classmethod
    def of(
        cls, result: RunResult, notes: Notes, agents: AgentCopies, deny: Deny | None
    ) -> GuardedResult:
        guarded = object.__new__(cls)
        vars(guarded).update(vars(result), _result=result, _notes=notes, _agents=agents, _deny=deny)
        return guarded

    @property
    def last_agent(self) -> Agent[Any]:
        return original_of(self._result.last_agent)

    def to_state(self) -> RunState[Any]:
        return GuardedState.of(self._result.to_state(), self._notes, self._agents)

    @property
    def _denial(self) -> Deny | None:
        return self._deny


async def close(run: RunContext, so_far: Any, context: Any) -> RunResult:
    """The result of a stopped run. `so_far` is the SDK's result or error details, if it has any."""
    items = [i for i in so_far.new_items if not isinstance(i, ToolApprovalItem)] if so_far else []
    unanswered = _unanswered(items)
    closing = run.turn.closing(unanswered)
    if so_far is None or not closing.stored:
        wrapper = RunContextWrapper(so_far.context_wrapper.context if so_far else context)
        so_far = RunErrorDetails([], [], [], run.agents.root, wrapper, [], [])
        items, unanswered = [], {}
    for item in items:
        if isinstance(item, ToolCallOutputItem) and item.call_id in closing.results:
            set_output(item, closing.results[item.call_id or ""])
    agent, added = so_far.last_agent, list[RunItem]()
    for call_id, call in unanswered.items():
        text = closing.results[call_id]
        added.append(ToolCallOutputItem(agent, ItemHelpers.tool_call_output_item(call, text), text))
    added.append(MessageOutputItem(agent, assistant_message(closing.reply)))
    await run.history.add_items([item.to_input_item() for item in added])
    so_far.context_wrapper.usage.add(run.unreported_usage)
    return RunResult(
        so_far.input,
        [*items, *added],
        so_far.raw_responses,
        closing.reply,
        so_far.input_guardrail_results,
        so_far.output_guardrail_results,
        so_far.tool_input_guardrail_results,
        so_far.tool_output_guardrail_results,
        so_far.context_wrapper,
        agent,
    )


def _unanswered(items: list[RunItem]) -> dict[str, ResponseFunctionToolCall]:
    """The calls with no result. A halt can end a run while a call is waiting for approval."""
    raws: list[Any] = [item.raw_item for item in items]
    answered = {raw.get("call_id") for raw in raws if isinstance(raw, dict) and "output" in raw}
    calls = [raw for raw in raws if isinstance(raw, ResponseFunctionToolCall)]
    return {call.call_id: call for call in calls if call.call_id not in answered}
