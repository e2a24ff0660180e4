"""Python 3.14 evaluates annotations on demand, so they may name what only a type checker sees."""

import sys
from typing import TYPE_CHECKING

import pytest

from guardbus import Bus, ConfigError, Denied, Deny, Guard, Input, guard
from guardbus_guards import PII, ToolPolicy

if TYPE_CHECKING:
    from guardbus import ApprovalRequest, Run, ToolCall
    from guardbus_guards.pii import Span

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once"),
]


async def payments(bus):
    """The amounts that a tool pays when it is asked for 5 and then for 500."""
    paid = []

    @bus.tool
    async def pay(amount: int) -> Run:
        paid.append(amount)

    await pay(5)
    with pytest.raises(Denied):
        await pay(500)
    return paid


async def test_a_function_is_a_guard():
    @guard
    def limit(event: Input | ToolCall, run: Run):
        if not isinstance(event, Input) and event.args["amount"] > 100:
            return Deny("too_much")

    assert await payments(Bus([limit])) == [5]


async def test_a_method_is_a_hook():
    class Limit(Guard):
        def before_tool(self, call: ToolCall, run: Run):
            if call.args["amount"] > 100:
                return Deny("too_much")

    assert await payments(Bus([Limit()])) == [5]


def test_a_hook_that_is_annotated_for_another_event_is_refused():
    class Confused(Guard):
        def on_input(self, call: ToolCall, run: Run): ...

    with pytest.raises(ConfigError, match="annotated for before_tool"):
        Bus([Confused()])


async def test_callbacks_are_accepted():
    def small(call: ToolCall, run: Run):
        return call.args["amount"] <= 100

    def find_nothing(text: str) -> list[Span]:
        return []

    def refuse(request: ApprovalRequest):
        return False

    chain = [PII(detectors=[find_nothing]), ToolPolicy(when={"pay": small})]
    assert await payments(Bus(chain, approver=refuse)) == [5]
