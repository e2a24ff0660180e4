"""Checks the guard's options, and makes the SDK's emitters from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from inspect import iscoroutinefunction
from typing import Any, TypeAlias

from agent_hooks import (
    CompositionConfig,
    EnforcementMode,
    InterceptionEmitter,
    InterceptionRecord,
    Interceptor,
    OnApproval,
)

from guardbus import ConfigError

RecordSink: TypeAlias = Callable[[InterceptionRecord], None]


class Emitters:
    """Supplies the user's emitter, or a new one for each emission so that no records pile up."""

    def __init__(self, interceptors: Any, record_sink: Any, resolver: Any, mode: Any) -> None:
        self.record_sink = _checked_sink(record_sink)
        self._resolver = resolver
        self._own: InterceptionEmitter | None = None
        self._surface: Mapping[str, Any] = {}
        #: Whether a declaration says that a fault at a tool ends the run.
        self.halts_on_fault = False
        if isinstance(interceptors, InterceptionEmitter):
            self._adopt(interceptors, mode)
            return
        self._interceptors = _checked_interceptors(interceptors)
        self._mode = _checked_mode(mode)
        if resolver is not None and not callable(getattr(resolver, "resolve", None)):
            raise ConfigError(
                "resolver= takes an agent-hooks resolver, with a method resolve(request). For a "
                "plain function, use Bus(approver=)."
            )

    @property
    def names(self) -> list[str]:
        """The interceptors' names. A user's emitter reveals them only in its records."""
        return [] if self._own else [name for name, _ in self._interceptors]

    @property
    def enforces(self) -> bool:
        return self._mode is EnforcementMode.ENFORCE

    @property
    def declares_buffering(self) -> bool:
        return bool(self._surface.get("buffered_output"))

    def emitter(self, *, shadow: bool, bus_may_approve: bool = False) -> InterceptionEmitter:
        if self._own is not None:
            return self._own
        # The SDK's default would let an approval skip the interceptors after the one that asked.
        composition = CompositionConfig.first_deny(OnApproval.RESUME)
        if bus_may_approve and self._resolver is None:
            composition = CompositionConfig.run_all()
        emitter = InterceptionEmitter(
            mode=EnforcementMode.EVALUATE_ONLY if shadow else self._mode,
            resolver=self._resolver,
            composition=composition,
            timeout=None,  # the bus enforces the time limit; the SDK's timer needs asyncio
        )
        for name, interceptor in self._interceptors:
            emitter.register(interceptor, name)
        return emitter.set_record_sink(self.record_sink) if self.record_sink else emitter

    def _adopt(self, emitter: InterceptionEmitter, mode: Any) -> None:
        if self._resolver is not None or mode is not None:
            raise ConfigError(
                "An emitter has its own resolver and mode. Give them to InterceptionEmitter(...), "
                "not to AgentHooks."
            )
        self._own, self._mode = emitter, emitter.mode
        if self.record_sink:
            emitter.set_record_sink(self.record_sink)
        if declaration := emitter.declaration:
            self._surface = declaration.surface
            posture = declaration.configuration["posture"]["tool_seam_host_error"]
            self.halts_on_fault = posture == "terminate"


def _checked_interceptors(given: Any) -> list[tuple[str, Interceptor]]:
    if not isinstance(given, Iterable) or isinstance(given, (str, set, frozenset)):
        raise ConfigError("AgentHooks takes a list of interceptors, as in AgentHooks([Policy()]).")
    if isinstance(given, Mapping):
        named = [(str(name), interceptor) for name, interceptor in given.items()]
    else:
        named = [(type(interceptor).__name__, interceptor) for interceptor in given]
    if not named:
        raise ConfigError("AgentHooks has no interceptor, so it would deny every run. Pass one.")
    for _, interceptor in named:
        name = getattr(interceptor, "__name__", type(interceptor).__name__)
        if not callable(getattr(interceptor, "intercept", None)):
            raise ConfigError(f"{name} is not an interceptor. Give it a method intercept(context).")
        if isinstance(interceptor, type):
            raise ConfigError(f"{name} is a class. Pass an instance: {name}().")
    return named


def _checked_mode(mode: Any) -> EnforcementMode:
    try:
        return EnforcementMode("enforce" if mode is None else mode)
    except ValueError:
        raise ConfigError(f'mode= is "enforce" or "evaluate_only", not {mode!r}.') from None


def _checked_sink(sink: Any) -> RecordSink | None:
    if sink is None:
        return None
    if not callable(sink) or any(map(iscoroutinefunction, (sink, type(sink).__call__))):
        raise ConfigError(
            "record_sink= takes a synchronous function, such as records.append. For async work, "
            "have the function put the record on a queue."
        )
    checked: RecordSink = sink
    return checked
