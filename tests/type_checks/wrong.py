"""Mistakes that `mypy --strict` must catch: on each marked line, and with that code."""

from dataclasses import dataclass

from guardbus import (
    Bus,
    Deny,
    Guard,
    Input,
    Output,
    Proceed,
    Rewrite,
    Run,
    ToolCall,
    ToolResult,
    Verdict,
    guard,
)
from guardbus_guards import Retry


@dataclass(frozen=True)
class Count:
    calls: int = 0


class Mine(Guard):
    def on_input(self, event: Output, run: Run) -> None:  # error: override
        return None

    def before_tool(self, call: ToolCall, run: Run) -> bool:  # error: override
        return False

    async def after_tool(self, result: ToolResult) -> None:  # error: override
        return None

    async def around_tool(
        self, call: ToolCall, proceed: Proceed[ToolCall, ToolResult], run: Run
    ) -> ToolResult:
        return proceed(call)  # error: return-value

    def on_output(self, event: Output, run: Run) -> Verdict:
        event.text = "changed"  # error: misc
        run.state.update(Count, lambda count: "one")  # error: arg-type return-value
        run.emit(run.state.get(Count).total)  # error: attr-defined
        return Rewrite("changed")  # error: arg-type

    def gate(self, run: Run) -> str:  # error: override
        return "text"


@guard  # error: arg-type
def says_no(event: Input, run: Run) -> bool:
    return False


Bus([Mine])  # error: list-item
Deny("forbidden", halt="yes")  # error: arg-type
Retry(tries=3)  # error: call-arg
