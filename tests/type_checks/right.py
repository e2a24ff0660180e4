"""Guards as a user writes them. `mypy --strict` must accept every line."""

from dataclasses import dataclass, replace
from typing import assert_type

from guardbus import (
    Ask,
    Attempt,
    Bus,
    Deny,
    Fail,
    Flag,
    Gate,
    Guard,
    HoldBack,
    Input,
    ModelCall,
    ModelResult,
    Ok,
    Outcome,
    Output,
    Proceed,
    Rewrite,
    Run,
    Settlement,
    ToolCall,
    ToolResult,
    Verdict,
    guard,
)
from guardbus.testing import Transcript, assert_fired, check, converse, every_chunking
from guardbus_guards import CircuitBreaker, ErrorLimit, Retry, SafeErrors, Timeout, TrimHistory


@dataclass(frozen=True)
class Count:
    calls: int = 0


class Lines:
    async def feed(self, text: str) -> str:
        return text


class Mine(Guard):
    def on_start(self, run: Run) -> None:
        run.emit(run.tags.get("customer"))

    async def on_input(self, event: Input, run: Run) -> Verdict:
        visits = await run.session.update(Count, lambda old: replace(old, calls=old.calls + 1))
        assert_type(visits, Count)
        return Rewrite(event.map_text(str.strip).with_message("Be brief."))

    def before_model(self, request: ModelCall, run: Run) -> Rewrite | None:
        return Rewrite(request.with_instruction("Finish.")) if request.iteration else None

    def before_tool(self, call: ToolCall, run: Run) -> Ask | Deny | None:
        assert_type(run.state.get(Count).calls, int)
        return Ask("large") if call.args.get("amount", 0) > 500 else None

    async def around_tool(
        self, call: ToolCall, proceed: Proceed[ToolCall, ToolResult], run: Run
    ) -> ToolResult | Deny:
        result = await proceed(call)
        return await proceed(call) if result.error and proceed.repeatable else result

    async def reserve(self, attempt: Attempt, run: Run) -> Deny | None:
        return Deny("spent") if attempt.number > 2 else None

    def settle(self, settlement: Settlement, run: Run) -> None:
        run.emit(settlement.status)

    def after_model(self, result: ModelResult, run: Run) -> Flag | None:
        return None if result.usage else Flag("no_usage")

    def gate(self, run: Run) -> Gate:
        return Lines()

    async def on_end(self, outcome: Outcome, run: Run) -> None:
        run.emit(outcome)


@guard
def no_deletes(call: ToolCall, run: Run) -> Verdict:
    return Deny("forbidden") if call.name == "delete" else None


@guard(gate=lambda run: HoldBack("ORCHID"))
async def no_plans(event: Input | Output, run: Run) -> Deny | None:
    return Deny("secret") if "ORCHID" in event.text else None


def find(name: str) -> Ok[int] | Fail:
    return Ok(7) if name else Fail("No name.", transient=False)


bus = Bus(
    [
        assert_type(Mine().using(timeout=1), Mine),
        no_deletes,
        no_plans.using(shadow=True),
        TrimHistory(keep=5, summarize=lambda messages: messages[0].text),
        CircuitBreaker(exempt=["poll"]),
        ErrorLimit(total=9),
        SafeErrors(formatter=lambda error: Fail("Down.", code="db")),
        Retry(attempts=3, tools=["find"]),
        Timeout(30),
    ],
    store=":memory:",
    observers=[print],
)


def plain_test() -> None:
    assert_type(check(no_deletes, ToolCall("delete")).event, ToolCall)
    assert_fired(converse(bus, "Hi", [ToolCall("find"), ["Do", "ne"]], tools=[find]), "on_end")


async def async_test() -> None:
    assert_type((await check([no_plans], Output("Hi"))).event, Output)
    assert_type(await every_chunking(no_plans, "Hi"), Transcript)
    async with bus.run() as run:
        assert_type(await run.check(Output("Hi")), Output)
