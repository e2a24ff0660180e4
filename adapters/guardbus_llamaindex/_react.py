"""The step that asks the model.

A `ReActAgent` writes calls and results as text. Guards see them as they do any other agent's.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

from llama_index.core.agent.react import types as react
from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.agent.workflow.workflow_events import AgentSetup
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, TextBlock, ThinkingBlock
from llama_index.core.tools import BaseTool
from workflows import Context

from guardbus import ToolCall
from guardbus.adapter import thaw, with_fields

from ._codec import MESSAGES, calls_in, read_call, tool_message, write_call
from ._context import RunContext, StepContext, note
from ._history import close
from ._model import GuardedLLM


async def take_step(run: RunContext, ctx: Context, event: AgentSetup) -> Any:
    agent = await run.agent(ctx)
    if isinstance(agent, ReActAgent):
        llm = ReActLLM(run, agent)
        stand_in = run.stand_in(agent, llm=llm, formatter=llm)
    else:
        stand_in = run.stand_in(agent, llm=GuardedLLM(run, agent, agent.llm))
    try:
        output = await stand_in.run_agent_step(StepContext.of(ctx, memory=run.memory), event)
    except Exception:
        if run.turn.closing().stored:
            await close(run, ctx)
        raise
    for selection, call in zip(output.tool_calls, run.calls, strict=False):
        selection.tool_id = call.id  # a ReActAgent has made up its own
    await note(run, ctx)
    return output


class ReActLLM(GuardedLLM):
    """Also stands in for the formatter, to learn what went into the prompt."""

    gated = False  # the thought, the action and the answer come in one text

    def __init__(self, run: RunContext, agent: ReActAgent) -> None:
        super().__init__(run, agent, agent.llm)
        self._formatter, self._parser = agent.formatter, agent.output_parser

    def format(self, tools: Any, chat_history: Any, current_reasoning: Any) -> list[ChatMessage]:
        self._tools, self._messages = tools, list(chat_history)
        for at, step in enumerate(current_reasoning):
            if isinstance(step, react.ObservationReasoningStep):
                self._messages.append(tool_message(f"step_{at - 1}", step.observation))
            else:
                self._messages.append(_message(step, f"step_{at}"))
        return self._formatter.format(tools, chat_history, current_reasoning)

    def read_request(
        self, messages: object, more: object
    ) -> tuple[str, Sequence[ChatMessage], Sequence[BaseTool]]:
        return self._formatter.context, self._messages, self._tools

    def write_request(
        self, instructions: str, messages: Sequence[ChatMessage], tools: Sequence[BaseTool]
    ) -> list[ChatMessage]:
        header = self._formatter.system_header
        if not instructions:
            header = header.replace("{context}", "")
        elif "{context}" not in header:
            header += "\n{context}"
        formatter = with_fields(self._formatter, context=instructions, system_header=header)
        return formatter.format(tools, [self._as_text(message) for message in messages], [])

    def _as_text(self, message: ChatMessage) -> ChatMessage:
        if MESSAGES.role(message) == "tool":
            text = f"Observation: {message.content or ''}"
            return ChatMessage(role=self._formatter.observation_role, content=text)
        return _written(message) if calls_in(message) else message

    def read_reply(self, response: ChatResponse, more: Mapping[str, Any]) -> ChatMessage:
        message, text = response.message, response.message.content or ""
        try:
            step = self._parser.parse(text, is_streaming=False)
        except ValueError:  # the agent will ask again
            return message
        if getattr(step, "response", None) == text:
            return message
        others = [block for block in message.blocks if not isinstance(block, TextBlock)]
        return with_fields(message, blocks=[*others, *_message(step, uuid4().hex).blocks])

    def write_reply(self, raw: ChatMessage, read: ChatMessage, new: ChatMessage) -> ChatMessage:
        """Rebuild a checked reply, because the parser skips text that guards then never see."""
        if len(calls_in(new)) > 1:
            why = "a ReActAgent makes one call at a time"
            raise self._run.turn.unapplied(why, "after_model", "around_model")
        if new is read and not (read is not raw and self._run.turn.judges_replies):
            return raw
        return new if read is raw and not calls_in(new) else _written(new)


def _message(step: Any, call_id: str) -> ChatMessage:
    blocks: list[Any] = [ThinkingBlock(content=step.thought)]
    if isinstance(step, react.ActionReasoningStep):
        args = json.loads(json.dumps(step.action_input))  # the parser has classes of its own
        blocks.append(write_call(None, ToolCall(step.action, args, call_id)))
    else:
        blocks.append(TextBlock(text=step.response))
    return ChatMessage(role="assistant", blocks=blocks)


def _written(message: ChatMessage) -> ChatMessage:
    """`message` in the form that the agent's parser reads."""
    thoughts = [block.content for block in message.blocks if isinstance(block, ThinkingBlock)]
    thought, text = "".join(filter(None, thoughts[-1:])), message.content or ""
    lines = [f"Thought: {thought}", f"Answer: {text}"]
    for call in map(read_call, calls_in(message)):
        args = json.dumps(thaw(call.args), ensure_ascii=False)
        lines = [
            f"Thought: {thought} {text}".rstrip(" ") + " " * (not thought),
            f"Action: {call.name}",
            f"Action Input: {args}",
        ]
    return ChatMessage(role="assistant", content="\n".join(lines))
