"""Replays one recorded run, step by step, as an adapter would have driven it."""

from __future__ import annotations

from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from guardbus._calls.batches import close_batch, note_result
from guardbus._calls.lifecycle import end_run, start_run
from guardbus._calls.model import call_model
from guardbus._calls.tool import GuardedToolCall, approve_checked
from guardbus._engine.context import RunContext
from guardbus._engine.dispatch import dispatch
from guardbus._guard.run import with_runs
from guardbus._types.errors import ConfigError, Denied, GuardFailed
from guardbus._types.events import Input, Memory, ToolResult
from guardbus._types.hooks import CHECKS
from guardbus._types.messages import Message, ToolCall, ToolReply
from guardbus.adapter._results import as_text

from . import _events as events
from . import _format as recorded
from ._chain import ReplayChain
from ._outcomes import Outcome, Said, is_stop, outcome_of, recorded_outcome, said
from ._scene import UNKNOWN, CallScene, Scene, current
from ._scratch import Conversation, Past
from ._timeline import Job, Timeline

T = TypeVar("T")

START, HALT = -1, -2  # stand for the number of a step


class Tally(Protocol):
    def compare(
        self, run: RunReplay, number: int, before: Outcome, after: Outcome, about: int
    ) -> None:
        """Take the outcomes of the step `number`. A change is listed under the step `about`."""

    def unknown(self, why: str) -> None: ...


@dataclass(frozen=True, slots=True)
class Stage:
    """What all the runs of a replay share."""

    chain: ReplayChain
    timeline: Timeline
    tally: Tally


class RunReplay:
    def __init__(
        self,
        stage: Stage,
        turn: recorded.Turn,
        conversation: Conversation,
        past: Past,
        parent: RunContext | None = None,
    ) -> None:
        self.turn = turn
        self.conversation = conversation
        #: For each step that is listed as changed, its place in the list.
        self.listed: dict[int, int] = {}
        #: The messages that this run adds to its conversation.
        self.added: list[Message] = []
        self._stage = stage
        self._past = past
        self._context = with_runs(
            RunContext(
                stage.chain.config_for(turn.namespace, turn.can_ask),
                turn.session,
                turn.tags,
                tools=turn.tools,
                parent=parent,
                resumed=turn.resumed,
                driven=turn.resumed,
            )
        )
        self._memory: Sequence[Message] = tuple(past.messages) if turn.resumed else ()
        self._error: Exception | None = None  # what last stopped anything but a tool call
        self._ended = turn.resumed and conversation.cut_short
        self._halts: list[tuple[int, Said]] = []
        self._batch: Said | None = None  # the verdict on the last reply's calls, once there is one
        self._reasks: dict[str, int] = {}
        self._last = START
        self._is_whole = True  # every step so far has been replayed

    async def play(self) -> None:
        turn, context = self.turn, self._context
        if not (turn.steps or turn.verdicts) and turn.outcome == "failed":
            return  # it was refused before any guard saw it
        inputs = {n: self._input_of(s) for n, s in enumerate(turn.steps) if s.kind == "input"}
        self._inputs = inputs
        outer = current.get()
        if not self._ended:
            await self._start()
        for group in _overlapping(turn.steps):
            jobs: list[Job] = [(turn.steps[n].at, partial(self._step, n)) for n in group]
            await self._stage.timeline.together(jobs)
        await self._stage.timeline.until(turn.end)
        await self._compare_halts()
        if context.parent is None:
            self.conversation.cut_short = turn.outcome == "paused" and self._is_over()
        await self._guarded(
            Scene(()), end_run(context, self._ending(), paused=turn.outcome == "paused")
        )
        current.set(outer)

    async def _start(self) -> None:
        scene = Scene(self.turn.verdicts)
        await self._guarded(scene, start_run(self._context))
        if isinstance(self._error, ConfigError) and not scene.heard:  # a tag is missing
            scene.heard.append(Said("failed", "on_start", "bus", "ConfigError"))
            self._stage.chain.note_failure("The bus", str(self._error))
        before = outcome_of("start", map(said, self.turn.verdicts))
        self._conclude(START, before, outcome_of("start", scene.heard))

    async def _step(self, number: int) -> None:
        step = self.turn.steps[number]
        before = recorded_outcome(step)
        after: Outcome = [None] * len(before)
        refused = step.kind == "tool" and is_stop(self._batch) and not self._ended
        if self._is_over() and not refused:
            self._unknown("unreached")
        elif step.kind == "tool":
            after = await self._tool(number, step, before)
        elif step.withheld:
            self._unknown("withheld")
        elif step.kind == "model":
            after = await self._model(number, step, before)
        else:
            after = await self._check(number, step, before)
        if any(each.basis for each in step.verdicts) and any(after):
            self._stage.tally.unknown("altered")
        self._conclude(number, before, after)

    async def _check(self, number: int, step: recorded.Step, before: Outcome) -> Outcome:
        scene = Scene(step.verdicts)
        if step.kind == "input":
            messages, is_whole = self._inputs[number]
            checked = await self._guarded(scene, self._checked(Input(messages)), number)
            self.added += checked.messages if checked else ()
            if not is_whole:
                self._unknown("history")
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
            loaded = await self._guarded(scene, self._checked(memory), number)
            self._memory = (loaded or memory).messages
        elif step.kind == "output":
            await self._guarded(scene, self._checked(events.output_of(step)), number)
        return self._unless_about_history(before, _outcome(step, scene))

    async def _model(self, number: int, step: recorded.ModelStep, before: Outcome) -> Outcome:
        context, reply = self._context, step.reply
        scene = CallScene(step, self._stage.timeline, self._play_runs)
        messages = [*self._memory, *self.added] if self._stage.chain.reads_history else []
        request, result, self._batch = events.request_of(step, self.turn, messages), None, None
        if step.called:
            scene.reasks = self._reasks
            result = await self._guarded(scene, call_model(context, request, scene.invoke), number)
        else:
            if step.request:
                await self._guarded(scene, self._checked(request), number)
            if reply and not reply.withheld:
                checking = self._checked(events.reply_of(request, step, None))
                result = await self._guarded(scene, checking, number)
        after = _outcome(step, scene)
        if "after_model" not in scene.hooks:
            after[1] = None
            if reply and not is_stop(after[0]):
                self._unknown("withheld")
            elif is_stop(before[0]) and not is_stop(after[0]):
                self._unknown("no_result")
        if not (scene.reasked or (after[1] is None and before[1] and before[1].verdict == "reask")):
            self._reasks = {}
        if "before_batch" in scene.hooks:
            batch = [each for each in scene.heard if each.hook == "before_batch"]
            self._batch = outcome_of("tool", batch)[0]
        if result and result.error is None and reply:
            self.added.append(Message("assistant", result.text, tool_calls=result.tool_calls))
        if reply and (withheld := [events.call_of(c) for c in reply.calls if c.args is None]):
            context.batch.open([*(result.tool_calls if result else ()), *withheld])
        return self._unless_about_history(before, after)

    async def _tool(self, number: int, step: recorded.ToolStep, before: Outcome) -> Outcome:
        call = events.call_of(step)
        resumes = self.turn.resumed and all(s.kind != "model" for s in self.turn.steps[:number])
        scene = CallScene(step, self._stage.timeline, self._play_runs, resumes=resumes)
        decided, key = self.conversation.decided, (step.name, step.id)
        if resumes and key in decided:  # the replay did not pause here
            was_made = decided[key] if step.paused else decided.pop(key)
            return await self._result_alone(number, step, was_made and not _is_note(step))
        if step.args is None and not step.withheld:  # a rejection, or a result that is handed in
            return await self._result_alone(number, step, True)
        batch_then = before[0] is not None and before[0].hook == "before_batch"
        if step.withheld or is_stop(self._batch) or (batch_then and self._batch is None):
            await self._refused(number, call)
            if step.withheld or self._batch is None:
                self._unknown("withheld")
                return [None, None]
            if step.paused:
                decided[key] = False
            return [self._batch, None]
        result = await self._call(number, step, scene, before)
        after = self._tool_outcome(step, scene, before, resumes)
        if step.paused and not scene.pending:
            decided[key] = scene.made
        elif scene.unrecorded:
            self._unknown("no_result")
        elif step.result and step.result.withheld:
            self._unknown("withheld")
        if self._stage.chain.reads_history and not step.paused:
            text = as_text(result or ToolResult(call, UNKNOWN.to_dict()))
            self.added.append(Message("tool", tool_replies=[ToolReply(call.id, text)]))
        return after

    async def _call(
        self, number: int, step: recorded.ToolStep, scene: CallScene, before: Outcome
    ) -> ToolResult | None:
        context, call = self._context, events.call_of(step)
        if step.called or step.paused or is_stop(before[0]):
            running = GuardedToolCall(context, scene.invoke).run(call)
            return await self._guarded(scene, running, number, ends=False)
        # It was only checked, so no cap saw it.
        checked = await self._guarded(scene, self._checked(call), number, ends=False)
        if not (checked and step.result and not step.result.withheld):
            return None
        await self._stage.timeline.until(step.result.at)
        checking = self._checked(events.result_of(checked, step, None))
        return await self._guarded(scene, checking, number, ends=False)

    def _tool_outcome(
        self, step: recorded.ToolStep, scene: CallScene, before: Outcome, resumes: bool
    ) -> Outcome:
        answered = next((said(each) for each in step.verdicts if each.hook == "approval"), None)
        if any(each.hook == "approval" for each in scene.heard):
            # A refusal that nobody gave then is a request which waits for a person now.
            had_none = self._context.config.approver is None
            scene.pending |= had_none and answered is None
            scene.heard = [each for each in scene.heard if each.hook != "approval"]
            scene.heard += [answered] if answered and not scene.pending else []
        after = _outcome(step, scene)
        if not scene.heard and "before_tool" not in scene.hooks:
            after[0] = None  # another call has stopped the run
        if "after_tool" not in scene.hooks or is_stop(after[0]) or scene.pending:
            after[1] = None
        asks = {each.verdict for each in (before[0], after[0]) if each}
        if resumes and step.answers and "ask" in asks and not asks & {"deny", "failed"}:
            after[0] = before[0]  # the ask was compared in the run that paused
        return after

    async def _result_alone(self, number: int, step: recorded.ToolStep, check: bool) -> Outcome:
        scene, call, result = Scene(step.verdicts), events.call_of(step), step.result
        if check and result and not result.withheld:
            checking = self._checked(events.result_of(call, step, None))
            await self._guarded(scene, checking, number, ends=False)
            return [None, _outcome(step, scene)[1]]
        return [None, None]

    async def _refused(self, number: int, call: ToolCall) -> None:
        denied = ToolResult(call, UNKNOWN.to_dict(), Denied(UNKNOWN))
        self.added.append(Message("tool", tool_replies=[ToolReply(call.id, as_text(denied))]))
        scene = Scene(self.turn.verdicts)
        await self._guarded(scene, note_result(self._context, call, denied), number, ends=False)

    async def _play_runs(self, runs: Sequence[recorded.Turn]) -> None:
        replays = [
            RunReplay(self._stage, r, self.conversation, Past(), self._context) for r in runs
        ]
        await self._stage.timeline.together([(each.turn.at, each.play) for each in replays])

    async def _compare_halts(self) -> None:
        turn = self.turn
        [before] = outcome_of("halt", map(said, turn.verdicts))
        if before and before.hook == "after_batch" and not self._is_over():
            await self._guarded(Scene(turn.verdicts), close_batch(self._context), self._last)
        paused = turn.outcome == "paused"  # then its last batch was left open
        halts = [(n, each) for n, each in self._halts if not paused or each.hook != "after_batch"]
        [after] = outcome_of("halt", (each for _, each in halts))
        if not (is_stop(after) or self._is_whole):
            after = None
        about = next((number for number, each in halts if each == after), self._last)
        self._stage.tally.compare(self, HALT, [before], [after], about)

    def _checked(self, event: T) -> Awaitable[T]:
        return dispatch(self._context, CHECKS[type(event)], event, None, approve_checked)  # type: ignore[arg-type]

    async def _guarded(
        self, scene: Scene, work: Awaitable[T], number: int = START, *, ends: bool = True
    ) -> T | None:
        """What `work` gives, or None if it is stopped. `ends` says that a deny ends the run."""
        current.set(scene)
        heard = len(scene.heard)
        for verdict in self.turn.verdicts:
            scene.verdicts.setdefault((verdict.hook, verdict.guard), verdict)
        try:
            return await work
        except (Denied, GuardFailed, ConfigError) as error:
            if ends and not scene.reasked and getattr(error, "verdict", None) is not UNKNOWN:
                self._error = error
            return None
        finally:
            for each in scene.heard[heard:]:
                self._halts.append((number, each))
                if each.code == "repeated_denials":  # a model that was refused would not persist
                    self._context.rehearse(self._context.tags)

    def _conclude(self, number: int, before: Outcome, after: Outcome) -> None:
        is_call = number != START and self.turn.steps[number].kind == "tool"
        if not is_call and any(map(is_stop, after)) and not any(map(is_stop, before)):
            self._ended = True
        if any(after):
            self._last = number
        self._stage.tally.compare(self, number, before, after, number)

    def _unless_about_history(self, before: Outcome, after: Outcome) -> Outcome:
        """A guard that is still there may have denied a history that the recording lacks."""
        then = before[0]
        if (
            then is not None
            and is_stop(then)
            and then.hook in ("on_memory", "before_model")
            and then.guard in self._stage.chain.names
            and not is_stop(after[0])
        ):
            self._unknown("history")
            after[0] = None
        return after

    def _input_of(self, step: recorded.InputStep) -> tuple[list[Message], bool]:
        """Its messages, and whether those that it repeats are all there."""
        repeats, inputs = step.repeats, self._past.inputs
        earlier = inputs.get(repeats.run, [])[: repeats.count] if repeats else []
        messages = [*earlier, *map(events.message_of, step.messages)]
        is_whole = repeats is None or len(earlier) == repeats.count
        if len(messages) > 1 and is_whole:
            inputs[self.turn.run] = messages
        return messages, is_whole

    def _unknown(self, why: str) -> None:
        self._is_whole = False
        self._stage.tally.unknown(why)

    def _is_over(self) -> bool:
        return self._ended or self._context.stop is not None

    def _ending(self) -> Any:
        if self._ended or self.turn.outcome == "denied":
            return self._error or (None if self._is_whole else Denied(UNKNOWN))
        errors = {"failed": events.RecordedError(), "cancelled": BaseException()}
        return errors.get(self.turn.outcome)


def _outcome(step: recorded.Step, scene: Scene) -> Outcome:
    """A rewrite that the recorded content already has, or has not, cannot be judged again."""
    standing = [said(each) for each in step.verdicts if each.basis and each.verdict == "rewrite"]
    return outcome_of(step.kind, [*standing, *scene.heard])


def _is_note(step: recorded.ToolStep) -> bool:
    return bool(step.answers) and not step.answers[-1].approved


def _overlapping(steps: Sequence[recorded.Step]) -> Iterator[list[int]]:
    """The numbers of `steps`, in groups of those that were under way at the same time."""
    group: list[int] = []
    end = 0
    for number in sorted(range(len(steps)), key=lambda each: steps[each].at[0]):
        step = steps[number]
        if group and step.at[0] > end:
            yield group
            group = []
        group.append(number)
        end = max(end, step.at[0], *_later_moments(step))
    if group:
        yield group


def _later_moments(step: recorded.Step) -> list[int]:
    if not isinstance(step, recorded.ModelStep | recorded.ToolStep):
        return [0]
    given = step.reply if step.kind == "model" else step.result
    moments = [given and given.at, *(each.end or each.start for each in step.attempts)]
    return [0, *(moment[0] for moment in moments if moment)]
