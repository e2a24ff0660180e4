"""Gives results to the tool calls that were left open when new input arrived.

New input makes LangGraph discard an interrupted or failed step, even the results of the calls that
finished. Providers refuse a call without a result, so the thread would be unusable.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage

import guardbus

from ._checkpoints import written_since_reply
from ._context import RunContext
from ._history import open_calls
from ._pause import request_in
from ._results import error_message

_CHECKPOINTS = 20  # the discarded step is among the last few
_WITHDRAWN = guardbus.Deny(
    "approval_withdrawn", "The conversation went on before the call was approved."
)
_UNKNOWN = guardbus.Deny(
    "outcome_unknown", "The run ended before this call had a result. It may have taken effect."
)


async def close_open_calls(run: RunContext, loaded: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The missing results of the last reply in `loaded`. They are stored ahead of the input."""
    answered = {getattr(message, "tool_call_id", None) for message in run.history.given}
    calls = [call for call in open_calls(loaded) if call["id"] not in answered]
    if not calls:
        return []
    writes = await written_since_reply(loaded, checkpoints=_CHECKPOINTS, sync=run.sync)
    written = [write.value for write in writes if not write.failed]
    results = [await _result_of(run, call, written) for call in calls]
    run.history.insert_before_input(results)
    return results


async def _result_of(run: RunContext, call: ToolCall, written: list[Any]) -> BaseMessage:
    call_id, verdict = call["id"] or "", _UNKNOWN
    for each in written:
        if isinstance(each, ToolMessage) and each.tool_call_id == call_id:
            return each.model_copy(update={"id": each.id or str(uuid4())})
    for request in filter(None, map(request_in, written)):
        if request["call_id"] == call_id:
            await run.turn.reject(guardbus.ToolCall(call["name"], id=call_id), request["id"])
            verdict = _WITHDRAWN
    result = error_message(call["name"], call_id, verdict)
    return result.model_copy(update={"id": str(uuid4())})
