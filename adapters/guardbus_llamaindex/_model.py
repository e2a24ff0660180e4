"""One model call: the request as an event, and the checked reply as the framework's."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import Any

from llama_index.core.agent.workflow import BaseWorkflowAgent
from llama_index.core.llms import ChatMessage, ChatResponse, LLMMetadata
from llama_index.core.tools import BaseTool, ToolSelection

from guardbus import ConfigError, Denied, GuardFailed, ModelCall, ModelResult, ToolCall
from guardbus.adapter import identical, request_changes, thaw, with_fields

from ._codec import MESSAGES, calls_in, read_call, write_call
from ._context import RunContext, Stopped
from ._stream import Relay
from ._tools import describing, read_tool
from ._usage import asking_for_usage, destination, field, finish_reason, settings_of, usage_of

_HOSTED = ("built_in_tools", "built_in_tool", "tools", "mcp_servers", "web_search_options")
_KEPT = (
    "track_previous_responses",
    "previous_response_id",
    "_previous_response_id",
    "conversation",
)
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class GuardedLLM:
    """Stands in for an agent's LLM during one step, with the methods that agents call."""

    gated = True

    def __init__(self, run: RunContext, agent: BaseWorkflowAgent, llm: Any) -> None:
        self._run, self._agent, self._llm = run, agent, llm
        self._final: ChatResponse | None = None
        self._output_cls: type | None = None

    @property
    def metadata(self) -> LLMMetadata:
        return self._agent.llm.metadata

    def as_structured_llm(self, output_cls: type) -> GuardedLLM:
        typed = copy.copy(self)
        vars(typed)["_output_cls"] = output_cls
        return typed

    async def achat(self, messages: Sequence[ChatMessage], **more: Any) -> ChatResponse:
        return await self._reply(messages, more)

    async def astream_chat(
        self, messages: Sequence[ChatMessage], **more: Any
    ) -> AsyncGenerator[ChatResponse]:
        async def produce(show: Callable[[ChatResponse], None]) -> None:
            relay = Relay(self._run.turn, show, gated=self.gated)
            self._final = relay.last(await self._reply(messages, more, relay))
            show(self._final)

        return self._run.turn.stream(produce)

    async def achat_with_tools(self, chat_history: Any, **more: Any) -> ChatResponse:
        return await self.achat(chat_history, **more)

    async def astream_chat_with_tools(self, chat_history: Any, **more: Any) -> Any:
        return await self.astream_chat(chat_history, **more)

    def get_tool_calls_from_response(self, response: object, **_: Any) -> list[ToolSelection]:
        calls = self._run.calls if response is self._final else []
        return [
            ToolSelection(tool_id=call.id, tool_name=call.name, tool_kwargs=thaw(call.args))
            for call in calls
        ]

    def read_request(
        self, messages: Sequence[ChatMessage], more: Mapping[str, Any]
    ) -> tuple[str, Sequence[ChatMessage], Sequence[BaseTool]]:
        """The instructions, the conversation and the tools."""
        prompt = self._agent.system_prompt or ""
        if prompt and messages and (messages[0].role, messages[0].content) == ("system", prompt):
            return prompt, messages[1:], more.get("tools", ())
        return "", messages, more.get("tools", ())

    def write_request(
        self, instructions: str, messages: Sequence[ChatMessage], tools: Sequence[BaseTool]
    ) -> list[ChatMessage]:
        return [*[ChatMessage(role="system", content=instructions)] * bool(instructions), *messages]

    def read_reply(self, response: ChatResponse, more: Mapping[str, Any]) -> ChatMessage:
        """The reply with its calls as blocks. Some clients keep them in a place of their own."""
        message = response.message
        if "tools" not in more or calls_in(message):
            return message
        found = self._llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)
        calls = [ToolCall(each.tool_name, each.tool_kwargs, each.tool_id) for each in found or ()]
        blocks = [*message.blocks, *(write_call(None, call) for call in calls)]
        return with_fields(message, blocks=blocks) if calls else message

    def write_reply(self, raw: ChatMessage, read: ChatMessage, new: ChatMessage) -> ChatMessage:
        """The message to store. `new` is what the guards made of `read`, which came from `raw`."""
        if read is raw or new is read:
            return raw if new is read else new
        if not identical(*([*map(read_call, calls_in(each))] for each in (read, new))):
            why = f"{type(self._llm).__name__} keeps tool calls in a form of its own"
            raise self._run.turn.unapplied(why, "after_model", "around_model")
        own = {key: value for key, value in raw.additional_kwargs.items() if key == "tool_calls"}
        blocks = [block for block in new.blocks if block not in calls_in(new)]
        return with_fields(new, blocks=blocks, additional_kwargs={**new.additional_kwargs, **own})

    async def _reply(
        self, sent: Sequence[ChatMessage], more: Mapping[str, Any], relay: Relay | None = None
    ) -> ChatResponse:
        run, turn, llm = self._run, self._run.turn, self._llm
        instructions, messages, tools = self.read_request(sent, more)
        view, settings = run.memory.codec.view(messages), {**vars(llm), **settings_of(llm)}
        call = ModelCall(
            view,
            instructions=instructions,
            tools=[read_tool(tool) for tool in tools],
            model=settings.get("model") or self.metadata.model_name,
            max_tokens=next(filter(None, map(settings.get, _LIMITS[::-1])), None),
            **destination(llm),
        )
        raw = ChatResponse(message=ChatMessage(role="assistant"))
        read = raw.message

        async def invoke(checked: ModelCall) -> ModelResult:
            nonlocal raw, read
            changes = request_changes(call, checked, tools, describing)
            request, keywords = list(sent), dict(more)
            if checked.messages is not view or changes.keys() & {"instructions", "tools"}:
                offered = changes.get("tools", tools)
                restored = MESSAGES.restore(view, checked.messages)
                request = self.write_request(checked.instructions, restored, offered)
                keywords.update({"tools": offered} if "tools" in more else {})
            client = self._client(changes)
            await run.memory.save()
            raw, billed = await self._send(client, request, keywords, relay)
            read = self.read_reply(raw, more)
            return MESSAGES.read_reply(
                checked,
                [read],
                usage_of(billed),
                model=field(billed[-1].raw, "model"),
                finish_reason=finish_reason(billed) or ("tool_calls" if calls_in(read) else "stop"),
                source=raw,
            )

        try:
            self._require_reach(settings)
            result = await turn.model(call, invoke, relay.release if relay else None)
            if result.error is None:
                [new] = MESSAGES.write_reply([read], result)
                if relay and relay.release.begun and not self.gated and new is not read:
                    raise turn.unapplied("the reply has been streamed already", "around_model")
                message = self.write_reply(raw.message, read, new)
        except Denied:
            raise Stopped from None
        except (GuardFailed, ConfigError) as failure:
            turn.fail(failure)
            raise Stopped from None
        if result.error is not None:
            raise result.error
        await run.memory.save()
        run.calls = [read_call(block) for block in calls_in(new)]
        # The provider's own object is a second copy of the reply, and no guard has seen it.
        source = {"usage": field(raw.raw, "usage")} if turn.judges_replies else raw.raw
        self._final = ChatResponse(message=message, raw=source)
        return self._final

    async def _send(
        self, llm: Any, messages: list[ChatMessage], more: dict[str, Any], relay: Relay | None
    ) -> tuple[ChatResponse, list[ChatResponse]]:
        """The reply, and the responses that say what it cost."""
        if self._output_cls is not None:
            return await _typed_reply(llm, self._output_cls, messages)
        suffix, keywords = "", {"messages": messages, **more}
        if "tools" in more:
            suffix, keywords = "_with_tools", {"chat_history": messages, **more}
        if relay is None:
            response = await getattr(llm, f"achat{suffix}")(**keywords)
            return response, [response]
        if self._run.turn.meters_replies:
            keywords.update(asking_for_usage(llm))
        chunks = await relay.read(await getattr(llm, f"astream_chat{suffix}")(**keywords))
        chunks = chunks or [ChatResponse(message=ChatMessage(role="assistant"))]
        return chunks[-1], chunks

    def _client(self, changes: Mapping[str, Any]) -> Any:
        """The LLM, or a copy of it with the model and the limit that a guard asked for."""
        llm = self._llm
        for name, fields in (("model", ["model"]), ("max_tokens", _LIMITS)):
            if name in changes:
                own, extra = (
                    {f: changes[name] for f in fields if f in known}
                    for known in (vars(llm), settings_of(llm))
                )
                if not (own or extra):
                    why = f"{type(llm).__name__} has no {name} to change"
                    raise self._run.turn.unapplied(why, "before_model", "around_model")
                own.update({"additional_kwargs": {**settings_of(llm), **extra}} if extra else {})
                llm = with_fields(llm, **own)
        return llm

    def _require_reach(self, settings: Mapping[str, Any]) -> None:
        kept = [name for name in _KEPT if settings.get(name) or getattr(self._llm, name, None)]
        if kept and not self._run.options.service_history:
            raise ConfigError(
                f"With {kept[0].lstrip('_')} the provider keeps the conversation, out of the "
                "guards' reach. Leave it out, or accept that with service_history=True."
            )
        hosted = [name for name in _HOSTED if settings.get(name) not in (None, [])]
        self._run.turn.require_tools(None, hosted=hosted)


async def _typed_reply(
    llm: Any, output_cls: type, messages: list[ChatMessage]
) -> tuple[ChatResponse, list[ChatResponse]]:
    """A structured LLM drops the response that has the usage, so that is caught on its way."""
    responses: list[ChatResponse] = []

    async def achat(*given: Any, **named: Any) -> ChatResponse:
        responses.append(await llm.achat(*given, **named))
        return responses[-1]

    recording = copy.copy(llm)
    vars(recording)["achat"] = achat
    response = await recording.as_structured_llm(output_cls).achat(messages=messages)
    return response, responses or [ChatResponse(message=response.message)]
