"""The guards beside other middleware, and beside MAF's own ways to steer a run."""

import asyncio
from contextlib import suppress
from contextvars import Context

import pytest
from agent_framework import (
    ChatResponse,
    Content,
    ContextProvider,
    Message,
    MiddlewareFailure,
    MiddlewareTermination,
    agent_middleware,
    chat_middleware,
    function_middleware,
)
from agent_framework.exceptions import UserInputRequiredException
from pydantic import BaseModel

from guardbus import ConfigError, Denied, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.support import (
    NO,
    SECRET,
    Tools,
    allows,
    blocks_secret,
    hooked,
    redacts_secret,
    texts,
)
from guardbus_maf import denial
from guardbus_maf.testing import ScriptedClient
from tests.contract.drivers.maf import entries

from .support import guarded, run

pytestmark = pytest.mark.anyio

SCRIPT = [ToolCall("lookup", {"query": SECRET}), "Done."]


def endings(log, **hooks):
    return hooked(on_end=lambda outcome, run: log.append(outcome), **hooks)


@pytest.mark.parametrize("carried", [False, True], ids=["on the context", "in the exception"])
async def test_a_reply_that_comes_with_a_termination_is_checked(carried):
    @chat_middleware
    async def ends(context, call_next):
        reply = ChatResponse(messages=[Message("assistant", [SECRET])])
        context.result = None if carried else reply
        raise MiddlewareTermination(result=reply if carried else None)

    agent = guarded([hooked(on_output=redacts_secret)], [], others=[ends])
    assert (await agent.run("hi")).text == "[X]"


async def test_a_result_that_comes_in_a_termination_is_checked():
    @function_middleware
    async def ends(context, call_next):
        raise MiddlewareTermination(result=f"it is {SECRET}")

    agent = guarded([hooked(after_tool=redacts_secret)], SCRIPT, tools=Tools().all, others=[ends])
    assert texts(entries((await agent.run("hi")).messages), "result") == ["it is [X]"]


async def test_a_run_that_other_middleware_terminates_has_completed():
    @agent_middleware
    async def ends(context, call_next):
        raise MiddlewareTermination

    log = []
    await guarded([endings(log)], [], others=[ends]).run("hi")
    assert log == ["completed"]


@pytest.mark.parametrize("late", [False, True])
async def test_a_deny_from_another_bus_is_not_taken_for_an_empty_reply(streamed, late):
    async def refuses(context, call_next):
        raise Denied(NO)

    log, other = [], (chat_middleware if late else agent_middleware)(refuses)
    with pytest.raises(Denied):
        await run(guarded([endings(log)], [], others=[other]), "hi", streamed)
    assert log == ["denied"]


@pytest.mark.parametrize(
    "signal",
    [MiddlewareTermination(), MiddlewareFailure("stop"), UserInputRequiredException([])],
    ids=lambda signal: type(signal).__name__,
)
async def test_mafs_signal_from_a_tool_is_no_failure_of_that_tool(signal):
    async def steers() -> str:
        raise signal

    failures = []
    guard = hooked(on_error=lambda failure, run: failures.append(failure))
    with suppress(MiddlewareFailure):
        await guarded([guard], [ToolCall("steers"), "Done."], tools=[steers]).run("hi")
    assert failures == []


async def test_later_middleware_gets_the_input_as_the_guards_left_it(streamed):
    @agent_middleware
    async def reads(context, call_next):
        seen.append(context.messages[0].text)
        await call_next()

    seen = []
    await run(guarded([hooked(on_input=redacts_secret)], ["Hi."], others=[reads]), SECRET, streamed)
    assert seen == ["[X]"]


async def test_added_input_that_a_guard_takes_out_is_not_sent():
    @agent_middleware
    async def adds(context, call_next):
        context.messages.append(Message("user", [SECRET]))
        await call_next()

    def drops(event, run):
        return Rewrite(type(event)([m for m in event.messages if SECRET not in m.text]))

    agent = guarded([hooked(on_input=drops)], ["Hi."], others=[adds])
    await agent.run("hi")
    assert [message.text for message in agent.client.requests[0]] == ["hi"]


async def test_added_input_is_checked_once_however_often_the_agent_is_run():
    @agent_middleware
    async def adds(context, call_next):
        context.messages.append(Message("user", ["added"]))
        await call_next()
        await call_next()

    seen = []
    guard = hooked(on_input=lambda event, run: seen.append(event.text))
    await guarded([guard], ["One.", "Two."], others=[adds]).run("hi")
    assert seen == ["hi", "added"]


async def test_arguments_that_other_middleware_has_made_a_model_of_are_checked():
    class Query(BaseModel):
        query: str

    @function_middleware
    async def parses(context, call_next):
        context.arguments = Query(**context.arguments)
        await call_next()
        afterwards.append(context.arguments)

    tools, afterwards = Tools(), []
    agent = guarded([hooked(before_tool=redacts_secret)], SCRIPT, tools=tools.all, others=[parses])
    await agent.run("hi")
    assert (tools.ran, afterwards) == ([("lookup", "[X]")], [Query(query=SECRET)])


async def test_other_middlewares_request_for_approval_is_no_result():
    @function_middleware
    async def asks(context, call_next):
        call = Content.from_function_call(context.metadata["call_id"], "lookup")
        context.result = Content.from_function_approval_request("a1", call)
        raise MiddlewareTermination

    log = []
    guard = endings(log, after_tool=lambda result, run: log.append(result))
    response = await guarded([guard], SCRIPT, tools=Tools().all, others=[asks]).run("hi")
    assert (len(response.user_input_requests), log) == (1, ["paused"])


async def test_middleware_that_drops_the_context_variables_is_refused():
    @agent_middleware
    async def detaches(context, call_next):
        await asyncio.create_task(call_next(), context=Context())

    agent = guarded([hooked(before_model=allows)], ["Hi."], others=[detaches])
    with pytest.raises(ConfigError, match="lost track"):
        await agent.run("hi")
    assert agent.client.requests == []


@pytest.mark.parametrize("runs_before", [0, 1])
async def test_middleware_that_drops_the_providers_stops_the_run_even_if_it_hides_that(runs_before):
    @agent_middleware
    async def strips(context, call_next):
        for _ in range(runs_before):
            await call_next()
        context.agent.context_providers = []
        with suppress(ConfigError):
            await call_next()

    agent = guarded([hooked(before_model=allows)], ["Hi."] * 2, others=[strips])
    with pytest.raises(ConfigError, match="lost track"):
        await agent.run("hi")
    assert len(agent.client.requests) == runs_before


async def test_an_unguarded_agent_that_middleware_consults_is_no_part_of_the_run():
    @chat_middleware
    async def consults(context, call_next):
        said.append((await adviser.run("hi")).text)
        await call_next()

    said, guard = [], hooked(on_output=blocks_secret)
    adviser = guarded([guard], ["Hi.", SECRET])
    await adviser.run("hi")
    adviser.middleware = []
    assert not denial(await guarded([guard], ["Hi."], others=[consults]).run("hi"))
    assert said == [SECRET]


async def test_a_tool_may_use_the_agents_client_by_itself():
    class Own(ScriptedClient):
        def get_response(self, *arguments, **options):
            return super().get_response(*arguments, **options)

    async def summarise() -> str:
        return (await agent.client.get_response([Message("user", ["sum up"])])).text

    client = Own([ToolCall("summarise"), SECRET, "Done.", "Again."])
    agent = guarded([hooked(after_tool=redacts_secret)], client, tools=[summarise])
    response = await agent.run("hi")
    assert response.text == "Done."
    assert not holds(response, SECRET)
    await agent.run("hi")
    assert len(client.chat_middleware) == 1


async def test_earlier_middleware_finds_the_clients_arguments_as_it_left_them():
    @agent_middleware
    async def earlier(context, call_next):
        given = dict(context.client_kwargs)
        await call_next()
        assert context.client_kwargs == given

    agent = guarded([hooked(on_input=allows)], ["Hi."])
    agent.middleware.insert(0, earlier)
    await agent.run("hi")


async def test_chat_middleware_reads_the_structured_value_of_a_rewritten_reply():
    class Plan(BaseModel):
        name: str

    @chat_middleware
    async def reads(context, call_next):
        await call_next()
        seen.append(context.result.value)

    seen = []
    agent = guarded([hooked(on_output=redacts_secret)], [f'{{"name": "{SECRET}"}}'], others=[reads])
    await agent.run("hi", options={"response_format": Plan})
    assert seen == [Plan(name="[X]")]


async def test_rewritten_memory_stays_under_the_provider_that_gave_it():
    class Notes(ContextProvider):
        async def before_run(self, *, context, **others):
            context.extend_messages(self, [Message("user", [SECRET])])

        async def after_run(self, *, context, **others):
            seen.extend(message.text for message in context.get_messages(sources={"notes"}))

    seen, guard = [], hooked(on_memory=redacts_secret)
    await guarded([guard], ["Hi."], context_providers=[Notes("notes")]).run("hi")
    assert seen == ["[X]"]


async def test_a_memory_rewrite_ends_when_middleware_has_the_memory_loaded_again():
    @agent_middleware
    async def twice(context, call_next):
        await call_next()
        await call_next()

    facts = ["a fact"]
    recall = hooked(
        on_memory=lambda m, run: Rewrite(m.with_message(facts.pop())) if facts else None
    )
    agent = guarded([recall], ["One.", "Two."], per_call=True, others=[twice])
    await agent.run("hi", session=agent.create_session())
    assert [holds(request, "a fact") for request in agent.client.requests] == [True, False]
