"""Makes guarded copies of the framework's objects, and refuses what the guards cannot reach."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from inspect import getclosurevars, unwrap
from typing import Any, TypeVar, cast

from pydantic import BaseModel, Field
from semantic_kernel import Kernel
from semantic_kernel.agents import Agent
from semantic_kernel.connectors.ai import PromptExecutionSettings
from semantic_kernel.connectors.ai.function_calling_utils import (
    kernel_function_metadata_to_function_call_format,
)
from semantic_kernel.connectors.ai.function_choice_type import FunctionChoiceType
from semantic_kernel.functions import KernelFunction, KernelFunctionMetadata

from guardbus import ConfigError, Tool
from guardbus.adapter import Options, Turn

G = TypeVar("G", bound="Guarded")

_PROVIDERS_TOOLS = ("tools", "data_sources", "web_search_options")


class Guarded(BaseModel):
    """The base of guarded agents and kernels."""

    guardbus: Any = Field(default=None, exclude=True, repr=False)  # the `Options`


def guarded_copy(kind: type[G], original: BaseModel, **fields: Any) -> G:
    """A shallow copy of `original` that is a `kind`, and keeps the methods of its own class."""
    mixed = type(original) if isinstance(original, kind) else _mixed(kind, type(original))
    copy = mixed.model_construct(**{**dict(original), **fields})
    vars(copy).update({**vars(original), **vars(copy)})
    if private := original.__pydantic_private__:
        object.__setattr__(copy, "__pydantic_private__", dict(private))
    return cast(G, copy)


@cache
def _mixed(kind: type[BaseModel], own: type[BaseModel]) -> type[BaseModel]:
    return kind if issubclass(kind, own) else type(f"Guarded{own.__name__}", (kind, own), {})


def read_tool(function: KernelFunctionMetadata) -> Tool:
    shown = kernel_function_metadata_to_function_call_format(function)["function"]
    return Tool(shown["name"], shown["description"], shown["parameters"])


def agent_of(function: KernelFunction) -> Agent | None:
    """The agent that `function` runs, if an agent was added as a plugin."""
    method: Any = getattr(function, "method", None)
    if getattr(method, "__name__", "") != "_as_kernel_function":
        return None
    return cast(Agent, getclosurevars(unwrap(method)).nonlocals["self"])


def require_tools(turn: Turn, options: Options, kernel: Kernel) -> None:
    try:
        elsewhere = require_reach(options, kernel)
    except ConfigError as error:
        raise turn.fail(error) from None
    tools = [read_tool(each) for each in kernel.get_full_list_of_function_metadata()]
    turn.require_tools(tools, elsewhere=elsewhere)


def require_reach(options: Options, kernel: Kernel) -> list[str]:
    """Name the functions of `kernel` and its sub-agents. Raises if guards would miss any."""
    functions = list(_functions(kernel, set()))
    for function in functions:
        agent = agent_of(function)
        if not (agent is None or isinstance(agent, Guarded) or options.hosted_tools):
            raise ConfigError(
                f"The sub-agent {agent.name} is not guarded, so its calls would pass no guard. "
                "Add guarded(agent, bus) as the plugin, or accept that with hosted_tools=True."
            )
    names = [function.fully_qualified_name for function in functions]
    options.require_spelling(names, _means)
    return names


def _means(name: str, tool: str) -> bool:
    """Templates write `shop-refund` as `shop.refund` or `shop_refund`, and Gemini with `__`."""
    plugin, _, function = tool.rpartition("-")
    return name == function or name in (plugin + mark + function for mark in (".", "_", "__"))


def _functions(kernel: Kernel, seen: set[int]) -> Iterator[KernelFunction]:
    if id(kernel.plugins) not in seen:
        seen.add(id(kernel.plugins))
        for plugin in kernel.plugins.values():
            for function in plugin.functions.values():
                yield function
                if isinstance(agent := agent_of(function), Guarded):
                    yield from _functions(agent.kernel, seen)


def unreachable_tools(settings: PromptExecutionSettings, offered: list[Tool]) -> list[str]:
    """The tools that the provider runs, and those that the application runs after the run."""
    body, choice = getattr(settings, "extra_body", None) or {}, settings.function_choice_behavior
    body = body if isinstance(body, Mapping) else dict(body)
    names = [f"extra_body.{key}" for key in _PROVIDERS_TOOLS if body.get(key) is not None]
    if getattr(settings, "tools", None) and not offered:  # otherwise the framework replaces them
        names.append("settings.tools")
    if choice and choice.type_ != FunctionChoiceType.NONE:
        names += [] if choice.auto_invoke_kernel_functions else offered
    return names
