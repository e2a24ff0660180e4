"""Arguments and results in the forms that only this framework has."""

from dataclasses import replace

import pydantic_ai as ai
import pytest
from pydantic import BaseModel, Field

from guardbus import Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS, PNG
from guardbus_contract.support import Tools, hooked, texts
from guardbus_guards import PII, SpendCap, ToolAmount

from .support import guarded

pytestmark = pytest.mark.anyio


class Order(BaseModel):
    amount: int


class Customer(BaseModel):
    name: str
    email: str = Field(exclude=True)


@pytest.mark.parametrize("args", [{"amount": "840"}, {"order": {"amount": "840"}}])
async def test_guards_see_a_lone_model_as_its_schema_declares_it(args):
    paid, seen = [], []

    def refund(order: Order) -> str:
        paid.append(order)

    notes = hooked(before_tool=lambda call, run: seen.append(call.args))
    guards = [notes, SpendCap(500, ToolAmount("refund", "amount"))]
    await guarded(guards, [ToolCall("refund", args), "No."], tools=[refund])[0].run("Pay.")
    assert (seen, paid) == ([{"amount": 840}], [])


async def test_a_tools_own_validator_sees_a_rewrite():
    def at_most_ten(ctx, amount):
        if amount > 10:
            raise ai.ModelRetry("Ten at most.")

    tools = Tools()
    raises = hooked(before_tool=lambda call, run: Rewrite(replace(call, args={"amount": 50})))
    tool = ai.Tool(tools.all[1], args_validator=at_most_ten)
    agent, model = guarded([raises], [ToolCall("refund", {"amount": 5}), "No."], tools=[tool])
    await agent.run("Pay.")
    assert tools.ran == []
    assert "Ten at most." in texts(model.requests[-1], "result")[0]


@pytest.mark.parametrize("failure", [ai.ModelRetry, ai.ToolFailed])
async def test_a_failure_that_is_meant_for_the_model_is_checked(run, failure):
    def find() -> str:
        raise failure(f"No account for {ADDRESS}")

    agent, model = guarded([PII()], [ToolCall("find"), "Sorry."], tools=[find])
    result = await run(agent, "Find.")
    assert "No account for [EMAIL]" in texts(model.requests[-1], "result")[0]
    assert not holds([result, model.sent], ADDRESS)


IMAGE = ai.BinaryImage(PNG, media_type="image/png")


@pytest.mark.parametrize("beside", [[], [IMAGE]], ids=["alone", "beside a file"])
@pytest.mark.parametrize("name", ["Mira", ADDRESS])
async def test_an_object_keeps_its_type_and_loses_what_its_json_hides(name, beside):
    def find() -> list:
        return [Customer(name=name, email=ADDRESS), *beside]

    result = await guarded([PII()], [ToolCall("find"), "Done."], tools=[find])[0].run("Find.")
    customer = Customer(name=name.replace(ADDRESS, "[EMAIL]"), email="[EMAIL]")
    assert result.all_messages()[2].parts[0].content == [customer, *beside]
