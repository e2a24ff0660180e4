import asyncio
import json
from dataclasses import replace

import pytest
from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    MaxTurnsExceeded,
    RunConfig,
    RunContextWrapper,
    RunErrorHandlerResult,
    Runner,
    ToolOutputImage,
    ToolOutputText,
    ToolsToFinalOutputResult,
    ToolTimeoutError,
    UserError,
    function_tool,
)
from pydantic import BaseModel

from guardbus import Guard, Rewrite, ToolCall

from .support import (
    SECRET,
    Ends,
    Script,
    Session,
    Shop,
    call,
    code,
    denies,
    go,
    holds,
    is_paired,
    on,
    outputs,
    redacts,
    runner,
    shown,
)

pytestmark = pytest.mark.anyio


class Settles(Guard):
    reserves_for = (ToolCall,)

    def __init__(self):
        self.log = []

    def settle(self, settlement, run):
        self.log.append(settlement.status)

    def on_end(self, outcome, run):
        self.log.append(outcome)


async def use(tool, guarded, arguments=None, **options):
    """What the model is told when it calls `tool` once."""
    model = Script(call(tool.name, arguments), "Done.")
    await go(guarded, Agent("A", model=model, tools=[tool]), **options)
    return model.tool_outputs[0]


async def test_a_halt_ends_the_run_and_keeps_the_tools_that_ran(streamed):
    shop, session = Shop([call("refund", amount=1), call("refund", amount=840)]), Session()
    config = RunConfig(tool_execution={"max_function_tool_concurrency": 1})
    guarded = runner(denies("before_tool", lambda c: c.args["amount"] > 500, halt=True))

    result = await go(
        guarded, shop.agent, streamed=streamed, session=session, run_config=config, max_turns=1
    )

    assert (shop.refunds, result.final_output) == ([1], "Not allowed.")
    assert outputs(session.items)[0] == "refunded 1"
    assert is_paired(session.items)
    assert result.to_input_list() == session.items


async def test_rewritten_arguments_are_what_the_tool_gets(streamed):
    seen = []

    @function_tool
    def note(context: RunContextWrapper, text: str) -> str:
        seen.extend([text, json.loads(context.tool_arguments)["text"]])
        return "ok"

    await use(note, runner(redacts("before_tool")), f'{{"text": "{SECRET}"}}', streamed=streamed)

    assert seen == ["[X]", "[X]"]


@pytest.mark.parametrize("arguments", ['{"amount": ', "[840]", '{"amount": "many"}'])
async def test_bad_arguments_fail_as_they_do_unguarded_and_cost_nothing(arguments):
    settles, tool = Settles(), Shop().agent.tools[0]

    assert await use(tool, runner(settles), arguments) == await use(tool, Runner, arguments)
    assert settles.log == ["not_started", "completed"]


async def test_text_in_the_key_for_unparsed_arguments_does_not_become_arguments():
    shop = Shop(call("refund", unparsed_arguments='{"amount": 840}'), "Done.")

    await go(runner(), shop.agent)

    assert shop.refunds == []


@pytest.mark.parametrize("guard", [redacts, denies])
async def test_what_after_tool_removes_reaches_nobody(guard, streamed):
    @function_tool
    def lookup() -> dict:
        return {"password": SECRET}

    model, session, events = Script(call("lookup"), "Done."), Session(), []
    agent = Agent("A", model=model, tools=[lookup])

    result = await go(
        runner(guard("after_tool")), agent, streamed=streamed, session=session, events=events
    )

    assert not holds(SECRET, shown(result), session.written, events, model.last_call.input)
    assert is_paired(session.items)


async def test_an_image_passes_beside_rewritten_text():
    image = f"data:image/png;base64,{SECRET}"

    @function_tool
    def scan():
        return [ToolOutputText(text=SECRET), ToolOutputImage(image_url=image)]

    assert await use(scan, runner(redacts("after_tool"))) == [
        {"type": "input_text", "text": "[X]"},
        {"type": "input_image", "image_url": image},
    ]


@pytest.mark.parametrize(
    "options", [{}, {"failure_error_function": lambda context, error: f"Sorry: {error}"}]
)
async def test_an_exception_is_reported_as_the_tool_is_set_up_to(options):
    failures = []

    @function_tool(**options)
    def broken() -> str:
        raise KeyError("gone")

    assert await use(broken, runner(on("on_error", failures.append))) == await use(broken, Runner)
    assert [type(failure.error) for failure in failures] == [KeyError]


async def test_the_text_of_an_exception_is_checked_before_it_is_reported():
    @function_tool(failure_error_function=lambda context, error: f"Sorry: {error}")
    def broken() -> str:
        raise ValueError(SECRET)

    assert await use(broken, runner(redacts("after_tool"))) == "Sorry: [X]"


async def test_a_tool_that_reports_no_errors_still_fails_the_run():
    async def invoke(context, arguments):
        raise KeyError("gone")

    @function_tool(failure_error_function=None)
    def strict() -> str:
        raise KeyError("gone")

    for tool in (strict, FunctionTool("raw", "", {}, invoke)):
        for each in (Runner, runner()):
            with pytest.raises(UserError, match="gone"):
                await use(tool, each)


async def test_a_tools_own_timeout_is_a_failure_that_guards_see():
    failures = []

    @function_tool(timeout=0.01)
    async def slow() -> str:
        await asyncio.Event().wait()

    assert await use(slow, runner(on("on_error", failures.append))) == await use(slow, Runner)
    assert [type(failure.error) for failure in failures] == [ToolTimeoutError]


class Receipt(BaseModel):
    note: str


async def test_a_tool_with_an_output_type_can_be_denied():
    @function_tool(output_type=Receipt)
    def receipt() -> Receipt:
        return Receipt(note=SECRET)

    assert "Not allowed." in await use(receipt, runner(denies("before_tool")))
    assert await use(receipt, runner(redacts("after_tool"))) == '{"note":"[X]"}'


async def test_a_tool_that_a_hook_adds_is_guarded():
    shop = Shop()

    class Adds(AgentHooks):
        async def on_start(self, context, agent):
            agent.tools.extend(shop.agent.tools)

    model = Script(call("refund", amount=840), "Sorry.")

    await go(runner(denies("before_tool")), Agent("A", model=model, hooks=Adds()))

    assert (shop.refunds, code(model.tool_outputs[0])) == ([], "no")


async def test_a_tool_object_keeps_its_own_state():
    class Counter(FunctionTool):
        def __init__(self):
            super().__init__("count", "", {}, self.count)
            self.calls = 0

        async def count(self, context, arguments):
            self.calls += 1

    counter = Counter()

    await use(counter, runner())

    assert counter.calls == 1


async def test_a_withdrawn_tool_does_not_run_even_if_it_would_need_approval(streamed):
    shop = Shop(call("refund", amount=5), "Sorry.", tool_options={"needs_approval": True})
    hides = on("before_model", lambda event: Rewrite(replace(event, tools=())))

    result = await go(runner(hides), shop.agent, streamed=streamed)

    assert (result.interruptions, code(shop.model.tool_outputs[0])) == ([], "tool_withdrawn")


@pytest.mark.parametrize("behavior", ["stop_on_first_tool", {"stop_at_tool_names": ["lookup"]}])
@pytest.mark.parametrize(("guard", "final"), [(redacts, "[X]"), (denies, "Not allowed.")])
async def test_a_tool_result_that_ends_the_run_is_checked_as_output(
    behavior, guard, final, streamed
):
    @function_tool
    def lookup() -> str:
        return SECRET

    agent = Agent("A", model=Script(call("lookup")), tools=[lookup], tool_use_behavior=behavior)
    session, events = Session(), []

    result = await go(
        runner(guard("on_output")), agent, streamed=streamed, session=session, events=events
    )

    assert result.final_output == final
    assert not holds(SECRET, shown(result), session.written, events)
    assert is_paired(session.items)


@pytest.mark.parametrize(("guard", "final"), [(redacts, "[X]"), (denies, "Not allowed.")])
@pytest.mark.parametrize("form", [str, dict, RunErrorHandlerResult])
async def test_an_error_handlers_output_is_checked(form, guard, final, streamed):
    handled = SECRET if form is str else form(final_output=SECRET)
    session = Session()

    result = await go(
        runner(guard("on_output")),
        Shop(call("refund", amount=1)).agent,
        streamed=streamed,
        session=session,
        max_turns=1,
        error_handlers={"max_turns": lambda data: handled},
    )

    assert result.final_output == final
    assert not holds(SECRET, shown(result), session.written)


@pytest.mark.parametrize(("guard", "final"), [(redacts, "[X]"), (denies, "Not allowed.")])
async def test_the_output_that_a_tool_use_function_chooses_is_checked(guard, final, streamed):
    ends_with_secret = ToolsToFinalOutputResult(True, SECRET)
    shop = Shop(call("refund", amount=1), tool_use_behavior=lambda *_: ends_with_secret)

    result = await go(runner(guard("on_output")), shop.agent, streamed=streamed)

    assert result.final_output == final


async def test_running_out_of_turns_is_a_failure(streamed):
    ends = Ends()

    with pytest.raises(MaxTurnsExceeded):
        await go(runner(ends), Shop(call("refund", amount=1)).agent, streamed=streamed, max_turns=1)

    assert ends.outcomes == ["failed"]
