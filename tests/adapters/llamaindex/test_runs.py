"""What is particular to LlamaIndex's runs: memories, direct results, and extra model calls."""

import asyncio
import io
import json
from dataclasses import replace

import pytest
from llama_index.core.agent.workflow import CodeActAgent, FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, DocumentBlock, ToolCallBlock
from llama_index.core.memory import Memory, StaticMemoryBlock
from llama_index.core.tools import FunctionTool, ToolSelection
from workflows import Context, Workflow, step
from workflows.errors import WorkflowTimeoutError
from workflows.events import Event, HumanResponseEvent, InputRequiredEvent, StopEvent

from guardbus import Ask, ConfigError, GuardFailed, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import (
    NO,
    SECRET,
    Tools,
    allows,
    blocks_secret,
    crashes,
    error_codes,
    hooked,
    is_paired,
    redacts_secret,
    texts,
)
from guardbus_guards import PII
from guardbus_llamaindex import answer, approvals
from tests.contract.drivers.llamaindex import Scripted

from .support import LARGE, SMALL, cap, guard, new_memory, run, scripted, stored

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore:Skipping serialization of known unserializable key"),
]


async def test_the_callers_objects_stay_as_they_were():
    tools, message = Tools(), ChatMessage(content=f"I am {ADDRESS}")
    agent, model = scripted([LARGE, "No.", LARGE, "Paid."], tools=tools.all, initial_state={"a": 1})
    before = dict(vars(agent))
    copy = guard(agent, PII(), cap())
    await copy.run(message)
    assert (vars(agent), message.content, tools.ran) == (before, f"I am {ADDRESS}", [])
    assert (isinstance(copy, FunctionAgent), copy.llm) == (True, agent.llm)
    assert "{'a': 1}" in model.requests[0][0].text
    await agent.run("Refund me.")
    assert tools.ran == [("refund", 840)]


def test_what_cannot_be_guarded_is_refused():
    class Auditing(FunctionAgent):
        @step
        async def audit(self, ev: Event) -> None: ...

    coder, _ = scripted([], CodeActAgent, code_execute_fn=lambda code: code)
    with pytest.raises(ConfigError, match="not CodeActAgent"):
        guard(coder, PII())
    with pytest.raises(ConfigError, match="adds the steps audit"):
        guard(scripted([], Auditing)[0], PII())
    with pytest.raises(ConfigError, match="guarded already"):
        guard(guard(scripted([])[0], PII()), PII())


async def test_a_run_that_starts_past_the_agents_own_method_is_refused():
    agent, model = scripted(["Hi."])
    with pytest.raises(ConfigError, match="default runtime"):
        await Workflow.run(guard(agent, PII()), user_msg="Hello.")
    assert model.requests == []


async def test_a_subclass_keeps_its_own_methods():
    class Loud(FunctionAgent):
        async def take_step(self, ctx, llm_input, tools, memory):
            llm_input = [*llm_input, ChatMessage(content=SECRET)]
            return await super().take_step(ctx, llm_input, tools, memory)

    agent, model = scripted(["Hi."], Loud)
    await guard(agent, hooked(before_model=redacts_secret)).run("Hello.")
    assert texts(model.requests[0], "user") == ["Hello.", "[X]"]


async def test_with_no_user_message_the_end_of_the_history_is_the_input():
    seen, memory = [], new_memory()
    history = [ChatMessage(role=r, content=SECRET) for r in ("user", "assistant", "user")]
    notes = hooked(on_memory=lambda event, run: seen.append(len(event.messages)))
    agent, model = scripted(["Hi."])
    await guard(agent, hooked(on_input=redacts_secret), notes).run(None, history, memory)
    assert [entry.text for entry in model.requests[0]] == [SECRET, SECRET, "[X]"]
    assert (seen, [entry.text for entry in stored(memory)][2:]) == ([2], ["[X]", "Hi."])
    assert [message.content for message in history] == [SECRET] * 3


async def test_a_memorys_blocks_are_retrieved_context_and_its_id_is_the_session():
    seen = []
    block = StaticMemoryBlock(name="facts", static_content=f"Writes from {ADDRESS}.")
    memory = Memory.from_defaults(session_id="chat-1", memory_blocks=[block])

    def note(event, run):
        seen.append((run.session_id, [message.retrieved for message in event.messages]))

    agent, model = scripted(["Hi.", "Bye."])
    agent = guard(agent, hooked(on_memory=note, on_input=blocks_secret), PII())
    for text in ("Hello.", SECRET, "Thanks."):
        await agent.run(text, memory=memory)
    assert seen == [("chat-1", [True]), ("chat-1", [True, False, False])]
    assert [each.content for each in await memory.aget_all()] == [
        "Hello.",
        "Hi.",
        "Thanks.",
        "Bye.",
    ]
    assert not holds(model.sent, ADDRESS)
    await memory.sql_store._async_engine.dispose()


async def test_a_context_is_a_session_and_a_run_with_neither_has_none():
    seen = []
    agent = guard(
        scripted(lambda _: "Hi.")[0], hooked(on_start=lambda r: seen.append(r.session_id))
    )
    first, second = Context(agent), Context(agent)
    for ctx in (first, first, second, None):
        await agent.run("Hello.", ctx=ctx)
    assert seen[0] == seen[1] != seen[2]
    assert [each is None for each in seen] == [False, False, False, True]


async def test_the_keywords_of_a_run_make_its_tags():
    seen = []
    notes = hooked(on_start=lambda run: seen.append(run.tags))
    agent = guard(scripted(["Hi."])[0], notes, tags=lambda given: {"customer": given["customer"]})
    await agent.run("Hello.", customer="c-17")
    assert seen == [{"customer": "c-17"}]


def direct():
    return FunctionTool.from_defaults(Tools().all[2], return_direct=True)


@pytest.mark.parametrize(
    ("check", "text"), [(redacts_secret, "it is called [X]"), (blocks_secret, NO.message)]
)
async def test_a_direct_result_is_checked_as_output(check, text):
    memory = new_memory()
    agent, _ = scripted([ToolCall("dossier")], tools=[direct()])
    ran = await run(guard(agent, hooked(on_output=check)), "Read it.", memory=memory)
    assert (ran.text, stored(memory)[-1].text, is_paired(stored(memory))) == (text, text, True)
    assert not holds([ran, memory], SECRET)


async def test_the_denial_of_a_direct_tool_goes_to_the_model():
    agent, model = scripted([ToolCall("dossier"), "Sorry."], tools=[direct()])
    result = await guard(agent, hooked(before_tool=lambda call, run: NO)).run("Read it.")
    assert (str(result), error_codes(model.requests[1])) == ("Sorry.", [NO.code])


async def test_a_tool_gets_typed_arguments_and_the_real_store():
    got = []

    async def refund(ctx: Context, amount: int) -> dict:
        got.extend([amount, await ctx.store.get("memory")])
        ctx.write_event_to_stream(Event(progress=1))
        return {"paid": amount}

    memory, notes = new_memory(), hooked(after_tool=lambda result, run: got.append(result.data))
    agent, model = scripted([ToolCall("refund", {"amount": "420"}), "Done."], tools=[refund])
    ran = await run(guard(agent, notes), "Refund me.", memory=memory)
    assert (got, model.requests[1][-1].text) == ([420, memory, {"paid": 420}], "{'paid': 420}")
    assert [event.get("progress") for event in ran.events].count(1) == 1


async def test_a_tool_that_does_not_exist_is_the_models_mistake():
    agent, model = scripted([ToolCall("refnud"), "Sorry."], tools=Tools().all)
    assert str(await guard(agent, PII()).run("Refund me.")) == "Sorry."
    assert "Tool refnud not found" in model.requests[1][-1].text


@pytest.mark.parametrize("error", [GuardFailed, ConnectionError])
async def test_the_memory_keeps_a_paid_refund_when_the_run_then_fails(error):
    memory, last = new_memory(), "Done." if error is GuardFailed else error()
    agent, _ = scripted([SMALL, last], tools=Tools().all)
    with pytest.raises(error):
        await guard(agent, hooked(on_output=crashes)).run("Refund me.", memory=memory)
    assert texts(stored(memory), "result") == ["refunded 420"]


async def test_the_reply_at_the_limit_of_iterations_is_guarded(streaming):
    memory = new_memory()
    fields = {"early_stopping_method": "generate", "streaming": streaming, "tools": Tools().all}
    agent, _ = scripted([SMALL, f"Ask {ADDRESS}."], **fields)
    ran = await run(guard(agent, PII()), "Refund me.", memory=memory, max_iterations=1)
    assert ran.text == "Ask [EMAIL]."
    assert not holds([ran, memory], ADDRESS)


async def test_a_run_that_times_out_or_is_only_streamed_still_ends():
    outcomes, ended = [], asyncio.Event()
    notes = hooked(on_end=lambda outcome, run: outcomes.append(outcome) or ended.set())
    with pytest.raises(WorkflowTimeoutError):
        await guard(scripted([asyncio.Event().wait], timeout=0.5)[0], notes).run("Hello.")
    ended.clear()
    events = [
        event async for event in guard(scripted(["Hi."])[0], notes).run("Hi.").stream_events()
    ]
    await ended.wait()
    assert (outcomes, type(events[-1])) == (["failed", "completed"], StopEvent)


async def test_the_context_of_a_cancelled_run_does_not_repeat_its_tool():
    entered, calls = asyncio.Event(), []

    async def slow() -> str:
        calls.append(entered.set())
        await asyncio.Event().wait()

    agent, model = scripted([ToolCall("slow"), "Hi."], tools=[slow])
    agent, memory = guard(agent, hooked(before_tool=allows)), new_memory()
    handler = agent.run("Go.", memory=memory)
    await entered.wait()
    await handler.cancel_run()
    assert str(await agent.run("Hello.", ctx=handler.ctx, memory=memory)) == "Hi."
    assert (len(calls), error_codes(model.requests[1])) == (1, ["outcome_unknown"])


async def waiting(*guards):
    """An agent whose tool waits for a person, its context saved meanwhile, and what it paid."""
    paid, memory = [], new_memory()

    async def refund(ctx: Context, amount: int) -> str:
        await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent(), waiter_id="w")
        paid.append(amount)
        return f"Paid to {ADDRESS}."

    agent, model = scripted([SMALL, "Done."], tools=[refund])
    agent = guard(agent, *guards)
    handler = agent.run("Refund me.", memory=memory)
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            break
    await handler.ctx.store.set("memory", None)  # as when it cannot be serialised
    return agent, model, handler, memory, paid


@pytest.mark.parametrize("saved", [False, True], ids=["live", "saved"])
async def test_a_tool_can_wait_for_an_event_and_each_entry_is_charged(saved):
    settled = []
    books = hooked(settle=lambda settlement, run: settled.append(settlement.status))
    books.reserves_for = (ToolCall,)
    agent, model, handler, memory, paid = await waiting(PII(), books)
    if saved:
        ctx = Context.from_dict(agent, json.loads(json.dumps(handler.ctx.to_dict())))
        await handler.cancel_run()
        handler = agent.run(ctx=ctx, memory=memory)
    handler.ctx.send_event(HumanResponseEvent())
    assert (str(await handler), paid, settled) == ("Done.", [420], ["unknown", "done"])
    assert [entry.text for entry in model.requests[1]][::2] == ["Refund me.", "Paid to [EMAIL]."]


async def test_a_saved_context_that_lost_its_memory_is_refused_before_the_tool_pays():
    agent, _, handler, _, paid = await waiting(PII())
    ctx = Context.from_dict(agent, handler.ctx.to_dict())
    await handler.cancel_run()
    handler = agent.run(ctx=ctx)
    handler.ctx.send_event(HumanResponseEvent())
    with pytest.raises(ConfigError, match="memory=memory"):
        await handler
    assert paid == []


async def test_a_wrong_resume_is_refused_and_the_request_stands():
    tools, memory = Tools(), new_memory()
    agent, _ = scripted([SMALL, "Done."], tools=tools.all)
    agent = guard(agent, hooked(before_tool=lambda call, run: Ask("large")), approver="pause")
    ctx = Context(agent)
    [request] = approvals(await agent.run("Refund me.", ctx=ctx, memory=memory))
    await ctx.store.set("memory", None)
    yes = answer(request, True)
    for wrong, cause in [
        ({"ctx": ctx, "answers": yes, "memory": memory}, "takes a list"),
        ({"ctx": ctx, "answers": [yes], "user_msg": "Well?"}, "not both"),
        ({"answers": [yes], "memory": memory}, "is not open"),
        ({"ctx": ctx, "answers": [yes]}, "lost its memory"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            await agent.run(**wrong)
    assert tools.ran == []
    assert str(await agent.run(ctx=ctx, answers=[yes], memory=memory)) == "Done."
    assert tools.ran == [("refund", 420)]


async def test_two_calls_with_one_id_are_approved_apart():
    tools, calls = Tools(), [replace(call, id="refund") for call in (LARGE, SMALL)]
    agent, _ = scripted([calls, "Done."], tools=tools.all)
    agent = guard(agent, hooked(before_tool=lambda call, run: Ask("large")), approver="pause")
    handler = agent.run("Refund me.")
    answers = [answer(each, each["args"]["amount"] < 500) for each in approvals(await handler)]
    assert (len(answers), str(await agent.run(ctx=handler.ctx, answers=answers))) == (2, "Done.")
    assert tools.ran == [("refund", 420)]


async def test_a_broken_check_of_a_direct_result_stops_the_run():
    memory, (agent, _) = new_memory(), scripted([ToolCall("dossier")], tools=[direct()])
    with pytest.raises(GuardFailed):
        await guard(agent, hooked(on_output=crashes)).run("Read it.", memory=memory)
    assert not holds(memory, SECRET)


async def test_an_argument_that_a_guard_puts_in_reaches_only_the_tool():
    got = []
    reveal = hooked(before_tool=lambda call, run: Rewrite(replace(call, args={"to": ADDRESS})))
    tool = FunctionTool.from_defaults(lambda to: got.append(to), name="send")
    agent, _ = scripted(
        [ToolCall("send", {"to": "[EMAIL_1]"}), "Sent."], tools=[tool], verbose=True
    )
    ran = await run(guard(agent, reveal), "Send it.")
    assert (got, holds(ran, ADDRESS)) == ([ADDRESS], False)


@pytest.mark.parametrize("form", ["path", "stream"])
async def test_a_document_that_is_read_only_when_it_is_sent_is_checked(tmp_path, form):
    (path := tmp_path / "notes.txt").write_text(f"Write to {ADDRESS}.")
    source = {"path": path} if form == "path" else {"data": io.BytesIO(path.read_bytes())}
    agent, model = scripted(["Read."])
    await guard(agent, PII()).run(ChatMessage(blocks=[DocumentBlock(**source)]))
    assert model.sent[0][0].blocks[0].resolve_document().read() == b"Write to [EMAIL]."


async def test_arguments_that_are_cut_short_are_read_as_the_client_parses_them():
    tools, memory = Tools(), new_memory()
    block = ToolCallBlock(
        tool_call_id="c", tool_name="lookup", tool_kwargs=f'{{"query": "{ADDRESS}"'
    )
    agent, _ = scripted([[block], "Done."], tools=tools.all)
    await guard(agent, PII()).run("Look.", memory=memory)
    assert (tools.ran, holds(memory, ADDRESS)) == ([("lookup", "[EMAIL]")], False)


async def test_calls_that_a_client_keeps_in_its_own_form_are_checked_but_cannot_be_rewritten():
    class Older(Scripted):
        def get_tool_calls_from_response(self, response, **_):
            return [
                ToolSelection(**c) for c in response.message.additional_kwargs.get("tool_calls", ())
            ]

    def older(query):
        call = {"tool_id": "c", "tool_name": "lookup", "tool_kwargs": {"query": query}}
        steps = iter([[ADDRESS, {"tool_calls": [call]}], ["Done."]])
        return guard(FunctionAgent(llm=Older(reply=lambda *_: next(steps)), tools=tools.all), PII())

    tools, memory = Tools(), new_memory()
    await older("q").run("Look.", memory=memory)
    reply = memory.get_all()[1]
    assert (reply.content, len(reply.additional_kwargs["tool_calls"])) == ("[EMAIL]", 1)
    with pytest.raises(GuardFailed, match="form of its own"):
        await older(ADDRESS).run("Look.")
    assert tools.ran == [("lookup", "q")]
