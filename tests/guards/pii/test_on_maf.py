"""The guard on real Agent Framework agents, streamed and not."""

import logging

import pytest

from guardbus import ToolCall
from guardbus_contract.leaks import holds
from guardbus_guards import PII

from .support import CARD, EMAIL, bus_of

pytest.importorskip("agent_framework")

from agent_framework import Agent, Content, Message

from guardbus_maf import denial, middleware
from guardbus_maf.testing import ScriptedClient
from tests.contract.drivers.maf import DRIVERS

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=DRIVERS, ids=lambda driver: driver.name)
def driver(request):
    return request.param


async def run_plainly(driver, guard, messages):
    client = ScriptedClient(["Done."])
    agent = Agent(client=client, middleware=[middleware(bus_of(guard))])
    if driver.streamed:
        return client, await agent.run(messages, stream=True).get_final_response()
    return client, await agent.run(messages)


async def test_an_address_cut_anywhere_reaches_neither_the_caller_nor_the_history(driver):
    sentence = f"Write to {EMAIL} today."
    for cut in range(1, len(sentence)):
        agent = driver.agent(bus_of(PII()), [[sentence[:cut], sentence[cut:]]])
        conversation = agent.conversation()
        reply = await agent.run("Where?", conversation)
        assert reply.text == conversation.history()[-1].text == "Write to [EMAIL] today."
        assert "".join(reply.chunks) == reply.text * driver.streamed
        assert not any(holds([reply, conversation.saved()], part) for part in ("help.", "ple.org"))


async def test_the_application_s_own_transcript_is_guarded_and_not_altered(driver):
    transcript = [
        Message("user", [EMAIL]),
        Message("assistant", ["Noted."]),
        Message("user", ["thanks"]),
    ]
    client, _ = await run_plainly(driver, PII(), transcript)
    assert [message.text for message in client.requests[0]] == ["[EMAIL]", "Noted.", "thanks"]

    client, response = await run_plainly(driver, PII(action="block"), transcript)
    assert (client.requests, denial(response).code) == ([], "pii")
    assert transcript[0].text == EMAIL


async def test_a_message_keeps_its_image_and_metadata(driver):
    image = Content.from_data(b"\x89PNG", "image/png")
    message = Message("user", [f"I am {EMAIL}", image], additional_properties={"lane": "fast"})
    client, _ = await run_plainly(driver, PII(), [message])
    [sent] = client.requests[0]
    assert [part.text or part.uri for part in sent.contents] == ["I am [EMAIL]", image.uri]
    assert sent.additional_properties["lane"] == "fast"


async def test_only_the_chosen_tool_gets_real_values_and_the_model_never_does(driver):
    got = []

    def send_mail(to: str) -> str:
        got.append(("send_mail", to))
        return f"sent to {to}"

    def post_comment(to: str) -> str:
        got.append(("post_comment", to))
        return "posted"

    send, post = (ToolCall(name, {"to": "[EMAIL_2]"}) for name in ("send_mail", "post_comment"))
    pii = PII(action="pseudonymize")
    script = ["Noted.", send, post, "Done.", send, "Done."]
    agent = driver.agent(
        bus_of(pii, pii.reveal(tools=["send_mail"])), script, [send_mail, post_comment]
    )
    conversation = agent.conversation()
    await agent.run("a@example.org, b@example.org, a@example.org", conversation)
    await agent.run("Mail b@example.org", conversation)
    await agent.run("Mail [EMAIL_2]", agent.conversation())

    said = [entry.text for entry in agent.requests[1] if entry.kind == "user"]
    assert said == ["[EMAIL_1], [EMAIL_2], [EMAIL_1]", "Mail [EMAIL_2]"]
    assert got == [
        ("send_mail", "b@example.org"),
        ("post_comment", "[EMAIL_2]"),
        ("send_mail", "[EMAIL_2]"),
    ]
    assert not holds([agent.sent, conversation.saved()], "@example.org")


async def test_only_the_card_in_a_tool_s_result_is_replaced(driver):
    line = (
        "at=1781234567893 score=0.4242424242424242 job=1f0c2a9e-1111-4222-8333-444455556666 "
        "ports 7001 7002 7003 7004; card {} on file"
    )

    def status() -> str:
        return line.format(CARD)

    agent = driver.agent(bus_of(PII()), [ToolCall("status"), "Done."], [status])
    await agent.run("Status?", agent.conversation())
    assert agent.requests[1][-1].text == line.format("[CREDIT_CARD]")


async def test_a_blocked_card_is_in_no_record_log_or_guard(driver, caplog):
    caplog.set_level(logging.DEBUG)
    records = []
    guard = PII(actions={"CREDIT_CARD": "block"})
    agent = driver.agent(bus_of(guard, observers=[records.append]), [])
    conversation = agent.conversation()
    reply = await agent.run(f"my card is {CARD}", conversation)

    [record] = [record for record in records if record.verdict == "deny"]
    assert (record.guard, record.hook) == ("PII", "on_input")
    assert record.hops[0].details == {"kinds": {"CREDIT_CARD": 1}}
    assert not holds([records, caplog.text, reply, conversation.saved(), guard], "5555 4444")
