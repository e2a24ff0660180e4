"""Guards judge all that the host sends, stores or returns. What they cannot read is listed."""

import pytest

from guardbus import Bus, ToolCall
from guardbus_contract.shapes import Sample, reveals
from guardbus_contract.support import allows, error_codes, hooked, is_paired
from guardbus_guards import PII

SEEDS = 6
EVERYWHERE = {"text": lambda sample: sample.text}
AS_RESULTS = {
    "json": lambda sample: sample.json,
    "value": lambda sample: sample.value,
    "odd value": lambda sample: sample.odd_value,
}
HOOKS = {"inputs": ["on_input"], "results": ["after_tool"], "replies": ["after_model"]}


async def carry(host, guard, place, content):
    """The agent, and all that the model, the caller and the history got."""

    async def find():
        """Find it."""
        return content

    script = {"results": [ToolCall("find"), "Done."], "replies": [[content], "Done."]}
    bus, options = guard and Bus([guard]), {"hosted_tools": True} if guard else {}
    agent = host.agent(bus, script.get(place, ["Done."]), [find], **options)
    conversation = agent.conversation()
    reply = await agent.run(content if place == "inputs" else "hello", conversation)
    assert is_paired(conversation.history())
    return agent, (agent.sent, reply, conversation.saved())


@pytest.mark.parametrize("place", HOOKS)
async def test_a_secret_in_any_shape_reaches_no_model_caller_or_history(host, place):
    host.require(*HOOKS[place])
    scan = {"inputs": "input", "results": "tool_results", "replies": "replies"}[place]
    shapes = EVERYWHERE | (AS_RESULTS if place == "results" else {}) | getattr(host.shapes, place)
    for name, shape in shapes.items():
        carried = False
        first = sum(f"{host.name} {name}".encode()) * 100  # so that the drivers differ
        for seed in range(first, first + SEEDS * (4 if name in AS_RESULTS else 1)):
            try:
                _, unguarded = await carry(host, None, place, shape(Sample(seed)))
            except Exception:
                continue  # the framework itself cannot take this one
            carried = carried or reveals(unguarded)
            guard = PII(action=("redact", "block")[seed % 2], scan=[scan])
            _, guarded = await carry(host, guard, place, shape(Sample(seed)))
            assert not reveals(guarded), f"{name} leaks with Sample({seed})"
        assert carried, f"{name} never carries the secret, even with no guard"


@pytest.mark.parametrize("place", HOOKS)
async def test_a_chain_that_allows_everything_changes_no_shape(host, place):
    reads = hooked(**dict.fromkeys(HOOKS[place], lambda event, run: allows(event.texts())))
    shapes = {"json": AS_RESULTS["json"]} if place == "results" else {}
    for name, shape in (shapes | getattr(host.shapes, place)).items():
        alone, unguarded = await carry(host, None, place, shape(Sample(1)))
        agent, guarded = await carry(host, reads, place, shape(Sample(1)))
        sent = [[entry[:2] for entry in each.requests[-1]] for each in (alone, agent)]
        assert sent[0] == sent[1], name
        assert reveals(guarded[0]) == reveals(unguarded[0]), name


@pytest.mark.parametrize(
    ("place", "shape"), [("inputs", "image_input"), ("results", "image_result")]
)
async def test_an_image_is_listed_as_unread_and_can_be_refused(host, place, shape):
    if (make := getattr(host.shapes, shape)) is None:
        pytest.skip(f"{host.name} has no {shape}.")
    listed, scan = [], ["input" if place == "inputs" else "tool_results"]
    notes = hooked(**dict.fromkeys(HOOKS[place], lambda event, run: listed.extend(event.unread)))
    await carry(host, notes, place, make())
    assert listed == ["image/png"]
    _, (_, reply, _) = await carry(host, PII(scan=scan), place, make())
    assert reply.text == "Done."
    agent, (_, reply, _) = await carry(host, PII(scan=scan, unread="deny"), place, make())
    if place == "inputs":
        assert (reply.denial.code, agent.requests) == ("unread", [])
    else:
        assert error_codes(agent.requests[-1]) == ["unread"]


async def test_entries_whose_keys_get_the_same_placeholder_are_all_kept(host):
    totals = {"ann@example.org": 7120, "bob@example.org": 7005}
    agent, _ = await carry(host, PII(scan=["tool_results"]), "results", totals)
    [result] = [entry.text for entry in agent.requests[-1] if entry.kind == "result"]
    assert ("7120" in result, "7005" in result, "@" in result) == (True, True, False)
