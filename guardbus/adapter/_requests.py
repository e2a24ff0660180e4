"""Finds what the guards changed in a request to the model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from guardbus._types.comparison import identical
from guardbus._types.errors import GuardFailed
from guardbus._types.events import ModelCall, Tool
from guardbus._types.values import thaw
from guardbus.adapter._copies import same_or

T = TypeVar("T")


def request_changes(
    before: ModelCall,
    after: ModelCall,
    tools: Sequence[T],
    describe: Callable[[T, str, dict[str, Any]], T | None],
) -> dict[str, Any]:
    """List what the guards changed in a model call, apart from its messages.

    :param before: The call that the adapter passed to `Turn.model`.
    :param after: The call that `invoke` received.
    :param tools: The framework's tool objects, one for each of `before.tools`, in the same order.
    :param describe: `describe(tool, description, parameters)` returns a copy of a tool that shows
        the model that description and schema. It returns `None` if the tool cannot be changed.
    :return: The new value of each of `"instructions"`, `"model"`, `"max_tokens"` and `"tools"` that
        changed. The tools are the framework's objects, in the order that the guards chose.
    :raises GuardFailed: If a guard added a tool, or changed a tool that `describe` cannot copy.
    """
    changes = {
        name: getattr(after, name)
        for name in ("instructions", "model", "max_tokens")
        if getattr(after, name) != getattr(before, name)
    }
    if after.tools is not before.tools:
        offered = _offered(before.tools, after.tools, tools, describe)
        if same_or(tools, offered) is not tools:
            changes["tools"] = offered
    return changes


def _offered(
    before: Sequence[Tool],
    after: Sequence[Tool],
    tools: Sequence[T],
    describe: Callable[[T, str, dict[str, Any]], T | None],
) -> list[T]:
    unplaced: dict[str, list[tuple[Tool, T]]] = {}
    for old, tool in zip(before, tools, strict=True):
        unplaced.setdefault(old, []).append((old, tool))  # a provider's own tools may share a name
    offered = []
    for new in after:
        if new not in unplaced:
            raise _unapplied(f"tools can be withdrawn or changed, but {new.name!r} was added")
        if not unplaced[new]:
            continue
        old, tool = unplaced[new].pop(0)
        # If a guard gave only the name, the tool keeps its description and schema.
        description, parameters = (
            new.description or old.description,
            new.parameters or old.parameters,
        )
        if description == old.description and identical(parameters, old.parameters):
            offered.append(tool)
        elif (changed := describe(tool, description, thaw(parameters))) is not None:
            offered.append(changed)
        else:
            raise _unapplied(f"the provider defines the tool {new.name!r}, so it cannot change")
    return offered


def _unapplied(why: str) -> GuardFailed:
    return GuardFailed(f"A rewrite of the model call cannot be applied: {why}.")
