"""Turns a request for approval into JSON data, and validates the answer to it."""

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
    """Convert a request for approval to JSON data.

    Put the data in the framework's own request, and later pass it to `checked_answer`.

    :param request: The request, as `Paused.request` gives it.
    :return: A dict with the keys `id`, `tool`, `call_id`, `args`, `reasons`, `parameters` (the
        tool's schema) and `digest`. The digest reveals whether `args` were edited in place.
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
    """Validate the arguments of an adapter's `answer` function, and build the `Approval`.

    :param request: The `request_fields` data that the user handed back, or a request from
        `bus.approvals`. Pass `{}` if the framework, and not a guard, asked for the approval.
    :param approved: True or False. For a request from `bus.approvals`, `None` uses the decision
        that the request holds.
    :param by: Who decided.
    :param args: Arguments to run the tool with, in place of the model's arguments.
    :param note: An explanation for the model, which goes with a rejection.
    :return: The answer, to pass to `Turn.tool` in `resumed`.
    :raises ConfigError: If the answer is malformed, if `args` do not fit the tool's schema, or if
        the request's own arguments were edited in place.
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
    """Check that nobody edited the arguments inside an approved request.

    Such an edit would not change the call, so the approver would approve one call and get another.

    :param given: The arguments in the request that the user handed back.
    :param shown: The original arguments, or their `digest` from `request_fields`.
    :raises ConfigError: If the arguments differ.
    """
    if _digest(given) != (shown if isinstance(shown, str) else _digest(shown)):
        raise ConfigError(
            "This request's arguments were edited in place, which would not change the call. To "
            "approve other arguments, pass them as answer(request, True, args={...})."
        )


def _decision_of(request: ApprovalRequest, *given: object) -> Approval:
    if request.status == "pending":
        raise ConfigError(
            "This request has no decision yet. Pass the request that bus.approvals.decide() "
            "returned, or pass True or False as the next argument."
        )
    if any(each is not None for each in given):
        raise ConfigError(
            "This request already has its decision. Pass by=, args= and note= to "
            "bus.approvals.decide() instead."
        )
    return request.decision or Approval(False)  # a withdrawn or expired request has no decision


def _digest(args: object) -> str:
    # A browser sends 400.0 back as 400, which must not count as an edit.
    plain = json.loads(json.dumps(thaw(args), default=str), parse_float=_number)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:32]


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
