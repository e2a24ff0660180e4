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
    """Create the middleware that guards an agent with a bus.

    Use it as `Agent(client=client, middleware=[middleware(bus)])`.

    :param bus: The bus whose guards check the agent.
    :param on_deny: What the caller gets when a denial ends a run. With `"reply"`, the denial's
        message is the agent's reply. With `"raise"`, the run raises `Denied`.
    :param tags: Tags for every run, or a function that takes the run's `AgentContext` and returns
        tags. A tag that was set with `tag()` takes priority.
    :param other_tools: Tools that guards name but that belong to other agents. Any other unknown
        tool name in a guard is an error.
    :param hosted_tools: Whether to allow tools that the provider or the application runs. Guards
        cannot check calls to those tools.
    :param service_history: Whether to allow the provider to keep the conversation. Guards cannot
        change the provider's copy.
    :param wrapped_client: The real chat client, if the agent's client only wraps that client.
    :param unchecked: Hooks that may go unenforced if the adapter does not support them. This
        adapter supports every hook, so the option has no effect.
    :return: The object to put in the agent's `middleware` list.
    :raises ConfigError: If an option is invalid.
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
    # If given to a chat client by mistake, a bundle is refused. An agent middleware would be
    # silently skipped.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # MAF warns that bundles are experimental
        bundle = MiddlewareBundle([AgentSeam(settings)])
    vars(bundle)["guardbus"] = settings
    return bundle


def verify(agent: object) -> None:
    """Check that an agent is guarded, without running the agent.

    This finds mistakes that the middleware cannot report, such as being left out or being put in a
    nested list.

    :param agent: The agent to check.
    :raises ConfigError: If the agent does not have exactly one guardbus middleware, if its client
        would bypass the guards, or if the provider would keep the conversation and
        `service_history` is off.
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
