"""Writes each attempt at a model call or a tool call into its step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from guardbus import (
    Attempt,
    ModelCall,
    ModelResult,
    Record,
    Settlement,
    ToolCall,
)

from . import _content as content
from ._content import Data
from ._steps import Step, Turn, moment
from ._verdicts import STOPS


def on_around(turn: Turn, record: Record, call: ModelCall | ToolCall, verdicts: list[Data]) -> None:
    if step := _calling(turn, call):
        step.note(verdicts)


def on_reserve(turn: Turn, record: Record, attempt: Attempt, verdicts: list[Data]) -> None:
    if step := _calling(turn, attempt.call):
        entry: Data = {"start": _written(record)}
        if record.verdict in (*STOPS, "ask"):
            entry["status"] = "refused"
        if isinstance(attempt.call, ModelCall):
            entry["size"] = content.size_of(attempt.call)
        step.data.setdefault("attempts", []).append(entry)
        step.note(verdicts)


def on_settle(turn: Turn, record: Record, settlement: Settlement, verdicts: list[Data]) -> None:
    call, result = settlement.attempt.call, settlement.result
    if not (step := _calling(turn, call)):
        return
    step.note(verdicts)
    attempts = step.data.setdefault("attempts", [])
    if attempts and attempts[-1].get("status") == "refused" and result is None:
        return
    if not attempts or "status" in attempts[-1]:
        attempts.append({})
    entry = attempts[-1]
    entry["status"], entry["end"] = settlement.status, _written(record)
    if result is not None and result.error is not None:
        entry["error"] = content.of_error(result.error)
    if isinstance(result, ModelResult):
        entry |= content.given(
            model=result.call.model,
            served_by=result.model,
            usage=result.usage and content.of_usage(result.usage),
            finish_reason=result.finish_reason,
        )
    notes = _ledger_notes(record)
    if charged := {str(n["ledger"]): str(n["charged"]) for n in notes if "charged" in n}:
        entry["charged"] = charged
    if step.runs:
        entry["runs"], step.runs = step.runs, []


def _calling(turn: Turn, call: ModelCall | ToolCall) -> Step | None:
    is_tool = isinstance(call, ToolCall)
    step = turn.current("tool", call) if is_tool else turn.current("model")  # type: ignore[arg-type]
    if step:
        step.data["called"] = True
    return step


def _written(record: Record) -> tuple[int, float]:
    """When the first cap accepted the attempt, or the last cap refused it.

    Without a cap, this is the time of the record. A replay orders racing calls by this moment.
    """
    notes = _ledger_notes(record)
    times: list[tuple[int, float]] = [note["written"] for note in notes if note.get("written")]
    if not times:
        return moment(record.time)
    return times[-1 if record.verdict in ("deny", "ask") else 0]


def _ledger_notes(record: Record) -> list[Mapping[str, Any]]:
    return [hop.details for hop in record.hops if hop.details and "ledger" in hop.details]
