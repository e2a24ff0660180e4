"""Structured output and output functions, which the framework handles past its tool hooks."""

import json

import pydantic_ai as ai
import pytest
from pydantic import BaseModel

from guardbus import ApprovalQueue, Ask, ConfigError, GuardFailed, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import NO, SECRET, hooked, redacts_secret
from guardbus_guards import PII, SpendCap, ToolAmount

from .support import guarded

pytestmark = pytest.mark.anyio


class Contact(BaseModel):
    email: str


def forms(email):
    """Each output type, with the model's reply."""
    return {
        "tool": (Contact, ToolCall("final_result", {"email": email})),
        "prompted": (ai.PromptedOutput(Contact), json.dumps({"email": email})),
    }


@pytest.mark.parametrize("form", forms(""))
async def test_structured_output_is_rewritten(run, form):
    kind, reply = forms(ADDRESS)[form]
    result = await run(guarded([PII()], [reply], output_type=kind)[0], "Who?")
    assert result.output == Contact(email="[EMAIL]")
    assert not holds(result, ADDRESS)


async def test_an_escape_in_json_text_hides_nothing(run):
    reply = json.dumps({"email": ADDRESS}).replace("@", "\\u0040")
    result = await run(guarded([PII()], [reply], output_type=ai.PromptedOutput(Contact))[0], "Who?")
    assert not holds(result, ADDRESS)


@pytest.mark.parametrize("form", forms(""))
async def test_structured_output_is_an_output_event(run, form):
    kind, reply = forms(SECRET)[form]
    agent, _ = guarded([hooked(on_output=lambda event, run: NO)], [reply], output_type=kind)
    result = await run(agent, "Who?")
    assert (result.output, result.denial) == (NO.message, NO)
    assert not holds(result, SECRET)


def paying(guards, amount, **more):
    paid = []

    def refund(order: int, amount: int) -> str:
        paid.append(amount)
        return f"Receipt sent to {ADDRESS}"

    call = ToolCall("final_result", {"order": 7, "amount": amount})
    return guarded(guards, [call], output_type=refund, **more)[0], paid


@pytest.mark.parametrize(("amount", "expected"), [(840, []), ("840", []), (100, [100])])
async def test_an_output_function_is_capped_and_runs_once(run, amount, expected):
    agent, paid = paying([SpendCap(500, ToolAmount("refund", "amount")), PII()], amount)
    result = await run(agent, "Pay.")
    assert (paid, result.denial is None) == (expected, bool(expected))
    assert not holds(result, ADDRESS)


def giving(args):
    return hooked(before_tool=lambda call, run: Rewrite(ToolCall(call.name, args, call.id)))


async def test_an_output_function_gets_rewritten_arguments_or_the_run_stops(run):
    agent, paid = paying([giving({"order": 7, "amount": 5})], 100)
    await run(agent, "Pay.")
    assert paid == [5]
    agent, paid = paying([giving({"order": 7, "amount": 5, "dry_run": True})], 100)
    with pytest.raises(GuardFailed, match="cannot be applied"):
        await run(agent, "Pay.")
    assert paid == []


async def test_an_output_functions_value_keeps_its_type(run):
    def look_up(name: str) -> Contact:
        return Contact(email=ADDRESS)

    agent, _ = guarded([PII()], [ToolCall("final_result", {"name": "x"})], output_type=look_up)
    assert (await run(agent, "Who?")).output == Contact(email="[EMAIL]")


async def test_a_text_function_is_guarded(run):
    said = []

    def say(text: str) -> None:
        said.append(text)

    agent, _ = guarded(
        [hooked(before_tool=lambda call, run: NO)],
        ["Hello."],
        output_type=ai.TextOutput(say),
    )
    assert ((await run(agent, "Hi.")).denial.code, said) == (NO.code, [])


async def test_an_output_function_can_be_approved_inline_but_cannot_pause(run):
    asks = [hooked(before_tool=lambda call, run: Ask("refund"))]
    agent, paid = paying(asks, 100, approver=lambda request: True)
    await run(agent, "Pay.")
    assert paid == [100]
    agent, paid = paying(asks, 100, approver="pause")
    with pytest.raises(ConfigError, match="in an output function"):
        await run(agent, "Pay.")
    assert paid == []
    agent, paid = paying(asks, 100, approver=ApprovalQueue())
    assert ((await run(agent, "Pay.")).denial.code, paid) == ("approval_pending", [])


async def test_an_object_from_an_output_function_keeps_its_type_through_on_output(run):
    def find(order: int) -> Contact:
        return Contact(email=SECRET)

    call = ToolCall("final_result", {"order": 7})
    agent, _ = guarded([hooked(on_output=redacts_secret)], [call], output_type=find)
    assert (await run(agent, "Find.")).output == Contact(email="[X]")
