"""The agent middleware: the one object that users install. It starts and ends each run."""

from __future__ import annotations

import asyncio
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
from guardbus.adapter import Host, Tags, Turn

from . import _setup
from ._agent_stream import guarded_stream
from ._answers import has_answers
from ._chat import OUTER_CHAT_SEAM
from ._context import RunContext, Settings, current
from ._ending import abort, conclude
from ._provider import check_input, install_provider
from ._requests import name_of
from ._session import kept
from ._tools import OUTER_FUNCTION_SEAM

_HOST = Host(
    "guardbus_maf",
    signals=(MiddlewareTermination, MiddlewareFailure, UserInputRequiredException),
    spawn=asyncio.create_task,
)


def middleware(
    bus: Bus,
    *,
    on_deny: Literal["reply", "raise"] = "reply",
    tags: Tags | Callable[[AgentContext], Tags] | None = None,
    other_tools: Iterable[str] = (),
    hosted_tools: bool = False,
    service_history: bool = False,
    wrapped_client: object = None,
    unchecked: Iterable[str] = (),
) -> MiddlewareBundle:
    """Put an agent behind `bus`: `Agent(client=client, middleware=[middleware(bus)])`.

    A deny that ends a run is the reply, or with `on_deny="raise"` a `Denied`. `tags` serves
    sessions that the application does not create; `tag()` overrides it. `other_tools` are tools
    that guards name but other agents own. `hosted_tools` and `service_history` accept tools and
    a conversation that are out of the guards' reach. `wrapped_client` is the real client behind
    an agent whose own client only wraps it. `unchecked` are hooks that you accept going without;
    this adapter honours them all, so it switches none off.

    Raises `ConfigError` for a wrong option.
    """
    settings = Settings(
        bus,
        on_deny,
        tags,
        other_tools,
        hosted_tools,
        service_history,
        wrapped_client,
        unchecked=unchecked,
        host=_HOST,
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
    _setup.require_client(agent, settings[0])
    _setup.require_local_history(agent, None, None, settings[0])


class AgentSeam(AgentMiddleware):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def process(
        self, context: AgentContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        answered = has_answers(context.messages)
        run = self._new_run(context, answered)

        async def start() -> Any:
            await run.turn.start()
            context.messages = await check_input(run, context.messages, answered)
            install_provider(run.agent)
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
            context.result = await guarded_stream(run, start)
            return
        try:
            response: AgentResponse[Any] | None = None
            try:
                with current.use(run):
                    response = await start()
            except Denied:
                if run.turn.stop is None:
                    raise
            context.result, _ = await conclude(run, response)
        except MiddlewareTermination:
            await run.turn.end()
            raise
        except BaseException as error:
            await abort(run, error)
            raise

    def _new_run(self, context: AgentContext, answered: bool) -> RunContext:
        settings, agent, session = self._settings, context.agent, context.session
        if "guardbus" in context.metadata:
            raise ConfigError(
                "This agent has two guardbus middlewares. Put all the guards in one Bus, as in "
                "Bus([*first.guards, *second.guards])."
            )
        _setup.require_client(agent, settings)
        _setup.require_local_history(agent, session, context.options, settings)
        turn = Turn(
            settings,
            session=session.session_id if session else None,
            tags={**settings.tags_for(context), **kept(session, "tags")},
            tools=_tool_names(context),
            can_pause=session is not None,
            resumed=answered or bool(context.messages and context.messages[-1].role == "tool"),
        )
        _setup.warn_of_telemetry(turn)
        return RunContext(settings, agent, session, turn)


def _tool_names(context: AgentContext) -> list[str]:
    given = context.tools or (context.options or {}).get("tools")
    declared = getattr(context.agent, "default_options", {}).get("tools") or ()
    return list(map(name_of, (*declared, *normalize_tools(given)) if given else declared))
