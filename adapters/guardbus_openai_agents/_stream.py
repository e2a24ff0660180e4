"""A guarded run that is read as a stream."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast

from agents import (
    Agent,
    ModelResponse,
    RawResponsesStreamEvent,
    RunItemStreamEvent,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    StreamEvent,
    Usage,
)

from guardbus import ConfigError, Denied, Deny

from ._agent_copies import original_of
from ._context import serving
from ._ending import Outcome
from ._events import ReplyEvents
from ._pause import GuardedState, Notes
from ._run import GuardedRun


class GuardedStream(Outcome):
    """A streamed run, as `GuardedRunner.run_streamed` returns it.

    The run starts when `stream_events()` is first read. From then on, this object also has the
    other attributes of the SDK's `RunResultStreaming`, such as `new_items` and `interruptions`.

    :ivar is_complete: Whether the run has ended.
    :ivar current_agent: The same as `last_agent`.
    """

    def __init__(self, run: GuardedRun, input: Any) -> None:
        # Dropped at the end: the guards' state of the run may hold what they removed.
        self._run: GuardedRun | None = run
        self._agents = run.agents
        self._last_notes = Notes()
        self._last_stop: Exception | None = None
        self._input = input
        self._streaming: RunResultStreaming | None = None
        self._stopped: RunResult | None = None
        self._cancelled: str | None = None
        self._read = False
        self.is_complete = False

    async def stream_events(self) -> AsyncGenerator[StreamEvent, None]:
        """Start the run, and yield its events as the guards left them.

        Read the events once, and to their end. Closing or dropping the iterator cancels the run.

        :return: The SDK's stream events.
        :raises Denied: If a denial ends the run and `on_deny` is "raise".
        :raises GuardFailed: If a guard fails.
        :raises ConfigError: If the stream is already being read, or if the set-up would let some
            step bypass the guards.
        """
        if self.is_complete or self._run is None:
            return
        if self._read:
            raise ConfigError("This stream is already being read. Call stream_events() once.")
        self._read = True
        run, input, self._input = self._run, self._input, None
        try:
            async with run:
                try:
                    async with aclosing(self._sdk_events(run, await run.begin(input))) as events:
                        async for event in events:
                            yield event
                except Exception:
                    if run.turn.stop is None:
                        raise
                if run.turn.stop is not None:
                    self._stopped = await run.conclude(self._streaming)
            if self._stopped is not None:
                for event in _closing_events(self._stopped):
                    yield event
        finally:
            self.is_complete = True
            self._last_notes, self._last_stop, self._run = self._notes, self._stop, None

    def cancel(self, mode: str = "immediate") -> None:
        """Cancel the run.

        :param mode: "immediate" stops at once. "after_turn" lets the current turn finish.
        """
        self._cancelled = mode
        if self._streaming is not None:
            self._streaming.cancel(cast(Any, mode))
        elif not self._read:
            self.is_complete = True

    @property
    def final_output(self) -> Any:
        """The final output, or the denial's message. It is None until the run has ended."""
        result = self._stopped or self._streaming
        return result.final_output if result else None

    @property
    def last_agent(self) -> Agent[Any]:
        """The agent that ran last. This is your own agent, not the guarded copy."""
        result = self._stopped or self._streaming
        return original_of(result.last_agent if result else self._agents.root)

    current_agent = last_agent

    @property
    def run_loop_exception(self) -> BaseException | None:
        """The exception that ended the run, or None."""
        if self._stop is not None:  # the SDK saw only the signal that ended its loop
            return None if self._stopped else self._stop
        return self._streaming.run_loop_exception if self._streaming else None

    def to_state(self) -> RunState[Any]:
        """Take the state of the run, to answer its requests and resume it.

        :return: The state, which only a `GuardedRunner` can resume.
        :raises ConfigError: If the run has not started.
        """
        return GuardedState.of(self._result.to_state(), self._notes, self._agents)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        result = self._result
        return getattr(result if hasattr(result, name) else self._streaming or result, name)

    @property
    def _denial(self) -> Deny | None:
        return self._stop.verdict if isinstance(self._stop, Denied) else None

    @property
    def _stop(self) -> Exception | None:
        return self._run.turn.stop if self._run else self._last_stop

    @property
    def _notes(self) -> Notes:
        return self._run.notes(self._stopped or self._streaming) if self._run else self._last_notes

    @property
    def _result(self) -> RunResult | RunResultStreaming:
        if (result := self._stopped or self._streaming) is None:
            raise ConfigError("This run has not started. Read its stream_events() first.")
        return result

    async def _sdk_events(self, run: GuardedRun, input: Any) -> AsyncGenerator[StreamEvent, None]:
        with serving(run.context):
            streaming = Runner.run_streamed(run.agents.root, input, **run.sdk_options)
        self._streaming = streaming
        if self._cancelled:
            self.cancel(self._cancelled)
        async with aclosing(cast(AsyncGenerator[Any, None], streaming.stream_events())) as events:
            try:
                async for event in events:
                    yield event
            except BaseException:
                streaming.cancel()  # or closing the SDK's stream would wait for the whole run
                raise
        run.paused = bool(streaming.interruptions)
        unfinished = streaming.final_output is None and not run.paused
        run.cancelled = bool(self._cancelled) and unfinished


def _closing_events(result: RunResult) -> list[StreamEvent]:
    """The events of the message that ends a denied run."""
    item: Any = result.new_items[-1]
    raw: list[Any] = []
    ReplyEvents(raw.append).finish(ModelResponse([item.raw_item], Usage(), None))
    return [*map(RawResponsesStreamEvent, raw), RunItemStreamEvent("message_output_created", item)]
