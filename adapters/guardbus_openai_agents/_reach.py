"""Refuses what lies out of the guards' reach, before any tool runs."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from agents import Handoff, get_current_trace

from guardbus import ConfigError

from ._request import Request
from ._tools import AgentInvoker, guard_of, guarded_tool

if TYPE_CHECKING:
    from ._run import GuardedRun

_HISTORY_FIELDS = {"conversation", "conversation_id", "previous_response_id", "input", "messages"}


def check_request(run: GuardedRun, request: Request, *, first: bool) -> None:
    """Raise `ConfigError` for a request that the guards would see only a part of."""
    fields = {name for name, value in request.rest.items() if value} | _overridden(request)
    for name in sorted(fields & _HISTORY_FIELDS):
        refuse_service_history(run, name)
    tools = list(request.tools)
    names = {handoff.tool_name for handoff in request.handoffs}
    if first:
        for agent in run.twins:
            tools += [guarded_tool(tool, pauses=False) for tool in agent.tools]
            names.update(entry.tool_name for entry in agent.handoffs if isinstance(entry, Handoff))
    hosted = set() if run.options.hosted_tools else _unreachable(run, tools, fields)
    names.update(tool.name for tool in tools)
    run.turn.require_tools(
        names if first else None, elsewhere=run.options.other_tools, hosted=hosted
    )
    if first and request.tracing.include_data():
        _warn_of_tracing(run)


def refuse_service_history(run: GuardedRun, cause: str) -> None:
    if not run.options.service_history:
        raise run.turn.fail(
            ConfigError(
                f"With {cause} the provider keeps the conversation, out of the guards' reach. "
                "Use a local session, such as SQLiteSession, or accept that with "
                "service_history=True."
            )
        )


def _overridden(request: Request) -> set[str]:
    extra_args = request.model_settings.extra_args or {}
    bodies = (extra_args, extra_args.get("extra_body"), request.model_settings.extra_body)
    return {name for body in bodies if isinstance(body, Mapping) for name in body}


def _unreachable(run: GuardedRun, tools: Iterable[Any], fields: set[str]) -> set[str]:
    hosted = {f"the tools in the request's {name!r}" for name in fields & {"prompt", "tools"}}
    for tool in tools:
        if (guard := guard_of(tool)) is None:
            hosted.add(tool.name)
        elif guard.delegates and not isinstance(guard.original.on_invoke_tool, AgentInvoker):
            raise run.turn.fail(
                ConfigError(
                    f"{tool.name} comes from agent.as_tool(), which runs that agent with no "
                    "guards. Use runner.as_tool(agent, ...) instead, or accept that with "
                    "hosted_tools=True."
                )
            )
    return hosted


def _warn_of_tracing(run: GuardedRun) -> None:
    trace = get_current_trace()
    guards = run.turn.guards_on("after_model", "on_output", "before_tool", "after_tool")
    if guards and trace is not None and trace.export() is not None:
        warnings.warn(
            "The SDK's tracing exports raw model replies and tool arguments, including what "
            f"{', '.join(guards)} may remove. Pass run_config=RunConfig("
            "trace_include_sensitive_data=False), or turn tracing off.",
            stacklevel=1,
        )
