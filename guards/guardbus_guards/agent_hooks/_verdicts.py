"""Converts the SDK's records to guardbus verdicts."""

from __future__ import annotations

from typing import Any

from agent_hooks import Decision, HostError, InterceptionRecord

from guardbus import Ask, Deny, Flag

_FAULT = "host_error:"
_BROKEN_INTERCEPTOR = (
    HostError.INTERCEPTOR_FAILED,
    HostError.INTERCEPTOR_TIMEOUT,
    HostError.VERDICT_INVALID,
)


def is_fault(record: InterceptionRecord) -> bool:
    """Whether the SDK denied, rather than an interceptor."""
    return (record.verdict.reason or "").startswith(_FAULT)


def only_broke(record: InterceptionRecord) -> bool:
    """Whether an interceptor failed, and no other interceptor objected."""
    return (
        record.verdict.reason in _BROKEN_INTERCEPTOR
        and record.resolved_by is None
        and all(
            each.decision is Decision.ALLOW or each.reason in _BROKEN_INTERCEPTOR
            for each in record.verdicts
        )
    )


def awaits_approval(record: InterceptionRecord) -> bool:
    """Whether this is an escalation that every interceptor has seen and no resolver has."""
    return record.verdict.is_liftable and record.resolved_by is None and not record.fold_truncated


def deny_of(record: InterceptionRecord, *, halt: bool = False) -> Deny:
    code, details = code_of(record), details_of(record)
    # The message of a fault is the SDK's, and may quote content.
    if is_fault(record) or not record.verdict.message:
        return Deny(code, halt=halt, details=details)
    return Deny(code, record.verdict.message, halt, details=details)


def ask_of(record: InterceptionRecord) -> Ask:
    code, details = code_of(record), details_of(record)
    if is_fault(record) or not record.verdict.message:
        return Ask(code, details=details)
    return Ask(code, record.verdict.message, details=details)


def flag_of(record: InterceptionRecord) -> Flag | None:
    """The flag for a verdict that changes nothing: a warning, a label or an evaluation."""
    verdict = record.verdict
    if verdict.decision is not Decision.ALLOW:
        details = {**details_of(record), "decision": verdict.decision.value}
        return Flag(code_of(record), details=details)
    if verdict.warnings:
        return Flag(verdict.warnings[0].reason or "warning", details=details_of(record))
    return Flag("labelled", details=details_of(record)) if verdict.result_labels else None


def code_of(record: InterceptionRecord) -> str:
    return record.verdict.reason or record.verdict.decision.value


def details_of(record: InterceptionRecord) -> dict[str, Any]:
    """Enough to find the SDK's record from the bus's."""
    details: dict[str, Any] = {"sequence": record.sequence}
    if record.proceeds and record.verdict.result_labels:
        details["labels"] = list(record.verdict.result_labels)
    for each in record.verdicts:
        if each.index == record.decided_by and each.name:
            details["interceptor"] = each.name
    return details
