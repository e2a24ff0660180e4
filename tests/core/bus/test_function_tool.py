from dataclasses import replace

import pytest

from guardbus import Bus, ConfigError, Denied, Rewrite
from guardbus_contract.support import NO, SECRET, allows, blocks_secret, hooked, redacts_secret

pytestmark = pytest.mark.anyio


async def test_a_denied_call_does_not_enter_the_body():
    sent = []

    @Bus([hooked(before_tool=blocks_secret)]).tool
    async def send(text):
        sent.append(text)

    await send("hello")
    with pytest.raises(Denied) as raised:
        await send(text=SECRET)
    assert (sent, raised.value.verdict, send.__name__) == (["hello"], NO, "send")


async def test_every_kind_of_parameter_is_checked_and_rewritten():
    seen = []
    bus = Bus(
        [hooked(before_tool=redacts_secret), hooked(before_tool=lambda c, run: seen.append(c))]
    )

    class Mailer:
        @bus.tool
        async def send(self, to, /, *more, subject=SECRET, **headers):
            return self, to, more, subject, headers

    mailer = Mailer()
    assert await mailer.send(SECRET, SECRET, cc=SECRET) == (
        mailer,
        "[X]",
        ("[X]",),
        "[X]",
        {"cc": "[X]"},
    )
    assert seen[0].args == {"to": "[X]", "more": ("[X]",), "subject": "[X]", "cc": "[X]"}


async def test_a_call_joins_the_enclosing_run_or_is_one_of_its_own():
    runs = []
    bus = Bus([hooked(before_tool=lambda call, run: runs.append(run))])

    @bus.tool
    async def inner():
        raise OSError("down")

    @bus.tool
    async def outer():
        with pytest.raises(OSError, match="down"):
            await inner()

    async with bus.run(tags={"customer": "c-17"}) as run, Bus([hooked(on_input=allows)]).run():
        await outer()
    await outer()
    assert runs[:2] == [run, run]
    assert runs[2] is runs[3]
    assert runs[2].tags == {}


@pytest.mark.parametrize("arguments", [{}, {"text": "a", "other": 1}])
async def test_arguments_that_do_not_fit_stop_the_run(arguments):
    @Bus([hooked(before_tool=lambda call, run: Rewrite(replace(call, args=arguments)))]).tool
    async def send(text):
        raise AssertionError

    with pytest.raises(ConfigError, match="cannot take"):
        await send("hello")


def test_only_a_function_can_be_a_tool():
    with pytest.raises(ConfigError, match="goes on a function"):
        Bus([hooked(on_input=allows)]).tool("refund")
