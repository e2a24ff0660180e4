"""A person's answer to a request for approval, as a LangGraph resume value."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from langgraph.types import Command, Interrupt, StateSnapshot

from guardbus import Approval, ApprovalRequest, ConfigError
from guardbus.adapter import checked_answer

REQUEST = "guardbus.approval_request"
ANSWER = "guardbus.approval_answer"
_VERSIONS = (1, 2)


def approvals(result: Any) -> list[dict[str, Any]]:
    """List the guards' requests for approval that a paused run is waiting for.

    Each request is JSON data, which you can store or send to a browser and then pass to `answer`.
    Its keys include `id`, `tool`, `call_id`, `args`, `reasons` and `parameters`. Other interrupts,
    such as those of `HumanInTheLoopMiddleware`, are left out.

    :param result: What `invoke` returned, an item of the `updates` stream, or a state snapshot.
    :return: The requests. The list is empty if no guard has paused the run.
    :raises ConfigError: If `result` is none of those.
    """
    if isinstance(result, Mapping):
        interrupts = result.get("__interrupt__", ())
    elif isinstance(result, StateSnapshot):  # which keeps the interrupts of finished tasks too
        waiting = (task for task in result.tasks if not (task.result or task.error))
        interrupts = [each for task in waiting for each in task.interrupts]
    elif (interrupts := getattr(result, "interrupts", None)) is None:
        raise ConfigError("approvals() takes an agent's result, or a snapshot from get_state().")
    ours = (each for each in interrupts if is_ours(REQUEST, each.value))
    return [{**deepcopy(each.value), "interrupt": each.id} for each in ours]


def answer(
    request: Interrupt[Any] | Mapping[str, Any] | ApprovalRequest,
    approved: bool | None = None,
    *,
    by: str | None = None,
    args: Mapping[str, Any] | None = None,
    note: str | None = None,
) -> dict[str, Any]:
    """Answer a request for approval.

    Resume the run by passing the result as `Command(resume=...)`. Join several answers with `|`.

    :param request: One of `approvals(result)`, a request from `bus.approvals`, or an interrupt of
        the paused run. An interrupt can also be given as a mapping of its `id` and `value`.
    :param approved: True to approve the call, or False to reject it. Leave it out for a request
        that was already decided in `bus.approvals`.
    :param by: Who answered. The name goes into the record.
    :param args: Arguments that replace all of those of an approved call. The guards check them.
    :param note: The reason for a rejection. The guards check it, and the model then reads it.
    :return: The resume value.
    :raises ConfigError: If `request` is not a guard's request, if its arguments were edited in
        place, or if `args` do not fit the tool.
    """
    asked: Any = request
    if isinstance(request, ApprovalRequest):
        # The interrupt's id is unknown here. LangGraph reruns all waiting tasks for any such key.
        key: Any = hashlib.sha256(request.id.encode()).hexdigest()[:32]
        about: dict[str, Any] = {"id": request.id, "session": request.session_id}
    else:
        fields = request if isinstance(request, Mapping) else {}
        if "interrupt" in fields:  # from `approvals`
            fields = {"id": fields["interrupt"], "value": fields}
        key = getattr(request, "id", fields.get("id"))
        asked = getattr(request, "value", fields.get("value"))
        if not (isinstance(key, str) and is_ours(REQUEST, asked)):
            raise ConfigError(
                "answer() takes a guard's request for approval, from approvals(result), "
                'result["__interrupt__"] or bus.approvals.'
            )
        about = {"id": asked["id"], "task": asked["task"]}
        if "digest" not in asked and approved and args is None:  # 0.1 stored no digest
            about["shown"] = asked.get("args")
    approval = checked_answer(asked, approved, by=by, args=args, note=note)
    # A process that knows only version 1 would ignore an edit, and run the call as it was.
    version = 1 if "task" in about and args is None and note is None else 2
    return {key: {"type": ANSWER, "version": version, **about, "by": None, **approval.to_dict()}}


def approval_in(given: Mapping[str, Any]) -> Approval:
    return checked_answer({}, **{key: given.get(key) for key in ("approved", "by", "args", "note")})


def answers_in(inputs: Any) -> Iterator[Mapping[str, Any]]:
    """The answers among the resume values in a graph's `inputs`."""
    resume = inputs.resume if isinstance(inputs, Command) else None
    return (
        v for v in (resume.values() if isinstance(resume, Mapping) else ()) if is_ours(ANSWER, v)
    )


def refuse_stray_answer(inputs: Any) -> None:
    """Refuse an answer in the input of a new run, where LangGraph would silently drop it."""
    if any(answers_in(inputs)):
        raise ConfigError(
            "This thread has no pending request for approval. Resume with the thread_id that "
            "paused."
        )
    if isinstance(inputs, Mapping) and any(is_ours(ANSWER, each) for each in inputs.values()):
        raise ConfigError(
            "An answer was passed as new input, which drops the request that was waiting. "
            "Pass answers as Command(resume=answer(request, True))."
        )


def is_ours(kind: str, value: Any) -> bool:
    if not isinstance(value, Mapping) or value.get("type") != kind:
        return False
    if value.get("version") not in _VERSIONS:
        raise ConfigError("This approval was written by a newer guardbus. Upgrade guardbus.")
    return True
