"""A handoff is a tool call that delegates: guards can refuse it, and its target is guarded."""

from __future__ import annotations

from typing import Any

from agents import Agent, Handoff, RunContextWrapper

from guardbus import ToolCall
from guardbus.adapter import Arguments, Paused, as_text

from ._arguments import decode, rewritten
from ._context import current_run
from ._function_tool import resolved
from ._tools import cannot_pause


class _Refused(Exception):
    """The handoff does not happen, and the model reads this instead."""


class GuardedHandoff:
    def __init__(self, handoff: Handoff[Any, Any]) -> None:
        """Take over `handoff`, which must be a copy of the application's."""
        self._name = handoff.tool_name
        self._schema = handoff.input_json_schema
        self._invoke = handoff.on_invoke_handoff
        self._describe = handoff.failure_error_function
        self._announce = handoff.get_transfer_message
        handoff.on_invoke_handoff = self
        handoff.failure_error_function = self._explain
        vars(handoff)["get_transfer_message"] = lambda _: current_run().transfer_message

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
        run = current_run()
        targets: list[Agent[Any]] = []

        async def attempt(call: ToolCall) -> str:
            targets.append(await self._invoke(context, rewritten(arguments, call.args)))
            return self._announce(targets[-1])

        call_id = run.call_ids.get(self._name, "")
        call = ToolCall(self._name, decode(arguments), call_id, delegates=True)
        await run.get_under_way()
        try:
            accepts = Arguments(call.args, self._schema).accepts
            result = await run.turn.tool(call, attempt, accepts=accepts)
        except Paused:
            cannot_pause(run, self._name, "for a handoff")
            raise _Refused(run.turn.last_words) from None
        if result.error is not None and result.value is None:
            raise result.error
        if result.error is not None or not targets:
            raise _Refused(as_text(result.value))
        run.transfer_message = as_text(result.value)
        return run.agents.add(targets[-1])

    async def _explain(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        if isinstance(error, _Refused):
            return str(error)
        if self._describe is None:
            raise error
        return await resolved(self._describe(context, error))
