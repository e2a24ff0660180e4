"""One guarded run: what happens before and after the SDK's loop."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from agents import (
    Agent,
    ItemHelpers,
    OpenAIConversationsSession,
    RunConfig,
    RunContextWrapper,
    RunResult,
    RunState,
    Usage,
    is_openai_responses_compaction_aware_session,
)
from agents.memory.session import await_session_mutation

from guardbus import ConfigError, Input, Memory
from guardbus.adapter import WITHHELD, Options, Tags, Turn, checked_tags

from ._calls import Calls
from ._closing import close
from ._final import guarded_handler
from ._history import History
from ._items import kind_of, restore, view
from ._model import GuardedProvider, guarded_model
from ._reach import refuse_service_history
from ._state import GuardedState, Notes, require_guarded
from ._twins import Twins, tool_names
from ._values import as_text

_SERVICE_OPTIONS = ("previous_response_id", "auto_previous_response_id", "conversation_id")


class GuardedRun:
    """Inside `async with`: `begin`, run the SDK with `sdk_options`, and then `conclude`."""

    def __init__(
        self,
        options: Options,
        agent: Agent[Any] | Twins,
        input: object,
        tags: Tags | None,
        sdk_options: Mapping[str, Any],
    ) -> None:
        state = require_guarded(input) if isinstance(input, RunState) else None
        notes = state.notes if state else Notes()
        session = sdk_options.get("session")
        self.options = options
        self.context = context = sdk_options.get("context")
        if isinstance(context, RunContextWrapper):
            context = context.context
        # A resumed run has the tags that it paused with, and may come without its context.
        out_of_context = state and context is None and callable(options.tags)
        own_tags = {} if out_of_context else options.tags_for(context)
        root = state.twins if state else agent
        self.turn = Turn(
            options.bus,
            session=notes.session if state else _session_id(session),
            tags=notes.tags | own_tags | checked_tags(tags or {}),
            tools=tool_names(root.root if isinstance(root, Twins) else root),
            can_pause=not isinstance(agent, Twins),
        )
        self.twins = root if isinstance(root, Twins) else Twins(root, pauses=self.turn.pauses)
        self.calls = Calls(self, notes)
        self._given = sdk_options
        self._remote_session = isinstance(
            session, OpenAIConversationsSession
        ) or is_openai_responses_compaction_aware_session(session)
        self.history = History(None if self._remote_session else session)
        self.own_config, self._owns_provider = _config(sdk_options.get("run_config"))
        #: Whether a model or a tool has been reached. Until then a stopped run stores nothing.
        self.begun = False
        self.paused = False
        self.cancelled = False
        self.transfer_message = ""
        #: What the replies cost that the guards refused, and that the SDK never got.
        self.unreported_usage = Usage()

    @property
    def sdk_options(self) -> dict[str, Any]:
        options, config = dict(self._given), self.own_config
        options["run_config"] = replace(
            config,
            model=guarded_model(config.model),
            model_provider=GuardedProvider(config.model_provider),
        )
        if self._has_local_session:
            options["session"] = self.history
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
            refuse_service_history(self, type(self._given["session"]).__name__)
        for name in filter(self._given.get, _SERVICE_OPTIONS):
            refuse_service_history(self, name)
        if isinstance(input, GuardedState):
            return await self._resume(input)
        checked = await self._check_input(input)
        if self._has_local_session:
            self.history.recall = self._check_memory
        elif recalled := await self._check_memory([]):
            return recalled + ItemHelpers.input_to_new_input_list(checked)
        return checked

    async def conclude(self, so_far: Any) -> RunResult:
        """The result of a run that the guards stopped. Raises the cause, unless it is a reply."""
        stop = self.turn.stop
        assert stop is not None
        result = await close(self, so_far)
        if self.options.raises(stop):
            raise stop
        return result

    def notes(self, last_agent: Agent[Any]) -> Notes:
        refusal = self.turn.refusal or self.calls.refusal
        return Notes(
            session=self.turn.run.session_id,
            tags=dict(self.turn.run.tags),
            pauses=self.calls.pauses,
            refusal=(refusal.code, refusal.message) if refusal else None,
            agents=self.twins.names,
            last_agent=last_agent.name,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        cause = asyncio.CancelledError() if self.cancelled and error is None else error
        await await_session_mutation(self._end(cause))  # a cancellation waits for it

    async def _end(self, error: BaseException | None) -> None:
        try:
            await self.calls.abandon()
            if self.turn.stop and not self.begun:
                self.history.discard()
            elif self.turn.withholds_results:
                self.history.replace_outputs(self.calls.unreported, as_text(WITHHELD.to_dict()))
            await self.history.flush()
        except Exception as failure:
            error = error or failure
            raise
        finally:
            try:
                await self.turn.end(error, paused=self.paused)
            finally:
                if self._owns_provider:
                    await self.own_config.model_provider.aclose()

    async def _resume(self, state: GuardedState) -> GuardedState:
        # A run inside a tool has its root's session, whichever it was given.
        own_session = None if self.turn.run.parent else state.notes.session
        if own_session not in (None, _session_id(self._given.get("session"))):
            raise ConfigError(
                "This run paused with a session, and its approvals are bound to that session. "
                "Pass the same session= to resume it."
            )
        if added := state.pending_input:
            checked = await self._check_input(added)
            state.clear_pending_input()
            state.add_input(checked)
        await self.calls.void_rejected()
        self.begun = True
        return state

    async def _check_input(self, input: Any) -> Any:
        items: list[Any] = ItemHelpers.input_to_new_input_list(input)
        if any(kind_of(item) in ("item_reference", None) for item in items):
            refuse_service_history(self, "an item_reference")
        seen = view(items)
        event = Input(seen)
        if (checked := await self.turn.check(event)) is not event:
            return restore(seen, checked.messages)
        return input if isinstance(input, str) else items

    async def _check_memory(self, items: list[Any]) -> list[Any]:
        seen = view(items)
        return restore(seen, (await self.turn.check(Memory(seen))).messages)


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
