"""The state of one step during a replay. It stands in for the model, the tool and the approver."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any

import anyio

from guardbus._calls.attempts import NotStarted
from guardbus._calls.reservations import Asked
from guardbus._guard.base import Proceed
from guardbus._types.approvals import Approval
from guardbus._types.events import ModelCall, ModelResult
from guardbus._types.messages import ToolCall
from guardbus._types.verdicts import Deny

from . import _events as events
from . import _format as recorded
from ._outcomes import Said
from ._timeline import Timeline

#: Ends a call whose result is not in the recording.
UNKNOWN = Deny("not_recorded", "The result of this call is not known.")

_UNRECORDED = recorded.Attempt(status="refused")

#: None inside a guard's own hook, so that a call which the guard makes is not taken for the step.
current: ContextVar[Scene | None] = ContextVar("scene", default=None)


class Scene:
    """`verdicts` holds the recorded verdicts, and `heard` holds those of the replay."""

    def __init__(self, verdicts: Sequence[recorded.Verdict]) -> None:
        self.verdicts = {(each.hook, each.guard): each for each in verdicts}
        self.heard: list[Said] = []
        self.hooks: set[str] = set()
        #: How often each guard has asked for a new reply. None unless the step is a model call.
        self.reasks: dict[str, int] | None = None
        self.reasked = False
        #: The guards whose recorded verdict was repeated, instead of calling the guard.
        self.repeated: set[str] = set()


class CallScene(Scene):
    """`resumes` says that the call was paused in an earlier run."""

    def __init__(
        self,
        step: recorded.ModelStep | recorded.ToolStep,
        timeline: Timeline,
        play_runs: Callable[[Sequence[recorded.Turn]], Awaitable[None]],
        *,
        resumes: bool = False,
    ) -> None:
        super().__init__(step.verdicts)
        self._step = step
        self._timeline = timeline
        self._play_runs = play_runs
        self._attempts = list(step.attempts)
        if not self._attempts and (step.kind == "tool" or step.reply is None):
            self._attempts = [_UNRECORDED]
        self._answers = list(step.answers) if step.kind == "tool" else []
        self._resumes = resumes
        self._scope = anyio.CancelScope()
        #: Whether a person was asked, and whether the recording has no answer.
        self.asked = self.pending = False
        #: Whether the replay made an attempt, and whether the recording lacks that attempt.
        self.made = self.unrecorded = False

    @property
    def ends_later(self) -> bool:
        """Whether the call paused its run, and the replay has not denied the call."""
        return self._step.kind == "tool" and self._step.paused and (self.pending or self.unrecorded)

    def answer(self) -> Approval:
        """The approver's recorded answer. If the answers run out, the last one is repeated."""
        step, self.asked = self._step, True
        assert step.kind == "tool"
        if not step.answers or (step.paused and (self._resumes or not self._answers)):
            self.pending = True
            return Approval(False)
        if not self._answers:
            return Approval(step.answers[-1].approved)
        answer = self._answers.pop(0)
        if answer.approved:
            return Approval(True, args=answer.args)
        note = step.result.value if step.result else None
        return Approval(False, note=note if isinstance(note, str) else None)

    async def outermost(self, call: Any, proceed: Proceed[Any, Any]) -> Any:
        """Runs outside the around hooks, and passes a result on only if it was recorded."""
        step, timeline = self._step, self._timeline
        await timeline.until(self._attempts[0].start if self._attempts else None)
        timeline.may_be_blocked = True
        try:
            result = await proceed(call)
        finally:
            timeline.may_be_blocked = False
        if step.kind == "model" and step.reply is None and result.error is not None:
            return result
        given = recorded.given_by(step)
        if given is None or given.withheld or self.unrecorded or _is_emptied(given):
            return UNKNOWN
        await timeline.until(given.at)
        return result

    async def innermost(self, call: Any, proceed: Proceed[Any, Any]) -> Any:
        """Runs inside the around hooks, and makes the recorded attempts without waiting."""
        step, self._timeline.may_be_blocked = self._step, False
        if step.kind == "tool" and self._still_unapproved(step):
            return UNKNOWN
        # Other turns are played during this call, which must not make a `Timeout` expire.
        with anyio.CancelScope(shield=True):
            while self._attempts:
                await self._attempt(call, proceed)
        if step.kind == "tool":
            return events.result_of(call, step, None)
        last = step.attempts[-1] if step.attempts else None
        if step.reply is None and last and last.status == "unknown":
            return ModelResult(call, error=events.error_of(recorded.Error(type="TimeoutError")))
        return events.reply_of(call, step, last)

    async def invoke(self, call: ModelCall | ToolCall) -> Any:
        step = self._step
        while len(self._attempts) > 1 and self._attempts[0].status == "refused":
            del self._attempts[0]  # the replay did not refuse this attempt
        attempt = self._attempts[0]
        self.unrecorded = attempt.status == "refused"
        if attempt.status == "not_started" or (self.unrecorded and step.kind == "model"):
            raise NotStarted(events.RecordedError())
        self.made = True
        await self._play_runs(attempt.runs)
        await self._timeline.until(attempt.end)
        if attempt.status == "unknown":
            self._scope.cancel()
            await anyio.sleep_forever()
        if isinstance(call, ToolCall) and step.kind == "tool":
            return events.result_of(call, step, attempt)
        assert isinstance(call, ModelCall)
        assert step.kind == "model"
        return events.reply_of(call, step, attempt)

    async def _attempt(self, call: Any, proceed: Proceed[Any, Any]) -> None:
        attempt = self._attempts[0]
        await self._timeline.until(attempt.start)
        if self._step.kind == "model":
            call = events.as_attempted(call, self._step, attempt)
        try:
            with anyio.CancelScope() as self._scope:
                await proceed(call)
        except Asked:
            if attempt.status == "refused" and len(self._attempts) > 1:
                del self._attempts[0]
            raise
        del self._attempts[0]

    def _still_unapproved(self, step: recorded.ToolStep) -> bool:
        """After a pause or an edit, a second request may have had a cause that is not recorded."""
        edited = self.asked and any(answer.args is not None for answer in step.answers)
        if not step.answers or not (self._resumes or edited):
            return False
        if step.paused:
            self.pending = True
        elif step.answers[-1].approved:
            return False
        self.heard.append(Said("deny", "approval", "approver"))
        return True


def _is_emptied(given: recorded.Reply | recorded.Returned) -> bool:
    """Whether all calls of a reply were withheld. It would then look like the final reply."""
    calls = given.calls if isinstance(given, recorded.Reply) else ()
    return bool(calls) and all(call.args is None for call in calls)
