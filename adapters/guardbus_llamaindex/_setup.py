"""The start of a run: its turn, its input and its memory."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import uuid4

from llama_index.core.agent.workflow.workflow_events import AgentWorkflowStartEvent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import BaseMemory, ChatMemoryBuffer
from llama_index.core.memory.types import DEFAULT_CHAT_STORE_KEY
from workflows import Context

from guardbus import ConfigError, Denied, GuardFailed
from guardbus.adapter import Turn, with_fields

from ._codec import MESSAGES
from ._context import KEY, RunContext, StepContext, note
from ._memory import RunMemory
from ._pause import answered, move_on, resume
from ._tools import read_tool


async def start(run: RunContext, ctx: Context, event: AgentWorkflowStartEvent) -> Any:
    """The framework's first step, on what the guards left of the input and the history."""
    kept = await _kept(ctx)
    if (answers := event.get("answers")) is not None:
        requests = answered(kept, answers, event)
        await _resume_turn(run, ctx, kept, event.get("memory"))
        return await resume(run, ctx, requests)
    memory = await ctx.store.get("memory", default=None) or event.get("memory")
    memory = memory or await _default_memory(run, ctx, kept)
    history, given = _split(event)
    session = _session(memory) or kept.get("session") or (uuid4().hex if run.has_context else None)
    await ctx.store.set("memory", memory)
    await _start_turn(run, memory, session, resumed=False)
    messages = await run.turn.check_input(given, MESSAGES)
    await move_on(run, ctx, kept)
    await note(run, ctx, session=session)
    if event.get("chat_history"):
        await memory.aset(history)
    await run.memory.load(run.turn, messages[-1].content if messages else None)
    first = dict(event.items())
    if given:
        *run.memory.unsaved, last = messages or [ChatMessage(content="")]
        # The framework writes its state into this message's text.
        last = with_fields(last, blocks=[copy.copy(block) for block in last.blocks])
        first.update(user_msg=last, chat_history=None)
    elif history:
        first.update(chat_history=await run.memory.aget())
    step_ctx = StepContext.of(ctx, memory=run.memory)
    following = await run.plain.init_run(step_ctx, AgentWorkflowStartEvent(**first))
    run.underway = True
    return following


async def carry_on(run: RunContext, ctx: Context) -> bool:
    """Whether a later step belongs to this run. A cancelled run leaves its steps in the context.

    A context that was saved while a tool waited for an event goes on with no first step.
    """
    if run.continues and not run.underway:
        async with run.starting:
            if not run.started:
                await _resume_turn(run, ctx, await _kept(ctx), run.keywords.get("memory"))
    return run.underway


async def _resume_turn(
    run: RunContext, ctx: Context, kept: Mapping[str, Any], memory: BaseMemory | None
) -> None:
    memory = memory or await ctx.store.get("memory", default=None)
    memory = memory or await _default_memory(run, ctx, kept)
    if not await memory.aget_all():
        raise ConfigError(
            "This context has lost its memory, which LlamaIndex cannot always save with it. Pass "
            "the memory again, as in run(ctx=ctx, memory=memory)."
        )
    await ctx.store.set("memory", memory)
    with suppress(Denied, GuardFailed):  # each open call is then refused, and the run is closed
        await _start_turn(run, memory, kept.get("session") or _session(memory), resumed=True)
        run.turn.restore(kept.get("snapshot"))
        await run.memory.load(run.turn, await ctx.store.get("user_msg_str", default=None))
    run.underway = True


async def _start_turn(
    run: RunContext, memory: BaseMemory, session: str | None, *, resumed: bool
) -> None:
    tags = run.options.tags_for(run.keywords)
    tools = {tool: tool for agent in run.agents for tool in map(read_tool, agent.tools or ())}
    names = [*tools, *["handoff"] * (len(run.agents) > 1)]
    run.turn = Turn(
        run.options, session=session, tags=tags, tools=names, can_pause=True, resumed=resumed
    )
    run.memory, run.started = RunMemory(memory), True
    await run.turn.start()
    run.turn.require_tools(names)


async def _default_memory(run: RunContext, ctx: Context, kept: Mapping[str, Any]) -> BaseMemory:
    history, llm = list(kept.get("history") or ()), (await run.agent(ctx)).llm
    return ChatMemoryBuffer.from_defaults(history, llm)


async def _kept(ctx: Context) -> Mapping[str, Any]:
    kept: Mapping[str, Any] = await ctx.store.get(KEY, default={})
    if kept.get("version", 1) != 1:
        raise ConfigError("This context was saved by a newer guardbus. Upgrade to it.")
    return kept


def _split(event: AgentWorkflowStartEvent) -> tuple[list[ChatMessage], list[ChatMessage]]:
    """The history and the input. With no `user_msg`, the input is at the end of the history."""
    history, message = list(event.get("chat_history") or ()), event.get("user_msg")
    if message is not None:
        return history, [ChatMessage(content=message) if isinstance(message, str) else message]
    roles = [MESSAGES.role(each) for each in history]
    cut = max((at + 1 for at, role in enumerate(roles) if role in ("assistant", "tool")), default=0)
    return history[:cut], history[cut:]


def _session(memory: BaseMemory) -> str | None:
    memory = getattr(memory, "primary_memory", memory)
    name = getattr(memory, "session_id", None) or getattr(memory, "chat_store_key", None)
    return None if name == DEFAULT_CHAT_STORE_KEY else name
