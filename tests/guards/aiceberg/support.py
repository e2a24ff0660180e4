import re

import anyio

from guardbus import Bus, Input

PROSE = "".join(f"Parcel {number} left the depot on time. " for number in range(40)) + "The end."


def words(text):
    return re.findall(r"\S+\s*", text)


async def ask(guard, text="hello", **run_options):
    """One run that checks one input."""
    bus = guard if isinstance(guard, Bus) else Bus([guard])
    async with bus.run(**run_options) as run:
        await run.check(Input(text))


async def eventually(condition):
    with anyio.fail_after(10):
        while not condition():
            await anyio.sleep(0.005)


def returning(value):
    async def invoke(call):
        return value

    return invoke


def pairs(standin, event_type=None):
    """The input and the outputs of each stored event."""
    return [(e.input, e.outputs) for e in standin.events if event_type in (None, e.type)]


def all_closed_once(standin):
    return bool(standin.events) and all(len(event.outputs) == 1 for event in standin.events)
