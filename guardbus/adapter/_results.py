"""What the model reads as a tool's result, also where a stopped run left a call without one."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from guardbus._types.events import ToolResult
from guardbus._types.verdicts import Deny

#: What stands in the history for a result that may be why the next model call was refused.
WITHHELD = Deny("result_withheld", "The tool ran, result withheld.")
NOT_RUN = Deny("not_run", "The run ended before this tool ran.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Closing:
    """How a stopped run leaves its conversation, so that the next run can use it.

    Unless `stored` is true, no model or tool was reached, and nothing of the run is stored, not
    even its input. Otherwise store the `results`, which are texts by call id, in place of any
    that those calls have, and then `reply`. The caller gets `error` if there is one, or `reply`.
    """

    stored: bool
    results: Mapping[str, str]
    reply: str
    error: Exception | None


def as_text(value: Any) -> str:
    """A `ToolResult`, a `Deny` or any other value as the model reads it: a string, or else JSON."""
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
