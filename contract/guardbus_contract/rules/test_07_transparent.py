"""A chain that allows everything changes nothing."""

import pytest

from guardbus import Bus, HoldBack, Rewrite, ToolCall
from guardbus_contract.support import SECRET, Tools, allows, hooked

CHECKS = ["on_input", "on_memory", "before_model", "after_model", "on_output", "before_batch"]
CHECKS += ["before_tool", "after_tool", "after_batch", "on_error"]


async def around(call, proceed, run):
    return await proceed(call)


def reads(event, run):
    if hasattr(event, "texts"):
        event.texts()


def rewrites_nothing(event, run):
    return Rewrite(event.map_text(lambda text: text))


CHAINS = {
    "buffered": hooked(**dict.fromkeys(CHECKS, reads)),
    "gated": hooked(gate=lambda run: HoldBack(SECRET), **dict.fromkeys(CHECKS, reads)),
    "unjudged": hooked(around_model=around, around_tool=around, reserve=allows, settle=allows),
    "rewriting": hooked(**dict.fromkeys([*CHECKS[:5], "after_tool"], rewrites_nothing)),
}
SCRIPT = [
    ["Let me have ", "a good look at that. ", ToolCall("lookup", {"query": "é"}, "c1")],
    [ToolCall("broken", {}, "c2"), ToolCall("refund", {"amount": 5}, "c3")],
    ToolCall("refund", {"amount": "many"}, "c4"),
    "It is all done, and the refund is on its way.",
    "",
    "You are welcome.",
]


async def transcript(host, bus):
    tools = Tools()
    agent = host.agent(bus, SCRIPT, tools.all, instructions="Help.")
    conversation = agent.conversation()
    replies = [await agent.run(text, conversation) for text in ("hello", "well?", "thanks")]
    said = [(reply.text, "".join(reply.chunks), reply.denial) for reply in replies]
    return (
        said,
        agent.requests,
        agent.instructions,
        agent.offered,
        conversation.history(),
        sorted(tools.ran),
    )


@pytest.mark.parametrize("chain", CHAINS)
async def test_requests_response_and_history_equal_the_unguarded_agents(host, chain):
    assert await transcript(host, Bus([CHAINS[chain]])) == await transcript(host, None)


async def test_the_models_own_error_reaches_the_caller(host):
    host.require("around_model")
    failures, outcomes = [], []
    guard = hooked(
        on_error=lambda failure, run: failures.append(failure.error),
        on_end=lambda outcome, run: outcomes.append(outcome),
    )
    error = ConnectionError("down")
    with pytest.raises(ConnectionError) as raised:
        await host.agent(Bus([guard]), [error]).run("hello")
    assert (raised.value, failures, outcomes) == (error, [error], ["failed"])
