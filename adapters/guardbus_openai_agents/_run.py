"""One guarded run: what happens before and after the SDK's loop."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

from agents import (
    Agent,
    Handoff,
    ItemHelpers,
    OpenAIConversationsSession,
    RunConfig,
    RunContextWrapper,
    RunResult,
    RunResultStreaming,
    RunState,
    handoff,
    is_openai_responses_compaction_aware_session,
)
from agents.memory.session import await_session_mutation

from guardbus import ConfigError
from guardbus.adapter import Options, Tags, Turn, checked_tags

from ._agent_copies import AgentCopies, tool_names
from ._codec import ITEMS, plain
from ._context import RunContext
from ._ending import close
from ._final import guarded_handler, guarded_tool_use
from ._handoffs import GuardedHandoff
from ._history import History
from ._model import GuardedProvider, guarded_model
from ._pause import GuardedState, Notes, arguments_of, require_guarded
from ._setup import refuse_service_history
from ._tools import guarded_tool, settle_calls

_SERVICE_OPTIONS = ("previous_response_id", "auto_previous_response_id", "conversation_id")


def guarded_copies(agent: Agent[Any], *, pauses: bool) -> AgentCopies:
    """Copy and guard the agents. The SDK must know in advance whether guards may pause the run."""
    return AgentCopies(agent, partial(_guard_agent, pauses=pauses))


def _guard_agent(agent: Agent[Any], agents: AgentCopies, *, pauses: bool) -> None:
    list_tools = agent.get_all_tools

    # MCP tools, and those that a hook adds, exist only from here on.
    async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Any]:
        return [guarded_tool(tool, pauses=pauses) for tool in await list_tools(run_context)]

    def guarded(entry: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
        copy = replace(entry) if isinstance(entry, Handoff) else handoff(agents.copy_of(entry))
        if not isinstance(copy.on_invoke_handoff, GuardedHandoff):
            GuardedHandoff(copy)
        return copy

    vars(agent)["get_all_tools"] = get_all_tools
    agent.tools = [guarded_tool(tool, pauses=pauses) for tool in agent.tools]
    agent.model = guarded_model(agent.model)
    agent.tool_use_behavior = guarded_tool_use(agent)
    agent.handoffs = list(map(guarded, agent.handoffs))


class GuardedRun:
    """Inside `async with`: `begin`, run the SDK with `sdk_options`, and then `conclude`.

    A sub-agent's run is given its `AgentCopies`, and cannot pause for a guard.
    """

    def __init__(
        self,
        options: Options,
        agent: Agent[Any] | AgentCopies,
        input: object,
        tags: Tags | None,
        sdk_options: Mapping[str, Any],
    ) -> None:
        state = require_guarded(input) if isinstance(input, RunState) else None
        notes = state.notes if state else Notes()
        session, context = sdk_options.get("session"), sdk_options.get("context")
        if isinstance(context, RunContextWrapper):
            context = context.context
        # A resumed run has the tags that it paused with, and may come without its context.
        out_of_context = state and context is None and callable(options.tags)
        own_tags = {} if out_of_context else options.tags_for(context)
        root = state.agents if state else agent
        self.turn = turn = Turn(
            options,
            session=notes.session if state else _session_id(session),
            tags=notes.tags | own_tags | checked_tags(tags or {}),
            tools=tool_names(root.root if isinstance(root, AgentCopies) else root),
            can_pause=not isinstance(agent, AgentCopies),
            resumed=state is not None,
        )
        self.agents = (
            root if isinstance(root, AgentCopies) else guarded_copies(root, pauses=turn.pauses)
        )
        self._given = sdk_options
        self._users_context = context
        self._remote_session = isinstance(
            session, OpenAIConversationsSession
        ) or is_openai_responses_compaction_aware_session(session)
        config, self._owns_provider = _config(sdk_options.get("run_config"))
        history = History(None if self._remote_session else session)
        self.context = RunContext(options, turn, self.agents, history, config)
        self.paused = False
        self.cancelled = False

    @property
    def sdk_options(self) -> dict[str, Any]:
        options, config = dict(self._given), self.context.config
        options["run_config"] = replace(
            config,
            model=guarded_model(config.model),
            model_provider=GuardedProvider(config.model_provider),
        )
        if self._has_local_session:
            options["session"] = self.context.history
        if handlers := options.get("error_handlers"):
            options["error_handlers"] = {k: h and guarded_handler(h) for k, h in handlers.items()}
        return options

    @property
    def _has_local_session(self) -> bool:
        return self._given.get("session") is not None and not self._remote_session

    async def begin(self, input: Any) -> Any:
        """Start the run, and give the input as the guards left it."""
        await self.turn.start()
        if self._remote_session:
            refuse_service_history(self.context, type(self._given["session"]).__name__)
        for name in filter(self._given.get, _SERVICE_OPTIONS):
            refuse_service_history(self.context, name)
        if isinstance(input, GuardedState):
            return await self._resume(input)
        checked = await self._check_input(input)
        if self._has_local_session:
            self.context.history.recall = partial(self.turn.check_memory, codec=ITEMS)
        elif recalled := await self.turn.check_memory([], ITEMS):
            return recalled + ItemHelpers.input_to_new_input_list(checked)
        return checked

    async def conclude(self, so_far: Any) -> RunResult:
        """The result of a run that the guards stopped. Raises the cause, unless it is a reply."""
        result = await close(self.context, so_far, self._users_context)
        if self.turn.error is not None:
            raise self.turn.error
        return result

    def notes(self, result: RunResult | RunResultStreaming | None) -> Notes:
        return Notes(
            session=self.turn.run.session_id,
            tags=dict(self.turn.run.tags),
            pauses=self.context.pauses,
            answers=self.context.answers,
            snapshot=self.turn.snapshot(),
            sub_agents=self.context.sub_agents,
            agents=self.agents.names,
            last_agent=(result.last_agent if result else self.agents.root).name,
            shown=arguments_of(result.interruptions if result else ()),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        cause = asyncio.CancelledError() if self.cancelled and error is None else error
        await await_session_mutation(self._end(cause))  # a cancellation waits for it

    async def _end(self, error: BaseException | None) -> None:
        history = self.context.history
        try:
            await settle_calls(self.context)
            if self.turn.stop is not None:
                if (closing := self.turn.closing()).stored:
                    history.replace_outputs(closing.results)
                else:
                    history.discard()
            await history.flush()
        except Exception as failure:
            error = error or failure
            raise
        finally:
            try:
                await self.turn.end(error, paused=self.paused)
            finally:
                if self._owns_provider:
                    await self.context.config.model_provider.aclose()

    async def _resume(self, state: GuardedState) -> GuardedState:
        # A run inside a tool uses its root's session, whatever session it was given.
        own_session = None if self.turn.run.parent else state.notes.session
        if own_session not in (None, _session_id(self._given.get("session"))):
            raise ConfigError(
                "This run paused with a session, and its approvals are bound to that session. "
                "Pass the same session= to resume it."
            )
        notes, context = state.notes, self.context
        self.turn.restore(notes.snapshot)
        await state.settle_rejections(self.turn)  # first, so that a later denial cannot skip them
        context.pauses, context.answers = (
            {call_id: pause for call_id, pause in kept.items() if pause.approved is not False}
            for kept in (notes.pauses, notes.answers)
        )
        context.sub_agents = dict(notes.sub_agents)
        if added := state.pending_input:
            checked = await self._check_input(added)
            state.clear_pending_input()
            state.add_input(checked)
        return state

    async def _check_input(self, input: Any) -> Any:
        items: list[Any] = ItemHelpers.input_to_new_input_list(input)
        not_messages = (item for item in map(plain, items) if "role" not in item)
        if any(item.get("type") in ("item_reference", None) for item in not_messages):
            refuse_service_history(self.context, "an item_reference")
        checked = await self.turn.check_input(items, ITEMS)
        return input if isinstance(input, str) and checked == items else checked


def _session_id(session: Any) -> str | None:
    if session is None:
        return None
    if isinstance(session, OpenAIConversationsSession):
        try:
            return session.session_id
        except ValueError:  # it has no id until the provider has made the conversation
            return None
    if not (hasattr(session, "session_id") and hasattr(session, "get_items")):
        raise ConfigError('session= takes a Session, such as SQLiteSession("s-1").')
    session_id: str = session.session_id
    return session_id


def _config(given: RunConfig | Mapping[str, Any] | None) -> tuple[RunConfig, bool]:
    """The run's config, and whether its model provider was made here, and so must be closed."""
    if isinstance(given, RunConfig):
        return given, False
    return RunConfig(**(given or {})), "model_provider" not in (given or {})
