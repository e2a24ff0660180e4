"""How taint comes, lasts and goes, and what is stored."""

import json

import pytest

from guardbus import Bus, ConfigError, Input, Memory, Message, Rewrite, ToolCall, ToolReply
from guardbus_contract.support import hooked
from guardbus_guards import PII, Provenance
from guardbus_guards.provenance._knowledge import CAPACITY

from .support import LABELS, Desk, tainted

pytestmark = pytest.mark.anyio

BOB, EVE = "bob@example.org", "eve@evil.example"


async def stored(bus):
    return {key: await bus.store.update(key, lambda v: v) for key in await bus.store.keys("")}


@pytest.mark.parametrize(
    ("tool", "result"), [("read", ""), ("read", OSError("x")), ("send", ""), ("other", "")]
)
async def test_a_clean_conversation_runs_anything_and_any_untrusted_result_taints(tool, result):
    desk = Desk()
    assert await desk.runs("contacts")
    assert await desk.runs(tool, result, to=EVE)
    assert [await desk.runs(each, to=EVE) for each in ("read", "contacts", "send", "other")] == [
        *(True, True, False, False)
    ]
    assert desk.asked[0].details == {"tainted_by": tool, "argument": "to"}
    assert f"from {tool}, and the argument 'to'" in desk.asked[0].message


async def test_an_exact_name_decides_before_a_pattern_and_a_strict_pattern_before_a_lax_one():
    labels = {"reads": ["read", "get_*"], "trusted": ["get_time", "*_name"]}
    desk = Desk(**labels, targets={"get_page*": ["url"]})
    await desk.runs("get_time", "12:30")
    assert await desk.runs("get_name", "evil.example")
    assert not await desk.runs("get_page", url="evil.example")
    assert desk.asked[0].details["tainted_by"] == "get_name"


async def test_it_lasts_across_a_restart_for_that_session_alone(tmp_path):
    path = tmp_path / "bus.db"
    async with (await tainted(BOB, store=path)).bus:
        pass
    same, other = Desk(store=path), Desk(store=path, session="other")
    assert [await same.runs("send", to=to) for to in (BOB, EVE)] == [True, False]
    assert [await other.runs("send", to=to) for to in (EVE, BOB)] == [True, False]


async def test_it_stores_digests_that_differ_from_session_to_session():
    first, second = [await stored((await tainted(f"{BOB} " * 200)).bus) for _ in "12"]
    assert "bob" not in json.dumps(first).lower()
    [key] = [key for key in first if key.endswith("guardbus_guards.provenance.Archive")]
    assert first[key] != second[key]


async def test_when_full_it_forgets_the_oldest_values_but_not_the_taint():
    desk, sizes = await tainted(BOB), []
    for flood in range(3):
        people = [f"p{flood}.{number}@example.org" for number in range(CAPACITY)]
        await desk.runs("contacts", " ".join(people))
        sizes.append(len(json.dumps(await stored(desk.bus))))
        await desk.say("ann@example.org")
    assert max(sizes) == sizes[0] < 200_000
    known = ("ann@example.org", people[-1], people[300], "p1.9000@example.org", BOB, EVE)
    assert [await desk.runs("send", to=to) for to in known] == [True] * 3 + [False] * 3


async def test_many_short_turns_lose_nothing():
    desk = await tainted()
    for number in range(100):
        await desk.say(f"Invite Ann Lee{number}, please.")
    assert all([await desk.runs("send", to=f"Ann Lee{number}") for number in range(100)])
    assert not await desk.runs("send", to="please. Invite")


@pytest.mark.parametrize("name", [None, "mail"])
async def test_the_application_can_clear_the_taint(name):
    guard = Provenance(**LABELS)
    desk = Desk(guard.using(name=name))
    await desk.runs("read")
    await guard.clear(desk.bus, "s")
    assert [await desk.runs("send", to=EVE) for _ in "12"] == [True, False]
    with pytest.raises(ConfigError, match="on this bus"):
        await Provenance().clear(desk.bus, "s")


def exchange(tool):
    call = Message("assistant", tool_calls=[ToolCall(tool, id="1")])
    return [Message("user", "Hi."), call, Message("tool", tool_replies=[ToolReply("1", EVE)])]


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize(
    ("event", "source"),
    [
        (Memory(exchange("contacts")), None),
        (Memory(exchange("read")), "read"),
        (Input(exchange("read")), "read"),
        (Memory(exchange("contacts")[2:]), "a tool's result"),
        (Memory().with_message("Context."), "retrieved context"),
    ],
)
async def test_a_history_that_it_did_not_see_being_made(session, event, source):
    asked = []
    bus = Bus([Provenance(**LABELS)], store=":memory:", approver=lambda r: not asked.append(r))
    async with bus.run(session=session) as run:
        await run.check(event)
        await run.check(ToolCall("send", {"to": EVE}))
    assert [each.reasons[0].details["tainted_by"] for each in asked] == [source] * bool(source)


async def test_context_that_a_guard_retrieves_in_a_later_turn_taints():
    passages = []
    retrieves = hooked(on_memory=lambda m, run: Rewrite(m.with_message(EVE)) if passages else None)
    desk = Desk(retrieves, Provenance(**LABELS))
    for _ in "12":
        async with desk.bus.run(session="s") as run:
            await run.check(Memory())
        passages.append(EVE)
    assert not await desk.runs("send", to=EVE)


@pytest.mark.parametrize("order", ["pvr", "vpr", "prv"])
def test_it_must_stand_between_pii_and_reveal(order):
    pii = PII(action="pseudonymize")
    guards = {"p": pii, "v": Provenance(), "r": pii.reveal(tools=["send"])}
    chain = [guards[each] for each in order]
    if order == "pvr":
        assert len(Bus(chain, store=":memory:").guards) == 3
    else:
        with pytest.raises(ConfigError, match="after PII and before reveal"):
            Bus(chain, store=":memory:")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Provenance(reads="read"), "reads="),
        (lambda: Provenance(targets=["send"]), "targets="),
        (lambda: Provenance(targets={"send": "to"}), "list of arguments"),
        (lambda: Provenance(targets={"send": []}), "always ask"),
        (lambda: Provenance(reads=["a"], trusted=["a"]), "both"),
        (lambda: Bus([Provenance()]), "store="),
        (lambda: Bus([Provenance().using(tools=["a"])], store=":memory:"), "every tool"),
    ],
)
def test_a_wrong_setting_is_refused(make, message):
    with pytest.raises(ConfigError, match=message):
        make()
