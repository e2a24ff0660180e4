"""One tool call of a graph."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt.tool_node import ToolCallRequest
from pydantic import BaseModel

from guardbus import (
    Approval,
    ConfigError,
    Denied,
    Deny,
    Fail,
    GuardFailed,
    Output,
    ToolCall,
    ToolResult,
)
from guardbus.adapter import WITHHELD, Arguments, NotStarted, as_text, serialised_returns

from ._callbacks import NodeCallbacks
from ._context import RunContext
from ._denial import mark
from ._results import ResultCodec, Returned, error_message, text_only
from ._tool_callbacks import ToolEvents, ToolRecorder

Handler = Callable[[ToolCallRequest], Awaitable[Returned]]

# A guard on any of these may object to a tool's result, or to what a model says inside the tool.
_JUDGING = ("after_tool", "around_tool", "after_model", "on_output")
_FAILED = Deny("tool_failed", "The tool failed.")
_REFUSALS = (Denied, GuardFailed, ConfigError)


class GuardedToolCall:
    def __init__(
        self, run: RunContext, callbacks: NodeCallbacks, request: ToolCallRequest, handler: Handler
    ) -> None:
        self._run = run
        self._request = request
        self._handler = handler
        self._events = ToolEvents(callbacks, request, held=bool(run.turn.guards_on(*_JUDGING)))
        self._codec = ResultCodec(request.tool_call["id"] or "", _messages_of(request.state))
        self._returned: Returned = None  # by the last attempt
        self._raw: ToolResult | None = None
        raw, metadata = request.tool_call, request.tool and request.tool.metadata
        delegates = bool(metadata and metadata.get("delegates"))
        self._arguments = Arguments(raw["args"], _schema_of(request.tool))
        #: The call as the model made it, and as the checks get it.
        self.sent = self.call = ToolCall(
            raw["name"], self._arguments.args, raw["id"] or "", delegates=delegates
        )

    def start_from(self, args: Mapping[str, Any]) -> None:
        """Replace the model's arguments with an approver's."""
        self.call = replace(self.sent, args=args)

    def accepts(self, args: Mapping[str, Any]) -> bool:
        return self._arguments.accepts(replace(self.sent, args=args))

    async def run(self, resumed: tuple[str, Approval] | None, *, may_answer: bool) -> Returned:
        """Make the call, or raise `Paused`. With `may_answer`, `return_direct` ends the run."""
        try:
            result = await self._run.turn.tool(
                self.call,
                self._attempt,
                blocking=self._run.sync or _runs_in_a_thread(self._request.tool),
                accepts=self._arguments.accepts,
                resumed=resumed,
            )
            if may_answer and self._is_the_answer():
                result = await self._checked_as_output(result)
            returned = self._written(result)
        except BaseException as error:
            await self._events.fail(error)
            raise
        await self._events.end(returned)
        return returned

    async def _attempt(self, call: ToolCall) -> ToolResult:
        request, self._returned = self._request, None
        args = self._arguments.restore(call.args)
        request = request.override(tool_call={**request.tool_call, "args": dict(args)})
        with serialised_returns() as noted:
            recorder = ToolRecorder(args, noted)
            await self._events.begin(recorder)
            returned = await self._handler(request)
        error = recorder.error if isinstance(recorder.error, Exception) else None
        if isinstance(error, (Fail, *_REFUSALS)):
            raise error  # the node may have turned it into text
        self._returned, self._codec.answer = returned, None
        if isinstance(returned, ToolMessage) and not self._run.turn.reads_results:
            returned = text_only(returned)
        result = self._raw = self._codec.read_result(call, [returned])
        if not self._failed():
            return result
        failure = ToolException(self._codec.answer.text)
        if request.tool is None or not self._arguments.fits(call.args):
            raise NotStarted(failure)
        return replace(result, error=error or failure)

    def _failed(self) -> bool:
        return getattr(self._codec.answer, "status", None) == "error"

    def _written(self, result: ToolResult) -> Returned:
        call, error, turn = self.call, result.error, self._run.turn
        is_own = self._returned is not None and not isinstance(error, _REFUSALS)
        if error is not None and result.value is None:
            if is_own:
                return error_message(call.name, call.id, str(error))
            if turn.stop is None:
                raise error  # as LangChain does, unless other middleware handles it
            result = replace(result, value=_FAILED.to_dict())  # raising would hide the stop
        elif is_own and (error is not None) == self._failed():
            if not turn.reads_results or _is_unchanged(result, self._raw):
                return self._returned
            try:
                return turn.write_result([self._returned], result, self._codec)[0]
            except Denied as denied:
                return error_message(call.name, call.id, denied.verdict)
        return ToolMessage(
            as_text(result),
            name=call.name,
            tool_call_id=call.id,
            status="error" if error else "success",
            response_metadata=mark(turn) if turn.run.denial else {},
        )

    def _is_the_answer(self) -> bool:
        tool = self._request.tool
        if tool is None or not tool.return_direct:
            return False
        looping = {each.name for each in self._request.runtime.tools if not each.return_direct}
        messages = reversed(_messages_of(self._request.state))
        calls = next((each.tool_calls for each in messages if isinstance(each, AIMessage)), [])
        return not any(call["name"] in looping for call in calls)

    async def _checked_as_output(self, result: ToolResult) -> ToolResult:
        run = self._run
        if isinstance(result.error, _REFUSALS) or result.value is None:
            return result
        value = result.value
        text = "\n".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
        with run.stopping():
            # The caller gets the whole message, and `Output` has one field for its other strings.
            count = len(result.extras)
            output = Output(text, extras=(*result.extras, *result.references), media=result.media)
            checked = await run.turn.check(output)
            value = value if checked.text == text else checked.text
            if len(checked.extras) != len(output.extras):
                return replace(result, value=value, extras=())
            extras, references = checked.extras[:count], checked.extras[count:]
            return replace(result, value=value, extras=extras, references=references)
        return ToolResult(result.call, WITHHELD.to_dict(), run.turn.stop)


def _is_unchanged(result: ToolResult, raw: ToolResult | None) -> bool:
    fields = ("value", "extras", "references")
    return all(getattr(result, name) is getattr(raw, name, None) for name in fields)


def _schema_of(tool: BaseTool | None) -> Any:
    schema: Any = tool.tool_call_schema if tool and tool.args_schema else None
    return schema if isinstance(schema, dict) or issubclass(schema or object, BaseModel) else None


def _runs_in_a_thread(tool: BaseTool | None) -> bool:
    """A subclass does not show whether it is async, so it is taken to block."""
    return getattr(tool, "coroutine", None) is None


def _messages_of(state: Any) -> list[Any]:
    if isinstance(state, list):
        return state
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", [])
    return found or []
