"""What the steps of one replayed run share."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from guardbus._calls.tool import approve_checked
from guardbus._engine.batch import Batch
from guardbus._engine.context import RunContext
from guardbus._engine.dispatch import dispatch
from guardbus._guard.run import with_runs
from guardbus._types.errors import ConfigError, Denied, GuardFailed
from guardbus._types.events import ToolResult
from guardbus._types.hooks import CHECKS
from guardbus._types.messages import Message, ToolCall

from . import _format as recorded
from ._chain import ReplayChain
from ._outcomes import Outcome, Said, outcome_of, said
from ._scene import UNKNOWN, CallScene, Scene, current
from ._scratch import Conversation
from ._timeline import Timeline

T = TypeVar("T")

START, HALT = -1, -2  # step numbers for the start of a run, and for a halt


class Tally(Protocol):
    def compare(
        self, run: RunState, number: int, before: Outcome, after: Outcome, about: int
    ) -> None:
        """Compare the outcomes of the step `number`. A change is listed under the step `about`."""

    def unknown(self, why: str) -> None: ...

    def kept(self, verdicts: Sequence[recorded.Verdict]) -> None:
        """Count an event on which these recorded verdicts could not be judged again."""


@dataclass(frozen=True, slots=True)
class Stage:
    """What all the runs of a replay share."""

    chain: ReplayChain
    timeline: Timeline
    tally: Tally


class _PausingBatch(Batch):
    """A replay ends a paused call with a denial, which must not count as the call's result."""

    def add_result(self, call: ToolCall, result: ToolResult) -> bool:
        scene = current.get()
        is_paused = isinstance(scene, CallScene) and scene.ends_later
        return not is_paused and super().add_result(call, result)


class RunState:
    def __init__(
        self,
        stage: Stage,
        turn: recorded.Turn,
        conversation: Conversation,
        parent: RunContext | None,
    ) -> None:
        self.stage = stage
        self.turn = turn
        self.conversation = conversation
        self.context = with_runs(
            RunContext(
                stage.chain.config_for(turn.namespace, turn.can_ask),
                turn.session,
                turn.tags,
                tools=turn.tools,
                parent=parent,
                resumed=turn.resumed,
                batch=_PausingBatch(adopts_strays=turn.resumed),
            )
        )
        #: For each step that is listed as changed, its place in the list of changes.
        self.listed: dict[int, int] = {}
        #: The messages that this run adds to its conversation.
        self.added: list[Message] = []
        #: The last error that stopped a step other than a tool call.
        self.error: Exception | None = None
        #: Whether the replay ended this run earlier than the recording did.
        self.ended = turn.resumed and conversation.cut_short
        #: Every verdict so far, with the number of its step. Some of them halt the run.
        self.halts: list[tuple[int, Said]] = []
        #: The verdict on the tool calls of the last reply as a batch, once there is one.
        self.batch: Said | None = None
        #: Whether every step so far could be replayed.
        self.is_whole = True

    def checked(self, event: T) -> Awaitable[T]:
        return dispatch(self.context, CHECKS[type(event)], event, None, approve_checked)  # type: ignore[arg-type]

    async def guarded(
        self, scene: Scene, work: Awaitable[T], number: int = START, *, ends: bool = True
    ) -> T | None:
        """The result of `work`, or None if it is stopped. With `ends`, a deny ends the run."""
        current.set(scene)
        heard = len(scene.heard)
        for verdict in self.turn.verdicts:
            scene.verdicts.setdefault((verdict.hook, verdict.guard), verdict)
        try:
            return await work
        except (Denied, GuardFailed, ConfigError) as error:
            if ends and not scene.reasked and getattr(error, "verdict", None) is not UNKNOWN:
                self.error = error
            return None
        finally:
            for each in scene.heard[heard:]:
                self.halts.append((number, each))
                if each.code == "repeated_denials":  # a real model would have stopped retrying
                    self.context.rehearse(self.context.tags)

    def unknown(self, why: str) -> None:
        self.is_whole = False
        self.stage.tally.unknown(why)


def replayed_outcome(step: recorded.Step, scene: Scene) -> Outcome:
    """The outcome of the replay. A recorded rewrite stands if the file lacks what it changed."""
    standing = [said(each) for each in step.verdicts if each.basis and each.verdict == "rewrite"]
    return outcome_of(step.kind, [*standing, *scene.heard])
