"""A hand-written agent loop, and the chains that the tests record and replay."""

import json
from contextlib import suppress
from dataclasses import replace

from guardbus import (
    Ask,
    Bus,
    Denied,
    Deny,
    Input,
    Memory,
    ModelCall,
    ModelResult,
    ToolCall,
    Usage,
    guard,
)
from guardbus_guards import SpendCap, ToolAmount

DAY = 24 * 3600
START = 1_800_000_000


class Clock:
    now = START

    def __call__(self):
        return self.now


def refund(amount=400):
    return ToolCall("refund", {"amount": amount})


def cap(limit=500, **options):
    return SpendCap(limit, ToolAmount("refund", "amount"), per="customer", **options)


def chain(*guards, **options):
    return Bus(guards, **{"store": ":memory:", **options})


@guard
def allows(event: Input, run):
    return None


@guard
def asks(call: ToolCall, run):
    return Ask("large") if call.args.get("amount", 0) > 300 else None


@guard
def no_refunds(call: ToolCall, run):
    return Deny("no_refunds") if call.name == "refund" else None


async def pay(call):
    return "Paid."


async def turn(bus, *calls, say="Hi", reply="Done.", session=None, tool=pay, **request):
    """One reply for each of `calls`, and then `reply`."""

    def model(text="", calls=()):
        async def answer(call):
            return ModelResult(call, text, calls, Usage(100, 20))

        return answer

    with suppress(Denied):
        async with bus.run(session=session, tags={"customer": "c-17"}) as run:
            said = await run.check(Input(say))
            await run.check(Memory())
            asked = ModelCall(said.messages, tools=[call.name for call in calls], **request)
            for number, call in enumerate(calls):
                result = await run.call(asked, model(calls=[replace(call, id=f"c{number}")]))
                with suppress(Denied):
                    await run.call(result.tool_calls[0], tool)
            await run.call(asked, model(reply))


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def verdicts(result):
    return [(each.before, each.after, each.guard, each.code) for each in result.changes]


def spent(result, kind):
    return [(each.before, each.after) for each in result.spending if each.kind == kind]
