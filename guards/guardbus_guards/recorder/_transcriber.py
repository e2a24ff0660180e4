"""Puts what the recorder was shown together with what the whole chain decided.

Content is taken only from the recorder's own checks. A record's subject may hold what a guard
before the recorder denied, or one after it revealed, so it gives only names, counts and usage.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from guardbus import (
    Attempt,
    Failure,
    ModelCall,
    ModelResult,
    Record,
    Settlement,
    ToolBatch,
    ToolCall,
    ToolResult,
)

from . import _content as content
from ._content import Data, TooLarge
from ._steps import Step, Turn, moment
from ._verdicts import Place

_STOPS = ("deny", "failed")


class Transcriber:
    def __init__(self, turn: Turn, place: Place) -> None:
        self.turn = turn
        self._place = place

    # What the recorder is shown.

    def see(self, step: Step, read: Callable[[Any], Data], event: object) -> None:
        with suppress(TooLarge):  # then it is withheld
            step.seen = read(event)

    def step_for_call(self, call: ToolCall, now: float) -> Step:
        """A pass over a call belongs to an earlier step only after an approver's answer."""
        step = self.turn.current("tool", call)
        answers = step.data.get("answers") if step else None
        if step and answers and ("args" not in step.data or _awaits_edit(answers[-1])):
            return step
        return self._begin_tool(call, now)

    def step_for_result(self, call: ToolCall, now: float) -> Step:
        return self.turn.current("tool", call) or self._begin_tool(call, now)

    def step_for_reply(self, now: float) -> Step:
        step = self.turn.current("model")
        return step if step and "reply" not in step.data else self.turn.begin("model", now)

    def step_for_output(self, now: float) -> Step:
        step = self.turn.current("model")
        return step if step and "reply" in step.data else self.turn.begin("output", now)

    # What the chain decided.

    def hear(self, record: Record, subject: Any) -> None:
        verdicts = self._place.verdicts(record)
        if handle := _HANDLERS.get(record.hook):
            handle(self, record, subject, verdicts)
        elif verdicts and record.hook in ("on_start", "halt", "after_batch"):
            self.turn.data.setdefault("verdicts", []).extend(verdicts)

    def _single(self, record: Record, _: object, verdicts: list[Data]) -> None:
        kind = record.hook.removeprefix("on_")
        step = self.turn.current(kind) or self.turn.begin(kind, record.time)
        step.data |= self._taken(step) or {"withheld": True}
        step.data["at"], step.is_open = moment(record.time), False
        step.note(verdicts)

    def _request(self, record: Record, _: object, verdicts: list[Data]) -> None:
        step = self.turn.current("model")
        if step is None or step.seen is None:
            step = self.turn.begin("model", record.time, withheld=True)
        else:
            step.data["request"] = self._taken(step)
        step.is_open = record.verdict not in _STOPS
        step.note(verdicts)

    def _reply(self, record: Record, result: ModelResult | ModelCall, verdicts: list[Data]) -> None:
        step = self.step_for_reply(record.time)
        step.data["reply"] = (self._taken(step) or {"withheld": True}) | {"at": moment(record.time)}
        step.note(verdicts)
        self.turn.replied = step.data
        step.is_open = (
            isinstance(result, ModelResult)
            and "called" in step.data
            and record.verdict not in (*_STOPS, "reask")
            and bool(result.text or not result.tool_calls or any(result.reasoning))
        )

    def _output(self, record: Record, _: object, verdicts: list[Data]) -> None:
        step = self.turn.current("output") or self.step_for_output(record.time)
        if step.data["kind"] == "output":
            return self._single(record, None, verdicts)
        reply, seen = step.data["reply"], self._taken(step)
        if seen is None:
            step.data["reply"] = {"withheld": True, "at": reply["at"]}
        elif _was_rewritten(verdicts):
            kept = {name: reply[name] for name in ("at", "calls") if name in reply}
            step.data["reply"] = kept | {k: v for k, v in seen.items() if k != "final"}
            _lose_basis(step.data)
        step.is_open = False
        step.note(verdicts)

    def _batch(self, record: Record, batch: ToolBatch, verdicts: list[Data]) -> None:
        """A refused batch stands for its calls, which are never checked one by one."""
        if record.verdict not in _STOPS:
            return
        reached = self._place.reached(record)
        if self.turn.replied is not None:
            self.turn.replied.setdefault("verdicts", []).extend(verdicts)
        for call in batch.calls:
            step = self._begin_tool(call, record.time)
            self._as_replied(step, reached)
            step.note(verdicts)
            step.is_open = False

    def _call(self, record: Record, call: ToolCall, verdicts: list[Data]) -> None:
        step = self.turn.current("tool", call)
        if record.guard == "bus" and record.code == "tool_withdrawn":
            step = self._withdrawn(call, record)
        elif step and record.hops[0].nanoseconds == 0 and not self._place.reached(record):
            step.data["withheld"] = True  # the bus refused it afterwards, for a passing reason
        else:
            step = step if step and step.seen else self.step_for_call(call, record.time)
            self._take_arguments(step, record, verdicts)
        step.is_open = record.verdict not in _STOPS
        step.note(verdicts)

    def _take_arguments(self, step: Step, record: Record, verdicts: list[Data]) -> None:
        data, seen = step.data, self._taken(step)
        if "args" in data:  # an approver's edit, as the guards before the recorder left it
            if seen:
                data["answers"][-1]["args"] = seen["args"]
        elif seen:
            data["args"], data["at"] = seen["args"], moment(record.time)
        if seen is None:
            data["withheld"] = True
        if "answers" in data:
            return
        if seen is None or _was_rewritten(verdicts):
            self._amend_reply(data)
        elif entry := self._entry_in_reply(data):
            entry["matched"] = True

    def _withdrawn(self, call: ToolCall, record: Record) -> Step:
        """The bus refused it unchecked. It passed the recorder if its tool was on offer there."""
        step = self._begin_tool(call, record.time)
        offered = (self.turn.replied or {}).get("request", {}).get("tools", ())
        self._as_replied(step, call.name in offered)
        return step

    def _as_replied(self, step: Step, reached: bool) -> None:
        data = step.data
        if reached and (entry := self._entry_in_reply(data)) is not None:
            data["args"], entry["matched"] = entry["args"], True
        else:
            data["withheld"] = True
            self._amend_reply(data)

    def _amend_reply(self, data: Data) -> None:
        """The reply passed the recorder first, but must not keep what was then taken out."""
        entry = self._entry_in_reply(data)
        if entry is not None and self.turn.replied is not None:
            entry["args"], entry["matched"] = data.get("args"), True
            _lose_basis(self.turn.replied)

    def _entry_in_reply(self, data: Data) -> Data | None:
        calls: list[Data] = (self.turn.replied or {}).get("reply", {}).get("calls", [])
        named = [each for each in calls if each["name"] == data["name"] and "matched" not in each]
        return next((each for each in named if each["id"] == data["id"]), None)

    def _answer(self, record: Record, call: ToolCall, verdicts: list[Data]) -> None:
        step = self.turn.current("tool", call) or self._begin_tool(call, record.time)
        if record.verdict == "ask":
            step.data["paused"], step.is_open = True, False
            return
        answer = {"approved": record.verdict == "allow"}
        if "edited" in (record.hops[0].details or ()) and "args" in step.data:
            answer["edited"] = True
        step.data.setdefault("answers", []).append(answer)
        step.note(verdicts)

    def _result(self, record: Record, subject: ToolResult | ToolCall, verdicts: list[Data]) -> None:
        call = subject.call if isinstance(subject, ToolResult) else subject
        step = self.step_for_result(call, record.time)
        result = self._taken(step) or {"withheld": True}
        step.data["result"], step.is_open = result | {"at": moment(record.time)}, False
        step.note(verdicts)

    def _failure(self, record: Record, failure: Failure, verdicts: list[Data]) -> None:
        if isinstance(failure.call, ModelCall) and (step := self.turn.current("model")):
            step.is_open = False
        if verdicts:
            self.turn.data.setdefault("verdicts", []).extend(verdicts)

    def _around(self, record: Record, call: ModelCall | ToolCall, verdicts: list[Data]) -> None:
        if step := self._calling(call):
            step.note(verdicts)

    def _reserved(self, record: Record, attempt: Attempt, verdicts: list[Data]) -> None:
        if step := self._calling(attempt.call):
            entry: Data = {"start": _written(record)}
            if record.verdict in (*_STOPS, "ask"):
                entry["status"] = "refused"
            if isinstance(attempt.call, ModelCall):
                entry["size"] = content.size_of(attempt.call)
            step.data.setdefault("attempts", []).append(entry)
            step.note(verdicts)

    def _settled(self, record: Record, settlement: Settlement, verdicts: list[Data]) -> None:
        call, result = settlement.attempt.call, settlement.result
        if not (step := self._calling(call)):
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
        notes = [hop.details for hop in record.hops if hop.details and "ledger" in hop.details]
        if charged := {str(n["ledger"]): str(n["charged"]) for n in notes if "charged" in n}:
            entry["charged"] = charged
        if step.runs:
            entry["runs"], step.runs = step.runs, []

    def _calling(self, call: ModelCall | ToolCall) -> Step | None:
        is_tool = isinstance(call, ToolCall)
        step = self.turn.current("tool", call) if is_tool else self.turn.current("model")  # type: ignore[arg-type]
        if step:
            step.data["called"] = True
        return step

    def _begin_tool(self, call: ToolCall, now: float) -> Step:
        step = self.turn.begin("tool", now, name=call.name, id=str(call.id))
        if call.delegates:
            step.data["delegates"] = True
        return step

    def _taken(self, step: Step) -> Data | None:
        seen, step.seen = step.seen, None
        return seen


def _written(record: Record) -> tuple[int, float]:
    """When the first cap's ledger took an attempt, or the last one's refused it; or else now."""
    notes = [hop.details for hop in record.hops if hop.details and "ledger" in hop.details]
    times: list[tuple[int, float]] = [note["written"] for note in notes if note.get("written")]
    if not times:
        return moment(record.time)
    return times[-1 if record.verdict in ("deny", "ask") else 0]


def _awaits_edit(answer: Data) -> bool:
    return "edited" in answer and "args" not in answer


def _was_rewritten(verdicts: list[Data]) -> bool:
    return any(each.get("basis") == "original" for each in verdicts)


def _lose_basis(step: Data) -> None:
    """The verdicts on a reply were about a version of it that is no longer in the file."""
    for verdict in step.get("verdicts", ()):
        if verdict["hook"] in ("after_model", "on_output"):
            verdict.setdefault("basis", "original")


_HANDLERS: dict[str, Callable[[Transcriber, Record, Any, list[Data]], None]] = {
    "on_input": Transcriber._single,
    "on_memory": Transcriber._single,
    "before_model": Transcriber._request,
    "after_model": Transcriber._reply,
    "on_output": Transcriber._output,
    "before_batch": Transcriber._batch,
    "before_tool": Transcriber._call,
    "approval": Transcriber._answer,
    "after_tool": Transcriber._result,
    "on_error": Transcriber._failure,
    "around_model": Transcriber._around,
    "around_tool": Transcriber._around,
    "reserve": Transcriber._reserved,
    "settle": Transcriber._settled,
}
