"""A request for approval as the data that a host carries to a person, and the answer to it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from guardbus._types.approvals import Approval, ApprovalRequest, approval_from
from guardbus._types.errors import ConfigError
from guardbus._types.schemas import require_fit
from guardbus._types.values import thaw


def request_fields(request: ApprovalRequest) -> dict[str, Any]:
    """`request` as JSON data, to put in the host's own request and give to `checked_answer`.

    The keys are `id`, `tool`, `call_id`, `args`, `reasons` and `parameters`, which is the tool's
    schema. There is also a `digest` of `args`, which shows whether they were edited in place.
    """
    from pydantic_core import to_jsonable_python

    args = to_jsonable_python(thaw(request.call.args), fallback=str)
    return {
        "id": request.id,
        "tool": request.call.name,
        "call_id": request.call.id,
        "args": args,
        "reasons": [{"code": ask.code, "message": ask.message} for ask in request.reasons],
        "parameters": thaw(request.parameters),
        "digest": _digest(args),
    }


def checked_answer(
    request: ApprovalRequest | Mapping[str, Any],
    approved: object = None,
    *,
    by: object = None,
    args: object = None,
    note: object = None,
) -> Approval:
    """What a user gave to an adapter's `answer`, as an `Approval`.

    `request` is the `request_fields` that the user handed back, or `{}` for a request that the host
    made by itself. It can also be a request from `bus.approvals`, whose decision is the answer if
    `approved` is None.

    Raises `ConfigError` if the answer is malformed, if `args` do not fit the tool, or if the
    request's own arguments were edited in place.
    """
    if isinstance(request, ApprovalRequest):
        if approved is None:
            return _decision_of(request, by, args, note)
        request = {"tool": request.call.name, "parameters": thaw(request.parameters)}
    answer = approval_from(approved, by=by, args=args, note=note)
    if answer.approved and answer.args is None and "digest" in request:
        require_unedited(request.get("args"), request["digest"])
    if answer.args is not None and request.get("parameters"):
        require_fit(request["tool"], answer.args, request["parameters"])
    return answer


def require_unedited(given: object, shown: Mapping[str, Any] | str) -> None:
    """Raise `ConfigError` unless an approved request still has the arguments that were `shown`."""
    if _digest(given) != (shown if isinstance(shown, str) else _digest(shown)):
        raise ConfigError(
            "This request's arguments were edited in place, which would not change the call. To "
            "approve other arguments, pass them as answer(request, True, args={...})."
        )


def _decision_of(request: ApprovalRequest, *given: object) -> Approval:
    if request.status == "pending":
        raise ConfigError(
            "This request has no decision. Pass the request that bus.approvals.decide() gave, or "
            "add True or False after it."
        )
    if any(each is not None for each in given):
        raise ConfigError("This request is decided. Give by=, args= and note= to decide().")
    return request.decision or Approval(False)  # it was withdrawn, or has expired


def _digest(args: object) -> str:
    # A browser sends 400.0 back as 400, and that is no edit.
    plain = json.loads(json.dumps(thaw(args), default=str), parse_float=_number)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:32]


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
