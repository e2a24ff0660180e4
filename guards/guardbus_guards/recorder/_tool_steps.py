"""Writes the records of tool calls and approvals into the steps of a turn."""

from __future__ import annotations

from guardbus import (
    Record,
    ToolBatch,
    ToolCall,
    ToolResult,
)

from ._content import Data
from ._steps import Step, Turn, moment
from ._verdicts import STOPS, lose_basis, was_rewritten


def step_for_call(turn: Turn, call: ToolCall, now: float) -> Step:
    """A new step, unless the call is being checked again after an approver's answer."""
    step = turn.current("tool", call)
    answers = step.data.get("answers") if step else None
    if step and answers and ("args" not in step.data or _awaits_edit(answers[-1])):
        return step
    return _begin_tool(turn, call, now)


def step_for_result(turn: Turn, call: ToolCall, now: float) -> Step:
    return turn.current("tool", call) or _begin_tool(turn, call, now)


def on_batch(turn: Turn, record: Record, batch: ToolBatch, verdicts: list[Data]) -> None:
    """Add a step for each call of a refused batch, since those calls are never checked singly."""
    if record.verdict not in STOPS:
        return
    reached = turn.place.reached(record)
    if turn.replied is not None:
        turn.replied.setdefault("verdicts", []).extend(verdicts)
    for call in batch.calls:
        step = _begin_tool(turn, call, record.time)
        _as_replied(turn, step, reached)
        step.note(verdicts)
        step.is_open = False


def on_call(turn: Turn, record: Record, call: ToolCall, verdicts: list[Data]) -> None:
    step = turn.current("tool", call)
    if record.guard == "bus" and record.code == "tool_withdrawn":
        step = _withdrawn(turn, call, record)
    elif step and record.hops[0].nanoseconds == 0 and not turn.place.reached(record):
        step.data["withheld"] = True  # the bus itself refused the call after the checks
    else:
        step = step if step and step.seen else step_for_call(turn, call, record.time)
        _take_arguments(turn, step, record, verdicts)
    step.is_open = record.verdict not in STOPS
    step.note(verdicts)


def _take_arguments(turn: Turn, step: Step, record: Record, verdicts: list[Data]) -> None:
    data, seen = step.data, step.take_seen()
    if "args" in data:  # an approver's edit, as the guards before the recorder left it
        if seen:
            data["answers"][-1]["args"] = seen["args"]
    elif seen:
        data["args"], data["at"] = seen["args"], moment(record.time)
    if seen is None:
        data["withheld"] = True
    if "answers" in data:
        return
    if seen is None or was_rewritten(verdicts):
        _amend_reply(turn, data)
    elif entry := _entry_in_reply(turn, data):
        entry["matched"] = True


def _withdrawn(turn: Turn, call: ToolCall, record: Record) -> Step:
    """A call to a tool that a guard hid. It is stored if the recorder saw the tool on offer."""
    step = _begin_tool(turn, call, record.time)
    offered = (turn.replied or {}).get("request", {}).get("tools", ())
    _as_replied(turn, step, call.name in offered)
    return step


def _as_replied(turn: Turn, step: Step, reached: bool) -> None:
    data = step.data
    if reached and (entry := _entry_in_reply(turn, data)) is not None:
        data["args"], entry["matched"] = entry["args"], True
    else:
        data["withheld"] = True
        _amend_reply(turn, data)


def _amend_reply(turn: Turn, data: Data) -> None:
    """Remove from the stored reply any argument that a guard later removed from the call."""
    entry = _entry_in_reply(turn, data)
    if entry is not None and turn.replied is not None:
        entry["args"], entry["matched"] = data.get("args"), True
        lose_basis(turn.replied)


def _entry_in_reply(turn: Turn, data: Data) -> Data | None:
    calls: list[Data] = (turn.replied or {}).get("reply", {}).get("calls", [])
    named = [each for each in calls if each["name"] == data["name"] and "matched" not in each]
    return next((each for each in named if each["id"] == data["id"]), None)


def on_answer(turn: Turn, record: Record, call: ToolCall, verdicts: list[Data]) -> None:
    step = turn.current("tool", call) or _begin_tool(turn, call, record.time)
    if record.verdict == "ask":
        step.data["paused"], step.is_open = True, False
        return
    answer = {"approved": record.verdict == "allow"}
    if "edited" in (record.hops[0].details or ()) and "args" in step.data:
        answer["edited"] = True
    step.data.setdefault("answers", []).append(answer)
    step.note(verdicts)


def on_result(
    turn: Turn, record: Record, subject: ToolResult | ToolCall, verdicts: list[Data]
) -> None:
    call = subject.call if isinstance(subject, ToolResult) else subject
    step = step_for_result(turn, call, record.time)
    result = step.take_seen() or {"withheld": True}
    step.data["result"], step.is_open = result | {"at": moment(record.time)}, False
    step.note(verdicts)


def _begin_tool(turn: Turn, call: ToolCall, now: float) -> Step:
    step = turn.begin("tool", now, name=call.name, id=str(call.id))
    if call.delegates:
        step.data["delegates"] = True
    return step


def _awaits_edit(answer: Data) -> bool:
    return "edited" in answer and "args" not in answer
