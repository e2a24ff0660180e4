"""Writes each record of a run into the right step of its turn.

Content is taken only from what the recorder's own checks saw. A record's subject may hold content
that an earlier guard denied or a later guard revealed, so it supplies only names, counts and usage.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from guardbus import (
    Failure,
    ModelCall,
    ModelResult,
    Record,
)

from . import _attempts, _tool_steps
from ._content import Data
from ._steps import Step, Turn, moment
from ._verdicts import STOPS, lose_basis, was_rewritten


def transcribe(turn: Turn, record: Record, subject: Any) -> None:
    verdicts = turn.place.verdicts(record)
    if handle := _HANDLERS.get(record.hook):
        handle(turn, record, subject, verdicts)
    elif verdicts and record.hook in ("on_start", "halt", "after_batch"):
        turn.data.setdefault("verdicts", []).extend(verdicts)


def step_for_reply(turn: Turn, now: float) -> Step:
    step = turn.current("model")
    return step if step and "reply" not in step.data else turn.begin("model", now)


def step_for_output(turn: Turn, now: float) -> Step:
    step = turn.current("model")
    return step if step and "reply" in step.data else turn.begin("output", now)


def _single(turn: Turn, record: Record, _: object, verdicts: list[Data]) -> None:
    kind = record.hook.removeprefix("on_")
    step = turn.current(kind) or turn.begin(kind, record.time)
    step.data |= step.take_seen() or {"withheld": True}
    step.data["at"], step.is_open = moment(record.time), False
    step.note(verdicts)


def _request(turn: Turn, record: Record, _: object, verdicts: list[Data]) -> None:
    step = turn.current("model")
    if step is None or step.seen is None:
        step = turn.begin("model", record.time, withheld=True)
    else:
        step.data["request"] = step.take_seen()
    step.is_open = record.verdict not in STOPS
    step.note(verdicts)


def _reply(
    turn: Turn, record: Record, result: ModelResult | ModelCall, verdicts: list[Data]
) -> None:
    step = step_for_reply(turn, record.time)
    step.data["reply"] = (step.take_seen() or {"withheld": True}) | {"at": moment(record.time)}
    step.note(verdicts)
    turn.replied = step.data
    step.is_open = (
        isinstance(result, ModelResult)
        and "called" in step.data
        and record.verdict not in (*STOPS, "reask")
        and bool(result.text or not result.tool_calls or any(result.reasoning))
    )


def _output(turn: Turn, record: Record, _: object, verdicts: list[Data]) -> None:
    step = turn.current("output") or step_for_output(turn, record.time)
    if step.data["kind"] == "output":
        return _single(turn, record, None, verdicts)
    reply, seen = step.data["reply"], step.take_seen()
    if seen is None:
        step.data["reply"] = {"withheld": True, "at": reply["at"]}
    elif was_rewritten(verdicts):
        kept = {name: reply[name] for name in ("at", "calls") if name in reply}
        step.data["reply"] = kept | {k: v for k, v in seen.items() if k != "final"}
        lose_basis(step.data)
    step.is_open = False
    step.note(verdicts)


def _failure(turn: Turn, record: Record, failure: Failure, verdicts: list[Data]) -> None:
    if isinstance(failure.call, ModelCall) and (step := turn.current("model")):
        step.is_open = False
    if verdicts:
        turn.data.setdefault("verdicts", []).extend(verdicts)


_HANDLERS: dict[str, Callable[[Turn, Record, Any, list[Data]], None]] = {
    "on_input": _single,
    "on_memory": _single,
    "before_model": _request,
    "after_model": _reply,
    "on_output": _output,
    "on_error": _failure,
    "before_batch": _tool_steps.on_batch,
    "before_tool": _tool_steps.on_call,
    "approval": _tool_steps.on_answer,
    "after_tool": _tool_steps.on_result,
    "around_model": _attempts.on_around,
    "around_tool": _attempts.on_around,
    "reserve": _attempts.on_reserve,
    "settle": _attempts.on_settle,
}
