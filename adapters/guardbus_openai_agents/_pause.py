"""A paused run: the SDK's `RunState`, with what the guards need to go on.

Saved, it is the SDK's own JSON with one more key, `guardbus`, which holds `Notes`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from agents import RunState, ToolApprovalItem
from pydantic import BaseModel, Field, ValidationError

from guardbus import Approval, ConfigError, Deny, ToolCall
from guardbus.adapter import Paused, Turn, as_text, identical, require_unedited, thaw

from ._agent_copies import AgentCopies, original_of
from ._arguments import decode, encode

KEY = "guardbus"

_REJECTED = "The request for approval was rejected."


class Pause(BaseModel, frozen=True):
    """A request for approval, and the answer once there is one."""

    request: str | None = None  # None if the tool's own `needs_approval` asks
    tool: str
    arguments: str = "{}"  # as the guards left them
    edit: dict[str, Any] | None = None  # an earlier approver's arguments, to check again
    reasons: list[tuple[str, str]] = []
    parameters: dict[str, Any] = {}
    created_at: float | None = None
    expires_at: float | None = None
    approved: bool | None = None
    by: str | None = None
    args: dict[str, Any] | None = None
    note: str | None = None

    @classmethod
    def of(cls, paused: Paused, sent: Mapping[str, Any]) -> Self:
        """`sent` are the model's arguments, as the guards got them."""
        request, start = paused.request, paused.call.args
        return cls(
            request=request.id,
            tool=request.call.name,
            arguments=encode(request.call.args),
            edit=None if identical(start, sent) else thaw(start),
            reasons=[(ask.code, ask.message) for ask in request.reasons],
            parameters=thaw(request.parameters),
            created_at=request.created_at,
            expires_at=request.expires_at,
        )

    def answered(self, approval: Approval) -> Self:
        return self.model_copy(
            update={"by": None, "args": None, "note": None, **approval.to_dict()}
        )


class Notes(BaseModel):
    version: Literal[1] = 1
    session: str | None = None
    tags: dict[str, str] = {}
    pauses: dict[str, Pause] = {}  # the guards' requests, by call id
    answers: dict[str, Pause] = {}  # answers to `needs_approval`, also in sub-agents
    snapshot: dict[str, Any] | None = None  # from `Turn.snapshot`
    sub_agents: dict[str, dict[str, Any]] = {}  # each sub-agent's snapshot, by call id
    refusal: tuple[str, str] | None = Field(default=None, exclude=True)  # from older states
    agents: list[str] = []
    last_agent: str = ""
    #: The arguments of each interruption before the application got it, by agent and call id.
    shown: dict[tuple[str, str | None], str] = Field(default={}, exclude=True)

    def model_post_init(self, context: Any, /) -> None:
        if self.refusal:
            self.snapshot = {"version": 1, "refusal": self.refusal}


class GuardedState(RunState[Any]):
    notes: Notes
    agents: AgentCopies

    @classmethod
    def of(cls, state: RunState[Any], notes: Notes, agents: AgentCopies) -> GuardedState:
        """Turn `state`, which nobody else holds, into a guarded one."""
        state.__class__ = cls
        assert isinstance(state, cls)
        state.notes, state.agents = notes.model_copy(deep=True), agents
        state.notes.shown = notes.shown or arguments_of(state.get_interruptions())
        return state

    def approve(self, approval_item: ToolApprovalItem, always_approve: bool = False) -> None:
        if always_approve and self.pause_of(approval_item):
            raise ConfigError("A guard's approval is for one call. Leave out always_approve.")
        for key, given in arguments_of([approval_item]).items():
            require_unedited(decode(given), decode(self.notes.shown.get(key, given)))
        super().approve(approval_item, always_approve)
        self.note(approval_item, Approval(True))

    def reject(
        self,
        approval_item: ToolApprovalItem,
        always_reject: bool = False,
        *,
        rejection_message: str | None = None,
    ) -> None:
        if self.pause_of(approval_item):
            verdict = Deny("approval_rejected", rejection_message or _REJECTED)
            rejection_message = as_text(verdict)
        super().reject(approval_item, always_reject, rejection_message=rejection_message)
        self.note(approval_item, Approval(False))

    def to_json(self, **options: Any) -> dict[str, Any]:
        return {**super().to_json(**options), KEY: self.notes.model_dump(mode="json")}

    def pause_of(self, item: ToolApprovalItem) -> Pause | None:
        pause = self.notes.pauses.get(item.call_id or "")
        return pause if pause and pause.tool == item.name else None

    def note(self, item: ToolApprovalItem, approval: Approval) -> None:
        """Store what the SDK has no field for: who answered, their edit and their note."""
        call_id = item.call_id or ""
        if pause := self.pause_of(item):
            self.notes.pauses[call_id] = pause.answered(approval)
        elif approval == Approval(approval.approved):
            self.notes.answers.pop(call_id, None)
        else:
            self.notes.answers[call_id] = Pause(tool=item.name or "").answered(approval)

    async def settle_rejections(self, turn: Turn) -> None:
        """The SDK settles a rejection by itself. Void its grant, and give it the checked note."""
        for waiting in (self.notes.pauses, self.notes.answers):
            for call_id, pause in waiting.items():
                if pause.approved is False:
                    call = ToolCall(pause.tool, id=call_id)
                    text = await turn.reject(call, pause.request, by=pause.by, note=pause.note)
                    if pause.note and (item := self.interruption(call_id, pause.tool)):
                        super().reject(item, rejection_message=text)
                        waiting[call_id] = pause.model_copy(update={"note": None})

    def interruption(self, call_id: str | None, tool: str | None) -> ToolApprovalItem | None:
        waiting = self.get_interruptions()
        return next((i for i in waiting if (i.call_id, i.name) == (call_id, tool)), None)


def arguments_of(items: Iterable[ToolApprovalItem]) -> dict[tuple[str, str | None], str]:
    return {(item.agent.name, item.call_id): item.arguments or "" for item in items}


def require_guarded(state: object) -> GuardedState:
    if not isinstance(state, RunState):
        raise ConfigError(
            f"Expected the state of a paused run, not a {type(state).__name__}. "
            "Get it with result.to_state()."
        )
    if not isinstance(state, GuardedState):
        raise ConfigError(
            "This state would resume with no guards. Take it from the to_state() of a guarded "
            "result, or load it with `await runner.load_state(agent, saved)` in place of "
            "RunState.from_json or from_string."
        )
    return state


async def load_state(
    agents: AgentCopies, saved: str | Mapping[str, Any], **options: Any
) -> GuardedState:
    fields, notes = _parsed(saved)
    if set(notes.agents) - set(agents.names):
        # A Handoff does not show its target, but a state that is loaded on the real agents does.
        unguarded = await RunState.from_json(original_of(agents.root), fields, **options)
        for item in unguarded.get_interruptions():
            if item.agent.name == notes.last_agent:
                agents.add(item.agent)
        if notes.last_agent not in agents.names:
            raise ConfigError(
                f"This state stopped in {notes.last_agent!r}, which cannot be found from "
                f"{agents.root.name!r}. List that agent itself in `handoffs`, in place of "
                "handoff(...)."
            )
        for name in sorted(set(notes.agents) - set(agents.names)):
            agents.add_placeholder(name)
    return GuardedState.of(await RunState.from_json(agents.root, fields, **options), notes, agents)


def _parsed(saved: str | Mapping[str, Any]) -> tuple[dict[str, Any], Notes]:
    try:
        fields = json.loads(saved) if isinstance(saved, str | bytes) else saved
    except ValueError:
        fields = None
    if not isinstance(fields, Mapping) or KEY not in fields:
        raise ConfigError(
            "load_state takes what to_string() or to_json() gave for the state of a guarded run."
        )
    try:
        return {k: v for k, v in fields.items() if k != KEY}, Notes.model_validate(fields[KEY])
    except ValidationError:
        pass  # its message quotes the state
    raise ConfigError("This state is damaged, or was saved by a newer version of guardbus.")
