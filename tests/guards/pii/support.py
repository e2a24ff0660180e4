"""Drives the guard through a real bus, as a hand-written loop or an adapter would."""

import re

from guardbus import Bus, ModelCall, Output
from guardbus.adapter import Turn

EMAIL = "help.desk@example.org"
CARD = "5555 5555 5555 4444"


def found(guard, text):
    return [(span.kind, text[span.start : span.end]) for span in guard.find(text)]


def bus_of(*guards, **options):
    return Bus(guards, store=":memory:", **options)


async def checked(bus, event, session="s"):
    async with bus.run(session=session) as run:
        return await run.check(event)


async def redacted(guard, text):
    return (await checked(bus_of(guard), Output(text))).text


async def streamed(bus, chunks, session="s", released=None):
    """What was released after each chunk, and the checked reply."""
    released = [] if released is None else released
    turn = Turn(bus, session=session)
    await turn.start()
    release = turn.release()

    async def model(call):
        for chunk in chunks:
            released.append(await release.feed(chunk))
        return "".join(chunks)

    try:
        result = await turn.model(ModelCall(), model, release)
    finally:
        await turn.end()
    return released, result.text


def unmarked(marked):
    """A text without its «marks», and the values that they enclosed."""
    return re.sub("[«»]", "", marked), re.findall("«([^»]*)»", marked)
