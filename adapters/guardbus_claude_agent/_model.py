"""One model call that has reached the gateway."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import uuid4

from guardbus import ConfigError, Denied, GuardFailed, ModelCall, ModelResult, Tool, diagnose
from guardbus.adapter import read_usage, request_changes

from ._codec import Json, MessageCodec, blocks_of, text_block
from ._context import Conversation, RunContext
from ._history import joined, last_reply, split, with_memory
from ._provider import Provider, ProviderError, error_body, final_error
from ._stream import Relay

#: How the id of a stopped run's last reply begins.
STOPPED = "msg_guardbus_"

# Claude Code opens the system prompt with these, and the provider expects them there.
_PREAMBLES = ("x-anthropic-billing-header:", "You are a Claude agent, ", "You are Claude Code, ")
# A request has this in place of the tools that the model has yet to load with ToolSearch.
_PLACEHOLDER = "DeferredToolPlaceholder"
_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


def own_reply(content: list[Json], model: str) -> Json:
    return {
        "id": f"msg_{uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


async def reply_to(
    conversation: Conversation, body: Json, headers: Mapping[str, str], provider: Provider
) -> Json:
    """Return the checked reply, or raise an error that Claude Code reads as the provider's."""
    run = await conversation.run_of(headers.get("x-claude-code-agent-id"))
    if aside := headers.get("x-claude-code-request-class") in ("auxiliary", "compaction"):
        run = run.child(conversation.options)
    request, reply = _Request(conversation, run, body, provider, aside=aside), None
    if run.final is not None:
        raise run.final
    run.error = None
    try:
        if not (run.turn.stop or (run.parent and run.parent.turn.stop)):
            with suppress(Denied, GuardFailed, ConfigError):
                reply = await run.attend(request.checked_reply())
    finally:
        if aside:
            await run.end(run.error)
    if reply is not None:
        conversation.replies.add(reply["id"])
        return reply
    if run.error is not None and run.turn.stop is None:
        raise request.failure(run.error)
    if aside:  # a refusal must not pass for a summary, or for a web page
        raise final_error(run.turn.last_words)
    stopped = own_reply(last_reply(run.turn.closing()), body["model"])
    return stopped | {"id": STOPPED + uuid4().hex, "usage": request.raw.get("usage", {})}


class _Request:
    def __init__(
        self,
        conversation: Conversation,
        run: RunContext,
        body: Json,
        provider: Provider,
        *,
        aside: bool,
    ) -> None:
        self._conversation, self._run, self._body = conversation, run, body
        self._provider, self._aside = provider, aside
        shown = conversation.streamed and run.parent is None
        self._relay = Relay(conversation, run.turn) if shown else None
        #: The provider's last reply.
        self.raw = own_reply([], body["model"])

    async def checked_reply(self) -> Json | None:
        """None if the provider failed, with the reason in the run's `error`."""
        conversation, run, body, relay = self._conversation, self._run, self._body, self._relay
        asked = MessageCodec(conversation.names, request=True)
        replies = MessageCodec(conversation.names)
        items = await with_memory(run, split(body["messages"], conversation.replaced), asked)
        # Claude Code sorts them by name. Guards get them as the application declared them.
        places = {name: place for place, name in enumerate(conversation.names)}
        offered = sorted(body.get("tools", []), key=lambda tool: places.get(tool["name"], -1))
        placeholders = [tool for tool in offered if tool["name"] == _PLACEHOLDER]
        offered = [tool for tool in offered if tool["name"] != _PLACEHOLDER]
        tools = [self._read_tool(tool) for tool in offered]
        listed = await asyncio.shield(run.listed) if placeholders and not run.parent else []
        deferred = [tool for tool in listed if tool not in tools]
        # WebSearch uses a hosted tool in an auxiliary request, but is itself checked as a tool.
        hosted = [t["name"] for t in offered if "input_schema" not in t and not self._aside]
        conversation.require_tools(run, tools + deferred, hosted)
        system = blocks_of(body.get("system"))
        preamble = [block for block in system[:2] if _is_preamble(block["text"])]
        instructions = [block for block in system if block not in preamble]
        view = asked.view(items)
        call = ModelCall(
            view,
            instructions="\n".join(block["text"] for block in instructions),
            tools=tools,
            model=body["model"],
            max_tokens=body.get("max_tokens"),
        )

        async def invoke(checked: ModelCall) -> ModelResult:
            sent = body | (changes := request_changes(call, checked, offered, _described))
            if changes.get("tools"):
                sent["tools"] = [*changes["tools"], *placeholders]
            if (text := sent.pop("instructions", None)) is not None:
                last = instructions[-1] if instructions else {}  # it has the mark for the cache
                sent["system"] = preamble + [last | text_block(text)] * bool(text)
            sent["messages"] = joined(asked.restore(view, checked.messages))
            raw = self.raw = await self._provider.ask(_fitted(sent), relay.hear if relay else None)
            return replies.read_reply(
                checked,
                [_said(raw)],
                read_usage([raw]),
                model=raw.get("model"),
                finish_reason=_FINISH_REASONS.get(raw.get("stop_reason", ""), "stop"),
                source=raw,
            )

        try:
            result = await run.turn.model(call, invoke, relay.release if relay else None)
            if result.error is not None:
                run.error = result.error
                return None
            reply = self._written(replies, result)
            if relay:
                relay.finish(reply)
            return reply
        finally:
            if relay:
                relay.abort()

    def failure(self, error: Exception) -> ProviderError:
        """`error` for Claude Code, which tries again unless it is told not to."""
        text, found = f"The model call failed with {type(error).__name__}.", diagnose(error)
        if isinstance(error, ProviderError) and error.status_code >= 400:
            return error
        shown = self._relay and self._relay.release.begun
        if shown or isinstance(error, TimeoutError) or not found.transient:
            final = self._run.final = final_error(text)
            return final
        body = error.body if isinstance(error, ProviderError) else error_body(text)
        return ProviderError(found.status or 502, body, {})

    def _read_tool(self, tool: Json) -> Tool:
        name: str = self._conversation.names.get(tool["name"]) or tool["name"]
        return Tool(name, tool.get("description", ""), tool.get("input_schema", {}))

    def _written(self, codec: MessageCodec, result: ModelResult) -> Json:
        written = codec.write_reply(said := [_said(self.raw)], result)
        reply: Json = {**self.raw, "content": [], "stop_details": None}
        reply |= written[0] if written else {}
        if calls := {b["id"]: b["input"] for b in reply["content"] if b["type"] == "tool_use"}:
            self._conversation.arguments |= {} if written is said else calls
            return reply | {"stop_reason": "tool_use"}
        return reply | {"stop_reason": "end_turn"} if reply["stop_reason"] == "tool_use" else reply


def _is_preamble(text: str) -> bool:
    return text.startswith(_PREAMBLES) and "\n" not in text


def _said(reply: Json) -> Json:
    return {key: reply[key] for key in ("role", "content", "stop_details") if key in reply}


def _described(tool: Json, description: str, schema: dict[str, Any]) -> Json | None:
    changes = {"description": description, "input_schema": schema}
    return tool | changes if "input_schema" in tool else None


def _fitted(body: Json) -> Json:
    """The provider refuses a budget for thinking that a guard's `max_tokens` leaves no room for."""
    thinking, room = body.get("thinking") or {}, body.get("max_tokens", 0) - 1
    if thinking.get("budget_tokens", room) <= room:
        return body
    if room >= 1024:  # the least that it takes
        return body | {"thinking": thinking | {"budget_tokens": room}}
    return {key: body[key] for key in body if key not in ("thinking", "context_management")}
