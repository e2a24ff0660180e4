"""Maps each guardbus hook to its agent-hooks interception point."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from guardbus import (
    ConfigError,
    Gate,
    Guard,
    Input,
    ModelCall,
    ModelResult,
    Outcome,
    Output,
    PassThrough,
    Run,
    ToolCall,
    ToolResult,
    Verdict,
)

if TYPE_CHECKING:
    from agent_hooks import (
        ApprovalResolver,
        EnforcementMode,
        InterceptionEmitter,
        InterceptionRecord,
        Interceptor,
    )

    from ._session import Session


@dataclass(frozen=True)
class _Sessions:
    by_guard: dict[int, Session] = field(default_factory=dict)


class AgentHooks(Guard):
    """Runs interceptors written for Microsoft's agent-hooks contract as one guard.

    The agent-hooks SDK calls the interceptors, combines their verdicts and writes their records.
    Each guardbus run is one agent-hooks session. This guard needs the `agent-hooks` extra.

    :param interceptors: A list of interceptors, a mapping from names to interceptors, or an
        `InterceptionEmitter` that you have configured.
    :param record_sink: A synchronous function that receives each of the SDK's records.
    :param resolver: An agent-hooks resolver that decides escalations. Without a resolver, an
        escalated tool call goes to the bus's approver, and any other escalation is denied.
    :param mode: `"enforce"`, the default, or `"evaluate_only"` to record verdicts without applying
        them.
    :param incremental: Whether interceptors judge a streamed reply chunk by chunk, so that the
        reply can be shown before it is complete.
    :param agent_id: The value of `agent.id` in each context.
    :raises ConfigError: If the SDK is not installed, an option is invalid, or `resolver` or `mode`
        is passed together with an emitter.
    """

    def __init__(
        self,
        interceptors: Iterable[Interceptor] | Mapping[str, Interceptor] | InterceptionEmitter,
        *,
        record_sink: Callable[[InterceptionRecord], None] | None = None,
        resolver: ApprovalResolver | None = None,
        mode: Literal["enforce", "evaluate_only"] | EnforcementMode | None = None,
        incremental: bool = False,
        agent_id: str = "agent",
    ) -> None:
        if find_spec("agent_hooks") is None:
            raise ConfigError(
                "AgentHooks needs the agent-hooks SDK. Install guardbus with its agent-hooks "
                'extra: pip install ".[agent-hooks]" in a checkout.'
            )
        from ._emitters import Emitters
        from ._session import Session

        if not isinstance(incremental, bool):
            raise ConfigError("incremental= takes True or False.")
        if not (isinstance(agent_id, str) and agent_id):
            raise ConfigError("agent_id= takes a string that is not empty.")
        self._emitters = Emitters(interceptors, record_sink, resolver, mode)
        if incremental and self._emitters.declares_buffering:
            raise ConfigError(
                "The emitter's declaration promises buffered output. Remove incremental=True, or "
                'declare "buffered_output": false.'
            )
        self._incremental = incremental
        self._agent_id = agent_id
        self._new_session = Session

    def describe_settings(self) -> Mapping[str, object]:
        mode = "enforce" if self._emitters.enforces else "evaluate_only"
        return {"mode": mode, "incremental": self._incremental}

    def uses_hook(self, hook: str, /) -> bool:
        return hook != "gate" or self._incremental or not self._emitters.enforces

    async def on_start(self, run: Run, /) -> Verdict:
        return await self._session(run).start(run)

    async def on_input(self, event: Input, run: Run, /) -> Verdict:
        return await self._session(run).check_input(event)

    async def before_model(self, call: ModelCall, run: Run, /) -> Verdict:
        session = self._session(run)
        return await session.check(session.contexts.model_call(call))

    def gate(self, run: Run, /) -> Gate:
        return self._session(run).gate() if self._emitters.enforces else PassThrough()

    async def after_model(self, result: ModelResult, run: Run, /) -> Verdict:
        return await self._session(run).check_reply(result)

    async def before_tool(self, call: ToolCall, run: Run, /) -> Verdict:
        return await self._session(run).check_tool_call(call, can_ask=run.can_ask)

    async def after_tool(self, result: ToolResult, run: Run, /) -> Verdict:
        return await self._session(run).check_tool_result(result)

    async def on_output(self, event: Output, run: Run, /) -> Verdict:
        session = self._session(run)
        return await session.check(session.contexts.output(event))

    async def on_end(self, outcome: Outcome, run: Run, /) -> None:
        # There is no session if an earlier guard denied the start of the run.
        if session := run.state.get(_Sessions).by_guard.pop(id(self), None):
            await session.end(outcome)

    def _session(self, run: Run) -> Session:
        sessions = run.state.get(_Sessions).by_guard
        if id(self) not in sessions:
            options = self.guard_options
            sessions[id(self)] = self._new_session(self._emitters, options, self._agent_id, run)
        return sessions[id(self)]
