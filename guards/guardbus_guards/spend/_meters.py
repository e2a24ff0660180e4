"""What a cap counts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import iscoroutinefunction
from typing import Any, Never, TypeAlias

from guardbus import (
    ConfigError,
    Deny,
    Fail,
    ModelCall,
    Tool,
    ToolCall,
    ToolResult,
    require_argument,
)

from ._amounts import Number, to_amount

Estimate: TypeAlias = Number | tuple[Number, Number] | Deny

_NUMERIC = ("number", "integer", "string")


class Meter(ABC):
    """Says what a call counts for. Subclass it, set `name`, and write `estimate`."""

    #: Part of the ledger's name, so changing it starts a new ledger.
    name: str

    #: The kinds of call that it is shown.
    measures: Collection[type[ModelCall | ToolCall]] = (ToolCall,)

    #: If not empty, the only tools that it counts. An agent that lacks one is refused.
    tools: Collection[str] = ()

    def counts(self, call: Any, /) -> bool:
        """Whether `call` concerns this meter. Asked before and after it, and must not change."""
        return not (self.tools and isinstance(call, ToolCall)) or call.name in self.tools

    @abstractmethod
    def estimate(self, call: Any, /) -> Estimate:
        """The amount to hold before `call`, or a `Deny`.

        A pair `(least, most)` holds `most`, or all that is left if that is `least` or more.
        """

    def cost(self, result: Any, /) -> Number | None:
        """The amount to charge for a call that ended, even in an error. None charges the hold."""
        return None


def checked(meter: Meter) -> Meter:
    """`meter`, once it is known not to be one that would silently count nothing."""
    if not isinstance(meter, Meter):
        raise ConfigError("meter= takes a Meter object, such as Tokens(), with its parentheses.")
    kind = type(meter).__name__
    if not (isinstance(getattr(meter, "name", None), str) and meter.name):
        raise ConfigError(f'{kind} needs a name for its ledger, as in name = "credits".')
    measures = set(meter.measures) if isinstance(meter.measures, Collection) else set()
    if not measures or not measures <= {ModelCall, ToolCall}:
        raise ConfigError(f"{kind}.measures must be a tuple of ToolCall, ModelCall or both.")
    if isinstance(meter.tools, str):
        raise ConfigError(f"{kind}.tools must be a tuple of names, not one string.")
    if not (isinstance(meter.tools, Collection) and all(isinstance(t, str) for t in meter.tools)):
        raise ConfigError(f'{kind}.tools must be a tuple of names, as in ("refund",).')
    if any(map(iscoroutinefunction, (meter.counts, meter.estimate, meter.cost))):
        raise ConfigError(f"{kind}.counts, .estimate and .cost must be plain functions, not async.")
    return meter


class ToolCalls(Meter):
    """One for each attempt at a tool. `.using(tools=)` on the cap picks the tools."""

    name = "tool_calls"

    def __init__(self, *tools: Never, **options: Never) -> None:
        if tools or options:
            raise ConfigError(
                'ToolCalls takes no arguments. Write SpendCap(5, ToolCalls()).using(tools=["x"]).'
            )

    def estimate(self, call: ToolCall, /) -> Estimate:
        return 1


class ModelCalls(Meter):
    """One for each request to the model, including those that the provider refuses."""

    name = "model_calls"
    measures = (ModelCall,)

    def estimate(self, call: ModelCall, /) -> Estimate:
        return 1


class ToolAmount(Meter):
    """An amount in the arguments of `tool`.

    `argument` is a name, a path such as `"order.lines.0.total"`, or a function of the call.
    A call whose amount is not a plain number of 0 or more is denied.
    """

    def __init__(self, tool: str, argument: str | Callable[[ToolCall], Number]) -> None:
        if not (isinstance(tool, str) and tool):
            raise ConfigError(
                'ToolAmount takes a name first, as in ToolAmount("refund", "amount").'
            )
        self.tools = (tool,)
        self._read: Callable[[ToolCall], object] | None = None
        self._fitting: Tool | None = None  # the last one that passed; a `Tool` cannot change
        if isinstance(argument, str) and (path := _parse_path(argument)):
            self.name, what = f"{tool}.{'.'.join(path)}", f"The argument {argument!r}"
            self._path = path
        elif callable(argument) and not iscoroutinefunction(argument):
            # Not the function's own name: renaming it must not start a new ledger.
            self.name, what = f"{tool}()", "The amount of this call"
            self._read = argument
        else:
            raise ConfigError(
                "ToolAmount takes the argument's name, a dotted path such as "
                '"order.lines.0.total", or a plain function of the call, which can also add up '
                'a list: lambda call: sum(line["total"] for line in call.args["lines"]).'
            )
        self._invalid = Deny("invalid_amount", f"{what} must be a plain number, 0 or more.")
        self._missing = Deny(
            "invalid_amount",
            f"{what} is missing. If {tool!r} has no such argument, its ToolAmount is wrong.",
        )

    def check_tools(self, tools: Sequence[Tool], /) -> None:
        """Raise `ConfigError` if the tool is among `tools` and its schema lacks the argument."""
        for tool in tools:
            if tool is not self._fitting and tool in self.tools and self._read is None:
                require_argument(tool, self._path, by="ToolAmount", types=_NUMERIC)
                self._fitting = tool

    def estimate(self, call: ToolCall, /) -> Estimate:
        try:
            amount = to_amount(self._read(call) if self._read else _follow(self._path, call.args))
        except LookupError:
            return self._missing
        except (TypeError, ValueError, ArithmeticError):  # The model wrote the args.
            return self._invalid
        return self._invalid if amount is None else amount

    def cost(self, result: ToolResult, /) -> Number | None:
        return 0 if isinstance(result.error, Fail) else None


def _parse_path(argument: str) -> list[str] | None:
    """The steps of `a.0.b` or `a[0].b`. None for other notations, which would deny every call."""
    path = re.sub(r"\[(-?\d+)\]", r".\1", argument).split(".")
    foreign = argument.startswith(("/", "$.")) or re.search(r"[*\[]", "".join(path))
    return path if all(path) and not foreign else None


def _follow(path: Sequence[str], value: Any) -> object:
    for step in path:
        if isinstance(value, (dict, Mapping)):
            value = value[step]
        elif isinstance(value, (list, tuple)):
            value = value[int(step)]
        else:
            return None
    return value
