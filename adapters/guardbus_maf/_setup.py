"""Refuses an agent whose setup would let a model call or a tool call bypass the guards."""

from __future__ import annotations

import warnings
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any

from agent_framework import (
    AgentSession,
    ChatContext,
    ChatMiddleware,
    ChatMiddlewareLayer,
    FunctionInvocationLayer,
    observability,
)

from guardbus import ConfigError
from guardbus.adapter import Turn

from ._context import Settings, current

SERVICE_HISTORY = (
    "The provider would keep this conversation, out of the guards' reach. Text that a guard "
    'removes from a reply would stay at the provider. Pass default_options={"store": False} to '
    "the agent, or accept the risk with middleware(bus, service_history=True)."
)


def require_client(agent: Any, settings: Settings) -> None:
    if not (hasattr(agent, "client") and hasattr(agent, "context_providers")):
        raise ConfigError(
            f"{type(agent).__name__} has no chat client, so its model and tool calls cannot be "
            "guarded. Put middleware(bus) on each Agent inside it."
        )
    client = settings.wrapped_client or agent.client
    layers, name = type(client).__mro__, type(client).__name__
    if FunctionInvocationLayer not in layers or ChatMiddlewareLayer not in layers:
        raise ConfigError(
            f"{name} would not run the guards' middleware. Derive it from FunctionInvocationLayer, "
            "ChatMiddlewareLayer and BaseChatClient, in that order. If it only wraps such a client "
            "and passes client_kwargs on, use middleware(bus, wrapped_client=inner_client)."
        )
    if layers.index(FunctionInvocationLayer) > layers.index(ChatMiddlewareLayer):
        raise ConfigError(
            f"{name} would run tools unguarded, because its layers are in the wrong order. Put "
            "FunctionInvocationLayer before ChatMiddlewareLayer among its bases."
        )
    if not client.function_invocation_configuration.get("enabled", True):
        raise ConfigError(
            f"{name} has function invocation switched off, so tools would run out of the guards' "
            'reach. Remove "enabled": False from its function_invocation_configuration.'
        )
    if (client is not agent.client or _overrides_get_response(layers)) and (
        _TRIPWIRE not in client.chat_middleware
    ):
        client.chat_middleware.append(_TRIPWIRE)


def require_local_history(
    agent: Any, session: AgentSession | None, options: Mapping[str, Any] | None, settings: Settings
) -> None:
    if settings.service_history:
        return
    client = settings.wrapped_client or agent.client
    given = agent.default_options
    if options:
        given = {**given, **{name: value for name, value in options.items() if value is not None}}
    continuations = getattr(client, "SERVICE_CONTINUATION_OPTION_NAMES", ("conversation_id",))
    if (
        given.get("store", getattr(client, "STORES_BY_DEFAULT", False))
        or (session and session.service_session_id)
        or any(map(given.get, continuations))
    ):
        raise ConfigError(SERVICE_HISTORY)


def warn_of_telemetry(turn: Turn) -> None:
    if not observability.OBSERVABILITY_SETTINGS.SENSITIVE_DATA_ENABLED:
        return
    if guards := turn.guards_on("after_model", "on_output", "after_tool"):
        warnings.warn(
            "Agent Framework's sensitive telemetry is on. It exports replies and tool results "
            f"before {', '.join(guards)} can remove anything. Unset ENABLE_SENSITIVE_DATA.",
            RuntimeWarning,
            stacklevel=2,
        )


@lru_cache(maxsize=64)
def _overrides_get_response(layers: tuple[type, ...]) -> bool:
    return any(
        "get_response" in vars(layer) and not layer.__module__.startswith("agent_framework")
        for layer in layers[: layers.index(ChatMiddlewareLayer)]
    )


class _Tripwire(ChatMiddleware):
    """Detects a model call for which a custom client dropped the request's middleware."""

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        run = current.get()
        arrivals = run.arrivals if run else 0
        await call_next()
        if run and run.wired and run.arrivals == arrivals:
            raise run.turn.fail(
                ConfigError(
                    "A model call bypassed the guards. The client's get_response must pass "
                    "client_kwargs on unchanged."
                )
            )


_TRIPWIRE = _Tripwire()
