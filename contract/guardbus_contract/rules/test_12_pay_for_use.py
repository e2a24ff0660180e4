"""Messages are translated only when a guard reads them."""

import pytest

from guardbus import Bus, Message, ToolCall
from guardbus_contract.support import Tools, allows, hooked


async def translations(host, monkeypatch, hook, turns):
    """How many neutral messages one run makes after `turns` earlier ones."""
    script = [*(f"reply {n}" for n in range(turns)), ToolCall("lookup", {"query": "q"}), "Done."]
    bus = Bus([hooked(on_input=allows, on_memory=hook, before_model=hook, after_model=allows)])
    agent = host.agent(bus, script, Tools().all)
    conversation = agent.conversation()
    for n in range(turns):
        await agent.run(f"turn {n}", conversation)
    made, initialise = [], Message.__post_init__
    with monkeypatch.context() as patch:
        patch.setattr(Message, "__post_init__", lambda self: made.append(initialise(self)))
        await agent.run("hello", conversation)
    return len(made)


@pytest.mark.parametrize(
    ("hook", "grows"),
    [
        (allows, False),
        (lambda event, run: allows([message.text for message in event.messages[-1:]]), False),
        (lambda event, run: allows(event.texts()), True),
    ],
    ids=["reads nothing", "reads the last", "reads all"],
)
async def test_work_grows_with_the_history_only_if_it_is_read(host, monkeypatch, hook, grows):
    host.require("sessions")
    short, long = [await translations(host, monkeypatch, hook, turns) for turns in (1, 6)]
    assert (long > short) == grows
