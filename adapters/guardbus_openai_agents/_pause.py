"""A paused run: the SDK's `RunState`, with what the guards need to go on.

Saved, it is the SDK's own JSON with one more key, `guardbus`, which holds `Notes`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Literal, Self

from agents import RunState, ToolApprovalItem
from pydantic import BaseModel, Field, ValidationError

from guardbus import ApprovalRequest, Ask, ConfigError, Deny, ToolCall
from guardbus.adapter import Paused, as_text

from ._agent_copies import AgentCopies, original_of
from ._arguments import decode, encode

KEY = "guardbus"

_REJECTED = "The request for approval was rejected."


class Pause(BaseModel, frozen=True):
    """A guard's request for approval, and the answer once there is one."""

    request: str
    tool: str
    arguments: str  # as the guards left them
    reasons: list[tuple[str, str]]
    approved: bool | None = None
    by: str | None = None

    @classmethod
    def of(cls, paused: Paused) -> Self:
        request = paused.request
        reasons = [(ask.code, ask.message) for ask in request.reasons]
        name, arguments = request.call.name, encode(request.call.args)
        return cls(request=request.id, tool=name, arguments=arguments, reasons=reasons)


class Notes(BaseModel):
    version: Literal[1] = 1
    session: str | None = None
    tags: dict[str, str] = {}
    pauses: dict[str, Pause] = {}  # by call id
    snapshot: dict[str, Any] | None = None  # the turn's
    sub_agents: dict[str, dict[str, Any]] = {}  # their turns' snapshots, by call id
    refusal: tuple[str, str] | None = Field(default=None, exclude=True)  # from older states
    agents: list[str] = []
    last_agent: str = ""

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
        return state

    def approve(self, approval_item: ToolApprovalItem, always_approve: bool = False) -> None:
        if always_approve and self.pause_of(approval_item):
            raise ConfigError("A guard's approval is for one call. Leave out always_approve.")
        super().approve(approval_item, always_approve)
        self.note(approval_item, approved=True, by=None)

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
        self.note(approval_item, approved=False, by=None)

    def to_json(self, **options: Any) -> dict[str, Any]:
        return {**super().to_json(**options), KEY: self.notes.model_dump(mode="json")}

    def pause_of(self, item: ToolApprovalItem) -> Pause | None:
        pause = self.notes.pauses.get(item.call_id or "")
        return pause if pause and pause.tool == item.name else None

    def note(self, item: ToolApprovalItem, **answer: Any) -> None:
        if pause := self.pause_of(item):
            self.notes.pauses[item.call_id or ""] = pause.model_copy(update=answer)


def require_guarded(state: object) -> GuardedState:
    if not isinstance(state, RunState):
        raise ConfigError(
            f"This takes the state of a paused run, not a {type(state).__name__}. "
            "Get it with result.to_state()."
        )
    if not isinstance(state, GuardedState):
        raise ConfigError(
            "This state would resume with no guards. Take it from the to_state() of a guarded "
            "result, or load it with `await runner.load_state(agent, saved)` in place of "
            "RunState.from_json or from_string."
        )
    return state


def answer(
    state: RunState[Any], interruption: ToolApprovalItem, approved: bool, *, by: str | None = None
) -> None:
    """Approve or reject a paused call, as `state.approve` and `state.reject` do.

    `by` goes on the record. Pass `state` to the runner to go on.
    """
    guarded = require_guarded(state)
    if not isinstance(approved, bool):
        raise ConfigError(f"answer() takes True or False, not {type(approved).__name__}.")
    if not isinstance(by, str | None):
        raise ConfigError("by= takes the name of whoever answered, as a string.")
    (guarded.approve if approved else guarded.reject)(interruption)
    guarded.note(interruption, by=by)


def approval_request(
    state: RunState[Any], interruption: ToolApprovalItem
) -> ApprovalRequest | None:
    """What to show an approver: the call as it will run, and why the guards ask.

    None if only the tool's own `needs_approval` asks.
    """
    guarded = require_guarded(state)
    if (pause := guarded.pause_of(interruption)) is None:
        return None
    call = ToolCall(pause.tool, decode(pause.arguments), interruption.call_id or "")
    reasons = tuple(Ask(*reason) for reason in pause.reasons)
    notes = guarded.notes
    return ApprovalRequest(pause.request, call, reasons, notes.session, dict(notes.tags))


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
    raise ConfigError("This state is damaged, or was saved by a newer guardbus. Upgrade to it.")
