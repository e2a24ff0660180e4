"""What the guards cannot reach is refused before any model or tool runs."""

import pytest
from agents import (
    Agent,
    ModelSettings,
    OpenAIConversationsSession,
    RunConfig,
    ShellTool,
    TracingProcessor,
    WebSearchTool,
    handoff,
    tool_namespace,
)
from agents.tracing import get_trace_provider, set_trace_provider
from agents.tracing.provider import DefaultTraceProvider
from openai import AsyncOpenAI

from guardbus import ConfigError

from .support import SECRET, Script, Session, Shop, call, denies, go, holds, redacts, runner

pytestmark = pytest.mark.anyio

UNREACHABLE = {
    "a hosted tool": {"tools": [WebSearchTool()]},
    "a shell": {"tools": [ShellTool(executor=print)]},
    "a stored prompt": {"prompt": {"id": "pmpt_1"}},
    "raw tools": {"model_settings": ModelSettings(extra_body={"tools": []})},
    "a target's tool": {"handoffs": [Agent("Other", tools=[WebSearchTool()])]},
}


@pytest.mark.parametrize("kind", UNREACHABLE)
async def test_a_tool_out_of_reach_is_refused_if_a_guard_checks_tools(kind, streamed):
    shop, session = Shop("One.", "Two.", **UNREACHABLE[kind]), Session()

    with pytest.raises(ConfigError, match="hosted_tools=True"):
        await go(runner(denies("before_tool")), shop.agent, streamed=streamed, session=session)
    assert (shop.model.calls, session.written) == ((), [])

    await go(runner(denies("before_tool"), hosted_tools=True), shop.agent)
    await go(runner(redacts("on_output")), shop.agent)
    assert len(shop.model.calls) == 2


async def test_a_hosted_tool_behind_a_handoff_is_refused_when_it_is_reached():
    other = Shop("Never.", tools=[WebSearchTool()])
    desk = Agent("Desk", model=Script(call("transfer_to_shop")), handoffs=[handoff(other.agent)])

    with pytest.raises(ConfigError, match="web_search"):
        await go(runner(redacts("before_tool")), desk)

    assert other.model.calls == ()


@pytest.mark.parametrize(
    "options",
    [
        {"previous_response_id": "resp_1"},
        {"auto_previous_response_id": True},
        {"conversation_id": "conv_1"},
        {"run_config": RunConfig(model_settings=ModelSettings(extra_body={"conversation": "c"}))},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
    ],
)
async def test_a_conversation_that_the_provider_keeps_is_refused(options, streamed):
    shop = Shop(SECRET)

    with pytest.raises(ConfigError, match="service_history=True"):
        await go(runner(), shop.agent, streamed=streamed, **options)
    accepting = runner(redacts("on_output"), service_history=True)

    assert (await go(accepting, shop.agent, streamed=streamed, **options)).final_output == "[X]"


async def test_a_session_that_the_provider_keeps_is_refused():
    class Compacting(Session):
        async def run_compaction(self, args=None): ...

    async with AsyncOpenAI(api_key="unused", base_url="http://127.0.0.1:9") as client:
        for session in (OpenAIConversationsSession(openai_client=client), Compacting()):
            with pytest.raises(ConfigError, match=type(session).__name__):
                await go(runner(), Shop().agent, session=session)


async def test_a_guard_may_name_the_tools_of_this_agent_and_of_those_it_lists():
    def naming(tool, **options):
        return runner(denies("before_tool").using(tools=[tool]), **options)

    desk = Agent("Desk", model=Script(*["Hi."] * 3), handoffs=[Shop().agent])

    with pytest.raises(ConfigError, match="refnud"):
        await go(naming("refnud"), desk)
    assert desk.model.calls == ()
    for guarded in (naming("refund"), naming("transfer_to_shop"), naming("x", other_tools=["x"])):
        assert (await go(guarded, desk)).final_output == "Hi."


async def test_a_guard_that_names_a_tool_with_its_namespace_is_refused(streamed):
    shop = Shop(call("refund", amount=5))
    shop.agent.tools = tool_namespace(name="billing", description="Money.", tools=shop.agent.tools)
    names = ["billing.refund"]
    guarded = runner(denies("before_tool").using(tools=names), other_tools=names)

    with pytest.raises(ConfigError, match="know it as 'refund'"):
        await go(guarded, shop.agent, streamed=streamed)
    assert shop.model.calls == ()


@pytest.fixture
def spans():
    """Turns tracing on, with a list as the only place that spans go."""
    exported = []

    class Keep(TracingProcessor):
        def on_span_end(self, span):
            exported.append(span.export())

        on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None

    provider, before = DefaultTraceProvider(), get_trace_provider()
    provider.set_processors([Keep()])
    provider.set_disabled(False)
    set_trace_provider(provider)
    yield exported
    set_trace_provider(before)


async def test_tracing_that_exports_content_is_warned_of(spans, streamed):
    shop = Shop(call("refund", amount=1, note=SECRET), "Done.")

    with pytest.warns(UserWarning, match="trace_include_sensitive_data=False") as warned:
        await go(runner(redacts("before_tool")), shop.agent, streamed=streamed)

    assert len(warned) == 1
    assert holds(SECRET, spans)


@pytest.mark.parametrize(
    "config", [{"trace_include_sensitive_data": False}, {"tracing_disabled": True}]
)
async def test_the_advice_in_the_warning_keeps_content_out_of_traces(spans, config, streamed):
    shop = Shop(call("refund", amount=1, note=SECRET), "Done.")

    await go(runner(redacts("before_tool")), shop.agent, streamed=streamed, run_config=config)

    assert not holds(SECRET, spans)
