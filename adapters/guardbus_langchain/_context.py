"""One invocation of a graph, as one run of the bus."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, ParentCommand

from guardbus import ConfigError, Denied, GuardFailed, Tool
from guardbus.adapter import Options, Turn

from ._batch import BatchProgress
from ._history import History


def identify(options: Options, config: RunnableConfig) -> tuple[str | None, dict[str, str]]:
    """The session and the tags of a run with this config."""
    thread = config.get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread), options.tags_for(config)


class RunContext:
    """What the nodes of one invocation share. None of it goes into the graph's state."""

    def __init__(
        self, options: Options, config: RunnableConfig, *, sync: bool, resumed: bool = False
    ) -> None:
        self.options = options
        self.identity = session, tags = identify(options, config)
        # Only a node can see whether the graph has the checkpointer that a pause needs.
        self.turn = Turn(options, session=session, tags=tags, can_pause=True, resumed=resumed)
        self.sync = sync
        self.history = History()
        self.batch = BatchProgress()
        self.opening = asyncio.Lock()
        self.started = False
        self.admitted = False
        #: Whether the run continues from a checkpoint, and so did not pass `before_agent`.
        self.resumed = resumed
        self.asked_model = False
        self.offered: dict[int, tuple[object, Tool]] = {}
        #: True until `after_agent` runs. A graph that returns before then was interrupted.
        self.unfinished = True
        #: The error for a bad answer, raised when the run ends. The request stays pending.
        self.mistake: ConfigError | None = None
        self.loop = asyncio.get_running_loop()

    async def start(self) -> None:
        if not self.started:
            self.started = True
            await self.turn.start()

    @contextmanager
    def stopping(self) -> Iterator[None]:
        """Record a stop in the turn without raising, since a node that raises cannot edit state."""
        try:
            yield
        except Denied:
            if self.turn.stop is None:
                raise
        except (GuardFailed, ConfigError) as failure:
            self.turn.fail(failure)

    async def end(self, error: BaseException | None) -> None:
        """End the run with what the graph raised. Raise any stop that is still unreported."""
        paused = self.unfinished
        if isinstance(error, GraphBubbleUp):  # a nested graph's interrupt, or its handoff
            error, paused = None, not isinstance(error, ParentCommand)
        unreported = (self.turn.error or self.mistake) if error is None else None
        await self.turn.end(unreported or error, paused=paused)
        if unreported:
            raise unreported

    def soon(self, work: Coroutine[Any, Any, None]) -> None:
        """Start `work` on the run's loop, from a place that cannot wait."""
        if self.loop.is_closed():
            work.close()
        else:
            asyncio.run_coroutine_threadsafe(work, self.loop)
