"""The built-in guards that depend on how the SDK shapes a conversation."""

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    function_tool,
    input_guardrail,
)

from guardbus_guards import PII, SafeErrors, TrimHistory

from .support import (
    SECRET,
    Ends,
    Script,
    Session,
    Shop,
    call,
    go,
    holds,
    is_paired,
    redacts,
    runner,
)

pytestmark = pytest.mark.anyio


async def test_trimming_never_parts_parallel_calls_from_their_results(streamed):
    batch = [[call("refund", amount=1), call("refund", amount=2)] for _ in range(2)]
    shop, session = Shop(batch[0], "One.", batch[1], "Two."), Session()

    for _ in range(2):
        await go(runner(TrimHistory(keep=1)), shop.agent, streamed=streamed, session=session)

    assert all(is_paired(request.input) for request in shop.model.calls)
    assert (len(shop.model.last_call.input), len(session.items)) == (5, 12)


async def test_a_pseudonym_is_revealed_to_the_tool_alone(streamed):
    sent, pii, session = [], PII(action="pseudonymize"), Session()

    @function_tool
    def mail(to: str) -> str:
        sent.append(to)
        return f"Sent to {to}"

    def reply(request):
        return [call("mail", to=request.input[0]["content"])]

    model = Script({"responder": reply}, "Done.")
    guarded = runner(pii, pii.reveal(tools=["mail"]), store=":memory:")
    agent = Agent("A", model=model, tools=[mail])

    result = await go(guarded, agent, "ana@example.com", streamed=streamed, session=session)

    assert sent == ["ana@example.com"]
    assert not holds("ana@example.com", session.written, model.last_call.input, result.new_items)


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
