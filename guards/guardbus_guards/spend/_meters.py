"""The base class of meters, and the meters that count calls and tool arguments."""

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
    """Tells a `SpendCap` how much a call costs.

    To write a meter, subclass this class, set `name` and implement `estimate`. All methods must be
    synchronous.

    :ivar name: The meter's name. It is part of the ledger's name, so changing it starts a new
        ledger.
    :ivar measures: The types of call to count: `ToolCall`, which is the default, `ModelCall` or
        both.
    :ivar tools: The names of the tools to count. If it is empty, every tool is counted. A run
        raises `ConfigError` if the agent lacks one of these tools.
    """

    name: str
    measures: Collection[type[ModelCall | ToolCall]] = (ToolCall,)
    tools: Collection[str] = ()

    def counts(self, call: Any, /) -> bool:
        """Say whether this meter counts a call.

        The cap asks before and after the call, and both answers must be the same.

        :param call: A `ToolCall` or a `ModelCall`, as `measures` allows.
        :return: Whether to count the call. By default, false only for a tool that `tools` leaves
            out.
        """
        return not (self.tools and isinstance(call, ToolCall)) or call.name in self.tools

    @abstractmethod
    def estimate(self, call: Any, /) -> Estimate:
        """Say how much to hold before a call is made.

        :param call: A `ToolCall` or a `ModelCall`, as `measures` allows.
        :return: The amount to hold, a pair `(least, most)`, or a `Deny` to refuse the call. For a
            pair, the cap holds as much as it can up to `most`, and denies the call if less than
            `least` is left.
        """

    def cost(self, result: Any, /) -> Number | None:
        """Say how much to charge after a call has ended.

        :param result: The call's `ToolResult` or `ModelResult`, which may have an `error`.
        :return: The amount to charge, or `None` to charge the amount that was held. The default is
            `None`.
        """
        return None


def checked(meter: Meter) -> Meter:
    """Return `meter`, or raise `ConfigError` if it is invalid and might silently count nothing."""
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
        raise ConfigError(f"{kind}.counts, .estimate and .cost must be synchronous, not async.")
    return meter


class ToolCalls(Meter):
    """A meter that counts 1 for each attempt at a tool call.

    To count only some tools, add `.using(tools=[...])` to the cap.

    :param tools: Not accepted. It exists only to give a helpful error.
    :param options: Not accepted. It exists only to give a helpful error.
    :raises ConfigError: If any argument is passed.
    """

    name = "tool_calls"

    def __init__(self, *tools: Never, **options: Never) -> None:
        if tools or options:
            raise ConfigError(
                'ToolCalls takes no arguments. Write SpendCap(5, ToolCalls()).using(tools=["x"]).'
            )

    def estimate(self, call: ToolCall, /) -> Estimate:
        """Count the call.

        :param call: The tool call.
        :return: 1.
        """
        return 1


class ModelCalls(Meter):
    """A meter that counts 1 for each request to the model.

    A request counts even if the provider rejects it.
    """

    name = "model_calls"
    measures = (ModelCall,)

    def estimate(self, call: ModelCall, /) -> Estimate:
        """Count the request.

        :param call: The model call.
        :return: 1.
        """
        return 1


class ToolAmount(Meter):
    """A meter that counts an amount in one tool's arguments, such as the size of a refund.

    A call whose amount is missing, or is not a number of 0 or more, is denied with the code
    `invalid_amount`. A call that returns `Fail` is not charged.

    :param tool: The tool's name.
    :param argument: The argument's name, a path such as `"order.lines.0.total"`, or a synchronous
        function that takes the `ToolCall` and returns the amount.
    :raises ConfigError: If `tool` or `argument` is invalid.
    """

    def __init__(self, tool: str, argument: str | Callable[[ToolCall], Number]) -> None:
        if not (isinstance(tool, str) and tool):
            raise ConfigError(
                'ToolAmount takes the name of a tool first, as in ToolAmount("refund", "amount").'
            )
        self.tools = (tool,)
        self._read: Callable[[ToolCall], object] | None = None
        self._fitting: Tool | None = None  # the last tool that passed the check; tools are frozen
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
                '"order.lines.0.total", or a synchronous function of the call. A function can add '
                'up a list: lambda call: sum(line["total"] for line in call.args["lines"]).'
            )
        self._invalid = Deny("invalid_amount", f"{what} must be a plain number, 0 or more.")
        self._missing = Deny(
            "invalid_amount",
            f"{what} is missing. If {tool!r} has no such argument, its ToolAmount is wrong.",
        )

    def _check_tools(self, tools: Sequence[Tool], /) -> None:
        """Raise `ConfigError` if the tool is among `tools` and its schema lacks the argument."""
        for tool in tools:
            if tool is not self._fitting and tool in self.tools and self._read is None:
                require_argument(tool, self._path, needed_by="ToolAmount", types=_NUMERIC)
                self._fitting = tool

    def estimate(self, call: ToolCall, /) -> Estimate:
        """Read the amount from the call's arguments.

        :param call: The tool call.
        :return: The amount, or a `Deny` if the amount is missing or invalid.
        """
        try:
            amount = to_amount(self._read(call) if self._read else _follow(self._path, call.args))
        except LookupError:
            return self._missing
        except (TypeError, ValueError, ArithmeticError):  # The model wrote the args.
            return self._invalid
        return self._invalid if amount is None else amount

    def cost(self, result: ToolResult, /) -> Number | None:
        """Charge the amount that was held, unless the tool reported that it had no effect.

        :param result: The tool's result.
        :return: 0 if the tool returned or raised `Fail`, or else `None`.
        """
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


def check_tools(meter: Meter, tools: Sequence[Tool]) -> None:
    """Raise `ConfigError` if `meter` reads an argument that its tool's schema lacks."""
    if isinstance(meter, ToolAmount):
        meter._check_tools(tools)
