"""The agent seam: the one object that users install. It starts and ends each run."""

from __future__ import annotations

import warnings
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal

from agent_framework import (
    AgentContext,
    AgentMiddleware,
    AgentResponse,
    MiddlewareBundle,
    MiddlewareFailure,
    MiddlewareTermination,
    normalize_tools,
)
from agent_framework.exceptions import UserInputRequiredException

from guardbus import Bus, ConfigError, Denied
from guardbus.adapter import Tags, Turn

from . import _wiring
from ._agent_stream import guarded_stream
from ._chat import OUTER_CHAT_SEAM
from ._ending import abort, conclude
from ._function import OUTER_FUNCTION_SEAM
from ._input import check_input
from ._provider import install_provider
from ._requests import describe
from ._session import kept
from ._visit import Settings, Visit, current


def middleware(
    bus: Bus,
    *,
    on_deny: Literal["reply", "raise"] = "reply",
    tags: Tags | Callable[[AgentContext], Tags] | None = None,
    other_tools: Iterable[str] = (),
    hosted_tools: bool = False,
    service_history: bool = False,
    wrapped_client: object = None,
) -> MiddlewareBundle:
    """Put an agent behind `bus`: `Agent(client=client, middleware=[middleware(bus)])`.

    A deny that ends a run is the reply, or with `on_deny="raise"` a `Denied`. `tags` serves
    sessions that the application does not create; `tag()` overrides it. `other_tools` are tools
    that guards name but other agents own. `hosted_tools` and `service_history` accept tools and
    a conversation that are out of the guards' reach. `wrapped_client` is the real client behind
    an agent whose own client only wraps it.
    """
    settings = Settings(
        bus, on_deny, tags, other_tools, hosted_tools, service_history, wrapped_client
    )
    # A bundle, because a client refuses one, whereas it would skip a plain agent middleware.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # MAF calls bundles experimental; our pin covers that
        bundle = MiddlewareBundle([AgentSeam(settings)])
    vars(bundle)["guardbus"] = settings
    return bundle


def verify(agent: object) -> None:
    """Raise `ConfigError` unless `agent` is guarded, without running it.

    It catches what no middleware can, such as being left out, or put in a nested list.
    """
    installed = [getattr(each, "guardbus", None) for each in getattr(agent, "middleware", ()) or ()]
    settings = [each for each in installed if isinstance(each, Settings)]
    if len(settings) != 1:
        raise ConfigError(
            f"This agent has {len(settings)} guardbus middlewares. It needs exactly one, directly "
            "in its list: Agent(..., middleware=[middleware(bus)])."
        )
    _wiring.require_client(agent, settings[0])
    _wiring.require_local_history(agent, None, None, settings[0])


class AgentSeam(AgentMiddleware):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def process(
        self, context: AgentContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        visit = self._visit(context)

        async def run() -> Any:
            await visit.turn.start()
            context.messages = await check_input(visit, context.messages)
            install_provider(visit.agent)
            given = context.client_kwargs
            seams = [OUTER_FUNCTION_SEAM, OUTER_CHAT_SEAM, *(given.get("middleware") or ())]
            context.client_kwargs = {**given, "middleware": seams}
            context.metadata["guardbus"] = True
            try:
                await call_next()
            finally:  # middleware before ours may try again
                context.client_kwargs = given
                del context.metadata["guardbus"]
            return context.result

        if context.stream:
            context.result = await guarded_stream(visit, run)
            return
        token = current.set(visit)
        try:
            response: AgentResponse[Any] | None = None
            try:
                response = await run()
            except Denied:
                if visit.turn.stop is None:
                    raise
            context.result, _ = await conclude(visit, response)
        except MiddlewareTermination:
            await visit.turn.end()
            raise
        except BaseException as error:
            await abort(visit, error)
            raise
        finally:
            current.reset(token)

    def _visit(self, context: AgentContext) -> Visit:
        settings, agent, session = self._settings, context.agent, context.session
        if "guardbus" in context.metadata:
            raise ConfigError(
                "This agent has two guardbus middlewares. Put all the guards in one Bus, as in "
                "Bus([*first.guards, *second.guards])."
            )
        _wiring.require_client(agent, settings)
        _wiring.require_local_history(agent, session, context.options, settings)
        turn = Turn(
            settings.bus,
            session=session.session_id if session else None,
            tags={**settings.tags_for(context), **kept(session, "tags")},
            tools=_tool_names(context),
            signals=(MiddlewareTermination, MiddlewareFailure, UserInputRequiredException),
            can_pause=session is not None,
        )
        _wiring.warn_of_telemetry(turn)
        return Visit(settings, agent, session, turn)


def _tool_names(context: AgentContext) -> list[str]:
    given = context.tools or (context.options or {}).get("tools")
    declared = getattr(context.agent, "default_options", {}).get("tools") or ()
    return [describe(tool).name for tool in (*declared, *(normalize_tools(given) if given else ()))]
