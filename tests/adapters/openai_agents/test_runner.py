import asyncio
import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from agents import Agent, ModelProvider, RunConfig, RunHooks, Runner, RunResult, Usage
from agents.testing import ModelStep
from pydantic import BaseModel

from guardbus import ConfigError, Denied, Guard, GuardFailed, Rewrite, Tool
from guardbus_openai_agents import GuardedRunner, denial

from .support import (
    SECRET,
    Ends,
    Script,
    Session,
    Shop,
    call,
    deltas,
    denies,
    go,
    holds,
    on,
    redacts,
    runner,
    say,
    shown,
)

pytestmark = pytest.mark.anyio


class Provider(ModelProvider):
    def __init__(self, **models):
        self.models = models

    def get_model(self, model_name):
        return self.models[model_name]


async def test_a_chain_that_allows_everything_changes_nothing(streamed):
    steps = [[say("One moment."), call("refund", amount=5)], [say("Done.")]]
    plain, guarded = Shop(*steps, instructions="Be kind."), Shop(*steps, instructions="Be kind.")
    sessions = [Session([{"role": "user", "content": "Earlier"}]) for _ in range(2)]
    hooks = ("on_input", "on_memory", "before_model", "after_model", "before_tool", "after_tool")
    chain = runner(*(on(hook, lambda event: Rewrite(event.map_text(str))) for hook in hooks))

    expected = await go(Runner, plain.agent, streamed=streamed, session=sessions[0])
    result = await go(chain, guarded.agent, streamed=streamed, session=sessions[1])

    def requests(model):
        return [(c.system_instructions, c.input, c.model_settings) for c in model.calls]

    assert requests(guarded.model) == requests(plain.model)
    assert sessions[1].items == sessions[0].items
    assert result.to_input_list() == expected.to_input_list()
    assert result.raw_responses == expected.raw_responses
    assert result.context_wrapper.usage == expected.context_wrapper.usage
    assert (result.final_output, denial(result)) == ("Done.", None)
    assert result.last_agent is guarded.agent


async def test_the_applications_agent_input_and_config_are_not_changed(streamed):
    shop = Shop(call("refund", amount=5), "Done.")
    input = [{"role": "user", "content": [{"type": "input_text", "text": SECRET}]}]
    config = RunConfig()
    owned = (shop.agent, shop.agent.tools[0], config)
    before = [dict(vars(each)) for each in owned], list(shop.agent.tools), copy.deepcopy(input)

    await go(runner(redacts("on_input")), shop.agent, input, streamed=streamed, run_config=config)

    assert ([vars(each) for each in owned], shop.agent.tools, input) == before
    assert not holds(SECRET, shop.model.last_call.input)


@pytest.mark.parametrize("hook", ["on_input", "on_memory", "before_model"])
async def test_a_deny_before_the_first_model_call_is_the_reply_and_stores_nothing(hook, streamed):
    shop, session, events, ends = Shop("Never."), Session(), [], Ends()

    result = await go(
        runner(denies(hook), ends),
        shop.agent,
        SECRET,
        streamed=streamed,
        session=session,
        events=events,
    )

    assert (result.final_output, denial(result).code) == ("Not allowed.", "no")
    assert (shop.model.calls, session.written, ends.outcomes) == ((), [], ["denied"])
    assert not holds(SECRET, shown(result), result.to_input_list())
    assert deltas(events) == (["Not allowed."] if streamed else [])


@pytest.mark.parametrize("hook", ["after_model", "on_output"])
async def test_a_denied_reply_reaches_nobody_but_is_still_counted(hook, streamed):
    usage = Usage(requests=1, input_tokens=3, output_tokens=4, total_tokens=7)
    model, session, events = Script(ModelStep([say(SECRET)], usage)), Session(), []

    result = await go(
        runner(denies(hook)),
        Agent("A", model=model),
        streamed=streamed,
        session=session,
        events=events,
    )

    assert result.final_output == "Not allowed."
    assert not holds(SECRET, shown(result), session.written, events)
    assert [item["role"] for item in session.items] == ["user", "assistant"]
    assert result.context_wrapper.usage.total_tokens == 7


async def test_on_deny_raise_raises_an_error_that_holds_nothing_of_the_run(streamed):
    with pytest.raises(Denied) as raised:
        await go(
            runner(denies("on_output"), on_deny="raise"), Shop(SECRET).agent, streamed=streamed
        )

    assert raised.value.verdict.code == "no"
    assert raised.value.__context__ is None


class Order(BaseModel):
    note: str


async def test_structured_output_is_parsed_from_the_checked_text(streamed):
    agent = Agent("A", model=Script(f'{{"note": "{SECRET}"}}', '{"note": ""}'), output_type=Order)

    rewritten = await go(runner(redacts("on_output")), agent, streamed=streamed)
    denied = await go(runner(denies("on_output")), agent, streamed=streamed)

    assert (rewritten.final_output, denied.final_output) == (Order(note="[X]"), "Not allowed.")


@pytest.mark.parametrize("where", ["agent name", "config name", "config model"])
async def test_a_model_is_guarded_however_it_is_chosen(where, streamed):
    model = Script(SECRET)
    config = {"model_provider": Provider(small=model)}
    config["model"] = {"agent name": None, "config name": "small", "config model": model}[where]

    result = await go(
        runner(redacts("after_model")),
        Agent("A", model="small"),
        streamed=streamed,
        run_config=config,
    )

    assert result.final_output == "[X]"


async def test_a_rewrite_of_the_model_call_is_what_is_sent_and_is_not_stored(streamed):
    shop, session = Shop("Done.", handoffs=[Agent("Other")]), Session()

    def change(event):
        event = event.with_instruction("Be brief.").with_message("Hurry.")
        return Rewrite(replace(event, max_tokens=9, tools=[Tool("refund", "Gives money back.")]))

    await go(runner(on("before_model", change)), shop.agent, streamed=streamed, session=session)

    sent = shop.model.last_call
    assert (sent.system_instructions, sent.model_settings.max_tokens) == ("Be brief.", 9)
    assert sent.input[-1]["content"] == "Hurry."
    assert ([t.description for t in sent.tools], sent.handoffs) == (["Gives money back."], [])
    assert not holds("Hurry.", session.items)


async def test_a_guard_can_fall_back_to_another_model(streamed):
    class Fallback(Guard):
        async def around_model(self, call, proceed, run):
            result = await proceed(call)
            return await proceed(replace(call, model="spare")) if result.error else result

    provider = Provider(main=Script(OSError()), spare=Script("From the spare."))

    result = await go(
        runner(Fallback()),
        Agent("A", model="main"),
        streamed=streamed,
        run_config=RunConfig(model_provider=provider),
    )

    assert result.final_output == "From the spare."


@pytest.mark.parametrize("change", [{"tools": ["unknown"]}, {"model": "other"}])
async def test_a_rewrite_that_cannot_be_applied_stops_the_run(change):
    shop = Shop("Never.")

    with pytest.raises(GuardFailed, match="cannot"):
        await go(runner(on("before_model", lambda e: Rewrite(replace(e, **change)))), shop.agent)

    assert shop.model.calls == ()


async def test_tags_come_from_the_context_and_from_the_call():
    seen = []

    class Sees(Guard):
        def on_start(self, run):
            seen.append((dict(run.tags), run.session_id))

    guarded = runner(Sees(), tags=lambda context: {"customer": context["id"], "tier": "low"})

    await guarded.run(
        Shop("Hi.").agent, "Hi", context={"id": 17}, tags={"tier": "top"}, session=Session()
    )

    assert seen == [({"customer": "17", "tier": "top"}, "s-1")]


async def test_guards_are_told_the_tools_and_why_each_reply_ended(streamed):
    seen = []

    class Sees(Guard):
        def after_model(self, reply, run):
            seen.append((run.tools, reply.finish_reason))

    shop = Shop(call("refund", amount=1), "Done.", handoffs=[Agent("Other")])

    await go(runner(Sees()), shop.agent, streamed=streamed)

    assert seen == [(("refund", "transfer_to_other"), why) for why in ("tool_calls", "stop")]


def test_run_sync_guards_and_keeps_one_loop():
    loops = []
    guarded = runner(redacts("on_output"), on("on_input", lambda _: loops.append(running())))
    running = asyncio.get_running_loop

    def twice():
        results = [guarded.run_sync(Shop(SECRET).agent, "Hi") for _ in range(2)]
        loops[0].close()
        return results

    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(twice).result()

    assert [result.final_output for result in results] == ["[X]", "[X]"]
    assert isinstance(results[0], RunResult)
    assert loops[0] is loops[1]


async def test_run_sync_in_a_running_loop_says_what_to_do():
    with pytest.raises(ConfigError, match="Await run"):
        runner().run_sync(Shop().agent, "Hi")


async def test_an_agent_taken_from_a_guarded_run_cannot_run_unguarded():
    class Keep(RunHooks):
        async def on_agent_start(self, context, agent):
            self.agent = agent

    shop, hooks = Shop("One.", SECRET), Keep()
    await runner().run(shop.agent, "Hi", hooks=hooks)

    with pytest.raises(ConfigError, match="GuardedRunner"):
        await Runner.run(hooks.agent, "Hi")
    assert (await runner(redacts("on_output")).run(hooks.agent, "Hi")).final_output == "[X]"


async def test_wrong_objects_are_refused_with_the_fix():
    with pytest.raises(ConfigError, match="takes a Bus"):
        GuardedRunner([Ends()])
    with pytest.raises(ConfigError, match="runs an Agent"):
        await runner().run("Hi", Shop().agent)
    with pytest.raises(ConfigError, match="SQLiteSession"):
        await runner().run(Shop().agent, "Hi", session="s-1")
    with pytest.raises(ConfigError, match="GuardedRunner returned"):
        denial(await Runner.run(Shop("Hi.").agent, "Hi"))


def test_without_the_sdk_the_import_names_the_extra():
    program = "import sys; sys.modules['agents'] = None; import guardbus_openai_agents"

    failed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert "ConfigError" in failed.stderr
    assert "[openai-agents]" in failed.stderr
