"""Every way to a function's body, other than a call by the agent's model, passes the guards."""

import asyncio
import multiprocessing

import pytest
from semantic_kernel import Kernel
from semantic_kernel import contents as sk
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.functions import KernelArguments
from semantic_kernel.prompt_template import PromptTemplateConfig

from guardbus import Bus, ConfigError, Denied, GuardFailed, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import NO, crashes, error_codes, hooked
from guardbus_guards import PII, ModelCalls, SpendCap, ToolAmount
from guardbus_semantic_kernel import denial, guarded

from .support import Shop, capped, refund, stored

pytestmark = pytest.mark.anyio

REFUND = {"plugin_name": "shop", "function_name": "refund"}
TEMPLATES = {
    "semantic-kernel": "Note: {{shop.refund amount='%d'}}",
    "jinja2": "Note: {{shop_refund(amount=%d)}}",
    "handlebars": "Note: {{shop-refund amount=%d}}",
}
WAYS = {
    "invoke": lambda kernel, amount: kernel.invoke(**REFUND, amount=amount),
    "clone": lambda kernel, amount: kernel.clone().invoke(**REFUND, amount=amount),
    "function": lambda kernel, amount: kernel.get_function("shop", "refund")(kernel, amount=amount),
}


@pytest.mark.parametrize("way", WAYS)
async def test_the_applications_own_call_is_capped_and_redacted(way):
    shop = Shop()
    kernel = guarded(shop.agent(), capped(PII())).kernel
    with pytest.raises(Denied) as raised:
        await WAYS[way](kernel, 840)
    result = await WAYS[way](kernel, 420)
    assert (raised.value.verdict.code, shop.paid) == ("spend_cap", [420])
    assert (result.value, holds(result, ADDRESS)) == ("Paid. The receipt went to [EMAIL].", False)


async def test_calls_outside_a_run_share_a_cap_by_their_tags():
    shop, cap = Shop(), SpendCap(500, ToolAmount("shop-refund", "amount"), per="customer")
    bus = Bus([cap], store=":memory:")
    kernel = guarded(shop.agent(), bus, tags=lambda given: {"customer": given["who"]}).kernel
    await kernel.invoke(**REFUND, amount=420, who="c-1")
    with pytest.raises(Denied):
        await kernel.invoke(**REFUND, amount=420, who="c-1")
    with pytest.raises(ConfigError, match="who"):
        await kernel.invoke(**REFUND, amount=1)
    assert shop.paid == [420]


async def test_a_call_that_the_application_hands_to_the_kernel_is_capped():
    shop, history = Shop(), sk.ChatHistory()
    call = sk.FunctionCallContent(id="1", name="shop-refund", arguments='{"amount": 840}')
    await guarded(shop.agent(), capped()).kernel.invoke_function_call(call, history)
    assert (shop.paid, "spend_cap" in history[0].items[0].result) == ([], True)


async def test_a_function_that_streams_is_checked_before_it_starts_and_before_it_is_read():
    shop, started = Shop(), []

    async def lines(topic: str):
        started.append(topic)
        for line in ("Hello.", ADDRESS):
            yield line

    shop.add(lines)
    no_secrets = hooked(before_tool=lambda call, run: NO if call.args["topic"] == "plans" else None)
    kernel = guarded(shop.agent(), Bus([PII(), no_secrets])).kernel
    function = kernel.get_function("shop", "lines")
    with pytest.raises(Denied):
        await anext(kernel.invoke_stream(function, topic="plans"))
    shown = [line async for line in kernel.invoke_stream(function, topic="staff")]
    assert (shown, started) == (["Hello.", "[EMAIL]"], ["staff"])


@pytest.mark.parametrize("whose", ["handed", "the agent's"])
async def test_a_function_that_a_tool_calls_shares_the_runs_cap(run, whose):
    shop = Shop(refund(420), ToolCall("shop-settle"), "Done.")

    async def settle(kernel: Kernel = None) -> str:
        kernel = kernel if whose == "handed" else agent.kernel
        return str(await kernel.invoke(**REFUND, amount=420))

    shop.add(settle)
    shop.kernel.get_function("shop", "settle").parameters[0].is_required = False
    agent = guarded(shop.agent(), capped())
    assert (await run(agent, "Pay."))[1] == "Done."
    assert (shop.paid, error_codes(shop.model.requests[-1])) == ([420], ["spend_cap"])


async def render(run, form):
    def agent(amount):
        config = PromptTemplateConfig(template=TEMPLATES[form] % amount, template_format=form)
        return guarded(shop.agent(prompt_template_config=config), capped(PII()))

    shop = Shop(refund(420), "Done.")
    last, _ = await run(agent(840), "Hello.")
    assert (denial(last).code, shop.paid, await stored(last.thread)) == ("spend_cap", [], [])
    await run(agent(420), "Hello.")
    assert shop.model.instructions[0] == "Note: Paid. The receipt went to [EMAIL]."
    assert (shop.paid, error_codes(shop.model.requests[-1])) == ([420], ["spend_cap"])


@pytest.mark.parametrize("form", ["semantic-kernel", "jinja2"])
async def test_a_call_in_the_instructions_shares_the_runs_cap(run, form):
    await render(run, form)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_so_does_one_in_handlebars(run):
    """In a process of its own, since the framework patches asyncio for these templates."""
    child = multiprocessing.get_context("fork").Process(
        target=lambda: asyncio.run(render(run, "handlebars"))
    )
    child.start()
    child.join()
    assert child.exitcode == 0


async def test_a_guard_that_fails_in_a_template_raises_our_own_error(run):
    shop = Shop()
    agent = shop.agent(instructions=TEMPLATES["semantic-kernel"] % 5)
    with pytest.raises(GuardFailed, match="Buggy"):
        await run(guarded(agent, Bus([hooked("Buggy", before_tool=crashes)])), "Hello.")
    assert (shop.paid, shop.model.requests) == ([], [])


async def test_a_call_in_a_prompt_is_capped():
    shop = Shop("Done.")
    with pytest.raises(Denied):
        await guarded(shop.agent(), capped()).kernel.invoke_prompt(
            TEMPLATES["semantic-kernel"] % 840
        )
    assert (shop.paid, shop.model.requests) == ([], [])


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_prompt_is_a_run_with_its_input_its_tools_and_its_reply_checked(streamed):
    shop = Shop(refund(840), f"Ask {ADDRESS} now.")
    kernel = guarded(shop.agent(), capped(PII())).kernel
    settings = PromptExecutionSettings(function_choice_behavior=FunctionChoiceBehavior.Auto())
    prompt = {"prompt": "I am {{$who}}", "arguments": KernelArguments(settings, who=ADDRESS)}
    if streamed:
        text = "".join([each[0].content async for each in kernel.invoke_prompt_stream(**prompt)])
    else:
        text = str(await kernel.invoke_prompt(**prompt))
    assert (text, shop.paid) == ("Ask [EMAIL] now.", [])
    assert shop.model.requests[0][0].text == "I am [EMAIL]"


async def test_a_denied_prompt_says_why():
    shop = Shop()
    kernel = guarded(shop.agent(), Bus([hooked(on_input=lambda event, run: NO)])).kernel
    [[chunk]] = [each async for each in kernel.invoke_prompt_stream("Hello.")]
    [message] = (await kernel.invoke_prompt("Hello.")).value
    assert (denial(chunk), denial(message), message.content) == (NO, NO, NO.message)


async def test_a_prompt_function_that_the_model_calls_shares_the_runs_budget(run):
    shop = Shop([ToolCall("shop-draft")] * 3, "A draft.")
    shop.kernel.add_function("shop", function_name="draft", prompt="Write a draft.")
    last, _ = await run(guarded(shop.agent(), Bus([SpendCap(2, ModelCalls(), per="run")])), "Go.")
    assert (len(shop.model.requests), denial(last).code) == (2, "spend_cap")


async def test_another_kernel_is_guarded_for_the_run(run):
    own, other = Shop(), Shop(refund(840), f"Ask {ADDRESS} now.")
    _, text = await run(guarded(own.agent(), capped(PII())), "Pay.", kernel=other.kernel)
    assert (text, other.paid, type(other.kernel)) == ("Ask [EMAIL] now.", [], Kernel)


async def test_a_kernel_that_is_put_on_the_agent_later_is_guarded_for_the_run(run):
    other, agent = Shop(refund(840), "Sorry."), guarded(Shop().agent(), capped())
    agent.kernel = other.kernel
    assert ((await run(agent, "Pay."))[1], other.paid) == ("Sorry.", [])


async def test_a_sub_agent_with_a_kernel_of_its_own_is_refused_or_shares_the_cap(run):
    inner, bus = Shop(refund(840), "No."), capped()
    outer = Shop(ToolCall("payer-payer", {"messages": "Pay."}), "Sorry.")
    del outer.kernel.plugins["shop"]
    agent = guarded(outer.agent(), bus)
    outer.kernel.add_plugin(inner.agent(name="payer"))
    with pytest.raises(ConfigError, match="payer is not guarded"):
        guarded(outer.agent(), bus)
    with pytest.raises(ConfigError, match="payer is not guarded"):
        await run(agent, "Pay.")
    outer.kernel.add_plugin(guarded(inner.agent(name="payer"), bus))
    assert ((await run(agent, "Pay."))[1], inner.paid) == ("Sorry.", [])
    assert (error_codes(inner.model.requests[-1]), outer.results()) == (["spend_cap"], ["No."])


async def test_an_unguarded_sub_agent_can_be_accepted(run):
    outer = Shop(ToolCall("payer-payer", {"messages": "Hi."}), "Done.")
    agent = outer.agent(plugins=[Shop(f"I am {ADDRESS}").agent(name="payer")])
    await run(guarded(agent, Bus([PII()]), hosted_tools=True), "Go.")
    assert outer.results() == ["I am [EMAIL]"]


@pytest.mark.parametrize("caller", ["tool", "filter"])
async def test_a_nested_call_does_not_take_a_parallel_calls_place_in_the_batch(run, caller):
    shop, batches = Shop([ToolCall("shop-settle"), refund(2)], "Done."), []
    nested_has_run = asyncio.Event()

    async def nested():
        await kernel.invoke(**REFUND, amount=1)
        nested_has_run.set()

    async def settle() -> str:
        if caller == "tool":
            await nested()
        return "Settled."

    @shop.kernel.filter("auto_function_invocation")
    async def order(context, next):
        nonlocal kernel
        kernel = context.kernel
        if context.function.name == "refund":
            await nested_has_run.wait()
        elif caller == "filter":
            await nested()
        await next(context)

    kernel = None
    shop.add(settle)
    noting = hooked(after_batch=lambda batch, run: batches.append(batch.results))
    await run(guarded(shop.agent(), Bus([noting])), "Pay.")
    assert shop.paid == [1, 2]
    assert [[dict(each.call.args) for each in batch] for batch in batches] == [[{}, {"amount": 2}]]
