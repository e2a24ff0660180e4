"""Saves and restores the state of a run that pauses between a reply and the reply's tool calls.

The format is below. Entries that do not apply are left out.

`{"version": 1, "refusal": [code, message], "withdrawn": [tool], "halt": [code, message]}`
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from guardbus._engine.context import RunContext
from guardbus._types.errors import ConfigError, Denied
from guardbus._types.verdicts import Deny

_VERSION = 1


def snapshot_of(context: RunContext) -> dict[str, Any] | None:
    kept: dict[str, Any] = {
        name: [denied.verdict.code, denied.verdict.message]
        for name, denied in (("refusal", context.batch.refusal), ("halt", context.stop))
        if isinstance(denied, Denied)
    }
    if context.batch.withdrawn:
        kept["withdrawn"] = sorted(map(str, context.batch.withdrawn))
    return {"version": _VERSION, **kept} if kept else None


def restore_snapshot(context: RunContext, snapshot: Mapping[str, Any]) -> None:
    if snapshot.get("version") != _VERSION:
        raise context.failed(ConfigError("This run was paused by a newer guardbus. Upgrade to it."))
    context.batch.restrict(snapshot.get("withdrawn", ()))
    if refusal := snapshot.get("refusal"):
        context.batch.restrict(refusal=Denied(Deny(*refusal), hook="before_batch"))
    if halt := snapshot.get("halt"):
        context.halt(Denied(Deny(halt[0], halt[1], halt=True), hook="halt"))
