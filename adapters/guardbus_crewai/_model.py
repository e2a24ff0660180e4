"""One model call: the request as an event, and the checked reply as CrewAI's."""

from __future__ import annotations

import asyncio
import copy
from itertools import takewhile
from typing import Any

from crewai import BaseLLM
from crewai.llms.base_llm import call_stop_override, call_stream_override
from crewai.llms.context_window import summarize_messages
from crewai.utilities.agent_utils import is_tool_call_list
from pydantic import BaseModel, Field, ValidationError

from guardbus import ConfigError, GuardFailed, ModelCall, ModelResult, Tool
from guardbus.adapter import Release, in_thread, request_changes, with_fields

from ._codec import MESSAGES, Item, read_call
from ._context import Aborted, RunContext, TaskContext, calling
from ._stream import Listener, show
from ._usage import read_usage

_FINISH_REASONS = {"max_tokens": "length", "length": "length", "content_filter": "content_filter"}


class GuardedLLM(BaseLLM):
    """Wraps the LLM `inner`. A call outside any `task`, such as a summary, is a child run."""

    inner: Any = Field(exclude=True, repr=False)
    run: Any = Field(exclude=True, repr=False)
    task: Any = Field(default=None, exclude=True, repr=False)

    def call(
        self,
        messages: Any,
        tools: Any = None,
        callbacks: Any = None,
        available_functions: Any = None,
        from_task: Any = None,
        from_agent: Any = None,
        response_model: Any = None,
    ) -> Any:
        run, task = self.context(), self.task
        if available_functions or (tools and not task):
            refusal = "This agent's tools would run outside a task of its crew, past the guards."
            raise Aborted(run.turn.fail(ConfigError(f"{refusal} Give it a task instead.")))
        sent = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        origin = {"from_task": from_task, "from_agent": from_agent}
        extra = {"callbacks": callbacks, "response_model": response_model, **origin}
        request = _Request(self, list(sent), tools or [], extra)
        answer = run.wait(request.make, task) if task else run.wait(request.make_alone, run)
        if request.error is not None:
            raise request.error
        if request.release:
            [rest] = request.release.remainder([request.text])
            calls = answer if isinstance(answer, list) else ()
            show(self, rest, calls, call_id=request.call_id, **origin)
        return self.cut(answer) if isinstance(answer, str) else answer

    async def acall(self, *positional: Any, **named: Any) -> Any:
        return await asyncio.to_thread(self.call, *positional, **named)

    def context(self) -> RunContext:
        if not isinstance(self.run, RunContext):
            raise ConfigError("An agent of a guarded crew runs only through the crew's kickoff.")
        return self.run

    def cut(self, text: str) -> str:
        """`text` up to the first stop word."""
        stops = [at for word in self.stop_sequences if (at := text.find(word)) >= 0]
        return text[: min(stops)].strip() if stops else text

    def summarize_messages(self, messages: Any, callbacks: Any, verbose: bool = True) -> None:
        summarize_messages(with_fields(self, task=None), messages, callbacks, verbose)

    def get_input_tokens_count(self, messages: Any, *unused: Any, **more: Any) -> int:
        """An estimate, since some providers count by sending the unchecked messages."""
        if isinstance(messages, str):
            return len(messages) // 4
        return sum(len(str(message.get("content") or "")) for message in messages) // 4

    def supports_function_calling(self) -> bool:
        return bool(getattr(self.inner, "supports_function_calling", bool)())

    def supports_stop_words(self) -> Any:
        return self.inner.supports_stop_words()

    def supports_multimodal(self) -> Any:
        return self.inner.supports_multimodal()

    def get_context_window_size(self) -> Any:
        return self.inner.get_context_window_size()

    def get_token_usage_summary(self) -> Any:
        return self.inner.get_token_usage_summary()


class _Request:
    def __init__(self, llm: GuardedLLM, messages: list[Item], tools: list[Item], extra: Item):
        self._llm, self._tools, self._extra = llm, tools, extra
        self._system = list(takewhile(_is_instruction, messages))
        self._messages = messages[len(self._system) :]
        self.release: Release | None = None
        self.error: Exception | None = None
        self.text = self.call_id = ""

    async def make_alone(self, run: RunContext) -> Any:
        caller = calling.get()
        child = run.child(caller.turn if caller and caller.run is run else run.turn)
        try:
            self._messages = await run.start_child(child, self._messages)
            self._messages[:0] = await child.check_memory([], MESSAGES)
            answer = await self.make(TaskContext(run, child))
        except BaseException as error:
            await run.end_child(child, error, None)
            raise
        await run.end_child(child, self.error, None)
        return answer

    async def make(self, task: TaskContext) -> Any:
        """The checked answer. The provider's failure is left in `error`."""
        turn, inner, view = task.turn, self._llm.inner, MESSAGES.view(self._messages)
        call = ModelCall(
            view,
            instructions="\n".join(message["content"] for message in self._system),
            tools=[_read_tool(tool) for tool in self._tools],
            model=inner.model,
            max_tokens=_max_tokens(inner),
        )
        self.release = turn.release() if self._llm.stream else None
        answer: Any = None
        raw: Item = {"role": "assistant", "content": ""}

        async def invoke(checked: ModelCall) -> ModelResult:
            nonlocal answer, raw
            changes = request_changes(call, checked, self._tools, _described)
            messages = MESSAGES.restore(view, checked.messages)
            listener = Listener(task, self.release, gated=not self._extra["response_model"])
            answer = None
            try:
                answer = await in_thread(self._send)(listener, messages, changes)
            except Exception:
                if turn.stop is None:
                    raise
            finally:
                listener.over, self.call_id = True, listener.call_id
            if turn.stop is not None and answer is None:  # a gate has failed
                raise turn.stop
            raw = self._read(answer, "".join(listener.chunks))
            reasons = [(event.finish_reason or "").lower() for event in listener.completions]
            usual = "tool_calls" if "tool_calls" in raw else "stop"
            return MESSAGES.read_reply(
                checked,
                [raw],
                read_usage(event.usage for event in listener.completions),
                model=checked.model,
                finish_reason=_FINISH_REASONS.get("".join(reasons[-1:]), usual),
            )

        try:
            result = await turn.model(call, invoke, self.release)
            if result.error is not None:
                self.error = result.error
                return None
            [reply] = MESSAGES.write_reply([raw], result)
        except GuardFailed as failure:
            raise turn.fail(failure) from None
        self.text = reply["content"]
        task.open_calls = [read_call(item) for item in reply.get("tool_calls", ())]
        if task.open_calls:
            return reply["tool_calls"]
        if not isinstance(answer, BaseModel):
            return self.text
        try:
            return answer if reply is raw else answer.model_validate_json(self.text, by_name=True)
        except ValidationError:
            why = f"it does not fit {type(answer).__name__}"
        raise turn.unapplied(why, "after_model", "on_output", "around_model")

    def _send(self, listener: Listener, messages: list[Item], changes: Item) -> Any:
        llm, system = self._llm.inner, self._system
        if "instructions" in changes:
            text = changes["instructions"]
            system = [{**(system or [{}])[0], "role": "system", "content": text}] if text else []
        if changes.keys() & {"model", "max_tokens"}:
            llm = copy.copy(llm)
            llm.model = changes.get("model", llm.model)
            setattr(llm, _limit_name(llm), changes.get("max_tokens", _max_tokens(llm)))
        with (
            call_stop_override(llm, self._llm.stop_sequences),
            call_stream_override(llm, bool(self._llm.stream)),
            listener.listening(),
        ):
            tools = changes.get("tools", self._tools)
            return llm.call(system + messages, tools=tools or None, **self._extra)

    def _read(self, answer: Any, streamed: str) -> Item:
        """A provider returns calls without the text beside them, and text cut at a stop word."""
        if isinstance(answer, list) and is_tool_call_list(answer):
            return {"role": "assistant", "content": streamed, "tool_calls": answer}
        text = answer.model_dump_json() if isinstance(answer, BaseModel) else str(answer or "")
        return {
            "role": "assistant",
            "content": streamed if self._llm.cut(streamed) == text else text,
        }


def _is_instruction(message: Item) -> bool:
    return message["role"] == "system" and isinstance(message["content"], str)


def _limit_name(llm: BaseLLM) -> str:
    names = ("max_completion_tokens", "max_output_tokens")
    return next((name for name in names if getattr(llm, name, None)), "max_tokens")


def _max_tokens(llm: BaseLLM) -> int | None:
    return int(getattr(llm, _limit_name(llm)) or 0) or None


def _read_tool(tool: Item) -> Tool:
    function = tool["function"]
    return Tool(function["name"], function["description"], function["parameters"])


def _described(tool: Item, description: str, schema: Item) -> Item:
    return {
        **tool,
        "function": {**tool["function"], "description": description, "parameters": schema},
    }
