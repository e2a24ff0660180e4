"""The text that the model reads as a tool's result, and the results that close a stopped run."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from guardbus._types.events import ToolResult
from guardbus._types.values import thaw
from guardbus._types.verdicts import Deny

WITHHELD = Deny("result_withheld", "The tool ran, result withheld.")
"""The denial that replaces a tool's result when the tool ran but its result must not be shown.

Store it in the history when `Turn.withholds_results` is true.
"""
NOT_RUN = Deny("not_run", "The run ended before this tool ran.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Closing:
    """Says how to finish the conversation of a stopped run, so that the next run can continue it.

    `Turn.closing` returns this object.

    :ivar stored: Whether to store anything. If false, the run called no model or tool, and not even
        its input is stored. If true, store `results` and then `reply`.
    :ivar results: The text to store as the result of each tool call, by call id. It replaces any
        result that the call already has.
    :ivar reply: The final reply. The caller gets this reply unless `error` is set.
    :ivar error: The exception to raise to the caller, or `None`.
    """

    stored: bool
    results: Mapping[str, str]
    reply: str
    error: Exception | None


def as_text(value: Any) -> str:
    """Convert a tool's result to the text that the model reads.

    :param value: A `ToolResult`, a `Deny` or any other value. A `ToolResult` stands for its value,
        or for a `tool_failed` denial if it has only an error.
    :return: A string unchanged, and any other value as JSON. A value that has no JSON form is
        converted with `str`.
    """
    if isinstance(value, ToolResult):
        failed = value.value is None and value.error is not None
        value = Deny("tool_failed", str(value.error)) if failed else value.value
    if isinstance(value, str):
        return value
    if isinstance(value, Deny):
        value = value.to_dict()
    from pydantic_core import to_jsonable_python

    try:
        return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
    except (ValueError, TypeError):  # such as binary data, or a list that holds itself
        return str(value)


def deny_fields(deny: Deny) -> dict[str, Any]:
    """Convert a denial to plain data, to store with the reply that it caused.

    :param deny: The denial, such as `turn.run.denial`.
    :return: A dict from which `Deny(**fields)` builds the denial again.
    """
    details = None if deny.details is None else thaw(dict(deny.details))
    return {"code": deny.code, "message": deny.message, "halt": deny.halt, "details": details}
