"""Splits the time of a run into hops, by noting every moment at which control changes hands.

Each probe wraps a public seam: the adapter's middleware, `Turn`, a guard's hook, the store, an
observer, or the event loop's wait for a socket. A hop's time leaves out the hops that it calls.
"""

import asyncio
import inspect
import selectors
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from time import perf_counter_ns
from types import CoroutineType
from unittest.mock import patch

from agent_framework import AgentMiddleware, ChatMiddleware, ContextProvider, FunctionMiddleware

from guardbus import Guard
from guardbus.adapter import Turn

FRAMEWORK = "framework, model and tool"
TO_EVENT = "context to event"
DISPATCH = "dispatch"
TO_CONTEXT = "verdict to context"
STORE = "store"
NETWORK = "remote: network and server"
OBSERVERS = "observers"

_HOOK_PREFIXES = ("on_", "before_", "after_", "around_", "reserve", "settle")


class Stopwatch:
    def __init__(self) -> None:
        self.hop = FRAMEWORK
        self._since = perf_counter_ns()
        self._spent: Counter[str] = Counter()

    def switch(self, hop: str) -> str:
        """Charge the time so far to the present hop, which is returned, and start `hop`."""
        now, previous = perf_counter_ns(), self.hop
        self._spent[previous] += now - self._since
        self.hop, self._since = hop, now
        return previous

    def lap(self) -> Counter[str]:
        """The nanoseconds of each hop since the last lap."""
        self.switch(self.hop)
        spent, self._spent = self._spent, Counter()
        return spent

    def timed(self, hop: str, function: Callable) -> Callable:
        if inspect.iscoroutinefunction(function):
            return self.awaited(hop, function)

        def probe(*arguments, **options):
            previous = self.switch(hop)
            try:
                answer = function(*arguments, **options)
            finally:
                self.switch(previous)
            if type(answer) is CoroutineType:  # a plain hook may leave the rest to be awaited
                return self.awaited(hop, lambda: answer)()
            return answer

        return probe

    def awaited(self, hop: str, function: Callable, then: str | None = None) -> Callable:
        """`then` is the hop that follows, if it is not the one that came before."""

        async def probe(*arguments, **options):
            previous = self.switch(hop)
            try:
                return await function(*arguments, **options)
            finally:
                self.switch(then or previous)

        return probe


def probe_guard(watch: Stopwatch, name: str, guard: Guard) -> Guard:
    for hook in vars(Guard):
        method = getattr(guard, hook)
        if not (hook.startswith(_HOOK_PREFIXES) and callable(method)) or hook == "on_install":
            continue
        if getattr(method, "__func__", None) is not getattr(Guard, hook):
            inner = _with_probed_proceed(watch, method) if hook.startswith("around_") else method
            setattr(guard, hook, watch.timed(f"{name}.{hook}", inner))
    return guard


def _with_probed_proceed(watch: Stopwatch, around: Callable) -> Callable:
    async def probe(call, proceed, run):
        return await around(call, watch.awaited(DISPATCH, proceed), run)

    return probe


class ProbedStore:
    def __init__(self, watch: Stopwatch, store) -> None:
        self._watch = watch
        self._update = watch.awaited(STORE, store.update)
        self._update_nowait = watch.timed(STORE, store.update_nowait)
        self.keys = watch.awaited(STORE, store.keys)

    async def update(self, key, change, *, ttl=None):
        # `change` is the guard's own code.
        return await self._update(key, self._watch.timed(self._watch.hop, change), ttl=ttl)

    def update_nowait(self, key, change, *, ttl=None):
        return self._update_nowait(key, self._watch.timed(self._watch.hop, change), ttl=ttl)


def probed_loop(watch: Stopwatch) -> asyncio.AbstractEventLoop:
    """A loop that has nothing to do but wait is waiting for the remote guard's reply."""

    class Selector(selectors.DefaultSelector):
        def select(self, timeout=None):
            if timeout == 0:
                return super().select(0)
            return watch.timed(NETWORK, super().select)(timeout)

    return asyncio.SelectorEventLoop(Selector())


@contextmanager
def probed_adapter(watch: Stopwatch) -> Iterator[None]:
    """Entered from the framework, the adapter makes events. From the bus, it applies them."""
    probes = {(Turn, name): _turn_probe for name in ("start", "check", "model", "tool", "end")}
    for base in (AgentMiddleware, ChatMiddleware, FunctionMiddleware):
        probes |= {(seam, "process"): _seam_probe for seam in _adapter_classes(base)}
    for provider in _adapter_classes(ContextProvider):
        probes |= {(provider, name): _provider_probe for name in ("before_run", "after_run")}
    with ExitStack() as patches:
        for (owner, name), probe in probes.items():
            original = getattr(owner, name)
            patches.enter_context(
                patch.object(owner, name, wraps(original)(probe(watch, original)))
            )
        yield


def _adapter_classes(base: type) -> list[type]:
    return [kind for kind in base.__subclasses__() if kind.__module__.startswith("guardbus_maf")]


def _seam_probe(watch: Stopwatch, process: Callable) -> Callable:
    timed = watch.awaited(TO_EVENT, process)

    async def probe(self, context, call_next):
        await timed(self, context, watch.awaited(FRAMEWORK, call_next, then=TO_EVENT))

    return probe


def _provider_probe(watch: Stopwatch, method: Callable) -> Callable:
    return watch.awaited(TO_EVENT, method)


def _turn_probe(watch: Stopwatch, method: Callable) -> Callable:
    timed = watch.awaited(DISPATCH, method, then=TO_CONTEXT)

    async def probe(self, *arguments, **options):
        if method.__name__ in ("model", "tool"):
            call, invoke, *rest = arguments
            arguments = (call, watch.awaited(TO_CONTEXT, invoke), *rest)
        return await timed(self, *arguments, **options)

    return probe
