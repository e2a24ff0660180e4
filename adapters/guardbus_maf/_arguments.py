"""A tool's arguments, as MAF hands them to middleware."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agent_framework import FunctionInvocationContext, FunctionTool
from pydantic import BaseModel, ValidationError


def arguments_of(context: FunctionInvocationContext) -> Mapping[str, Any]:
    arguments = context.arguments
    if isinstance(arguments, BaseModel):
        return arguments.model_dump(exclude_unset=True)
    return arguments


def coerced(tool: FunctionTool, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    """`arguments` in the types that `tool` declares, or None if they do not fit."""
    if tool.input_model is None:
        return dict(arguments)
    try:
        return tool.input_model.model_validate(dict(arguments)).model_dump(exclude_unset=True)
    except ValidationError:
        return None
