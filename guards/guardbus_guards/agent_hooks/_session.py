"""One run as one agent-hooks session: each event is emitted, and its record becomes a verdict."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio
from agent_hooks import (
    AgentContext,
    AgentContextBuilder,
    Decision,
    HostError,
    InterceptionPoint,
    InterceptionRecord,
)
from agent_hooks import Verdict as HookVerdict

from guardbus import (
    Deny,
    GuardFailed,
    GuardOptions,
    Input,
    ModelResult,
    Outcome,
    Rewrite,
    Run,
    ToolCall,
    ToolResult,
    Verdict,
)

from . import _verdicts
from ._contexts import Contexts, Shown, new_call_id
from ._conversation import entries_of
from ._emitters import Emitters
from ._gate import SegmentGate
from ._json import fingerprint
from ._labels import Labels

_TOOL_POINTS = (InterceptionPoint.PRE_TOOL_CALL, InterceptionPoint.POST_TOOL_CALL)
_CUT_OFF = "The reply was withheld, because its stream ended without a finish reason."


class Session:
    def __init__(self, emitters: Emitters, options: GuardOptions, agent_id: str, run: Run) -> None:
        builder = AgentContextBuilder(agent_id=agent_id, framework="guardbus", session_id=run.id)
        self.contexts = Contexts(builder, run)
        self._emitters = emitters
        self._options = options
        self._labels = Labels(run)
        self._labels.name(emitters.names)
        self._made_up_ids: dict[int, str] = {}  # by task, so a call and its result share an id
        self._segment_deny: Deny | None = None
        self._gate: SegmentGate | None = None  # the gate of the current reply

    async def start(self, run: Run) -> Verdict:
        await self._labels.load()
        return await self.check(self.contexts.startup(run))

    async def check(self, shown: Shown[Any], *, can_ask: bool = False) -> Verdict:
        context = shown.context
        target = context["target"]  # the SDK replaces it, and never changes it in place
        record = await self._emit(context, can_ask)
        await self._labels.note(context, record)
        changed = context["target"] is not target and (
            fingerprint(context["target"]) != fingerprint(target)
        )
        denied = record.verdict.decision is Decision.DENY
        if denied and (self._options.shadow or not record.proceeds):
            if not (can_ask and _verdicts.awaits_approval(record)):
                return self._deny(record)
            ask = _verdicts.ask_of(record)
            return replace(ask, call=shown.read(context["target"])) if changed else ask
        if changed:
            code, details = record.verdict.reason, _verdicts.details_of(record)
            return Rewrite(shown.read(context["target"]), code=code, details=details)
        return _verdicts.flag_of(record)

    async def check_input(self, event: Input) -> Verdict:
        """One emission for each message, so that `content` is a string however many there are."""
        remark: Verdict = None
        places = [
            (index, place)
            for index, message in enumerate(event.messages)
            for place, entry in enumerate(entries_of(message))
            if entry["content"]
        ]
        if not places:
            return await self.check(self.contexts.textless_input(event))
        for index, place in places:
            verdict = await self.check(self.contexts.input(event, index, place))
            if isinstance(verdict, Deny):
                return verdict
            if isinstance(verdict, Rewrite) and isinstance(verdict.event, Input):
                event, remark = verdict.event, verdict
            remark = remark or verdict
        return remark

    async def check_tool_call(self, call: ToolCall, *, can_ask: bool) -> Verdict:
        call_id = call.id
        if not call_id:
            call_id = self._made_up_ids[anyio.get_current_task().id] = new_call_id()
        return await self.check(self.contexts.tool_call(call, call_id), can_ask=can_ask)

    async def check_tool_result(self, result: ToolResult) -> Verdict:
        call_id = result.call.id or self._made_up_ids.pop(anyio.get_current_task().id, "")
        return await self.check(self.contexts.tool_result(result, call_id or new_call_id()))

    def gate(self) -> SegmentGate:
        self._gate = SegmentGate(self._permits_so_far)
        return self._gate

    async def _permits_so_far(self, text: str) -> bool:
        """Whether the reply so far may be shown unchanged. A deny applies to the whole reply."""
        if self._segment_deny:
            return False
        record = await self._emit(self.contexts.reply_so_far(text))
        if not record.proceeds and not self._skips(record):
            self._segment_deny = _verdicts.deny_of(record)
        return record.verdict.decision is Decision.ALLOW

    async def check_reply(self, result: ModelResult) -> Verdict:
        gate, self._gate = self._gate, None
        deny, self._segment_deny = self._segment_deny, None
        if deny is None and gate and gate.fed and result.finish_reason is None:
            deny = self._refuse_cut_stream()
        return deny or await self.check(self.contexts.reply(result))

    async def end(self, outcome: Outcome) -> None:
        await self._emit(self.contexts.shutdown(outcome))

    async def _emit(self, context: AgentContext, can_ask: bool = False) -> InterceptionRecord:
        emitter = self._emitters.emitter(shadow=self._options.shadow, bus_may_approve=can_ask)
        await self._labels.show(context)
        return await emitter.emit_unchecked(context)

    def _skips(self, record: InterceptionRecord) -> bool:
        return self._options.fail_open and _verdicts.only_broke(record)

    def _deny(self, record: InterceptionRecord) -> Deny:
        if self._skips(record):
            raise GuardFailed(f"an interceptor failed ({record.verdict.reason}).")
        at_a_tool = record.interception_point in _TOOL_POINTS
        halt = at_a_tool and self._emitters.halts_on_fault and _verdicts.is_fault(record)
        return _verdicts.deny_of(record, halt=halt)

    def _refuse_cut_stream(self) -> Deny:
        """Deny a stream that was cut off, and build the record that the SDK's emitter cannot."""
        context = self.contexts.reply_so_far("")
        emitter = self._emitters.emitter(shadow=False)
        record = InterceptionRecord(
            interception_point=InterceptionPoint.POST_MODEL_CALL,
            mode=emitter.mode,
            verdict=HookVerdict.host_error(HostError.STREAMING_UNSUPPORTED),
            input_identity=None,
            enforced_identity=None,
            session_id=context["session"]["id"],
            sequence=context["sequence"],
            timestamp=context["timestamp"],
            composition=emitter.composition,
            declaration=emitter.declaration.version if emitter.declaration else None,
        )
        if sink := self._emitters.record_sink:
            with suppress(Exception):  # as the SDK does
                sink(record)
        return replace(_verdicts.deny_of(record), message=_CUT_OFF)
