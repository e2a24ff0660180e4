"""Reads what the tasks of an unfinished step wrote, which only the checkpointer holds."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import CONFIG_KEY_CHECKPOINTER

from ._history import last_results


class Write(NamedTuple):
    task: str
    value: Any
    #: A call that was approved and then failed keeps its old interrupt, but it did start.
    failed: bool


def checkpointer_of(config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
    """The checkpointer of the graph whose node has this config."""
    saver = config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)
    return saver if isinstance(saver, BaseCheckpointSaver) else None


async def written_since_reply(
    messages: Sequence[BaseMessage], *, checkpoints: int, sync: bool
) -> list[Write]:
    """The writes since the last reply, newest first, searching at most `checkpoints` back."""
    reply = messages[-1 - len(last_results(messages))]
    return list(_written_since(reply, await _last_checkpoints(checkpoints, sync)))


async def _last_checkpoints(limit: int, sync: bool) -> list[CheckpointTuple]:
    config = ensure_config()
    if (saver := checkpointer_of(config)) is None:
        return []
    node = config["configurable"]
    namespace = node.get("checkpoint_ns", "").rpartition("|")[0]  # the graph's, less the node
    graph = RunnableConfig(
        configurable={"thread_id": node["thread_id"], "checkpoint_ns": namespace}
    )
    if sync:
        return await asyncio.to_thread(lambda: list(saver.list(graph, limit=limit)))
    return [saved async for saved in saver.alist(graph, limit=limit)]


def _written_since(reply: BaseMessage, checkpoints: list[CheckpointTuple]) -> Iterator[Write]:
    """Stop at `reply`, because some providers reuse the ids of earlier calls."""
    for saved in checkpoints:
        writes = saved.pending_writes or ()
        failed = {task for task, channel, _ in writes if channel == "__error__"}
        for task, _, value in writes:
            for each in value if isinstance(value, (list, tuple)) else [value]:
                if isinstance(each, BaseMessage) and each.id == reply.id:
                    return
                yield Write(task, each, task in failed)
