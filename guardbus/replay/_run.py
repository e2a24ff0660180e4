"""Replays one recorded run, step by step, as an adapter would have driven it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from guardbus._calls.batches import close_batch
from guardbus._calls.lifecycle import end_run, start_run
from guardbus._calls.model import call_model
from guardbus._engine.context import RunContext
from guardbus._types.errors import ConfigError, Denied
from guardbus._types.events import Input, Memory
from guardbus._types.messages import Message

from . import _events as events
from . import _format as recorded
from ._outcomes import HISTORY_HOOKS, Outcome, Said, is_stop, outcome_of, recorded_outcome, said
from ._overlaps import overlapping
from ._scene import UNKNOWN, CallScene, Scene, current
from ._scratch import Conversation, Past
from ._state import HALT, START, RunState, Stage, replayed_outcome
from ._timeline import Job
from ._tool_steps import ToolSteps
from ._withheld import note_uninformed


class RunReplay:
    def __init__(
        self,
        stage: Stage,
        turn: recorded.Turn,
        conversation: Conversation,
        past: Past,
        parent: RunContext | None = None,
    ) -> None:
        self.run = RunState(stage, turn, conversation, parent)
        self._tools = ToolSteps(self.run, self._play_runs)
        self._past = past
        self._memory: Sequence[Message] = tuple(past.messages) if turn.resumed else ()
        self._reasks: dict[str, int] = {}
        self._last = START  # the last step whose outcome is known
        self._inputs: dict[int, tuple[list[Message], bool]] = {}

    async def play(self) -> None:
        turn, context = self.run.turn, self.run.context
        if not (turn.steps or turn.verdicts) and turn.outcome == "failed":
            return  # it was refused before any guard saw it
        self._inputs = {n: self._input_of(s) for n, s in enumerate(turn.steps) if s.kind == "input"}
        outer = current.get()
        if not self.run.ended:
            await self._start()
        for group in overlapping(turn.steps):
            jobs: list[Job] = [(turn.steps[n].at, partial(self._step, n)) for n in group]
            await self.run.stage.timeline.together(jobs)
        await self.run.stage.timeline.until(turn.end)
        await self._compare_halts()
        if context.parent is None:
            self.run.conversation.cut_short = turn.outcome == "paused" and self._is_over()
        await self.run.guarded(
            Scene(()), end_run(context, self._ending(), paused=turn.outcome == "paused")
        )
        current.set(outer)

    async def _start(self) -> None:
        scene = Scene(self.run.turn.verdicts)
        await self.run.guarded(scene, start_run(self.run.context))
        if isinstance(self.run.error, ConfigError) and not scene.heard:  # a tag is missing
            scene.heard.append(Said("failed", "on_start", "bus", "ConfigError"))
            self.run.stage.chain.note_failure("The bus", str(self.run.error))
        before = outcome_of("start", map(said, self.run.turn.verdicts))
        self._conclude(START, before, outcome_of("start", scene.heard))

    async def _step(self, number: int) -> None:
        step = self.run.turn.steps[number]
        before = recorded_outcome(step)
        after: Outcome = [None] * len(before)
        refused = step.kind == "tool" and is_stop(self.run.batch) and not self.run.ended
        if self._is_over() and not refused:
            self.run.unknown("unreached")
        elif step.kind == "tool":
            after = await self._tools.play(number, step, before)
        elif step.withheld:
            self.run.unknown("withheld")
        elif step.kind == "model":
            after = await self._model(number, step, before)
        else:
            after = await self._check(number, step, before)
        if any(after) and (kept := [each for each in step.verdicts if each.basis]):
            self.run.stage.tally.kept(kept)
        self._conclude(number, before, after)
        note_uninformed(self.run, step)

    async def _check(self, number: int, step: recorded.Step, before: Outcome) -> Outcome:
        scene = Scene(step.verdicts)
        if step.kind == "input":
            messages, is_whole = self._inputs[number]
            checked = await self.run.guarded(scene, self.run.checked(Input(messages)), number)
            self.run.added += checked.messages if checked else ()
            if not is_whole:
                self.run.unknown("history")
                return [None]
        elif step.kind == "memory":
            length = step.history.length
            own = self._past.messages[-length:] if length else []
            memory = Memory(
                [
                    *(own or events.outline_of(step.history)),
                    *map(events.message_of, step.history.retrieved),
                ]
            )
            loaded = await self.run.guarded(scene, self.run.checked(memory), number)
            self._memory = (loaded or memory).messages
        elif step.kind == "output":
            await self.run.guarded(scene, self.run.checked(events.output_of(step)), number)
        return self._unless_about_history(before, replayed_outcome(step, scene))

    async def _model(self, number: int, step: recorded.ModelStep, before: Outcome) -> Outcome:
        context, reply = self.run.context, step.reply
        scene = CallScene(step, self.run.stage.timeline, self._play_runs)
        messages = [*self._memory, *self.run.added] if self.run.stage.chain.reads_history else []
        request = events.request_of(step, self.run.turn, messages)
        result = self.run.batch = None
        if step.called:
            scene.reasks = self._reasks
            result = await self.run.guarded(
                scene, call_model(context, request, scene.invoke), number
            )
        else:
            if step.request:
                await self.run.guarded(scene, self.run.checked(request), number)
            if reply and not reply.withheld:
                checking = self.run.checked(events.reply_of(request, step, None))
                result = await self.run.guarded(scene, checking, number)
        after = replayed_outcome(step, scene)
        if "after_model" not in scene.hooks:
            after[1] = None
            if reply and not is_stop(after[0]):
                self.run.unknown("withheld")
            elif is_stop(before[0]) and not is_stop(after[0]):
                self.run.unknown("no_result")
        if not (scene.reasked or (after[1] is None and before[1] and before[1].verdict == "reask")):
            self._reasks = {}
        if "before_batch" in scene.hooks:
            batch = [each for each in scene.heard if each.hook == "before_batch"]
            self.run.batch = outcome_of("tool", batch)[0]
        if result and result.error is None and reply:
            self.run.added.append(Message("assistant", result.text, tool_calls=result.tool_calls))
        if reply and (withheld := [events.call_of(c) for c in reply.calls if c.args is None]):
            context.batch.open([*(result.tool_calls if result else ()), *withheld])
        return self._unless_about_history(before, after)

    async def _play_runs(self, runs: Sequence[recorded.Turn]) -> None:
        replays = [
            RunReplay(self.run.stage, r, self.run.conversation, Past(), self.run.context)
            for r in runs
        ]
        await self.run.stage.timeline.together([(each.run.turn.at, each.play) for each in replays])

    async def _compare_halts(self) -> None:
        turn = self.run.turn
        [before] = outcome_of("halt", map(said, turn.verdicts))
        if before and before.hook == "after_batch" and not self._is_over():
            await self.run.guarded(Scene(turn.verdicts), close_batch(self.run.context), self._last)
        paused = turn.outcome == "paused"  # then its last batch was left open
        halts = [
            (n, each) for n, each in self.run.halts if not paused or each.hook != "after_batch"
        ]
        [after] = outcome_of("halt", (each for _, each in halts))
        if not (is_stop(after) or self.run.is_whole):
            after = None
        about = next((number for number, each in halts if each == after), self._last)
        self.run.stage.tally.compare(self.run, HALT, [before], [after], about)

    def _conclude(self, number: int, before: Outcome, after: Outcome) -> None:
        is_call = number != START and self.run.turn.steps[number].kind == "tool"
        if not is_call and any(map(is_stop, after)) and not any(map(is_stop, before)):
            self.run.ended = True
        if any(after):
            self._last = number
        self.run.stage.tally.compare(self.run, number, before, after, number)

    def _unless_about_history(self, before: Outcome, after: Outcome) -> Outcome:
        """Do not compare a recorded deny that may have been about the unrecorded history."""
        then = before[0]
        if (
            then is not None
            and is_stop(then)
            and then.hook in HISTORY_HOOKS
            and then.guard in self.run.stage.chain.names
            and not is_stop(after[0])
        ):
            self.run.unknown("history")
            after[0] = None
        return after

    def _input_of(self, step: recorded.InputStep) -> tuple[list[Message], bool]:
        """The input's messages, and whether all that it repeats from an earlier turn were found."""
        repeats, inputs = step.repeats, self._past.inputs
        earlier = inputs.get(repeats.run, [])[: repeats.count] if repeats else []
        messages = [*earlier, *map(events.message_of, step.messages)]
        is_whole = repeats is None or len(earlier) == repeats.count
        if len(messages) > 1 and is_whole:
            inputs[self.run.turn.run] = messages
        return messages, is_whole

    def _is_over(self) -> bool:
        return self.run.ended or self.run.context.stop is not None

    def _ending(self) -> Any:
        if self.run.ended or self.run.turn.outcome == "denied":
            return self.run.error or (None if self.run.is_whole else Denied(UNKNOWN))
        errors = {"failed": events.RecordedError(), "cancelled": BaseException()}
        return errors.get(self.run.turn.outcome)
