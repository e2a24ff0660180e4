"""Stand-ins for the work behind a call."""

import anyio

HANG = object()


class Flaky:
    """Gives its outcomes in turn, and then the last one for ever. An exception is raised."""

    def __init__(self, *outcomes):
        self._outcomes = outcomes
        self.calls = 0

    async def __call__(self, *_, **__):
        outcome = self._outcomes[min(self.calls, len(self._outcomes) - 1)]
        self.calls += 1
        if outcome is HANG:
            await anyio.sleep_forever()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


async def call_once(bus, call, invoke, **options):
    async with bus.run() as run:
        return await run.call(call, invoke, **options)
