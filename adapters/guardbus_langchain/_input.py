"""`on_input` and `on_memory`: which messages are new, and what becomes of them."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage, RemoveMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Overwrite

from guardbus import ConfigError
from guardbus.adapter import Options

from ._answers import refuse_stray_answer
from ._callbacks import muted
from ._codec import SENT, STORED
from ._context import RunContext, identify
from ._denial import is_passing
from ._history import start_of_unanswered
from ._open_calls import close_open_calls


class CheckedInput(dict[str, Any]):
    """An input that has passed `on_input`. It carries its run, which the agent continues."""

    def __init__(self, inputs: Mapping[str, Any], run: RunContext) -> None:
        super().__init__(inputs, messages=[m.model_copy() for m in run.history.given])
        self._unclaimed = weakref.finalize(self, _end_unclaimed, run)
        self._unclaimed.atexit = False

    def claim(self, options: Options, config: RunnableConfig) -> RunContext | None:
        """Hand the run over, once, if the middleware, session and tags are those that began it."""
        if (held := self._unclaimed.peek()) is None:
            return None
        run: RunContext = held[2][0]
        if run.options is options and run.identity == identify(options, config):
            return run if self._unclaimed.detach() else None
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _end_unclaimed(run: RunContext) -> None:
    run.soon(run.turn.end())


async def check_ahead(run: RunContext, inputs: Mapping[str, Any]) -> CheckedInput:
    """Begin `run` before the graph does, so that the graph never sees the raw input."""
    if not isinstance(inputs, Mapping) or "messages" not in inputs:
        raise ConfigError('check_input() takes the agent\'s input, as in {"messages": [...]}.')
    if isinstance(inputs["messages"], Overwrite) or _removals(inputs):
        raise ConfigError("check_input() takes new messages. Remove old ones with update_state().")
    run.history.given = [_with_id(message) for message in _messages_in(inputs)]
    try:
        with muted():
            await run.start()
            run.history.replace_input(await run.turn.check_input(run.history.given, STORED))
    except BaseException as error:
        await run.turn.end(error)
        raise
    run.history.edits.clear()
    return CheckedInput(inputs, run)


async def admit(run: RunContext, inputs: Any, stored: Sequence[BaseMessage]) -> None:
    """Check the messages of a graph that was given `inputs`. A stop is left in `run.turn`."""
    history = run.history
    is_new = isinstance(inputs, Command) or not run.resumed  # a resumed subgraph repeats its input
    loaded, given = _split(stored, _messages_in(inputs) if is_new else [])
    if loaded and is_passing(loaded[-1]):
        history.edits.append(RemoveMessage(loaded.pop().id or ""))
    already_checked = run.started and given == history.given
    history.given = given
    with run.stopping():
        await run.start()
        if not run.resumed:
            refuse_stray_answer(inputs)
        if not already_checked and (given or not run.resumed):
            history.replace_input(await run.turn.check_input(given, STORED))
        # An input that replaces older messages does not follow the history, and cannot move.
        if not run.resumed and loaded and stored[len(loaded) - 1] is loaded[-1]:
            loaded += await close_open_calls(run, loaded)
        history.replace_memory(loaded, await run.turn.check_memory(loaded, SENT))
    if run.turn.stop:
        history.forget_input()


def _split(
    stored: Sequence[BaseMessage], given: list[BaseMessage]
) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """The state's messages, as history and input.

    Messages that were never answered count as input too. The graph stores its input first, so a
    run that was cancelled at once has left them there unchecked.
    """
    named = {message.id for message in given if message.id}
    start = len(stored)
    for _ in range(sum(not message.id for message in given)):  # the graph has since given these ids
        while start and stored[start - 1].id in named:
            start -= 1
        start = max(start - 1, 0)
    while start and stored[start - 1].id in named:
        start -= 1
    start = start_of_unanswered(stored[:start])
    loaded, new = list(stored[:start]), list(stored[start:])
    if named - {message.id for message in new}:  # the input has replaced older messages
        new = [message for message in loaded if message.id in named] + new
        loaded = [message for message in loaded if message.id not in named]
    return loaded, new


def _messages_in(inputs: Any) -> list[BaseMessage]:
    return [message for message in _converted(inputs) if not isinstance(message, RemoveMessage)]


def _removals(inputs: Any) -> bool:
    return any(isinstance(message, RemoveMessage) for message in _converted(inputs))


def _converted(inputs: Any) -> list[BaseMessage]:
    if isinstance(inputs, Command):
        inputs = dict(inputs.update) if isinstance(inputs.update, (list, tuple)) else inputs.update
    raw = inputs.get("messages") if isinstance(inputs, Mapping) else getattr(inputs, "messages", [])
    if isinstance(raw, Overwrite):
        raw = raw.value
    return convert_to_messages(raw if isinstance(raw, list) else [raw] if raw else [])


def _with_id(message: BaseMessage) -> BaseMessage:
    return message.model_copy(update={"id": message.id or str(uuid4())})
