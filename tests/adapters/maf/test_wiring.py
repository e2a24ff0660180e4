"""Wiring under which a call would go round the guards is refused before a tool runs."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ContextProvider,
    FunctionInvocationLayer,
    FunctionTool,
    Message,
    ResponseStream,
    agent_middleware,
    chat_middleware,
    function_middleware,
    observability,
)
from agent_framework.exceptions import MiddlewareException

from guardbus import Bus, ConfigError, Rewrite, ToolCall
from guardbus_contract.support import (
    NO,
    SECRET,
    Tools,
    allows,
    blocks_secret,
    hooked,
    redacts_secret,
)
from guardbus_maf import denial, middleware, tag, verify
from guardbus_maf.testing import ScriptedClient

from .support import guarded, run

pytestmark = pytest.mark.anyio

SCRIPT = [ToolCall("refund", {"amount": 5}), "Done."]
NO_TOOLS = hooked(before_tool=lambda call, run: NO)


class Bare(BaseChatClient):
    def _inner_get_response(self, **request):
        return ScriptedClient(SCRIPT)._inner_get_response(**request)


class Misordered(ChatMiddlewareLayer, FunctionInvocationLayer, Bare):
    pass


class NoChatLayer(FunctionInvocationLayer, Bare):
    pass


class Forgetful(ScriptedClient):
    def get_response(self, *arguments, client_kwargs=None, **options):
        return super().get_response(*arguments, **options)


class Wrapper:
    def __init__(self, inner, forwards):
        self.inner, self.forwards, self.additional_properties = inner, forwards, {}

    def get_response(self, messages, *, client_kwargs=None, **options):
        passed = client_kwargs if self.forwards else None
        return self.inner.get_response(messages, client_kwargs=passed, **options)


@pytest.mark.parametrize(
    ("client", "fix"),
    [
        (Misordered, "wrong order"),
        (NoChatLayer, "Derive it from"),
        (Bare, "Derive it from"),
        (lambda: Wrapper(ScriptedClient(SCRIPT), forwards=False), "wrapped_client"),
        (lambda: Forgetful(SCRIPT), "client_kwargs"),
        (
            lambda: ScriptedClient(SCRIPT, function_invocation_configuration={"enabled": False}),
            "enabled",
        ),
    ],
)
async def test_a_client_that_would_skip_the_guards_is_refused(streamed, client, fix):
    tools = Tools()
    with pytest.raises(ConfigError, match=fix):
        await run(guarded([NO_TOOLS], client(), tools=tools.all), "hi", streamed)
    assert tools.ran == []


async def test_a_named_wrapper_is_guarded_and_caught_if_it_drops_the_middleware(streamed):
    def agent(forwards):
        inner = ScriptedClient(SCRIPT)
        adapter = {"wrapped_client": inner}
        return guarded([NO_TOOLS], Wrapper(inner, forwards), tools=tools.all, adapter=adapter)

    tools = Tools()
    assert (await run(agent(True), "hi", streamed))[0].text == "Done."
    with pytest.raises(ConfigError, match="client_kwargs"):
        await run(agent(False), "hi", streamed)
    assert tools.ran == []


def test_a_client_refuses_the_middleware():
    with pytest.raises(MiddlewareException, match="pass the bundle to the agent"):
        ScriptedClient([], middleware=[middleware(Bus([NO_TOOLS]))])


async def test_a_nested_list_is_logged_by_maf_and_refused_by_verify(caplog):
    agent = Agent(client=ScriptedClient(["Hi."]), middleware=[[middleware(Bus([NO_TOOLS]))]])
    await agent.run("hi")
    assert "will not be executed" in caplog.text
    with pytest.raises(ConfigError, match="directly in its list"):
        verify(agent)
    verify(guarded([NO_TOOLS], []))
    with pytest.raises(ConfigError, match="wrong order"):
        verify(guarded([NO_TOOLS], Misordered()))


async def test_two_buses_on_one_agent_are_refused(streamed):
    agent = guarded([NO_TOOLS], SCRIPT, others=[middleware(Bus([NO_TOOLS]))])
    with pytest.raises(ConfigError, match="one Bus"):
        await run(agent, "hi", streamed)


class Storing(ScriptedClient):
    STORES_BY_DEFAULT = True


class SecretlyStoring(ScriptedClient):
    async def _play(self, messages, options):
        async for update in super()._play(messages, options):
            update.conversation_id = "kept-by-the-provider"
            yield update


@pytest.mark.parametrize(
    ("client", "options"),
    [
        (Storing, {}),
        (SecretlyStoring, {}),
        (ScriptedClient, {"store": True}),
        (ScriptedClient, {"conversation_id": "c"}),
    ],
)
async def test_a_conversation_kept_by_the_provider_is_refused(streamed, client, options):
    tools = Tools()
    agent = guarded([hooked(on_output=allows)], client(SCRIPT), tools=tools.all)
    with pytest.raises(ConfigError, match="service_history=True"):
        await run(agent, "hi", streamed, options=options)
    assert tools.ran == []
    agent = guarded([NO_TOOLS], client(["Hi."]), adapter={"service_history": True})
    assert (await run(agent, "hi", streamed, options=options))[0].text == "Hi."


async def test_switching_storage_off_is_enough(streamed):
    agent = guarded([NO_TOOLS], Storing(["Hi."]), default_options={"store": False})
    assert (await run(agent, "hi", streamed))[0].text == "Hi."


@pytest.mark.parametrize(
    "hosted", [{"type": "web_search"}, FunctionTool(name="web_search")], ids=["hosted", "declared"]
)
async def test_a_tool_out_of_reach_is_refused_if_a_guard_checks_tools(streamed, hosted):
    refused = guarded([NO_TOOLS], ["Hi."], tools=[hosted])
    with pytest.raises(ConfigError, match=r"web_search.*hosted_tools=True"):
        await run(refused, "hi", streamed)
    assert refused.client.requests == []
    for agent in (
        guarded([NO_TOOLS], ["Hi."], tools=[hosted], adapter={"hosted_tools": True}),
        guarded([hooked(on_input=allows)], ["Hi."], tools=[hosted]),
    ):
        assert (await run(agent, "hi", streamed))[0].text == "Hi."


async def test_answers_that_other_middleware_gives_by_itself_are_checked(streamed):
    @chat_middleware
    async def cached_reply(context, call_next):
        if context.messages[-1].role != "tool":
            return await call_next()
        reply = ChatResponse(messages=[Message("assistant", [f"cached {SECRET}"])])

        async def updates():
            for update in reply.to_updates():
                yield update

        stream = context.stream and ResponseStream(updates(), finalizer=ChatResponse.from_updates)
        context.result = stream or reply

    @function_middleware
    async def cached_result(context, call_next):
        context.result = f"cached {SECRET}"

    guard = hooked(after_tool=redacts_secret, on_output=redacts_secret)
    agent = guarded([guard], SCRIPT, tools=Tools().all, others=[cached_reply, cached_result])
    response, _ = await run(agent, "hi", streamed)
    assert (response.messages[1].contents[0].result, response.text) == ("cached [X]",) * 2


async def test_the_stream_hooks_of_later_middleware_still_apply():
    def shout(update):
        seen.append(update.text)
        return update

    @agent_middleware
    async def listens(context, call_next):
        context.stream_update_transforms.append(shout)
        await call_next()

    seen = []
    await run(guarded([NO_TOOLS], ["Hi there."], others=[listens]), "hi", True)
    assert "".join(seen) == "Hi there."


async def test_context_from_a_provider_that_was_added_later_is_checked(streamed):
    class Notes(ContextProvider):
        async def before_run(self, *, context, **others):
            context.extend_messages(self, [Message("user", [SECRET])])

    agent = guarded([hooked(on_memory=blocks_secret)], ["Hi."])
    await run(agent, "hi", streamed)
    agent.context_providers.append(Notes("notes"))
    assert denial((await run(agent, "hi", streamed))[0]) == NO


async def test_a_run_without_the_middleware_is_left_alone_afterwards(streamed):
    tools = Tools()
    agent = guarded(None, SCRIPT * 2, tools=tools.all)
    await run(agent, "hi", streamed, middleware=[middleware(Bus([NO_TOOLS]))])
    assert tools.ran == []
    await run(agent, "hi", streamed)
    assert tools.ran == [("refund", 5)]


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: middleware([NO_TOOLS]), "takes a Bus"),
        (lambda: middleware(Bus([NO_TOOLS]), on_deny="ignore"), "reply"),
        (lambda: middleware(Bus([NO_TOOLS]), other_tools="refund"), "list"),
        (lambda: middleware(Bus([NO_TOOLS]), tags={"customer": None}), "customer"),
        (lambda: tag("s-1", customer="c"), "session first"),
        (lambda: denial("text"), "takes a response"),
    ],
)
def test_a_wrong_argument_names_the_fix(mistake, fix):
    with pytest.raises(ConfigError, match=fix):
        mistake()


def test_a_missing_framework_names_the_extra():
    code = """
import importlib.metadata, sys
sys.modules["agent_framework"] = None
importlib.metadata.version = lambda name: importlib.metadata.distribution("not-installed")
import guardbus_maf"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert '".[maf]"' in result.stderr


async def test_later_middleware_that_runs_the_agent_again_stays_behind_the_guards(per_call):
    @agent_middleware
    async def twice(context, call_next):
        await call_next()
        await call_next()

    recall = hooked(on_memory=lambda memory, run: Rewrite(memory.with_message("a fact")))
    agent = guarded([recall], ["One.", "Two."], per_call=per_call, others=[twice])
    await agent.run("hi", session=agent.create_session())
    assert [message.text for message in agent.client.requests[1]].count("a fact") == 1
    agent = guarded([hooked(on_output=blocks_secret)], [SECRET], per_call=per_call, others=[twice])
    assert (await agent.run("hi")).text == NO.message


@pytest.mark.parametrize("slip", [NO_TOOLS, Bus([NO_TOOLS])], ids=["guard", "bus"])
def test_a_bus_or_a_guard_in_place_of_the_middleware_is_refused(slip):
    with pytest.raises(MiddlewareException):
        Agent(client=ScriptedClient([]), middleware=[slip])


async def test_earlier_middleware_may_try_a_run_again():
    @agent_middleware
    async def retries(context, call_next):
        try:
            await call_next()
        except ConnectionError:
            await call_next()

    agent = guarded([hooked(on_output=redacts_secret)], [ConnectionError(), SECRET])
    agent.middleware.insert(0, retries)
    assert (await agent.run("hi")).text == "[X]"


@pytest.mark.parametrize("check", [redacts_secret, blocks_secret])
async def test_input_that_later_middleware_adds_is_checked(streamed, per_call, check):
    @agent_middleware
    async def adds(context, call_next):
        context.messages.insert(0, Message("user", [SECRET]))
        await call_next()

    agent = guarded([hooked(on_input=check)], ["Hi."], per_call=per_call, others=[adds])
    session = agent.create_session()
    await run(agent, "hi", streamed, session=session)
    heard = [[message.text for message in request] for request in agent.client.requests]
    assert heard == ([["[X]", "hi"]] if check is redacts_secret else [])
    assert SECRET not in str(session.to_dict())


def test_verify_refuses_two_buses_and_a_conversation_kept_by_the_provider():
    with pytest.raises(ConfigError, match="has 2"):
        verify(guarded([NO_TOOLS], [], others=[middleware(Bus([NO_TOOLS]))]))
    with pytest.raises(ConfigError, match="service_history=True"):
        verify(guarded([NO_TOOLS], Storing([])))


def test_an_agent_without_a_chat_client_is_refused():
    with pytest.raises(ConfigError, match="no chat client"):
        verify(SimpleNamespace(middleware=[middleware(Bus([NO_TOOLS]))]))


def test_a_client_without_the_tool_layer_is_refused():
    class NoToolLayer(ChatMiddlewareLayer, Bare):
        pass

    with pytest.raises(ConfigError, match="Derive it from"):
        verify(guarded([NO_TOOLS], NoToolLayer()))


@pytest.mark.parametrize(
    "given",
    [{"session": AgentSession(service_session_id="kept")}, {"options": {"store": None}}],
    ids=["a kept session", "an option left unset"],
)
async def test_a_kept_conversation_is_refused_before_anything_is_sent(given):
    agent = guarded([NO_TOOLS], ["Hi."], default_options={"store": "options" in given})
    with pytest.raises(ConfigError, match="service_history=True"):
        await agent.run("hi", **given)
    assert agent.client.requests == []


async def test_a_run_leaves_no_entry_of_the_adapters_in_the_session():
    agent = guarded([NO_TOOLS], ["Hi."])
    session = agent.create_session()
    await agent.run("hi", session=session)
    assert list(session.state) == ["in_memory"]


@pytest.mark.parametrize("hook", ["after_model", "on_output", "after_tool"])
async def test_sensitive_telemetry_is_warned_of_for_each_hook_that_it_goes_round(monkeypatch, hook):
    monkeypatch.setattr(type(observability.OBSERVABILITY_SETTINGS), "SENSITIVE_DATA_ENABLED", True)
    with pytest.warns(RuntimeWarning, match="sensitive telemetry.*Strict"):
        await guarded([hooked("Strict", **{hook: allows})], ["Hi."]).run("hi")
