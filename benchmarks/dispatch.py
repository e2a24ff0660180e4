"""One event through idle guards, beside pluggy, blinker and the emitter of agent-hooks.

pluggy and blinker are given the same event, and call as many idle receivers. Neither times them
or limits their time. The emitter does more than the bus: it copies the context for every
interceptor, hashes it, and keeps a record.
"""

from contextlib import AsyncExitStack

import anyio

from guardbus import Bus, Message, ModelCall, Run, ToolCall

from ._idle import AsyncIdle, IdleInterceptor, conversation, idle
from ._table import backends, show, skipped
from ._timing import Side, compare, race

CALL = ToolCall("issue_refund", {"order": "A-7", "amount": 100})

TARGET_GUARDS = 5
ASYNC_TARGETS = {"asyncio": 2, "trio": 3}
EMITTER_TARGETS = {2: 1 / 30, 200: 1 / 300}  # by the number of messages


def checks(run: Run) -> Side:
    async def side(times: int) -> None:
        for _ in range(times):
            await run.check(CALL)

    return side


def pluggy_calls(count: int) -> Side:
    import pluggy

    class Specification:
        @pluggy.HookspecMarker("bench")
        def before_tool(self, event, run): ...

    class Plugin:
        @pluggy.HookimplMarker("bench")
        def before_tool(self, event, run):
            return None

    manager = pluggy.PluginManager("bench")
    manager.add_hookspecs(Specification)
    for _ in range(count):
        manager.register(Plugin())
    hook = manager.hook.before_tool
    assert len(hook.get_hookimpls()) == count

    async def side(times: int) -> None:
        for _ in range(times):
            hook(event=CALL, run=None)

    return side


def blinker_sends(count: int) -> Side:
    import blinker

    signal = blinker.Signal()
    for _ in range(count):

        async def receiver(event, run):
            return None

        signal.connect(receiver, weak=False)
    assert len(signal.receivers) == count

    async def side(times: int) -> None:
        for _ in range(times):
            await signal.send_async(CALL, run=None)

    return side


def model_checks(run: Run, messages: int) -> Side:
    history = [Message(role, text) for role, text in conversation(messages)]

    async def side(times: int) -> None:
        for _ in range(times):
            await run.check(ModelCall(history, model="instant"))

    return side


def emissions(count: int, messages: int) -> Side:
    from agent_hooks import AgentContextBuilder, InterceptionEmitter

    emitter = InterceptionEmitter().set_max_records(1)
    for _ in range(count):
        emitter.register(IdleInterceptor())
    builder = AgentContextBuilder(agent_id="desk", framework="none", session_id="s-1")
    history = [{"role": role, "content": text} for role, text in conversation(messages)]

    async def side(times: int) -> None:
        for _ in range(times):
            await emitter.emit(builder.pre_model_call(model_id="instant", messages=history))

    return side


def _ignore(record: object) -> None:
    return None


async def _against_signals(backend: str, count: int, rounds: int) -> list[dict]:
    cases = {
        "def guards": (Bus(idle(count)), "pluggy", 0.5),
        "def guards, an observer": (Bus(idle(count), observers=[_ignore]), "pluggy", 1),
        "async guards": (Bus(idle(count, AsyncIdle)), "blinker", ASYNC_TARGETS[backend]),
    }
    peers = {"pluggy": pluggy_calls, "blinker": blinker_sends}
    sides = {name: side(count) for name, side in peers.items() if not skipped(name)}
    async with AsyncExitStack() as runs:
        for case, (bus, _, _) in cases.items():
            sides[case] = checks(await runs.enter_async_context(bus.run()))
        costs = await race(sides, rounds)
    return [
        {"backend": backend, "guards": count, "case": case}
        | compare(costs[case], peer, costs[peer], target if count == TARGET_GUARDS else None)
        for case, (_, peer, target) in cases.items()
        if peer in costs
    ]


async def _against_emitter(count: int, messages: int, rounds: int) -> dict:
    """Both sides build their event from a list of messages, and then dispatch it."""
    async with Bus(idle(count)).run() as run:
        sides = {"bus": model_checks(run, messages), "emitter": emissions(count, messages)}
        costs = await race(sides, rounds)
    target = EMITTER_TARGETS.get(messages) if count == TARGET_GUARDS else None
    row = {"backend": "asyncio", "guards": count, "case": f"a model call, {messages:,} messages"}
    return row | compare(costs["bus"], "agent-hooks emitter", costs["emitter"], target)


def measure(quick: bool) -> list[dict]:
    rounds, counts = (3, [TARGET_GUARDS]) if quick else (50, [1, TARGET_GUARDS, 20])
    rows = []
    for backend in backends():
        for count in counts:
            rows += anyio.run(_against_signals, backend, count, rounds, backend=backend)
    if not skipped("agent_hooks"):
        sizes = [(count, messages) for count in counts for messages in EMITTER_TARGETS]
        for count, messages in sizes if quick else [*sizes, (TARGET_GUARDS, 2000)]:
            rows.append(anyio.run(_against_emitter, count, messages, rounds // 2 + 1))
    return rows + skipped("trio", "pluggy", "blinker", "agent_hooks")


if __name__ == "__main__":
    show(measure)
