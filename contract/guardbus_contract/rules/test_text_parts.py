"""A reply in several text parts hides no value, whether that ends a part or spans two."""

import pytest

from guardbus import Bus, GuardFailed, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.model import NEXT_PART
from guardbus_contract.support import Tools, allows, hooked, texts
from guardbus_guards import PII

OPENING = "Here is a long and harmless opening, which goes on for well over sixty-four characters. "
CARD = "5555 5555 5555 4444"
REPLIES = {
    "ends a part": (
        [f"Card {CARD}", NEXT_PART, "2 days are left."],
        "Card [CREDIT_CARD]2 days are left.",
    ),
    "begins a part": (["Order 7", NEXT_PART, CARD, " paid."], "Order 7[CREDIT_CARD] paid."),
    "in a later part": (
        ["Hello. ", NEXT_PART, "Well. ", NEXT_PART, "Ask help.de", "sk@example.org now."],
        "Hello. Well. Ask [EMAIL] now.",
    ),
    "spans two": (["Ask help.desk@", NEXT_PART, "example.org now."], "Ask [EMAIL] now."),
    "one whole, one spanning": (
        [f"Card {CARD} or ask help.desk@", NEXT_PART, "example.org now."],
        "Card [CREDIT_CARD] or ask [EMAIL] now.",
    ),
    "would swallow the next word": (
        ["Ask help.desk@example.org", NEXT_PART, "Thanks."],
        "Ask [EMAIL]Thanks.",
    ),
    "spans three": (
        ["Ask help.desk", NEXT_PART, "@exam", NEXT_PART, "ple.org now."],
        "Ask [EMAIL] now.",
    ),
}


@pytest.mark.parametrize("action", ["redact", "block"])
@pytest.mark.parametrize("place", REPLIES)
async def test_the_value_is_nowhere(host, place, action):
    pieces, redacted = REPLIES[place]
    agent = host.agent(Bus([PII(action=action)]), [[OPENING, *pieces], "Next."])
    conversation = agent.conversation()
    reply = await agent.run("hi", conversation)
    stored = "".join(texts(conversation.history(), "assistant"))
    await agent.run("and?", conversation)
    found = [reply.objects, "".join(reply.chunks), conversation.saved(), agent.sent]
    assert not [value for value in ("5555 5555", "help.de") if holds(found, value)]
    assert stored == (OPENING + redacted if action == "redact" else reply.denial.message)
    if host.streamed and action == "redact":
        assert "".join(reply.chunks) == stored


async def test_a_reply_that_is_clean_in_neither_reading_stops_the_run(host):
    pieces = [f"Card {CARD}", NEXT_PART, "2 days. Ask help.desk@", NEXT_PART, "example.org now."]
    agent = host.agent(Bus([PII()]), [pieces, "Next."])
    conversation = agent.conversation()
    with pytest.raises(GuardFailed, match="cannot be applied"):
        await agent.run("hi", conversation)
    assert (await agent.run("and?", conversation)).text == "Next."
    found = [conversation.saved(), agent.sent]
    assert not [value for value in ("5555 5555", "help.de") if holds(found, value)]


@pytest.mark.parametrize(
    "guard",
    [hooked(before_tool=allows), PII(), hooked(on_output=allows)],
    ids=["unjudged", "gated", "buffered"],
)
async def test_harmless_parts_arrive_as_they_do_unguarded(host, guard):
    parts = [OPENING, "One\nline.", NEXT_PART, "Two ", "more.", NEXT_PART, "End."]

    async def seen(bus):
        script = [[*parts, ToolCall("lookup", {"query": "q"}, "c1")], parts]
        agent = host.agent(bus, script, Tools().all)
        conversation = agent.conversation()
        reply = await agent.run("hi", conversation)
        return reply.text, "".join(reply.chunks), conversation.history(), agent.requests

    assert await seen(Bus([guard])) == await seen(None)
