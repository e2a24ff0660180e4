"""Replays the tool calls of a run, including those that paused for an approval."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

from guardbus._calls.batches import note_result
from guardbus._calls.tool import GuardedToolCall
from guardbus._types.errors import Denied
from guardbus._types.events import ToolResult
from guardbus._types.messages import Message, ToolCall, ToolReply
from guardbus.adapter._results import as_text

from . import _events as events
from . import _format as recorded
from ._outcomes import Outcome, is_stop, said, with_approval
from ._scene import UNKNOWN, CallScene, Scene
from ._state import RunState, replayed_outcome
from ._withheld import show_empty_result


class ToolSteps:
    """`play_runs` replays the sub-agents that a tool call started."""

    def __init__(
        self, run: RunState, play_runs: Callable[[Sequence[recorded.Turn]], Awaitable[None]]
    ) -> None:
        self._run = run
        self._play_runs = play_runs

    async def play(self, number: int, step: recorded.ToolStep, before: Outcome) -> Outcome:
        call = events.call_of(step)
        resumes = self._run.turn.resumed and all(
            s.kind != "model" for s in self._run.turn.steps[:number]
        )
        scene = CallScene(step, self._run.stage.timeline, self._play_runs, resumes=resumes)
        decided, key = self._run.conversation.decided, (step.name, step.id)
        if resumes and key in decided:  # the replay did not pause here
            was_made = decided[key] if step.paused else decided.pop(key)
            return await self._result_alone(number, step, was_made and not _is_note(step))
        if step.args is None and not step.withheld:  # rejected, or only its result was checked
            return await self._result_alone(number, step, True)
        batch_was_refused = before[0] is not None and before[0].hook == "before_batch"
        if (
            step.withheld
            or is_stop(self._run.batch)
            or (batch_was_refused and self._run.batch is None)
        ):
            await self._refused(number, call)
            if step.withheld or self._run.batch is None:
                self._run.unknown("withheld")
                return [None, None]
            if step.paused:
                decided[key] = False
            return [self._run.batch, None]
        result = await self._call(number, step, scene, before)
        after = self._outcome(step, scene, before, resumes)
        if step.paused and not scene.pending:
            decided[key] = scene.made
        elif scene.unrecorded:
            self._run.unknown("no_result")
        elif step.result and step.result.withheld:
            self._run.unknown("withheld")
            if after[0] and not (is_stop(after[0]) or scene.pending or _is_note(step)):
                await show_empty_result(self._run, step)
        if self._run.stage.chain.reads_history and not step.paused:
            text = as_text(result or ToolResult(call, UNKNOWN.to_dict()))
            self._run.added.append(Message("tool", tool_replies=[ToolReply(call.id, text)]))
        return after

    async def _call(
        self, number: int, step: recorded.ToolStep, scene: CallScene, before: Outcome
    ) -> ToolResult | None:
        context, call = self._run.context, events.call_of(step)
        if step.called or step.paused or is_stop(before[0]):
            running = GuardedToolCall(context, scene.invoke).run(call)
            return await self._run.guarded(scene, running, number, ends=False)
        # It was only checked, so no cap saw it.
        checked = await self._run.guarded(scene, self._run.checked(call), number, ends=False)
        if not (checked and step.result and not step.result.withheld):
            return None
        await self._run.stage.timeline.until(step.result.at)
        checking = self._run.checked(events.result_of(checked, step, None))
        return await self._run.guarded(scene, checking, number, ends=False)

    def _outcome(
        self, step: recorded.ToolStep, scene: CallScene, before: Outcome, resumes: bool
    ) -> Outcome:
        answered = next((said(each) for each in step.verdicts if each.hook == "approval"), None)
        if any(each.hook == "approval" for each in scene.heard):
            # The recording has no answer to this ask, so it counts as waiting for a person.
            had_none = self._run.context.config.approver is None
            scene.pending |= had_none and answered is None
            scene.heard = [each for each in scene.heard if each.hook != "approval"]
            scene.heard += [answered] if answered and not scene.pending else []
        after = replayed_outcome(step, scene)
        if not scene.heard and "before_tool" not in scene.hooks:
            after[0] = None  # another call has stopped the run
        if "after_tool" not in scene.hooks or is_stop(after[0]) or scene.pending:
            after[1] = None
        asks = {each.verdict for each in (before[0], after[0]) if each}
        if resumes and step.answers and "ask" in asks and not asks & {"deny", "failed"}:
            after[0] = before[0]  # the ask was compared in the run that paused
        was_answered = (scene.asked or resumes) and not scene.pending
        return with_approval(step, after) if was_answered else after

    async def _result_alone(self, number: int, step: recorded.ToolStep, check: bool) -> Outcome:
        scene, call, result = Scene(step.verdicts), events.call_of(step), step.result
        if check and result and not result.withheld:
            checking = self._run.checked(events.result_of(call, step, None))
            await self._run.guarded(scene, checking, number, ends=False)
            return [None, replayed_outcome(step, scene)[1]]
        if check and result and not _is_note(step):
            await show_empty_result(self._run, step)
        return [None, None]

    async def _refused(self, number: int, call: ToolCall) -> None:
        denied = ToolResult(call, UNKNOWN.to_dict(), Denied(UNKNOWN))
        self._run.added.append(Message("tool", tool_replies=[ToolReply(call.id, as_text(denied))]))
        scene = Scene(self._run.turn.verdicts)
        await self._run.guarded(
            scene, note_result(self._run.context, call, denied), number, ends=False
        )


def _is_note(step: recorded.ToolStep) -> bool:
    return bool(step.answers) and not step.answers[-1].approved
