import json

import anyio
import pytest

from guardbus import Bus, ConfigError, Input, Memory, Message, Output, ToolCall, ToolResult
from guardbus_guards import PII

from .support import EMAIL, bus_of, checked, streamed

pytestmark = pytest.mark.anyio


def bus_with(store=":memory:", caller=False, **options):
    pii = PII(action="pseudonymize", **options)
    return Bus([pii, pii.reveal(tools=["send"], caller=caller)], store=store)


async def said(bus, text, session="s"):
    return (await checked(bus, Input(text), session)).text


async def given_to(bus, tool, text, session="s"):
    return (await checked(bus, ToolCall(tool, {"to": [text]}), session)).args["to"][0]


async def stored(bus):
    return [await bus.store.update(key, lambda same: same) for key in await bus.store.keys("")]


async def test_a_value_keeps_its_placeholder_across_spellings_and_a_restart(tmp_path):
    async with bus_with(tmp_path / "bus.db") as bus:
        assert (
            await said(bus, f"{EMAIL} b@x.org {EMAIL.upper()}") == "[EMAIL_1] [EMAIL_2] [EMAIL_1]"
        )
    async with bus_with(tmp_path / "bus.db") as bus:
        assert await said(bus, "c@x.org b@x.org") == "[EMAIL_3] [EMAIL_2]"
        assert await given_to(bus, "send", "[EMAIL_1]") == EMAIL


async def test_only_the_named_tools_of_the_same_conversation_get_the_value():
    bus = bus_with()
    await said(bus, EMAIL)
    assert await given_to(bus, "send", "<[EMAIL_1]> [EMAIL_9]") == f"<{EMAIL}> [EMAIL_9]"
    assert await given_to(bus, "post", "[EMAIL_1]") == "[EMAIL_1]"
    assert await given_to(bus, "send", "[EMAIL_1]", session="other") == "[EMAIL_1]"
    assert (await checked(bus, Output("[EMAIL_1]"))).text == "[EMAIL_1]"


async def test_concurrent_runs_agree_on_placeholders(tmp_path):
    results = []

    async def turn(number):
        results.append((await said(bus, f"{EMAIL} u{number}@example.org")).split())

    async with bus_with(tmp_path / "bus.db") as bus, anyio.create_task_group() as tasks:
        for number in range(10):
            tasks.start_soon(turn, number)
    assert len({shared for shared, _ in results}) == 1
    assert len({name for names in results for name in names}) == 11


async def test_a_value_that_comes_back_without_its_cue_is_hidden_again():
    bus = bus_with()
    assert await said(bus, "phone 4155550132, yes 4155550132") == "phone [PHONE_1], yes [PHONE_1]"
    result = await checked(bus, ToolResult(ToolCall("send"), '{"queued": 4155550132}'))
    assert result.value == '{"queued": "[PHONE_1]"}'


async def test_the_caller_can_get_values_back_streamed_while_the_model_does_not():
    bus = bus_with(caller=True)
    await said(bus, EMAIL)
    released, final = await streamed(bus, list("Sent to [EMAIL_1] and new@example.org just now"))
    assert final == f"Sent to {EMAIL} and new@example.org just now"
    assert "".join(released) == final.removesuffix("now")
    history = await checked(bus, Memory([Message("assistant", final)]))
    assert history.text == "Sent to [EMAIL_1] and [EMAIL_2] just now"


async def test_a_value_is_stored_decoded_and_revealed_into_json_escaped():
    bus = bus_with(caller=True, patterns={"NAME": 'Zoë "Z"'})
    assert await said(bus, json.dumps(['Zoë "Z"'])) == '["[NAME_1]"]'
    assert await given_to(bus, "send", "[NAME_1]") == 'Zoë "Z"'
    assert json.loads((await streamed(bus, list('["[NAME_1]", "x"]')))[1]) == ['Zoë "Z"', "x"]


async def test_a_forgotten_conversation_leaves_no_value_and_reuses_no_placeholder():
    bus = bus_with()
    await said(bus, EMAIL)
    await said(bus, "kept@example.org", session="s2")
    await bus.guards[0].forget(bus, "s")
    assert EMAIL not in repr(await stored(bus))
    assert await said(bus, "next@example.org") == "[EMAIL_2]"
    assert await given_to(bus, "send", "[EMAIL_1]") == "[EMAIL_1]"
    assert await given_to(bus, "send", "[EMAIL_1]", session="s2") == "kept@example.org"


async def crowded(bus, count=450):
    """Fills several pages of the vault, a few values at a time."""
    for first in range(0, count, 50):
        await said(bus, " ".join(f"u{number}@x.org" for number in range(first, first + 50)))


async def test_each_of_many_values_keeps_its_placeholder_after_a_restart(tmp_path):
    async with bus_with(tmp_path / "bus.db") as bus:
        await crowded(bus)
    async with bus_with(tmp_path / "bus.db") as bus:
        assert await said(bus, "u0@x.org u449@x.org a@x.org") == "[EMAIL_1] [EMAIL_450] [EMAIL_451]"
        assert await given_to(bus, "send", "[EMAIL_200] [EMAIL_451]") == "u199@x.org a@x.org"


@pytest.mark.parametrize("by", ["guard", "bus"])
async def test_forgetting_leaves_none_of_many_values(by):
    bus = bus_with()
    await crowded(bus)
    await (bus.guards[0].forget(bus, "s") if by == "guard" else bus.forget(session="s"))
    assert "@x.org" not in repr(await stored(bus))


async def test_a_known_value_is_hidden_in_a_long_text_too():
    bus, filler = bus_with(), "and so on " * 2000
    await said(bus, "phone 4155550132")
    assert await said(bus, f"{filler}4155550132 x4155550132") == f"{filler}[PHONE_1] x4155550132"


async def test_values_expire():
    bus = bus_with(ttl=0.05)
    await said(bus, EMAIL)
    await anyio.sleep(0.1)
    assert await given_to(bus, "send", "[EMAIL_1]") == "[EMAIL_1]"
    assert EMAIL not in repr(await stored(bus))


async def test_a_full_vault_redacts_further_values():
    text = await said(bus_with(), " ".join(f"u{number}@x.org" for number in range(10_001)))
    assert text.endswith("[EMAIL_10000] [EMAIL]")


async def test_a_shadow_guard_stores_nothing():
    bus = bus_of(PII(action="pseudonymize").using(shadow=True))
    assert await said(bus, EMAIL) == EMAIL
    assert await stored(bus) == []


async def test_a_run_without_a_session_is_refused():
    with pytest.raises(ConfigError, match="session="):
        await said(bus_with(), "Hello", session=None)


async def test_a_newer_stored_format_is_refused():
    bus = bus_with()
    await bus.store.update("pii/values/s", lambda _: {"version": 2})
    with pytest.raises(ConfigError, match="newer"):
        await said(bus, EMAIL)
