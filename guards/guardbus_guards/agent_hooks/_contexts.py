"""Converts each event to an agent-hooks context, and a transformed context back to an event."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from guardbus import (
    Input,
    Message,
    ModelCall,
    ModelResult,
    Outcome,
    Output,
    Run,
    ToolCall,
    ToolResult,
)

from ._conversation import entries_of, read_calls, read_messages, rewritten, show_calls, side_texts
from ._json import member, merged, shaped, to_json

if TYPE_CHECKING:
    from agent_hooks import AgentContext, AgentContextBuilder

T = TypeVar("T")

_INSTRUCTIONS = object()  # the `source` of the message that carries the instructions
_SHUTDOWN_REASONS = {"completed": "completed", "paused": "completed", "cancelled": "cancelled"}


@dataclass(frozen=True, slots=True)
class Shown(Generic[T]):
    """A context, and `read`, which turns its transformed target into the new event."""

    context: AgentContext
    read: Callable[[Any], T]


class Contexts:
    """The contexts of one run, numbered in the order in which they are made."""

    def __init__(self, builder: AgentContextBuilder, run: Run) -> None:
        about = {"session_id": run.session_id, "tags": dict(run.tags)}
        self._builder = builder.with_l2(extensions={"guardbus": about})
        self._model = "unknown"

    def startup(self, run: Run) -> Shown[None]:
        return Shown(self._builder.agent_startup(tools_registered=list(run.tools)), lambda _: None)

    def input(self, event: Input, index: int, place: int) -> Shown[Input]:
        """The entry at `place` of the message at `index`."""
        entries = entries_of(event.messages[index])
        entry = entries[place]
        role = entry["role"] if entry["role"] in ("user", "system") else "external"

        def read(target: Any) -> Input:
            entry["content"] = member(target, "content", str, default="")
            if (wanted_role := member(target, "role", str, default=role)) != role:
                entry["role"] = "user" if wanted_role == "external" else wanted_role
            messages = list(event.messages)
            messages[index] = rewritten(messages[index], entries)
            return Input(messages)

        context = self._builder.input(content=entry["content"], role=role)
        return Shown(self._with_side_texts(context, event.messages[index]), read)

    def textless_input(self, event: Input) -> Shown[Input]:
        return Shown(
            self._with_side_texts(self._builder.input(content=""), *event.messages),
            lambda target: event.with_message(member(target, "content", str, default="")),
        )

    def model_call(self, call: ModelCall) -> Shown[ModelCall]:
        messages = list(call.messages)
        if call.instructions:
            messages.insert(0, Message("system", call.instructions, source=_INSTRUCTIONS))

        def read(target: Any) -> ModelCall:
            wanted = read_messages(messages, target)
            return replace(
                call,
                instructions="\n".join(m.text for m in wanted if m.source is _INSTRUCTIONS),
                messages=[message for message in wanted if message.source is not _INSTRUCTIONS],
            )

        self._model = call.model or "unknown"
        context = self._builder.pre_model_call(
            model_id=self._model,
            messages=[entry for message in messages for entry in entries_of(message)],
            tools=[
                {"name": t.name, "description": t.description, "schema": to_json(t.parameters)}
                for t in call.tools
            ],
        )
        return Shown(context, read)

    def reply(self, result: ModelResult) -> Shown[ModelResult]:
        finish_reason = result.finish_reason or ("tool_calls" if result.tool_calls else "stop")

        def read(target: Any) -> ModelResult:
            return replace(
                result,
                text=member(target, "content", str, default=""),
                tool_calls=read_calls(result.tool_calls, target),
                finish_reason=member(target, "finish_reason", str, default=finish_reason),
            )

        context = self._builder.post_model_call(
            model_id=result.call.model or result.model or "unknown",
            content=result.text or (None if result.tool_calls else ""),
            tool_calls=show_calls(result.tool_calls),
            finish_reason=finish_reason,
        )
        if usage := result.usage:
            tokens = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
            context["usage"] = tokens
        return Shown(self._with_side_texts(context, result), read)

    def reply_so_far(self, text: str) -> AgentContext:
        return self._builder.post_model_call(
            model_id=self._model, content=text, tool_calls=[], finish_reason="incremental"
        )

    def tool_call(self, call: ToolCall, call_id: str) -> Shown[ToolCall]:
        return Shown(
            self._builder.pre_tool_call(call_id=call_id, name=call.name, args=to_json(call.args)),
            lambda target: replace(call, args=merged(call.args, shaped(target, dict, "args"))),
        )

    def tool_result(self, result: ToolResult, call_id: str) -> Shown[ToolResult]:
        call, failed = result.call, result.error is not None
        context = self._builder.post_tool_call(
            call_id=call_id,
            name=call.name,
            args=to_json(call.args),
            value=str(result.error) if failed and result.value is None else to_json(result.value),
            is_error=failed,
        )
        return Shown(
            self._with_side_texts(context, result),
            lambda target: replace(result, value=merged(result.value, target)),
        )

    def output(self, event: Output) -> Shown[Output]:
        return Shown(
            self._with_side_texts(self._builder.output(content=event.text), event),
            lambda target: replace(event, text=member(target, "content", str, default="")),
        )

    def shutdown(self, outcome: Outcome) -> AgentContext:
        return self._builder.agent_shutdown(reason=_SHUTDOWN_REASONS.get(outcome, "error"))

    def _with_side_texts(self, context: AgentContext, *contents: object) -> AgentContext:
        """Add the texts that the target has no field for, so that an interceptor can deny them."""
        about = dict(context["extensions"]["guardbus"])
        for content in contents:
            for name, texts in side_texts(content).items():
                about[name] = [*about.get(name, ()), *texts]
        context["extensions"] = {"guardbus": about}
        return context


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex}"
