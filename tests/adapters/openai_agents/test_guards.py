"""The built-in guards that depend on how the SDK shapes a conversation."""

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    function_tool,
    input_guardrail,
)

from guardbus_guards import SafeErrors

from .support import (
    SECRET,
    Ends,
    Script,
    Shop,
    call,
    go,
    holds,
    redacts,
    runner,
)

pytestmark = pytest.mark.anyio


async def test_safe_errors_comes_before_the_tools_own_report():
    @function_tool(failure_error_function=lambda context, error: str(error))
    def broken() -> str:
        raise ValueError(SECRET)

    model = Script(call("broken"), "Sorry.")

    await go(runner(SafeErrors()), Agent("A", model=model, tools=[broken]))

    assert model.tool_outputs
    assert not holds(SECRET, model.last_call.input)


async def test_the_sdks_own_guardrails_get_the_checked_input_and_still_trip(streamed):
    seen, ends = [], Ends()

    @input_guardrail(run_in_parallel=False)
    def trips(context, agent, input):
        seen.append(input)
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    agent = Shop("Never.", input_guardrails=[trips]).agent

    with pytest.raises(InputGuardrailTripwireTriggered):
        await go(runner(redacts("on_input"), ends), agent, SECRET, streamed=streamed)

    assert (holds("[X]", seen), holds(SECRET, seen), ends.outcomes) == (True, False, ["failed"])
