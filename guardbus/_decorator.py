"""`@guard`: a function as a guard."""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from ._errors import ConfigError
from ._guard import Gate, Guard, Maybe
from ._hooks import CHECKS
from ._verdicts import Verdict

if TYPE_CHECKING:
    from ._run import Run

Check = Callable[..., Maybe[Verdict]]

_HOOKS_BY_NAME = {event.__name__: hook for event, hook in CHECKS.items()}


class FunctionGuard(Guard):
    def __init__(self, function: Check, gate: Callable[[Run], Gate] | None) -> None:
        self.__wrapped__ = function
        self.__doc__ = function.__doc__
        for hook in _hooks_of(function):
            setattr(self, hook, function)
        if gate is not None:
            setattr(self, "gate", gate)  # noqa: B010


@overload
def guard(function: Check, /) -> Guard: ...
@overload
def guard(*, gate: Callable[[Run], Gate]) -> Callable[[Check], Guard]: ...
def guard(
    function: Check | None = None, /, *, gate: Callable[[Run], Gate] | None = None
) -> Guard | Callable[[Check], Guard]:
    """Make a guard of `function(event, run)`. The annotation of `event` picks the hook.

    A union picks several. `gate` makes the gate that lets streams flow past it.
    """
    if function is None:
        return lambda function: FunctionGuard(function, gate)
    return FunctionGuard(function, gate)


def _hooks_of(function: Check) -> list[str]:
    if isinstance(function, type) or not callable(function):
        raise ConfigError("@guard goes on a function. For a class, subclass Guard instead.")
    parameters = list(inspect.signature(function).parameters.values())
    annotation: Any = parameters[0].annotation if parameters else None
    if isinstance(annotation, str):
        # By name, since the event may be imported for type checking only.
        names = [name.rpartition(".")[2] for name in re.findall(r"[\w.]+", annotation)]
        hooks = [_HOOKS_BY_NAME.get(name) for name in names if name != "Union"]
    else:
        hooks = [CHECKS.get(event) for event in typing.get_args(annotation) or [annotation]]
    if not hooks or None in hooks:
        name = getattr(function, "__name__", "check")
        raise ConfigError(
            f"@guard cannot tell which event {name} checks. Annotate its first parameter, as in "
            f"`def {name}(call: ToolCall, run)`, with one or more of: {', '.join(_HOOKS_BY_NAME)}."
        )
    return [hook for hook in hooks if hook]
