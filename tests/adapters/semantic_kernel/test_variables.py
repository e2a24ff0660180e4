"""The values that a caller passes for variables in the instructions are input."""

from typing import Annotated

import pytest
from semantic_kernel.functions import KernelArguments
from semantic_kernel.prompt_template import PromptTemplateConfig

from guardbus import Bus, Input, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import NO, SECRET, blocks_secret, hooked
from guardbus_guards import PII
from guardbus_semantic_kernel import denial, guarded

from .support import Shop, stored

pytestmark = pytest.mark.anyio

TEMPLATES = {
    "text": ("semantic-kernel", "Help {{$who}}.", ADDRESS),
    "field": ("jinja2", "Help {{ who.id }}.", {"id": ADDRESS}),
    "loop": ("jinja2", "Help {% for each in who %}{{ each }}{% endfor %}.", [ADDRESS]),
}


@pytest.mark.parametrize("as_keyword", [False, True])
@pytest.mark.parametrize("case", TEMPLATES)
async def test_a_value_is_redacted_and_is_not_stored(run, case, as_keyword):
    shop, (form, template, value) = Shop("Done."), TEMPLATES[case]
    config = PromptTemplateConfig(
        template=template, template_format=form, allow_dangerously_set_content=True
    )
    agent = guarded(shop.agent(prompt_template_config=config), Bus([PII()]))
    passed = {"who": value} if as_keyword else {"arguments": KernelArguments(who=value)}
    last, _ = await run(agent, "Hello.", **passed)
    assert shop.model.instructions == ["Help [EMAIL]."]
    assert [entry.text for entry in await stored(last.thread)] == ["Hello.", "Done."]
    assert holds(passed, ADDRESS)


async def test_a_value_can_be_denied(run):
    shop = Shop()
    agent = guarded(shop.agent(instructions="{{$who}}"), Bus([hooked(on_input=blocks_secret)]))
    last, _ = await run(agent, "Hello.", who=SECRET)
    assert (denial(last), shop.model.requests) == (NO, [])


async def test_a_value_that_a_guard_leaves_out_is_rendered_empty(run):
    shop, replacing = Shop("Done."), hooked(on_input=lambda event, run: Rewrite(Input("Hi.")))
    agent = guarded(shop.agent(instructions="Help {{$who}}."), Bus([replacing]))
    await run(agent, "Hello.", who=ADDRESS)
    assert (shop.model.instructions, shop.model.requests[0][0].text) == (["Help ."], "Hi.")


async def test_the_agents_own_arguments_and_those_that_no_template_names_are_not_input(run):
    shop, seen, got = Shop(ToolCall("shop-mail"), "Done."), [], []

    def mail(to: Annotated[str, {"include_in_function_choices": False}]) -> str:
        got.append(to)
        return "Sent."

    shop.add(mail)
    agent = shop.agent(instructions="Point to {{$desk}}.", arguments=KernelArguments(desk=ADDRESS))
    noting = hooked(on_input=lambda event, run: seen.append(event.text))
    await run(guarded(agent, Bus([noting, PII()])), "Hello.", to=ADDRESS)
    assert (seen, got, shop.model.instructions[0]) == (
        ["Hello."],
        [ADDRESS],
        f"Point to {ADDRESS}.",
    )


async def test_a_tool_gets_the_value_as_it_was_passed(run):
    shop, got = Shop(ToolCall("shop-mail"), "Done."), []

    def mail(to: Annotated[str, {"include_in_function_choices": False}]) -> str:
        got.append(to)
        return "Sent."

    shop.add(mail)
    await run(guarded(shop.agent(instructions="Help {{$to}}."), Bus([PII()])), "Hi.", to=ADDRESS)
    assert (got, shop.model.instructions[0]) == ([ADDRESS], "Help [EMAIL].")
