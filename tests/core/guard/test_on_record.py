"""A guard can be told each final verdict."""

import pytest

from guardbus import Bus, ConfigError, Denied, Deny, Guard, Input, ToolCall, guard

pytestmark = pytest.mark.anyio


class Hears(Guard):
    def __init__(self):
        self.heard = []

    def on_record(self, record, subject, run):
        self.heard.append((record.hook, record.verdict, record.guard, subject, run.id))


@guard
def refuses(event: Input, run):
    return Deny("no", "No.")


class Cap(Guard):
    def reserve(self, attempt, run):
        return Deny("cap", "No.")


@pytest.mark.parametrize("order", [list, reversed])
async def test_it_hears_a_deny_from_before_or_after_its_place(order):
    hears = Hears()
    async with Bus(list(order([hears, refuses]))).run() as run:
        with pytest.raises(Denied):
            await run.check(Input("Hi"))
    assert hears.heard == [("on_input", "deny", "refuses", Input("Hi"), run.id)]


async def test_it_hears_a_deny_in_reserve():
    hears = Hears()
    async with Bus([hears, Cap()]).run() as run:
        with pytest.raises(Denied):
            await run.call(ToolCall("refund"), print)
    assert [each[:3] for each in hears.heard] == [
        ("before_tool", "allow", None),
        ("reserve", "deny", "Cap"),
    ]


async def test_its_failure_is_logged_and_stops_nothing(caplog):
    class Broken(Guard):
        def on_record(self, record, subject, run):
            raise KeyError

    async with Bus([Broken()]).run() as run:
        assert await run.check(Input("Hi")) == Input("Hi")
    assert "Broken.on_record lost a record" in caplog.text


def test_it_cannot_be_async():
    class Waits(Guard):
        async def on_record(self, record, subject, run): ...

    with pytest.raises(ConfigError, match="cannot be async"):
        Bus([Waits()])


def test_a_helper_named_record_is_still_allowed():
    class Helped(Cap):
        def record(self): ...

    assert repr(Bus([Helped()])) == "Bus([Helped])"
