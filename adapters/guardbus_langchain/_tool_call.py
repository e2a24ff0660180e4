"""One tool call of a graph."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt.tool_node import ToolCallRequest
from pydantic import BaseModel

from guardbus import Approval, ConfigError, Denied, Fail, GuardFailed, Output, ToolCall, ToolResult
from guardbus.adapter import WITHHELD, DeclaredArguments, NotStarted, serialised_returns, thaw

from ._callbacks import Audience
from ._denial import mark
from ._run import GraphRun
from ._tool_events import ToolEvents, Witness
from ._tool_result import Returned, ToolOutput, as_text, error_message

Handler = Callable[[ToolCallRequest], Awaitable[Returned]]

# A guard on any of these may object to a tool's result, or to what a model says inside the tool.
_JUDGING = ("after_tool", "around_tool", "after_model", "on_output")
_FAILED = {"error": {"code": "tool_failed", "message": "The tool failed."}}


class GuardedToolCall:
    def __init__(
        self, run: GraphRun, audience: Audience, request: ToolCallRequest, handler: Handler
    ) -> None:
        self._run = run
        self._request = request
        self._handler = handler
        self._events = ToolEvents(audience, request, held=bool(run.turn.guards_on(*_JUDGING)))
        self._output: ToolOutput | None = None  # of the last attempt
        raw, metadata = request.tool_call, request.tool and request.tool.metadata
        delegates = bool(metadata and metadata.get("delegates"))
        self._arguments = DeclaredArguments(raw["args"], self._parsed)
        self._call = ToolCall(
            raw["name"], self._arguments.args, raw["id"] or "", delegates=delegates
        )

    async def run(self, resumed: tuple[str, Approval] | None, *, may_answer: bool) -> Returned:
        """Raises `Paused`. `may_answer` says that a `return_direct` tool ends the run."""
        try:
            result = await self._run.turn.tool(
                self._call,
                self._attempt,
                blocking=self._run.sync or _runs_in_a_thread(self._request.tool),
                accepts=self._accepts,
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
        request, self._output = self._request, None
        args = self._arguments.restore(call.args)
        request = request.override(tool_call={**request.tool_call, "args": dict(args)})
        with serialised_returns() as noted:
            witness = Witness(args, noted)
            await self._events.begin(witness)
            returned = await self._handler(request)
        error = witness.error if isinstance(witness.error, Exception) else None
        if isinstance(error, (Fail, Denied, GuardFailed, ConfigError)):
            raise error  # the node may have turned it into text
        output = self._output = ToolOutput(returned, call, _messages_of(request.state))
        if output.answer is None or output.answer.status != "error":
            return output.result(None)
        if request.tool is None or not self._fits(call.args):
            raise NotStarted(ToolException(output.answer.text))
        return output.result(error or ToolException(output.answer.text))

    def _written(self, result: ToolResult) -> Returned:
        call, error, output = self._call, result.error, self._output
        if isinstance(error, (Denied, GuardFailed, ConfigError)):
            self._run.refused.add(call.id)
            output = None
        elif error is not None and result.value is None:
            if output is not None:
                return error_message(call.name, call.id, str(error))
            if self._run.turn.stop is None:
                raise error  # as LangChain does, unless other middleware handles it
            result = replace(result, value=_FAILED)  # the stop is what the caller must hear
        if output is not None and (error is None) == (not _failed(output)):
            return output.written(result)
        text, status = as_text(thaw(result.value)), "error" if error else "success"
        metadata = mark(self._run.turn) if self._run.turn.run.denial else {}
        return ToolMessage(
            text, name=call.name, tool_call_id=call.id, status=status, response_metadata=metadata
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
        if isinstance(result.error, (Denied, GuardFailed, ConfigError)) or result.value is None:
            return result
        value = result.value
        text = "\n".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
        with run.stopping():
            checked = await run.turn.check(Output(text, extras=result.extras))
            value = value if checked.text == text else checked.text
            return replace(result, value=value, extras=checked.extras)
        return ToolResult(result.call, WITHHELD.to_dict(), run.turn.stop)

    def _accepts(self, call: ToolCall) -> bool:
        """Whether a rewrite takes effect. A model whose own arguments are wrong is told so."""
        if (schema := self._schema()) is None:
            return True
        added = call.args.keys() - self._call.args.keys() - schema.model_fields.keys()
        if added and schema.model_config.get("extra") != "allow":
            return False  # the tool would ignore them
        return self._fits(call.args) or not self._fits(self._call.args)

    def _fits(self, args: Mapping[str, Any]) -> bool:
        try:
            if schema := self._schema():
                schema.model_validate(self._arguments.restore(thaw(args)))
        except ValueError:
            return False
        return True

    def _parsed(self, args: Mapping[str, Any]) -> dict[str, Any] | None:
        if (schema := self._schema()) is None:
            return None
        try:
            return schema.model_validate(thaw(args)).model_dump(by_alias=True, warnings=False)
        except ValueError:
            return None

    def _schema(self) -> type[BaseModel] | None:
        tool = self._request.tool
        schema = tool.tool_call_schema if tool and tool.args_schema else None
        return schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None


def _failed(output: ToolOutput) -> bool:
    return output.answer is not None and output.answer.status == "error"


def _runs_in_a_thread(tool: BaseTool | None) -> bool:
    """A subclass does not show whether it is async, so it is taken to block."""
    return getattr(tool, "coroutine", None) is None


def _messages_of(state: Any) -> list[Any]:
    if isinstance(state, list):
        return state
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", [])
    return found or []
