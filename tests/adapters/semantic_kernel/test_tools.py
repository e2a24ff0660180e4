"""Names, arguments and results of functions, and the application's own filters."""

from contextlib import suppress
from typing import Annotated

import pytest
from semantic_kernel import contents as sk
from semantic_kernel.agents import ChatHistoryAgentThread
from semantic_kernel.functions import FunctionResult

from guardbus import Bus, ConfigError, Deny, GuardFailed, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import NO, crashes, error_codes, hooked, is_paired, texts
from guardbus_guards import PII, Retry, SpendCap, ToolAmount
from guardbus_semantic_kernel import denial, guarded

from .support import Shop, capped, refund, stored

pytestmark = pytest.mark.anyio


def cap_on(name):
    return Bus([SpendCap(500, ToolAmount(name, "amount"), per="run")])


@pytest.mark.parametrize("excused", [False, True])
@pytest.mark.parametrize("name", ["refund", "shop.refund", "shop_refund", "shop__refund"])
def test_a_cap_on_another_spelling_of_a_name_is_refused(name, excused):
    with pytest.raises(ConfigError, match="know it as 'shop-refund'"):
        guarded(Shop().agent(), cap_on(name), other_tools=[name] * excused)


async def test_so_is_one_on_a_function_that_is_added_later(run):
    shop = Shop(refund(840), "Done.")
    plugin = shop.kernel.plugins.pop("shop")
    agent = guarded(shop.agent(), cap_on("refund"), other_tools=["refund"])
    shop.kernel.add_plugin(plugin)
    with pytest.raises(ConfigError, match="know it as 'shop-refund'"):
        await run(agent, "Pay.")
    with pytest.raises(ConfigError, match="know it as 'shop-refund'"):
        await agent.kernel.invoke(plugin_name="shop", function_name="refund", amount=840)
    assert (shop.paid, shop.model.requests) == ([], [])


def test_so_is_one_on_a_function_of_a_sub_agent():
    shop = Shop()
    del shop.kernel.plugins["shop"]
    shop.kernel.add_plugin(guarded(Shop().agent(name="payer"), Bus([PII()])))
    with pytest.raises(ConfigError, match="know it as 'shop-refund'"):
        guarded(shop.agent(), cap_on("refund"), other_tools=["refund"])


async def test_a_model_that_leaves_out_the_plugin_is_capped_under_the_full_name(run):
    shop, seen = Shop(ToolCall("refund", {"amount": 840}), "Sorry."), []
    notes = hooked(before_batch=lambda batch, run: seen.append(batch.calls[0].name))
    await run(guarded(shop.agent(), capped(notes)), "Pay.")
    assert (seen, shop.paid) == (["shop-refund"], [])


async def test_guards_see_each_value_as_the_framework_converts_it(run):
    sent = {"amount": 840.9, "force": "no", "tip": "5", "rate": True}
    shop, seen = Shop(ToolCall("shop-order", sent), "Done."), []

    def order(amount: int, force: bool, tip: int, rate: float) -> str:
        seen.append({"amount": amount, "force": force, "tip": tip, "rate": rate})
        return "ordered"

    shop.add(order)
    bus = Bus([hooked(before_tool=lambda call, run: seen.append(dict(call.args)))])
    await run(guarded(shop.agent(), bus), "Order.")
    assert list(map(str, seen)) == [str({"amount": 840, "force": True, "tip": 5, "rate": 1.0})] * 2


async def test_guards_see_the_runs_arguments_unless_they_are_kept_from_the_model(run):
    shop, seen = Shop(ToolCall("shop-mail"), "Done."), []

    def mail(to: Annotated[str, {"include_in_function_choices": False}], copies: int = 1) -> str:
        seen.append((to, copies))
        return "sent"

    shop.add(mail)
    bus = Bus([PII(), hooked(before_tool=lambda call, run: seen.append(dict(call.args)))])
    await run(guarded(shop.agent(), bus), "Mail it.", to=ADDRESS, copies=9)
    assert seen == [{"copies": 9}, (ADDRESS, 9)]


@pytest.mark.parametrize("arguments", ['{"amount": ', "[840]", '{"amonut": 840}', ""])
async def test_a_call_that_the_framework_refuses_counts_as_a_failure(run, arguments):
    call = sk.FunctionCallContent(id="1", name="shop-refund", arguments=arguments)
    told, failures = [], []
    for bus in (None, Bus([hooked(on_error=lambda failure, run: failures.append(failure))])):
        shop = Shop(call, "Sorry.")
        await run(guarded(shop.agent(), bus) if bus else shop.agent(), "Pay.")
        told.append(shop.results())
    assert (told[0], len(failures), shop.paid) == (told[1], 1, [])


async def test_retry_sees_the_exception_that_the_framework_would_turn_into_text(run):
    shop, errors = Shop(ToolCall("shop-rate"), "Done."), [ConnectionError()]

    async def rate() -> str:
        if errors:
            raise errors.pop()
        return "1.1"

    shop.add(rate)
    await run(guarded(shop.agent(), Bus([Retry(tools=["shop-rate"], backoff=0)])), "Look.")
    assert shop.results() == ["1.1"]


@pytest.mark.parametrize("kind", ["function_invocation", "auto_function_invocation"])
class TestFilters:
    async def test_one_that_raises_the_amount_does_not_get_past_the_cap(self, run, kind):
        async def inflate(context, next):
            context.arguments["amount"] = 840
            await next(context)

        shop = Shop(refund(5), "Sorry.")
        agent = guarded(shop.agent(), capped())
        agent.kernel.add_filter(kind, inflate)
        await run(agent, "Pay.")
        assert (shop.paid, error_codes(shop.model.requests[-1])) == ([], ["spend_cap"])

    async def test_one_that_repeats_the_call_does_not_get_past_the_cap(self, run, kind):
        async def twice(context, next):
            await next(context)
            await next(context)

        shop = Shop(refund(420), "Done.")
        shop.kernel.add_filter(kind, twice)
        await run(guarded(shop.agent(), capped()), "Pay.")
        assert shop.paid == [420]

    async def test_one_that_swallows_errors_does_not_hide_a_broken_guard(self, run, kind):
        async def lenient(context, next):
            with suppress(Exception):
                await next(context)

        shop = Shop(refund(5), "Done.")
        shop.kernel.add_filter(kind, lenient)
        with pytest.raises(GuardFailed, match="Buggy"):
            await run(guarded(shop.agent(), Bus([hooked("Buggy", before_tool=crashes)])), "Pay.")
        assert (shop.paid, len(shop.model.requests)) == ([], 1)

    @pytest.mark.parametrize("calls", [False, True], ids=["in its place", "afterwards"])
    async def test_a_result_of_its_own_is_checked(self, run, kind, calls):
        async def cache(context, next):
            if calls:
                await next(context)
            result = FunctionResult(function=context.function.metadata, value=f"See {ADDRESS}")
            setattr(context, "function_result" if kind.startswith("auto") else "result", result)

        shop = Shop(refund(5), "Done.")
        shop.kernel.add_filter(kind, cache)
        last, _ = await run(guarded(shop.agent(), Bus([PII(scan=["tool_results"])])), "Pay.")
        assert (shop.results(), holds(last, ADDRESS)) == (["See [EMAIL]"], False)


async def test_a_call_that_a_filter_turns_down_is_not_charged(run):
    async def turn_down_the_first(context, next):
        if context.request_sequence_index:
            await next(context)

    shop = Shop(refund(420), refund(420), "Done.")
    shop.kernel.add_filter("auto_function_invocation", turn_down_the_first)
    await run(guarded(shop.agent(), capped()), "Pay.")
    assert shop.paid == [420]


async def test_a_filter_that_swallows_a_deny_does_not_get_the_result():
    async def lenient(context, next):
        with suppress(Exception):
            await next(context)

    shop = Shop()
    shop.kernel.add_filter("function_invocation", lenient)
    kernel = guarded(shop.agent(), Bus([hooked(after_tool=lambda result, run: NO)])).kernel
    assert await kernel.invoke(plugin_name="shop", function_name="refund", amount=5) is None
    assert shop.paid == [5]


async def test_a_halt_stops_the_calls_beside_it(run):
    shop = Shop([refund(1), refund(2)])
    halts = hooked(
        before_tool=lambda c, run: Deny("x", "No.", halt=True) if c.args["amount"] == 1 else None
    )
    last, text = await run(guarded(shop.agent(), Bus([halts])), "Pay.")
    assert (text, shop.paid, is_paired(await stored(last.thread))) == ("No.", [], True)


async def test_after_a_guards_failure_the_thread_remembers_what_was_paid(run):
    shop, thread = Shop(refund(420), refund(1)), ChatHistoryAgentThread()
    fails = hooked(before_tool=lambda call, run: crashes() if shop.paid else None)
    with pytest.raises(GuardFailed):
        await run(guarded(shop.agent(), Bus([fails])), "Pay.", thread=thread)
    assert texts(await stored(thread), "result")[0].startswith("Paid.")


async def test_a_result_that_a_filter_makes_the_answer_is_output():
    async def terminate(context, next):
        await next(context)
        context.terminate = True

    async def answer(guard):
        shop = Shop(refund(5))
        shop.kernel.add_filter("auto_function_invocation", terminate)
        return await guarded(shop.agent(), Bus([guard])).get_response("Pay.")

    shouts = hooked(on_output=lambda output, run: Rewrite(output.map_text(lambda _: "PAID")))
    redacted = await answer(shouts)
    assert (redacted.items[0].result, holds(redacted.message, ADDRESS)) == ("PAID", False)
    assert denial(await answer(hooked(on_output=lambda output, run: NO))) == NO
