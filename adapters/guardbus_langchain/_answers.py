"""A person's answer to a request for approval, as a LangGraph resume value."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from langgraph.types import Command, Interrupt

from guardbus import Approval, ApprovalRequest, ConfigError
from guardbus.adapter import checked_answer

REQUEST = "guardbus.approval_request"
ANSWER = "guardbus.approval_answer"
_VERSIONS = (1, 2)


def answer(
    request: Interrupt[Any] | Mapping[str, Any] | ApprovalRequest,
    approved: bool | None = None,
    *,
    by: str | None = None,
    args: Mapping[str, Any] | None = None,
    note: str | None = None,
) -> dict[str, Any]:
    """The value for `Command(resume=...)` that answers `request`. Join several with `|`.

    `request` is an interrupt of a paused run, or a mapping of its `id` and `value`. It can also be
    a request from `bus.approvals`, and a decided one needs nothing more. `by` puts who answered on
    the record. `args` replace all of an approved call's arguments, and are checked again. The
    model reads the `note` of a rejection.

    Raises `ConfigError` if `args` do not fit the tool, or if `request` was edited in place.
    """
    asked: Any = request
    if isinstance(request, ApprovalRequest):
        # The queue knows no interrupt's id. LangGraph wakes every task for a key of that form.
        key: Any = hashlib.sha256(request.id.encode()).hexdigest()[:32]
        about: dict[str, Any] = {"id": request.id, "session": request.session_id}
    else:
        fields = request if isinstance(request, Mapping) else {}
        key = getattr(request, "id", fields.get("id"))
        asked = getattr(request, "value", fields.get("value"))
        if not (isinstance(key, str) and is_ours(REQUEST, asked)):
            raise ConfigError(
                'answer() takes a request for approval, from result["__interrupt__"] or from '
                "bus.approvals."
            )
        about = {"id": asked["id"], "task": asked["task"]}
        if "digest" not in asked and approved and args is None:  # paused before there were digests
            about["shown"] = asked.get("args")
    approval = checked_answer(asked, approved, by=by, args=args, note=note)
    # A process that knows only version 1 would ignore an edit, and run the call as it was.
    version = 1 if "task" in about and args is None and note is None else 2
    return {key: {"type": ANSWER, "version": version, **about, "by": None, **approval.to_dict()}}


def approval_in(given: Mapping[str, Any]) -> Approval:
    return checked_answer({}, **{key: given.get(key) for key in ("approved", "by", "args", "note")})


def answers_in(inputs: Any) -> Iterator[Mapping[str, Any]]:
    """Those that a graph's `inputs` resume it with."""
    resume = inputs.resume if isinstance(inputs, Command) else None
    return (
        v for v in (resume.values() if isinstance(resume, Mapping) else ()) if is_ours(ANSWER, v)
    )


def refuse_stray_answer(inputs: Any) -> None:
    """For a run that starts from the beginning, where LangGraph would drop an answer unheard."""
    if any(answers_in(inputs)):
        raise ConfigError(
            "No request for approval waits in this thread. Resume with the thread_id that paused."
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
        raise ConfigError("This approval was written by a newer guardbus. Upgrade to it.")
    return True
