"""Refuses set-ups in which some step would bypass the guards."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from agents import Agent, FunctionTool, Handoff, get_current_trace

from guardbus import ConfigError, Tool

from ._context import RunContext
from ._function_tool import AgentInvoker, real_tool
from ._requests import Request, describe, name_of

_HISTORY_FIELDS = {"conversation", "conversation_id", "previous_response_id", "input", "messages"}


def check_request(run: RunContext, request: Request, offered: Iterable[Tool]) -> None:
    """Raise `ConfigError` if the guards would see only a part of the request."""
    fields = {name for name, value in request.rest.items() if value} | _overridden(request)
    for name in sorted(fields & _HISTORY_FIELDS):
        refuse_service_history(run, name)
    tools, described = list(request.tools), None
    if not run.under_way:
        names = set(offered)
        listed = [tool for agent in run.agents for tool in (*agent.tools, *agent.handoffs)]
        others = [t for t in listed if not isinstance(t, Agent) and name_of(t) not in names]
        tools += [tool for tool in listed if not isinstance(tool, Handoff | Agent)]
        described = [*offered, *map(describe, others)]
        _refuse_qualified_names(run, tools, described)
    hosted = {f"the tools in the request's {name!r}" for name in fields & {"prompt", "tools"}}
    # A sandbox adds its function tools after the agent has listed the guarded ones.
    hosted.update(tool.name for tool in request.tools if real_tool(tool) is None)
    hosted.update(tool.name for tool in tools if not isinstance(tool, FunctionTool))
    if not run.options.hosted_tools:
        _refuse_unguarded_agents(run, tools)
    run.turn.require_tools(described, hosted=hosted)
    if not run.under_way and request.tracing.include_data():
        _warn_of_tracing(run)


def refuse_service_history(run: RunContext, cause: str) -> None:
    if not run.options.service_history:
        raise run.turn.fail(
            ConfigError(
                f"With {cause}, the provider stores the conversation, where guards cannot check or "
                "change it. Use a local session, such as SQLiteSession, or allow this with "
                "service_history=True."
            )
        )


def _overridden(request: Request) -> set[str]:
    extra_args = request.model_settings.extra_args or {}
    bodies = (extra_args, extra_args.get("extra_body"), request.model_settings.extra_body)
    return {name for body in bodies if isinstance(body, Mapping) for name in body}


def _refuse_qualified_names(run: RunContext, tools: Iterable[Any], names: list[Tool]) -> None:
    """Guards see a tool's name without its namespace, so `billing.refund` would never match."""
    bare = {tool.qualified_name: tool.name for tool in tools if isinstance(tool, FunctionTool)}
    try:
        run.options.require_spelling(names, lambda name, tool: bare.get(name) == tool)
    except ConfigError as error:
        raise run.turn.fail(error) from None


def _refuse_unguarded_agents(run: RunContext, tools: Iterable[Any]) -> None:
    for tool in tools:
        real = real_tool(tool)
        if real and real.delegates and not isinstance(real.original.on_invoke_tool, AgentInvoker):
            raise run.turn.fail(
                ConfigError(
                    f"{tool.name} comes from agent.as_tool(), which runs that agent with no "
                    "guards. Use runner.as_tool(agent, ...) instead, or accept that with "
                    "hosted_tools=True."
                )
            )


def _warn_of_tracing(run: RunContext) -> None:
    trace = get_current_trace()
    guards = run.turn.guards_on("after_model", "on_output", "before_tool", "after_tool")
    if guards and trace is not None and trace.export() is not None:
        warnings.warn(
            "The SDK's tracing exports raw model replies and tool arguments, including what "
            f"{', '.join(guards)} may remove. Pass run_config=RunConfig("
            "trace_include_sensitive_data=False), or turn tracing off.",
            stacklevel=1,
        )
