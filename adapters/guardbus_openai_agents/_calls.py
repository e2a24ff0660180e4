"""The tool calls of one run, and how an ask becomes the SDK's own pause."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from agents import ModelResponse, RunContextWrapper, Usage
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from guardbus import Approval, ConfigError, Deny, ToolCall
from guardbus.adapter import Paused

from ._arguments import as_object, decode
from ._call import Call
from ._items import new_call_id
from ._reply import with_output
from ._state import Notes, Pause
from ._tools import GuardedTool, guard_of
from ._values import as_text

if TYPE_CHECKING:
    from ._run import GuardedRun

_CLEANUP_SECONDS = 5
_POSTPONED = Deny("approval_pending", "The call needs a further approval, and is made again.")


class Calls:
    def __init__(self, run: GuardedRun, notes: Notes) -> None:
        self._run = run
        self._open: dict[str, Call] = {}
        self._postponed: list[tuple[ResponseFunctionToolCall, Pause]] = []
        self._withdrawn: Collection[str] = ()
        #: The calls that wait for an answer, or have one, by id.
        self.pauses = dict(notes.pauses)
        #: Why the calls that this run resumes are all refused.
        self.refusal = Deny(*notes.refusal) if notes.refusal else None
        #: The ids of the calls that ran, and that no model has been told of.
        self.unreported: set[str] = set()
        #: The ids of the calls whose output is an error or a refusal.
        self.failed: set[str] = set()
        #: The id of the first call of each tool in the last reply.
        self.ids: dict[str, str] = {}

    @property
    def postponing(self) -> bool:
        return bool(self._postponed)

    async def void_rejected(self) -> None:
        """The SDK settles a rejection by itself, and the grant must not outlive it."""
        for call_id, pause in list(self.pauses.items()):
            if pause.approved is False:
                del self.pauses[call_id]
                call = ToolCall(pause.tool, id=call_id)
                await self._run.turn.reject(call, pause.request, by=pause.by)

    def open_batch(
        self, response: ModelResponse, tools: Sequence[Any], withdrawn: Collection[str]
    ) -> ModelResponse:
        calls = [item for item in response.output if isinstance(item, ResponseFunctionToolCall)]
        self.ids = {call.name: call.call_id for call in reversed(calls)}
        self._withdrawn = withdrawn
        if not (calls and self._run.turn.pauses):
            return response
        # The SDK pauses on arguments that are not a JSON object, without asking whether it should.
        ours = {t.name for t in tools if (g := guard_of(t)) and g.original.needs_approval is False}
        output = [
            item.model_copy(update={"arguments": as_object(item.arguments)})
            if isinstance(item, ResponseFunctionToolCall) and item.name in ours
            else item
            for item in response.output
        ]
        return with_output(response, output)

    async def close_batch(self) -> None:
        """Unwind the calls that the SDK did not invoke after all."""
        for call in self._open.values():
            call.proceed(None)
        await asyncio.gather(*(call.task for call in self._open.values() if not call.task.done()))
        self._open.clear()
        self.refusal = None

    async def abandon(self) -> None:
        """The SDK cancels running tools without waiting, and they must settle before `on_end`."""
        if tasks := [call.task for call in self._open.values() if not call.task.done()]:
            for call in self._open.values():
                call.abandon()
            await asyncio.wait(tasks, timeout=_CLEANUP_SECONDS)

    async def must_wait(
        self, tool: GuardedTool, context: RunContextWrapper[Any], call: ToolCall, args: Any
    ) -> bool:
        """Whether the SDK should pause for `call`."""
        turn = self._run.turn
        if call.id in self.pauses:
            return True
        if turn.stop or turn.refusal or call.name in self._withdrawn:
            return False  # it will be refused, and a deny beats an ask
        if await tool.wants_approval(context, args, call.id):
            return True
        if not turn.pauses:
            return False
        started = self._open[call.id] = Call(self._run, tool, call, None)
        if paused := await started.pause():
            self.pauses[call.id] = Pause.of(paused.request)
        return paused is not None

    async def invoke(self, tool: GuardedTool, context: ToolContext[Any], arguments: str) -> Any:
        call_id = context.tool_call_id
        pause = self.pauses.pop(call_id, None)
        if (started := self._open.get(call_id)) is None:
            call = ToolCall(
                tool.original.name, decode(arguments), call_id, delegates=tool.delegates
            )
            resumed = None
            if pause and pause.approved is not None:
                resumed = pause.request, Approval(pause.approved, by=pause.by)
            started = self._open[call_id] = Call(self._run, tool, call, resumed)
        started.proceed(context)
        result = await started.task
        if started.started:
            self._run.begun = True
            self.unreported.add(call_id)
        if isinstance(result, Paused) or result.error is not None:
            self.failed.add(call_id)
        if isinstance(result, Paused):
            return self._postpone(context, result, unanswered=bool(pause and not pause.approved))
        return await started.output(result, context)

    def reissued(self, tools: Sequence[Any]) -> ModelResponse | None:
        """A reply, in the model's place, that makes the postponed calls again."""
        postponed, self._postponed = self._postponed, []
        if not postponed or self._run.turn.stop:
            return None
        output: list[Any] = []
        for call, pause in postponed:
            if not any(tool.name == call.name for tool in tools):
                raise self._cannot_pause(call.name, "after a handoff")
            fields = call.model_dump(exclude_unset=True, exclude={"id"})
            again = ResponseFunctionToolCall(**{**fields, "call_id": new_call_id()})
            self.pauses[again.call_id] = pause
            output.append(again)
        return ModelResponse(output, Usage(), None)

    def _postpone(self, context: ToolContext[Any], paused: Paused, *, unanswered: bool) -> str:
        """The SDK pauses once for each call, so a further approval needs a further call."""
        if unanswered or context.tool_call is None:
            self._cannot_pause(context.tool_name, "for a tool that is approved with always_approve")
        else:
            self._postponed.append((context.tool_call, Pause.of(paused.request)))
        return as_text(_POSTPONED.to_dict())

    def _cannot_pause(self, tool: str, where: str) -> Exception:
        return self._run.turn.fail(cannot_pause(tool, where))


def cannot_pause(tool: str, where: str) -> ConfigError:
    return ConfigError(
        f"A guard asks about {tool}, but the SDK cannot pause {where}. Use an inline approver."
    )
