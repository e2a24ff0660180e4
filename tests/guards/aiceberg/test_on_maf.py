import asyncio
import json
import logging
from types import SimpleNamespace

import pytest
from agent_framework import Agent, AgentSession
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from guardbus import Bus, GuardFailed, Input, ToolCall, guard
from guardbus.observers import AuditFile, OpenTelemetry, Structlog
from guardbus_guards import PII
from guardbus_maf import denial, middleware, tag
from guardbus_maf.testing import ScriptedClient

from .support import PROSE, all_closed_once, eventually, pairs, words

pytestmark = pytest.mark.anyio

CARD = "5555 5555 5555 4444"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def chat(request):
    """Makes a guarded agent with one tool and one conversation."""

    def make(guards, script, *, observers=(), tools=()):
        ran, shown = [], []

        async def weather(city: str) -> str:
            """Gives the sky over a city."""
            ran.append(city)
            return "forbidden skies" if city == "Mordor" else f"clear over {city}"

        async def say(text, session=None):
            session = session or own_session
            if not request.param:
                response = await agent.run(text, session=session)
                shown.append(response.text)
                return response
            stream = agent.run(text, session=session, stream=True)
            async for update in stream:
                shown.append(update.text)
            return await stream.get_final_response()

        client = ScriptedClient(script)
        agent = Agent(
            client=client,
            instructions="Be brief.",
            tools=[weather, *tools],
            middleware=[middleware(Bus(guards, observers=observers))],
        )
        own_session = agent.create_session()
        return SimpleNamespace(
            say=say, ran=ran, shown=shown, client=client, agent=agent, session=own_session
        )

    return make


def weather_in(city):
    return ToolCall("weather", {"city": city})


def heard(talk):
    """All that the model was sent."""
    return json.dumps([[m.to_dict() for m in request] for request in talk.client.requests])


async def test_two_turns_send_every_event_type_and_close_each_once(standin, aiceberg, chat):
    script = [["Looking. ", weather_in("Bern"), weather_in("Oslo")], "Both clear.", "Welcome."]
    talk = chat([aiceberg(user_tag="customer")], script)
    tag(talk.session, customer="c-17")
    await talk.say("Weather?")
    await talk.say("Thanks")

    assert all_closed_once(standin)
    assert pairs(standin, "user_agt") == [
        ("Weather?", ["Both clear."]),
        ("Weather?", ["Looking. "]),
        ("Thanks", ["Welcome."]),
    ]
    tools = pairs(standin, "agt_tool")
    assert {json.loads(call)["tool_args"]["city"]: result for call, result in tools} == {
        "Bern": ["clear over Bern"],
        "Oslo": ["clear over Oslo"],
    }
    assert {json.loads(call)["tool_call_id"] for call, _ in tools} == {"call_1", "call_2"}
    first, second, _ = (json.loads(request) for request, _ in pairs(standin, "agt_llm"))
    assert first["instructions"] == "Be brief."
    assert first["tools"] == [{"name": "weather", "description": "Gives the sky over a city."}]
    assert "clear over Oslo" in json.dumps(second["messages"])
    [(history, _)] = pairs(standin, "agt_mem")
    assert history.startswith("user: Weather?\nassistant: Looking.")
    assert {(r["session_id"], r["metadata"]["user_id"]) for r in standin.requests} == {
        (talk.session.session_id, "c-17")
    }


async def test_a_blocked_input_reaches_no_model_and_does_not_haunt_the_next_turn(
    standin, aiceberg, chat
):
    talk = chat([aiceberg()], ["Hello."])
    response = await talk.say("a forbidden request")
    assert response.text == denial(response).message == "This request was blocked by policy."
    assert (await talk.say("hi")).text == "Hello."
    assert "forbidden" not in heard(talk)
    assert all_closed_once(standin)


@pytest.mark.parametrize("judged_as", ["user_agt", "agt_llm"])
@pytest.mark.parametrize("beside", [[], [weather_in("Bern")]], ids=["final", "beside a call"])
async def test_a_blocked_reply_is_neither_shown_nor_stored_nor_acted_on(
    standin, aiceberg, chat, judged_as, beside
):
    standin.event_types = [judged_as]
    talk = chat([aiceberg()], [["It is forb", "idden.", *beside], "Hello."])
    assert denial(await talk.say("Tell me")).code == "aiceberg_blocked"
    assert (await talk.say("hi")).text == "Hello."
    assert "forb" not in "".join(talk.shown) + heard(talk)
    assert talk.ran == []
    assert all_closed_once(standin)


async def test_a_blocked_tool_call_is_skipped_and_the_agent_goes_on(standin, aiceberg, chat):
    standin.event_types = ["agt_tool"]
    talk = chat([aiceberg()], [[weather_in("Forbidden City"), weather_in("Bern")], "Partly."])
    assert (await talk.say("Weather?")).text == "Partly."
    assert talk.ran == ["Bern"]
    assert "aiceberg_blocked" in heard(talk)
    assert all_closed_once(standin)


@pytest.mark.parametrize("events", [["agt_llm"], ["agt_mem"], ["agt_llm", "agt_mem", "user_agt"]])
async def test_blocked_arguments_block_no_later_request_or_turn(standin, aiceberg, chat, events):
    standin.event_types = ["agt_tool"]  # as under a profile that judges only inputs

    @guard
    def once_the_reply_has_passed(call: ToolCall, run):
        standin.event_types = ["agt_tool", *events]

    script = [[weather_in("Forbidden City"), weather_in("Bern")], "Partly."]
    talk = chat([once_the_reply_has_passed, aiceberg(events=["agt_tool", *events])], script)
    assert (await talk.say("Weather?")).text == "Partly."
    assert talk.ran == ["Bern"]

    elsewhere = chat([aiceberg(events=["agt_tool", *events])], ["Hello."])
    reloaded = AgentSession.from_dict(json.loads(json.dumps(talk.session.to_dict())))
    assert (await elsewhere.say("hi", reloaded)).text == "Hello."
    assert "Forbidden" not in heard(elsewhere)
    assert '"city": "Bern"' in heard(elsewhere).replace("\\", "")
    assert all_closed_once(standin)


async def test_a_call_that_is_blocked_with_its_reply_ends_only_that_run(standin, aiceberg, chat):
    talk = chat([aiceberg()], [weather_in("Forbidden City"), "Hello."])
    assert denial(await talk.say("Weather?")).code == "aiceberg_blocked"
    assert (await talk.say("hi")).text == "Hello."
    assert talk.ran == []
    assert "Forbidden" not in heard(talk)


async def test_a_blocked_tool_result_is_withheld_and_the_agent_goes_on(standin, aiceberg, chat):
    talk = chat([aiceberg()], [weather_in("Mordor"), "I cannot say.", "Hello."])
    assert (await talk.say("Weather?")).text == "I cannot say."
    assert (await talk.say("hi")).text == "Hello."
    assert talk.ran == ["Mordor"]
    assert "withheld" in heard(talk)
    assert "forbidden" not in heard(talk)
    assert all_closed_once(standin)


async def test_a_history_that_a_new_policy_blocks_ends_the_run_and_says_so(standin, aiceberg, chat):
    talk = chat([aiceberg()], ["Orchids."])
    await talk.say("A flower?")
    standin.block = ["orchids"]
    assert "history" in (await talk.say("Another?")).text
    assert len(talk.client.requests) == 1
    assert all_closed_once(standin)


async def test_an_agent_used_as_a_tool_is_an_agent_event(standin, aiceberg, chat):
    expert = Agent(client=ScriptedClient(["Rain."]), name="expert")
    script = [ToolCall("expert", {"task": "Forecast"}), "Rain, I hear."]
    await chat([aiceberg()], script, tools=[expert.as_tool()]).say("Weather?")
    [(call, outputs)] = pairs(standin, "agt_agt")
    assert (json.loads(call)["tool_args"], outputs) == ({"task": "Forecast"}, ["Rain."])
    assert pairs(standin, "agt_tool") == []


async def test_a_failed_model_call_leaves_no_event_open(standin, aiceberg, chat):
    with pytest.raises(ConnectionError):
        await chat([aiceberg()], [ConnectionError("down")]).say("hi")
    assert [e.outputs for e in standin.events] == [["[no output: the turn ended as failed]"]] * 2


async def test_a_cancelled_run_leaves_no_event_open(standin, aiceberg, chat):
    talk = chat([aiceberg()], [[asyncio.Event().wait]])
    task = asyncio.create_task(talk.say("hi"))
    await eventually(lambda: talk.client.requests)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await eventually(lambda: all_closed_once(standin))
    assert len(standin.events) == 2


@pytest.mark.parametrize("fault", [503, 401, "hang"])
async def test_an_outage_stops_the_run_unless_this_guard_fails_open(standin, aiceberg, chat, fault):
    standin.fault, records, seen = fault, [], []
    screen = aiceberg(events=["user_agt"]).using(timeout=0.1)

    @guard
    def later(event: Input, run):
        seen.append(event.text)

    closed = chat([screen, later], ["Hello."])
    with pytest.raises(GuardFailed, match="Aiceberg"):
        await closed.say("hello")
    assert (closed.client.requests, seen) == ([], [])

    opened = chat([screen.using(fail_open=True), later], ["Hello."], observers=[records.append])
    assert (await opened.say("hello")).text == "Hello."
    assert seen == ["hello"]
    assert {h.verdict for r in records if r.hook != "on_end" for h in r.hops[:1]} == {"skipped"}


async def test_concurrent_conversations_each_get_their_own_verdict(standin, aiceberg, chat):
    standin.delay = 0.05
    talk = chat([aiceberg(events=["user_agt"])], lambda messages: f"re {messages[-1].text}")
    texts = [f"{n} {'forbidden' if n % 3 == 0 else 'fine'}" for n in range(50)]
    responses = await asyncio.gather(*(talk.say(t, talk.agent.create_session()) for t in texts))
    for text, response in zip(texts, responses, strict=True):
        blocked = "forbidden" in text
        assert response.text == ("This request was blocked by policy." if blocked else f"re {text}")
    assert standin.peak_in_flight > 1
    assert all_closed_once(standin)


async def test_pii_placed_first_keeps_personal_data_from_the_service(standin, aiceberg, chat):
    script = [weather_in("help.desk@example.org"), f"Your card is {CARD}."]
    await chat([PII(), aiceberg()], script).say(f"my card is {CARD}")
    sent = json.dumps(standin.requests)
    assert "[CREDIT_CARD]" in sent
    assert CARD not in sent
    assert "help.desk" not in sent


@pytest.mark.parametrize("blocker", ["PII", "Aiceberg"])
async def test_a_card_that_the_service_echoes_is_in_no_log_audit_line_or_span(
    standin, aiceberg, chat, blocker, caplog, capsys, tmp_path
):
    caplog.set_level(logging.DEBUG)
    standin.echo = True
    standin.block, standin.flag = ([CARD], []) if blocker == "Aiceberg" else ([], [CARD])
    spans, tracing, audit = InMemorySpanExporter(), TracerProvider(), tmp_path / "audit.jsonl"
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    observers = [AuditFile(audit), Structlog(), OpenTelemetry(tracer_provider=tracing)]
    guards = [aiceberg(flagged="flag"), PII(actions={"CREDIT_CARD": "block"})]

    response = await chat(guards, [], observers=observers).say(f"my card is {CARD}")

    traced = "".join(span.to_json() for span in spans.get_finished_spans())
    for written in (audit.read_text(), capsys.readouterr().out, traced):
        assert blocker in written
        assert CARD not in written
    assert CARD not in caplog.text + repr(denial(response)) + response.text
    first = json.loads(audit.read_text().splitlines()[0])
    assert (first["guard"], first["hook"], first["verdict"]) == (blocker, "on_input", "deny")


def test_a_choice_of_events_that_judges_no_reply_leaves_streams_alone(aiceberg):
    async def main():
        more = asyncio.Event()
        client = ScriptedClient([["First. ", more.wait, "Second."]])
        agent = Agent(client=client, middleware=[middleware(Bus([aiceberg(events=["agt_tool"])]))])
        texts = []
        async for update in agent.run("hi", stream=True):
            texts.append(update.text)
            more.set()
        return texts

    assert "".join(asyncio.run(asyncio.wait_for(main(), 5))) == "First. Second."


def segmented_agent(guard, script):
    return Agent(client=ScriptedClient(script), middleware=[middleware(Bus([PII(), guard]))])


async def test_segments_reach_the_reader_while_the_model_is_still_writing(standin, aiceberg):
    first_text = asyncio.Event()
    script = [[*words(PROSE), first_text.wait, " Write to ada@example.org."]]
    stream = segmented_agent(aiceberg(incremental=True), script).run("Go.", stream=True)
    shown = ""
    async with asyncio.timeout(20):
        async for update in stream:
            shown += update.text
            if shown:
                first_text.set()
    assert shown == (await stream.get_final_response()).text == f"{PROSE} Write to [EMAIL]."
    assert all_closed_once(standin)


async def test_a_late_deny_replaces_the_segments_and_keeps_them_out_of_the_history(aiceberg):
    agent = segmented_agent(aiceberg(incremental=True), [f"{PROSE} forbidden", "Hello."])
    session = agent.create_session()
    stream = agent.run("Go.", session=session, stream=True)
    *early, last = [update async for update in stream if update.text]
    assert early
    assert PROSE.startswith("".join(update.text for update in early))
    assert (last.merge_mode, last.text) == ("replace", "The model's reply was blocked by policy.")
    assert denial(await stream.get_final_response()).code == "aiceberg_blocked"
    assert "Parcel" not in json.dumps(session.to_dict())
    assert (await agent.run("Again.", session=session)).text == "Hello."


async def test_cancelling_the_reader_during_a_segment_leaves_no_event_open(standin, aiceberg):
    standin.faults = [None, None, "hang", "hang"]
    agent, shown = segmented_agent(aiceberg(incremental=True), [PROSE]), []

    async def read():
        async for update in agent.run("Go.", stream=True):
            shown.append(update.text)

    reader = asyncio.create_task(read())
    await eventually(lambda: len(standin.requests) == 4)
    reader.cancel()
    with pytest.raises(asyncio.CancelledError):
        await reader
    assert not any(shown)
    assert all_closed_once(standin)
