"""Budgets on a real Microsoft Agent Framework agent, streamed and not."""

import asyncio
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal

import pytest

pytest.importorskip("agent_framework")

from agent_framework import Agent
from pydantic import BaseModel

from guardbus import Bus, Fail, ToolCall, Usage
from guardbus_guards import ModelCalls, ModelCost, Retry, SpendCap, Timeout, Tokens, ToolAmount
from guardbus_maf import denial, middleware, tag
from guardbus_maf.testing import ScriptedClient
from tests.core.stores.processes import processes

from .desk import refund_cap

pytestmark = pytest.mark.anyio

ACME = ModelCost(prices={"acme-large": {"input": 2, "cached_input": "0.50", "output": 8}})


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


def agent_on(bus, script, *tools, model="acme-large", usage=True, **options):
    client = ScriptedClient(script, model=model, usage=usage)
    return Agent(client=client, tools=list(tools), middleware=[middleware(bus)], **options)


async def turn(agent, stream, message="Hello", **options):
    if not stream:
        return await agent.run(message, **options)
    updates = agent.run(message, stream=True, **options)
    async for _ in updates:
        pass
    return await updates.get_final_response()


async def used(bus, subject=None):
    balance = await bus.guards[0].account(bus, subject).balance()
    assert balance.held == 0
    return balance.used


def refund_tool(paid):
    def refund(amount: float):
        paid.append(amount)
        return "Refunded."

    return refund


def refunds(*amounts):
    return [ToolCall("refund", {"amount": amount}) for amount in amounts]


def dollar_bus(store):
    meter = ModelCost(prices={"acme-large": {"input": 0, "output": 300}})
    return Bus([SpendCap("1.00", meter, per="customer").using(timeout=30)], store=store)


async def crowd(store, stream, runs, customer="c-17"):
    """Starts `runs` at 0.30 each, together. Gives how many reached the model, and were refused."""

    async def one():
        session = agent.create_session()
        tag(session, customer=customer)
        return await turn(agent, stream, session=session, options={"max_tokens": 1000})

    async with dollar_bus(store) as bus:
        agent = agent_on(bus, lambda _: [lambda: asyncio.sleep(0.02), "Hi.", Usage(5, 1000)])
        responses = await asyncio.gather(*(one() for _ in range(runs)))
    refused = [each for each in map(denial, responses) if each and each.code == "spend_cap"]
    return len(agent.client.requests), len(refused)


def crowd_in_a_process(store, stream):
    return asyncio.run(crowd(store, stream, 5))


async def test_of_twenty_runs_at_once_only_those_that_fit_reach_the_model(durable, stream):
    assert await crowd(durable, stream, 20) == (3, 17)
    assert await crowd(durable, stream, 1, "someone else") == (1, 0)
    assert await used(dollar_bus(durable), "c-17") == Decimal("0.90")


async def test_the_same_holds_across_four_processes_and_a_restart(durable):
    with ProcessPoolExecutor(4, processes) as pool:
        counts = list(pool.map(crowd_in_a_process, [durable] * 4, [False, True] * 2))
    assert [sum(column) for column in zip(*counts, strict=True)] == [3, 17]
    assert await used(dollar_bus(durable), "c-17") == Decimal("0.90")


@pytest.mark.parametrize("reported_input", [10_000, 2000])
async def test_cached_tokens_are_neither_free_nor_charged_twice(stream, reported_input):
    bus = Bus([SpendCap(5, ACME)], store=":memory:")
    await turn(agent_on(bus, [["Hi.", Usage(reported_input, 500, cache_read_tokens=8000)]]), stream)
    assert await used(bus) == Decimal("0.012")


async def test_an_unpriced_model_is_not_called(stream):
    agent = agent_on(Bus([SpendCap(5, ACME, per="run")]), ["Hi."], model="acme-large-next")
    response = await turn(agent, stream)
    assert agent.client.requests == []
    assert 'ModelCost(prices={"acme-large-next"' in response.text


async def test_a_short_reply_without_usage_is_charged_little(stream):
    bus = Bus([SpendCap(5, ACME)], store=":memory:")
    await turn(agent_on(bus, ["Hi."], usage=False), stream)
    assert 0 < await used(bus) < Decimal("0.0002")


async def test_each_model_call_of_a_tool_loop_is_charged_once(stream):
    bus = Bus([SpendCap(10**6, Tokens())], store=":memory:")
    script = [[*refunds(1), Usage(10, 5)], ["Done.", Usage(20, 7)]]
    await turn(agent_on(bus, script, refund_tool([])), stream)
    assert await used(bus) == 42


@pytest.mark.parametrize("per", ["run", None])
async def test_a_tree_of_agents_shares_one_limit(stream, per):
    bus = Bus([SpendCap(5, ModelCalls(), per=per)], store=":memory:")
    helpers = [agent_on(bus, ["Found it."], name=f"helper_{n}") for n in range(8)]
    delegations = [ToolCall(helper.name, {"task": "Look."}) for helper in helpers]
    parent = agent_on(bus, [delegations, "Done."], *(helper.as_tool() for helper in helpers))
    response = await turn(parent, stream)
    assert sum(len(agent.client.requests) for agent in [parent, *helpers]) == 5
    assert denial(response).code == "spend_cap"
    assert per == "run" or await used(bus) == 5


async def test_an_abandoned_stream_is_charged():
    bus = Bus([SpendCap(10**6, Tokens())], store=":memory:")
    agent = agent_on(bus, [["One ", "two ", lambda: asyncio.sleep(60), "three."]])
    updates = agent.run("Count.", stream=True, options={"max_tokens": 100})
    await anext(aiter(updates))
    await updates.close()
    assert await used(bus) > 100


class Order(BaseModel):
    total: Decimal


async def test_an_amount_inside_a_typed_argument_is_counted_unless_the_tool_fails(stream):
    def pay(order: Order):
        return "Paid." if Order.model_validate(order).total > 10 else Fail("Too small.")

    bus = Bus([SpendCap(500, ToolAmount("pay", "order.total"))], store=":memory:")
    calls = [ToolCall("pay", {"order": {"total": total}}) for total in ("19.99", 5)]
    await turn(agent_on(bus, [calls, "Done."], pay), stream)
    assert await used(bus) == Decimal("19.99")


async def test_each_retry_of_a_call_that_timed_out_is_charged(stream):
    async def refund(amount: float):
        started.append(amount)
        await asyncio.sleep(60)

    started = []
    retry = Retry(attempts=3, tools=["refund"], backoff=0.001)
    bus = Bus([refund_cap(), retry, Timeout(tool=0.2)], store=":memory:")
    await turn(agent_on(bus, [refunds(200), "Sorry."], refund), stream)
    assert (started, await used(bus)) == ([200, 200], 400)


async def test_the_amount_that_counts_is_the_one_that_the_tool_is_given():
    paid, bus = [], Bus([SpendCap(500, ToolAmount("refund", "amount"))], store=":memory:")
    await agent_on(bus, [*refunds("420.00", True), "Done."], refund_tool(paid)).run("Refund.")
    assert await used(bus) == sum(paid) == 421
